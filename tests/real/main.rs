//! rollcall against real components on loopback. `tests/real.sh` installs them and runs these.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod analysis;
mod chart;
mod cluster;
mod control_plane;
mod csds;
mod deletions;
mod edits;
mod envoy;
mod envoy_oracle;
mod events;
mod gate;
mod gateway;
mod grpc;
mod harness;
mod image;
mod istio;
mod kubelet;
mod nacks;
mod nesting;
mod network;
mod optional_filters;
mod page;
mod plugin;
mod proxies;
mod readiness;
mod referents;
mod replicas;
mod report;
mod resilience;
mod restore;
mod revisions;
mod rollouts;
mod second_server;
mod shared_ids;
mod status;
mod tokens;
mod unserved;
mod wait;
mod watches;

use std::process::Command;

use self::istio::harness::Kube;

/// The program that an environment variable names.
fn component(variable: &str) -> Command {
    Command::new(
        std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set: run tests/real.sh")),
    )
}
