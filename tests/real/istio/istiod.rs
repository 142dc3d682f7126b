//! A real istiod on loopback.

use std::{
    fs,
    io::{self, Write},
    net::TcpStream,
    process::Command,
};

use serde_json::json;
use tempfile::TempDir;

use super::harness::Kube;
use crate::{
    component,
    support::{eventually, free_port, http_as, process::Process},
};

#[derive(Clone, Copy)]
pub(crate) struct Options<'a> {
    pub(crate) env: &'a [(&'a str, &'a str)],
    pub(crate) flags: &'a str,
    /// The mesh config, as YAML.
    pub(crate) mesh: &'a str,
    /// Whether it has its TLS port, for a server that finds it through a Service.
    pub(crate) tls: bool,
}

pub(crate) const DEFAULTS: Options<'static> = Options { env: &[], flags: "", mesh: "{}", tls: false };

pub(crate) struct Istiod {
    pub(crate) process: Process,
    pub(crate) xds: u16,
    pub(crate) monitoring: u16,
    name: String,
    secure: u16,
    http: u16,
    command: Command,
    _directory: TempDir,
}

impl Istiod {
    pub(crate) fn start(kube: &Kube, index: usize, options: Options<'_>) -> Self {
        let (directory, name) = (TempDir::new().unwrap(), format!("istiod-{index}"));
        let [xds, monitoring, secure, http] = [(); 4].map(|()| free_port());
        fs::write(directory.path().join("mesh.yaml"), options.mesh).unwrap();
        let mut command = component("ISTIOD_BIN");
        command.env_clear().current_dir(directory.path()).env("POD_NAME", &name).envs([
            ("POD_NAMESPACE", "istio-system"),
            // It would otherwise ask the metadata addresses of several clouds where it runs.
            ("CLOUD_PLATFORM", "none"),
            ("INJECT_ENABLED", "false"),
            ("VALIDATION_WEBHOOK_CONFIG_NAME", ""),
            ("ENABLE_LEADER_ELECTION", "false"),
            // Upstream Envoy lacks Istio's own filters.
            ("PILOT_ENABLE_METADATA_EXCHANGE", "false"),
            ("PILOT_ENABLE_ALPN_FILTER", "false"),
        ]);
        command.envs(options.env.iter().copied()).arg("discovery").args([
            format!("--kubeconfig={}", kube.cluster.kubeconfig("admin").display()),
            format!("--grpcAddr=127.0.0.1:{xds}"),
            format!("--httpAddr=127.0.0.1:{http}"),
            format!("--monitoringAddr=127.0.0.1:{monitoring}"),
        ]);
        command.args(["--meshConfig=mesh.yaml", "--httpsAddr=", "--ctrlz_port=0", "--shutdownDuration=1s"]);
        command.args(options.flags.split_whitespace());
        if options.tls {
            command.arg(format!("--secureGRPCAddr=127.0.0.1:{secure}"));
        } else {
            command
                .arg("--secureGRPCAddr=")
                .envs([("ENABLE_CA_SERVER", "false"), ("PILOT_CERT_PROVIDER", "none")]);
        }
        let process = Process::spawn(&mut command);
        let istiod = Self { process, xds, monitoring, name, secure, http, command, _directory: directory };
        istiod.await_ready();
        istiod
    }

    fn await_ready(&self) {
        eventually("a ready istiod", || matches!(http_as("localhost", self.http, "/ready"), Ok((200, _))));
    }

    pub(crate) fn start_again(&mut self) {
        self.process = Process::spawn(&mut self.command);
        self.await_ready();
    }

    pub(crate) fn publish(&self, kube: &Kube) {
        self.publish_as(kube, "istiod", Some("default"));
    }

    /// With a revision, the Service has the labels that Istio's chart gives it.
    pub(crate) fn publish_as(&self, kube: &Kube, service: &str, revision: Option<&str>) {
        let labels =
            revision.map_or(json!({}), |revision| json!({"app": "istiod", "istio.io/rev": revision}));
        kube.publish(&self.name, (service, labels), self.secure, self.monitoring);
    }

    /// The flag of `rollcall serve` that names it by its address.
    pub(crate) fn flag(&self) -> String {
        format!("--istiod http://127.0.0.1:{}", self.monitoring)
    }

    /// HTTP/1.0, so that the reply is not chunked.
    pub(crate) fn page(&self, path: &str) -> String {
        let mut stream = TcpStream::connect(("127.0.0.1", self.monitoring)).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        io::read_to_string(stream).unwrap().split_once("\r\n\r\n").unwrap().1.to_owned()
    }

    /// The sum of a metric over all its labels, or of the one series that `name` spells out.
    pub(crate) fn total(&self, name: &str) -> f64 {
        let metrics = self.page("/metrics");
        let lines = metrics
            .lines()
            .filter(|line| line.strip_prefix(name).is_some_and(|rest| rest.starts_with([' ', '{'])));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    /// The lines of its metrics that move when it is told of a change, or pushes.
    pub(crate) fn activity(&self) -> Vec<String> {
        let series =
            ["pilot_inbound_updates", "pilot_pushcontext_init_seconds_count", "pilot_proxy_queue_time_count"];
        let metrics = self.page("/metrics");
        metrics
            .lines()
            .filter(|line| series.iter().any(|name| line.starts_with(name)))
            .map(str::to_owned)
            .collect()
    }
}
