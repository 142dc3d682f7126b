//! Meshes that make an early True tempting.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::{self, sleep},
    time::Duration,
};

use rollcall::sim::client::Pace;

use super::{
    Istiod, Mesh, SETUP, Setup,
    edits::{self, SORTS},
    fleet::POISON,
    report,
};
use crate::{
    istio::{Kube, route, service_entry},
    support::eventually,
};

#[test]
#[ignore = "needs a real istiod: set ISTIOD_BIN and run tests/real.sh"]
fn a_long_debounce_on_two_replicas_gives_no_early_true() {
    let mesh = Mesh::start(Setup { replicas: 2, env: &[("PILOT_DEBOUNCE_AFTER", "2s")], ..SETUP });
    report(
        "2 s debounce, two replicas, one edit at a time",
        (0..SORTS).map(|sort| mesh.confirm(&mesh.edit(sort))).collect(),
    );
    report("2 s debounce, two replicas", mesh.edit_all_kinds(7));
}

#[test]
#[ignore = "needs a real istiod: set ISTIOD_BIN and run tests/real.sh"]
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
        report("endpoint churn", mesh.edit_all_kinds(8));
        is_over.store(true, Ordering::Relaxed);
    });
}

#[test]
#[ignore = "needs a real istiod: set ISTIOD_BIN and run tests/real.sh"]
fn a_held_proxy_and_a_killed_istiod_give_no_early_true() {
    let mut mesh = Mesh::start(Setup { replicas: 2, ..SETUP });
    let held = |_| {
        mesh.fleet.clients[4].set_pace(Pace::Held);
        let edits: Vec<_> = (0..SORTS).map(|sort| mesh.edit(sort)).collect();
        mesh.kube.await_verdict(
            "vs/web",
            &format!("{} Propagating: 11/12", mesh.kube.get("default", "vs/web")["metadata"]["generation"]),
        );
        mesh.fleet.clients[4].set_pace(Pace::PROMPT);
        edits.iter().map(|edit| mesh.confirm(edit)).collect::<Vec<_>>()
    };
    report("a held proxy", (0..3).flat_map(held).collect());

    let mut delays = Vec::new();
    // Before the edits, and at several points of their round.
    for (turn, after) in [None, Some(50), Some(600), Some(1200), Some(1400)].into_iter().enumerate() {
        // Its proxies are slow, so that they lack the edits when it dies and for a while after it is back.
        for client in mesh.fleet.clients.iter().skip(turn % 2).step_by(2) {
            client.set_pace(Pace::After(Duration::from_millis(700)));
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

/// A refused cluster, whose NACK istiod forgets when the proxy accepts another.
fn erase_a_nack(mesh: &Mesh) {
    mesh.kube.apply(&edits::subset("db", POISON));
    mesh.kube.await_verdict(
        "dr/db",
        "1 Rejected: 11/12 proxies up to date. Rejected by default/sidecar-0: no poison",
    );
    mesh.kube.apply(&service_entry("eraser", "eraser.test"));
}

#[test]
#[ignore = "needs a real istiod: set ISTIOD_BIN and run tests/real.sh"]
fn a_nack_rejects_and_blocks_and_once_erased_leaves_the_edit_unconfirmed() {
    let mesh = Mesh::start(SETUP);
    let kube = &mesh.kube;
    kube.apply(&route("web", POISON));
    kube.cluster
        .run("wait vs/web --timeout 60s")
        .fails(3, "no poison for me (rejected while this was rolling out)");
    let bystander = mesh.edit(4);
    kube.await_verdict(
        "we/vm",
        "1 Blocked: 11/12 proxies up to date. default/sidecar-0 was already refusing",
    );
    kube.cluster.run("wait we/vm --threshold 0.9").ok();
    let fix = mesh.confirm(&mesh.edit(0));
    // A service's first endpoint makes istiod send the routes again, so they were refused in its time too.
    kube.await_verdict("we/vm", "1 Unconfirmed");
    kube.cluster.kubectl("annotate we/vm rollcall.dev/recheck=1");
    let rechecked = mesh.confirm(&bystander);

    erase_a_nack(&mesh);
    kube.await_verdict("dr/db", "1 Unconfirmed");
    report("after a NACK", vec![fix, rechecked, mesh.confirm(&mesh.edit(1))]);
}

#[test]
#[ignore = "needs a real istiod: set ISTIOD_BIN and run tests/real.sh"]
fn a_resend_brings_an_erased_nack_back() {
    let mesh = Mesh::start(Setup { flags: "--istio-round-interval 1s --istio-resend", ..SETUP });
    erase_a_nack(&mesh);
    eventually("a resend", || mesh.kube.beacons("envoyfilter") > 0);
    sleep(Duration::from_secs(5));
    mesh.kube.await_verdict("dr/db", "1 Rejected");
    assert_eq!(mesh.kube.beacons("envoyfilter"), 1);
    mesh.confirm(&mesh.edit(1));
}

#[test]
#[ignore = "needs a real istiod: set ISTIOD_BIN and run tests/real.sh"]
fn closed_debug_pages_are_named_as_the_cause_by_both_ways_of_access() {
    let kube = Kube::start();
    let istiod =
        Istiod::start(&kube, 0, Setup { env: &[("ENABLE_DEBUG_ON_HTTP", "false")], tls: true, ..SETUP });
    istiod.publish(&kube);
    let url = format!("--istiod 127.0.0.1:{}", istiod.monitoring);
    for access in [url.as_str(), "--istiod-service istio-system/istiod"] {
        let generation = kube.apply(&route("web", &edits::new_mark()));
        let _server = kube.cluster.serve(access);
        let said = kube.await_verdict("vs/web", &format!("{generation} SourceUnavailable"));
        assert!(said.contains("ENABLE_DEBUG_ON_HTTP"), "{said}");
    }
}
