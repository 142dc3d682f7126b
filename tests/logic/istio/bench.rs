//! Steps the observer, the ledger and the model together, and checks every True against the proxies.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use rollcall::{
    model::{
        object::{Kind, Name},
        source::Source,
        status::Reason,
    },
    rollout::{
        ledger::{Ledger, ObjectId, RolloutEvent},
        verdict::Verdict,
    },
    sources::istio::{
        observer::{Action, Beacon, Edit, Observer, Revisions, Settings, Target, WriteError},
        reach::Spec,
        reply::{Connection, Counters, Listing, Reading, Refusers},
    },
};
use serde_json::json;

use crate::istio::model::{DELETED, Effect, Mesh, Object, TICK, Timing};

pub(crate) const SETTINGS: Settings = Settings {
    patience: Duration::from_secs(30),
    round_interval: Duration::from_secs(5),
    read_only: false,
    resend: true,
};
pub(crate) const NO_RESEND: Settings = Settings { resend: false, ..SETTINGS };
const ROOT: &str = "istio-system";

/// A reading under way. Its pages are read one after another, while the mesh moves on.
struct Read {
    istiod: Arc<str>,
    next_at: u64,
    pages: VecDeque<&'static str>,
    reading: Reading,
}

pub(crate) struct Bench {
    pub(crate) mesh: Mesh,
    pub(crate) observer: Observer,
    /// The longest that our own watch lags, and that a page takes.
    pub(crate) lag: u64,
    pub(crate) latency: u64,
    /// Which beacons the API server lets us write.
    pub(crate) may_write: fn(&Target) -> bool,
    /// Rewrites each page before it is parsed.
    pub(crate) garble: fn(String) -> String,
    /// Each write, as `KIND` in the root namespace or else as `NAMESPACE/KIND`.
    pub(crate) beacons: Vec<String>,
    /// Every True that came before some proxy had the generation.
    pub(crate) early: Vec<String>,
    pub(crate) trues: usize,
    /// Each earlier generation that was said to have reached every proxy, by UID. These can be early too.
    pub(crate) reached: BTreeMap<String, Vec<i64>>,
    /// The generations that were True themselves.
    converged: Vec<(ObjectId, i64)>,
    epoch: Instant,
    ledger: Ledger,
    /// With the generation that the observer was last told of.
    ids: BTreeMap<String, (ObjectId, i64)>,
    watch: VecDeque<(u64, String, i64)>,
    reads: Vec<Read>,
}

impl Bench {
    /// One istiod and three proxies, after a quiet second.
    pub(crate) fn simple(settings: Settings) -> Self {
        Self::new(Mesh::new(1, Timing::default(), 1, 3), settings)
    }

    /// Two proxies in each of the namespaces `a`, `b` and `c`. The first of each refuses what is bad.
    pub(crate) fn teams(settings: Settings) -> Self {
        let mut mesh = Mesh::new(1, Timing::default(), 1, 6);
        for (index, proxy) in mesh.proxies.iter_mut().enumerate() {
            (proxy.namespace, proxy.is_picky) = (["a", "b", "c"][index / 2], index % 2 == 0);
        }
        Self::new(mesh, settings)
    }

    pub(crate) fn new(mesh: Mesh, settings: Settings) -> Self {
        let epoch = Instant::now();
        let mut bench = Self {
            mesh,
            observer: Observer::new(settings, ROOT, Vec::new(), epoch),
            lag: 0,
            latency: 0,
            may_write: |_| true,
            garble: |page| page,
            beacons: Vec::new(),
            early: Vec::new(),
            trues: 0,
            reached: BTreeMap::new(),
            converged: Vec::new(),
            epoch,
            ledger: Ledger::new(settings.patience),
            ids: BTreeMap::new(),
            watch: VecDeque::new(),
            reads: Vec::new(),
        };
        bench.restart_observer(settings);
        bench.run(3000);
        bench
    }

    pub(crate) fn now(&self) -> Instant {
        self.epoch + Duration::from_millis(self.mesh.clock.now)
    }

    /// It knows of no object afterwards.
    pub(crate) fn restart_observer(&mut self, settings: Settings) {
        self.observer = Observer::new(settings, ROOT, Vec::new(), self.now());
        (self.ledger, self.ids, self.reads) = (Ledger::new(settings.patience), BTreeMap::new(), Vec::new());
        self.discover(self.mesh.istiods.len());
    }

    /// Tells the observer that there are only the first so many istiods.
    pub(crate) fn discover(&mut self, istiods: usize) {
        let istiod = |index: usize| (Arc::from(index.to_string()), Revisions::from(["default".to_owned()]));
        let found: BTreeMap<_, _> = (0..istiods).map(istiod).collect();
        self.reads.retain(|read| found.contains_key(&read.istiod));
        self.observer.handle_istiods(Ok(found), self.now());
    }

    /// Gives the object its next generation, unless this is its deletion.
    pub(crate) fn put(&mut self, uid: &str, mut object: Object) {
        if object.generation != DELETED {
            object.generation = self.mesh.config.get(uid).map_or(1, |before| before.generation + 1);
        }
        self.mesh.apply(uid, object);
        self.announce(uid);
    }

    /// Has our own watch show the object.
    pub(crate) fn announce(&mut self, uid: &str) {
        self.watch.push_back((
            self.mesh.clock.within(self.lag),
            uid.to_owned(),
            self.mesh.config[uid].generation,
        ));
    }

    pub(crate) fn edit(&mut self, uid: &str, effect: Effect) {
        self.put(uid, Object::new(0, effect));
    }

    pub(crate) fn spoil(&mut self, uid: &str, effect: Effect) {
        self.put(uid, Object { is_bad: true, ..Object::new(0, effect) });
    }

    pub(crate) fn delete(&mut self, uid: &str) {
        self.put(uid, Object { generation: DELETED, is_bad: false, ..self.mesh.config[uid] });
    }

    /// Takes the object back to an earlier generation, as a restore of etcd does.
    pub(crate) fn restore(&mut self, uid: &str, generation: i64) {
        self.mesh.apply(uid, Object { generation, ..self.mesh.config[uid] });
        self.announce(uid);
    }

    pub(crate) fn recheck(&mut self, uid: &str) {
        self.observer.handle_recheck(self.ids[uid].0, self.now());
    }

    /// `None` once a deleted object is gone.
    pub(crate) fn verdict(&self, uid: &str) -> Option<Verdict> {
        self.ledger.rollout(self.ids.get(uid)?.0, 3).as_ref().map(Verdict::of)
    }

    /// Runs for this long, and returns the reason and the message.
    pub(crate) fn after(&mut self, seconds: u64, uid: &str) -> String {
        self.run(seconds * 1000);
        assert_eq!(self.early, [""; 0]);
        self.verdict(uid)
            .map_or("Gone".to_owned(), |verdict| format!("{}: {}", verdict.reason, verdict.message))
    }

    /// The objects whose reason is none of these.
    pub(crate) fn other_than(&self, reasons: &[Reason]) -> Vec<Verdict> {
        self.ids.keys().filter_map(|uid| self.verdict(uid)).filter(|v| !reasons.contains(&v.reason)).collect()
    }

    pub(crate) fn run(&mut self, millis: u64) {
        for _ in 0..millis / TICK {
            self.mesh.tick();
            let now = self.now();
            self.deliver_edits(now);
            self.continue_reads(now);
            for action in self.observer.advance(&mut self.ledger, now) {
                self.start(action, now);
            }
            self.ledger.advance(now);
            for (id, notice) in self.ledger.take_events() {
                if matches!(notice, RolloutEvent::Converged { .. } | RolloutEvent::Gone) {
                    self.check(id);
                }
            }
            self.check_reached();
        }
    }

    fn check_reached(&mut self) {
        for (uid, (id, _)) in self.ids.clone() {
            let Some(generation) = self.ledger.rollout(id, 0).and_then(|rollout| rollout.reached) else {
                continue;
            };
            let known = self.reached.entry(uid.clone()).or_default();
            if !known.contains(&generation) && !self.converged.contains(&(id, generation)) {
                known.push(generation);
                self.check_held(&uid, generation);
            }
        }
    }

    fn check(&mut self, id: ObjectId) {
        let (uid, &(_, generation)) = self.ids.iter().find(|(_, (other, _))| *other == id).unwrap();
        self.trues += 1;
        self.converged.push((id, generation));
        self.check_held(&uid.clone(), generation);
    }

    fn check_held(&mut self, uid: &str, generation: i64) {
        let lacking = self.mesh.lacking(uid, generation);
        if !lacking.is_empty() {
            self.early.push(format!(
                "{uid} at {generation}, at {} ms, lacking on {lacking:?}",
                self.mesh.clock.now
            ));
        }
    }

    fn deliver_edits(&mut self, now: Instant) {
        while let Some((_, uid, generation)) = self.watch.pop_front_if(|(at, ..)| *at <= self.mesh.clock.now)
        {
            let (id, told) =
                self.ids.entry(uid.clone()).or_insert_with(|| (self.ledger.add_object(Source::Istio), 0));
            *told = generation;
            let Object { effect, namespace, .. } = self.mesh.config[&uid];
            let kind = match effect {
                Effect::Cluster => "DestinationRule",
                Effect::Route => "VirtualService",
                Effect::Policy => "AuthorizationPolicy",
                Effect::Listener | Effect::Port | Effect::Resend => "Telemetry",
            };
            let (kind, home) = (Kind::find(kind).unwrap(), namespace.unwrap_or(ROOT).to_owned());
            let (name, deleted) = (Name { kind, namespace: home, name: uid.clone() }, generation == DELETED);
            let spec = json!({"host": "web", "hosts": ["web"], "exportTo": [namespace.unwrap_or("*")]});
            if let Some(spec) = Spec::parse(&name, &spec) {
                self.observer.handle_spec(&name, (!deleted).then_some(spec), now);
            }
            let edit = Edit {
                needs_proxy: false,
                name,
                uid,
                generation,
                resource_version: None,
                deleted,
                was_rejected: false,
                revision: None,
                secrets: BTreeSet::new(),
            };
            self.observer.handle_edit(&mut self.ledger, *id, edit, now);
        }
    }

    fn continue_reads(&mut self, now: Instant) {
        for mut read in std::mem::take(&mut self.reads) {
            if read.next_at > self.mesh.clock.now {
                self.reads.push(read);
            } else if let Err(cause) = self.read_page(&mut read) {
                self.observer.handle_reading(&read.istiod, Err(cause.to_string()), now);
            } else if read.pages.is_empty() {
                self.observer.handle_reading(&read.istiod, Ok(read.reading), now);
            } else {
                self.reads.push(Read { next_at: self.mesh.clock.within(self.latency), ..read });
            }
        }
    }

    fn read_page(&self, read: &mut Read) -> anyhow::Result<()> {
        let path = read.pages.pop_front().unwrap();
        let page = self.mesh.page(read.istiod.parse()?, path).ok_or(anyhow::anyhow!("connection refused"))?;
        let page = (self.garble)(page).into_bytes();
        match path {
            "/debug/syncz" => read.reading.connections = Some(Connection::parse_all(&page)?),
            "/debug/configz" => read.reading.listing = Some(Listing::parse(&page)?),
            _ => {
                (read.reading.counters, read.reading.refusers) =
                    (Counters::parse(&page)?, Refusers::parse(&page));
            }
        }
        Ok(())
    }

    fn start(&mut self, action: Action, now: Instant) {
        match action {
            Action::Read { istiod, connections, listing } => {
                let wanted = [("/debug/syncz", connections), ("/debug/configz", listing), ("/metrics", true)];
                let pages =
                    wanted.into_iter().filter_map(|(path, is_wanted)| is_wanted.then_some(path)).collect();
                let next_at = self.mesh.clock.within(self.latency);
                self.reads.push(Read { istiod, next_at, pages, reading: Reading::default() });
            }
            Action::Write { target, .. } if !(self.may_write)(&target) => {
                self.observer
                    .handle_written(Err(WriteError { cause: "forbidden".to_owned(), is_denied: true }), now);
            }
            Action::Write { target: Target { beacon, namespace }, .. } => {
                let effect = match beacon {
                    Beacon::Telemetry => Effect::Listener,
                    Beacon::AuthorizationPolicy => Effect::Policy,
                    Beacon::EnvoyFilter => Effect::Resend,
                };
                let mut namespaces = self.mesh.proxies.iter().map(|proxy| proxy.namespace);
                let namespace = namespaces.find(|known| namespace.as_deref() == Some(known));
                let uid =
                    namespace.map_or(format!("{beacon:?}"), |namespace| format!("{namespace}/{beacon:?}"));
                self.beacons.push(uid.clone());
                let generation = i64::try_from(self.beacons.len()).unwrap();
                self.mesh.apply(&uid, Object { namespace, ..Object::new(generation, effect) });
                self.observer.handle_written(Ok((uid, generation)), now);
            }
        }
    }
}
