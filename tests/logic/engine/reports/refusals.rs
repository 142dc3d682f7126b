//! Requests that end their stream.

use rollcall::sources::report::limits::{Limits, MAX_REPORTERS};

use super::bench::*;
use crate::support::report::*;

fn many(count: usize, suffix: &str) -> String {
    (0..count).map(|n| format!("n{n}{suffix}")).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_fault_is_named_and_none_of_its_request_counts() {
    let mut bench = Bench::new("w");
    bench.engine.reports_mut().limits =
        Limits { versions: 3, objects: 10, proxies: 6, pairs: 30, memory: 20_000, ..Limits::default() };
    let a = bench.connect(hello("a", "").settled("v1", "w@1", "p"));
    let (b, long) = (|| hello("b", "ghost").settled("v", "w@1", "q").problem("w", "no"), "x".repeat(2000));
    let cases = [
        (say().synced(), "the first request has no hello"),
        (hello("", ""), "a reporter's name is empty"),
        (hello_for(&[], "b", ""), "names no kind"),
        (hello_for(&["things.example.com"], "b", ""), "start it with --track"),
        (hello("b", &many(1001, "")), "limit of 1000 peers"),
        (b().proxies("r", "v9", ""), r#"unknown version id "v9""#),
        (b().proxies("r", "v", "v1"), r#"unknown version id "v1""#),
        (b().version("x", "v9", ""), r#"unknown version id "v9""#),
        (b().version("x", "x", ""), "a cycle of bases"),
        (
            b().version("x", "y", "").version("y", "z", "").version("z", "y", ""),
            r#"cycle of bases through version "y""#,
        ),
        (b().version("v", "", "w@2"), "defined twice"),
        (b().version("", "", ""), "a version id is empty"),
        (b().version("x", "", "w@0"), "has generation 0"),
        (b().observed("@1"), "a UID is empty"),
        (b().gone("q"), "both listed and gone"),
        (b().proxies(&long, "v", "v"), "limit of 1024 bytes in a proxy id"),
        (b().version(&long, "", ""), "limit of 1024 bytes in a version id"),
        (b().observed(&format!("{long}@1")), "limit of 128 bytes in a UID"),
        (b().version("1", "", "").version("2", "", "").version("3", "", ""), "limit of 3 versions"),
        (b().version("x", "v", &many(10, "@1")), "limit of 10 objects in a version"),
        (b().observed(&many(10, "@1")), "limit of 10 observed objects"),
        (b().proxies(&many(6, ""), "v", "v"), "limit of 6 proxies"),
        (b().version("x", "", &many(10, "@1")).proxies(&many(3, ""), "x", ""), "limit of 30 pairs"),
        ((0..20).fold(b(), |b, _| b.problem("w", &long)), "limit of 20000 bytes of memory"),
    ];
    for (request, cause) in cases {
        let id = bench.engine.reports_mut().open().unwrap();
        let refusal = bench.try_send(id, request).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal:?} does not say {cause:?}");
        bench.expect("w", "1 UpToDate: 1/1");
    }
    bench.edit("w");
    bench.send(a, say().settled("v2", "w@2", "p"));
    bench.expect("w", "2 UpToDate: 1/1");
}

#[test]
fn a_fault_after_synced_is_a_break() {
    let faults = [say().proxies("p", "v2", "v0"), hello("b", ""), hello_for(&[WIDGETS, GADGETS], "a", "")];
    for fault in faults {
        let mut bench = Bench::new("w");
        let a = bench.connect(hello("a", "").version("v0", "", "").settled("v1", "w@1", "q").retired("v0"));
        bench.edit("w");
        bench.try_send(a, fault.settled("v2", "w@2", "q")).unwrap_err();
        bench.expect("w", "2 SourceUnavailable: No word from control-plane replica a.");
    }
}

#[test]
fn a_long_chain_of_bases_may_come_in_any_order() {
    let mut bench = Bench::new("w");
    let link = |request: Say, n: u32| request.version(&n.to_string(), &(n + 1).to_string(), "");
    let chain = (0..50_000).fold(hello("a", ""), link).version("50000", "", "w@1");
    bench.connect(chain.proxies("p", "0", "0").observed("w@1").synced());
    bench.expect("w", "1 UpToDate: 1/1");
}

#[test]
fn streams_are_limited() {
    let mut bench = Bench::new("");
    let open: Vec<_> = (0..MAX_REPORTERS).map(|_| bench.engine.reports_mut().open().unwrap()).collect();
    assert_eq!(bench.engine.reports_mut().open().unwrap_err().to_string(), "over the limit of 1000 streams");
    bench.end(open[0], rollcall::sources::report::Ending::Broken);
    bench.engine.reports_mut().open().unwrap();
}
