//! Twenty teams on one real istiod. docs/performance.md has the method and the results.
#![allow(dead_code, reason = "it uses only part of the tests' harness")]

#[path = "../tests/real/cluster.rs"]
mod cluster;
#[path = "../tests/real/istio/harness.rs"]
mod harness;
#[path = "../tests/real/istio/istiod.rs"]
mod istiod;
#[path = "istio/load.rs"]
mod load;
#[path = "../tests/real/istio/sidecar.rs"]
mod sidecar;
#[path = "../tests/support/mod.rs"]
mod support;
#[path = "../tests/real/istio/teams.rs"]
mod teams;

use std::{
    env,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use self::{
    harness::service,
    istiod::{DEFAULTS, Options},
    support::process::Server,
    teams::{Teams, await_proxies},
};

const TEAMS: usize = 20;
const TEAM_SIZE: usize = 15;
const ROUNDS: u32 = 10;
/// The default round interval, so that every edit has a round of its own.
const PERIOD: Duration = Duration::from_secs(5);

fn component(variable: &str) -> Command {
    Command::new(env::var_os(variable).expect("run it as: tests/real.sh --bench istio"))
}

/// A server with default flags, which reads istiod as the chart's does.
fn serve(mesh: &Teams, program: &str) -> Server {
    let mut command = Command::new(program);
    command.env_clear().args(["serve", "--istiod-service", "istio-system/istiod"]);
    command.env("KUBECONFIG", mesh.kube.cluster.kubeconfig("server")).env("PILOT_ENABLE_STATUS", "true");
    let server = Server::start(command);
    await_proxies(&server, TEAMS * TEAM_SIZE);
    mesh.await_start();
    mesh.roll_out(0);
    sleep(PERIOD);
    server
}

/// Prints what istiod spends in each period, in which one team edits one route.
fn cost(mesh: &Teams, name: &str, is_served: bool) {
    let series = ["process_cpu_seconds_total", r#"pilot_xds_pushes{type="lds"}"#];
    let before = series.map(|name| mesh.istiod.total(name));
    for team in 0..ROUNDS as usize {
        let started = Instant::now();
        if is_served {
            mesh.roll_out(team);
        } else {
            mesh.edit(team);
        }
        sleep(PERIOD.saturating_sub(started.elapsed()));
    }
    let [cpu, listeners] = [0, 1].map(|at| (mesh.istiod.total(series[at]) - before[at]) / f64::from(ROUNDS));
    println!("| {name} | {:.0} ms | {listeners:.0} |", cpu * 1000.0);
}

fn canary(mesh: &Teams) {
    let step = |_| {
        let started = Instant::now();
        mesh.roll_out(0);
        started.elapsed()
    };
    let steps: Vec<_> = (0..5).map(step).collect();
    println!("\nFive canary steps, from the apply to the end of the wait: {steps:.2?}\n");
}

fn main() {
    let parts: Vec<_> = env::args().skip(1).filter(|part| !part.starts_with('-')).collect();
    let has = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    let mut mesh = Teams::start(TEAMS, TEAM_SIZE, Options { tls: true, ..DEFAULTS });
    mesh.istiod.publish(&mesh.kube);
    for (team, port) in (0..TEAMS).flat_map(|team| (8001..8008).map(move |port| (team, port))) {
        mesh.kube.apply(&service(&format!("team-{team}"), &format!("other-{port}"), port));
    }
    sleep(3 * PERIOD);
    if has("cost") {
        println!("| Server | istiod's CPU for each edit | Listener responses |\n|---|---|---|");
        cost(&mesh, "None", false);
        if let Ok(program) = env::var("BASELINE_BIN") {
            let mut server = serve(&mesh, &program);
            cost(&mesh, "BASELINE_BIN", true);
            server.stop();
        }
    }
    let _server = serve(&mesh, env!("CARGO_BIN_EXE_rollcall"));
    if has("cost") {
        cost(&mesh, "This build", true);
    }
    if has("canary") {
        canary(&mesh);
    }
    if has("load") {
        let workloads = std::mem::take(&mut mesh.workloads);
        load::run(&mesh, workloads, env::var("EDITS").map_or(500, |edits| edits.parse().unwrap()));
    }
}
