//! One guard at a time. Every look at a verdict also checks that no True so far was early.

use rollcall::{
    model::status::Reason,
    sources::istio::observer::{Beacon, Census, Settings},
};

use crate::istio::{
    bench::{Bench, NO_RESEND, SETTINGS},
    model::{Effect, Mesh, Object, Proxy, Timing, Type},
};

const DONE: &str = "UpToDate: 3/3 proxies up to date.";

#[track_caller]
pub(super) fn assert_starts(said: &str, expected: &str) {
    assert!(said.starts_with(expected), "{said:?} should start with {expected:?}");
}

fn with_a_picky_proxy(settings: Settings) -> Bench {
    let mut bench = Bench::simple(settings);
    bench.mesh.proxies[1].is_picky = true;
    bench
}

/// A bad cluster, whose NACK the ACK of a good one erases before the round.
fn with_an_erased_nack(settings: Settings) -> Bench {
    let mut bench = with_a_picky_proxy(settings);
    bench.spoil("bad", Effect::Cluster);
    bench.run(500);
    bench.edit("good", Effect::Cluster);
    bench
}

#[test]
fn an_edit_costs_one_beacon_and_an_idle_mesh_none() {
    let mut bench = Bench::simple(SETTINGS);
    bench.put("route", Object { audience: 1, ..Object::new(0, Effect::Route) });
    assert_starts(&bench.after(1, "route"), "Settling");
    assert_eq!(bench.after(1, "route"), DONE);
    bench.mesh.proxies.pop();
    assert_eq!(bench.after(120, "route"), DONE, "the count is frozen");
    assert_eq!(bench.beacons, ["Telemetry"]);
}

#[test]
fn a_hundred_objects_applied_over_seven_seconds_take_at_most_three_rounds() {
    let mut bench = Bench::simple(SETTINGS);
    for index in 0..100 {
        bench.edit(&format!("route-{index}"), Effect::Route);
        bench.run(70);
    }
    assert_eq!(bench.after(15, "route-99"), DONE);
    assert_eq!(bench.other_than(&[Reason::UpToDate]), []);
    assert!(bench.beacons.len() <= 3, "{:?}", bench.beacons);
}

#[test]
fn a_held_proxy_is_named_and_holds_up_no_later_round() {
    let mut bench = Bench::simple(SETTINGS);
    bench.mesh.proxies[2].held_until = u64::MAX;
    bench.edit("first", Effect::Route);
    assert_eq!(bench.after(31, "first"), "Propagating: 2/3 proxies up to date. Waiting for shop/web-2.");
    bench.edit("second", Effect::Route);
    assert_eq!(bench.after(3, "second"), "Propagating: 2/3 proxies up to date.");
    bench.mesh.proxies[2].held_until = 0;
    assert_eq!([bench.after(3, "first"), bench.after(0, "second")], [DONE; 2]);
    assert_eq!(bench.beacons.len(), 2);
}

#[test]
fn endpoints_that_a_proxy_asks_for_after_its_witness_are_waited_for() {
    let mut bench = Bench::simple(SETTINGS);
    bench.edit("cluster", Effect::Cluster);
    for ty in [Type::Clusters, Type::Endpoints] {
        bench.mesh.proxies[0].held_type = Some(ty);
        assert_eq!(bench.after(4, "cluster"), "Propagating: 2/3 proxies up to date.");
    }
    bench.mesh.proxies[0].held_type = None;
    assert_eq!(bench.after(2, "cluster"), DONE);
}

#[test]
fn a_refusal_rejects_its_edit_blocks_the_next_and_ends_with_the_fix() {
    let mut bench = with_a_picky_proxy(SETTINGS);
    bench.spoil("route", Effect::Route);
    assert_eq!(
        bench.after(3, "route"),
        r"Rejected: 2/3 proxies up to date. Rejected by shop/web-1: that is \u{1b}[1mbad (rejected while this was rolling out)"
    );
    bench.spoil("route", Effect::Route);
    assert_starts(&bench.after(8, "route"), "Rejected");
    bench.edit("cluster", Effect::Cluster);
    assert_starts(
        &bench.after(8, "cluster"),
        "Blocked: 2/3 proxies up to date. shop/web-1 is refusing routes because of VirtualService istio-system/route: that",
    );
    bench.edit("route", Effect::Route);
    assert_eq!([bench.after(8, "route"), bench.after(0, "cluster")], [DONE; 2]);
}

#[test]
fn an_erased_nack_leaves_the_edit_unconfirmed_however_far_our_watch_lags() {
    for lag in [0, 60_000] {
        let mut bench = with_a_picky_proxy(NO_RESEND);
        bench.mesh.apply("bad", Object { is_bad: true, ..Object::new(1, Effect::Cluster) });
        bench.run(500);
        bench.mesh.apply("good", Object::new(1, Effect::Cluster));
        bench.run(lag);
        bench.announce("bad");
        assert_starts(&bench.after(10, "bad"), "Unconfirmed");
    }
}

#[test]
fn a_nack_erased_before_the_start_leaves_the_edit_unconfirmed() {
    let mut bench = with_an_erased_nack(NO_RESEND);
    bench.run(500);
    bench.restart_observer(NO_RESEND);
    bench.announce("bad");
    assert_starts(&bench.after(10, "bad"), "Unconfirmed");
}

#[test]
fn a_recheck_clears_an_innocent_bystander() {
    let mut bench = with_an_erased_nack(SETTINGS);
    bench.may_write = |target| target.beacon != Beacon::EnvoyFilter;
    bench.edit("route", Effect::Route);
    bench.spoil("bad", Effect::Cluster);
    bench.run(500);
    bench.edit("good", Effect::Cluster);
    let said = bench.after(10, "route");
    assert!(said.starts_with("Unconfirmed") && said.contains("create and patch on envoyfilters"), "{said}");
    bench.recheck("route");
    assert_eq!(bench.after(10, "route"), DONE);
}

#[test]
fn a_resend_brings_an_erased_nack_back() {
    let mut bench = with_an_erased_nack(SETTINGS);
    assert_starts(&bench.after(20, "bad"), "Rejected");
    assert_eq!(bench.after(120, "good"), DONE);
    assert_eq!(
        bench.beacons.iter().filter(|it| it.ends_with("EnvoyFilter")).collect::<Vec<_>>(),
        ["shop/EnvoyFilter"]
    );
}

#[test]
fn a_killed_istiod_is_named_and_its_proxies_keep_their_place() {
    let mut bench = Bench::simple(SETTINGS);
    bench.mesh.kill(0, 4000, 15_000);
    bench.edit("route", Effect::Route);
    assert_eq!(bench.after(3, "route"), "SourceUnavailable: Cannot read istiod 0: connection refused");
    assert_eq!(
        bench.after(8, "route"),
        "Propagating: 0/3 proxies up to date. Disconnected: shop/web-0, shop/web-1, shop/web-2."
    );
    assert_eq!(bench.after(8, "route"), DONE);
}

#[test]
fn an_istiod_that_is_scaled_away_hides_no_nack() {
    let mut bench = Bench::new(Mesh::new(1, Timing::default(), 2, 6), NO_RESEND);
    bench.mesh.proxies.iter_mut().find(|proxy| proxy.istiod() == Some(1)).unwrap().is_picky = true;
    bench.spoil("bad", Effect::Cluster);
    bench.run(500);
    bench.edit("good", Effect::Cluster);
    assert_starts(&bench.after(10, "bad"), "Unconfirmed");
    bench.mesh.kill(1, 1_000_000, 5000);
    bench.discover(1);
    assert_starts(&bench.after(15, "bad"), "Rejected");
}

#[test]
fn an_absent_proxy_counts_until_its_pod_is_gone_or_the_patience_is_over() {
    let mut bench = Bench::simple(SETTINGS);
    bench.mesh.proxies.truncate(1);
    bench.edit("route", Effect::Route);
    assert_eq!(
        bench.after(5, "route"),
        "Propagating: 1/3 proxies up to date. Disconnected: shop/web-1, shop/web-2."
    );
    bench.observer.handle_pod("shop/web-2", None, bench.now());
    assert_eq!(bench.after(1, "route"), "Propagating: 1/2 proxies up to date. Disconnected: shop/web-1.");
    assert_eq!(bench.after(30, "route"), "UpToDate: 1/1 proxies up to date.");
}

#[test]
fn a_start_waits_for_as_many_proxies_as_there_were() {
    let mut bench = Bench::simple(SETTINGS);
    let back = bench.mesh.clock.now + 10_000;
    bench.mesh.proxies[0].disconnect(back);
    bench.restart_observer(SETTINGS);
    bench.observer.expect_proxies(Census { proxies: 3, without_pod: 3 }, bench.now());
    bench.edit("route", Effect::Route);
    assert_starts(&bench.after(8, "route"), "Settling");
    assert_eq!(bench.after(8, "route"), DONE);
}

#[test]
fn an_empty_mesh_is_not_up_to_date_until_a_proxy_joins() {
    let mut bench = Bench::new(Mesh::new(1, Timing::default(), 1, 0), SETTINGS);
    bench.edit("route", Effect::Route);
    assert_eq!(bench.after(20, "route"), "NoProxies: 0/0 proxies up to date.");
    bench.mesh.proxies.push(Proxy::new(0));
    assert_starts(&bench.after(5, "route"), "UpToDate");
}

#[test]
fn a_ztunnel_gets_a_beacon_that_reaches_it() {
    let mut mesh = Mesh::new(1, Timing::default(), 1, 3);
    mesh.proxies[0].is_ztunnel = true;
    let mut bench = Bench::new(mesh, SETTINGS);
    bench.edit("policy", Effect::Policy);
    assert_eq!(bench.after(3, "policy"), DONE);
    assert_eq!(bench.beacons, ["AuthorizationPolicy"]);
}

#[test]
fn a_deletion_is_done_when_the_last_proxy_has_dropped_it() {
    let mut bench = Bench::simple(SETTINGS);
    bench.edit("route", Effect::Route);
    assert_eq!(bench.after(6, "route"), DONE);
    bench.mesh.proxies[0].held_until = bench.mesh.clock.now + 10_000;
    bench.delete("route");
    assert_starts(&bench.after(9, "route"), "Propagating: 0/1");
    assert_eq!(bench.after(4, "route"), "Gone");
}

#[test]
fn an_object_that_istiod_never_lists_holds_up_no_other() {
    let mut bench = Bench::simple(SETTINGS);
    bench.mesh.istiods[0].ignores = Some("unread".to_owned());
    bench.edit("unread", Effect::Route);
    bench.edit("route", Effect::Route);
    assert_eq!(bench.after(3, "route"), DONE);
    assert_starts(&bench.after(30, "unread"), "Settling: istiod 0 does not have this generation.");
    assert_eq!(bench.beacons.len(), 1);
}

#[test]
fn a_beacon_that_cannot_be_written_or_is_not_heard_is_said_so() {
    let mut bench = Bench::simple(SETTINGS);
    bench.may_write = |_| false;
    bench.mesh.istiods[0].ignores = Some("Telemetry".to_owned());
    bench.edit("route", Effect::Route);
    assert_eq!(bench.after(5, "route"), "SourceUnavailable: Cannot write the beacon: forbidden");
    bench.may_write = |_| true;
    assert_starts(&bench.after(30, "route"), "Settling: istiod does not push the beacon.");
    bench.mesh.istiods[0].ignores = None;
    assert_eq!(bench.after(35, "route"), DONE);
}

#[test]
fn versions_that_run_ahead_of_the_count_of_contexts_give_no_true() {
    let mut bench = Bench::simple(SETTINGS);
    bench.garble = |page| page.replace("Z/", "Z/1");
    bench.edit("route", Effect::Route);
    assert_starts(
        &bench.after(10, "route"),
        "SourceUnavailable: Cannot read istiod 0: its versions run ahead",
    );
}

#[test]
fn read_only_mode_outwaits_a_long_debounce_and_writes_nothing() {
    let mut mesh = Mesh::new(1, Timing { debounce: 2000, ..Timing::default() }, 2, 3);
    // A real istiod has debounced something by the time that it is ready.
    mesh.apply("first", Object::new(1, Effect::Route));
    let mut bench = Bench::new(mesh, Settings { read_only: true, ..SETTINGS });
    bench.edit("route", Effect::Route);
    assert_starts(&bench.after(2, "route"), "Settling");
    assert_eq!(bench.after(6, "route"), DONE);
    assert_eq!(bench.beacons, [""; 0]);
}

#[test]
fn a_long_error_keeps_its_cause_and_loses_its_secrets() {
    let mut bench = with_a_picky_proxy(SETTINGS);
    let error = format!(r#"{}key {{ inline_string: "SECRET" }}: the cause"#, "route { } ".repeat(500));
    bench.mesh.proxies[1].error = Some(error.leak());
    bench.spoil("route", Effect::Route);
    let said = bench.after(3, "route");
    assert!(said.contains(r#"inline_string: "[redacted]" }: the cause"#), "{said}");
}
