//! Runs a pod's container as a process, with its own arguments, environment, files and tokens.
//!
//! Three things differ from a cluster: mounts lie under a scratch directory, a listener on every address takes just the
//! pod's loopback address, and the service account's token comes in a kubeconfig.

use std::{collections::HashMap, fs, path::PathBuf, process::Command};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{items, text};
use crate::{
    cluster::Cluster,
    support::{
        free_port,
        process::{Process, Ran, rollcall, run},
        until,
    },
};

/// An IPv4 address for one pod, on which it can have the ports that it asks for.
pub(super) fn address() -> String {
    format!("127.{}.{}.{}", fastrand::u8(10..), fastrand::u8(..), fastrand::u8(1..255))
}

/// curl, with no settings of the user's.
pub(super) fn curl(words: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args(["--disable", "--silent", "--show-error", "--globoff", "--noproxy", "*", "--max-time", "60"]);
    curl.args(words.split_whitespace());
    curl
}

/// Admitted by the API server, and ready to start.
pub(super) struct Container {
    pod: Value,
    ip: String,
    /// Those that differ from what the pod asks for.
    ports: HashMap<u64, u16>,
    root: TempDir,
}

pub(crate) struct Pod {
    pub(super) process: Process,
    pub(super) name: String,
    pub(super) ip: String,
    container: Container,
}

impl Pod {
    pub(super) fn create(cluster: &Cluster, namespace: &str, template: &Value, ip: &str) -> Container {
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"], "spec": template["spec"]});
        pod["metadata"]["generateName"] = json!("pod-");
        let created = cluster.try_kubectl(&format!("create -n {namespace} -f - -o json"), &pod.to_string());
        let mut pod: Value = serde_json::from_str(&created.ok()).unwrap();
        pod["status"]["podIP"] = json!(ip);
        // IPv6 has one loopback address, which pods have to share.
        let shared = items(&pod["spec"]["containers"][0]["ports"]).filter(|_| ip.contains(':'));
        let ports = shared.map(|port| (port["containerPort"].as_u64().unwrap(), free_port())).collect();
        let container = Container { pod, ip: ip.to_owned(), ports, root: TempDir::new().unwrap() };
        container.mount(cluster);
        container
    }

    pub(super) fn port(&self, name: &str) -> u16 {
        let port = items(&self.container.spec()["ports"]).find(|port| port["name"] == name).unwrap();
        let port = port["containerPort"].as_u64().unwrap();
        self.container.ports.get(&port).copied().unwrap_or_else(|| port.try_into().unwrap())
    }

    /// `IP:PORT` of a named port.
    pub(super) fn authority(&self, port: &str) -> String {
        std::net::SocketAddr::new(self.ip.parse().unwrap(), self.port(port)).to_string()
    }

    pub(super) fn path(&self, inside: &str) -> PathBuf {
        self.container.path(inside)
    }

    pub(super) fn await_probes(&self) {
        self.await_probe("livenessProbe");
        self.await_probe("readinessProbe");
    }

    pub(super) fn await_probe(&self, probe: &str) {
        let get = &self.container.spec()[probe]["httpGet"];
        until(probe, || self.fetch(text(&get["port"]), text(&get["path"])), |ran| ran.code == 0);
    }

    pub(super) fn fetch(&self, port: &str, path: &str) -> Ran {
        run(&mut curl(&format!("--fail-with-body http://{}{path}", self.authority(port))), "")
    }

    /// A call from another pod, through the Service.
    pub(super) fn https(&self, port: &str, path: &str, flags: &str) -> Command {
        let (ca, address) = (self.path("/etc/rollcall/tls/ca.crt"), self.authority(port));
        let route = format!("--interface 127.0.0.9 --connect-to ::{address} --cacert {}", ca.display());
        curl(&format!("{route} {flags} https://rollcall.rollcall-system.svc{path}"))
    }

    /// A call through `kubectl port-forward`.
    pub(super) fn forwarded(&self, path: &str) -> Command {
        let route = format!("--interface 127.0.0.1 --connect-to ::{}", self.authority("http"));
        curl(&format!("--fail-with-body {route} http://localhost:18002{path}"))
    }

    pub(super) fn metrics(&self) -> String {
        self.fetch("metrics", "/metrics").ok()
    }

    pub(super) fn leads(&self) -> bool {
        self.metrics().contains("\nrollcall_leader 1\n")
    }
}

impl Container {
    fn spec(&self) -> &Value {
        &self.pod["spec"]["containers"][0]
    }

    pub(super) fn path(&self, inside: &str) -> PathBuf {
        self.root.path().join(inside.trim_start_matches('/'))
    }

    fn relocate(&self, words: &str) -> String {
        items(&self.spec()["volumeMounts"]).fold(words.to_owned(), |words, mount| {
            let inside = text(&mount["mountPath"]);
            words.replace(inside, self.path(inside).to_str().unwrap())
        })
    }

    /// Bound to the pod. With no audience it is for the API server.
    fn token(&self, cluster: &Cluster, audience: Option<&str>) -> String {
        let (metadata, account) = (&self.pod["metadata"], text(&self.pod["spec"]["serviceAccountName"]));
        let (namespace, name) = (text(&metadata["namespace"]), text(&metadata["name"]));
        let audience = audience.map(|audience| format!("--audience {audience}")).unwrap_or_default();
        cluster.kubectl(&format!(
            "create token {account} -n {namespace} --bound-object-kind Pod --bound-object-name {name} {audience}"
        ))
    }

    /// The names and contents of a volume's files.
    fn files(&self, cluster: &Cluster, volume: &Value) -> Vec<(String, String)> {
        let stored = |kind: &str, name: &Value| {
            let namespace = text(&self.pod["metadata"]["namespace"]);
            let data = cluster.get(&format!("{kind}/{} -n {namespace}", text(name)))["data"].take();
            serde_json::from_value::<HashMap<String, String>>(data).unwrap()
        };
        if let Some(projected) = volume.get("projected") {
            items(&projected["sources"]).flat_map(|source| self.files(cluster, source)).collect()
        } else if let Some(token) = volume.get("serviceAccountToken") {
            vec![(text(&token["path"]).to_owned(), self.token(cluster, token["audience"].as_str()))]
        } else if let Some(map) = volume.get("configMap") {
            stored("configmap", &map["name"]).into_iter().collect()
        } else {
            let data = stored("secret", &volume["secret"]["secretName"]);
            let all: Value = data.keys().map(|key| json!({"key": key, "path": key})).collect();
            let file = |item: &Value| {
                let bytes = BASE64_STANDARD.decode(&data[text(&item["key"])]).unwrap();
                (text(&item["path"]).to_owned(), String::from_utf8(bytes).unwrap())
            };
            items(volume["secret"].get("items").unwrap_or(&all)).map(file).collect()
        }
    }

    fn mount(&self, cluster: &Cluster) {
        for mount in items(&self.spec()["volumeMounts"]) {
            let volume = items(&self.pod["spec"]["volumes"]).find(|volume| volume["name"] == mount["name"]);
            let directory = self.path(text(&mount["mountPath"]));
            fs::create_dir_all(&directory).unwrap();
            for (name, contents) in self.files(cluster, volume.unwrap()) {
                fs::write(directory.join(name), self.relocate(&contents)).unwrap();
            }
        }
        if self.pod["spec"]["serviceAccountName"].is_string() {
            let mut kubeconfig: Value =
                serde_json::from_slice(&fs::read(cluster.kubeconfig("reader")).unwrap()).unwrap();
            kubeconfig["users"][0]["user"]["token"] = json!(self.token(cluster, None));
            fs::write(self.path("kubeconfig"), kubeconfig.to_string()).unwrap();
        }
    }

    /// `program` takes the place of the image's entry point.
    pub(super) fn command(&self, mut program: Command) -> Command {
        let variable = |variable: &Value| {
            let field = variable["valueFrom"]["fieldRef"]["fieldPath"].as_str();
            let value = field
                .map_or(&variable["value"], |path| path.split('.').fold(&self.pod, |at, step| &at[step]));
            (text(&variable["name"]).to_owned(), self.relocate(text(value)))
        };
        let variables: Vec<_> = items(&self.spec()["env"]).map(variable).collect();
        for argument in items(&self.spec()["args"]) {
            let mut argument = self.relocate(text(argument));
            for (name, value) in &variables {
                argument = argument.replace(&format!("$({name})"), value);
            }
            for (asked, given) in &self.ports {
                argument = argument.replace(&format!(":{asked}"), &format!(":{given}"));
            }
            let any = if self.ip.contains(':') { "[::]:" } else { "0.0.0.0:" };
            let own = if self.ip.contains(':') { format!("[{}]:", self.ip) } else { format!("{}:", self.ip) };
            let argument = argument.replace(any, &own);
            assert!(
                !argument.contains("0.0.0.0:") && !argument.contains("[::]:"),
                "wrong family: {argument}"
            );
            program.arg(argument);
        }
        program.envs(variables).env("KUBECONFIG", self.path("kubeconfig"));
        program
    }

    pub(super) fn start(self, program: Command) -> Pod {
        let (process, name) =
            (Process::spawn(&mut self.command(program)), text(&self.pod["metadata"]["name"]));
        Pod { process, name: name.to_owned(), ip: self.ip.clone(), container: self }
    }

    pub(super) fn start_rollcall(self) -> Pod {
        self.start(rollcall(""))
    }
}
