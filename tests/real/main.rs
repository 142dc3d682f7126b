//! rollcall against real components on loopback. `tests/real.sh` installs them and runs these.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod analysis;
mod chart;
mod cluster;
mod control_plane;
mod csds;
mod envoy;
mod gate;
mod harness;
mod istio;
mod page;
mod plugin;
mod proxies;
mod replicas;
mod report;
mod resilience;
mod status;
mod tokens;

use std::process::Command;

/// The program that an environment variable names.
fn component(variable: &str) -> Command {
    Command::new(
        std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set: run tests/real.sh")),
    )
}
