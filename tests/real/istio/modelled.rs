//! The real server and API server, with the model for istiod.

use std::thread::sleep;

use rollcall::model::istio_kinds::KINDS;
use serde_json::{Value, json};

use super::{
    IDLE, Kube,
    model::Proxy,
    object, route,
    served::{Fault, Served},
    service_entry,
};
use crate::support::{
    config::with,
    process::{Server, condition, verdict},
    until,
};

fn start(flags: &str) -> (Kube, Served, Server) {
    let kube = Kube::start();
    let model = Served::start(&kube, 2, 4);
    let server = kube.cluster.serve(&format!("{} --istio-round-interval 0s {flags}", model.flags));
    (kube, model, server)
}

fn validation(kube: &Kube, what: &str) -> Value {
    condition(&kube.status(what)["conditions"], "PassedValidation").clone()
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn every_kind_gets_its_conditions_and_idling_and_restarting_write_nothing() {
    let (kube, _model, mut server) = start("");
    let names: Vec<_> = KINDS.iter().map(|kind| format!("{}.{}/one", kind.plural, kind.group)).collect();
    for name in &names {
        kube.apply(&object(name, json!({})));
    }
    kube.cluster.run(&format!("wait {} --timeout 60s", names.join(" "))).ok();
    for (kind, name) in KINDS.iter().zip(&names) {
        until("validation", || validation(&kube, name), |said| said["observedGeneration"] == 1);
        let expected = match kind.name {
            _ if !kind.pushed => "null : ",
            // The mesh has no gateway, and the route has no host.
            "Gateway" | "VirtualService" => "1 UpToDate: 0/0 proxies up to date.",
            _ => "1 UpToDate: 4/4 proxies up to date.",
        };
        assert_eq!(verdict(&kube.status(name)["conditions"]), expected, "{name}");
        assert_eq!(kube.status(name).as_object().unwrap().len(), 1, "only conditions on {name}");
    }
    let table = kube.cluster.run("status").ok();
    assert!(table.lines().any(|row| row.starts_with("sidecar/one") && row.contains("4/4")), "{table}");
    assert_eq!(server.metric(r#"rollcall_proxies{source="istiod"}"#), Some(4.0));
    assert_eq!(server.metric(r#"rollcall_objects{kind="Gateway",reason="UpToDate"}"#), Some(1.0));
    assert_eq!(server.metric(r#"rollcall_convergence_seconds_count{kind="Sidecar"}"#), Some(1.0));

    let writes = kube.writes();
    server.stop();
    server.start_again();
    sleep(IDLE);
    assert_eq!(kube.writes(), writes);
    assert!(server.ask("status sidecar/one").ok().contains("4/4 proxies up to date."));
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn what_others_wrote_survives_our_writes_and_our_cleaning() {
    let kube = Kube::start();
    let model = Served::start(&kube, 1, 2);
    let healthy = json!({"type": "Healthy", "status": "True", "lastProbeTime": "2026-01-02T03:04:05Z"});
    let theirs = [
        ("we/vm", json!({"conditions": [healthy]})),
        ("se/web", json!({"addresses": [{"host": "web.test", "value": "240.240.0.1"}]})),
        (
            "vs/web",
            json!({"observedGeneration": "1", "validationMessages": [{"level": "INFO", "type": {"code": "IST0102"}}]}),
        ),
    ];
    for manifest in [
        object("we/vm", json!({"address": "127.2.0.9"})),
        service_entry("web", "web.test"),
        route("web", "a"),
    ] {
        kube.apply(&manifest);
    }
    for (what, status) in &theirs {
        kube.set_status(what, status);
    }
    let mut server = kube.cluster.serve(&model.flags);
    for (what, status) in &theirs {
        kube.await_verdict(what, "1 UpToDate");
        let mut stored = kube.status(what);
        let conditions = stored["conditions"].as_array_mut().unwrap();
        conditions
            .retain(|condition| condition["type"] != "Reconciled" && condition["type"] != "PassedValidation");
        if conditions.is_empty() {
            stored.as_object_mut().unwrap().remove("conditions");
        }
        assert_eq!(stored, *status, "{what}");
    }

    // Ambient's controller replaces the whole list.
    kube.set_status("we/vm", &theirs[0].1);
    kube.await_verdict("we/vm", "1 UpToDate: 2/2");
    assert_eq!(kube.status("we/vm")["conditions"][0], healthy);
    assert_eq!(kube.beacons("telemetry"), 1);

    server.stop();
    kube.cluster.run("clean").ok();
    for (what, status) in &theirs {
        assert_eq!(kube.status(what), *status, "{what}");
    }
    assert_eq!(kube.beacons("telemetry"), 0);
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn wait_follows_a_held_proxy_a_refusal_findings_and_a_deletion() {
    let (kube, model, mut server) = start("--patience 2s");
    let wait = |words: &str| kube.cluster.run(&format!("wait {words}"));
    model.mesh.lock().proxies[3].held_until = u64::MAX;
    kube.apply(&route("web", "a"));
    kube.await_verdict("vs/web", "1 Propagating: 3/4 proxies up to date. Waiting for default/web-3.");
    wait("vs/web --timeout 1s").fails(4, "default/web-3");
    wait("virtualservice web.default --threshold 0.75").ok();
    server.ask("wait vs/web --proxy default/web-1").ok();
    let (all, held) = (server.ask("proxies").ok(), server.ask("proxies web-3.default").ok());
    assert!(
        all.contains("default/web-3   istiod   Pending") && all.matches("UpToDate").count() == 3,
        "{all}"
    );
    assert!(held.contains("virtualservice/web   1            Pending"), "{held}");
    model.mesh.lock().proxies[3].held_until = 0;

    // No service has that host, which istiod does not mind.
    let ran = wait("vs/web");
    assert!(ran.code == 0 && format!("{ran:?}").contains("IST0101"), "{ran:?}");
    assert_eq!(validation(&kube, "vs/web")["status"], "False");
    wait("vs/web --strict").fails(3, "IST0101");
    kube.apply(&service_entry("web", "web.test"));
    until("a valid route", || validation(&kube, "vs/web"), |said| said["status"] == "True");
    wait("vs/web se/web --strict").ok();

    kube.apply(&route("web", "refuse"));
    wait("vs/web").fails(3, "Rejected by default/web-0");
    wait("vs/web --threshold 0.9").fails(3, "rejected while this was rolling out");
    kube.apply(&route("web", "b"));
    wait("vs/web").ok();

    model.mesh.lock().proxies[3].held_until = u64::MAX;
    kube.cluster.kubectl("delete vs/web");
    server.ask("wait vs/web --for delete --timeout 5s").fails(4, "Deleted");
    kube.cluster.await_stored_deletion(false);
    server.process.kill();
    server.start_again();
    server.ask("wait vs/web --for delete --timeout 5s").fails(4, "Deleted");
    model.mesh.lock().proxies[3].held_until = 0;
    server.ask("wait vs/web --for delete").ok();
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn objects_out_of_scope_are_left_alone_and_costly_ones_are_written_once() {
    let (kube, model, _server) = start("--kstatus");
    let mut ours = route("ours", "a");
    ours["metadata"]["labels"] = json!({"istio.io/rev": "default"});
    let mut canary = route("canary", "a");
    canary["metadata"]["labels"] = json!({"istio.io/rev": "canary"});
    let mut registered = object("we/auto", json!({"address": "127.2.0.9"}));
    registered["metadata"]["annotations"] = json!({"istio.io/autoRegistrationGroup": "vms"});
    let writes = kube.cluster.status_writes();
    for manifest in [&canary, &registered, &ours] {
        kube.apply(manifest);
    }
    kube.await_verdict("vs/ours", "1 UpToDate");
    assert_eq!((kube.status("vs/canary"), kube.status("we/auto")), (Value::Null, Value::Null));
    assert_eq!(kube.cluster.status_writes() - writes, 1);
    assert_eq!(kube.status("vs/ours")["observedGeneration"], 1);

    model.mesh.lock().proxies[3].held_until = u64::MAX;
    kube.apply(&with(ours, "spec.hosts", json!(["other.test"])));
    kube.await_verdict("vs/ours", "2 Propagating: 3/4");
    assert_eq!(condition(&kube.status("vs/ours")["conditions"], "Reconciling")["status"], "True");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_reply_that_is_cut_huge_slow_or_alien_gives_source_unavailable_with_the_cause() {
    let (kube, model, mut server) = start("");
    let said = |server: &Server| {
        let view: Value = serde_json::from_str(&server.ask("status vs/web -o json").ok()).unwrap();
        verdict(&view["conditions"])
    };
    let faults = [
        ("/debug/configz", Fault::Cut, "configz: the reply is cut short"),
        ("/debug/configz", Fault::Alien, "configz: the reply has an unknown shape"),
        ("/debug/syncz", Fault::Halved, "syncz: the reply is cut short"),
        ("/debug/syncz", Fault::Huge, "syncz: the reply is over 64 MiB"),
        ("/debug/syncz", Fault::Slow, "syncz: no whole reply within 10s"),
        ("/debug/syncz", Fault::Alien, "syncz: the reply has an unknown shape"),
        ("/debug/syncz", Fault::Status(404), "ENABLE_DEBUG_ON_HTTP"),
        ("/metrics", Fault::Cut, "metrics: the reply is cut short"),
        ("/metrics", Fault::Alien, "metrics: the reply has an unknown shape"),
    ];
    for (index, (path, fault, cause)) in faults.into_iter().enumerate() {
        *model.fault.lock() = Some((path, fault));
        let generation = kube.apply(&route("web", &format!("edit-{index}")));
        until(
            cause,
            || said(&server),
            |said| {
                assert!(!said.contains("UpToDate"), "{said} with {fault:?} on {path}");
                said.starts_with(&format!("{generation} SourceUnavailable")) && said.contains(cause)
            },
        );
    }
    kube.await_verdict("vs/web", "9 SourceUnavailable");
    *model.fault.lock() = None;
    kube.await_verdict("vs/web", "9 UpToDate: 4/4");
    assert!(server.process.is_running());
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_proxy_whose_pod_is_deleted_stops_counting_at_once() {
    let (kube, model, server) = start("--patience 1h");
    kube.cluster.kubectl("run web-3 --image=none");
    until(
        "the proxies",
        || server.metric(r#"rollcall_proxies{source="istiod"}"#),
        |count| *count == Some(4.0),
    );
    model.mesh.lock().proxies.pop();
    kube.apply(&route("web", "a"));
    kube.await_verdict("vs/web", "1 Propagating: 3/4");
    kube.cluster.kubectl("delete pod web-3");
    assert_eq!(kube.await_verdict("vs/web", "1 UpToDate"), "1 UpToDate: 3/3 proxies up to date.");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn the_beacons_of_the_first_release_are_read_written_again_and_cleaned() {
    let kube = Kube::start();
    let model = Served::start(&kube, 1, 2);
    let never = json!({"rollcall-never": "1767323045000000"});
    for (kind, spec) in [
        ("telemetry", json!({"selector": {"matchLabels": never}})),
        ("ap", json!({"selector": {"matchLabels": never}, "action": "AUDIT"})),
        ("envoyfilter", json!({"workloadSelector": {"labels": never}})),
    ] {
        let mut beacon = object(&format!("{kind}/rollcall-beacon.istio-system"), spec);
        beacon["metadata"]["labels"] = json!({"app.kubernetes.io/managed-by": "rollcall"});
        beacon["metadata"]["annotations"] =
            json!({"galley.istio.io/analyze-suppress": "IST0101", "rollcall.dev/proxies": "3"});
        kube.cluster
            .try_kubectl("apply --server-side --field-manager=rollcall -f -", &beacon.to_string())
            .ok();
    }
    let mut server = kube.cluster.serve(&format!("{} --patience 1h", model.flags));
    kube.apply(&route("web", "a"));
    until("a round", || kube.beacons("telemetry"), |writes| *writes > 1);
    kube.cluster.run("wait vs/web --timeout 4s").fails(4, "");
    let mut third = Proxy::new(2);
    third.namespace = "default";
    model.mesh.lock().proxies.push(third);
    kube.await_verdict("vs/web", "1 UpToDate: 3/3");

    let beacon = kube.get("telemetry/rollcall-beacon.istio-system");
    assert_eq!(
        beacon["metadata"]["annotations"]["galley.istio.io/analyze-suppress"],
        "IST0101,IST0127,IST0171"
    );
    assert_eq!(beacon["status"], Value::Null);
    assert!(!kube.cluster.run("status -A").ok().contains("rollcall-beacon"));
    server.stop();
    kube.cluster.run("clean").ok();
    assert_eq!(["telemetry", "ap", "envoyfilter"].map(|kind| kube.beacons(kind)), [0; 3]);
}
