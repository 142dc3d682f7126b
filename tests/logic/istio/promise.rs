//! Random meshes and random trouble. `ISTIO_SEEDS=5000` tries more of them.

use std::time::Duration;

use fastrand::Rng;
use rollcall::{model::status::Reason, sources::istio::observer::Settings};

use crate::istio::{
    bench::{Bench, SETTINGS},
    model::{DELETED, Effect, Mesh, Object, Proxy, Timing},
};

const PROXIES: usize = 4;
const NAMESPACES: [&str; 2] = ["a", "b"];
const EFFECTS: [Effect; 7] = [
    Effect::Cluster,
    Effect::Cluster,
    Effect::Listener,
    Effect::Port,
    Effect::Route,
    Effect::Route,
    Effect::Policy,
];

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
    for (index, proxy) in mesh.proxies.iter_mut().enumerate() {
        (proxy.namespace, proxy.is_picky) = (NAMESPACES[index % 2], index == 0 || rng.u8(..3) == 0);
    }
    mesh.proxies[2].is_ztunnel = rng.u8(..4) == 0;
    let settings =
        Settings { round_interval: Duration::from_millis(interval), resend: rng.u8(..4) > 0, ..SETTINGS };
    let mut bench = Bench::new(mesh, settings);
    (bench.lag, bench.latency) = (lag, latency);
    if rng.u8(..4) == 0 {
        bench.may_write = |target| target.namespace.is_none();
    }
    bench
}

/// Returns whether any edit was bad.
fn make_trouble(bench: &mut Bench, rng: &mut Rng) -> bool {
    let (may_spoil, mut has_spoiled) = (rng.bool(), false);
    let audiences =
        EFFECTS.map(|_| (rng.u32(..) | rng.u32(..), rng.choice(NAMESPACES).filter(|_| rng.bool())));
    for _ in 0..14 {
        let (now, index, proxy) = (bench.mesh.clock.now, rng.usize(..EFFECTS.len()), rng.usize(..PROXIES));
        let uid = format!("object-{index}");
        let generation = bench.mesh.config.get(&uid).map(|object| object.generation);
        match rng.u8(..16) {
            0 => bench.mesh.kill(rng.usize(..bench.mesh.istiods.len()), rng.u64(10..2000), rng.u64(..4000)),
            1 => bench.mesh.proxies[proxy].disconnect(now + rng.u64(..4000)),
            2 => bench.mesh.proxies[proxy].held_until = now + rng.u64(..8000),
            3 => bench.mesh.churn = rng.bool().then(|| rng.u64(5..40) * 10),
            5 if bench.mesh.istiods.len() == 2 => {
                bench.mesh.kill(1, 3000, rng.u64(..4000));
                bench.discover(1);
                bench.run(rng.u64(..2900));
                bench.discover(2);
            }
            6 => {
                let mut newcomer = Proxy::new(bench.mesh.proxies.len());
                (newcomer.namespace, newcomer.is_newcomer) = (NAMESPACES[proxy % 2], true);
                (newcomer.is_picky, newcomer.held_until) = (rng.bool(), now + rng.u64(..8000));
                bench.mesh.proxies.push(newcomer);
            }
            _ if generation == Some(DELETED) => {}
            4 if generation.is_some() => bench.delete(&uid),
            _ => {
                let is_bad = may_spoil && rng.u8(..4) == 0;
                has_spoiled |= is_bad;
                let (audience, namespace) = audiences[index];
                let object = Object { is_bad, audience, namespace, ..Object::new(0, EFFECTS[index]) };
                bench.put(&uid, object);
                // A stream of edits, of which only the first may be bad.
                for _ in 0..if rng.u8(..6) == 0 { rng.u8(..60) } else { 0 } {
                    bench.run(200);
                    bench.put(&uid, Object { is_bad: false, ..object });
                }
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
    let (mut trues, mut reached) = (0, 0);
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
        reached += bench.reached.values().map(Vec::len).sum::<usize>();
    }
    assert!(reached > 0, "no superseded generation ever finished");
    println!("{trues} Trues and {reached} superseded generations in {} meshes, none early", seeds().end);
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
