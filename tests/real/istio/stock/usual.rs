//! Meshes in which nothing is wrong.

use std::{thread::sleep, time::Duration};

use rollcall::model::{istio_kinds::KINDS, resource::ResourceType::Routes};
use serde_json::{Value, json};

use super::{
    LONG_DEBOUNCE, Mesh, SETUP, Setup, assert_has,
    edits::SORTS,
    fleet, report,
    scripted::{ADDRESSES, Scripted},
};
use crate::{
    istio::{
        IDLE,
        istiod::{DEFAULTS, Options},
        object, route, service_entry,
        sidecar::{POISON, new_ip, new_mark, node},
        teams::{await_proxies, policy},
    },
    support::{config::with, process::condition, until},
};

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn an_idle_mesh_gets_one_round_per_edit_few_for_a_hundred_and_none_otherwise() {
    let mesh = Mesh::start(Setup { flags: "--patience 5s", ..SETUP });
    let (kube, istiod) = (&mesh.kube, &mesh.istiods[0]);
    let (rounds, built) = (kube.beacons("telemetry"), "pilot_pushcontext_init_seconds_sum");
    let building = istiod.total(built);
    report("idle", (0..SORTS).map(|sort| mesh.confirm(&mesh.edit(sort))).collect());
    // Each push context that takes half a second to build may cost another write, and so may a slow watch.
    let rewrites = f64::from(u8::try_from(kube.beacons("telemetry") - rounds - 6).unwrap());
    assert!(rewrites <= 1.0 + 2.0 * (istiod.total(built) - building), "{rewrites} more beacons than edits");

    let rounds = kube.beacons("telemetry");
    let hosts: Vec<_> = (0..100).map(|index| format!("many-{index}.test")).collect();
    kube.apply(&with(service_entry("many", ""), "spec.hosts", json!(hosts)));
    let apply = |index| {
        let mark = new_mark();
        mesh.apply_marked(&route(&format!("many-{index}"), &mark), mark, Routes)
    };
    let edits: Vec<_> = (0..100).map(apply).collect();
    report("a hundred together", edits.iter().map(|edit| mesh.confirm(edit)).collect());
    let rounds = kube.beacons("telemetry") - rounds;
    println!("a hundred together: {rounds} rounds");
    assert!(rounds <= 20);

    sleep(IDLE);
    let before = (kube.writes(), istiod.activity());
    sleep(IDLE);
    assert_eq!((kube.writes(), istiod.activity()), before);
}

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn two_istiods_are_found_through_their_service_and_read_over_tls() {
    let mut mesh = Mesh::start(Setup { istiods: 2, options: Options { tls: true, ..DEFAULTS }, ..SETUP });
    report("two istiods over TLS", mesh.edit_all_kinds(4));

    mesh.server.stop();
    let pod = "run istiod-1 -n istio-system --image=none --env=PILOT_ENABLE_EDS_DEBOUNCE=false";
    mesh.kube.cluster.kubectl(pod);
    mesh.server.start_again();
    mesh.kube.apply(&route("unordered", "a"));
    let said = mesh.kube.await_verdict("vs/unordered", "1 SourceUnavailable");
    assert!(said.contains("istiod-1: it runs with PILOT_ENABLE_EDS_DEBOUNCE=false"), "{said}");
}

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn every_kind_is_listed_and_a_deletion_is_done_when_no_proxy_runs_it() {
    let mesh = Mesh::start(SETUP);
    let nobody = json!({"app": "nobody"});
    let spec = |kind: &str| match kind {
        "TrafficExtension" => {
            json!({"selector": {"matchLabels": nobody}, "lua": {"inlineCode": "-- nothing"}})
        }
        "WasmPlugin" => json!({"selector": {"matchLabels": nobody}, "url": "file:///none.wasm"}),
        "DestinationRule" => json!({"host": "web.test"}),
        "EnvoyFilter" | "Sidecar" => json!({"workloadSelector": {"labels": nobody}}),
        "Gateway" => {
            json!({"selector": nobody, "servers": [{"port": {"number": 80, "name": "http", "protocol": "HTTP"}, "hosts": ["*"]}]})
        }
        "ServiceEntry" => json!({"hosts": ["one.test"]}),
        "VirtualService" => route("one", "a")["spec"].take(),
        "WorkloadEntry" => json!({"address": "127.2.0.8"}),
        "WorkloadGroup" => json!({"template": {}}),
        _ => json!({"selector": {"matchLabels": nobody}}),
    };
    let names: Vec<_> = KINDS.iter().map(|kind| format!("{}.{}/one", kind.plural, kind.group)).collect();
    for (kind, name) in KINDS.iter().zip(&names) {
        mesh.kube.apply(&object(name, spec(kind.name)));
    }
    mesh.kube.cluster.run(&format!("wait {} --timeout 60s", names.join(" "))).ok();

    for (sort, what) in [(0, "vs/web"), (1, "dr/db"), (2, "se/moving"), (3, "ap/deny"), (4, "we/vm")] {
        let edit = mesh.edit(sort);
        mesh.confirm(&edit);
        assert!(mesh.fleet.running(&edit.mark) > 0);
        mesh.kube.cluster.kubectl(&format!("delete {what}"));
        mesh.server.ask(&format!("wait {what} --for delete --timeout 60s")).ok();
        assert_eq!(mesh.fleet.running(&edit.mark), 0, "{what}");
    }
}

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn in_ambient_a_slow_ztunnel_is_waited_for_and_istiods_own_status_survives() {
    // Findings that rest on Pods are written after the patience, which must be over before the idle time.
    let flags = "--istio-round-interval 1s --patience 5s";
    let options = Options { env: &[("PILOT_ENABLE_AMBIENT", "true")], ..DEFAULTS };
    let mesh = Mesh::start(Setup { options, flags, ..SETUP });
    let node = node("ztunnel", ("istio-system", "ztunnel-0", &new_ip()), &[]);
    let ztunnel =
        Scripted::start(&mesh.kube, &mesh.istiods[0], &node, &[ADDRESSES, "istio.security.Authorization"]);
    ztunnel.delay.send_replace(Some(Duration::from_millis(1200)));
    await_proxies(&mesh.server, fleet::SIZE + 1);
    let edit_policy = |_| {
        let edit = mesh.edit(3);
        mesh.confirm(&edit);
        let accepted = ztunnel.accepted(&edit.mark).expect("True was early for the ztunnel");
        mesh.true_at(&edit).unwrap().checked_duration_since(accepted).expect("True was early for the ztunnel")
    };
    report("ambient, policies at the ztunnel", (0..3).map(edit_policy).collect());
    report("ambient, all kinds", mesh.edit_all_kinds(1));
    assert!(mesh.kube.beacons("ap") > 0);

    let has_both = |status: &Value| {
        ["ZtunnelAccepted", "Reconciled"]
            .iter()
            .all(|ty| condition(&status["conditions"], ty)["status"] == "True")
    };
    until("istiod's condition and ours", || mesh.kube.status("ap/deny"), has_both);
    assert!(mesh.kube.status("se/web")["addresses"].is_array());
    sleep(IDLE);
    let writes = mesh.kube.writes();
    sleep(IDLE);
    assert_eq!(mesh.kube.writes(), writes, "the two writers should come to rest");
    assert!(has_both(&mesh.kube.status("ap/deny")));

    // The ztunnel's ACK of the beacon erases its NACK, and no resend would reach it.
    mesh.kube.apply(&policy("apart", POISON));
    assert_has(
        &mesh.kube.await_verdict("ap/deny.apart", "1 Unconfirmed"),
        "cannot be made to resend policies",
    );
    assert_eq!(mesh.kube.beacons("envoyfilter"), 0);
}

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn read_only_mode_outwaits_a_long_debounce_with_no_beacon() {
    let mesh = Mesh::start(Setup { options: LONG_DEBOUNCE, flags: "--istio-read-only", ..SETUP });
    report("read-only, 2 s debounce", mesh.edit_all_kinds(2));
    assert!(mesh.kube.await_verdict("vs/web", "2 UpToDate").ends_with("(best effort)"));
    assert_eq!(mesh.kube.beacons("telemetry"), 0);
}
