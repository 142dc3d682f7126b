//! What reporters' requests make of an object's verdict.

mod bench;
mod evidence;
mod members;
mod model;
mod refusals;

use rollcall::sources::report::SOURCE;

use self::bench::*;
use crate::support::{process::condition, report::*};

#[test]
fn an_edit_goes_from_settling_through_propagating_and_rejected_to_true() {
    let mut bench = Bench::new("w x");
    let a = bench.connect(hello("a", "").settled("v1", "w@1 x@1", "p q"));
    bench.expect("w", "1 UpToDate: 2/2 proxies up to date.");
    assert_eq!((bench.engine.ledger().connected(SOURCE), bench.engine.ledger().census()), (2, Some(0)));

    bench.edit("w");
    bench.expect("w", "2 Settling: Waiting for control-plane replica a to process this generation.");
    bench.send(a, say().version("v2", "v1", "w@2").proxies("p q", "v2", "v1").observed("w@2"));
    bench.expect("w", "2 Propagating: 0/2");
    bench.send(a, say().proxies("p", "v2", "v2").proxies("q", "v2", "v1").problem("", "no\x1b[2J"));
    bench.expect("w", r"2 Rejected: 1/2 proxies up to date. Rejected by q: no\u{1b}[2J");
    bench.expect("x", "1 UpToDate: 2/2");

    bench.edit("w");
    bench.send(a, say().observed("w@3"));
    bench.expect("w", "3 Propagating: 0/2");
    bench.send(a, say().version("v3", "v2", "w@3").proxies("p q", "v3", "v3").retired("v1 v2"));
    bench.expect("w", "3 UpToDate: 2/2");
    assert!(condition(bench.stored("w"), "PassedValidation").is_null());
}

#[test]
fn a_named_problem_outlives_the_ack_of_another_object() {
    let mut bench = Bench::new("w x");
    let a = bench.connect(hello("a", "").settled("v1", "w@1 x@1", "p").problem("w", "bad"));
    bench.edit("x");
    bench.send(
        a,
        say().version("v2", "v1", "x@2").proxies("p", "v2", "v2").problem("w", "bad").observed("x@2"),
    );
    bench.expect("w", "1 Rejected: 0/1");
    bench.expect("x", "2 UpToDate: 1/1");
    bench.send(a, say().proxies("p", "v2", "v2").problem("w", ""));
    bench.expect("w", "1 Propagating: 0/1");
    bench.send(a, say().proxies("p", "v2", "v2"));
    bench.expect("w", "1 UpToDate: 1/1");
}

#[test]
fn missing_proxies_of_the_built_in_server_hold_up_no_tracked_object() {
    let mut bench = Bench::new("w");
    bench.engine.ledger_mut().expect_proxies(3, bench.now);
    bench.connect(hello("a", "").settled("v1", "w@1", "p"));
    assert_eq!(bench.engine.ledger().census(), None);
    bench.expect("w", "1 UpToDate: 1/1");
}

#[test]
fn nothing_counts_before_synced() {
    let mut bench = Bench::new("w");
    let a = bench.connect(hello("a", "").version("v1", "", "w@1").proxies("p r", "v1", "v1").observed("w@1"));
    bench.expect("w", "1 Settling");
    assert_eq!(bench.engine.ledger().connected(SOURCE), 0);
    bench.send(a, say().proxies("q", "v1", "").gone("r").synced());
    bench.expect("w", "1 Propagating: 1/2");
}

#[test]
fn a_reporter_may_be_ahead_of_the_watch() {
    let mut bench = Bench::new("");
    let a = bench.connect(hello("a", "").settled("v2", "w@2", "p").proxies("q", "v2", ""));
    bench.send(a, say().gone("q"));
    bench.edit("w");
    bench.expect("w", "1 Settling: The control plane has seen a later change");
    bench.edit("w");
    bench.expect("w", "2 Propagating: 1/2");
    bench.pass(GRACE);
    bench.expect("w", "2 UpToDate: 1/1");
}

#[test]
fn a_proxy_that_is_gone_keeps_its_place_until_it_answers_elsewhere() {
    let mut bench = Bench::new("w");
    let a = bench.connect(hello("a", "a b").settled("v1", "w@1", "p q"));
    let b = bench.connect(hello("b", "a b").settled("v1", "w@1", ""));
    bench.send(a, say().gone("q"));
    bench.edit("w");
    bench.send(a, say().settled("v2", "w@2", "p"));
    bench.send(b, say().settled("v2", "w@2", "").version("none", "", ""));
    bench.pass(GRACE - 1);
    bench.expect("w", "2 Propagating: 1/2");
    bench.send(b, say().proxies("q", "none", ""));
    bench.expect("w", "2 Propagating: 1/2");
    bench.send(b, say().proxies("q", "none", "none"));
    bench.expect("w", "2 UpToDate: 1/1");
}

#[test]
fn findings_are_written_only_if_validated_and_errors_name_what_is_served() {
    let mut bench = Bench::new("w");
    let a = bench.connect(hello("a", "").settled("v1", "w@1", "p").validated("", "odd"));
    assert_eq!(condition(bench.stored("w"), "PassedValidation")["message"], "odd");
    bench.edit("w");
    bench.send(a, say().observed("w@2").validated("typo", ""));
    bench.expect(
        "w",
        "2 Invalid: 0/1 proxies up to date. Generation 2 is invalid and is not served; generation 1 is.",
    );
    assert_eq!(condition(bench.stored("w"), "PassedValidation")["status"], "False");
    // What it referred to has appeared.
    bench.send(a, say().settled("v2", "w@2", "p").validated("", ""));
    bench.expect("w", "2 UpToDate: 1/1");
    assert_eq!(condition(bench.stored("w"), "PassedValidation")["reason"], "Valid");
}

#[test]
fn a_deletion_is_followed_until_the_last_proxy_has_dropped_it() {
    let mut bench = Bench::new("w unheard");
    let a = bench.connect(hello("a", "").settled("v1", "w@1", "p q"));
    bench.delete("w");
    bench.expect("w", "1 Settling: Waiting for control-plane replica a to process the deletion.");
    bench.send(
        a,
        say().version("v2", "v1", "-w").proxies("p", "v2", "v2").proxies("q", "v2", "v1").observed("-w"),
    );
    bench.pass(10 * PATIENCE);
    assert_eq!(bench.view("w").unwrap().waiting_for, ["q"]);
    bench.send(a, say().proxies("q", "v2", "v2"));
    bench.expect("w", "gone");

    bench.delete("unheard");
    bench.pass(PATIENCE - 1);
    bench.expect("unheard", "1 Settling");
    bench.pass(1);
    bench.expect("unheard", "gone");
}

#[test]
fn without_a_reporter_only_so_many_deletions_are_followed() {
    let mut bench = Bench::new("w x y");
    bench.engine.reports_mut().limits.deletions = 2;
    for uid in ["w", "x", "y"] {
        bench.delete(uid);
    }
    bench.pass(PATIENCE);
    bench.expect("w", "gone");
    bench.expect("x", "1 SourceUnavailable: No control plane reports on widgets.example.com.");
    assert_eq!(bench.engine.reports().uids(WIDGETS).count(), 2);
}

#[test]
fn an_ack_touches_only_the_objects_that_differ() {
    let all: Vec<_> = (0..300).map(|n| format!("w{n}")).collect();
    let mut bench = Bench::new(&all.join(" "));
    let a = bench.connect(hello("a", "").settled("v1", &(all.join("@1 ") + "@1"), "p q"));
    bench.edit("w7");
    bench.send(a, say().version("v2", "v1", "w7@2").proxies("p q", "v2", "v1").observed("w7@2"));
    let Bench { engine, now, .. } = &mut bench;
    engine.handle_report(a, &say().proxies("p", "v2", "v2").0, *now).unwrap();
    engine.flush_reports(*now);
    engine.ledger_mut().advance(*now);
    assert_eq!(engine.ledger_mut().take_changed().iter().count(), 1);
}

#[test]
fn a_long_error_keeps_its_cause_and_loses_its_secrets() {
    let mut bench = Bench::new("w");
    let a = bench.connect(hello("a", "").settled("v1", "w@1", "p"));
    bench.edit("w");
    let error = format!(r#"key {{ inline_string: "SECRET" }} {}: the cause"#, "route { } ".repeat(300));
    bench.send(
        a,
        say().version("v2", "v1", "w@2").proxies("p", "v2", "v1").problem("", &error).observed("w@2"),
    );
    bench.expect(
        "w",
        r#"2 Rejected: 0/1 proxies up to date. Rejected by p: key { inline_string: "[redacted]" }"#,
    );
    let (id, _) = bench.engine.records().next().unwrap();
    let view = bench.engine.view(id, 1, None).unwrap();
    assert!(view.reconciled().unwrap().message.ends_with(": the cause"), "{view:?}");
}
