//! Argo Rollouts from its own manifests, with the files of integrations/argo-rollouts and rollcall from its chart.

use std::{
    env, fs,
    net::SocketAddr,
    path::Path,
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
    thread::{self, sleep},
    time::Duration,
};

use serde_json::{Value, json};

use super::backends::{self, NODE, PORT};
use crate::{
    Kube,
    chart::{block, documents, follow, project_file},
    component,
    istio::{
        harness::{object, service},
        istiod::{DEFAULTS, Istiod, Options},
        router,
    },
    kubelet::Pod,
    network::{OUTSIDE, Service, isolated_test},
    support::{
        http_as,
        json::{items, text},
        process::{Process, run},
        until,
    },
};

const GATES: &str = include_str!("../../../docs/reference/gates.md");
const GATEWAY_PORT: u16 = 7080;
pub(super) const ROLLOUT: &str = "rollouts.argoproj.io/checkout -n shop";

pub(super) fn example(name: &str) -> String {
    fs::read_to_string(project_file("integrations/argo-rollouts").join(name)).unwrap()
}

/// The body of the gateway's reply, if it is a 200.
pub(super) fn request() -> Option<String> {
    let (status, reply) = http_as("checkout.test", GATEWAY_PORT, "/").ok()?;
    Some(reply.rsplit("\r\n").next()?.to_owned()).filter(|_| status == 200)
}

/// Runs `background` until `work` has ended, even if that panics.
fn beside<T: Send>(background: impl FnOnce(&AtomicBool) -> T + Send, work: impl FnOnce()) -> T {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let running = scope.spawn(|| background(&is_over));
        let worked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_over.store(true, Ordering::Relaxed);
        worked.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        running.join().unwrap()
    })
}

/// Sends 50 requests a second during `work`. Returns how many failed, and how many there were.
pub(super) fn under_requests(work: impl FnOnce()) -> (usize, usize) {
    let send = |is_over: &AtomicBool| {
        let (mut lost, mut all) = (0, 0);
        while !is_over.load(Ordering::Relaxed) {
            (lost, all) = (lost + usize::from(request().is_none()), all + 1);
            sleep(Duration::from_millis(20));
        }
        (lost, all)
    };
    beside(send, work)
}

fn install_rollcall(kube: &Kube, istiod: SocketAddr) -> (Process, Pod) {
    let account = "--serviceaccount rollcall-system:rollcall-server";
    kube.cluster.kubectl(&format!("create clusterrolebinding chart --clusterrole rollcall-istio {account}"));
    kube.cluster
        .kubectl(&format!("create rolebinding chart -n istio-system --role rollcall-istio {account}"));
    let mut helm = component("HELM_BIN");
    helm.env("KUBECONFIG", kube.cluster.kubeconfig("admin"))
        .env("KUBECACHEDIR", kube.cluster.kubeconfig("cache"));
    helm.args(["install", "rollcall", "-n", "rollcall-system", "--set"]);
    run(helm.arg(format!("extraArgs={{--istiod=http://{istiod}}}")).arg(project_file("charts/rollcall")), "")
        .ok();
    let pod = Pod::create(kube, &kube.cluster.get("deployment/rollcall -n rollcall-system"), &[]);
    (pod.start("rollcall", Path::new(env!("CARGO_BIN_EXE_rollcall")), &[]), pod)
}

fn install_argo(kube: &Kube, gate: SocketAddr) -> (Process, Pod) {
    let cluster = &kube.cluster;
    cluster.kubectl("create namespace argo-rollouts");
    let manifests = env::var("ROLLOUTS_MANIFESTS").expect("ROLLOUTS_MANIFESTS is not set: run tests/real.sh");
    cluster.kubectl(&format!("create -n argo-rollouts -f {manifests}"));
    let root = format!("cd '{}'\n", project_file("").display());
    for commands in ["gate-account.yaml", "create token rollcall-gate", "plugin-config.yaml"] {
        let commands = block(GATES, commands).lines().filter(|line| !line.starts_with("CGO_ENABLED"));
        follow(cluster, &(root.clone() + &commands.collect::<Vec<_>>().join("\n")));
    }
    let patch = "patch deployment argo-rollouts -n argo-rollouts --patch-file /dev/stdin";
    cluster.try_kubectl(patch, &example("controller-patch.yaml")).ok();
    cluster.kubectl("wait crd --all --for=condition=Established");

    let deployment = cluster.get("deployment/argo-rollouts -n argo-rollouts");
    let pod = Pod::create(kube, &deployment, &[("rollcall.rollcall-system.svc", gate)]);
    pod.write("plugins/rollcall-rollouts-plugin", fs::read(component("PLUGIN_BIN").get_program()).unwrap());
    (pod.start("argo-rollouts", component("ROLLOUTS_BIN").get_program().as_ref(), &[]), pod)
}

fn start_controller_manager(kube: &Kube) -> Process {
    kube.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}}));
    let program =
        Path::new(component("KUBE_APISERVER_BIN").get_program()).with_file_name("kube-controller-manager");
    let mut command = Command::new(program);
    command.arg("--kubeconfig").arg(kube.cluster.kubeconfig("admin"));
    Process::spawn(command.args([
        "--controllers=replicaset,endpointslice,job",
        "--leader-elect=false",
        "--secure-port=0",
    ]))
}

fn apply_routes(kube: &Kube) {
    kube.apply(&service("shop", "checkout", PORT));
    let port = json!({"number": GATEWAY_PORT, "name": "http", "protocol": "HTTP"});
    kube.apply(&object(
        "gw/edge.shop",
        json!({"selector": {"app": "edge"}, "servers": [{"port": port, "hosts": ["*"]}]}),
    ));
    let subsets = ["stable", "canary"].map(|name| json!({"name": name, "labels": {"app": "checkout"}}));
    kube.apply(&object("dr/checkout.shop", json!({"host": "checkout", "subsets": subsets})));
    let route = [("stable", 100), ("canary", 0)].map(
        |(subset, weight)| json!({"destination": {"host": "checkout", "subset": subset}, "weight": weight}),
    );
    let http = json!([{"name": "primary", "route": route}]);
    kube.apply(&object(
        "vs/checkout.shop",
        json!({"hosts": ["checkout.test"], "gateways": ["edge"], "http": http}),
    ));
}

pub(super) struct Rig<'a> {
    pub(super) kube: &'a Kube,
    /// The gateway's way to istiod.
    pub(super) xds: Service,
}

/// Runs the calling test once the first version is served. `change` edits the example's Rollout.
pub(super) fn with_rollout(change: impl FnOnce(&mut Value), test: impl FnOnce(&Rig<'_>)) {
    isolated_test(|| {
        let kube = Kube::start_for_istiod();
        kube.create_namespace("shop");
        apply_routes(&kube);
        let (monitoring, gate) = (Service::at(SocketAddr::from((OUTSIDE, 15014))), Service::new(18002));
        let server = install_rollcall(&kube, monitoring.address);
        gate.lead_to(&[server.1.address(18002)]);
        let _controllers = (install_argo(&kube, gate.address), start_controller_manager(&kube));
        // This Envoy has no istio-agent to give it certificates.
        let istiod = Istiod::start(&kube, 0, Options { mesh: "enableAutoMtls: false", ..DEFAULTS });
        let rig = Rig { kube: &kube, xds: Service::at(SocketAddr::from(([127, 0, 0, 1], 0))) };
        monitoring.lead_to(&[SocketAddr::from(([127, 0, 0, 1], istiod.monitoring))]);
        rig.xds.lead_to(&[SocketAddr::from(([127, 0, 0, 1], istiod.xds))]);
        let _envoy = router(rig.xds.address.port(), "shop");

        let mut rollout = documents(&example("rollout.yaml")).remove(0);
        // With one Pod for each version, a request can be lost only when a whole version goes.
        (rollout["spec"]["replicas"], rollout["spec"]["template"]["spec"]["nodeName"]) =
            (json!(1), json!(NODE));
        change(&mut rollout);
        beside(
            |is_over| backends::run(&kube, is_over),
            || {
                kube.cluster.apply(&rollout);
                rig.await_state("Healthy", &["checkout:1"]);
                kube.cluster.run("wait vs,dr --all -n shop --timeout 90s").ok();
                until("the first version", request, |reply| reply.as_deref() == Some("checkout:1"));
                test(&rig);
            },
        );
    });
}

impl Rig<'_> {
    pub(super) fn patch(&self, flags: &str, patch: &Value) {
        self.kube
            .cluster
            .try_kubectl(&format!("patch {flags} --patch-file /dev/stdin"), &patch.to_string())
            .ok();
    }

    pub(super) fn release(&self, image: &str) {
        let patch =
            json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": image}]);
        self.patch(&format!("{ROLLOUT} --type json"), &patch);
    }

    /// As `kubectl argo rollouts promote` and `abort` do.
    pub(super) fn set_status(&self, status: &Value) {
        self.patch(&format!("{ROLLOUT} --type merge --subresource status"), &json!({"status": status}));
    }

    pub(super) fn promote(&self) {
        self.set_status(&json!({"pauseConditions": null}));
    }

    /// Waits for the Rollout's phase, with Pods of just these images.
    #[track_caller]
    pub(super) fn await_state(&self, phase: &str, images: &[&str]) {
        let look = || {
            let pods = self.kube.cluster.get("pods -l app=checkout -n shop");
            let mut running: Vec<_> = items(&pods["items"])
                .map(|pod| text(&pod["spec"]["containers"][0]["image"]).to_owned())
                .collect();
            running.sort();
            sleep(Duration::from_millis(300));
            (self.kube.cluster.get(ROLLOUT)["status"].take(), running)
        };
        until(&format!("{phase} with {images:?}"), look, |(status, running)| {
            status["phase"] == phase && running == images
        });
    }
}
