//! Gateway API under a real Envoy Gateway. docs/performance.md has the method and the results.
#![allow(dead_code, reason = "it uses only part of the tests' harness")]

#[path = "../tests/real/cluster.rs"]
mod cluster;
#[path = "gateway/cost.rs"]
mod cost;
#[path = "gateway/edits.rs"]
mod edits;
#[path = "../tests/real/istio/harness.rs"]
mod harness;
#[path = "../tests/real/kubelet.rs"]
mod kubelet;
#[path = "../tests/real/gateway/manifests.rs"]
mod manifests;
#[path = "../tests/real/network.rs"]
mod network;
#[path = "../tests/real/gateway/rig.rs"]
mod rig;
#[path = "../tests/support/mod.rs"]
mod support;
#[path = "cost/usage.rs"]
mod usage;

use std::{env, process::Command};

use self::{
    cluster::Cluster,
    harness::{Kube, object, parse},
    rig::Rig,
    support::json::{items, text},
};

fn component(variable: &str) -> Command {
    Command::new(env::var_os(variable).expect("run it as: tests/real.sh --bench gateway"))
}

fn main() {
    let parts: Vec<_> = env::args().skip(1).filter(|part| !part.starts_with('-')).collect();
    let has = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    network::isolated(&parts, || {
        let rig = Rig::start(Kube::without_istio(Cluster::start_bare()), "", "");
        if has("edits") {
            edits::run(&rig);
        }
        if has("cost") {
            cost::run(&rig);
        }
    });
}
