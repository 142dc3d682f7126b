//! What verdicts cost the API server, and how soon they get there.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use rollcall::ads::Protocol;
use serde_json::Value;

use crate::{
    TURNS,
    api::Api,
    fleet::Fleet,
    report::{Goal, Report},
    run::{Contender, Figures, Run, median},
    usage::Usage,
    workload::World,
};

pub(crate) const SMALL: World = World { proxies: 200, ..World::standard(Protocol::Delta) };
const BURST: World = World { objects: 1000, clusters_per_object: 1, ..SMALL };

/// A status as rollcall wrote it, but for a change that makes the API server store it again.
fn altered(status: &Value, by: usize) -> Value {
    let mut status = status.clone();
    status["progress"]["total"] = by.into();
    status["conditions"][0]["message"] = by.to_string().into();
    status
}

fn writes(api: &Api) -> f64 {
    u32::try_from(api.cluster.status_writes()).unwrap().into()
}

/// The status writes in a minute that follows some edits.
pub(crate) fn writes_when_idle() -> f64 {
    let api = Api::populated(SMALL);
    let mut run = Run::start(Contender::Rollcall, &api, SMALL);
    run.measure();
    let before = writes(&api);
    sleep(Duration::from_mins(1));
    writes(&api) - before
}

pub(crate) fn quick_edits(report: &mut Report) -> Figures {
    let api = Api::populated(SMALL);
    let mut run = Run::start(Contender::Rollcall, &api, SMALL);
    let before = writes(&api);
    let figures = run.measure();
    let written = writes(&api) - before;
    drop(run);

    let (status, _watcher) = (altered(&api.status_of(&SMALL.target(0)), 0), api.watch());
    let patches = SMALL.targets().into_iter().map(|target| {
        sleep(Duration::from_millis(10));
        let start = Instant::now();
        api.patch_statuses(&[target], &status, 1);
        start.elapsed()
    });
    let bare = ("for a bare patch", median(patches.collect()).unwrap());
    report.list("rollcall", SMALL, &figures);
    report.compare("Last ACK to True, 200 proxies", "ms", figures.to_true.unwrap(), bare, Goal::AtMost(3.0));
    let edits = ("quick edits", figures.rounds.into());
    report.compare("Status writes", "writes", written, edits, Goal::AtMost(1.1));
    figures
}

pub(crate) fn burst(report: &mut Report) {
    let mut runs = [(); TURNS].map(|()| burst_rates());
    runs.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
    let (verdicts, bare) = runs[TURNS / 2];
    let figure = "Verdicts on 1,000 objects at once";
    report.compare(figure, "a second", verdicts, ("bare patches", bare), Goal::AtLeast(0.7));
}

/// Of verdicts, and the best of bare patches.
fn burst_rates() -> (f64, f64) {
    let api = Api::start(BURST);
    let (process, port) = Contender::Rollcall.start(&api, BURST);
    let (fleet, mut watcher) = (Fleet::start(port, BURST), api.watch());
    sleep(Duration::from_secs(2));
    // The server is held still meanwhile, so that they do come at once, and so that the creations do not
    // share the API server with the verdicts. The bare patches have it to themselves too.
    process.signal("STOP");
    api.create_objects(BURST);
    Usage(std::process::id()).await_rest();
    let start = Instant::now();
    process.signal("CONT");
    let rate = |took: Duration| 1000.0 / took.as_secs_f64();
    let verdicts = rate(watcher.await_all_true(BURST) - start);
    fleet.await_acks(0, BURST.proxies);
    drop((fleet, process));

    let status = api.status_of(&BURST.target(0));
    let bare = [8, 32, 100].map(|at_once| {
        let start = Instant::now();
        api.patch_statuses(&BURST.targets(), &altered(&status, at_once), at_once);
        rate(start.elapsed())
    });
    eprintln!("verdicts a second: {verdicts:.0}; bare patches: {bare:.0?}");
    (verdicts, bare.into_iter().fold(0.0, f64::max))
}
