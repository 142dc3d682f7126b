//! Meshes that make an early True tempting.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::{self, sleep},
    time::Duration,
};

use rollcall::sim::client::Pace;

use super::{
    LONG_DEBOUNCE, Mesh, SETUP, Setup,
    edits::{self, SORTS},
    report,
};
use crate::{istio::teams::await_live, support::eventually};

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn a_long_debounce_on_two_istiods_gives_no_early_true() {
    let mesh = Mesh::start(Setup { istiods: 2, options: LONG_DEBOUNCE, ..SETUP });
    report(
        "2 s debounce, two istiods, one edit at a time",
        (0..SORTS).map(|sort| mesh.confirm(&mesh.edit(sort))).collect(),
    );
    report("2 s debounce, two istiods", mesh.edit_all_kinds(3));
}

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn endpoint_churn_gives_no_early_true_and_starves_no_edit() {
    let mesh = Mesh::start(SETUP);
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for turn in (0..2000).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                let mut workload = edits::workload("churn", &format!("127.3.0.{}", turn % 200 + 1), "here");
                // It gets no status, so it starts no round of its own.
                workload["metadata"]["annotations"] =
                    serde_json::json!({"istio.io/autoRegistrationGroup": "vms"});
                mesh.kube.apply(&workload);
                sleep(Duration::from_millis(fastrand::u64(100..400)));
            }
        });
        report("endpoint churn", mesh.edit_all_kinds(4));
        is_over.store(true, Ordering::Relaxed);
    });
}

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn a_held_proxy_and_a_killed_istiod_give_no_early_true() {
    let mut mesh = Mesh::start(Setup { istiods: 2, ..SETUP });
    let held = |_| {
        mesh.fleet.sidecars[4].hold();
        let edits: Vec<_> = (0..SORTS).map(|sort| mesh.edit(sort)).collect();
        let generation = &mesh.kube.get("vs/web")["metadata"]["generation"];
        await_live(&mesh.server, "vs/web", &format!("{generation} Propagating: 8/9"));
        mesh.fleet.sidecars[4].release();
        edits.iter().map(|edit| mesh.confirm(edit)).collect::<Vec<_>>()
    };
    report("a held proxy", (0..3).flat_map(held).collect());

    let mut delays = Vec::new();
    // Before the edits, and at several points of their round.
    for (turn, after) in [None, Some(50), Some(1200), Some(1400)].into_iter().enumerate() {
        // Its proxies are slow, so that they lack the edits when it dies and for a while after it is back.
        for sidecar in mesh.fleet.sidecars.iter().skip(turn % 2).step_by(2) {
            sidecar.client.set_pace(Pace::After(Duration::from_millis(700)));
        }
        if after.is_none() {
            mesh.istiods[turn % 2].process.kill();
        }
        let edits: Vec<_> = (0..SORTS).map(|sort| mesh.edit(sort)).collect();
        sleep(Duration::from_millis(after.unwrap_or(0)));
        mesh.istiods[turn % 2].process.kill();
        eventually("SourceUnavailable", || {
            mesh.server.ask("status vs/web").ok().contains("SourceUnavailable")
        });
        mesh.istiods[turn % 2].start_again();
        delays.extend(edits.iter().map(|edit| mesh.confirm(edit)));
    }
    report("a killed istiod", delays);
}
