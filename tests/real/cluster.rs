//! etcd and kube-apiserver, new for each test.

use std::{fs, path::PathBuf, process::Command};

use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::{
    component,
    support::{
        free_port,
        process::{Process, Ran, Server, capped_rollcall, rollcall, run, verdict},
        until,
    },
};

/// The server runs with just the rights that this page says it needs.
const RIGHTS: &str = include_str!("../../docs/reference/cluster.md");
const AUDIT_POLICY: &str =
    "apiVersion: audit.k8s.io/v1\nkind: Policy\nomitStages: [RequestReceived]\nrules: [{level: Metadata}]";
const SERVER_USER: &str = "system:serviceaccount:rollcall-system:rollcall";

pub(crate) struct Cluster {
    apiserver: Process,
    command: Command,
    etcd: Process,
    etcd_command: Command,
    directory: TempDir,
}

/// One of the server's requests, from the audit log.
#[derive(Debug)]
pub(crate) struct Audited {
    pub(crate) verb: String,
    /// Such as `xdsconfigs/status`.
    pub(crate) resource: String,
    pub(crate) name: String,
    pub(crate) code: u64,
}

impl Cluster {
    /// With the `XdsConfig` CRD installed.
    pub(crate) fn start() -> Self {
        let cluster = Self::start_bare();
        cluster.install_crd();
        cluster
    }

    pub(crate) fn start_bare() -> Self {
        let directory = TempDir::new().unwrap();
        let path = |name: &str| directory.path().join(name).display().to_string();
        let (clients, peers, port) = (
            format!("http://127.0.0.1:{}", free_port()),
            format!("http://127.0.0.1:{}", free_port()),
            free_port(),
        );
        let mut etcd_command = component("ETCD_BIN");
        let etcd = Process::spawn(etcd_command.args([
            format!("--data-dir={}", path("etcd")),
            format!("--listen-client-urls={clients}"),
            format!("--advertise-client-urls={clients}"),
            format!("--listen-peer-urls={peers}"),
            format!("--initial-advertise-peer-urls={peers}"),
            format!("--initial-cluster=default={peers}"),
            "--unsafe-no-fsync".to_owned(),
        ]));

        run(Command::new("openssl").args(["genrsa", "-out", &path("accounts.key"), "2048"]), "").ok();
        fs::write(path("audit.yaml"), AUDIT_POLICY).unwrap();
        let users = [
            ("admin", "admin", "system:masters"),
            ("server", SERVER_USER, "none"),
            ("reader", "reader", "none"),
        ];
        let mut tokens = Vec::new();
        for (role, user, group) in users {
            let token = format!("{:032x}", fastrand::u128(..));
            tokens.push(format!("{token},{user},{role},{group}"));
            let kubeconfig = json!({
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "test",
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": role}}],
                "users": [{"name": role, "user": {"token": token}}],
                "clusters": [{"name": "test", "cluster": {
                    "server": format!("https://127.0.0.1:{port}"),
                    "certificate-authority": path("certs/apiserver.crt"),
                }}],
            });
            fs::write(path(role), kubeconfig.to_string()).unwrap();
        }
        fs::write(path("tokens.csv"), tokens.join("\n")).unwrap();
        let mut command = component("KUBE_APISERVER_BIN");
        command
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
            ])
            .args(["--authorization-mode=RBAC", "--disable-admission-plugins=ServiceAccount"])
            .args([
                "--service-account-issuer=https://127.0.0.1",
                "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112",
            ])
            .args([
                format!("--etcd-servers={clients}"),
                format!("--secure-port={port}"),
                format!("--cert-dir={}", path("certs")),
                format!("--service-account-key-file={}", path("accounts.key")),
                format!("--service-account-signing-key-file={}", path("accounts.key")),
                format!("--token-auth-file={}", path("tokens.csv")),
                format!("--audit-policy-file={}", path("audit.yaml")),
                format!("--audit-log-path={}", path("audit.log")),
            ]);
        let cluster =
            Self { apiserver: Process::spawn(&mut command), command, etcd, etcd_command, directory };
        cluster.await_ready();
        cluster.apply_roles(RIGHTS);
        cluster
    }

    /// Applies the roles that a page of the docs shows.
    pub(crate) fn apply_roles(&self, page: &str) {
        let mut blocks = page.split("```yaml\n").skip(1).map(|block| block.split_once("```").unwrap().0);
        self.apply(blocks.find(|block| block.contains("rbac.authorization.k8s.io")).unwrap());
    }

    fn await_ready(&self) {
        until("a ready API server", || self.try_kubectl("get --raw /readyz", ""), |ran| ran.code == 0);
    }

    pub(crate) fn install_crd(&self) {
        self.apply(run(&mut rollcall("crd"), "").ok());
        until(
            "the CRD",
            || self.try_kubectl("get --raw /apis/rollcall.dev/v1alpha1/xdsconfigs", ""),
            |ran| ran.code == 0,
        );
    }

    pub(crate) fn kill_apiserver(&mut self) {
        self.apiserver.kill();
    }

    pub(crate) fn restart_apiserver(&mut self) {
        self.apiserver = Process::spawn(&mut self.command);
        self.await_ready();
    }

    /// Copies etcd's files, with etcd frozen meanwhile.
    pub(crate) fn back_up_etcd(&self) {
        self.etcd.freeze();
        run(Command::new("cp").args(["-a", "etcd", "backup"]).current_dir(&self.directory), "").ok();
        self.etcd.thaw();
    }

    /// All that was stored since the backup is lost, and its versions are used again.
    pub(crate) fn restore_etcd(&mut self) {
        self.kill_apiserver();
        self.etcd.kill();
        let path = |name: &str| self.directory.path().join(name);
        fs::remove_dir_all(path("etcd")).unwrap();
        fs::rename(path("backup"), path("etcd")).unwrap();
        self.etcd = Process::spawn(&mut self.etcd_command);
        self.restart_apiserver();
    }

    /// The server's kubeconfig, with this port in place of the API server's. Returns that one's address too.
    pub(crate) fn kubeconfig_through(&self, port: u16) -> (NamedTempFile, String) {
        let mut config: Value =
            serde_json::from_slice(&fs::read(self.kubeconfig("server")).unwrap()).unwrap();
        let url = &mut config["clusters"][0]["cluster"]["server"];
        let apiserver = url.as_str().unwrap().replace("https://", "");
        *url = format!("https://127.0.0.1:{port}").into();
        let kubeconfig = NamedTempFile::new().unwrap();
        fs::write(&kubeconfig, config.to_string()).unwrap();
        (kubeconfig, apiserver)
    }

    /// For `admin`, `server`, or `reader`, who has no rights until a test gives some.
    pub(crate) fn kubeconfig(&self, role: &str) -> PathBuf {
        self.directory.path().join(role)
    }

    pub(crate) fn kubectl_command(&self, words: &str) -> Command {
        let mut command = component("KUBECTL_BIN");
        command
            .env("KUBECONFIG", self.kubeconfig("admin"))
            .env("KUBECACHEDIR", self.directory.path().join("cache"));
        command.args(words.split_whitespace());
        command
    }

    pub(crate) fn try_kubectl(&self, words: &str, input: &str) -> Ran {
        run(&mut self.kubectl_command(words), input)
    }

    #[track_caller]
    pub(crate) fn kubectl(&self, words: &str) -> String {
        self.try_kubectl(words, "").ok()
    }

    #[track_caller]
    pub(crate) fn apply(&self, manifest: impl std::fmt::Display) {
        self.try_kubectl("apply -f -", &manifest.to_string()).ok();
    }

    /// As in `get("xds/checkout")`.
    pub(crate) fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} -o json"))).unwrap()
    }

    /// Waits for the stored verdict to start with `expected`, and returns the status.
    #[track_caller]
    pub(crate) fn await_verdict(&self, what: &str, expected: &str) -> Value {
        until(
            expected,
            || self.get(what)["status"].take(),
            |status| verdict(&status["conditions"]).starts_with(expected),
        )
    }

    pub(crate) fn rollcall(&self, role: &str, words: &str) -> Command {
        let mut command = rollcall(words);
        command.env("KUBECONFIG", self.kubeconfig(role));
        command
    }

    /// A command other than `serve`, run by the administrator.
    pub(crate) fn run(&self, words: &str) -> Ran {
        run(&mut self.rollcall("admin", words), "")
    }

    /// A server with status on, under a memory cap.
    pub(crate) fn serve(&self, flags: &str) -> Server {
        let mut command = capped_rollcall(&format!("serve {flags}"));
        command.env("KUBECONFIG", self.kubeconfig("server")).env("PILOT_ENABLE_STATUS", "true");
        Server::start(command)
    }

    pub(crate) fn audit(&self) -> Vec<Audited> {
        self.audit_of(SERVER_USER)
    }

    pub(crate) fn audit_of(&self, user: &str) -> Vec<Audited> {
        let log = fs::read_to_string(self.directory.path().join("audit.log")).unwrap();
        let events = log
            .lines()
            .filter(|line| line.contains(user))
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let audited = |event: Value| {
            let parts = ["resource", "subresource"].map(|part| event["objectRef"][part].as_str());
            Audited {
                verb: event["verb"].as_str().unwrap().to_owned(),
                resource: parts.into_iter().flatten().collect::<Vec<_>>().join("/"),
                name: event["objectRef"]["name"].as_str().unwrap_or_default().to_owned(),
                code: event["responseStatus"]["code"].as_u64().unwrap_or(0),
            }
        };
        events.filter(|event| event["user"]["username"] == user).map(audited).collect()
    }

    pub(crate) fn status_writes(&self) -> usize {
        self.audit().iter().filter(|request| request.resource.ends_with("/status")).count()
    }

    /// The generations of the stored revisions, in order.
    pub(crate) fn revisions(&self) -> Vec<i64> {
        let listed = self.get("controllerrevisions -n rollcall-system");
        let mut generations: Vec<_> =
            listed["items"].as_array().unwrap().iter().map(|r| r["revision"].as_i64().unwrap()).collect();
        generations.sort_unstable();
        generations
    }
}
