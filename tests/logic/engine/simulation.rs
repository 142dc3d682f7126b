//! Replicas, proxies and an API server on a fake clock, under seeded faults. Everything that decides is
//! the real thing; only what carries bytes is modelled.
//!
//! `SIMULATION_SEEDS=FROM..TO` chooses the seeds. With a single seed, every event is printed.

mod api;
mod checks;
mod faults;
mod harm;
mod links;
mod lone;
mod process;
mod proxies;
mod specs;

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
    panic::catch_unwind,
    time::{Duration, Instant},
};

use fastrand::Rng;

use self::{api::Api, checks::Broken, links::Link, process::Process, proxies::Member};
use crate::engine::world::monitor::Edits;

const TICK: Duration = Duration::from_millis(500);
const OBJECTS: usize = 3;
const PROXIES: usize = 4;
/// In some runs, these two proxies have the same node id.
const TWINS: [usize; 2] = [0, 3];

/// An object's UID, and a generation of it.
type Generation = (String, i64);

/// A fault that Istio's version of this feature had, put in at the edge of the real code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Plant {
    NackCountsAsAck,
    CountPerType,
    SilentReplicaLeftOut,
}

/// Where a message waits.
#[derive(Clone, Copy, Debug)]
enum Lane {
    Watch(usize),
    Write(usize, usize),
    Request(usize),
    Response(usize),
    LeaderUpdate(usize),
    Update(usize),
}

struct Sim {
    rng: Rng,
    plant: Option<Plant>,
    /// The servers are not replicas of each other.
    are_lone: bool,
    start: Instant,
    now: Instant,
    api: Api,
    /// A slot is empty between a process's end and its successor's start.
    slots: Vec<Option<Process>>,
    restarts: Vec<Instant>,
    links: Vec<Link>,
    fleet: Vec<Member>,
    been_true: BTreeSet<Generation>,
    edits: Edits,
    /// How many status writes the events so far could justify.
    write_budget: usize,
    broken: Option<Broken>,
    /// The ledger treats every report as it does a large mesh's.
    delays_reports: bool,
    is_verbose: bool,
    trace: DefaultHasher,
}

impl Sim {
    fn new(seed: u64, plant: Option<Plant>, is_verbose: bool) -> Self {
        let (mut rng, now) = (Rng::with_seed(seed), Instant::now());
        let are_lone = rng.u8(..5) == 0;
        let replicas = if are_lone { 2 } else { [1, 2, 2, 3, 3][rng.usize(..5)] };
        let mut restarts = vec![now; replicas];
        if are_lone {
            restarts[lone::SECOND_SERVER] += lone::NEVER;
        }
        let mut fleet: Vec<_> = (0..PROXIES).map(|index| Member::new(index, rng.bool(), now)).collect();
        if rng.u8(..4) == 0 {
            fleet[TWINS[1]].node_id = TWINS[0];
        }
        Self {
            fleet,
            rng,
            plant,
            are_lone,
            start: now,
            now,
            api: Api::new(now),
            slots: (0..replicas).map(|_| None).collect(),
            restarts,
            links: Vec::new(),
            been_true: BTreeSet::new(),
            edits: Edits::default(),
            write_budget: 0,
            broken: None,
            delays_reports: seed % 2 == 1,
            is_verbose,
            trace: DefaultHasher::new(),
        }
    }

    fn note(&mut self, event: std::fmt::Arguments<'_>) {
        let event = format!("{:?} {event}", self.now - self.start);
        event.hash(&mut self.trace);
        if self.is_verbose {
            println!("{event}");
        }
    }

    /// Like [`Sim::note`], for what would take too long to format in every run.
    fn explain(&self, event: impl FnOnce() -> String) {
        if self.is_verbose {
            println!("  {}", event());
        }
    }

    fn soon(&mut self, seconds: Range<u64>) -> Instant {
        self.now + Duration::from_millis(self.rng.u64(seconds.start * 1000..seconds.end * 1000))
    }

    /// Delivers at most `budget` messages, each from whichever lane chance picks.
    fn deliver(&mut self, budget: usize) {
        let mut lanes = Vec::new();
        for _ in 0..budget {
            lanes.clear();
            self.process_lanes(&mut lanes);
            self.proxy_lanes(&mut lanes);
            self.link_lanes(&mut lanes);
            match self.rng.choice(&lanes) {
                None => return,
                Some(&Lane::Watch(slot)) => self.deliver_change(slot),
                Some(&Lane::Write(slot, at)) => self.deliver_write(slot, at),
                Some(&Lane::Request(proxy)) => self.deliver_request(proxy),
                Some(&Lane::Response(proxy)) => self.deliver_response(proxy),
                Some(&Lane::LeaderUpdate(link)) => self.deliver_leader_update(link),
                Some(&Lane::Update(link)) => self.deliver_update(link),
            }
        }
    }

    fn tick(&mut self, budget: usize) {
        // A proxy may take any time to act, but what it has said does not take seconds to arrive.
        self.deliver_all_requests();
        self.now += TICK;
        self.api.collect_garbage(self.now);
        for slot in 0..self.slots.len() {
            self.tick_process(slot);
        }
        if !self.are_lone {
            self.tick_links();
        }
        self.tick_proxies();
        self.deliver(budget);
    }

    /// Returns a digest of all that happened.
    fn run(mut self) -> Result<u64, Broken> {
        for _ in 0..self.rng.usize(20..160) {
            while self.rng.u8(..100) < 30 {
                self.cause_trouble();
                let budget = self.rng.usize(..12);
                self.deliver(budget);
            }
            let budget = self.rng.usize(4..80);
            self.tick(budget);
        }
        self.note(format_args!("no more trouble"));
        if self.are_lone {
            self.stop_second_server();
        }
        self.check_the_end();
        self.broken.map_or(Ok(self.trace.finish()), Err)
    }
}

fn seeds() -> Range<u64> {
    let range = std::env::var("SIMULATION_SEEDS").unwrap_or("0..60".to_owned());
    let (from, to) = range.split_once("..").expect("SIMULATION_SEEDS must be FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn every_promise_holds_under_faults() {
    let is_verbose = seeds().count() == 1;
    let failure = |seed| {
        let why = match catch_unwind(|| Sim::new(seed, None, is_verbose).run()) {
            Ok(result) => format!("{:?}", result.err()?),
            Err(_) => "a panic".to_owned(),
        };
        Some(format!("SIMULATION_SEEDS={seed}..{}: {why}", seed + 1))
    };
    let failures: Vec<_> = seeds().filter_map(failure).take(20).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Each of these once found a fault. A change to the model gives them other runs.
#[test]
fn seeds_that_found_faults_pass() {
    for seed in [
        1995, 3438, 3973, 4076, 4535, 7845, 10383, 10675, 11402, 11428, 11551, 12896, 13401, 14043, 15983,
        16416, 18248, 19210, 3607, 15104, 19317, 10177, 10965, 11717, 22999, 32757, 33, 1342, 1372, 2180,
        3946, 4626, 5371, 6092, 6597, 9912, 14621, 24009, 25980, 33404,
    ] {
        assert_eq!(Sim::new(seed, None, false).run().err(), None, "seed {seed}");
    }
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    for seed in 0..10 {
        assert_eq!(Sim::new(seed, None, false).run(), Sim::new(seed, None, false).run(), "seed {seed}");
    }
}

#[test]
fn each_of_istios_old_faults_is_caught() {
    let is_caught = |plant, as_expected: fn(&Broken) -> bool| {
        (0..500).any(|seed| Sim::new(seed, Some(plant), false).run().as_ref().is_err_and(as_expected))
    };
    assert!(is_caught(Plant::NackCountsAsAck, |broken| matches!(broken, Broken::EarlyTrue(_))));
    assert!(is_caught(Plant::CountPerType, |broken| matches!(broken, Broken::Miscount(_))));
    assert!(is_caught(Plant::SilentReplicaLeftOut, |broken| matches!(broken, Broken::EarlyTrue(_))));
}
