//! A mesh as people run one: its first sync, an edit of endpoints, and a neighbour's edits while it reconnects.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use rollcall::model::resource::Protocol;

use crate::{
    Figure,
    api::Api,
    fleet::Fleet,
    report::{Goal, Report, name, rounded},
    run::{Contender, Figures, Run, millis, next_number},
    take_turns,
    usage::Usage,
    workload::{NEIGHBOUR, World},
};

pub(crate) const COMPARED: [Figure; 3] = [
    ("CPU for the first sync", "ms", |figures| figures.first_sync_cpu),
    ("CPU per push", "ms", |figures| figures.cpu),
    ("Peak memory", "MiB", |figures| figures.peak_mib),
];
/// The linear cache is the cheaper of the peer's two on every figure.
pub(crate) const CONTENDERS: [Contender; 2] = [Contender::Rollcall, Contender::Linear];
/// How many of the neighbour's edits are timed in calm, and at least how many while the mesh reconnects.
const EDITS: usize = 300;
const PATCHES_AT_ONCE: usize = 16;
const PAUSE: Duration = Duration::from_millis(30);

pub(crate) fn compare(report: &mut Report, protocol: Protocol, with_peer: bool) -> Option<[Figures; 2]> {
    let contenders = &CONTENDERS[..=usize::from(with_peer)];
    let [ours, theirs] = take_turns(report, contenders, World::mesh(protocol)).try_into().ok()?;
    for ((figure, unit, of), goal) in COMPARED.into_iter().zip([0.5, 1.0, 0.25]) {
        let figure = format!("Mesh: {figure}, {}", name(protocol));
        report.compare(&figure, unit, of(&ours), ("linear", of(&theirs)), Goal::AtMost(goal));
    }
    let (figure, linear) =
        (format!("Mesh: CPU for a second fleet, {}", name(protocol)), theirs.second_fleet_cpu);
    report.compare(&figure, "ms", ours.second_fleet_cpu, ("linear", linear), Goal::AtMost(0.5));
    Some([ours, theirs])
}

/// The part of a first sync that goes to the API server, whatever the size of the fleet.
pub(crate) fn floor(report: &mut Report) {
    let (world, own) = (World { proxies: 1, ..World::mesh(Protocol::Delta) }, Usage(std::process::id()));
    let api = Api::populated(world);
    let one_proxy = millis(Run::start(Contender::Rollcall, &api, world).first_sync_cpu);
    let (targets, mut status) = (world.targets(), api.status_of(&world.target(0)));
    // The watcher of that run ends at the first of these.
    status["proxies"] = "2/2".into();
    api.patch_statuses(&targets, &status, PATCHES_AT_ONCE);
    status["proxies"] = "3/3".into();
    let before = own.cpu();
    api.patch_statuses(&targets, &status, PATCHES_AT_ONCE);
    let [one_proxy, bare] = [one_proxy, millis(own.cpu().saturating_sub(before))].map(rounded);
    report.note(format!(
        "The mesh's first sync with one proxy took {one_proxy} ms of CPU. A client that only patches each status \
         once took {bare} ms."
    ));
}

/// Times a small namespace's edits to their last ACK, in calm and while all of the mesh reconnects at once.
pub(crate) fn reconnect(report: &mut Report, protocol: Protocol) {
    let mesh = World { proxies: 1000, ..World::mesh(protocol) };
    let neighbour = World { proxies: 10, objects: 10, team: NEIGHBOUR, ..World::standard(protocol) };
    let api = Api::populated(mesh);
    api.create_namespaces(neighbour);
    api.create_objects(neighbour);
    let run = Run::start(Contender::Rollcall, &api, mesh);
    let (server, fleet) = (Usage(run.process.id()), Fleet::start(run.port, neighbour));
    fleet.await_acks(0, neighbour.proxies);
    let edit = |round: usize| {
        sleep(PAUSE);
        let (number, start) = (next_number(), Instant::now());
        api.edit(&neighbour.target(round), &neighbour.edit(number));
        fleet.await_acks(number, neighbour.proxies) - start
    };
    server.await_rest();
    let calm: Vec<_> = (0..EDITS).map(edit).collect();
    let (mut busy, mut waves, mut took, cpu) = (Vec::new(), 0, Duration::ZERO, server.cpu());
    while busy.len() < EDITS {
        let (number, start) = (next_number(), Instant::now());
        run.fleet.reconnect(number);
        while run.fleet.acks(number) < mesh.proxies {
            busy.push(edit(busy.len()));
        }
        (waves, took) = (waves + 1, took + start.elapsed());
        server.await_rest();
    }
    let [calm, busy] = [calm, busy].map(|mut times| {
        times.sort_unstable();
        [50, 99].map(|percent| millis(times[times.len() * percent / 100]))
    });
    let figure = format!("A neighbour's edit while 1,000 reconnect, 99th percentile, {}", name(protocol));
    report.compare(&figure, "ms", busy[1], ("in calm", calm[1]), Goal::AtMost(3.0));
    let cells = [
        busy[0],
        calm[0],
        millis(took / waves),
        millis(server.cpu().saturating_sub(cpu) / waves),
        server.peak_mib(),
    ];
    let [busy, calm, took, cpu, peak] = cells.map(rounded);
    report.note(format!(
        "{}: the median edit took {busy} ms, and {calm} ms in calm. Each of {waves} reconnections of the fleet took \
         {took} ms, and {cpu} ms of CPU. The peak was {peak} MiB.",
        name(protocol)
    ));
}
