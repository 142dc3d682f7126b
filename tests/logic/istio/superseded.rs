//! Edits that come faster than rounds, and generations that a restore of etcd has lost.

use crate::istio::{
    bench::{Bench, SETTINGS},
    model::{Effect, Mesh, Timing},
};

const NONE: [i64; 0] = [];

/// Makes five edits a second, and returns all the superseded generations that have reached every proxy.
fn edit_for(bench: &mut Bench, seconds: u64) -> Vec<i64> {
    for _ in 0..5 * seconds {
        bench.edit("route", Effect::Route);
        bench.run(200);
    }
    assert_eq!(bench.early, [""; 0]);
    bench.reached.get("route").cloned().unwrap_or_default()
}

#[test]
fn under_steady_edits_one_generation_after_another_reaches_every_proxy() {
    // With a lag, istiod always lists a higher generation than our own watch has shown.
    for lag in [0, 3000] {
        let mut bench = Bench::new(Mesh::new(1, Timing { answer: 150, ..Timing::default() }, 2, 3), SETTINGS);
        bench.lag = lag;
        let reached = edit_for(&mut bench, 40);
        assert!(reached.len() >= 4 && reached.last() > Some(&82), "{reached:?}");
        assert_eq!(bench.trues, 0);
        assert!(bench.after(15, "route").starts_with("UpToDate"));
    }
}

#[test]
fn a_superseded_generation_waits_for_every_proxy_and_needs_one() {
    let mut bench = Bench::simple(SETTINGS);
    bench.mesh.proxies[2].held_until = u64::MAX;
    assert_eq!(edit_for(&mut bench, 20), NONE);
    bench.mesh.proxies[2].held_until = 0;
    assert_eq!(edit_for(&mut bench, 10)[0], 1);

    assert_eq!(edit_for(&mut Bench::new(Mesh::new(1, Timing::default(), 1, 0), SETTINGS), 20), NONE);
}

#[test]
fn a_superseded_generation_that_may_be_refused_gives_way_to_a_later_one() {
    let mut bench = Bench::simple(SETTINGS);
    bench.mesh.proxies[1].is_picky = true;
    bench.spoil("route", Effect::Route);
    bench.run(500);
    let reached = edit_for(&mut bench, 20);
    assert!(reached.first() > Some(&1), "{reached:?}");
}

#[test]
fn a_superseded_generation_begins_again_with_an_istiod_that_joins() {
    let mut bench = Bench::new(Mesh::new(1, Timing::default(), 2, 3), SETTINGS);
    bench.mesh.istiods[1].ignores = Some("route".to_owned());
    bench.discover(1);
    bench.mesh.proxies.iter_mut().for_each(|proxy| proxy.held_until = u64::MAX);
    assert_eq!(edit_for(&mut bench, 10), NONE);
    bench.discover(2);
    bench.mesh.proxies.iter_mut().for_each(|proxy| proxy.held_until = 0);
    assert_eq!(edit_for(&mut bench, 20), NONE);
}

/// istiod goes on listing generation 50, while our own watch is back at 3.
fn restored() -> Bench {
    let mut bench = Bench::simple(SETTINGS);
    bench.mesh.proxies[2].held_until = u64::MAX;
    edit_for(&mut bench, 10);
    bench.mesh.istiods[0].ignores = Some("route".to_owned());
    bench.restore("route", 3);
    bench.run(100);
    bench.mesh.proxies[2].held_until = 0;
    bench
}

#[test]
fn a_lost_generation_that_istiod_still_lists_stands_for_no_lower_one() {
    let mut bench = restored();
    assert!(bench.after(40, "route").contains("does not have this generation"));
    edit_for(&mut bench, 2);
    assert!(bench.after(20, "route").starts_with("Settling"));
    assert_eq!(
        edit_for(&mut bench, 0),
        NONE,
        "nor does the generation that was pending before the restore finish"
    );

    bench.mesh.istiods[0].ignores = None;
    assert_eq!(edit_for(&mut bench, 10)[0], 3);
    assert!(bench.after(15, "route").starts_with("UpToDate"));
}
