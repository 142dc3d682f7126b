//! What a report proves when edits come quickly, ids are shared or etcd is restored.

use rollcall::{engine::deletions::Absence, model::resource::Digest};

use super::bench::*;
use crate::support::report::*;

#[test]
fn the_oldest_generation_that_any_proxy_has_acked_is_the_one_reached() {
    let mut bench = Bench::new("w");
    let a = bench.connect(hello("a", "").settled("v1", "w@1", "p q"));
    (0..3).for_each(|_| bench.edit("w"));
    let versions = say().version("v2", "", "w@2").version("v3", "", "w@3").version("v4", "", "w@4");
    bench.send(a, versions.proxies("p", "v4", "v3").proxies("q", "v4", "v2").observed("w@4"));
    assert_eq!(bench.view("w").unwrap().reached_generation, Some(2));
    bench.send(a, say().proxies("q", "v4", "v3").problem("w", ""));
    assert_eq!(bench.view("w").unwrap().reached_generation, Some(2));
    bench.send(a, say().proxies("q", "v4", "v4"));
    assert_eq!(bench.view("w").unwrap().reached_generation, Some(3));
}

#[test]
fn of_two_proxies_with_one_id_on_two_replicas_the_one_that_left_keeps_its_place() {
    let mut bench = Bench::new("w");
    let [a, b] = ["a", "b"].map(|name| bench.connect(hello(name, "a b").settled("v1", "w@1", "p")));
    bench.pass(60);
    bench.send(a, say().gone("p"));
    bench.edit("w");
    bench.send(a, say().observed("w@2"));
    bench.send(b, say().settled("v2", "w@2", "p"));
    bench.expect("w", "2 Propagating: 0/1");
    bench.pass(GRACE);
    bench.expect("w", "2 UpToDate: 1/1");
}

fn restore(bench: &mut Bench, generation: i64, spec: &str) {
    bench.engine.start_listing(bench.objects["w"].name.kind);
    show(bench, generation, spec);
}

fn show(bench: &mut Bench, generation: i64, spec: &str) {
    let meta = bench.objects.get_mut("w").unwrap();
    (meta.generation, meta.spec_digest) = (generation, Digest::of(spec.as_bytes()));
    meta.resource_version = Some(format!("restored-{spec}"));
    bench.engine.put_tracked(meta.clone(), bench.now);
    bench.engine.settle(bench.now);
    bench.engine.publish(bench.now, "now");
}

#[test]
fn a_number_that_may_mean_lost_content_is_not_true_until_the_object_has_another() {
    let mut bench = Bench::new("w");
    restore(&mut bench, 2, "lost");
    let a = bench.connect(hello("a", "").settled("v2", "w@2", "p"));
    bench.expect("w", "2 UpToDate");
    restore(&mut bench, 2, "other");
    bench.expect("w", "2 Unconfirmed: The API server has lost edits");
    bench.edit("w");
    bench.send(a, say().observed("w@3"));
    assert_eq!(bench.view("w").unwrap().reached_generation, None);
    bench.send(a, say().settled("v3", "w@3", "p"));
    bench.expect("w", "3 UpToDate");
}

#[test]
fn once_proxies_have_the_restored_generation_the_lost_numbers_are_good_again() {
    let mut bench = Bench::new("w");
    restore(&mut bench, 2, "lost");
    let a = bench.connect(hello("a", "").settled("v2", "w@2", "p"));
    restore(&mut bench, 1, "first");
    bench.expect("w", "1 Settling");
    bench.send(a, say().settled("v1", "w@1", "p"));
    bench.expect("w", "1 UpToDate");
    bench.edit("w");
    bench.send(a, say().settled("again", "w@2", "p"));
    bench.expect("w", "2 UpToDate");
}

#[test]
fn a_deletion_is_followed_again_by_the_next_leader() {
    let mut bench = Bench::new("w");
    let name = bench.objects["w"].name.clone();
    bench.connect(hello("a", "").settled("v1", "w@1", "p"));
    bench.delete("w");
    let stored = bench.engine.stored_deletions(bench.now);
    bench.engine.await_stored_deletions();
    bench.fail_over();
    bench.engine.recall_deletions(stored, bench.now);

    let versions = hello("a", "").version("v1", "", "w@1").version("v2", "", "");
    let a = bench.connect(versions.proxies("p", "v2", "v1").observed("-w").synced());
    bench.pass(10 * PATIENCE);
    bench.expect("w", "1 Propagating: 0/1");
    bench.send(a, say().proxies("p", "v2", "v2"));
    assert_eq!((bench.view("w"), bench.engine.absence(&name, bench.now)), (None, Absence::Deleted));
}

#[test]
fn a_spec_that_reads_differently_with_no_outage_is_no_restore() {
    let mut bench = Bench::new("w");
    show(&mut bench, 2, "plain");
    bench.connect(hello("a", "").settled("v2", "w@2", "p"));
    show(&mut bench, 2, "with a new default");
    bench.expect("w", "2 UpToDate");
}

#[test]
fn with_no_generation_known_to_be_reached_every_earlier_number_may_mean_lost_content() {
    let mut bench = Bench::new("w");
    show(&mut bench, 2, "lost");
    show(&mut bench, 3, "lost too");
    restore(&mut bench, 2, "other");
    bench.connect(hello("a", "").settled("v2", "w@2", "p"));
    bench.expect("w", "2 Unconfirmed");
}
