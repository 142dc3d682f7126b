//! Under any order of events, True means that the proxies have it, and a verdict comes in the end.
//! No proxy goes back to an older generation, and no route that worked loses its cluster.

mod events;
mod examples;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use kube::core::Selector;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use rollcall::{
    engine::LastGoodUpdate,
    model::{
        generation::{Content, Generation},
        resource::{Digest, Key, Protocol, Resource, ResourceType},
    },
    rollout::ledger::AckState,
    server::store::Stored,
    sim::Fault,
    sources::ads::{KeptGeneration, Past},
    validation::xdsconfig::Validated,
};

use self::events::{BAD, Event, events, resources};
use crate::engine::world::{
    monitor::{Edit, Edits, Monitor, SHARED},
    *,
};

const OBJECTS: [&str; 3] = ["x", "y", "rollcall-system/z"];
const ZONES: [&str; 3] = ["east", "east", "west"];
const GRACE: Duration = Duration::from_secs(10);
/// A deleted object is served for this long.
const DELETION_GRACE: Duration = Duration::from_secs(5);

/// An object's present generation, if that is valid.
struct Wanted {
    spec_digest: Digest,
    zone: Option<&'static str>,
    resources: BTreeMap<Key, Resource>,
}

impl Wanted {
    fn selects(&self, peer: usize) -> bool {
        self.zone.is_none_or(|zone| zone == ZONES[peer])
    }
}

struct Model {
    world: World,
    wanted: [Option<Wanted>; 3],
    /// Whether the present generation has been True. From then on, new streams are left out for a while.
    converged: [bool; 3],
    /// Whether the proxy's stream is from after that.
    newcomer: [[bool; 3]; 3],
    /// Whether the proxy was away when that happened.
    was_away: [[bool; 3]; 3],
    /// How long each proxy has been away.
    away: [Duration; 3],
    /// Whether it has been away for longer than the grace, so that nothing says whose leftovers it has.
    forgotten: [bool; 3],
    /// Whether it may run a generation that is not stored: it was halfway through one as its stream ended, or a later one has
    /// turned True without it.
    runs_unstored: [bool; 3],
    stored: BTreeMap<String, LastGoodUpdate>,
    edits: Edits,
    /// When each object was deleted, if this run of the server saw that.
    deleted: [Option<Instant>; 3],
    monitors: [Monitor; 3],
}

impl Model {
    fn new(delta: [bool; 3], audited: bool) -> Self {
        let mut model = Self {
            world: if audited { World::audited() } else { World::new() },
            wanted: Default::default(),
            converged: [false; 3],
            newcomer: Default::default(),
            was_away: Default::default(),
            away: Default::default(),
            forgotten: [false; 3],
            runs_unstored: [false; 3],
            stored: BTreeMap::new(),
            edits: Edits::default(),
            deleted: [None; 3],
            monitors: Default::default(),
        };
        model.world.engine.set_configs_loaded();
        for peer in 0..3 {
            model.world.add(&format!("p{peer}"), BOTH[usize::from(delta[peer])], &[("zone", ZONES[peer])]);
            model.replace_process(peer);
            model.world.connect(peer);
        }
        model
    }

    fn replace_process(&mut self, peer: usize) {
        let proxy = &mut self.world.peers[peer].proxy;
        *proxy = rollcall::sim::Proxy::new(proxy.protocol());
        proxy.set_drain_time(DRAIN_TIME, self.world.now);
        self.monitors[peer] = Monitor::new(peer);
        // The last proxy takes anything, so that some generations are refused by only part of the fleet.
        proxy.set_judge(Arc::new(move |_, loaded| {
            let is = |version| {
                peer < 2
                    && loaded.body.windows(9).any(|bytes| bytes == format!("version-{version}").as_bytes())
            };
            is(BAD).then(|| Fault::Named("no".into())).or(is(BAD + 1).then(|| Fault::Unnamed("no".into())))
        }));
    }

    fn is_connected(&self, peer: usize) -> bool {
        self.world.peers[peer].stream.is_some()
    }

    fn connect(&mut self, peer: usize) {
        if self.away[peer] >= GRACE {
            self.forgotten[peer] = true;
            // With a proxy the server forgets what that may have applied without ACKing. Delta gives no way to ask.
            let proxy = &mut self.world.peers[peer].proxy;
            let asks = proxy.connect();
            let is_declared =
                |key: &Key| asks.iter().any(|ask| ask.ty == key.ty && ask.declared.contains_key(&*key.name));
            if proxy.protocol() == Protocol::Delta
                && proxy.all_running().any(|(key, _)| key.ty.is_root() && !is_declared(&key))
            {
                self.replace_process(peer);
            }
        }
        let proxy = &self.world.peers[peer].proxy;
        // The documented assumption: what a proxy declares must name generations that the server still has.
        let is_unknown = std::mem::take(&mut self.runs_unstored[peer]) || proxy.has_applied_in_part();
        if is_unknown && self.away[peer] >= GRACE {
            self.monitors[peer].excuse_unstored(proxy);
        }
        self.away[peer] = Duration::ZERO;
        self.monitors[peer].note_reconnection();
        self.world.connect(peer);
        for object in 0..3 {
            self.newcomer[object][peer] = self.converged[object];
        }
    }

    fn store(&mut self) {
        self.stored.extend(self.world.engine.take_last_good_updates());
    }

    fn crash(&mut self) {
        self.store();
        let census = self.world.engine.ledger().census().unwrap_or(3);
        for (peer, runs_unstored) in self.world.peers.iter().zip(&mut self.runs_unstored) {
            *runs_unstored |= !(peer.inbox.is_empty() && peer.outbox.is_empty());
        }
        self.world.crash();
        (self.away, self.deleted) = ([GRACE; 3], [None; 3]);
        let (engine, now) = (&mut self.world.engine, self.world.now);
        engine.ledger_mut().expect_proxies(census, now);
        for (label, wanted) in OBJECTS.into_iter().zip(&self.wanted) {
            let Some(meta) = self.world.objects.get(&name(label)) else { continue };
            let stored = self.stored.get(&meta.uid).into_iter().flat_map(|last_good| &last_good.generations);
            let generations = stored.map(KeptGeneration::to_past).collect();
            let generation =
                wanted.as_ref().map_or(Generation::Invalid { selector: Selector::default() }, |wanted| {
                    let selector = wanted.zone.map(|zone| ("zone", zone)).into_iter().collect();
                    Generation::Valid(Content {
                        generation: meta.generation,
                        spec_digest: wanted.spec_digest,
                        selector,
                        resources: wanted.resources.values().cloned().collect(),
                        ..Content::default()
                    })
                });
            engine.put_config(
                meta.clone(),
                Validated { generation, errors: Vec::new() },
                Past { generations, unknown: false },
                now,
            );
        }
        // Deleted objects are stored for as long as proxies may need something of theirs.
        let mut stored = Vec::from_iter(&self.stored);
        stored.sort_by_key(|(_, last_good)| last_good.created);
        for (uid, LastGoodUpdate { name, created, generations, .. }) in stored {
            if !generations.is_empty() && self.world.objects.values().all(|meta| meta.uid != *uid) {
                let generations = generations.iter().map(KeptGeneration::to_past).collect();
                let stored = Stored { name: name.clone(), uid: uid.clone(), created: *created, generations };
                if stored.was_deleted() {
                    stored.recall(engine, now);
                    continue;
                }
                let (meta, validated, past) = stored.into_object();
                engine.put_config(meta, validated, past, now);
                engine.delete_config(uid);
            }
        }
        engine.set_configs_loaded();
        self.world.settle();
    }

    fn start_generation(&mut self, object: usize, wanted: Option<Wanted>) {
        // An object that is created again in time takes over with no gap.
        if self.deleted[object].take().is_some_and(|at| self.world.now < at + DELETION_GRACE) {
            self.edits[object].pop();
        }
        self.edits[object].push(wanted.as_ref().map_or(Edit::Invalid, |wanted| Edit::Valid {
            selects: (0..3).map(|peer| wanted.selects(peer)).collect(),
            resources: wanted.resources.values().cloned().collect(),
        }));
        (self.wanted[object], self.converged[object]) = (wanted, false);
        (self.newcomer[object], self.was_away[object]) = Default::default();
    }

    fn apply(&mut self, event: &Event) {
        match *event {
            Event::Edit(object, ref spec) => {
                let (all, labels) =
                    (resources(object, spec), Vec::from_iter(spec.zone.map(|zone| ("zone", zone))));
                let resources =
                    all.iter().map(compiled).map(|resource| (resource.key.clone(), resource)).collect();
                self.start_generation(
                    object,
                    Some(Wanted { spec_digest: spec_digest(&labels, &all), zone: spec.zone, resources }),
                );
                self.world.put_for(OBJECTS[object], &labels, &all);
            }
            Event::EditInvalidly(object) => {
                self.start_generation(object, None);
                self.world.put_invalid(OBJECTS[object]);
            }
            Event::Delete(object) if self.world.objects.contains_key(&name(OBJECTS[object])) => {
                self.start_generation(object, None);
                *self.edits[object].last_mut().unwrap() = Edit::Deleted;
                self.deleted[object] = Some(self.world.now);
                self.world.delete(OBJECTS[object]);
            }
            Event::Delete(_) => {}
            Event::Toggle(peer) if self.is_connected(peer) => {
                self.runs_unstored[peer] |= !self.world.peers[peer].outbox.is_empty();
                self.world.disconnect(peer);
            }
            Event::Toggle(peer) => self.connect(peer),
            Event::Restart(peer) => {
                if self.is_connected(peer) {
                    self.world.disconnect(peer);
                }
                self.replace_process(peer);
                self.connect(peer);
            }
            Event::Crash => self.crash(),
            Event::Read(peer) => _ = self.world.deliver_response(peer),
            Event::Write(peer) => _ = self.world.deliver_request(peer),
            Event::Converse(peer) => {
                while self.world.deliver_request(peer) || self.world.deliver_response(peer) {
                    self.check();
                }
            }
            Event::Steps(steps) => (0..steps).for_each(|_| {
                self.world.step();
                self.check();
            }),
            Event::Pass(seconds) => {
                // A proxy may take any time to act, but what it has said does not take seconds to arrive.
                while (0..3).any(|peer| self.world.deliver_request(peer)) {
                    self.check();
                }
                let time = Duration::from_secs(seconds.into());
                self.world.advance(self.world.now + time);
                (0..3)
                    .filter(|peer| self.world.peers[*peer].stream.is_none())
                    .for_each(|peer| self.away[peer] += time);
            }
        }
        self.check();
    }

    /// How the proxy's own config differs from the object's present generation, if it does.
    fn difference(&self, object: usize, peer: usize, drains: bool) -> Option<String> {
        let proxy = &self.world.peers[peer].proxy;
        let selected = self.wanted[object].as_ref().filter(|wanted| wanted.selects(peer));
        let wanted = selected.into_iter().flat_map(|wanted| wanted.resources.values());
        let lacking = wanted
            .clone()
            .find(|resource| proxy.running(&resource.key).is_none_or(|loaded| !loaded.is(resource)));
        let is_ours = |key: &Key| {
            [format!("c{}", object * 2), format!("c{}", object * 2 + 1)].contains(&key.name.to_string())
                || key.name[1..].starts_with(&format!("{object}-"))
        };
        // A proxy that was given up for gone is a newcomer, and nothing says whose route tables it drains.
        let is_of_unknown_owner = |key: &Key| {
            self.forgotten[peer] && (self.was_away[object][peer] || key.ty == ResourceType::Routes)
        };
        let extra = proxy
            .all_running()
            .map(|(key, _)| key)
            .filter(|key| !(drains && self.monitors[peer].is_kept_for_a_drain(key)))
            .filter(|key| !is_of_unknown_owner(key))
            .find(|key| is_ours(key) && wanted.clone().all(|resource| resource.key != *key));
        let warming = wanted.clone().find(|resource| proxy.is_warming(&resource.key.name));
        (lacking.map(|resource| format!("lacks {}", resource.key)))
            .or(extra.map(|key| format!("still has {key}")))
            .or(warming.map(|resource| format!("is warming {}", resource.key)))
    }

    fn check_for_harm(&mut self) {
        for (peer, monitor) in self.world.peers.iter().zip(&mut self.monitors) {
            let harms = monitor.check(&self.edits, &peer.proxy);
            assert!(harms.is_empty(), "{harms:?}");
            if peer.stream.is_some() && peer.inbox.is_empty() && peer.outbox.is_empty() {
                (0..3).for_each(|object| monitor.note_acceptance(&self.edits, object, &peer.proxy));
            }
        }
    }

    /// Lets time pass with everybody answering at once.
    fn pass(&mut self, time: Duration) {
        let end = self.world.now + time;
        loop {
            let mut steps = 0..500;
            while self.world.step() {
                self.check_for_harm();
                steps.next().expect("the conversation never ends");
            }
            if self.world.now >= end {
                return;
            }
            self.world.advance(self.world.next_deadline(end));
        }
    }

    /// Whether a proxy would have a route to a cluster that no object gives it.
    fn lacks_a_cluster(&self, peer: usize) -> bool {
        let given = || self.wanted.iter().flatten().filter(|wanted| wanted.selects(peer));
        let mut named = given().flat_map(|wanted| wanted.resources.values()).flat_map(|it| &it.references);
        named.any(|key| key.ty == ResourceType::Cluster && given().all(|it| !it.resources.contains_key(key)))
    }

    fn check(&mut self) {
        self.check_for_harm();
        for (object, label) in OBJECTS.into_iter().enumerate() {
            let verdict = self.world.verdict(label);
            let is_true = verdict.contains(" UpToDate:");
            assert!(!is_true || self.wanted[object].is_some(), "{label} is {verdict}");
            if is_true && !self.converged[object] {
                for peer in (0..3).filter(|peer| self.world.peers[*peer].stream.is_none()) {
                    (self.was_away[object][peer], self.runs_unstored[peer]) = (true, true);
                }
            }
            self.converged[object] |= is_true;
            for peer in (0..3).filter(|peer| self.is_connected(*peer) && (is_true || verdict == "gone")) {
                let id = self.world.engine.find(&name(label));
                let ack_state = id
                    .and_then(|id| self.world.engine.ledger().ack_state_of(id, &format!("default/p{peer}")));
                let excused = (self.newcomer[object][peer]
                    && !ack_state.as_ref().is_some_and(AckState::is_acked))
                    || (self.forgotten[peer] && ack_state.is_none());
                if let Some(difference) =
                    self.difference(object, peer, verdict.contains("Draining")).filter(|_| !excused)
                {
                    panic!("{label} is {verdict:?}, but p{peer} {difference}");
                }
            }
        }
    }

    /// Once everybody has answered everything, nothing is still on its way.
    fn finish(&mut self) {
        for peer in 0..3 {
            if !self.is_connected(peer) {
                self.connect(peer);
            }
        }
        self.pass(40 * SECOND);
        self.newcomer = Default::default();
        self.check();
        let verdicts = OBJECTS.map(|object| self.world.verdict(object));
        for (object, verdict) in OBJECTS.iter().zip(&verdicts) {
            // A deletion lasts until no listener drains what the object had.
            if !self.world.objects.contains_key(&name(object)) && verdict.contains("Draining") {
                continue;
            }
            assert!(!verdict.contains(" Propagating:") && !verdict.contains(" Settling:"), "{verdicts:#?}");
        }
        let is_bad = |resource: &Resource| {
            resource.key.name.as_ref() == SHARED
                || [BAD, BAD + 1]
                    .iter()
                    .any(|v| String::from_utf8_lossy(&resource.body).contains(&format!("version-{v}")))
        };
        let all_sound = (0..3).all(|object| match &self.wanted[object] {
            Some(wanted) => !wanted.resources.values().any(is_bad),
            None => !self.world.objects.contains_key(&name(OBJECTS[object])),
        });
        if all_sound && !(0..3).any(|peer| self.lacks_a_cluster(peer)) {
            // Refused content is tried again, and then the listeners that it replaces drain.
            self.pass(340 * SECOND + DRAIN_TIME);
            self.forgotten = [false; 3];
            // No drain excuses anything now.
            self.monitors = std::array::from_fn(Monitor::new);
            self.check();
            let verdicts = OBJECTS.map(|object| self.world.verdict(object));
            assert!(
                verdicts.iter().all(|verdict| ["UpToDate", "NoProxies", "gone"]
                    .iter()
                    .any(|done| verdict.contains(done))),
                "{verdicts:#?}"
            );
        }
    }
}

proptest! {
    // PROPTEST_CASES raises the number for a longer run.
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 20_000, max_shrink_time: 8_000, ..Config::default() })]

    #[test]
    fn true_is_never_early_and_every_rollout_ends(delta: [bool; 3], audited: bool, events in events()) {
        println!("BEGIN with delta {delta:?}, audited {audited}");
        let mut model = Model::new(delta, audited);
        for event in &events {
            println!("{event:?}");
            model.apply(event);
        }
        model.finish();
    }
}
