//! rollcall from its chart, and Envoy Gateway from its own chart with our patch, installed as the guide says.

use std::{
    env, fs,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use serde_json::Value;
use tempfile::TempDir;

use super::{
    Kube, items,
    kubelet::Pod,
    manifests::{Route, class, endpoints, gateway, start_backends},
    network::Service,
    parse, text,
};
use crate::support::{
    eventually,
    process::{Process, Ran, run, verdict},
    until,
};

pub(crate) const SYSTEM: &str = "envoy-gateway-system";
const CONTROLLER: &str = "gateway.envoyproxy.io/gatewayclass-controller";
const GUIDE: &str = include_str!("../../../docs/guides/gateway-api.md");
const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
const XDS_HOST: &str = "envoy-gateway.envoy-gateway-system.svc.cluster.local";

fn program(variable: &str) -> PathBuf {
    env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set: run tests/real.sh")).into()
}

pub(crate) fn rollcall() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_rollcall"))
}

/// The status, the header `mark` and the body of the reply to a GET, or `none`.
pub(crate) fn request(address: SocketAddr, host: &str, path: &str) -> String {
    let exchange = || {
        let mut stream = TcpStream::connect(address).ok()?;
        stream.set_read_timeout(Some(Duration::from_secs(10))).ok()?;
        let head = format!("GET {path} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\n\r\n");
        stream.write_all(head.as_bytes()).ok()?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).ok()?;
        let (head, body) = reply.split_once("\r\n\r\n")?;
        let mark = head.lines().find_map(|line| line.strip_prefix("mark: ")).unwrap_or("-");
        Some(format!("{} {mark} {body}", head.split(' ').nth(1)?))
    };
    exchange().unwrap_or_else(|| "none".to_owned())
}

fn await_ready(pod: &Pod, port: u16, path: &str) {
    until(
        &format!("{} to be ready", pod.name()),
        || request(pod.address(port), "probe", path),
        |it| it.starts_with("200"),
    );
}

/// One of Envoy Gateway's Pods.
pub(crate) struct Replica {
    pub(crate) controller: Process,
    pub(crate) relay: Process,
    pub(crate) pod: Pod,
}

impl Replica {
    pub(crate) fn start_controller(&mut self) {
        self.controller = self.pod.start("envoy-gateway", &program("ENVOY_GATEWAY_BIN"), &[]);
        await_ready(&self.pod, 8081, "/readyz");
    }

    /// Kills it first, if it runs.
    pub(crate) fn start_relay(&mut self, flags: &[&str]) {
        self.relay.kill();
        self.relay = self.pod.start("rollcall-relay", rollcall(), flags);
        self.relay.await_log("relaying");
    }
}

pub(crate) struct Envoy {
    pub(crate) process: Process,
    pub(crate) pod: Pod,
    /// Envoy Gateway's Service, as this Pod sees it.
    pub(crate) xds: Service,
}

impl Envoy {
    /// Envoy Gateway moves a Gateway's port 80 to 10080.
    pub(crate) fn get(&self, route: &str) -> String {
        request(self.pod.address(10080), &format!("{route}.test"), "/")
    }
}

pub(crate) struct Server {
    pub(crate) process: Process,
    pub(crate) pod: Pod,
}

impl Server {
    /// Kills it first, if it runs.
    pub(crate) fn start_again(&mut self) {
        self.process.kill();
        self.process = self.pod.start("rollcall", rollcall(), &[]);
        await_ready(&self.pod, 18003, "/readyz");
    }
}

pub(crate) struct Rig {
    /// Those of the Gateway `edge`, one on each replica.
    pub(crate) envoys: Vec<Envoy>,
    pub(crate) replicas: Vec<Replica>,
    pub(crate) servers: Vec<Server>,
    /// rollcall's Service.
    pub(crate) reporting: Service,
    /// Where Envoy Gateway's Service leads.
    relay_port: u16,
    /// It has Envoy Gateway's chart, and Helm's files.
    home: TempDir,
    pub(crate) kube: Kube,
}

impl Rig {
    /// Takes more flags of `helm` for each of the two charts. rollcall is installed before the CRDs of Gateway API.
    pub(crate) fn start(kube: Kube, rollcall_flags: &str, gateway_flags: &str) -> Self {
        let (home, reporting) = (TempDir::new().unwrap(), Service::new(18001));
        let mut rig = Self {
            envoys: Vec::new(),
            replicas: Vec::new(),
            servers: Vec::new(),
            reporting,
            relay_port: 0,
            home,
            kube,
        };
        rig.kube.create_namespace("shop");
        start_backends(&rig.kube);
        rig.install_rollcall(rollcall_flags);
        rig.install_envoy_gateway(gateway_flags);
        rig.kube.apply(&class("eg", CONTROLLER));
        rig.kube.apply(&gateway("edge", "eg", &[80]));
        rig.envoys = (0..2).map(|replica| rig.add_envoy("edge", replica)).collect();
        rig
    }

    /// Runs a script with the programs on its path. In the guide's commands, `$chart` is Envoy Gateway's.
    pub(crate) fn shell(&self, script: &str) -> String {
        let mut path = ["KUBECTL_BIN", "HELM_BIN"].map(|it| program(it).with_file_name("")).to_vec();
        path.extend(env::split_paths(&env::var("PATH").unwrap()));
        let mut bash = Command::new("bash");
        bash.args(["-euo", "pipefail", "-c", script])
            .current_dir(PROJECT)
            .env("PATH", env::join_paths(path).unwrap());
        bash.env("KUBECONFIG", self.kube.cluster.kubeconfig("admin")).env("HOME", self.home.path());
        bash.env("HELM_DATA_HOME", self.home.path()).env("image", "example.test/rollcall:1");
        run(bash.env("chart", self.home.path().join("chart")), "").ok()
    }

    /// Runs the guide's block of commands that has these words, with `flags` after its last command.
    pub(crate) fn follow_guide(&self, words: &str, flags: &str) {
        let blocks = GUIDE.split("```sh\n").skip(1).map(|block| block.split_once("```").unwrap().0);
        let block = blocks.into_iter().find(|block| block.contains(words)).expect(words);
        self.shell(&format!("{} {flags}", block.trim_end()));
    }

    fn install_rollcall(&mut self, flags: &str) {
        self.follow_guide("gatewayApi.enabled=true", &format!("--wait=hookOnly {flags}"));
        let deployment = self.kube.cluster.get("deployment/rollcall -n rollcall-system");
        for _ in 0..deployment["spec"]["replicas"].as_u64().unwrap() {
            let pod = Pod::create(&self.kube, &deployment, &[]);
            let process = pod.start("rollcall", rollcall(), &[]);
            await_ready(&pod, 18003, "/readyz");
            self.servers.push(Server { process, pod });
        }
        // The first leads, so the relays' links go through a follower if there is one.
        self.reporting
            .lead_to(&self.servers.iter().rev().map(|it| it.pod.address(18001)).collect::<Vec<_>>());
    }

    fn install_envoy_gateway(&mut self, flags: &str) {
        let chart = program("ENVOY_GATEWAY_CHART");
        self.shell(&format!("cp -R --no-preserve=mode {} \"$chart\"", chart.display()));
        let values = fs::read_to_string(chart.join("values.tmpl.yaml")).unwrap();
        let values = values
            .replace("${GatewayImage}", "example.test/gateway:1")
            .replace("${GatewayImagePullPolicy}", "Never");
        fs::write(self.home.path().join("chart/values.yaml"), values).unwrap();
        // Its hook is a Job that makes the certificates.
        self.shell(&format!(
            "helm install eg \"$chart\" -n {SYSTEM} --create-namespace --no-hooks --set deployment.replicas=2 \
             --set config.envoyGateway.logging.level.default=warn {flags}
             ENVOY_GATEWAY_NAMESPACE={SYSTEM} {} certgen --disable-topology-injector",
            program("ENVOY_GATEWAY_BIN").display()
        ));
        self.follow_guide("--post-renderer rollcall-relay", "--no-hooks");
        self.kube
            .cluster
            .kubectl(&format!("label namespace {SYSTEM} pod-security.kubernetes.io/enforce=restricted"));

        let service = self.kube.cluster.get(&format!("service/envoy-gateway -n {SYSTEM}"));
        self.relay_port = service["spec"]["ports"][0]["targetPort"].as_u64().unwrap().try_into().unwrap();
        let deployment = self.kube.cluster.get(&format!("deployment/envoy-gateway -n {SYSTEM}"));
        // The first becomes the leader.
        for _ in 0..2 {
            let pod = Pod::create(
                &self.kube,
                &deployment,
                &[("rollcall.rollcall-system.svc", self.reporting.address)],
            );
            let controller = pod.start("envoy-gateway", &program("ENVOY_GATEWAY_BIN"), &[]);
            let relay = pod.start("rollcall-relay", rollcall(), &[]);
            let replica = Replica { controller, relay, pod };
            await_ready(&replica.pod, 8081, "/readyz");
            self.replicas.push(replica);
        }
    }

    /// The relays, with that replica's first.
    pub(crate) fn relays(&self, first: usize) -> Vec<SocketAddr> {
        [first, 1 - first].map(|at| self.replicas[at].pod.address(self.relay_port)).to_vec()
    }

    /// Starts a Pod of the Deployment that Envoy Gateway has made for a Gateway, or for a class that is merged.
    pub(crate) fn add_envoy(&self, owner: &str, replica: usize) -> Envoy {
        let find = |kind: &str| {
            let is_owned = |it: &&Value| {
                let labels = &it["metadata"]["labels"];
                ["gateway-name", "gatewayclass"]
                    .iter()
                    .any(|it| labels[format!("gateway.envoyproxy.io/owning-{it}")] == owner)
            };
            let look =
                || items(&self.kube.cluster.get(&format!("{kind} -A"))["items"]).find(is_owned).cloned();
            until(&format!("the {kind} of {owner}"), look, Option::is_some).unwrap()
        };
        // Envoy waits 15 s for the endpoints of its own Service, which no controller makes here.
        let (deployment, service) = (find("deployments"), find("services"));
        let name = (text(&service["metadata"]["namespace"]), text(&service["metadata"]["name"]));
        self.kube.apply(&endpoints(name, text(&service["spec"]["ports"][0]["name"]), 10080));

        let xds = Service::new(18000);
        xds.lead_to(&self.relays(replica));
        let pod = Pod::create(&self.kube, &deployment, &[(XDS_HOST, xds.address)]);
        let process =
            pod.start("envoy", &program("ENVOY_BIN"), &["--concurrency", "1", "--disable-hot-restart"]);
        let envoy = Envoy { process, pod, xds };
        await_ready(&envoy.pod, 19003, "/ready");
        envoy
    }

    /// Runs a command in the first server's Pod, as through a port-forward.
    pub(crate) fn ask(&self, words: &str) -> Ran {
        let mut command = self.servers[0].pod.host.command(rollcall().to_str().unwrap());
        run(command.args(words.split_whitespace()).args(["--server", "127.0.0.1:18002"]), "")
    }

    /// Applies an object, and runs `rollcall wait -f` on it.
    pub(crate) fn apply_and_wait(&self, manifest: &Value, flags: &str) -> Ran {
        self.kube.apply(manifest);
        let timeout = if flags.contains("--timeout") { "" } else { "--timeout 90s" };
        run(
            &mut self.kube.cluster.rollcall("admin", &format!("wait -f - {timeout} {flags}")),
            &manifest.to_string(),
        )
    }

    /// Each Envoy of `edge` must serve the route at the moment that the wait ends. Returns what that printed.
    #[track_caller]
    pub(crate) fn roll_out(&self, route: Route<'_>) -> String {
        let said = self.apply_and_wait(&route.manifest(), "").ok();
        self.assert_served(route.name, &route.reply());
        said
    }

    #[track_caller]
    pub(crate) fn assert_served(&self, route: &str, expected: &str) {
        for envoy in &self.envoys {
            let reply = envoy.get(route);
            assert!(reply.starts_with(expected), "{} gave {reply:?} for {expected:?}", envoy.pod.name());
        }
    }

    /// The stored verdict, wherever the kind keeps it.
    pub(crate) fn verdict(&self, what: &str) -> String {
        verdict(&serde_json::json!(parse(what).0.status_layout.read(self.kube.status(what)).conditions()))
    }

    /// Waits for the stored verdict to have these words, and returns all of it.
    #[track_caller]
    pub(crate) fn await_verdict(&self, what: &str, words: &str) -> String {
        until(words, || self.verdict(what), |said| said.contains(words))
    }

    /// The beacons' objects, one on each line.
    pub(crate) fn beacons(&self) -> String {
        self.kube.cluster.kubectl(
            "get httproutes,services,endpointslices -n shop -l app.kubernetes.io/managed-by=rollcall -o name",
        )
    }

    pub(crate) fn await_traffic(&self, route: Route<'_>) {
        eventually("the route", || self.envoys.iter().all(|envoy| envoy.get(route.name) == route.reply()));
    }
}
