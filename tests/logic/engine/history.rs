//! The rollout curves that the live page draws.

use std::time::Duration;

use rollcall::{
    engine::history::Curve,
    model::{generation::Content, resource::Protocol::Delta},
    sources::ads::{Marks, Past},
};

use crate::{engine::world::*, support::config::*};

const SECOND: Duration = Duration::from_secs(1);

fn curves(world: &mut World) -> Vec<Curve> {
    world.view("x");
    let id = world.engine.find(&name("x")).unwrap();
    world.engine.record(id).unwrap().curves(world.now)
}

/// Such as `0s 0/2, 1s 1/2`.
fn steps(curve: &Curve) -> String {
    let steps = curve.points.iter().map(|point| format!("{:.0}s {}", point.seconds, point.progress));
    steps.collect::<Vec<_>>().join(", ")
}

/// Each of them stalls on an edit, and answers when its time has come.
fn roll_out(world: &mut World, peers: &[usize], gap: impl Fn(usize) -> Duration) {
    for peer in peers {
        world.stall(*peer, true);
    }
    world.put("x", &[cluster("c", 2)]);
    for peer in peers {
        curves(world);
        world.pass(gap(*peer));
        world.stall(*peer, false);
        world.run();
    }
}

#[test]
fn a_curve_has_a_step_for_each_ack_and_ends_at_convergence() {
    let mut world = World::new();
    world.put("x", &[cluster("c", 1)]);
    let peers = [world.join("a", Delta), world.join("b", Delta)];
    curves(&mut world);
    roll_out(&mut world, &peers, |peer| if peer == peers[0] { SECOND } else { 3 * SECOND });
    let converged = curves(&mut world).remove(0);
    assert_eq!((converged.generation, converged.reason), (2, "UpToDate"));
    assert_eq!(steps(&converged), "0s 0/2, 1s 1/2, 4s 2/2");

    world.pass(60 * SECOND);
    world.join("late", Delta);
    assert_eq!(curves(&mut world)[0], converged);
}

#[test]
fn history_is_bounded_and_a_long_curve_keeps_its_shape() {
    let mut world = World::new();
    for version in 10..20 {
        world.put("x", &[cluster("c", version)]);
        curves(&mut world);
    }
    let peers: Vec<_> = (0..150).map(|number| world.join(&format!("p{number}"), Delta)).collect();
    roll_out(&mut world, &peers, |peer| if peer == peers[100] { 20 * SECOND } else { SECOND / 1000 });
    let curves = curves(&mut world);
    assert_eq!(curves.iter().map(|curve| curve.generation).collect::<Vec<_>>(), [11, 10, 9, 8, 7]);
    let steps = steps(&curves[0]);
    assert_eq!(curves[0].points.len(), 64);
    assert!(
        steps.starts_with("0s 0/150") && steps.contains("0s 100/150, 20s") && steps.ends_with("20s 150/150"),
        "{steps}"
    );
}

#[test]
fn a_restart_draws_no_curve_for_a_rollout_that_it_did_not_see() {
    let mut world = World::new();
    let content =
        Content { generation: 1, resources: vec![compiled(&cluster("c", 1))], ..Content::default() };
    let (meta, past) = (
        world.next_meta("x"),
        Past { generations: vec![(content.clone(), Marks::CONVERGED)], unknown: false },
    );
    world.engine.put_config(meta, content.into(), past, world.now);
    world.settle();
    curves(&mut world);
    world.join("a", Delta);
    world.expect("x", "1 UpToDate");
    let curve = curves(&mut world).remove(0);
    assert_eq!((curve.reason, steps(&curve)), ("UpToDate", String::new()));
}
