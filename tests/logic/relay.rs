//! The relay's state machine, between a model of Envoy Gateway and models of Envoy.

mod connections;
mod controller;
mod envoy;
mod taps;
mod world;

use self::world::{Flaw, World};

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("RELAY_SEEDS").map_or(200, |seeds| seeds.parse().unwrap())
}

#[test]
fn no_stream_passes_a_check_early_and_every_stream_passes_in_the_end() {
    let mut passes = 0;
    for seed in seeds() {
        passes += World::new(seed, None).run().unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
    }
    println!("{passes} checks were passed");
    assert!(passes > 3 * seeds().end, "the runs are too tame: {passes} checks were passed");
}

#[test]
fn the_model_catches_a_control_plane_that_breaks_either_assumption() {
    for flaw in [Flaw::ListsAhead, Flaw::AnswersProbesFirst] {
        let is_early = |seed| World::new(seed, Some(flaw)).run().is_err_and(|fault| fault.contains("early"));
        assert!((0..1000).any(is_early), "{flaw:?} went unnoticed");
    }
}
