//! The chart, installed by Helm into a real API server. No kubelet runs there, so `pod` stands in for one.

mod delivery;
mod lifecycle;
mod modes;
mod monitoring;
mod pod;
mod values;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Once,
};

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) use self::delivery::health;
use self::pod::Pod;
use crate::{
    cluster::{Audited, Cluster},
    component,
    support::{
        config::{object, with},
        json::{items, text},
        process::{Process, Ran, run},
        until,
    },
};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/rollcall");
const ENVOY_GUIDE: &str = include_str!("../../docs/guides/envoy.md");
const NAMESPACE: &str = "rollcall-system";

pub(crate) fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub(crate) fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

/// The code block of a page that holds `words`.
pub(crate) fn block<'a>(page: &'a str, words: &str) -> &'a str {
    let found = page.split("```").skip(1).step_by(2).find(|block| block.contains(words));
    found.unwrap_or_else(|| panic!("no block has {words:?}")).split_once('\n').unwrap().1
}

/// An `XdsConfig` of the namespace that the docs use.
fn checkout(resource: Value) -> Value {
    with(object("checkout", &[resource]), "metadata.namespace", "shop")
}

/// Runs commands from the docs as the administrator, in an empty directory.
pub(crate) fn follow(cluster: &Cluster, script: &str) {
    let programs = [env::var("KUBECTL_BIN").unwrap(), env!("CARGO_BIN_EXE_rollcall").to_owned()];
    let mut path: Vec<_> = programs.iter().map(|program| Path::new(program).with_file_name("")).collect();
    path.extend(env::split_paths(&env::var("PATH").unwrap()));
    let directory = TempDir::new().unwrap();
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", script]).current_dir(&directory);
    bash.env("PATH", env::join_paths(path).unwrap()).env("KUBECONFIG", cluster.kubeconfig("admin"));
    run(bash.env("KUBECACHEDIR", cluster.kubeconfig("cache")), "").ok();
}

/// The release `rollcall`.
pub(crate) struct Release<'a> {
    cluster: &'a Cluster,
    namespace: &'a str,
    proxy_certificate: Once,
}

impl<'a> Release<'a> {
    /// Not installed yet. Its namespace admits only pods that meet the restricted standard.
    fn new(cluster: &'a Cluster, namespace: &'a str) -> Self {
        cluster
            .kubectl(&format!("label namespace {namespace} pod-security.kubernetes.io/enforce=restricted"));
        cluster.kubectl("create namespace shop");
        Self { cluster, namespace, proxy_certificate: Once::new() }
    }

    pub(crate) fn install(cluster: &'a Cluster, namespace: &'a str, flags: &str) -> Self {
        let release = Self::new(cluster, namespace);
        release.upgrade(&format!("--install {flags}"));
        release
    }

    fn helm(&self, words: &str) -> Command {
        let mut helm = component("HELM_BIN");
        helm.env("KUBECONFIG", self.cluster.kubeconfig("admin"));
        helm.env("KUBECACHEDIR", self.cluster.kubeconfig("cache"));
        helm.env("HELM_NAMESPACE", self.namespace).args(words.split_whitespace());
        helm
    }

    /// Returns what Helm prints, which ends in the chart's notes.
    fn upgrade(&self, flags: &str) -> String {
        let notes = run(self.helm(&format!("upgrade rollcall {flags}")).arg(CHART), "").ok();
        self.cluster.kubectl("wait crd/xdsconfigs.rollcall.dev --for=condition=Established");
        notes
    }

    fn get(&self, what: &str) -> Value {
        self.cluster.get(&format!("{what} -n {}", self.namespace))
    }

    /// As many as the Deployment asks for, each with a loopback address of its own.
    pub(crate) fn replicas(&self) -> Vec<Pod> {
        let count = self.get("deployment/rollcall")["spec"]["replicas"].as_u64().unwrap();
        (0..count).map(|_| self.replica(&pod::address())).collect()
    }

    /// Returns once it passes its probes.
    fn replica(&self, ip: &str) -> Pod {
        let template = &self.get("deployment/rollcall")["spec"]["template"];
        let pod = Pod::create(self.cluster, self.namespace, template, ip).start_rollcall();
        pod.await_probes();
        pod
    }

    /// A real Envoy of the namespace shop, set up by the commands and the Deployment of docs/guides/envoy.md.
    fn proxy(&self, server: &Pod) -> Pod {
        self.proxy_certificate.call_once(|| follow(self.cluster, block(ENVOY_GUIDE, "openssl req")));
        let deployment = &documents(block(ENVOY_GUIDE, "kind: Deployment"))[0];
        let (template, ip) = (&deployment["spec"]["template"], pod::address());
        let container = Pod::create(self.cluster, "shop", template, &ip);
        // In place of the cluster's DNS and the Service.
        let file = container.path("/etc/envoy/envoy.yaml");
        let mut bootstrap = documents(&fs::read_to_string(&file).unwrap()).remove(0);
        let endpoint =
            "/static_resources/clusters/0/load_assignment/endpoints/0/lb_endpoints/0/endpoint/address";
        let service = &mut bootstrap.pointer_mut(endpoint).unwrap()["socket_address"];
        assert_eq!(*service, json!({"address": "rollcall.rollcall-system.svc", "port_value": 18000}));
        *service = json!({"address": server.ip, "port_value": server.port("xds")});
        let ready = &mut bootstrap["static_resources"]["listeners"][0]["address"]["socket_address"];
        assert_eq!(ready["address"], "0.0.0.0");
        ready["address"] = json!(ip);
        fs::write(file, bootstrap.to_string()).unwrap();
        let mut envoy = component("ENVOY_BIN");
        envoy.args(["--concurrency", "1", "--disable-hot-restart", "--log-level", "warn"]);
        let pod = container.start(envoy);
        pod.await_probe("readinessProbe");
        pod
    }

    /// One on each server, once the leader counts them all.
    fn proxies(&self, servers: &[Pod]) -> Vec<Pod> {
        let proxies = servers.iter().map(|server| self.proxy(server)).collect();
        for server in servers {
            until("a proxy", || server.metrics(), |all| all.contains("rollcall_proxies{source=\"ads\"} 1\n"));
        }
        proxies
    }

    /// Returns the account's requests.
    #[track_caller]
    fn assert_never_forbidden(&self, account: &str) -> Vec<Audited> {
        let audit = self.cluster.audit_of(&format!("system:serviceaccount:{}:{account}", self.namespace));
        let forbidden: Vec<_> = audit.iter().filter(|request| request.code == 403).collect();
        assert!(!audit.is_empty() && forbidden.is_empty(), "{account}: {forbidden:#?}");
        audit
    }

    /// As in `may("rollcall-server", "list secrets")`.
    pub(crate) fn may(&self, account: &str, words: &str) -> bool {
        let words = format!("auth can-i {words} --as system:serviceaccount:{}:{account}", self.namespace);
        let Ran { out, .. } = self.cluster.try_kubectl(&words, "");
        assert!(out.starts_with("yes") || out.starts_with("no"), "{out}");
        out.starts_with("yes")
    }

    /// Runs the hook's pod while the servers are still on their way out, as in a cluster. Returns what it printed.
    pub(crate) fn uninstall(&self, servers: Vec<Pod>) -> String {
        self.assert_never_forbidden("rollcall-server");
        let mut helm = Process::spawn(&mut self.helm("uninstall rollcall"));
        let job = format!("job/rollcall-clean -n {}", self.namespace);
        until("the hook", || self.cluster.try_kubectl(&format!("get {job}"), ""), |ran| ran.code == 0);
        let template = &self.cluster.get(&job)["spec"]["template"];
        let mut hook = Pod::create(self.cluster, self.namespace, template, &pod::address()).start_rollcall();
        for mut server in servers {
            server.process.signal(Signal::TERM);
            server.process.wait();
            // What the garbage collector would do.
            let words = format!("delete lease rollcall-member-{} --ignore-not-found", server.name);
            self.cluster.kubectl(&format!("{words} -n {}", self.namespace));
        }
        assert!(hook.process.wait().success(), "{}", hook.process.log());
        let requests = self.assert_never_forbidden("rollcall-clean");
        let mut touched: Vec<_> =
            requests.iter().map(|request| &*request.resource).filter(|it| !it.is_empty()).collect();
        touched.dedup();
        assert_eq!(touched[..2], ["leases", "xdsconfigs"], "it waits for the servers first");

        let time = &self.cluster.get(&job)["metadata"]["creationTimestamp"];
        let conditions = ["SuccessCriteriaMet", "Complete"].map(|ty| json!({"type": ty, "status": "True"}));
        let status =
            json!({"startTime": time, "completionTime": time, "succeeded": 1, "conditions": conditions});
        self.cluster.kubectl(&format!(
            "patch {job} --subresource=status --type=merge -p {}",
            json!({"status": status})
        ));
        assert!(helm.wait().success(), "{}", helm.log());
        hook.process.log()
    }
}
