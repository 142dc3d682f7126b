//! Runs the containers of a Pod as processes, with its own network, volumes, tokens, arguments and environment.

use std::{fs, net::SocketAddr, path::Path, process::Command};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Kube,
    network::{Host, OUTSIDE, Service},
    support::{
        json::{items, text},
        process::Process,
    },
};

const ACCOUNT: &str = "var/run/secrets/kubernetes.io/serviceaccount";
/// Gives the container this machine's programs, and then runs its own.
const ENTER: &str = r#"cd "$0"
    for name in usr bin lib lib64 dev proc sys; do
      if [ -L /$name ]; then ln -sfn "$(readlink /$name)" $name
      elif [ -d /$name ]; then mkdir -p $name; mount --rbind /$name $name; fi
    done
    mkdir -p tmp; touch program; mount --bind "$1" program; shift
    exec chroot . /program "$@""#;

pub(crate) struct Pod {
    pub(crate) manifest: Value,
    pub(crate) host: Host,
    /// Its way to the API server.
    pub(crate) api: Service,
    root: TempDir,
}

impl Pod {
    /// `hosts` are the names that it can look up, each with its address.
    pub(crate) fn create(kube: &Kube, deployment: &Value, hosts: &[(&str, SocketAddr)]) -> Self {
        let (template, host) = (&deployment["spec"]["template"], Host::new());
        let mut manifest = json!({"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"], "spec": template["spec"]});
        manifest["metadata"]["namespace"] = deployment["metadata"]["namespace"].clone();
        manifest["metadata"]["name"] =
            json!(format!("{}-{}", text(&deployment["metadata"]["name"]), host.ip.octets()[3]));
        let created = kube.cluster.try_kubectl("create -f - -o json", &manifest.to_string()).ok();
        Self::adopt(kube, serde_json::from_str(&created).unwrap(), host, hosts)
    }

    /// For a Pod that is already in the API server.
    pub(crate) fn adopt(kube: &Kube, mut manifest: Value, host: Host, hosts: &[(&str, SocketAddr)]) -> Self {
        manifest["status"]["podIP"] = json!(host.ip.to_string());
        kube.set_phase(&manifest, "Running", &host.ip.to_string());

        let api = Service::at(SocketAddr::from((OUTSIDE, 0)));
        let config: Value =
            serde_json::from_slice(&fs::read(kube.cluster.kubeconfig("admin")).unwrap()).unwrap();
        let cluster = &config["clusters"][0]["cluster"];
        api.lead_to(&[text(&cluster["server"]).replace("https://", "").parse().unwrap()]);
        let pod = Self { manifest, host, api, root: TempDir::new().unwrap() };
        let names = hosts.iter().map(|(name, address)| format!("{} {name} {name}.", address.ip()));
        pod.write(
            "etc/hosts",
            names.chain(["127.0.0.1 localhost\n".to_owned()]).collect::<Vec<_>>().join("\n"),
        );
        pod.write("etc/resolv.conf", "nameserver 127.0.0.1\n");
        pod.write(&format!("{ACCOUNT}/ca.crt"), fs::read(text(&cluster["certificate-authority"])).unwrap());
        pod.write(&format!("{ACCOUNT}/namespace"), pod.namespace());
        pod.write(&format!("{ACCOUNT}/token"), pod.token(kube, None));
        pod.mount(kube);
        pod
    }

    pub(crate) fn namespace(&self) -> &str {
        text(&self.manifest["metadata"]["namespace"])
    }

    pub(crate) fn name(&self) -> &str {
        text(&self.manifest["metadata"]["name"])
    }

    pub(crate) fn address(&self, port: u16) -> SocketAddr {
        SocketAddr::from((self.host.ip, port))
    }

    pub(crate) fn root(&self) -> &Path {
        self.root.path()
    }

    pub(crate) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.path().join(path)).unwrap()
    }

    pub(crate) fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let path = self.root.path().join(path.trim_start_matches('/'));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    fn token(&self, kube: &Kube, audience: Option<&str>) -> String {
        let account = text(&self.manifest["spec"]["serviceAccountName"]);
        let audience = audience.map(|audience| format!("--audience {audience}")).unwrap_or_default();
        let bound = format!("--bound-object-kind Pod --bound-object-name {}", self.name());
        kube.cluster.kubectl(&format!("create token {account} -n {} {bound} {audience}", self.namespace()))
    }

    fn mount(&self, kube: &Kube) {
        let spec = &self.manifest["spec"];
        for mount in items(&spec["containers"]).flat_map(|container| items(&container["volumeMounts"])) {
            let volume = items(&spec["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap();
            self.write(&format!("{}/.keep", text(&mount["mountPath"])), "");
            for (name, contents) in self.files(kube, volume) {
                self.write(&format!("{}/{name}", text(&mount["mountPath"])), contents);
            }
        }
    }

    fn files(&self, kube: &Kube, volume: &Value) -> Vec<(String, Vec<u8>)> {
        let stored = |kind: &str, name: &Value, decode: fn(&str) -> Vec<u8>| {
            let data =
                kube.cluster.get(&format!("{kind}/{} -n {}", text(name), self.namespace()))["data"].take();
            data.as_object().unwrap().iter().map(|(key, value)| (key.clone(), decode(text(value)))).collect()
        };
        if let Some(projected) = volume.get("projected") {
            items(&projected["sources"]).flat_map(|source| self.files(kube, source)).collect()
        } else if let Some(token) = volume.get("serviceAccountToken") {
            vec![(text(&token["path"]).to_owned(), self.token(kube, token["audience"].as_str()).into())]
        } else if let Some(map) = volume.get("configMap") {
            stored("configmap", &map["name"], |text| text.into())
        } else if let Some(secret) = volume.get("secret") {
            stored("secret", &secret["secretName"], |text| BASE64_STANDARD.decode(text).unwrap())
        } else {
            Vec::new()
        }
    }

    /// `program` takes the place of the image's entry point, and gets `more` after the container's own arguments.
    pub(crate) fn start(&self, container: &str, program: &Path, more: &[&str]) -> Process {
        let mut command = self.host.command("unshare");
        command.args(["--mount", "sh", "-ec", ENTER]).arg(self.root.path()).arg(program);
        self.spawn(container, command, more)
    }

    /// `command` is to enter the Pod, and to run the entry point.
    pub(crate) fn spawn(&self, container: &str, mut command: Command, more: &[&str]) -> Process {
        let container =
            items(&self.manifest["spec"]["containers"]).find(|it| it["name"] == container).unwrap();
        let variable = |variable: &Value| {
            let field = variable["valueFrom"]["fieldRef"]["fieldPath"].as_str();
            let value = field.map_or(&variable["value"], |path| {
                path.split('.').fold(&self.manifest, |at, step| &at[step])
            });
            (text(&variable["name"]).to_owned(), value.as_str().unwrap_or_default().to_owned())
        };
        let variables: Vec<_> = items(&container["env"]).map(variable).collect();
        let expand = |argument: &Value| {
            variables
                .iter()
                .fold(text(argument).to_owned(), |it, (name, value)| it.replace(&format!("$({name})"), value))
        };
        command.args(items(&container["args"]).map(expand)).args(more);
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").envs(variables);
        command.env("KUBERNETES_SERVICE_HOST", OUTSIDE.to_string());
        Process::spawn(command.env("KUBERNETES_SERVICE_PORT", self.api.address.port().to_string()))
    }
}
