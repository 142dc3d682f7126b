//! How long verdicts pause when a replica goes. docs/performance.md has the method and the results.
#![allow(dead_code, reason = "it uses only part of the tests' harness")]

#[path = "../tests/real/cluster.rs"]
mod cluster;
#[path = "../tests/real/replicas/fleet.rs"]
mod fleet;
#[path = "../tests/real/replicas/set.rs"]
mod set;
#[path = "../tests/support/mod.rs"]
mod support;

use std::{
    process::Command,
    thread,
    time::{Duration, Instant},
};

use rustix::process::Signal;

use self::{cluster::Cluster, fleet::Fleet, set::Set, support::eventually};

const PROXIES: usize = 1000;
const ROUNDS: usize = 3;

fn component(variable: &str) -> Command {
    Command::new(std::env::var_os(variable).expect("run it as: tests/real.sh --bench failover"))
}

fn summary(mut times: Vec<Duration>) -> String {
    times.sort_unstable();
    format!("{:.2} s | {:.2} s", times[times.len() / 2].as_secs_f64(), times[times.len() - 1].as_secs_f64())
}

fn main() {
    let cluster = Cluster::start();
    let mut set = Set::start(&cluster, 3, "");
    println!("| Event | Median | Worst of {ROUNDS} |\n|---|---|---|");
    for (event, signal, hits_leader) in [
        ("Nothing", None, true),
        ("The leader gets SIGTERM", Some(Signal::TERM), true),
        ("A follower gets SIGTERM", Some(Signal::TERM), false),
        ("The leader is killed", Some(Signal::KILL), true),
        ("A follower is killed", Some(Signal::KILL), false),
    ] {
        let times = (0..ROUNDS).map(|round| {
            // A new fleet each time, since proxies do not go back to a replica that has restarted.
            let fleet = Fleet::start(&cluster, &set, PROXIES);
            let name = format!("{}-{round}", event.to_lowercase().replace(' ', "-"));
            fleet.roll_out(&set, &name);
            // A crash may come at any point between two renewals.
            thread::sleep(Duration::from_secs(5).mul_f64(fastrand::f64()));
            let victim = (set.leader() + usize::from(!hits_leader)) % 3;
            let start = Instant::now();
            signal.inspect(|signal| set.server(victim).process.signal(*signal));
            let took = fleet.roll_out(&set, &name) - start;
            fleet.assert_no_early_true();
            if signal.is_some() {
                set.server(victim).process.wait();
                set.server(victim).start_again();
            }
            cluster.kubectl(&format!("delete xds/{name}"));
            drop(fleet);
            eventually("the fleet's end", || set.proxies() == ["0"; 3]);
            took
        });
        println!("| {event} | {} |", summary(times.collect()));
    }
}
