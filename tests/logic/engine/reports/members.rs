//! Several reporters, and their coming and going.

use rollcall::sources::report::{Ending, ReporterId, SOURCE, limits::ReportError};

use super::bench::*;
use crate::support::report::*;

/// `w` is True on p and q. `x` is at generation 2, which only a's p has.
fn pair() -> (Bench, ReporterId, ReporterId) {
    let mut bench = Bench::new("w x x");
    let a = bench.connect(hello("a", "a b").settled("v2", "w@1 x@2", "p"));
    let b = bench.connect(
        hello("b", "a b").settled("v2", "w@1 x@2", "").version("v1", "v2", "x@1").proxies("q", "v2", "v1"),
    );
    bench.expect("w", "1 UpToDate: 2/2");
    bench.expect("x", "2 Propagating: 1/2");
    (bench, a, b)
}

#[test]
fn true_needs_every_peer_and_counts_a_proxy_on_two_once() {
    let mut bench = Bench::new("w");
    bench.connect(hello("a", "a b").settled("v1", "w@1", "p q"));
    bench.expect("w", "1 Settling");
    bench.pass(PATIENCE);
    bench.expect("w", "1 SourceUnavailable: No word from control-plane replica b.");
    let b = bench.connect(hello("b", "").version("v1", "", "w@1").proxies("q", "v1", "").synced());
    assert!(!bench.verdict("w").contains("UpToDate"));
    bench.send(b, say().observed("w@1"));
    bench.expect("w", "1 Propagating: 1/2");
    bench.send(b, say().proxies("q", "v1", "v1"));
    bench.expect("w", "1 UpToDate: 2/2");
}

#[test]
fn true_does_not_stand_for_ever_beside_a_replica_that_lacks_the_object() {
    let mut bench = Bench::new("w");
    bench.connect(hello("a", "").settled("v1", "w@1", "p"));
    bench.connect(hello("b", "").settled("v0", "", "q"));
    bench.pass(PATIENCE - 1);
    bench.expect("w", "1 UpToDate");
    bench.pass(1);
    bench.expect("w", "1 Settling: Waiting for control-plane replica b to process this generation.");
}

#[test]
fn a_broken_reporter_is_missed_for_as_long_as_a_peer_names_it() {
    let (mut bench, a, b) = pair();
    bench.end(b, Ending::Broken);
    bench.pass(10 * PATIENCE);
    bench.expect("w", "1 UpToDate: 2/2");
    bench.expect("x", "2 SourceUnavailable: No word from control-plane replica b.");
    bench.send(a, hello("a", "a"));
    bench.expect("x", "2 UpToDate: 1/1");
}

#[test]
fn a_broken_reporter_is_missed_for_the_patience_at_least() {
    let (mut bench, a, b) = pair();
    bench.end(b, Ending::Broken);
    bench.send(a, hello("a", "a"));
    bench.pass(PATIENCE - 1);
    bench.expect("x", "2 SourceUnavailable");
    bench.pass(1);
    bench.expect("x", "2 UpToDate: 1/1");
}

#[test]
fn after_a_goodbye_its_proxies_keep_their_place_and_new_objects_wait_for_them() {
    let (mut bench, a, b) = pair();
    bench.send(a, hello("a", "a"));
    bench.pass(1);
    bench.end(b, Ending::Goodbye);
    bench.edit("y");
    bench.send(a, say().settled("v3", "w@1 x@2 y@1", "p"));
    bench.pass(GRACE - 1);
    bench.expect("x", "2 Propagating: 1/2");
    bench.expect("y", "1 Settling");
    bench.pass(1);
    bench.expect("x", "2 UpToDate: 1/1");
    bench.expect("y", "1 UpToDate: 1/1");
}

#[test]
fn a_reporter_that_comes_back_replaces_its_old_stream_at_no_write() {
    let mut bench = Bench::new("w");
    let old = bench.connect(hello("a", "").settled("v1", "w@1", "p q"));
    let new = bench.engine.reports_mut().open().unwrap();
    assert_eq!(bench.try_send(new, hello("a", "").settled("other", "w@1", "p q")), Ok(vec![old]));
    assert_eq!(bench.try_send(old, say().gone("p")), Err(ReportError::Replaced));
    bench.end(old, Ending::Broken);
    bench.edit("w");
    bench.send(new, say().settled("v2", "w@2", "p q"));
    bench.expect("w", "2 UpToDate: 2/2");
    bench.pass(10 * PATIENCE);
    assert_eq!((bench.writes, bench.engine.ledger().streams_from(SOURCE).len()), (2, 2));
}

#[test]
fn a_proxy_that_leaves_after_a_break_keeps_its_place_only_for_the_grace() {
    let mut bench = Bench::new("w");
    let restate = || hello("a", "").settled("v1", "w@1", "p").proxies("q", "v1", "");
    bench.connect(restate());
    let new = bench.connect(restate());
    bench.send(new, say().gone("q"));
    bench.pass(GRACE - 1);
    bench.expect("w", "1 Propagating: 1/2");
    bench.pass(1);
    bench.expect("w", "1 UpToDate: 1/1");
}

#[test]
fn a_restarted_control_plane_waits_for_its_proxies_however_long_it_was_away() {
    for (ending, name) in [(Ending::Goodbye, "b"), (Ending::Broken, "a"), (Ending::Broken, "b")] {
        let mut bench = Bench::new("w x");
        let old = bench.connect(hello("a", "").settled("v1", "w@1 x@1", "p q"));
        bench.end(old, ending);
        bench.edit("x");
        bench.pass(10 * PATIENCE);
        bench.expect("x", "2 SourceUnavailable: No control plane reports on widgets.example.com.");
        bench.connect(hello(name, "").settled("v1", "w@1 x@2", "p"));
        bench.pass(PATIENCE - 1);
        bench.expect("w", "1 UpToDate: 2/2");
        assert!(!bench.verdict("x").contains("UpToDate"));
        bench.pass(1);
        bench.expect("x", "2 UpToDate: 1/1");
    }
}

#[test]
fn a_failover_costs_no_write_while_the_proxies_come_back_one_by_one() {
    let mut bench = Bench::new("w refused unused invalid invalid");
    let held = "w@1 refused@1 invalid@1";
    let restate = || {
        hello("a", "")
            .version("v1", "", held)
            .observed("w@1 refused@1 unused@1 invalid@2")
            .validated("typo", "")
    };
    let ack = |request: Say, proxy| request.proxies(proxy, "v1", "v1").problem("refused", "no");
    bench.connect(ack(ack(restate(), "p"), "q").synced());
    bench.pass(PATIENCE);
    let (writes, before) =
        (bench.writes, ["w", "refused", "unused", "invalid"].map(|uid| (uid, bench.verdict(uid))));

    bench.fail_over();
    bench.pass(5);
    let a = bench.connect(restate().synced());
    for proxy in ["p", "q"] {
        bench.pass(5);
        bench.send(a, say().proxies(proxy, "v1", ""));
        bench.pass(5);
        bench.send(a, ack(say(), proxy));
    }
    bench.pass(10 * PATIENCE);
    for (uid, verdict) in before {
        bench.expect(uid, &verdict);
    }
    assert_eq!(bench.writes, writes);
}

#[test]
fn after_a_failover_new_generations_wait_for_as_many_proxies_as_were_stored() {
    let mut bench = Bench::new("w x");
    bench.connect(hello("a", "").settled("v1", "w@1", "p").settled("v2", "x@1", "q"));
    bench.fail_over();
    bench.edit("new");
    let a = bench.connect(hello("a", "").settled("v1", "w@1 new@1", "p").observed("x@1"));
    bench.pass(PATIENCE - 1);
    bench.expect("new", "1 Settling");
    bench.send(a, say().settled("v2", "x@1 new@1", "q"));
    bench.expect("new", "1 UpToDate: 2/2");
}

#[test]
fn a_reporter_has_no_say_in_another_kind() {
    let mut bench = Bench::new("w g");
    let a = bench.connect(hello("a", "").settled("v1", "w@1", "p").proxies("q", "v1", ""));
    let claims = hello_for(&[GADGETS], "a", "ghost").settled("v1", "g@1 w@1", "q r").problem("w", "no");
    let other = bench.connect(claims.observed("w@1").validated("typo", ""));
    bench.expect("w", "1 Propagating: 1/2");
    bench.send(a, say().gone("q"));
    bench.send(other, say().proxies("q", "v1", "v1").observed("-w"));
    bench.end(other, Ending::Broken);
    bench.expect("w", "1 Propagating: 1/2");
    assert_eq!(bench.view("w").unwrap().validation().map(|said| said.reason.to_owned()), None);

    let both = bench.connect(hello_for(&[WIDGETS, GADGETS], "b", ""));
    let narrower = bench.engine.reports_mut().open().unwrap();
    assert!(matches!(
        bench.try_send(narrower, hello_for(&[GADGETS], "b", "")),
        Err(ReportError::NameTaken(_))
    ));
    bench.send(both, say().synced());
}
