//! Feeds mutants of valid input to everything that rollcall parses, and on into the code that acts on it.
//!
//! `FUZZ_TIME=5m` gives each test that long, and `FUZZ_SEED` is the first seed. A failure names its own.

#[allow(dead_code, reason = "the comparison with Envoy uses the rest")]
#[path = "../real/envoy_oracle/mutate.rs"]
mod mutate;

mod config;
mod invent;
mod istiod;
mod mangle;
mod rig;
mod streams;

use std::{
    env,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Instant,
};

use fastrand::Rng;

const MAX_FAILURES: usize = 20;

/// How many mutants the code under test has taken, and how many it has refused.
#[derive(Debug, Default)]
struct Count {
    taken: u64,
    refused: u64,
}

impl Count {
    fn note(&mut self, is_taken: bool) -> bool {
        *(if is_taken { &mut self.taken } else { &mut self.refused }) += 1;
        is_taken
    }
}

/// Runs `case` on that many seeds, or for `FUZZ_TIME`.
fn fuzz(quick: u64, case: impl Fn(&mut Rng, &mut Count)) {
    let first = env::var("FUZZ_SEED").map_or(0, |seed| seed.parse().expect("FUZZ_SEED"));
    let time = env::var("FUZZ_TIME").ok().map(|time| humantime::parse_duration(&time).expect("FUZZ_TIME"));
    let (start, mut count, mut failed, mut seed) = (Instant::now(), Count::default(), Vec::new(), first);
    while time.map_or(seed < first + quick, |time| start.elapsed() < time) && failed.len() < MAX_FAILURES {
        if catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(seed), &mut count))).is_err() {
            eprintln!("that was FUZZ_SEED={seed}");
            failed.push(seed);
        }
        seed += 1;
    }
    println!("{} seeds: {count:?}", seed - first);
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    assert!(count.taken > 0 && count.refused > 0, "the mutants are too tame, or too wild: {count:?}");
}
