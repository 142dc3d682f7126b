//! Eight teams in one mesh: what an edit waits for, and what it costs the others.

use serde_json::json;

use super::assert_has;
use crate::{
    istio::{
        istiod::DEFAULTS,
        object,
        sidecar::{POISON, new_mark},
        teams::{Teams, await_live, policy, route},
    },
    support::{config::with, gate, send},
};

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn a_hung_or_refusing_sidecar_holds_up_its_own_team_and_no_other() {
    let mesh = Teams::start(8, 2, DEFAULTS);
    let server = mesh.serve("");
    mesh.sidecar(1, 1).hold();
    mesh.edit(1);
    await_live(&server, "vs/web.team-1", "1 Propagating: 1/2");
    mesh.kube.apply(&route(2, "web", POISON));
    mesh.wait("vs/web.team-2", "").fails(3, "Rejected by team-2/web-0");
    assert_has(&mesh.roll_out(0), "2/2 proxies up to date.");

    // The other teams' sidecars do not make up for this team's.
    (0..2).for_each(|index| mesh.sidecar(0, index).hold());
    let mark = mesh.edit(0);
    await_live(&server, "vs/web.team-0", "2 Propagating: 0/2");
    mesh.sidecar(0, 0).release();
    mesh.kube.await_verdict("vs/web.team-0", "2 Propagating: 1/2");
    mesh.wait("vs/web.team-0", "--threshold 0.85 --timeout 2s").fails(4, "1/2");
    mesh.sidecar(0, 1).release();
    mesh.confirm("vs/web.team-0", &mark);

    // Other teams' bad edits, just before and just after a good one.
    mesh.kube.apply(&route(3, "web", POISON));
    let mark = mesh.edit(5);
    mesh.kube.apply(&route(4, "web", POISON));
    mesh.confirm("vs/web.team-5", &mark);
    for team in [3, 4] {
        mesh.wait(&format!("vs/web.team-{team}"), "").fails(3, "(rejected while this was rolling out)");
    }

    // An object for the whole mesh does wait for the hung sidecar, but refused routes do not keep a policy out.
    mesh.kube.apply(&policy("istio-system", &new_mark()));
    await_live(&server, "ap/deny.istio-system", "1 Propagating: 15/16");
    mesh.sidecar(1, 1).release();
    await_live(&server, "ap/deny.istio-system", "1 UpToDate: 16/16");
    assert!(!mesh.kube.cluster.run("status -A").ok().contains("rollcall-beacon"));
}

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn a_drain_by_labels_is_waited_for_and_canary_steps_follow_one_another_at_once() {
    let mesh = Teams::start(8, 2, DEFAULTS);
    let (kube, mut server, mark) = (&mesh.kube, mesh.serve(""), new_mark());
    let ports = json!([{"number": 80, "name": "http", "protocol": "HTTP"}]);
    let selector = json!({"labels": {"app": "vm"}});
    let vms =
        json!({"hosts": ["vms.test"], "ports": ports, "resolution": "STATIC", "workloadSelector": selector});
    kube.apply(&object("se/vms.team-0", vms));
    let vm = object("we/vm.team-0", json!({"address": "127.2.0.9", "locality": mark}));
    kube.apply(&with(vm.clone(), "metadata.labels.app", "vm"));
    mesh.confirm("we/vm.team-0", &mark);

    let ask_gate = |timeout| {
        let request = format!("GET /api/v1/gate/workloadentries/team-0/vm?timeout={timeout}");
        gate::answer(send("localhost", server.http, &request, "").unwrap()).0
    };
    mesh.sidecar(0, 1).hold();
    assert_eq!(kube.apply(&with(vm, "metadata.labels.app", "drained")), 1);
    assert_eq!(ask_gate("0s"), 504);
    assert_eq!(mesh.wait("we/vm.team-0", "--timeout 1s").code, 4);
    kube.await_verdict("we/vm.team-0", "1 Propagating: 1/2");
    assert!(mesh.sidecar(0, 1).runs(&mark));
    mesh.sidecar(0, 1).release();
    mesh.wait("we/vm.team-0", "").ok();
    assert!(!mesh.sidecar(0, 0).runs(&mark) && !mesh.sidecar(0, 1).runs(&mark));
    assert_eq!(ask_gate("60s"), 200);

    // With an hour between rounds on average, these steps pass only because a few rounds may come at once.
    server.stop();
    let _server = mesh.serve("--istio-round-interval 1h");
    let before = kube.beacons_by_namespace("telemetry");
    for _ in 0..5 {
        mesh.roll_out(6);
    }
    let mut written = kube.beacons_by_namespace("telemetry");
    // The root namespace is used instead if istiod is slow to see a beacon.
    written.retain(|beacon| !before.contains(beacon) && beacon.0 != "istio-system");
    assert!(matches!(&written[..], [(namespace, _)] if namespace == "team-6"), "{written:?}");
    let passes = |_: &u8| {
        kube.apply(&policy("istio-system", &new_mark()));
        mesh.wait("ap/deny.istio-system", "--timeout 6s").code == 0
    };
    assert!((0..7).take_while(passes).count() < 7, "rounds are not limited");
}
