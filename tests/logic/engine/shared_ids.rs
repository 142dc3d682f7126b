//! Two proxies with one node id.

use std::sync::Arc;

use rollcall::{model::resource::Protocol::Delta, sim::Fault};

use crate::{
    engine::{keeping::restart_with_invalid_x, world::*},
    support::config::*,
};

fn twins() -> (World, usize, usize) {
    let mut world = World::new();
    world.put("x", &[cluster("c", 1)]);
    let (first, second) = (world.join("a", Delta), world.join("a", Delta));
    world.pass(60 * SECOND);
    (world, first, second)
}

#[test]
fn one_that_has_just_disconnected_is_waited_for_until_it_is_back() {
    let (mut world, first, _) = twins();
    world.disconnect(first);
    world.put("x", &[cluster("c", 2)]);
    world.pass(5 * SECOND);
    world.expect("x", "2 Propagating: 0/1");
    world.connect(first);
    world.run();
    world.expect("x", "2 UpToDate: 1/1");
    assert!(world.runs(first, &cluster("c", 2)));
}

#[test]
fn when_both_disconnect_the_return_of_one_is_not_enough_however_often_it_returns() {
    let (mut world, first, second) = twins();
    world.disconnect(first);
    world.disconnect(second);
    world.put("x", &[cluster("c", 2)]);
    for _ in 0..3 {
        world.connect(second);
        world.pass(2 * SECOND);
        world.expect("x", "2 Propagating");
        world.disconnect(second);
    }
    world.connect(first);
    world.connect(second);
    world.run();
    world.expect("x", "2 UpToDate");
}

#[test]
fn the_id_is_named_once_and_a_proxy_that_only_reconnects_is_not() {
    let (mut world, first, _) = twins();
    let lone = world.join("b", Delta);
    for peer in [first, lone] {
        world.disconnect(peer);
        world.connect(peer);
        world.pass(2 * SECOND);
    }
    assert_eq!(world.engine.ledger_mut().take_shared_names(), [Arc::from("default/a")]);
}

#[test]
fn a_restart_waits_for_both() {
    let (mut world, first, second) = twins();
    let census = world.engine.census(0);
    world.crash();
    world.engine.ledger_mut().expect_proxies(census, world.now);
    world.put("x", &[cluster("c", 2)]);
    world.connect(first);
    world.pass(5 * SECOND);
    world.expect("x", "2 Settling");
    world.connect(second);
    world.pass(2 * SECOND);
    world.expect("x", "2 UpToDate");
}

#[test]
fn a_whole_fleet_with_one_id_reconnects_and_needs_its_last_proxy() {
    let mut world = World::new();
    world.put("x", &[cluster("c", 1)]);
    let fleet: Vec<_> = (0..100).map(|_| world.join("a", Delta)).collect();
    world.pass(60 * SECOND);
    for peer in &fleet {
        world.disconnect(*peer);
    }
    world.put("x", &[cluster("c", 2)]);
    fleet[1..].iter().for_each(|peer| world.connect(*peer));
    world.pass(2 * SECOND);
    world.expect("x", "2 Propagating");
    world.connect(fleet[0]);
    world.run();
    world.expect("x", "2 UpToDate");
}

#[test]
fn one_keeps_a_generation_that_the_other_has_refused() {
    let (mut world, strict, tolerant) = twins();
    world.refuse(strict, &[cluster("c", 2)], Fault::Named("no".into()));
    world.put("x", &[cluster("c", 2)]);
    world.run();
    world.put_invalid("x");
    restart_with_invalid_x(&mut world);
    for peer in [strict, tolerant] {
        world.connect(peer);
        world.run();
    }
    assert!(world.runs(strict, &cluster("c", 1)) && world.runs(tolerant, &cluster("c", 2)));
}

#[test]
fn one_that_reconnects_keeps_the_cluster_of_a_draining_listener_that_the_other_never_had() {
    let mut world = World::new();
    let [blue, green] = ["blue", "green"].map(|name| cluster(name, 1));
    world.put("x", &[inline_listener("l", 80, "blue"), blue.clone(), green.clone()]);
    let first = world.join("a", Delta);
    world.put("x", &[inline_listener("l", 80, "green"), blue.clone(), green.clone()]);
    world.pass(2 * SECOND);
    world.join("a", Delta);
    world.pass(2 * SECOND);
    world.disconnect(first);
    world.connect(first);
    world.pass(2 * SECOND);

    world.put("x", &[inline_listener("l", 80, "green"), green]);
    world.pass(20 * SECOND);
    assert!(world.runs(first, &blue));
    world.pass(DRAIN_TIME);
    assert!(!world.runs(first, &blue));
}
