//! Reporters that say anything well-formed in any order, against an oracle that works each verdict out
//! from scratch. `REPORT_SEEDS` lengthens it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use fastrand::Rng;
use rollcall::sources::report::{Ending, ReporterId, SOURCE};

use super::bench::*;
use crate::support::report::*;

const UIDS: [&str; 3] = ["w", "x", "y"];
const PROXIES: [&str; 3] = ["p", "q", "r"];
const NAMES: [&str; 2] = ["a", "b"];

type Contents = BTreeMap<&'static str, i64>;

#[derive(Clone, Debug)]
struct Place {
    target: Contents,
    acked: Contents,
    problem: Option<&'static str>,
}

impl Place {
    /// `None` if the object does not concern it.
    fn has(&self, uid: &str, generation: i64) -> Option<bool> {
        let (target, acked, has_problem) =
            (self.target.get(uid), self.acked.get(uid), self.problem == Some(uid));
        (target.is_some() || acked.is_some() || has_problem)
            .then_some(target == Some(&generation) && acked == target && !has_problem)
    }
}

struct Reporter {
    id: ReporterId,
    peers: &'static str,
    is_synced: bool,
    versions: Vec<(String, Contents)>,
    proxies: BTreeMap<&'static str, Place>,
    observed: Contents,
}

struct Model {
    bench: Bench,
    random: Rng,
    reporters: BTreeMap<&'static str, Reporter>,
    broke: BTreeMap<&'static str, Instant>,
    /// Proxies that left, and have not been listed since.
    left: BTreeMap<&'static str, (Instant, Place)>,
    /// Generations that have been True, and so have allowances that the oracle does not model.
    told: BTreeSet<(&'static str, i64)>,
    deleted: BTreeSet<&'static str>,
    log: Vec<String>,
}

fn pick<T: Clone>(random: &mut Rng, from: &[T]) -> T {
    from[random.usize(..from.len())].clone()
}

impl Model {
    fn step(&mut self) {
        let (name, uid) = (pick(&mut self.random, &NAMES), pick(&mut self.random, &UIDS));
        let action = self.random.u32(..100);
        self.log.push(format!("{action} {name} {uid}"));
        match action {
            0..8 if !self.deleted.contains(uid) => self.bench.edit(uid),
            8 if self.bench.objects.contains_key(uid) => {
                self.deleted.insert(uid);
                self.bench.delete(uid);
            }
            9..18 => self.bench.pass(pick(&mut self.random, &[1, GRACE - 1, PATIENCE])),
            18..20 => self.end(name, Ending::Goodbye),
            20..22 => self.end(name, Ending::Broken),
            _ => self.speak(name),
        }
    }

    fn end(&mut self, name: &'static str, ending: Ending) {
        let Some(reporter) = self.reporters.remove(name) else { return };
        if reporter.is_synced {
            self.left.extend(reporter.proxies.into_iter().map(|(id, place)| (id, (self.bench.now, place))));
            self.broke.extend((ending == Ending::Broken).then_some((name, self.bench.now)));
        }
        self.bench.end(reporter.id, ending);
    }

    fn speak(&mut self, name: &'static str) {
        let Self { bench, random, .. } = self;
        let is_new = !self.reporters.contains_key(name);
        let reporter = self.reporters.entry(name).or_insert_with(|| Reporter {
            id: bench.engine.reports_mut().open().unwrap(),
            peers: "",
            is_synced: false,
            versions: vec![(String::new(), Contents::new())],
            proxies: BTreeMap::new(),
            observed: Contents::new(),
        });
        let mut request = say();
        if is_new || random.u8(..8) == 0 {
            reporter.peers = pick(random, &["", "a b"]);
            request = hello(name, reporter.peers);
        }
        let ((base, mut contents), mut changes) = (pick(random, &reporter.versions), Vec::new());
        for uid in UIDS {
            let present = bench.objects.get(uid).map_or(0, |meta| meta.generation);
            let generation = present + pick(random, &[0, 0, 0, 0, 0, 0, 0, 0, -1, 1]);
            let word =
                |generation| if generation > 0 { format!("{uid}@{generation}") } else { format!("-{uid}") };
            let served = if random.u8(..6) == 0 { 0 } else { generation };
            if contents.insert(uid, served) != Some(served) {
                changes.push(word(served));
            }
            if random.bool() {
                reporter.observed.insert(uid, generation);
                request = request.observed(&word(generation));
            }
        }
        contents.retain(|_, generation| *generation > 0);
        let latest = (self.log.len().to_string(), contents);
        request = request.version(&latest.0, &base, &changes.join(" "));
        reporter.versions.push(latest.clone());
        for id in PROXIES {
            let action = random.u8(..10);
            if action == 0 {
                let place = reporter.proxies.remove(id).filter(|_| reporter.is_synced);
                self.left.extend(place.map(|place| (id, (bench.now, place))));
                request = request.gone(id);
            } else if action < 7 {
                let mut version =
                    || if random.u8(..6) == 0 { pick(random, &reporter.versions) } else { latest.clone() };
                let (target, acked) = (version(), version());
                let problem = (random.u8(..8) == 0).then(|| pick(random, &["", "w", "x", "y"]));
                request = request.proxies(id, &target.0, &acked.0);
                request =
                    problem.into_iter().fold(request, |r, uid| r.problem(uid, pick(random, &["", "no"])));
                reporter.proxies.insert(id, Place { target: target.1, acked: acked.1, problem });
            }
        }
        if reporter.versions.len() > 4 {
            request = request.retired(&reporter.versions.remove(1).0);
        }
        if random.bool() {
            (request, reporter.is_synced) = (request.synced(), true);
        }
        if reporter.is_synced {
            self.broke.remove(name);
            self.left.retain(|id, _| !request.0.proxies.iter().any(|proxy| proxy.id == *id));
        }
        self.log.push(format!("{request:?}"));
        bench.send(reporter.id, request);
    }

    /// For each connected proxy that the object concerns, whether all its streams have the generation.
    fn count(&self, uid: &str, generation: i64) -> BTreeMap<&str, bool> {
        let mut count = BTreeMap::new();
        for (id, place) in self.reporters.values().filter(|r| r.is_synced).flat_map(|r| &r.proxies) {
            if let Some(has) = place.has(uid, generation) {
                *count.entry(*id).or_insert(true) &= has;
            }
        }
        count
    }

    fn objection(&self, uid: &str, generation: i64) -> Option<String> {
        let is_recent = |at: Instant, seconds| self.bench.now < at + Duration::from_secs(seconds);
        let mut named = self.reporters.iter().flat_map(|(name, r)| r.peers.split_whitespace().chain([*name]));
        let is_current = |name| {
            self.reporters.get(name).is_some_and(|r| r.is_synced && r.observed.get(uid) == Some(&generation))
        };
        let count = self.count(uid, generation);
        let is_missed = |id: &str, at, place: &Place| {
            is_recent(at, GRACE)
                && place.has(uid, generation) == Some(false)
                && !self.reporters.values().any(|r| r.proxies.contains_key(id))
        };
        let objections = [
            (self.reporters.is_empty(), "there is no reporter"),
            (named.any(|name| !is_current(name)), "a peer is absent or lags"),
            (self.broke.values().any(|at| is_recent(*at, PATIENCE)), "a reporter broke off"),
            (count.values().any(|has| !has), "a proxy is behind"),
            (
                self.left.iter().any(|(id, (at, place))| is_missed(id, *at, place)),
                "a proxy that left is behind",
            ),
        ];
        objections.into_iter().find(|(holds, _)| *holds).map(|(_, why)| why.to_owned())
    }

    fn check(&mut self) -> Result<(), String> {
        for uid in UIDS {
            let Some(view) = self.bench.view(uid) else {
                // A reporter may bring it up again afterwards, so this holds only at the moment that it goes.
                if self.deleted.contains(uid) && self.told.insert((uid, 0)) && !self.count(uid, 0).is_empty()
                {
                    return Err(format!("{uid} is gone, but a proxy holds it"));
                }
                continue;
            };
            let is_true = view.reconciled().is_some_and(|said| said.status == "True");
            if is_true && !view.deleted && self.told.insert((uid, view.generation)) {
                if let Some(why) = self.objection(uid, view.generation) {
                    return Err(format!("{uid} is True, but {why}"));
                }
                let (total, connected) =
                    (view.progress.unwrap().total, self.count(uid, view.generation).len());
                if total < connected as u64 || total > PROXIES.len() as u64 {
                    return Err(format!("{uid} counts {total} proxies, of which {connected} are connected"));
                }
            }
        }
        Ok(())
    }

    /// Whatever went before, one honest reporter gets everything to True and leaves nothing behind.
    fn heal(&mut self) {
        for name in NAMES {
            self.end(name, Ending::Broken);
        }
        let objects = self.bench.objects.iter().map(|(uid, meta)| format!("{uid}@{}", meta.generation));
        self.bench.connect(hello("a", "").settled("last", &objects.collect::<Vec<_>>().join(" "), "p q"));
        self.bench.pass(2 * PATIENCE);
        for uid in UIDS {
            let present =
                self.bench.objects.get(uid).map(|meta| format!("{} UpToDate: 2/2", meta.generation));
            self.bench.expect(uid, present.as_deref().unwrap_or("gone"));
        }
        assert_eq!(self.bench.engine.ledger().streams_from(SOURCE).len(), 2);
        assert_eq!(self.bench.engine.deadline(), None);
    }
}

#[test]
fn true_is_never_early_and_always_comes() {
    let seeds = std::env::var("REPORT_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    let mut trues = 0;
    for seed in 0..seeds {
        let mut model = Model {
            bench: Bench::new("w"),
            random: Rng::with_seed(seed),
            reporters: BTreeMap::new(),
            broke: BTreeMap::new(),
            left: BTreeMap::new(),
            told: BTreeSet::new(),
            deleted: BTreeSet::new(),
            log: Vec::new(),
        };
        for _ in 0..150 {
            model.step();
            model.check().unwrap_or_else(|why| panic!("{}\nseed {seed}: {why}", model.log.join("\n")));
        }
        trues += model.told.iter().filter(|(_, generation)| *generation > 0).count() as u64;
        model.heal();
    }
    assert!(trues > seeds, "only {trues} generations were True, which tests too little");
}
