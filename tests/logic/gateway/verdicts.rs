//! What holds a True back, and who is blamed for a NACK.

use rollcall::{
    model::proto::relay::{BeaconTrouble, Stream, Update},
    sources::gateway::warming::Stats,
};
use serde_json::json;

use super::bench::{Bench, PATIENCE, SECOND, condition, gateway, route, stream};

fn rolling_out() -> Bench {
    let mut bench = Bench::start(&[]);
    bench.put("httproute", &route("web", 1, &["edge"]));
    bench
}

#[test]
fn true_needs_the_control_planes_status_every_replica_every_proxy_and_no_warming_listener() {
    let (mut bench, mut edit) = (Bench::start(&[]), route("web", 1, &["edge"]));
    edit["metadata"]["generation"] = 2.into();
    bench.put("httproute", &edit);
    bench.expect("web", "2 Settling: Waiting for the control plane of Gateway shop/edge");
    assert!(bench.checks.is_empty());

    bench.put("httproute", &route("web", 2, &["edge"]));
    let versions = &bench.checks.values().next().unwrap().versions;
    assert!(versions.iter().map(|it| (&*it.uid, it.generation)).eq([("edge", 1), ("web", 2)]));
    bench.pass(0, None);
    bench.wait(PATIENCE);
    bench.expect("web", "2 Settling: Envoy Gateway at relay-1 does not have this version yet.");
    bench.see(1);
    bench.expect("web", "2 Propagating: 1/2 proxies up to date. Waiting for system/b.");
    bench.stats = Stats::SomeWarming;
    bench.pass(1, None);
    bench.stats = Stats::Hidden;
    (0..5).for_each(|_| bench.wait(SECOND));
    bench.expect("web", "2 Propagating: 1/2");
    bench.stats = Stats::NoneWarming;
    bench.wait(SECOND);
    assert_eq!(bench.verdict("web"), "2 UpToDate: 2/2 proxies up to date.");
    bench.wait(SECOND);
    assert!(bench.checks.is_empty());
}

#[test]
fn stats_that_were_never_readable_are_skipped_and_the_message_says_so() {
    for (stats, tries) in [(Stats::Hidden, 0), (Stats::Unanswered, 2)] {
        let mut bench = rolling_out();
        bench.stats = stats;
        bench.pass_all(None);
        for _ in 0..tries {
            bench.expect("web", "1 Propagating");
            bench.wait(SECOND);
        }
        bench.expect("web", "1 UpToDate: 2/2 proxies up to date. Some proxies' stats cannot be read");
    }
}

#[test]
fn a_pod_with_no_stream_holds_it_back_only_while_it_may_be_serving() {
    let mut bench = rolling_out();
    bench.put_pod("c", true);
    bench.pass_all(None);
    bench.expect("web", "1 Propagating: 2/3");
    bench.wait(3 * SECOND);
    bench.expect("web", "1 Blocked: 2/3 proxies up to date. system/c is not connected to a relay.");
    bench.put_pod("c", false);
    bench.expect("web", "1 UpToDate: 2/2");
}

#[test]
fn a_proxy_whose_relay_is_lost_counts_until_its_pod_is_gone_or_patience_has_passed() {
    for has_pod in [false, true] {
        let mut bench = rolling_out();
        has_pod.then(|| bench.put_pod("b", true));
        bench.engine.gateway_api_mut().close_link(bench.relays[1], bench.now);
        bench.pass(0, None);
        bench.wait(PATIENCE.saturating_sub(SECOND));
        bench.expect("web", "1 Blocked: 1/2");
        bench.wait(SECOND);
        bench.expect("web", if has_pod { "1 Blocked: 1/2" } else { "1 UpToDate: 1/1" });
        bench.engine.gateway_api_mut().remove_pods(|_| true);
        bench.wait(SECOND);
        bench.expect("web", "1 UpToDate: 1/1");
    }
}

#[test]
fn each_trouble_of_a_relay_is_named() {
    let trouble =
        |fault: &str| vec![BeaconTrouble { fleet: "shop/edge".to_owned(), fault: fault.to_owned() }];
    let unreadable = vec![Stream { fault: "it is odd".to_owned(), ..stream(1) }];
    for (update, expected) in [
        (
            Update { fault: "odd".to_owned(), ..Update::default() },
            "SourceUnavailable: Cannot read Envoy Gateway at relay-1: odd",
        ),
        (
            Update { troubles: trouble("403"), ..Update::default() },
            "SourceUnavailable: Cannot write the beacon: 403",
        ),
        (
            Update { streams: unreadable, ..Update::default() },
            "SourceUnavailable: The relay cannot follow the stream of system/b",
        ),
        (
            Update { troubles: trouble(""), ..Update::default() },
            "Propagating: 1/2 proxies up to date. Waiting for system/b. Envoy Gateway does not send",
        ),
    ] {
        let mut bench = rolling_out();
        bench.pass(0, None);
        bench.see(1);
        bench.update(1, update);
        bench.expect("web", &format!("1 {expected}"));
    }
}

#[test]
fn a_refusal_by_the_control_plane_must_last_and_what_mends_it_starts_a_new_check() {
    let (mut bench, mut refused) = (rolling_out(), route("web", 1, &["edge"]));
    refused["status"]["parents"][0]["conditions"][1] = condition("ResolvedRefs", "False", 1);
    bench.pass(0, None);
    bench.put("httproute", &refused);
    bench.expect("web", "1 Settling");
    bench.wait(SECOND);
    bench.expect("web", "1 Invalid: Gateway shop/edge: ResolvedRefs=False (Why): In its words.");
    bench.put("httproute", &route("web", 1, &["edge"]));
    bench.see(0);
    bench.pass(1, None);
    bench.expect("web", "1 Propagating: 1/2");
}

#[test]
fn a_nack_rejects_what_rolled_out_with_it_and_blocks_what_comes_later() {
    let mut bench = rolling_out();
    bench.pass_all(None);
    // The relay shows the NACK before the watch shows its cause.
    bench.pass(0, Some("bad table"));
    bench.put("httproute", &route("bad", 1, &["edge"]));
    bench.pass_all(Some("bad table"));
    bench.expect("bad", "1 Rejected: 0/2 proxies up to date. Rejected by system/a and 1 more: bad table");
    bench.put("httproute", &route("web", 2, &["edge"]));
    bench.pass_all(Some("bad table, in other words"));
    bench.expect(
        "web",
        "2 Blocked: 0/2 proxies up to date. system/b is refusing routes because of HTTPRoute shop/bad",
    );

    bench.put("httproute", &route("bad", 2, &["edge"]));
    bench.pass_all(Some("no httproute/shop/web/rule/0"));
    bench.expect("web", "2 Rejected");
    bench.expect("bad", "2 Blocked");
    bench.pass_all(None);
    bench.expect("web", "2 UpToDate");
    bench.expect("bad", "2 UpToDate");
}

#[test]
fn a_nack_from_before_the_first_install_is_nobodys_fault() {
    let mut bench = Bench::start(&[route("web", 3, &["edge"]), route("cart", 1, &["edge"])]);
    bench.pass_all(Some("bad table"));
    bench.expect("web", "3 Blocked: 0/2 proxies up to date. system/b was already refusing routes");
}

#[test]
fn under_steady_edits_the_oldest_unfinished_generation_is_reached() {
    let mut bench = rolling_out();
    (2..=4).for_each(|generation| bench.put("httproute", &route("web", generation, &["edge"])));
    assert!(bench.checks.values().map(|check| check.versions[1].generation).eq([1, 4]));
    bench.checks.pop_last();
    bench.pass_all(None);
    assert!(bench.verdict("web").ends_with("Every proxy has had generation 1 or later."));
}

#[test]
fn a_move_waits_for_the_fleet_that_was_left_also_after_a_restart() {
    let mut moved = route("web", 2, &["side"]);
    let left = route("web", 1, &["edge"])["status"]["parents"][0].take();
    moved["status"]["parents"].as_array_mut().unwrap().push(left);
    let mut running = rolling_out();
    running.pass_all(None);
    running.put("httproute", &moved);
    for mut bench in [running, Bench::start(&[moved])] {
        bench.expect("web", "2 Settling: Gateway shop/side does not exist.");
        bench.put("gtw", &gateway("side", json!([])));
        bench.see(1);
        bench.pass(0, None);
        bench.expect("web", "2 Propagating: 1/2");
    }
}

#[test]
fn the_absence_of_a_route_that_a_replica_never_listed_proves_nothing_at_first() {
    for was_listed in [true, false] {
        let mut bench = rolling_out();
        bench.see(0);
        was_listed.then(|| bench.see(1));
        bench.delete("web");
        bench.pass_all(None);
        bench.expect("web", if was_listed { "gone" } else { "1 Settling: Waiting in case" });
        bench.wait(PATIENCE);
        bench.expect("web", "gone");
    }
}

#[test]
fn a_parent_that_nothing_follows_is_named() {
    for (parent, expected) in [
        (json!({"group": "", "kind": "Service", "name": "db"}), "Service shop/db is under a mesh"),
        (
            json!({"kind": "ListenerSet", "name": "more"}),
            "rollcall does not follow parents such as ListenerSet shop/more",
        ),
    ] {
        let (mut bench, mut shared) = (Bench::start(&[]), route("web", 1, &["edge"]));
        shared["spec"]["parentRefs"].as_array_mut().unwrap().push(parent);
        bench.put("httproute", &shared);
        bench.pass_all(None);
        bench.expect("web", &format!("1 Unconfirmed: {expected}"));
    }
}
