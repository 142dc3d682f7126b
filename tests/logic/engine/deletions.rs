//! What is known of a name that no object has.

use rollcall::{engine::deletions::Absence, model::resource::Protocol::Delta};

use crate::{engine::world::*, support::config::*};

fn absence(world: &World, object: &str) -> Option<Absence> {
    world.engine.find(&name(object)).is_none().then(|| world.engine.absence(&name(object), world.now))
}

fn restart(world: &mut World) {
    let (stored, census) = (world.engine.stored_deletions(world.now), world.engine.census(0));
    world.crash();
    world.engine.await_stored_deletions();
    assert_eq!(absence(world, "x"), Some(Absence::Loading));
    world.engine.recall_deletions(stored, world.now);
    world.engine.ledger_mut().expect_proxies(census, world.now);
    world.engine.set_configs_loaded();
    world.settle();
}

fn served() -> (World, usize) {
    let mut world = World::new();
    let proxy = world.join("a", Delta);
    world.put("x", &[cluster("c", 1)]);
    world.pass(2 * SECOND);
    (world, proxy)
}

#[test]
fn a_finished_deletion_is_known_for_an_hour_across_a_restart_and_a_typo_never_is() {
    let (mut world, _) = served();
    world.delete("x");
    world.pass(3000 * SECOND);
    restart(&mut world);
    assert_eq!(
        [absence(&world, "x"), absence(&world, "y")],
        [Some(Absence::Deleted), Some(Absence::NeverSeen)]
    );
    world.pass(601 * SECOND);
    assert_eq!(absence(&world, "x"), Some(Absence::NeverSeen));
    assert!(world.engine.stored_deletions(world.now).is_empty());
}

#[test]
fn an_unfinished_one_is_followed_again_though_none_of_its_content_was_stored() {
    let (mut world, proxy) = served();
    world.stall(proxy, true);
    world.delete("x");
    restart(&mut world);
    world.connect(proxy);
    world.pass(5 * SECOND);
    assert!(absence(&world, "x").is_none() && world.runs(proxy, &cluster("c", 1)));
    world.stall(proxy, false);
    world.pass(30 * SECOND);
    assert!(absence(&world, "x") == Some(Absence::Deleted) && !world.runs(proxy, &cluster("c", 1)));
}

#[test]
fn the_deletion_of_an_earlier_object_does_not_pass_for_that_of_the_next_with_its_name() {
    for is_held in [false, true] {
        let (mut world, proxy) = served();
        world.stall(proxy, is_held);
        world.delete("x");
        world.run();
        world.put("x", &[cluster("d", 1)]);
        world.stall(proxy, false);
        // It is deleted while no server runs.
        restart(&mut world);
        assert_eq!(absence(&world, "x"), Some(Absence::NeverSeen));
    }
}
