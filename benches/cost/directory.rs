//! What an edit costs a server with `--dir`, by the number of files.

use std::{fs, thread::sleep, time::Instant};

use rollcall::model::resource::Protocol;

use crate::{
    fleet::Fleet,
    report::{Goal, Report},
    run::{KEEPALIVE, ROUNDS_TIME, millis, next_number},
    support::process::{Server, rollcall},
    usage::Usage,
    workload::World,
};

/// Milliseconds of CPU for an edit, and for each second without one.
fn costs(objects: usize) -> (f64, f64) {
    let world = World { proxies: 10, objects, clusters_per_object: 1, ..World::standard(Protocol::Delta) };
    let directory = tempfile::tempdir().unwrap();
    let write = |index, edit: Option<u32>| {
        let target = world.target(index);
        let mut manifest = world.manifest(&target);
        if let Some(number) = edit {
            manifest["spec"]["resources"][0]["alt_stat_name"] = world.edit(number)[0]["value"].take();
        }
        fs::write(directory.path().join(target.name + ".json"), manifest.to_string()).unwrap();
    };
    (0..objects).for_each(|index| write(index, None));
    let server = Server::start(rollcall(&format!("serve --dir {}", directory.path().display())));
    let (usage, fleet) = (Usage(server.process.id()), Fleet::start(server.xds, world));
    fleet.await_acks(0, world.proxies);
    // The first generations are stored meanwhile.
    sleep(KEEPALIVE);
    let before = usage.cpu();
    sleep(ROUNDS_TIME);
    let idle = millis(usage.cpu().saturating_sub(before)) / ROUNDS_TIME.as_secs_f64();
    let (start, before, mut edits) = (Instant::now(), usage.cpu(), 0_u32);
    while start.elapsed() < ROUNDS_TIME {
        let number = next_number();
        write(edits as usize, Some(number));
        fleet.await_acks(number, world.proxies);
        edits += 1;
    }
    let spent = millis(usage.cpu().saturating_sub(before)) - idle * start.elapsed().as_secs_f64();
    (spent / f64::from(edits), idle)
}

pub(crate) fn measure(report: &mut Report) {
    let [(few, _), (many, idle)] = [100, 2000].map(costs);
    report.compare(
        "With --dir and 2,000 files: CPU of an edit",
        "ms",
        many,
        ("with 100", few),
        Goal::AtMost(2.0),
    );
    report.note(format!(
        "Polling 2,000 files costs {idle:.0} ms of CPU a second, which that figure leaves out."
    ));
}
