//! Streams that are alike share their steps. The audit panics if that changes any outcome.

use serde_json::Value;

use crate::{
    engine::world::{BOTH, SECOND, World},
    support::config::{cluster, eds_cluster, endpoints, listener, routes},
};

fn service(version: u32) -> Vec<Value> {
    let names = (0..40).map(|index| format!("c{index}"));
    let clusters = names.flat_map(|name| [eds_cluster(&name, version), endpoints(&name, 80)]);
    clusters.chain([listener("l", 8080, "r"), routes("r", "c0")]).collect()
}

#[test]
fn a_fleet_shares_the_work_of_connecting_of_an_edit_and_of_reconnecting() {
    for (protocol, is_audited) in BOTH.into_iter().flat_map(|protocol| [(protocol, false), (protocol, true)])
    {
        let mut world = if is_audited { World::audited() } else { World::new() };
        world.put("x", &service(1));
        world.put_for("y", &[("app", "web")], &[cluster("selected", 1)]);
        // Each has a label of its own, on which no selector depends.
        let fleet =
            ["p0", "p1", "p2", "p3"].map(|id| world.add(id, protocol, &[("app", "web"), ("pod", id)]));
        let mut spared = 0;
        let mut expect_shared = |world: &mut World, verdict| {
            world.pass(2 * SECOND);
            world.expect("x", verdict);
            assert!(fleet.iter().all(|peer| world.serves(*peer)));
            let before = std::mem::replace(&mut spared, world.engine.ads().steps_spared());
            assert!(spared >= before + 3 * 4, "{protocol:?}: {before} and then {spared}");
        };
        for peer in &fleet {
            world.connect(*peer);
        }
        expect_shared(&mut world, "1 UpToDate: 4/4");
        world.put("x", &service(2));
        expect_shared(&mut world, "2 UpToDate: 4/4");
        for peer in &fleet {
            world.disconnect(*peer);
            world.connect(*peer);
        }
        expect_shared(&mut world, "2 UpToDate: 4/4");
    }
}

#[test]
fn a_stream_takes_no_outcome_from_other_labels_or_from_before_an_edit() {
    for protocol in BOTH {
        let mut world = World::audited();
        world.put("x", &service(1));
        world.join_as("a", protocol, &[("zone", "east")]);
        let west = world.join_as("b", protocol, &[("zone", "west")]);
        world.put_for("y", &[("zone", "east")], &[cluster("eastern", 1)]);
        world.put("x", &service(2));
        let late = world.join_as("c", protocol, &[("zone", "east")]);
        world.expect("x", "2 UpToDate: 3/3");
        world.expect("y", "1 UpToDate: 2/2");
        assert!(world.runs(late, &eds_cluster("c0", 2)) && !world.runs(west, &cluster("eastern", 1)));
    }
}

#[test]
fn what_blocks_an_object_names_each_proxy_and_not_the_first() {
    let mut world = World::audited();
    world.put("front", &[listener("l", 8080, "r")]);
    world.put("x", &[routes("r", "c"), cluster("c", 1)]);
    for id in ["a", "b"] {
        world.join(id, BOTH[0]);
    }
    world.put("x", &[cluster("c", 1)]);
    world.run();
    let x = world.engine.find(&crate::engine::world::name("x")).unwrap();
    for proxy in ["default/a", "default/b"] {
        let ack_state = format!("{:?}", world.engine.ledger().ack_state_of(x, proxy));
        assert!(ack_state.contains(&format!("{proxy} cannot drop")), "{ack_state}");
    }
}

/// A route table is one resource, and checking it goes over every cluster that it names.
#[test]
fn a_fleet_shares_the_work_on_a_route_table_among_many_objects() {
    for protocol in BOTH {
        let mut world = World::new();
        for index in 0..70 {
            world.put(&format!("c{index}"), &[cluster(&format!("c{index}"), 1)]);
        }
        world.put("edge", &[listener("l", 8080, "r"), routes("r", "c0")]);
        for id in ["p0", "p1"] {
            world.join(id, protocol);
        }
        world.pass(2 * SECOND);
        let before = world.engine.ads().steps_spared();
        world.put("edge", &[listener("l", 8080, "r"), routes("r", "c1")]);
        world.run();
        world.expect("edge", "2 UpToDate: 2/2");
        assert!(world.engine.ads().steps_spared() > before);
    }
}
