//! Who counts, and when.

use std::time::Duration;

use rollcall::{
    engine::deletions::Absence,
    model::resource::Protocol::{Delta, StateOfTheWorld},
    rollout::{
        goal::{Goal, Step, Waiter},
        ledger::RolloutEvent,
    },
    server::metrics::Metrics,
    sim::Fault,
};

use crate::{engine::world::*, support::config::*};

fn judge(world: &mut World, goal: Goal, object: &str) -> Step {
    Waiter::new(goal).judge(world.view(object).as_ref())
}

fn gauge(world: &mut World, series: &str) -> Option<String> {
    world.view("any");
    let text = Metrics::default().render(&world.engine, &[rollcall::model::source::Source::Ads], world.now);
    text.lines().find_map(|line| Some(line.strip_prefix(series)?.rsplit_once(' ')?.1.to_owned()))
}

#[test]
fn an_envoy_that_subscribes_to_four_types_counts_once() {
    for protocol in BOTH {
        let mut world = World::new();
        world.put("x", &[listener("l", 80, "r"), routes("r", "c"), eds_cluster("c", 1), endpoints("c", 1)]);
        let envoy = world.join("a", protocol);
        assert_eq!(world.peers[envoy].proxy.all_running().count(), 4);
        assert_eq!(world.verdict("x"), "1 UpToDate: 1/1 proxies up to date.");
    }
}

#[test]
fn a_starting_envoy_is_not_up_to_date_before_it_has_asked_for_listeners() {
    let mut world = World::new();
    let all = [listener("l", 80, "r"), routes("r", "c"), cluster("c", 1)];
    world.put("x", &all);
    let envoy = world.add("a", Delta, &[]);
    world.connect(envoy);
    while world.step() {
        assert!(
            !world.verdict("x").contains("UpToDate")
                || all.iter().all(|resource| world.runs(envoy, resource))
        );
    }
    world.expect("x", "1 UpToDate");
}

#[test]
fn only_proxies_that_use_an_object_count_for_it() {
    let mut world = World::new();
    world.put_for("used", &[("app", "web")], &[cluster("c", 1)]);
    world.put_for("unused", &[("app", "typo")], &[cluster("d", 1)]);
    world.put("unreferenced", &[endpoints("nobodys", 1)]);
    world.put("shop/elsewhere", &[cluster("e", 1)]);
    world.put("rollcall-system/everywhere", &[cluster("f", 1)]);
    for n in 0..100 {
        world.join_as(&format!("p{n}"), Delta, &[("app", if n < 2 { "web" } else { "db" })]);
    }
    world.join_as("other/p0", Delta, &[("app", "web")]);
    assert_eq!(world.verdict("used"), "1 UpToDate: 2/2 proxies up to date.");
    world.pass(2 * SECOND);
    for (object, cause) in [
        ("unused", "The selector matches no proxy that asks for its resources."),
        ("unreferenced", "None of the proxies that it selects asks for its resources."),
        ("shop/elsewhere", "No proxy of namespace shop is connected."),
    ] {
        assert_eq!(world.verdict(object), format!("1 NoProxies: 0/0 proxies up to date. {cause}"));
    }
    world.expect("rollcall-system/everywhere", "1 UpToDate: 101/101");
    assert!(matches!(judge(&mut world, Goal::default(), "unused"), Step::Waiting(_)));
    assert!(matches!(
        judge(&mut world, Goal { allow_empty: true, ..Goal::default() }, "unused"),
        Step::Done(_)
    ));
}

#[test]
fn the_last_of_a_hundred_is_named_and_counts_until_it_has_left() {
    let mut world = World::new();
    let laggard = (0..100).map(|n| world.join(&format!("p{n}"), Delta)).last().unwrap();
    world.stall(laggard, true);
    world.put("x", &[cluster("c", 1)]);
    world.pass(29 * SECOND);
    assert_eq!(world.verdict("x"), "1 Propagating: 99/100 proxies up to date.");
    world.pass(SECOND);
    assert_eq!(world.verdict("x"), "1 Propagating: 99/100 proxies up to date. Waiting for default/p99.");
    assert!(matches!(judge(&mut world, Goal { threshold: 0.99, ..Goal::default() }, "x"), Step::Done(_)));
    assert!(matches!(judge(&mut world, Goal { threshold: 0.991, ..Goal::default() }, "x"), Step::Waiting(_)));

    world.disconnect(laggard);
    world.pass(9 * SECOND);
    world.expect("x", "1 Propagating: 99/100");
    world.pass(SECOND);
    assert_eq!(world.verdict("x"), "1 UpToDate: 99/99 proxies up to date.");
}

#[test]
fn scaling_up_and_reconnecting_never_turn_true_to_false() {
    let mut world = World::new();
    let first = world.join("a", Delta);
    world.join("b", StateOfTheWorld);
    world.put("x", &[listener("l", 80, "r"), routes("r", "c"), eds_cluster("c", 1), endpoints("c", 1)]);
    world.run();
    let since = |world: &mut World| world.view("x").unwrap().conditions[1]["lastTransitionTime"].clone();
    let converged = since(&mut world);
    world.pass(60 * SECOND);

    let third = world.add("c", Delta, &[]);
    world.disconnect(first);
    for peer in [third, first] {
        world.connect(peer);
        while world.step() {
            world.expect("x", "1 UpToDate");
        }
    }
    world.pass(60 * SECOND);
    world.expect("x", "1 UpToDate: 3/3");
    assert_eq!(since(&mut world), converged);
}

#[test]
fn a_newcomer_turns_true_to_false_by_refusing_or_by_taking_too_long() {
    let mut world = World::new();
    world.put("x", &[cluster("c", 1)]);
    world.join("a", Delta);
    let slow = world.add("slow", Delta, &[]);
    world.stall(slow, true);
    world.connect(slow);
    world.pass(29 * SECOND);
    world.expect("x", "1 UpToDate: 1/1");
    world.pass(SECOND);
    world.expect("x", "1 Propagating: 1/2 proxies up to date. Waiting for default/slow.");
    world.stall(slow, false);
    world.expect("x", "1 UpToDate: 2/2");

    let picky = world.add("picky", Delta, &[]);
    world.refuse(picky, &[cluster("c", 1)], Fault::Named("no".into()));
    world.connect(picky);
    world.run();
    world.expect("x", "1 Rejected: 2/3 proxies up to date. Rejected by default/picky: Error adding/updating cluster(s) c: no");
}

#[test]
fn a_proxy_with_overlapping_streams_counts_once_and_needs_both() {
    let mut world = World::new();
    let (old, _new) = (world.join("a", Delta), world.join("a", StateOfTheWorld));
    world.stall(old, true);
    world.put("x", &[cluster("c", 1)]);
    world.run();
    world.expect("x", "1 Propagating: 0/1");
    assert_eq!(gauge(&mut world, "rollcall_proxies").unwrap(), "1");
    // It may have been another proxy's.
    world.disconnect(old);
    world.pass(9 * SECOND);
    world.expect("x", "1 Propagating: 0/1");
    world.pass(SECOND);
    world.expect("x", "1 UpToDate: 1/1");
}

#[test]
fn a_proxy_between_streams_counts_for_an_object_that_is_new() {
    let mut world = World::new();
    world.join("a", Delta);
    let moving = world.join("b", Delta);
    world.disconnect(moving);
    world.put("x", &[cluster("c", 1)]);
    world.pass(5 * SECOND);
    world.expect("x", "1 Propagating: 1/2");
    world.connect(moving);
    world.run();
    world.expect("x", "1 UpToDate: 2/2");
}

#[test]
fn a_silent_proxy_raises_the_oldest_pending_gauge_until_it_answers() {
    let mut world = World::new();
    let silent = world.join("a", Delta);
    world.stall(silent, true);
    world.put("x", &[cluster("c", 1)]);
    for age in ["20", "40"] {
        world.pass(20 * SECOND);
        assert_eq!(gauge(&mut world, "rollcall_oldest_pending_seconds").unwrap(), age);
    }
    let unconverged = r#"rollcall_unconverged_proxies{kind="XdsConfig",namespace="default",name="x"}"#;
    assert_eq!(gauge(&mut world, unconverged).unwrap(), "1");
    world.stall(silent, false);
    assert_eq!(gauge(&mut world, "rollcall_oldest_pending_seconds").unwrap(), "0");
    assert_eq!(gauge(&mut world, unconverged), None);
}

#[test]
fn an_object_deleted_in_flight_is_gone_only_when_the_proxy_has_dropped_it() {
    for protocol in BOTH {
        let mut world = World::new();
        world.join("a", protocol);
        let slow = world.join("b", protocol);
        world.stall(slow, true);
        world.put("x", &[cluster("c", 1)]);
        world.run();
        world.delete("x");
        world.run();
        let deletion = Goal { deletion: true, ..Goal::default() };
        assert!(matches!(judge(&mut world, deletion, "x"), Step::Waiting(_)));
        world.peers[slow].stalled = false;
        while world.step() {
            assert!(world.view("x").is_some() || !world.runs(slow, &cluster("c", 1)));
        }
        assert_eq!((world.view("x"), world.engine.absence(&name("x"), world.now)), (None, Absence::Deleted));
    }
}

#[test]
fn a_wait_for_a_generation_in_a_burst_ends_with_the_one_that_replaced_it() {
    let mut world = World::new();
    let slow = world.join("a", StateOfTheWorld);
    (1..=4).for_each(|version| world.put("x", &[cluster("c", version)]));
    world.run();
    world.stall(slow, true);
    world.put("x", &[cluster("c", 5)]);
    world.put("x", &[cluster("c", 6)]);
    let mut waiter = Waiter::new(Goal::default());
    assert!(matches!(waiter.judge(world.view("x").as_ref()), Step::Waiting(_)));
    world.put("x", &[cluster("c", 7)]);

    world.deliver_response(slow);
    world.run();
    assert!(world.runs(slow, &cluster("c", 5)));
    assert!(matches!(waiter.judge(world.view("x").as_ref()), Step::Waiting(_)));
    assert_eq!(world.peers[slow].inbox.len(), 1, "it skips generation 6");
    world.stall(slow, false);
    assert_eq!(
        waiter.judge(world.view("x").as_ref()),
        Step::Done("Generation 7 replaced 6. 1/1 proxies up to date.".into())
    );
}

#[test]
fn an_edit_that_changes_no_bytes_is_true_at_once() {
    let mut world = World::new();
    world.put("x", &[cluster("c", 1)]);
    let envoy = world.join("a", Delta);
    world.stall(envoy, true);
    world.put("x", &[with(cluster("c", 1), "connect_timeout", "1.000s")]);
    world.expect("x", "2 UpToDate: 1/1");
    assert!(world.peers[envoy].inbox.is_empty());
}

#[test]
fn a_narrowed_selector_is_done_when_the_dropped_proxy_has_acked_the_removal() {
    for protocol in BOTH {
        let mut world = World::new();
        world.put("x", &[cluster("c", 1)]);
        world.join_as("a", protocol, &[("keep", "yes")]);
        let dropped = world.join("b", protocol);
        world.stall(dropped, true);
        world.put_for("x", &[("keep", "yes")], &[cluster("c", 1)]);
        world.run();
        world.expect("x", "2 Propagating: 1/2");
        world.stall(dropped, false);
        world.expect("x", "2 UpToDate: 1/1");
        assert!(!world.runs(dropped, &cluster("c", 1)));
    }
}

#[test]
fn acks_and_convergence_are_timed_once_from_the_edit() {
    let mut world = World::new();
    let peers = [world.join("a", Delta), world.join("b", Delta)];
    world.pass(60 * SECOND);
    for peer in peers {
        world.stall(peer, true);
    }
    world.put("x", &[cluster("c", 1)]);
    for (peer, after) in peers.into_iter().zip([SECOND, 3 * SECOND]) {
        world.pass(after);
        world.stall(peer, false);
        world.disconnect(peer);
        world.connect(peer);
        world.run();
    }
    world.pass(60 * SECOND);
    let notices: Vec<_> = world.events.iter().map(|object_event| object_event.event.clone()).collect();
    assert_eq!(notices, [RolloutEvent::Converged { after: 4 * SECOND }]);
    let acks: Vec<_> = world.engine.take_acks().iter().map(|acks| (acks.after, acks.count)).collect();
    assert_eq!(acks, [(SECOND, 1), (4 * SECOND, 1)]);
}

#[test]
fn a_proxy_counts_for_as_long_as_its_new_stream_waits_to_start() {
    for protocol in BOTH {
        let mut world = World::new();
        world.put("x", &[cluster("c", 1)]);
        let [_, waiting] = ["prompt", "waiting"].map(|id| world.join(id, protocol));
        world.pass(60 * SECOND);
        world.disconnect(waiting);
        world.open(waiting);
        world.put("x", &[cluster("c", 2)]);
        world.pass(120 * SECOND);
        world.expect("x", "2 Propagating: 1/2");

        world.peers[waiting].outbox = world.peers[waiting].proxy.connect().into();
        world.pass(2 * SECOND);
        world.expect("x", "2 UpToDate: 2/2");
    }
}

#[test]
fn after_a_start_no_count_is_published_until_the_proxies_are_back_or_patience_ends() {
    for (old, new, wait) in [(2, 0, SECOND), (1, 0, 30 * SECOND), (1, 1, 10 * SECOND)] {
        let (mut world, returning) = (World::new(), old + new);
        world.put("x", &[cluster("c", 1)]);
        let before = ["p0", "p1"].map(|id| world.join(id, Delta));
        world.crash();
        world.objects.clear();
        world.engine.ledger_mut().expect_proxies(2, world.now);
        world.put("x", &[cluster("c", 1)]);
        for peer in &before[..old] {
            world.connect(*peer);
        }
        // A new pod makes up the number only once the old proxy has had time to come back.
        for _ in 0..new {
            world.join("new", Delta);
        }
        world.pass(wait.saturating_sub(Duration::from_millis(1)));
        world.expect("x", "1 Settling");
        assert_eq!(world.view("x").unwrap().progress, None);
        world.pass(Duration::from_millis(1));
        world.expect("x", &format!("1 UpToDate: {returning}/{returning}"));
    }
}

#[test]
fn nothing_is_left_of_departed_proxies_and_deleted_objects() {
    let mut world = World::new();
    world.put("x", &[cluster("c", 1)]);
    let flapping = world.join("a", Delta);
    for _ in 0..2000 {
        world.disconnect(flapping);
        world.connect(flapping);
    }
    world.disconnect(flapping);
    world.delete("x");
    world.pass(10 * SECOND);
    assert_eq!((world.engine.records().count(), world.engine.ledger().census()), (0, Some(0)));
    // The cluster's content stays this long, in case the proxy returns.
    world.pass(DRAIN_TIME);
    assert_eq!(world.engine.deadline(), None);
}

#[test]
fn a_proxy_that_leaves_just_as_one_of_its_timers_falls_due_keeps_its_place() {
    let mut world = World::new();
    let leaver = world.join("a", BOTH[0]);
    world.join("b", BOTH[0]);
    world.now += SECOND;
    world.disconnect(leaver);
    world.put("x", &[cluster("c", 1)]);
    world.run();
    world.expect("x", "1 Propagating: 1/2");
}
