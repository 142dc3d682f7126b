//! Under any order of events, a wait that is done means that the proxies have what it waited for.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;
use rollcall::{
    engine::deletions::Absence,
    model::{
        object::Meta,
        resource::{Key, ResourceType},
        view::View,
    },
    rollout::{
        goal::{Goal, Missing, Seen, Step, Waiter},
        writes::Outcome,
    },
    sim::Fault,
};
use serde_json::{Map, Value};

use crate::{
    engine::world::*,
    support::config::{cluster, with},
};

const PROXIES: usize = 4;
const OBJECT: &str = "x";
/// Less than the grace, so every proxy counts at all times.
const LONGEST_ABSENCE: Duration = Duration::from_secs(8);
const REFUSED: &str = "refused";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Server,
    Status,
}

struct Wait {
    waiter: Waiter,
    goal: Goal,
    source: Source,
    /// The last edit before it began.
    edit: u32,
}

struct Model {
    world: World,
    rng: Rng,
    /// Every edit has a number, which is in each of its resources. It goes on counting across deletions.
    edit: u32,
    /// The bytes of each resource, and the edit that made it.
    edits: BTreeMap<Vec<u8>, u32>,
    away: [Duration; PROXIES],
    stored: Map<String, Value>,
    waits: Vec<Wait>,
}

/// How many waits were done, by how they read and why they ended.
type Tally = BTreeMap<(Source, &'static str), u32>;

impl Model {
    fn new(seed: u64) -> Self {
        let (mut world, mut rng) = (World::new(), Rng::with_seed(seed));
        for peer in 0..PROXIES {
            world.add(&format!("p{peer}"), BOTH[rng.usize(..2)], &[]);
            world.peers[peer].proxy.set_judge(Arc::new(move |_, loaded| {
                let is_bad = loaded.body.windows(REFUSED.len()).any(|bytes| bytes == REFUSED.as_bytes());
                let faults = [Fault::Named("no".into()), Fault::Unnamed("no".into())];
                faults.into_iter().nth(peer).filter(|_| is_bad)
            }));
            world.connect(peer);
        }
        world.pass(30 * SECOND);
        let (edits, away, stored, waits) = Default::default();
        Self { world, rng, edit: 0, edits, away, stored, waits }
    }

    fn exists(&self) -> bool {
        self.world.objects.contains_key(&name(OBJECT))
    }

    fn put(&mut self, is_refused: bool) {
        self.edit += 1;
        if !self.exists() {
            self.stored.clear();
            let meta = Meta::new(name(OBJECT), format!("uid-{}", self.edit), 0, self.edit.into());
            self.world.objects.insert(name(OBJECT), Meta { resource_version: Some("new".into()), ..meta });
        }
        let mark = if is_refused { REFUSED } else { "fine" };
        let resources = [with(cluster("a", self.edit), "alt_stat_name", mark), cluster("b", self.edit)];
        self.edits.extend(resources.iter().map(|resource| (compiled(resource).body.to_vec(), self.edit)));
        self.world.put(OBJECT, &resources);
    }

    /// The oldest edit of which the proxy runs a resource, or `None` if it lacks one.
    fn held(&self, peer: usize) -> Option<u32> {
        self.running(peer).into_iter().min().flatten()
    }

    fn running(&self, peer: usize) -> [Option<u32>; 2] {
        ["a", "b"].map(|name| {
            let loaded = self.world.peers[peer].proxy.running(&Key::new(ResourceType::Cluster, name))?;
            Some(self.edits[&loaded.body[..]])
        })
    }

    /// Makes the status writes that are due, as an API server would.
    fn write_status(&mut self) {
        let World { now, .. } = self.world;
        let time = self.world.time();
        while let Some(write) = self.world.engine.next_write(now, &time, || true) {
            self.stored.extend(write.patch["status"].as_object().unwrap().clone());
            self.stored.retain(|_, value| !value.is_null());
            let meta = self.world.objects.get_mut(&write.name).unwrap();
            meta.status = Value::Object(self.stored.clone()).into();
            let resource_version = meta.resource_version.as_mut().unwrap();
            resource_version.push('+');
            let outcome =
                Outcome::Written { resource_version: resource_version.clone(), status: meta.status.clone() };
            self.world.engine.finish_write(&write, outcome, now);
            self.world.engine.observe(meta.clone(), now);
        }
    }

    fn begin_wait(&mut self) {
        let source = if self.rng.bool() { Source::Server } else { Source::Status };
        let only_server_knows = |rng: &mut Rng| source == Source::Server && rng.u8(..4) == 0;
        let goal = Goal {
            deletion: only_server_knows(&mut self.rng),
            proxy: only_server_knows(&mut self.rng).then(|| format!("p{}", self.rng.usize(..PROXIES))),
            threshold: [1.0, 1.0, 0.75, 0.5][self.rng.usize(..4)],
            strict: self.rng.u8(..4) == 0,
            ..Goal::default()
        };
        self.waits.push(Wait { waiter: Waiter::new(goal.clone()), goal, source, edit: self.edit });
    }

    fn connect(&mut self, peer: usize) {
        self.away[peer] = Duration::ZERO;
        self.world.connect(peer);
    }

    fn happen(&mut self) {
        let peer = self.rng.usize(..PROXIES);
        let is_connected = self.world.peers[peer].stream.is_some();
        match self.rng.u8(..100) {
            0..12 => self.put(false),
            12..14 => self.put(true),
            14 if self.exists() => {
                self.edit += 1;
                self.world.put_invalid(OBJECT);
            }
            15..17 if self.exists() => self.world.delete(OBJECT),
            17..19 if is_connected => self.world.disconnect(peer),
            19..30 if !is_connected => self.connect(peer),
            30..42 => self.begin_wait(),
            42..52 => _ = self.world.deliver_response(peer),
            52..62 => _ = self.world.deliver_request(peer),
            62..65 => self.world.peers[peer].stalled = self.rng.u8(..3) == 0,
            65..85 => _ = self.world.step(),
            85..92 => self.write_status(),
            92.. => {
                let time = Duration::from_millis(self.rng.u64(100..1000));
                // A proxy may take any time to act, but what it has said does not take seconds to arrive.
                while (0..PROXIES).any(|peer| self.world.deliver_request(peer)) {}
                self.world.now += time;
                self.world.settle();
                for peer in
                    (0..PROXIES).filter(|peer| self.world.peers[*peer].stream.is_none()).collect::<Vec<_>>()
                {
                    self.away[peer] += time;
                    if self.away[peer] >= LONGEST_ABSENCE {
                        self.connect(peer);
                    }
                }
                self.write_status();
            }
            _ => {}
        }
    }

    fn read(&mut self, wait: &Wait) -> Seen {
        if wait.source == Source::Status {
            return self.world.objects.get(&name(OBJECT)).map(|meta| View::new(meta, &meta.status)).into();
        }
        let (now, time) = (self.world.now, self.world.time());
        let engine = &mut self.world.engine;
        engine.publish(now, &time);
        match engine.find(&name(OBJECT)) {
            Some(id) => engine.view(id, usize::MAX, wait.goal.proxy.as_deref()).into(),
            None => Seen::Missing(Missing {
                deleted: matches!(engine.absence(&name(OBJECT), now), Absence::Deleted),
                proxy_known: wait.goal.proxy.as_ref().is_some_and(|id| engine.knows_proxy(&name(OBJECT), id)),
            }),
        }
    }

    fn judge_waits(&mut self, tally: &mut Tally) {
        for mut wait in std::mem::take(&mut self.waits) {
            let seen = self.read(&wait);
            match wait.waiter.judge_read(&name(OBJECT), &seen) {
                Step::Waiting(_) => self.waits.push(wait),
                Step::Failed(_) | Step::NeverSeen(_) => {}
                Step::Done(message) => {
                    self.assert_done(&wait, &message);
                    let why = match () {
                        () if wait.goal.deletion => "deleted",
                        () if message.contains("or a later one") => "reached",
                        () if seen.view().unwrap().reconciled().unwrap().status == "True" => "true",
                        () => "enough",
                    };
                    *tally.entry((wait.source, why)).or_default() += 1;
                }
            }
        }
    }

    fn assert_done(&self, Wait { goal, source, edit, .. }: &Wait, message: &str) {
        let has_arrived = |peer: &usize| {
            if goal.deletion {
                self.running(*peer) == [None; 2]
            } else {
                self.held(*peer).is_some_and(|held| held >= *edit)
            }
        };
        let arrived: Vec<_> = (0..PROXIES).filter(has_arrived).map(|peer| format!("p{peer}")).collect();
        let share =
            f64::from(u8::try_from(arrived.len()).unwrap()) / f64::from(u8::try_from(PROXIES).unwrap());
        let needed = if goal.deletion { 1.0 } else { goal.threshold };
        assert!(
            goal.proxy.as_ref().map_or(share >= needed, |proxy| arrived.contains(proxy)),
            "{goal:?} of edit {edit}, read from the {source:?}, ended with {message:?}; the proxies run {:?}",
            (0..PROXIES).map(|peer| self.running(peer)).collect::<Vec<_>>()
        );
    }

    /// After a last good edit that every proxy answers, only waits for a deletion go on.
    fn finish(&mut self, tally: &mut Tally) {
        for peer in 0..PROXIES {
            self.world.peers[peer].stalled = false;
            if self.world.peers[peer].stream.is_none() {
                self.connect(peer);
            }
        }
        self.put(false);
        self.world.pass(40 * SECOND);
        self.write_status();
        self.judge_waits(tally);
        assert!(self.waits.iter().all(|wait| wait.goal.deletion), "{}", self.world.verdict(OBJECT));
    }
}

#[test]
fn a_wait_is_done_only_when_the_proxies_have_its_content_or_a_later_one() {
    let seeds = std::env::var("WAIT_SEEDS").map_or(60, |seeds| seeds.parse().unwrap());
    let mut tally = Tally::new();
    for seed in 0..seeds {
        println!("BEGIN seed {seed}");
        let mut model = Model::new(seed);
        for _ in 0..200 {
            model.happen();
            model.judge_waits(&mut tally);
        }
        model.finish(&mut tally);
    }
    assert_eq!(tally.len(), 7, "some way to be done was never taken: {tally:?}");
}
