//! The example control plane of `sdk/go`, and its objects.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::{
    cluster::Cluster,
    component,
    envoy::Envoy,
    support::{free_port, http_as, process::Process, until},
};

pub(super) const TRACK: &str = "--track backends.example.rollcall.dev";
pub(super) const ACCOUNT: &str = "example-control-plane";
/// What Envoy says of the policy `CLUSTER_PROVIDED`.
pub(super) const REFUSAL: &str = "Error adding/updating cluster(s) x.default: ";

/// With the example's CRD and RBAC.
pub(super) fn cluster() -> Cluster {
    let cluster = Cluster::start();
    cluster.apply(include_str!("../../../sdk/go/example/rbac.yaml"));
    cluster.apply(include_str!("../../../sdk/go/example/crd.yaml"));
    until("the CRD", || cluster.try_kubectl("get backends", ""), |ran| ran.code == 0);
    cluster
}

pub(super) fn backend(name: &str, port: u16, policy: &str) -> Value {
    json!({
        "apiVersion": "example.rollcall.dev/v1",
        "kind": "Backend",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"endpoints": [format!("127.0.0.1:{port}")], "lbPolicy": policy},
    })
}

/// Waits until a request for that Backend is answered by the server of that name. Workers take config
/// a moment after the ACK.
#[track_caller]
pub(super) fn await_reply(envoy: &Envoy, backend: &str, from: &str) {
    let request = || http_as(&format!("{backend}.default"), envoy.port(), "/").unwrap_or_default();
    until(from, request, |(status, reply)| *status == 200 && reply.ends_with(from));
}

pub(super) struct Example {
    pub(super) process: Process,
    xds: u16,
    _kubeconfig: NamedTempFile,
}

impl Example {
    /// It reports to that gRPC port, and has just the rights of its own account.
    pub(super) fn start(cluster: &Cluster, rollcall: u16, flags: &str) -> Self {
        Self::start_on(free_port(), cluster, rollcall, flags)
    }

    pub(super) fn start_on(xds: u16, cluster: &Cluster, rollcall: u16, flags: &str) -> Self {
        let mut config: Value =
            serde_json::from_slice(&fs::read(cluster.kubeconfig("reader")).unwrap()).unwrap();
        config["users"][0]["user"]["token"] = cluster.token("default", ACCOUNT, "").into();
        let kubeconfig = NamedTempFile::new().unwrap();
        fs::write(&kubeconfig, config.to_string()).unwrap();
        let words = format!(
            "--xds-addr 127.0.0.1:{xds} --rollcall 127.0.0.1:{rollcall} --listen 127.0.0.1:0 {flags}"
        );
        let mut command = component("EXAMPLE_BIN");
        command.env_clear().env("KUBECONFIG", kubeconfig.path()).args(words.split_whitespace());
        Self { process: Process::spawn(&mut command), xds, _kubeconfig: kubeconfig }
    }

    /// Returns once the Envoy has its listener.
    pub(super) fn envoy(&self, id: &str, flags: &str) -> Envoy {
        let envoy = Envoy::start_on(self.xds, id, flags, json!([]));
        _ = until(
            "a ready Envoy",
            || http_as("localhost", envoy.admin, "/ready"),
            |r| matches!(r, Ok((200, _))),
        );
        envoy
    }

    /// Ends it with a goodbye, and returns its xDS port.
    pub(super) fn stop(mut self) -> u16 {
        self.process.signal(Signal::TERM);
        assert!(self.process.wait().success(), "{}", self.process.log());
        self.xds
    }
}
