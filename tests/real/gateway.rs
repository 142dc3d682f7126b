//! Gateway API under a real Envoy Gateway of two replicas, with real Envoys. A request through each Envoy at the
//! moment that a wait ends decides whether that was early.

mod edits;
mod faults;
mod manifests;
mod modes;
mod refusals;
mod rig;
mod stock;

use std::time::Duration;

use self::rig::Rig;
use crate::{
    cluster::Cluster,
    istio::harness::{Kube, object, parse},
    kubelet, network,
    network::isolated_test as isolated,
    support::json::{items, text},
};

/// Long enough that a verdict which did not wait for a proxy would be seen to be early.
const LAG: Duration = Duration::from_millis(400);

fn start(rollcall_flags: &str, gateway_flags: &str) -> Rig {
    Rig::start(Kube::without_istio(Cluster::start_bare()), rollcall_flags, gateway_flags)
}

#[track_caller]
fn assert_has(said: &str, expected: &str) {
    assert!(said.contains(expected), "{said:?} should have {expected:?}");
}
