//! A restored etcd takes generations back, and uses their numbers again.

use rollcall::{
    model::resource::{Digest, Protocol::Delta},
    sim::Fault,
};
use serde_json::{Value, json};

use crate::{engine::world::*, support::config::*};

fn restore(world: &mut World, generation: i64, resources: &[Value]) {
    world.objects.get_mut(&name("x")).unwrap().generation = generation - 1;
    world.put("x", resources);
}

fn at_generation_3() -> (World, usize) {
    let mut world = World::new();
    let proxy = world.join("a", Delta);
    for version in 1..=3 {
        world.put("x", &[cluster("c", version)]);
        world.pass(2 * SECOND);
    }
    world.expect("x", "3 UpToDate");
    world.engine.take_last_good_updates();
    (world, proxy)
}

#[test]
fn a_number_that_is_used_again_is_true_only_once_proxies_have_its_new_content_and_that_is_stored() {
    for generation in [2, 3] {
        let (mut world, proxy) = at_generation_3();
        world.stall(proxy, true);
        restore(&mut world, generation, &[cluster("c", 9)]);
        assert_eq!(world.verdict("x"), format!("{generation} Propagating: 0/1 proxies up to date."));
        world.stall(proxy, false);
        world.expect("x", &format!("{generation} UpToDate"));
        let stored = world.engine.take_last_good_updates().pop_first().unwrap().1.generations.pop().unwrap();
        let expected = (generation, Digest::of_json(&json!([[], [cluster("c", 9)]])));
        assert_eq!((stored.revision.identity(), stored.marks.converged), (expected, true));

        world.put_invalid("x");
        world.run();
        assert!(world.runs(proxy, &cluster("c", 9)));
    }
}

#[test]
fn the_rejection_of_lost_content_is_not_held_against_what_has_its_number_now() {
    let (mut world, proxy) = at_generation_3();
    world.refuse(proxy, &[cluster("c", 4)], Fault::Named("no".into()));
    world.put("x", &[cluster("c", 4)]);
    world.run();
    world.expect("x", "4 Rejected");
    restore(&mut world, 4, &[cluster("c", 5)]);
    world.run();
    world.expect("x", "4 UpToDate");
}

#[test]
fn an_object_whose_deletion_is_lost_is_served_again() {
    let (mut world, proxy) = at_generation_3();
    let backup = world.objects.clone();
    world.stall(proxy, true);
    world.delete("x");
    world.objects = backup;
    restore(&mut world, 3, &[cluster("c", 3)]);
    world.expect("x", "3 Propagating");
    world.stall(proxy, false);
    world.expect("x", "3 UpToDate");
    assert!(world.runs(proxy, &cluster("c", 3)) && world.engine.stored_deletions(world.now).is_empty());
}

#[test]
fn after_an_outage_that_ends_at_a_later_generation_no_earlier_number_counts_as_reached() {
    let (mut world, proxy) = at_generation_3();
    world.stall(proxy, true);
    world.engine.start_listing(name("x").kind);
    restore(&mut world, 4, &[cluster("c", 9)]);
    world.run();
    assert_eq!(world.verdict("x"), "4 Propagating: 0/1 proxies up to date.");
}
