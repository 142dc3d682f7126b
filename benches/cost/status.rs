//! What verdicts cost the API server, and how soon they get there.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use rollcall::model::resource::Protocol;
use serde_json::Value;

use crate::{
    api::Api,
    report::{Goal, Report},
    run::{Contender, Figures, Run, median},
    support::until,
    workload::World,
};

pub(crate) const SMALL: World = World { proxies: 200, ..World::standard(Protocol::Delta) };

/// A status as rollcall wrote it, but for a change that makes the API server store it again.
pub(crate) fn altered(status: &Value, by: usize) -> Value {
    let mut status = status.clone();
    status["progress"]["total"] = by.into();
    status["conditions"][0]["message"] = by.to_string().into();
    status
}

fn writes(api: &Api) -> f64 {
    u32::try_from(api.cluster.status_writes()).unwrap().into()
}

/// A status that was written while the fleet was connecting counts only part of it, and recounts go at one a second.
fn await_recounts(api: &Api) {
    let behind = || {
        let listed = api.cluster.get("xds --all-namespaces");
        let objects = listed["items"].as_array().unwrap();
        objects.iter().filter(|object| object["status"]["progress"]["total"] != SMALL.proxies).count()
    };
    let (before, at_first) = (writes(api), behind());
    let mut left = at_first;
    while left > 0 {
        sleep(Duration::from_secs(1));
        left = until("a recount", behind, |now| *now < left);
    }
    eprintln!(
        "  {at_first} statuses had yet to count the whole fleet, which took {} writes",
        writes(api) - before
    );
}

/// The status writes in a minute that follows some edits.
pub(crate) fn writes_when_idle() -> f64 {
    let api = Api::populated(SMALL);
    let mut run = Run::start(Contender::Rollcall, &api, SMALL);
    await_recounts(&api);
    run.measure();
    let before = writes(&api);
    sleep(Duration::from_mins(1));
    writes(&api) - before
}

pub(crate) fn quick_edits(report: &mut Report) -> Figures {
    let api = Api::populated(SMALL);
    let mut run = Run::start(Contender::Rollcall, &api, SMALL);
    await_recounts(&api);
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
