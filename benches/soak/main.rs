//! A server under every kind of trouble, round after round. docs/testing.md has the method and the results.
//!
//! `SOAK_TIME` (10m), `SOAK_PROXIES` (10000) and `SOAK_SERVER` (the binary) change what is run.
#![allow(dead_code, reason = "it uses only part of the tests' harness, and of the cost benchmark")]

#[path = "../cost/api.rs"]
mod api;
mod checks;
mod clients;
#[path = "../../tests/real/cluster.rs"]
mod cluster;
#[path = "../cost/fleet.rs"]
mod fleet;
#[path = "../cost/http2.rs"]
mod http2;
#[path = "../cost/proxy.rs"]
mod proxy;
#[path = "../cost/response.rs"]
mod response;
mod round;
#[path = "../../tests/support/mod.rs"]
mod support;
mod trouble;
#[allow(dead_code, reason = "it uses only part of the benchmark")]
#[path = "../cost/usage.rs"]
mod usage;
#[path = "../cost/workload.rs"]
mod workload;

use std::{
    env,
    process::{Command, ExitCode},
    time::Instant,
};

use rollcall::model::resource::Protocol;

use self::{api::Api, round::Soak, support::process::Server, usage::Machine, workload::World};

fn component(variable: &str) -> Command {
    Command::new(env::var_os(variable).expect("run it as: tests/real.sh --bench soak"))
}

fn main() -> ExitCode {
    let setting = |name, default: &str| env::var(name).unwrap_or_else(|_| default.to_owned());
    let length = humantime::parse_duration(&setting("SOAK_TIME", "10m")).expect("SOAK_TIME");
    let proxies: usize = setting("SOAK_PROXIES", "10000").parse().expect("SOAK_PROXIES");
    let world = World { proxies, namespaces: 50, ..World::standard(Protocol::Delta) };
    assert!(
        proxies.is_multiple_of(world.namespaces),
        "SOAK_PROXIES must be a multiple of {}",
        world.namespaces
    );
    rlimit::increase_nofile_limit(u64::MAX).unwrap();

    let api = Api::start(world);
    api.create_objects(world);
    let mut command = Command::new(setting("SOAK_SERVER", env!("CARGO_BIN_EXE_rollcall")));
    command.arg("serve").env_clear().env("ROLLCALL_ENABLE_STATUS", "true");
    command.env("KUBECONFIG", api.cluster.kubeconfig("server"));
    let mut soak = Soak::start(api, Server::start(command), world);

    let (start, machine, mut rounds) = (Instant::now(), Machine::now(), Vec::new());
    checks::print_heading();
    while rounds.len() < 2 || start.elapsed() < length {
        let round = soak.round();
        checks::print_round(rounds.len() + 1, &round);
        rounds.push(round);
    }
    println!("\n{}", machine.disturbance());
    if checks::judge(&soak, &rounds, start.elapsed()) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
