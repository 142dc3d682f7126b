//! Meshes in which nothing is wrong.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use rollcall::{istio::KINDS, resource::ResourceType::Routes};
use serde_json::{Value, json};

use super::{
    Mesh, SETUP, Setup,
    edits::{SORTS, new_mark},
    fleet, report,
};
use crate::{
    istio::{IDLE, object, route, service_entry},
    support::{config::with, process::condition, until},
};

#[test]
#[ignore = "needs a real istiod: set ISTIOD_BIN and run tests/real.sh"]
fn an_idle_mesh_gets_one_round_per_edit_few_for_a_hundred_and_none_otherwise() {
    let mesh = Mesh::start(Setup { flags: "", ..SETUP });
    let (kube, istiod) = (&mesh.kube, &mesh.istiods[0]);
    let (rounds, writes) = (kube.beacons("telemetry"), kube.cluster.status_writes());
    let edit = |sort| {
        sleep(Duration::from_secs(4));
        mesh.confirm(&mesh.edit(sort))
    };
    report("idle", (0..2 * SORTS).map(edit).collect());
    assert_eq!(kube.beacons("telemetry") - rounds, 12);
    println!("idle: {} status writes", kube.cluster.status_writes() - writes);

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
    assert!(rounds <= 3);

    sleep(Duration::from_secs(5));
    let before = (kube.writes(), istiod.activity());
    sleep(2 * IDLE);
    assert_eq!((kube.writes(), istiod.activity()), before);
}

#[test]
#[ignore = "needs a real istiod: set ISTIOD_BIN and run tests/real.sh"]
fn two_replicas_are_found_through_their_service_and_read_over_tls() {
    let mut mesh = Mesh::start(Setup { replicas: 2, tls: true, ..SETUP });
    report("two replicas over TLS", mesh.edit_all_kinds(10));

    mesh.server.stop();
    let pod = "run istiod-1 -n istio-system --image=none --env=PILOT_ENABLE_EDS_DEBOUNCE=false";
    mesh.kube.cluster.kubectl(pod);
    mesh.server.start_again();
    mesh.kube.apply(&route("unordered", "a"));
    let said = mesh.kube.await_verdict("vs/unordered", "1 SourceUnavailable");
    assert!(said.contains("istiod-1: it runs with PILOT_ENABLE_EDS_DEBOUNCE=false"), "{said}");
}

#[test]
#[ignore = "needs a real istiod: set ISTIOD_BIN and run tests/real.sh"]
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
#[ignore = "needs a real istiod: set ISTIOD_BIN and run tests/real.sh"]
fn in_ambient_a_slow_ztunnel_is_waited_for_and_istiods_own_status_survives() {
    // Findings that rest on Pods are written after the patience, which must be over before the idle time.
    let flags = "--istio-round-interval 1s --patience 5s";
    let mesh = Mesh::start(Setup { env: &[("PILOT_ENABLE_AMBIENT", "true")], flags, ..SETUP });
    let ztunnel = fleet::ztunnel(&mesh.kube, &mesh.istiods[0], Duration::from_millis(1200));
    mesh.await_proxies(fleet::SIZE + 1);
    let policy = |_| {
        let edit = mesh.edit(3);
        mesh.confirm(&edit);
        let accepted = *ztunnel.lock().get(&edit.mark).expect("True was early for the ztunnel");
        mesh.true_at(&edit).unwrap().checked_duration_since(accepted).expect("True was early for the ztunnel")
    };
    report("ambient, policies at the ztunnel", (0..6).map(policy).collect());
    report("ambient, all kinds", mesh.edit_all_kinds(2));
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
}

#[test]
#[ignore = "needs a real istiod: set ISTIOD_BIN and run tests/real.sh"]
fn read_only_mode_outwaits_a_long_debounce_with_no_beacon() {
    let mesh =
        Mesh::start(Setup { env: &[("PILOT_DEBOUNCE_AFTER", "2s")], flags: "--istio-read-only", ..SETUP });
    report("read-only, 2 s debounce", mesh.edit_all_kinds(4));
    assert!(mesh.kube.await_verdict("vs/web", "4 UpToDate").ends_with("(best effort)"));
    assert_eq!(mesh.kube.beacons("telemetry"), 0);
}

#[test]
#[ignore = "needs a real istiod: set ISTIOD_BIN and run tests/real.sh"]
fn a_round_sends_three_hundred_proxies_their_listeners_and_nothing_else() {
    const ROUNDS: u32 = 5;
    let mesh = Mesh::start(SETUP);
    let (kube, istiod) = (&mesh.kube, &mesh.istiods[0]);
    let ports: Vec<_> = (8000..8020)
        .map(|port| json!({"number": port, "name": format!("http-{port}"), "protocol": "HTTP"}))
        .collect();
    kube.apply(&with(service_entry("ports", "ports.test"), "spec.ports", json!(ports)));
    let _crowd = fleet::crowd(kube, istiod, 300 - fleet::SIZE);
    mesh.await_proxies(300);
    // istiod sends a Gateway to no sidecar, so all that it sends is the beacon's doing.
    let round = |turn: u32| {
        let servers =
            json!([{"port": {"number": 80 + turn, "name": "http", "protocol": "HTTP"}, "hosts": ["*"]}]);
        let generation = kube.apply(&object("gw/unused", json!({"servers": servers})));
        kube.await_verdict("gw/unused", &format!("{generation} UpToDate: 300/300"));
    };
    round(0);
    let series =
        ["pilot_xds_config_size_bytes_count", "pilot_xds_config_size_bytes_sum", "process_cpu_seconds_total"];
    let (before, started) = (series.map(|name| istiod.total(name)), Instant::now());
    (1..=ROUNDS).for_each(round);
    let [responses, bytes, cpu] =
        [0, 1, 2].map(|at| (istiod.total(series[at]) - before[at]) / f64::from(ROUNDS));
    let (took, syncz) = (started.elapsed() / ROUNDS, istiod.page("/debug/syncz").len());
    println!(
        "a round at 300 proxies: {took:.2?}, {:.1} MB, {cpu:.2} s of istiod's CPU; syncz is {syncz} bytes",
        bytes / 1e6
    );
    assert!((responses - 300.0).abs() < 0.1, "{responses} responses a round");
}
