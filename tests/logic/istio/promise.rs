//! Random meshes and random trouble. `ISTIO_SEEDS=5000` tries more of them.

use std::time::Duration;

use fastrand::Rng;
use rollcall::{istio::observer::Settings, verdict::Reason};

use crate::{
    bench::{Bench, SETTINGS},
    model::{DELETED, Effect, Mesh, Object, Timing},
};

const PROXIES: usize = 3;
const EFFECTS: [Effect; 5] =
    [Effect::Cluster, Effect::Cluster, Effect::Listener, Effect::Route, Effect::Policy];

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("ISTIO_SEEDS").map_or(150, |count| count.parse().unwrap())
}

fn random_bench(rng: &mut Rng, handoff: u64) -> Bench {
    let mut pick = |choices: &[u64]| *rng.choice(choices).unwrap();
    let timing = Timing {
        debounce: pick(&[10, 100, 100, 2000]),
        watch: pick(&[10, 1500]),
        handoff,
        build: pick(&[10, 400, 3000]),
        queue: pick(&[10, 1500]),
        answer: pick(&[10, 200, 1200]),
    };
    let (lag, latency, interval) = (pick(&[0, 4000]), pick(&[0, 150]), pick(&[0, 5000]));
    let mut mesh = Mesh::new(rng.u64(..), timing, rng.usize(1..=2), PROXIES);
    mesh.proxies[0].is_picky = true;
    mesh.proxies[2].is_ztunnel = rng.u8(..4) == 0;
    let settings =
        Settings { round_interval: Duration::from_millis(interval), resend: rng.bool(), ..SETTINGS };
    let mut bench = Bench::new(mesh, settings);
    (bench.lag, bench.latency) = (lag, latency);
    bench
}

/// Returns whether any edit was bad.
fn make_trouble(bench: &mut Bench, rng: &mut Rng) -> bool {
    let (may_spoil, mut has_spoiled) = (rng.bool(), false);
    let audiences = EFFECTS.map(|_| rng.u32(1..1 << PROXIES));
    for _ in 0..14 {
        let (now, index, proxy) = (bench.mesh.clock.now, rng.usize(..EFFECTS.len()), rng.usize(..PROXIES));
        let uid = format!("object-{index}");
        let generation = bench.mesh.config.get(&uid).map(|object| object.generation);
        match rng.u8(..15) {
            0 => bench.mesh.kill(rng.usize(..bench.mesh.replicas.len()), rng.u64(10..2000), rng.u64(..4000)),
            1 => bench.mesh.proxies[proxy].disconnect(now + rng.u64(..4000)),
            2 => bench.mesh.proxies[proxy].held_until = now + rng.u64(..8000),
            3 => bench.mesh.churn = rng.bool().then(|| rng.u64(5..40) * 10),
            5 if bench.mesh.replicas.len() == 2 => {
                bench.mesh.kill(1, 3000, rng.u64(..4000));
                bench.discover(1);
                bench.run(rng.u64(..2900));
                bench.discover(2);
            }
            _ if generation == Some(DELETED) => {}
            4 if generation.is_some() => bench.delete(&uid),
            _ => {
                let is_bad = may_spoil && rng.u8(..4) == 0;
                has_spoiled |= is_bad;
                bench.put(
                    &uid,
                    Object { is_bad, audience: audiences[index], ..Object::new(0, EFFECTS[index]) },
                );
            }
        }
        let longest = *rng.choice(&[300, 1500, 5000]).unwrap();
        bench.run(rng.u64(..longest));
    }
    bench.mesh.churn = None;
    has_spoiled
}

#[test]
fn true_is_never_early_and_every_object_gets_a_verdict() {
    let mut trues = 0;
    for seed in seeds() {
        let mut rng = Rng::with_seed(seed);
        let handoff = *rng.choice(&[10, 900]).unwrap();
        let mut bench = random_bench(&mut rng, handoff);
        let verdicts: &[Reason] = if make_trouble(&mut bench, &mut rng) {
            &[Reason::UpToDate, Reason::Rejected, Reason::Blocked, Reason::Unconfirmed]
        } else {
            &[Reason::UpToDate]
        };
        bench.run(bench.lag + 100);
        let has_ended = (0..120).any(|_| {
            bench.run(1000);
            bench.other_than(verdicts).is_empty()
        });
        assert_eq!(bench.early, [""; 0], "seed {seed}");
        assert!(has_ended, "seed {seed} left {:#?}", bench.other_than(verdicts));
        trues += bench.trues;
    }
    println!("{trues} Trues in {} meshes, none early", seeds().end);
}

/// This shows that the test above can fail, and that the assumption is a real one.
#[test]
fn true_can_be_early_when_istiod_sits_on_an_edit_that_it_already_lists() {
    let is_early = |seed| {
        let mut rng = Rng::with_seed(seed);
        let mut bench = random_bench(&mut rng, 8000);
        make_trouble(&mut bench, &mut rng);
        !bench.early.is_empty()
    };
    assert!((0..300).any(is_early));
}
