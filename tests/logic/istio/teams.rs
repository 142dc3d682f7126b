//! A mesh that several teams share: whom an object waits for, and whose fault a NACK is.

use std::collections::HashSet;

use rollcall::sources::istio::observer::{Census, Pod};

use crate::istio::{
    bench::{Bench, SETTINGS},
    model::{Effect, Mesh, Object, Proxy, Timing},
    rounds::assert_starts,
};

const DONE: &str = "UpToDate: 2/2 proxies up to date.";

fn good(namespace: &'static str, effect: Effect) -> Object {
    Object { namespace: Some(namespace), ..Object::new(0, effect) }
}

fn bad(namespace: &'static str, effect: Effect) -> Object {
    Object { is_bad: true, ..good(namespace, effect) }
}

fn start_newcomer(bench: &mut Bench, held_until: u64) -> usize {
    let mut proxy = Proxy::new(bench.mesh.proxies.len());
    (proxy.namespace, proxy.is_newcomer, proxy.held_until) = ("a", true, held_until);
    bench.mesh.proxies.push(proxy);
    bench.mesh.proxies.len() - 1
}

#[test]
fn an_edit_waits_for_its_own_proxies_and_sends_a_beacon_to_no_others() {
    let mut bench = Bench::teams(SETTINGS);
    bench.mesh.proxies[3].held_until = u64::MAX;
    bench.put("ours", good("a", Effect::Route));
    assert_eq!(bench.after(3, "ours"), DONE);
    assert_eq!(bench.beacons, ["a/Telemetry"]);
    bench.put("theirs", good("b", Effect::Route));
    assert_eq!(bench.after(31, "theirs"), "Propagating: 1/2 proxies up to date. Waiting for b/web-3.");
    bench.put("unused", good("empty", Effect::Listener));
    assert_eq!(bench.after(3, "unused"), "UpToDate: 0/0 proxies up to date.");
}

#[test]
fn the_root_namespace_is_used_for_one_that_cannot_be_written_or_is_not_read() {
    let mut bench = Bench::teams(SETTINGS);
    bench.mesh.istiods[0].ignores = Some("a/Telemetry".to_owned());
    bench.put("route", good("a", Effect::Route));
    assert_eq!(bench.after(6, "route"), DONE);
    bench.may_write = |target| target.namespace.is_none();
    bench.put("other", good("b", Effect::Route));
    assert_eq!(bench.after(3, "other"), DONE);
    assert_eq!(bench.beacons, ["a/Telemetry", "Telemetry", "Telemetry"]);
}

#[test]
fn a_namespace_that_istiod_does_not_read_is_noticed_in_a_busy_mesh_too() {
    let mut bench = Bench::teams(SETTINGS);
    (bench.mesh.churn, bench.mesh.istiods[0].ignores) = (Some(300), Some("a/Telemetry".to_owned()));
    bench.put("route", good("a", Effect::Route));
    bench.put("other", good("b", Effect::Route));
    assert_eq!(bench.after(25, "route"), DONE);
    assert_eq!(bench.beacons, ["a/Telemetry", "b/Telemetry", "Telemetry"]);
}

#[test]
fn steps_of_a_canary_follow_at_once_and_rounds_are_still_limited_on_average() {
    let mut bench = Bench::simple(SETTINGS);
    for _ in 0..5 {
        bench.edit("route", Effect::Route);
        assert_starts(&bench.after(2, "route"), "UpToDate");
    }
    for _ in 0..100 {
        bench.edit("route", Effect::Route);
        bench.run(1900);
    }
    assert!(bench.beacons.len() <= 200 / 5 + 6, "{}", bench.beacons.len());
}

#[test]
fn a_nack_is_blamed_only_on_objects_that_reach_its_proxy_and_can_change_its_type() {
    let mut bench = Bench::teams(SETTINGS);
    bench.put("bad", bad("a", Effect::Route));
    bench.put("policy", good("a", Effect::Policy));
    bench.put("theirs", good("b", Effect::Route));
    assert_starts(&bench.after(4, "bad"), "Rejected: 1/2 proxies up to date. Rejected by a/web-0");
    assert_eq!([bench.after(0, "policy"), bench.after(0, "theirs")], [DONE; 2]);
}

#[test]
fn objects_that_roll_out_together_share_the_blame_unless_the_error_names_one() {
    let together = |error| {
        let mut bench = Bench::teams(SETTINGS);
        bench.mesh.proxies[0].error = Some(error);
        bench.put("web", good("a", Effect::Route));
        bench.put("web-2", bad("a", Effect::Route));
        bench.after(4, "web")
    };
    let said = together("no");
    assert!(
        said.starts_with("Rejected") && said.ends_with("VirtualService a/web, VirtualService a/web-2)"),
        "{said}"
    );
    let said = together("config: /apis/networking.istio.io/v1/namespaces/a/virtual-service/web-2 is bad");
    assert!(said.starts_with("Blocked") && said.contains("because of VirtualService a/web-2"), "{said}");
}

#[test]
fn a_sound_route_is_blocked_by_an_older_one_whatever_the_text_and_clears_when_that_goes() {
    for is_deleted in [false, true] {
        let mut bench = Bench::teams(SETTINGS);
        bench.put("old", bad("a", Effect::Route));
        assert_starts(&bench.after(4, "old"), "Rejected");
        bench.mesh.proxies[0].error = Some("a longer table");
        bench.put("sound", good("a", Effect::Route));
        let newcomer = start_newcomer(&mut bench, 0);
        bench.mesh.proxies[newcomer].is_picky = true;
        let said = bench.after(4, "sound");
        assert!(
            said.starts_with("Blocked: 1/3") && said.contains("because of VirtualService a/old"),
            "{said}"
        );
        if is_deleted {
            bench.delete("old");
        } else {
            bench.put("old", good("a", Effect::Route));
        }
        assert_starts(&bench.after(8, "sound"), "UpToDate: 3/3");
    }
}

#[test]
fn a_first_install_resends_only_to_proxies_that_have_refused_something() {
    let mut bench = Bench::teams(SETTINGS);
    let objects = [("fixed", bad("a", Effect::Cluster)), ("lacking", bad("b", Effect::Cluster))];
    let later = [("fixed", good("a", Effect::Cluster)), ("eraser", good("b", Effect::Cluster))];
    for (generation, (uid, object)) in
        (1..).zip(objects.into_iter().chain(later).chain([("other", good("c", Effect::Cluster))]))
    {
        bench.mesh.apply(uid, Object { generation, ..object });
        bench.run(500);
    }
    bench.restart_observer(SETTINGS);
    for uid in ["fixed", "lacking", "other"] {
        bench.announce(uid);
    }
    assert_eq!([bench.after(10, "fixed"), bench.after(0, "other")], [DONE; 2]);
    assert_starts(&bench.after(0, "lacking"), "Rejected");
    let resends: Vec<_> = bench.beacons.iter().filter(|it| it.ends_with("EnvoyFilter")).collect();
    assert_eq!(resends, ["a/EnvoyFilter", "b/EnvoyFilter"]);
}

#[test]
fn a_proxy_is_cleared_by_a_resend_that_another_refuses() {
    let mut bench = Bench::teams(SETTINGS);
    bench.may_write = |target| target.namespace.is_none();
    bench.put("standing", bad("b", Effect::Route));
    bench.put("route", bad("a", Effect::Route));
    bench.put("neighbour", good("a", Effect::Route));
    bench.run(4000);
    bench.put("route", good("a", Effect::Route));
    assert_eq!(bench.after(10, "neighbour"), DONE);
}

#[test]
fn a_resend_clears_no_ztunnel() {
    let mut mesh = Mesh::new(1, Timing::default(), 1, 2);
    (mesh.proxies[0].is_ztunnel, mesh.proxies[0].is_picky) = (true, true);
    let mut bench = Bench::new(mesh, SETTINGS);
    bench.spoil("policy", Effect::Policy);
    let said = bench.after(60, "policy");
    assert!(said.starts_with("Unconfirmed: shop/web-0 refused policies (that is"), "{said}");
    assert_eq!(bench.beacons, ["AuthorizationPolicy"]);
}

#[test]
fn a_proxy_that_first_connects_after_the_fence_holds_nothing_up_and_its_nack_shows() {
    for is_bad in [false, true] {
        let mut bench = Bench::teams(SETTINGS);
        (bench.mesh.proxies[0].is_picky, bench.mesh.proxies[1].held_until) = (false, u64::MAX);
        bench.put("route", Object { is_bad, ..good("a", Effect::Route) });
        bench.run(3000);
        let newcomer = start_newcomer(&mut bench, if is_bad { 0 } else { u64::MAX });
        bench.mesh.proxies[newcomer].is_picky = true;
        bench.mesh.proxies[1].disconnect(0);
        assert_starts(&bench.after(3, "route"), if is_bad { "Rejected: 1/3" } else { "Propagating: 1/2" });
        bench.mesh.proxies[1].held_until = 0;
        assert_starts(&bench.after(3, "route"), if is_bad { "Rejected: 2/3" } else { DONE });
    }
}

#[test]
fn a_start_waits_for_the_proxies_of_running_pods_and_not_for_those_that_have_gone() {
    let mut bench = Bench::teams(SETTINGS);
    bench.mesh.proxies.truncate(2);
    let back = bench.mesh.clock.now + 10_000;
    bench.mesh.proxies[1].disconnect(back);
    bench.restart_observer(SETTINGS);
    bench.observer.expect_proxies(Census { proxies: 6, without_pod: 0 }, bench.now());
    let pods: HashSet<_> = ["a/web-0", "a/web-1"].map(str::to_owned).into();
    for name in &pods {
        bench.observer.handle_pod(
            name,
            Some(Pod { has_proxy: true, is_running: true, ..Pod::default() }),
            bench.now(),
        );
    }
    bench.observer.handle_pods_listed(&pods, bench.now());
    bench.put("route", good("a", Effect::Route));
    assert_starts(&bench.after(8, "route"), "Settling");
    assert_eq!(bench.after(5, "route"), DONE);
}
