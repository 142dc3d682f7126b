//! What rollcall costs, beside go-control-plane. docs/performance.md has the method and the results.
//!
//! Arguments name the parts to run. Without any, it runs them all. The mesh beside the peer also draws
//! docs/performance.svg.

mod api;
mod burst;
#[allow(dead_code, reason = "it uses only part of the tests' harness")]
#[path = "../../tests/real/cluster.rs"]
mod cluster;
mod directory;
mod fleet;
mod http2;
mod ledger;
mod mesh;
mod plot;
mod proxy;
mod report;
mod response;
mod run;
mod status;
#[path = "../../tests/support/mod.rs"]
mod support;
mod usage;
mod workload;

use std::{fs, process::Command, thread};

use rollcall::model::resource::Protocol;

use self::{
    api::Api,
    report::{Goal, Report, name, rounded},
    run::{Contender, Figures, Run},
    usage::Machine,
    workload::World,
};

const PARTS: [&str; 14] = [
    "sotw",
    "delta",
    "clusters",
    "mesh",
    "reconnect",
    "floor",
    "peer",
    "tenfold",
    "directory",
    "burst",
    "ledger",
    "status",
    "idle",
    "large",
];
/// Runs of each figure that is set against a peer or the API server. The middle one counts.
const TURNS: usize = 3;
const LARGE: World =
    World { proxies: 10_000, objects: 5000, namespaces: 50, ..World::standard(Protocol::Delta) };

/// A figure's name and unit, and where to find it.
type Figure = (&'static str, &'static str, fn(&Figures) -> f64);
const COMPARED: [Figure; 3] = [
    ("CPU per push", "ms", |figures| figures.cpu),
    ("Peak memory", "MiB", |figures| figures.peak_mib),
    ("Edit to last ACK", "ms", |figures| figures.to_last_ack),
];

fn component(variable: &str) -> Command {
    Command::new(std::env::var_os(variable).expect("run it as: tests/real.sh --bench cost"))
}

/// The servers take turns, so that a spell in which the machine is slow does not fall on one of them alone.
fn take_turns(report: &mut Report, contenders: &[Contender], world: World) -> Vec<Figures> {
    let mut runs = vec![Vec::new(); contenders.len()];
    for _ in 0..TURNS {
        let api = Api::populated(world);
        for (contender, runs) in contenders.iter().zip(&mut runs) {
            let mut run = Run::start(*contender, &api, world);
            let figures = run.measure();
            runs.push(Figures {
                second_fleet_cpu: if world.is_mesh { run.add_fleet() } else { 0.0 },
                ..figures
            });
        }
    }
    let middle = |(contender, mut runs): (&Contender, Vec<Figures>)| {
        runs.sort_by(|a, b| a.cpu.total_cmp(&b.cpu));
        let (least, most) = (rounded(runs[0].cpu), rounded(runs[TURNS - 1].cpu));
        report.note(format!("{}, {}: {least} to {most} ms a push.", contender.name(), name(world.protocol)));
        report.list(contender.name(), world, &runs[TURNS / 2]);
        runs[TURNS / 2]
    };
    contenders.iter().zip(runs).map(middle).collect()
}

/// Each figure is set against whichever cache did better on it.
fn beside_the_peer(report: &mut Report, protocol: Protocol, [ours, snapshot, linear]: &[Figures; 3]) {
    let cpu_goal = if protocol == Protocol::Delta { 0.1 } else { 0.25 };
    for ((figure, unit, of), goal) in COMPARED.into_iter().zip([cpu_goal, 0.15, 0.6]) {
        let better =
            if of(linear) < of(snapshot) { ("linear", of(linear)) } else { ("snapshot", of(snapshot)) };
        report.compare(&format!("{figure}, {}", name(protocol)), unit, of(ours), better, Goal::AtMost(goal));
    }
}

/// Each is set against a standard run that follows it at once.
fn tenfold(report: &mut Report, world: World) {
    for (what, larger) in [
        ("proxies", World { proxies: 10 * world.proxies, ..world }),
        ("objects", World { objects: 10 * world.objects, ..world }),
    ] {
        let apis = [larger, world].map(|world| (Api::populated(world), world));
        let [figures, standard] =
            apis.map(|(api, world)| Run::start(Contender::Rollcall, &api, world).measure());
        report.list("rollcall", larger, &figures);
        for (figure, unit, of) in &mesh::COMPARED {
            let shape = if world.is_mesh { "Mesh" } else { "Clusters" };
            let figure = format!("{shape}, 10 × the {what}: {figure}, {}", name(world.protocol));
            report.compare(&figure, unit, of(&figures), ("at 1 ×", of(&standard)), Goal::AtMost(12.0));
        }
    }
}

/// `alone` is for 200 proxies with a server to themselves.
fn large(report: &mut Report, alone: &Figures) {
    let api = Api::populated(LARGE);
    let mut run = Run::start(Contender::Rollcall, &api, LARGE);
    let idle = run.idle_cpu();
    let some = run.measure_edits_of(run::KEEPALIVE, |round| LARGE.target(round));
    let net = |figures: &Figures| figures.cpu - idle * figures.period / 1000.0;
    let all = run.measure_edits_of(run::ROUNDS_TIME, |_| LARGE.root_target().unwrap());
    report.list("rollcall, edits that reach 200", LARGE, &some);
    report.list("rollcall, edits that reach all", LARGE, &all);
    report.note(format!("With no edit, 10,000 proxies cost {idle:.0} ms of CPU a second. The first table leaves that out of their edits."));
    let mut compare = |figure, unit, ours, theirs, limit| {
        report.compare(&format!("10,000 × 5,000: {figure}"), unit, ours, theirs, Goal::AtMost(limit));
    };
    compare("Peak memory", "MiB", all.peak_mib, ("allowed", 512.0), 1.0);
    compare("CPU of an edit that reaches 200", "ms", net(&some), ("with no others there", alone.cpu), 1.5);
    compare("CPU of an edit that reaches 50 × that", "ms", net(&all), ("for 200", net(&some)), 60.0);
}

fn ledger(report: &mut Report) {
    let standard = ("at 1 ×", ledger::cost_per_ack(1000, 100));
    for (what, proxies, objects) in [("10 × the proxies", 10_000, 100), ("10 × the objects", 1000, 1000)] {
        let cost = ledger::cost_per_ack(proxies, objects);
        report.compare(
            &format!("{what}: the ledger's cost per ACK"),
            "ns",
            cost,
            standard,
            Goal::AtMost(1.5),
        );
    }
    report.note(format!(
        "With 100,000 proxies, the ledger takes {:.0} ns for an ACK.",
        ledger::cost_per_ack(100_000, 100)
    ));
}

fn main() {
    let named: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    assert!(named.iter().all(|part| PARTS.contains(&part.as_str())), "the parts are {PARTS:?}");
    let wants = |part| named.is_empty() || named.iter().any(|named| named == part);
    let files = rlimit::increase_nofile_limit(u64::MAX).unwrap();
    assert!(files > 11_000, "10,000 proxies need a higher `ulimit -Hn` than {files}");

    let (mut report, mut compared, machine) = (Report::default(), Vec::new(), Machine::now());
    for (part, protocol) in [("sotw", Protocol::StateOfTheWorld), ("delta", Protocol::Delta)] {
        let world = World::standard(protocol);
        if wants(part) && wants("clusters") {
            let contenders = &Contender::ALL[..if wants("peer") { 3 } else { 1 }];
            if let Ok(all) = <[Figures; 3]>::try_from(take_turns(&mut report, contenders, world)) {
                beside_the_peer(&mut report, protocol, &all);
            }
            if wants("tenfold") {
                tenfold(&mut report, world);
            }
        }
        if wants(part) && wants("mesh") {
            compared.extend(mesh::compare(&mut report, protocol, wants("peer")).map(|both| (protocol, both)));
            if wants("tenfold") {
                tenfold(&mut report, World::mesh(protocol));
            }
        }
        if wants(part) && wants("reconnect") {
            mesh::reconnect(&mut report, protocol);
        }
    }
    if wants("floor") {
        mesh::floor(&mut report);
    }
    if wants("directory") {
        directory::measure(&mut report);
    }
    if wants("burst") {
        burst::measure(&mut report);
    }
    if wants("ledger") {
        ledger(&mut report);
    }
    let small = (wants("status") || wants("large")).then(|| status::quick_edits(&mut report));
    // The idle minute passes, on an API server of its own, while the large world's objects are created.
    let idle = wants("idle").then(|| thread::spawn(status::writes_when_idle));
    if let Some(small) = small.filter(|_| wants("large")) {
        large(&mut report, &small);
    }
    if let Some(writes) = idle.map(|idle| idle.join().unwrap()) {
        report.compare("Status writes when idle", "writes", writes, ("minute", 1.0), Goal::AtMost(0.0));
    }
    report.note(machine.disturbance());
    println!("{report}");
    if compared.len() == 2 {
        fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/performance.svg"), plot::svg(&compared))
            .unwrap();
    }
}
