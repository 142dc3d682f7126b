//! No edit or accident takes working config from a proxy, or keeps it from a new one.

use std::collections::HashMap;

use rollcall::{
    model::{generation::Content, resource::Protocol},
    sim::Fault,
    sources::ads::{KeptGeneration, Past},
};
use serde_json::Value;

use crate::{engine::world::*, support::config::*};

/// A server that has loaded its store, and an Envoy that drains its listeners.
fn started(protocol: Protocol) -> (World, usize) {
    let mut world = World::audited();
    world.engine.set_configs_loaded();
    let proxy = world.add("a", protocol, &[("app", "web")]);
    world.peers[proxy].proxy.set_drain_time(DRAIN_TIME, world.now);
    world.connect(proxy);
    world.pass(2 * SECOND);
    (world, proxy)
}

fn apply(world: &mut World, object: &str, resources: &[Value]) {
    world.put(object, resources);
    world.run();
}

fn front(cluster: &str) -> [Value; 2] {
    [listener("l", 80, "r"), routes("r", cluster)]
}

#[track_caller]
fn expect_blocked(world: &mut World, object: &str, cause: &str) {
    let verdict = world.verdict(object);
    assert!(verdict.contains(" Blocked: ") && verdict.contains(cause), "{verdict}");
}

/// Restarts the server with what it has stored of `x`, whose present generation is invalid.
pub(super) fn restart_with_invalid_x(world: &mut World) {
    world.view("x");
    let stored = world.engine.take_last_good_updates().remove(&world.objects[&name("x")].uid).unwrap();
    world.crash();
    let generations = stored.generations.iter().map(KeptGeneration::to_past).collect();
    let meta = world.objects[&name("x")].clone();
    world.engine.put_config(meta, invalid(), Past { generations, unknown: false }, world.now);
    world.settle();
}

#[test]
fn after_generations_that_never_turn_true_a_bad_one_leaves_each_proxy_on_the_newest_that_it_accepted() {
    for (protocol, is_invalid) in BOTH.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let (mut world, healthy) = started(protocol);
        let stalled = world.join("stalled", protocol);
        apply(&mut world, "x", &[cluster("c", 1)]);
        world.pass(2 * SECOND);
        world.stall(stalled, true);
        (2..=5).for_each(|version| apply(&mut world, "x", &[cluster("c", version)]));
        let new = world.add("new", protocol, &[]);
        if is_invalid {
            world.put_invalid("x");
            world.expect("x", "6 Invalid: 0/2 proxies up to date. Generation 6 is invalid and is not served; generation 5 is.");
        } else {
            for proxy in [healthy, new] {
                world.refuse(proxy, &[cluster("c", 6)], Fault::Named("no".into()));
            }
            world.put("x", &[cluster("c", 6)]);
        }
        world.run();
        world.connect(new);
        world.run();
        assert!(world.runs(healthy, &cluster("c", 5)) && world.runs(new, &cluster("c", 5)));
    }
}

#[test]
fn a_generation_that_some_refuse_stays_on_the_others_across_a_restart_and_goes_to_no_new_proxy() {
    for protocol in BOTH {
        let (mut world, tolerant) = started(protocol);
        let strict = world.join("strict", protocol);
        world.refuse(strict, &[cluster("c", 2)], Fault::Named("no".into()));
        apply(&mut world, "x", &[cluster("c", 1)]);
        world.pass(2 * SECOND);
        apply(&mut world, "x", &[cluster("c", 2)]);
        world.put_invalid("x");
        restart_with_invalid_x(&mut world);
        let new = world.add("new", protocol, &[]);
        for proxy in [tolerant, strict, new] {
            world.connect(proxy);
        }
        world.pass(2 * SECOND);
        let versions = [(tolerant, 2), (strict, 1), (new, 1)];
        assert!(versions.into_iter().all(|(proxy, version)| world.runs(proxy, &cluster("c", version))));
    }
}

#[test]
fn a_proxy_with_config_from_elsewhere_is_answered_only_once_the_watch_has_caught_up() {
    for protocol in BOTH {
        let (mut world, proxy) = started(protocol);
        let same = world.join("same", protocol);
        apply(&mut world, "x", &[cluster("c", 1)]);
        world.disconnect(same);
        apply(&mut world, "x", &[cluster("c", 2), cluster("d", 1)]);

        world.crash();
        world.engine.ads_mut().require_confirmation();
        world.objects.get_mut(&name("x")).unwrap().generation = 0;
        world.put("x", &[cluster("c", 1)]);
        world.connect(same);
        world.run();
        assert!(!world.engine.ads().awaits_confirmation());
        world.connect(proxy);
        world.run();
        // To have been here before, unanswered, is no way around it.
        world.disconnect(proxy);
        world.connect(proxy);
        world.pass(20 * SECOND);
        let listed = HashMap::from([(world.objects[&name("x")].uid.clone(), 2)]);
        let check = world.engine.start_check(world.now);
        assert!(!world.engine.finish_check(&check, &listed));
        world.pass(SECOND);
        assert!(world.runs(proxy, &cluster("c", 2)) && world.runs(proxy, &cluster("d", 1)));

        apply(&mut world, "x", &[cluster("c", 2), cluster("d", 1)]);
        world.expect("x", "2 Propagating: 1/2");
        assert!(world.engine.finish_check(&check, &listed));
        world.settle();
        world.pass(SECOND);
        world.expect("x", "2 UpToDate: 2/2");
    }
}

#[test]
fn an_object_that_is_created_again_in_time_takes_over_with_no_gap_even_if_it_is_invalid() {
    for (protocol, is_invalid) in BOTH.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let (mut world, proxy) = started(protocol);
        let config = [&[cluster("c", 1)][..], &front("c")].concat();
        apply(&mut world, "x", &config);
        let responses = world.peers[proxy].received.len();
        world.delete("x");
        world.pass(4 * SECOND);
        world.expect("x", "1 Settling: It is served for a few seconds more");
        if is_invalid {
            world.put_invalid("x");
        } else {
            world.put("x", &config);
        }
        world.pass(60 * SECOND);
        world.expect("x", if is_invalid { "1 Invalid" } else { "1 UpToDate: 1/1" });
        assert_eq!(world.peers[proxy].received.len(), responses);
        let new = world.join("new", protocol);
        assert!(world.serves(proxy) && world.serves(new));
    }
}

#[test]
fn a_deleted_object_goes_when_its_grace_ends_and_leaves_nothing_to_a_later_one() {
    let (mut world, proxy) = started(BOTH[1]);
    apply(&mut world, "x", &[cluster("c", 1)]);
    world.delete("x");
    world.pass(5 * SECOND);
    world.expect("x", "gone");
    world.put_invalid("x");
    world.run();
    assert!(!world.runs(proxy, &cluster("c", 1)));
}

#[test]
fn what_another_objects_route_needs_is_served_until_that_lets_go_or_it_moves() {
    for (protocol, is_deleted) in BOTH.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let (mut world, proxy) = started(protocol);
        let backend = [eds_cluster("c", 1), endpoints("c", 1)];
        apply(&mut world, "backend", &backend);
        apply(&mut world, "front", &front("c"));
        if is_deleted {
            world.delete("backend");
        } else {
            world.put("backend", &[]);
        }
        world.pass(60 * SECOND);
        expect_blocked(&mut world, "backend", r#"while RouteConfiguration "r" of default/front names it."#);
        let new = world.join("new", protocol);
        assert!([proxy, new].iter().all(|it| world.serves(*it) && world.runs(*it, &backend[1])));

        let responses = world.peers[proxy].received.len();
        apply(&mut world, "other", &backend);
        world.expect("other", "1 UpToDate: 2/2");
        world.expect("backend", if is_deleted { "gone" } else { "2 NoProxies" });
        assert_eq!(world.peers[proxy].received.len(), responses);
    }
}

#[test]
fn the_cluster_of_inline_routes_stays_for_the_drain_time_also_across_a_reconnection() {
    for protocol in BOTH {
        let (mut world, proxy) = started(protocol);
        for colour in ["blue", "green"] {
            apply(&mut world, "x", &[cluster(colour, 1), inline_listener("l", 80, colour)]);
        }
        assert!(world.verdict("x").starts_with("2 UpToDate") && world.verdict("x").contains("Draining"));
        let new = world.join("new", protocol);
        world.disconnect(proxy);
        world.connect(proxy);
        world.pass(599 * SECOND);
        assert!(world.runs(proxy, &cluster("blue", 1)) && !world.runs(new, &cluster("blue", 1)));
        world.pass(SECOND);
        assert!(!world.runs(proxy, &cluster("blue", 1)));
        assert_eq!(world.verdict("x"), "2 UpToDate: 2/2 proxies up to date.");
    }
}

#[test]
fn a_renamed_route_table_is_true_at_once_and_so_are_later_edits() {
    for protocol in BOTH {
        let (mut world, proxy) = started(protocol);
        apply(&mut world, "x", &[cluster("blue", 1), listener("l", 80, "old"), routes("old", "blue")]);
        for version in [2, 3] {
            apply(
                &mut world,
                "x",
                &[cluster("green", version), listener("l", 80, "new"), routes("new", "green")],
            );
            let verdict = world.verdict("x");
            assert!(
                verdict.starts_with(&format!("{version} UpToDate")) && verdict.contains("Draining"),
                "{verdict}"
            );
        }
        assert!(world.runs(proxy, &cluster("blue", 1)));
        world.pass(DRAIN_TIME);
        assert!(!world.runs(proxy, &cluster("blue", 1)));
        assert_eq!(world.verdict("x"), "3 UpToDate: 1/1 proxies up to date.");
    }
}

#[test]
fn a_route_to_a_cluster_that_no_object_has_goes_through_only_if_the_bootstrap_has_it() {
    for protocol in BOTH {
        let (mut world, proxy) = started(protocol);
        world.peers[proxy].proxy.set_static_clusters(&["static"]);
        apply(&mut world, "backend", &[cluster("c", 1)]);
        for target in ["c", "static"] {
            apply(&mut world, "front", &front(target));
        }
        world.expect("front", "2 UpToDate");
        apply(&mut world, "front", &front("c"));
        apply(&mut world, "front", &front("typo"));
        expect_blocked(
            &mut world,
            "front",
            r#"needs Cluster "typo", which no object supplies and the bootstrap"#,
        );
        let new = world.join("new", protocol);
        assert!([proxy, new].iter().all(|it| world.runs(*it, &routes("r", "c"))));

        apply(&mut world, "backend", &[cluster("c", 1), cluster("typo", 1)]);
        world.expect("front", "4 UpToDate: 2/2");
    }
}

/// The same listener with a route table of its own, and as a TCP proxy.
fn listeners_to(name: &str, cluster: &str) -> [Vec<Value>; 2] {
    [vec![listener(name, 80, cluster), routes(cluster, cluster)], vec![tcp_listener(name, 80, cluster)]]
}

#[test]
fn a_listener_switches_to_a_cluster_that_no_object_has_only_if_the_bootstrap_has_it() {
    for (protocol, kind) in BOTH.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
        let (mut world, proxy) = started(protocol);
        world.peers[proxy].proxy.set_static_clusters(&["static"]);
        apply(&mut world, "backend", &[cluster("c", 1)]);
        let [working, typo, fixed] = ["c", "typo", "static"].map(|to| listeners_to("l", to)[kind].clone());
        apply(&mut world, "front", &working);
        apply(&mut world, "front", &typo);
        expect_blocked(&mut world, "front", r#""typo", which no object supplies and the bootstrap"#);
        apply(&mut world, "other", &[tcp_listener("other", 81, "c")]);
        world.expect("other", "1 UpToDate");
        let new = world.join("new", protocol);
        assert!([proxy, new].iter().all(|it| world.runs(*it, &working[0])));

        world.disconnect(new);
        apply(&mut world, "front", &fixed);
        world.pass(20 * SECOND);
        world.expect("front", "3 UpToDate");
        assert!(fixed.iter().all(|resource| world.runs(proxy, resource)));
    }
}

#[test]
fn a_listener_is_not_renamed_in_an_edit_that_names_a_cluster_which_may_not_exist() {
    for renamed in listeners_to("renamed", "typo") {
        let (mut world, proxy) = started(BOTH[0]);
        apply(&mut world, "backend", &[cluster("c", 1)]);
        apply(&mut world, "front", &front("c"));
        apply(&mut world, "front", &renamed);
        expect_blocked(&mut world, "front", "rename the listener in a separate edit");
        assert!(world.serves(proxy) && world.runs(proxy, &front("c")[0]));
    }
}

#[test]
fn only_a_tcp_listener_with_a_new_unknown_cluster_is_sent_in_other_bytes() {
    let udp = |to| with(tcp_listener("l", 80, to), "address.socket_address.protocol", "UDP");
    let opted_out = [listener("l", 80, "s"), with(routes("s", "typo"), "validate_clusters", false)];
    for (before, after, is_checked) in [
        (tcp_listener("l", 80, "c"), vec![tcp_listener("l", 80, "typo")], true),
        (tcp_listener("l", 80, "typo"), vec![with(tcp_listener("l", 80, "typo"), "stat_prefix", "x")], false),
        (tcp_listener("l", 80, "typo"), vec![tcp_listener("l", 80, "c")], false),
        (tcp_listener("l", 80, "c"), opted_out.to_vec(), false),
        (udp("c"), vec![udp("typo")], false),
    ] {
        let (mut world, proxy) = started(Protocol::Delta);
        apply(&mut world, "backend", &[cluster("c", 1)]);
        apply(&mut world, "front", &[before]);
        world.put("front", &after);
        let sent = world.take(proxy).resources.remove(0).1;
        assert_eq!(sent != compiled(&after[0]).body, is_checked, "{}", after[0]);
    }
}

#[test]
fn a_delta_proxy_keeps_a_cluster_that_the_server_has_no_record_of_for_one_drain_time() {
    let (mut world, proxy) = started(Protocol::Delta);
    let config = |colour| [cluster(colour, 1), inline_listener("l", 80, colour)];
    apply(&mut world, "x", &config("blue"));
    apply(&mut world, "x", &config("green"));
    world.crash();
    world.objects.clear();
    world.put("x", &config("green"));
    world.connect(proxy);
    world.pass(599 * SECOND);
    assert!(world.verdict("x").starts_with("1 UpToDate") && world.runs(proxy, &cluster("blue", 1)));
    world.pass(2 * SECOND);
    assert_eq!(world.verdict("x"), "1 UpToDate: 1/1 proxies up to date.");
    assert!(!world.runs(proxy, &cluster("blue", 1)));
}

#[test]
fn a_working_cluster_is_not_replaced_by_one_that_has_no_endpoints() {
    for protocol in BOTH {
        let (mut world, proxy) = started(protocol);
        apply(&mut world, "x", &[cluster("c", 1)]);
        apply(&mut world, "x", &[eds_cluster("c", 1)]);
        expect_blocked(&mut world, "x", r#"needs ClusterLoadAssignment "c", which no object supplies."#);
        let new = world.join("new", protocol);
        assert!([proxy, new].iter().all(|it| world.runs(*it, &cluster("c", 1))));
        apply(&mut world, "endpoints", &[endpoints("c", 1)]);
        world.expect("x", "2 UpToDate: 2/2");
    }
}

#[test]
fn a_name_stays_with_the_object_that_has_it_unless_the_root_namespace_wants_it() {
    let (mut world, proxy) = started(BOTH[1]);
    world.put_for("older", &[("app", "other")], &[cluster("c", 1)]);
    apply(&mut world, "newer", &[cluster("c", 2), cluster("d", 2)]);
    // One name comes with a wider selector, and the other is new.
    apply(&mut world, "older", &[cluster("c", 1), cluster("d", 1)]);
    apply(&mut world, "newer", &[cluster("c", 3), cluster("d", 3)]);
    expect_blocked(&mut world, "older", "default/newer also has");
    assert!(world.runs(proxy, &cluster("c", 3)) && world.runs(proxy, &cluster("d", 3)));
    apply(&mut world, "rollcall-system/root", &[cluster("c", 4)]);
    assert!(world.runs(proxy, &cluster("c", 4)));
}

#[test]
fn a_selector_that_matches_no_proxy_takes_nothing_away_until_one_comes_or_that_is_allowed() {
    for is_allowed in [true, false] {
        let (mut world, proxy) = started(BOTH[0]);
        world.put_for("x", &[("app", "web")], &[cluster("c", 1)]);
        world.run();
        world.put_for("x", &[("app", "wbe")], &[cluster("c", 1)]);
        let new = world.join_as("new", BOTH[1], &[("app", "web")]);
        expect_blocked(&mut world, "x", "rollcall.dev/allow-empty");
        assert!([proxy, new].iter().all(|it| world.runs(*it, &cluster("c", 1))));
        if is_allowed {
            let meta = world.objects.get_mut(&name("x")).unwrap();
            meta.allow_empty = true;
            world.engine.observe(meta.clone(), world.now);
            world.settle();
        } else {
            world.join_as("odd", BOTH[1], &[("app", "wbe")]);
        }
        world.pass(2 * SECOND);
        world.expect("x", if is_allowed { "2 NoProxies" } else { "2 UpToDate: 1/1" });
        assert!(!world.runs(proxy, &cluster("c", 1)));
    }
}

#[test]
fn a_table_that_is_misspelt_while_a_listener_moves_to_it_first_goes_out_as_it_was() {
    for protocol in BOTH {
        let (mut world, proxy) = started(protocol);
        apply(&mut world, "x", &[&[cluster("blue", 1)][..], &front("blue")].concat());
        // The proxy has yet to read the new listener when the next edit comes.
        world.put("x", &[cluster("blue", 1), listener("l", 80, "s"), routes("s", "blue")]);
        world.put("x", &[cluster("blue", 1), listener("l", 80, "s"), routes("s", "bleu")]);
        world.pass(2 * SECOND);
        assert!(world.runs(proxy, &routes("s", "blue")) && world.serves(proxy));
        expect_blocked(&mut world, "x", "bleu");
    }
}

#[test]
fn a_nack_that_names_nothing_takes_no_other_edit_from_a_proxy_whose_config_is_unknown() {
    let (mut world, proxy) = started(Protocol::StateOfTheWorld);
    for (object, name) in [("x", "c"), ("y", "d")] {
        apply(&mut world, object, &[cluster(name, 1)]);
        world.expect(object, "1 UpToDate");
    }
    let stored = world.engine.take_last_good_updates();
    // Neither of these is stored, so the proxy's version matches nothing that the next run has.
    apply(&mut world, "y", &[cluster("d", 2), cluster("e", 1)]);
    world.crash();
    world.refuse(proxy, &[cluster("c", 2)], Fault::Unnamed("no".into()));
    for (object, resources) in [("x", vec![cluster("c", 2)]), ("y", vec![cluster("d", 2), cluster("e", 2)])] {
        let meta = world.next_meta(object);
        let generations = stored[&meta.uid].generations.iter().map(KeptGeneration::to_past).collect();
        let resources = resources.iter().map(compiled).collect();
        let content = Content { generation: meta.generation, resources, ..Content::default() };
        world.engine.put_config(meta, content.into(), Past { generations, unknown: false }, world.now);
    }
    world.engine.set_configs_loaded();
    world.connect(proxy);
    for _ in 0..60 {
        while world.step() {
            assert!(world.runs(proxy, &cluster("d", 2)));
        }
        world.advance(world.now + SECOND);
    }
    expect_blocked(&mut world, "x", "holds it up: no");

    apply(&mut world, "x", &[cluster("c", 3)]);
    world.pass(2 * SECOND);
    world.expect("x", "3 UpToDate");
    world.expect("y", "3 UpToDate");
}

#[test]
fn a_generation_that_was_stored_after_this_server_read_the_object_is_still_served() {
    for protocol in BOTH {
        let (mut world, proxy) = started(protocol);
        apply(&mut world, "x", &[cluster("c", 1)]);
        world.engine.publish(world.now, "");
        let (uid, update) = world.engine.take_last_good_updates().pop_first().unwrap();
        let stored: Vec<_> =
            update.generations.iter().map(rollcall::sources::ads::KeptGeneration::to_past).collect();
        let outline = HashMap::from([(uid.clone(), update.generations.iter().map(Into::into).collect())]);

        world.crash();
        world.engine.ads_mut().require_confirmation();
        world.put_invalid("x");
        world.connect(proxy);
        world.run();
        assert_eq!(world.engine.missed(&outline), [&*uid]);
        world.engine.recall_missed(&uid, stored);
        assert!(world.engine.missed(&outline).is_empty());
        assert!(world.engine.finish_check(&world.engine.start_check(world.now), &HashMap::from([(uid, 2)])));
        world.pass(2 * SECOND);
        let new = world.join("new", protocol);
        assert!(world.runs(proxy, &cluster("c", 1)) && world.runs(new, &cluster("c", 1)));
    }
}
