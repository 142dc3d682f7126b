//! A bad edit hurts nobody, and the right object is blamed for it.

use rollcall::{
    model::resource::{
        Protocol::{Delta, StateOfTheWorld},
        ResourceType::Cluster,
    },
    rollout::goal::{Goal, Step, Waiter},
    sim::Fault,
};

use crate::{engine::world::*, support::config::*};

fn no() -> Fault {
    Fault::Named("no".into())
}

#[test]
fn a_refused_generation_is_reported_kept_from_new_pods_and_cleared_by_the_next() {
    for protocol in BOTH {
        let mut world = World::new();
        world.put("x", &[cluster("c", 1), cluster("d", 1)]);
        let old = world.join("a", protocol);
        world.put("x", &[refused_cluster("c"), cluster("d", 2)]);
        world.run();
        world.expect("x", "2 Rejected: 0/1 proxies up to date. Rejected by default/a: Error adding/updating cluster(s) c: lb_policy");
        let new = world.join("b", protocol);
        for envoy in [old, new] {
            assert!(world.runs(envoy, &cluster("c", 1)) && world.runs(envoy, &cluster("d", 1)));
        }
        world.expect("x", "2 Rejected: 0/2");
        world.put("x", &[cluster("c", 3)]);
        world.run();
        assert_eq!(world.verdict("x"), "3 UpToDate: 2/2 proxies up to date.");
    }
}

#[test]
fn of_two_edits_in_one_response_the_bad_one_is_blamed_whether_or_not_it_is_named() {
    let faults = [no(), Fault::Unnamed("Proto constraint validation failed".into())];
    for (protocol, fault) in
        BOTH.into_iter().flat_map(|protocol| faults.clone().map(|fault| (protocol, fault)))
    {
        for (bad, good) in [("x", "y"), ("y", "x")] {
            let mut world = World::new();
            for name in ["w", "x", "y", "z"] {
                world.put(name, &[cluster(name, 1)]);
            }
            let envoy = world.join("a", protocol);
            world.refuse(envoy, &[cluster(bad, 2)], fault.clone());
            // While the first is unanswered, the other two gather in one response.
            for name in ["w", "x", "y"] {
                world.put(name, &[cluster(name, 2)]);
            }
            while world.step() {
                world.expect("z", "1 UpToDate");
                assert!(!world.verdict(good).contains("Rejected"));
            }
            world.expect(bad, "2 Rejected");
            world.expect(good, "2 UpToDate");
            assert!(world.runs(envoy, &cluster(bad, 1)) && world.runs(envoy, &cluster(good, 2)));
        }
    }
}

#[test]
fn a_nack_ends_a_wait_at_once_unless_the_threshold_is_still_in_reach() {
    let mut world = World::new();
    let peers = ["a", "b", "c", "d"].map(|id| world.join(id, Delta));
    world.refuse(peers[0], &[cluster("c", 1)], no());
    world.stall(peers[1], true);
    world.put("x", &[cluster("c", 1)]);
    world.run();
    let judge = |world: &mut World, threshold| {
        Waiter::new(Goal { threshold, ..Goal::default() }).judge(world.view("x").as_ref())
    };
    let text = "2/4 proxies up to date. Rejected by default/a: Error adding/updating cluster(s) c: no";
    assert_eq!(judge(&mut world, 1.0), Step::Failed(text.into()));
    assert_eq!(judge(&mut world, 0.8), Step::Failed(text.into()));
    assert_eq!(judge(&mut world, 0.75), Step::Waiting(text.into()));
    world.stall(peers[1], false);
    assert!(matches!(judge(&mut world, 0.75), Step::Done(_)));
}

#[test]
fn refused_content_is_tried_again_with_backoff_and_stays_rejected_meanwhile() {
    let mut world = World::new();
    world.put("x", &[cluster("c", 1)]);
    let envoy = world.join("a", Delta);
    world.refuse(envoy, &[cluster("c", 2)], no());
    world.put("x", &[cluster("c", 2)]);
    world.run();
    let body = compiled(&cluster("c", 2)).body;
    let tries = |world: &World| {
        world.peers[envoy]
            .received
            .iter()
            .filter(|update| update.resources.iter().any(|(_, sent)| *sent == body))
            .count()
    };
    for (earlier, gap) in (1..).zip([10, 20, 40, 80, 160, 300, 300]) {
        world.pass((gap - 1) * SECOND);
        assert_eq!(tries(&world), earlier);
        world.stall(envoy, true);
        world.pass(SECOND);
        assert_eq!(tries(&world), earlier + 1);
        world.expect("x", "2 Rejected");
        world.stall(envoy, false);
    }
    world.refuse(envoy, &[], no());
    world.pass(300 * SECOND);
    world.expect("x", "2 UpToDate");
}

#[test]
fn refused_content_is_tried_again_at_once_when_what_it_depends_on_changes() {
    let mut world = World::new();
    world.put("squatter", &[listener("old", 80, "r")]);
    world.put("table", &[reply("r", "hello")]);
    world.join("a", StateOfTheWorld);
    world.put("x", &[listener("new", 80, "r")]);
    world.run();
    world.expect("x", "1 Rejected");
    world.delete("squatter");
    world.run();
    world.expect("x", "1 UpToDate");
}

#[test]
fn a_client_that_refuses_everything_causes_no_storm() {
    for protocol in BOTH {
        let mut world = World::new();
        world.put("x", &[cluster("x", 1)]);
        world.put("y", &[cluster("y", 1)]);
        let client = world.script("a", protocol);
        world.send(client, subscribe(Cluster, &[]));
        for _ in 0..600 {
            for _ in 0..20 {
                let Some(update) = world.peers[client].inbox.pop_front() else { break };
                world.send(client, nack(&update, &[], "never"));
            }
            world.pass(SECOND);
        }
        assert!(
            world.peers[client].received.len() < 60,
            "{} responses in ten minutes",
            world.peers[client].received.len()
        );
        world.expect("x", "1 Rejected");
        world.expect("y", "1 Rejected");
    }
}

#[test]
fn an_object_that_needs_a_refused_cluster_is_blocked_at_its_last_good_generation() {
    for protocol in BOTH {
        let mut world = World::new();
        world.put("front", &[listener("l", 80, "r"), routes("r", "c1"), cluster("c1", 1)]);
        let old = world.join("a", protocol);
        world.put("back", &[refused_cluster("c2")]);
        world.put("front", &[listener("l", 80, "r"), routes("r", "c2")]);
        let new = world.join("b", protocol);
        world.pass(60 * SECOND);
        world.expect(
            "front",
            r#"2 Blocked: 0/2 proxies up to date. It needs Cluster "c2", which is held up because"#,
        );
        assert!(world.serves(old) && world.serves(new));
        world.put("back", &[cluster("c2", 1)]);
        world.run();
        world.expect("front", "2 UpToDate: 2/2");
    }
}

#[test]
fn a_nack_of_an_overtaken_generation_is_not_held_against_the_next() {
    let mut world = World::new();
    world.join("a", Delta);
    world.put("x", &[refused_cluster("c")]);
    world.put("x", &[cluster("c", 2)]);
    while world.step() {
        assert!(!world.verdict("x").contains("Rejected"));
    }
    world.expect("x", "2 UpToDate");
}

#[test]
fn an_invalid_generation_gives_way_to_the_last_accepted_one_or_else_the_last_unrefused() {
    let mut world = World::new();
    world.put_invalid("never");
    world.put("untried", &[cluster("u", 1)]);
    world.put("untried", &[cluster("u", 2)]);
    world.put_invalid("untried");
    world.put("x", &[cluster("c", 1)]);
    let (quick, slow) = (world.join("a", Delta), world.join("b", Delta));
    world.stall(slow, true);
    world.put("x", &[cluster("c", 2)]);
    world.run();
    world.put_invalid("x");
    world.stall(slow, false);

    let invalid = |generation, rest| {
        format!(
            "{generation} Invalid: 0/2 proxies up to date. Generation {generation} is invalid and is not served; {rest} is."
        )
    };
    assert_eq!(world.verdict("x"), invalid(3, "generation 2"));
    assert_eq!(world.verdict("untried"), invalid(3, "generation 2"));
    assert_eq!(world.verdict("never"), invalid(1, "no earlier one"));
    assert!(world.runs(quick, &cluster("c", 2)) && world.runs(quick, &cluster("u", 2)));
}

#[test]
fn proxies_keep_a_generation_that_only_others_refused_when_the_next_is_bad_too() {
    let mut world = World::new();
    let (easy, picky) = (world.join("a", StateOfTheWorld), world.join("b", StateOfTheWorld));
    world.refuse(picky, &[cluster("c", 1)], no());
    world.put("x", &[cluster("c", 1)]);
    world.run();
    world.put("x", &[refused_cluster("c")]);
    world.run();
    assert!(world.runs(easy, &cluster("c", 1)));
}

#[test]
fn a_returning_proxy_that_refuses_the_last_good_generation_keeps_what_it_has() {
    for protocol in BOTH {
        let mut world = World::new();
        world.put("x", &[cluster("c", 1)]);
        world.join("a", protocol);
        let away = world.join("b", protocol);
        world.disconnect(away);
        world.put("x", &[cluster("c", 2)]);
        world.pass(60 * SECOND);
        world.refuse(away, &[cluster("c", 2)], no());
        world.connect(away);
        world.pass(60 * SECOND);
        world.expect("x", "2 Rejected: 1/2");
        assert!(world.runs(away, &cluster("c", 1)));
    }
}

#[test]
fn a_cluster_of_unknown_origin_that_cannot_be_removed_blocks_rather_than_propagates() {
    let mut world = World::new();
    world.put("y", &[cluster("old", 1)]);
    let envoy = world.join("a", Delta);
    world.crash();
    world.objects.clear();
    world.put("y", &[]);
    world.put("y", &[cluster("new", 1)]);
    world.put("x", &[cluster("old", 2), listener("l", 80, "missing")]);
    world.refuse(envoy, &[cluster("old", 2)], Fault::Unnamed("no".into()));
    world.connect(envoy);
    world.deliver_request(envoy);
    world.put("x", &[listener("l", 80, "missing")]);
    world.pass(60 * SECOND);
    world.expect("x", "2 Blocked");
    world.expect("y", "2 Blocked");
    assert!(world.verdict("y").contains(r#"came with Cluster "old""#));

    world.put("x", &[]);
    world.pass(SECOND);
    world.expect("y", "2 UpToDate: 1/1");
}
