//! The ledger by proxy.

use std::time::Duration;

use rollcall::{
    model::resource::Protocol::{Delta, StateOfTheWorld},
    rollout::ledger::{
        UnknownReason,
        fleet::FleetSnapshot,
        query::{State, Summary},
    },
};

use crate::{engine::world::*, support::config::*};

/// Each proxy with its pending, blocked and rejected objects. The list and the proxy's own view, which are
/// worked out in different ways, must agree.
fn roll(world: &World) -> Vec<String> {
    let roll = FleetSnapshot::new(world.engine.ledger().snapshot());
    let line = |summary: &Summary| {
        assert_eq!(*summary, world.engine.ledger().holdings(&summary.id).unwrap().0);
        let state = summary.state;
        let gone = if summary.connected { "" } else { " gone" };
        format!("{} {state:?} {}/{}/{}{gone}", summary.id, summary.pending, summary.blocked, summary.rejected)
    };
    let mut lines: Vec<_> = roll.summaries(&roll.members().collect::<Vec<_>>()).iter().map(line).collect();
    lines.sort();
    lines
}

#[test]
fn a_proxy_is_as_bad_as_its_worst_object_and_keeps_its_place_when_it_leaves() {
    let mut world = World::new();
    world.put("x", &[cluster("c", 1)]);
    world.put_invalid("nobody-lacks-this");
    let (quick, slow) = (world.join("quick", Delta), world.join("slow", StateOfTheWorld));
    assert_eq!(roll(&world), ["default/quick UpToDate 0/0/0", "default/slow UpToDate 0/0/0"]);

    world.stall(slow, true);
    world.put("y", &[refused_cluster("d")]);
    world.put("z", &[cluster("c", 2)]);
    world.run();
    world.disconnect(quick);
    assert_eq!(roll(&world), ["default/quick Rejected 0/1/1 gone", "default/slow Blocked 1/1/0"]);
    world.pass(Duration::from_secs(11));
    assert_eq!(roll(&world).len(), 1);
}

#[test]
fn a_newcomer_that_the_count_leaves_out_still_lacks_the_object() {
    let mut world = World::new();
    world.put("x", &[cluster("c", 1)]);
    world.join("old", Delta);
    let new = world.add("new", Delta, &[]);
    world.connect(new);
    world.deliver_request(new);
    world.expect("x", "1 UpToDate: 1/1");
    assert_eq!(roll(&world), ["default/new Pending 1/0/0", "default/old UpToDate 0/0/0"]);
}

#[test]
fn no_proxy_is_up_to_date_on_an_object_that_its_source_doubts() {
    let mut world = World::new();
    world.put("x", &[cluster("c", 1)]);
    world.join("a", Delta);
    let id = world.engine.find(&name("x")).unwrap();
    world.engine.ledger_mut().set_unknown(id, Some(UnknownReason::SourceUnavailable("silent".into())));
    assert_eq!(
        (roll(&world), world.engine.ledger().unsettled()),
        (vec!["default/a Unknown 0/0/0".to_owned()], 1)
    );

    world.engine.ledger_mut().freeze(id, 1);
    assert_eq!(world.engine.ledger().holdings("default/a").unwrap().1[0].state, State::UpToDate);
}
