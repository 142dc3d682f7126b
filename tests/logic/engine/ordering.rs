//! Make before break, missing references, and objects that give the same name.

use rollcall::{
    model::{
        generation::Content,
        resource::{
            Protocol::Delta,
            ResourceType::{Cluster, Endpoints, Listener, Routes},
        },
    },
    sim::Fault,
    sources::ads::{Marks, Past},
};
use serde_json::Value;

use crate::{engine::world::*, support::config::*};

fn chain(listener_name: &str, port: u16, table: &str, name: &str) -> Vec<Value> {
    vec![listener(listener_name, port, table), routes(table, name), eds_cluster(name, 1), endpoints(name, 1)]
}

#[track_caller]
fn run_serving(world: &mut World, peer: usize) {
    while world.step() {
        assert!(world.serves(peer), "a request would fail after {:?}", world.peers[peer].received.last());
    }
}

#[test]
fn a_wholly_renamed_chain_arrives_in_order_and_the_old_one_goes_last() {
    for protocol in BOTH {
        let mut world = World::new();
        world.put("x", &chain("l1", 80, "r1", "c1"));
        let envoy = world.join("a", protocol);
        world.peers[envoy].received.clear();
        world.put("x", &chain("l2", 81, "r2", "c2"));
        run_serving(&mut world, envoy);
        let types: Vec<_> = world.peers[envoy].received.iter().map(|update| update.ty).collect();
        assert_eq!(types, [Cluster, Endpoints, Listener, Routes, Listener, Cluster]);
        world.expect("x", "2 UpToDate");
        assert_eq!(world.peers[envoy].proxy.all_running().count(), 4);
    }
}

#[test]
fn a_cluster_outlives_its_object_until_another_objects_route_has_moved() {
    for protocol in BOTH {
        let mut world = World::new();
        world.put("old", &[eds_cluster("c1", 1), endpoints("c1", 1)]);
        world.put("front", &[listener("l", 80, "r"), routes("r", "c1")]);
        let envoy = world.join("a", protocol);
        world.put("new", &[eds_cluster("c2", 1), endpoints("c2", 1)]);
        world.put("front", &[listener("l", 80, "r"), routes("r", "c2")]);
        world.delete("old");
        run_serving(&mut world, envoy);
        world.expect("old", "gone");
    }
}

#[test]
fn an_edit_made_while_the_proxy_or_the_server_was_away_drops_no_request() {
    for (protocol, crash) in BOTH.into_iter().flat_map(|protocol| [(protocol, false), (protocol, true)]) {
        let mut world = World::new();
        let content = |generation, name| Content {
            generation,
            resources: chain("l", 80, "r", name).iter().map(compiled).collect(),
            ..Content::default()
        };
        world.put("x", &chain("l", 80, "r", "c1"));
        let envoy = world.join("a", protocol);
        if crash {
            world.crash();
        } else {
            world.disconnect(envoy);
        }
        let (meta, past) = (
            world.next_meta("x"),
            Past { generations: vec![(content(1, "c1"), Marks::CONVERGED)], unknown: false },
        );
        world.engine.put_config(meta, content(2, "c2").into(), past, world.now);
        world.settle();
        world.connect(envoy);
        run_serving(&mut world, envoy);
        world.expect("x", "2 Propagating");
        world.pass(SECOND);
        world.expect("x", "2 UpToDate");
        assert!(world.serves(envoy) && !world.runs(envoy, &eds_cluster("c1", 1)));
    }
}

#[test]
fn a_returning_proxy_gets_endpoints_for_a_cluster_that_an_edit_has_overtaken() {
    for protocol in BOTH {
        let mut world = World::new();
        world.put("x", &chain("l", 80, "r", "c"));
        let envoy = world.join("a", protocol);
        world.refuse(envoy, &[cluster("c", 3)], Fault::Named("no".into()));
        world.crash();
        // Its listener waits for the clusters' answer, and until then what the proxy routes to is unknown.
        world.put("y", &chain("l", 80, "r", "other"));
        world.put("x", &[eds_cluster("c", 2), endpoints("c", 1)]);
        world.stall(envoy, true);
        world.connect(envoy);
        world.put("x", &[cluster("c", 3)]);
        world.pass(SECOND);
        world.stall(envoy, false);
        world.pass(5 * SECOND);
        world.expect("x", "3 Rejected");
    }
}

#[test]
fn a_listener_renamed_on_its_address_goes_in_one_response_and_comes_back_on_a_nack() {
    for protocol in BOTH {
        let mut world = World::new();
        world.put("x", &chain("first", 80, "r", "c"));
        let envoy = world.join("a", protocol);
        world.put("x", &chain("second", 80, "r", "c"));
        run_serving(&mut world, envoy);
        world.expect("x", "2 UpToDate");

        world.refuse(envoy, &[listener("third", 80, "r")], Fault::Named("no".into()));
        world.put("x", &chain("third", 80, "r", "c"));
        world.run();
        world.expect("x", "3 Rejected");
        assert!(world.runs(envoy, &listener("second", 80, "r")) && world.serves(envoy));
    }
}

#[test]
fn missing_endpoints_are_answered_empty_and_block_only_what_needs_them() {
    for protocol in BOTH {
        let mut world = World::new();
        world.put("front", &chain("l", 80, "r", "c1"));
        let envoy = world.join("a", protocol);
        world.put("x", &[eds_cluster("c2", 1)]);
        world.put("y", &[cluster("other", 1)]);
        world.put(
            "front",
            &[listener("l", 80, "r"), routes("r", "c2"), eds_cluster("c1", 1), endpoints("c1", 1)],
        );
        world.run();
        let missing = r#"needs ClusterLoadAssignment "c2", which no object supplies."#;
        assert_eq!(
            world.verdict("x"),
            format!(r#"1 Blocked: 0/1 proxies up to date. Cluster "c2" {missing}"#)
        );
        assert!(world.verdict("front").ends_with(missing) && world.runs(envoy, &routes("r", "c1")));
        assert_eq!(world.view("x").unwrap().validation().unwrap().reason, "Warnings");
        world.expect("y", "1 UpToDate");

        world.put("late", &[endpoints("c2", 1)]);
        world.expect("x", "1 Propagating");
        world.run();
        world.expect("x", "1 UpToDate");
        world.expect("front", "2 UpToDate");
        assert_eq!(world.view("x").unwrap().validation().unwrap().reason, "Valid");
    }
}

#[test]
fn a_route_to_a_cluster_that_may_be_in_the_bootstrap_is_only_a_warning() {
    let mut world = World::new();
    world.put("x", &[listener("l", 80, "r"), routes("r", "static")]);
    world.join("a", Delta);
    world.expect("x", "1 UpToDate");
    assert!(world.view("x").unwrap().validation().unwrap().message.contains(r#"Cluster "static""#));
}

#[test]
fn a_route_table_is_gone_only_when_the_proxy_unsubscribes() {
    for protocol in BOTH {
        let mut world = World::new();
        world.put("port", &[listener("l", 80, "r")]);
        world.put("table", &[reply("r", "hello")]);
        let envoy = world.join("a", protocol);
        world.delete("table");
        world.pass(60 * SECOND);
        assert!(world.view("table").unwrap().deleted && world.serves(envoy));
        world.expect("port", "1 Blocked");
        world.delete("port");
        world.run();
        world.expect("table", "gone");
    }
}

#[test]
fn the_root_namespace_wins_a_name_and_then_the_older_and_the_loser_takes_over_in_one_step() {
    for protocol in BOTH {
        let mut world = World::new();
        world.put("older", &[cluster("c", 1)]);
        world.put("newer", &[cluster("c", 2), cluster("own", 1)]);
        world.put("rollcall-system/root", &[cluster("c", 3)]);
        let envoy = world.join("a", protocol);
        assert!(world.runs(envoy, &cluster("c", 3)) && world.runs(envoy, &cluster("own", 1)));
        world.expect(
            "older",
            r#"1 Blocked: 0/1 proxies up to date. rollcall-system/root also has Cluster "c""#,
        );
        for (leaving, winner, version) in [("rollcall-system/root", "older", 1), ("older", "newer", 2)] {
            world.expect(winner, "1 Blocked");
            world.delete(leaving);
            assert_eq!(world.peers[envoy].inbox.len(), 1);
            world.deliver_response(envoy);
            assert!(world.runs(envoy, &cluster("c", version)));
            world.run();
            world.expect(winner, "1 UpToDate");
            world.expect(leaving, "gone");
        }
    }
}
