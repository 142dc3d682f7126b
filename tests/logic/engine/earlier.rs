//! Which generation every proxy has had, while edits come faster than some proxy takes them.

use rollcall::sim::Fault;
use serde_json::Value;

use crate::{engine::world::*, support::config::*};

fn reached(world: &mut World) -> Option<i64> {
    world.view("x").unwrap().reached_generation
}

/// The stalled proxy answers the one response that it has.
fn answer(world: &mut World, peer: usize) {
    assert!(world.deliver_response(peer));
    world.run();
}

#[test]
fn a_proxy_that_is_always_behind_still_moves_it_on() {
    for protocol in BOTH {
        let mut world = World::new();
        let [_, slow] = ["quick", "slow"].map(|id| world.join(id, protocol));
        world.put("x", &[cluster("c", 1)]);
        world.pass(2 * SECOND);
        world.stall(slow, true);
        world.put("x", &[cluster("c", 2)]);
        let mut seen = Vec::new();
        for version in [3, 5, 7] {
            world.put("x", &[cluster("c", version)]);
            world.put("x", &[cluster("c", version + 1)]);
            world.run();
            seen.push(reached(&mut world));
            answer(&mut world, slow);
            seen.push(reached(&mut world));
        }
        assert_eq!(seen, [1, 2, 2, 4, 4, 6].map(Some));
        world
            .expect("x", "8 Propagating: 1/2 proxies up to date. Every proxy has had generation 6 or later.");
        let id = world.engine.find(&name("x")).unwrap();
        assert_eq!(
            world.engine.view(id, 0, Some("slow")).unwrap().proxy.unwrap().reached_generation,
            Some(6)
        );
    }
}

#[test]
fn a_generation_is_not_reached_while_any_of_its_resources_or_removals_is_missing() {
    let whole = |name: &str, version, body: &str| -> Vec<Value> {
        vec![cluster(name, version), listener("l", 80, "r"), reply("r", body)]
    };
    for (protocol, second) in
        BOTH.into_iter().flat_map(|it| [(it, whole("c", 2, "new")), (it, whole("d", 1, "old"))])
    {
        let mut world = World::new();
        let slow = world.join("slow", protocol);
        world.put("x", &whole("c", 1, "old"));
        world.pass(2 * SECOND);
        world.stall(slow, true);
        world.put("x", &second);
        world.put("x", &[&second[..], &[cluster("extra", 1)]].concat());
        answer(&mut world, slow);
        assert!(world.runs(slow, &second[0]));
        assert_eq!(reached(&mut world), Some(1));
    }
}

#[test]
fn a_proxy_that_refuses_a_generation_still_has_the_one_before() {
    let mut world = World::new();
    let slow = world.join("slow", BOTH[1]);
    world.put("x", &[cluster("c", 1)]);
    world.pass(2 * SECOND);
    world.stall(slow, true);
    world.refuse(slow, &[cluster("c", 3)], Fault::Named("no".into()));
    world.put("x", &[cluster("c", 2)]);
    world.put("x", &[cluster("c", 3)]);
    answer(&mut world, slow);
    assert_eq!(reached(&mut world), Some(2));
    world.stall(slow, false);
    world.stall(slow, true);
    world.put("x", &[cluster("c", 4)]);
    assert!(reached(&mut world) == Some(2) && world.runs(slow, &cluster("c", 2)));
}

#[test]
fn a_proxy_that_has_acked_nothing_is_not_credited_with_what_the_others_have_had() {
    let mut world = World::new();
    let slow = world.join("slow", BOTH[1]);
    world.put("x", &[cluster("c", 1)]);
    world.pass(2 * SECOND);
    world.stall(slow, true);
    world.put("x", &[cluster("c", 2)]);
    let new = world.add("new", BOTH[1], &[]);
    world.stall(new, true);
    world.connect(new);
    world.run();
    assert_eq!(reached(&mut world), Some(1));
    let id = world.engine.find(&name("x")).unwrap();
    let of = |proxy| world.engine.view(id, 0, Some(proxy)).unwrap().proxy.unwrap();
    assert_eq!(
        [of("slow"), of("new")].map(|it| (it.counts, it.reached_generation)),
        [(true, Some(1)), (true, None)]
    );
}
