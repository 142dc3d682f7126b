//! Works out from outside istiod which proxies have an edit, with no I/O and no clock.
//!
//! istiod does not say which push holds which generation, and a proxy that it skipped looks like one that it has
//! yet to reach. But it handles each connection's pushes in order. So once an edit must be in a push, a *round*
//! causes a later push (by writing a *beacon*) and notes that push's version (the *fence*). A proxy that answers
//! that version and then catches up on every type has *passed* the round, and all earlier ones.

mod audience;
mod beacons;
mod blame;
mod drain;
mod fence;
mod istiod;
mod nack;
mod object;
mod pace;
mod pods;
mod proxy;
mod registry;
mod report;
mod resend;
mod rounds;
mod share;
mod store;
mod superseded;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use self::{
    audience::Audiences, beacons::Beacons, istiod::Istiod, object::PendingObject, registry::ProxyRegistry,
    rounds::Rounds,
};
pub use self::{
    beacons::{Beacon, Target, WriteError},
    object::Edit,
    pods::Pod,
    registry::Census,
    share::{Request, Share},
};
use super::{
    labels::Selector,
    reach::{Index, Spec},
    reply::Reading,
};
use crate::{
    model::{object::Name, source::Source},
    rollout::ledger::{Ledger, ObjectId, Phase, UnknownReason},
};

/// The `source` of Istio's proxies in the ledger and in metrics.
pub const SOURCE: &str = "istiod";
/// The suffix of every message whose verdict no beacon backs.
pub const BEST_EFFORT: &str = "(best effort)";
/// How long a deletion is followed.
const DELETION_MEMORY: Duration = Duration::from_hours(1);

/// The values of `istio.io/rev` that an istiod reads.
pub type Revisions = Arc<[String]>;

/// How the observer may act.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How long a disconnected proxy still counts, and how long it takes before a message names what is late.
    pub patience: Duration,
    /// The least time, on average, between two rounds that reach the whole mesh.
    pub round_interval: Duration,
    /// Write no beacon, and wait for istiod to fall idle instead.
    pub read_only: bool,
    /// Have istiod resend a proxy's config when an ACK may have erased its NACK.
    pub resend: bool,
}

/// What the driver has to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Read an istiod's metrics, and answer with [`Observer::handle_reading`]. Each has one read at a time.
    Read {
        /// The name that [`Observer::handle_istiods`] gave it.
        istiod: Arc<str>,
        /// Read `syncz` too.
        connections: bool,
        /// Read `configz` too.
        listing: bool,
    },
    /// Edit a beacon, and answer with [`Observer::handle_written`]. There is one write at a time.
    Write {
        /// The beacon to edit.
        target: Target,
        /// To be stored on the beacon, for the next start to expect.
        census: Census,
    },
}

/// The state machine. Input comes through the `handle_*` methods, and output through [`Observer::advance`].
pub struct Observer {
    settings: Settings,
    /// The mesh's root namespace.
    root: Arc<str>,
    istiods: BTreeMap<Arc<str>, Istiod>,
    /// Why the list of istiods cannot be trusted.
    discovery_fault: Option<Arc<str>>,
    registry: ProxyRegistry,
    index: Index,
    audiences: Audiences,
    rounds: Rounds,
    beacons: Beacons,
    /// Only the unfinished ones.
    objects: BTreeMap<ObjectId, PendingObject>,
    /// The pending objects or their audiences have changed since NACKs were last blamed on them.
    is_blame_stale: bool,
    /// When a rollout last moved.
    last_progress: Instant,
    shares: Vec<(ObjectId, i64, Share)>,
}

impl Observer {
    /// No object counts the proxies that match one of the `ignored` selectors.
    pub fn new(settings: Settings, root_namespace: &str, ignored: Vec<Selector>, now: Instant) -> Self {
        Self {
            settings,
            root: root_namespace.into(),
            istiods: BTreeMap::new(),
            discovery_fault: None,
            registry: ProxyRegistry::new(settings.patience, ignored),
            index: Index::default(),
            audiences: Audiences::default(),
            rounds: Rounds::default(),
            beacons: Beacons::new(now),
            objects: BTreeMap::new(),
            is_blame_stale: false,
            last_progress: now,
            shares: Vec::new(),
        }
    }

    /// Publishes no count until the proxies from before the start are back, or the grace period is over.
    pub fn expect_proxies(&mut self, census: Census, now: Instant) {
        self.registry.expect(census, now);
    }

    /// Takes all the istiods that there are, or the reason why they are not known.
    pub fn handle_istiods(&mut self, found: Result<BTreeMap<Arc<str>, Revisions>, String>, now: Instant) {
        self.discovery_fault = match &found {
            Ok(found) => found.is_empty().then(|| "its Service has no endpoints".into()),
            Err(cause) => Some(cause.as_str().into()),
        };
        let Ok(found) = found else { return };
        let mut has_changed = false;
        for (name, _) in
            self.istiods.extract_if(.., |name, istiod| found.get(name) != Some(&istiod.revisions))
        {
            self.registry.disconnect(&name, now);
            self.index.remove_istiod(&name, now);
            has_changed = true;
        }
        for (name, revisions) in found {
            has_changed |= !self.istiods.contains_key(&name);
            self.istiods.entry(name).or_insert_with(|| Istiod::new(revisions));
        }
        if has_changed {
            self.begin_again(now);
        }
    }

    /// Takes the answer to an [`Action::Read`].
    pub fn handle_reading(&mut self, name: &Arc<str>, reading: Result<Reading, String>, now: Instant) {
        let counted = self.counted_round();
        let Some(istiod) = self.istiods.get_mut(name) else { return };
        let mut news = istiod.take(reading, now);
        if news.needs_beacon {
            self.beacons.forget_since(self.rounds.latest);
        }
        if let Some(specs) = news.specs.take() {
            self.index.list(name, specs, now);
            let pending: HashSet<_> = self.objects.values().map(|object| &object.name).collect();
            self.index.expire(|name| pending.contains(name), now);
        }
        if let Some(list) = news.list {
            if self.registry.take(name, istiod, list, counted, now) {
                self.last_progress = now;
            }
            istiod.owes_listing |= self.registry.has_undated_error();
        }
        if news.restarted {
            self.registry.disconnect(name, now);
            self.begin_again(now);
        }
    }

    /// Takes the spec that our watch shows for an object. `None` is a deletion.
    pub fn handle_spec(&mut self, name: &Name, spec: Option<Spec>, now: Instant) {
        self.index.watch(name, spec, now);
    }

    /// Notes that some proxy may have a spec of this object that [`Observer::handle_spec`] was never given.
    pub fn handle_unseen_versions(&mut self, name: &Name, now: Instant) {
        self.index.add_unknown(name, now);
    }

    /// Starts following a version of an object, or its deletion, in place of all but the oldest unfinished one.
    pub fn handle_edit(&mut self, ledger: &mut Ledger, id: ObjectId, edit: Edit, now: Instant) {
        if edit.name.kind.source == Source::Istio {
            ledger.observe(id, edit.generation, if edit.deleted { Phase::Deleted } else { Phase::Served });
            ledger.confirm(id, edit.generation);
            ledger.set_unknown(id, Some(UnknownReason::Unprocessed));
        }
        let before = self.objects.remove(&id);
        let is_restored = |before: &PendingObject| {
            !edit.deleted && edit.resource_version.is_none() && edit.generation <= before.generation
        };
        if before.as_ref().is_some_and(is_restored) {
            // etcd has been restored, and what the istiods last listed may be older than the lost edits.
            self.istiods.values_mut().for_each(|istiod| istiod.store.distrust(&edit.uid));
        }
        self.registry.note_edit(id);
        self.objects.insert(id, PendingObject::new(edit, before, now));
        (self.is_blame_stale, self.last_progress) = (true, now);
    }

    /// Puts an unfinished object through another round. NACKs that no resend can settle are forgiven.
    pub fn handle_recheck(&mut self, id: ObjectId, now: Instant) {
        let Some(object) = self.objects.get_mut(&id) else { return };
        object.recheck(now);
        self.registry.note_recheck(&object.audience.counted);
        self.last_progress = now;
    }

    /// Stops following an object, with no verdict.
    pub fn forget(&mut self, id: ObjectId) {
        self.is_blame_stale |= self.objects.remove(&id).is_some();
    }

    /// Takes a Pod, as `namespace/name`. `None` says that it is deleted or has finished.
    pub fn handle_pod(&mut self, name: &str, pod: Option<Pod>, now: Instant) {
        self.registry.take_pod(name, pod, now);
    }

    /// Notes that these are all the Pods that there are.
    pub fn handle_pods_listed(&mut self, listed: &HashSet<String>, now: Instant) {
        self.registry.keep_pods(listed, now);
    }

    /// Tells the ledger what follows from all that has come in, and says what to do next. It must run
    /// after every `handle_*`, before the ledger advances.
    pub fn advance(&mut self, ledger: &mut Ledger, now: Instant) -> Vec<Action> {
        let expired = |_: &_, object: &mut PendingObject| {
            object.version.is_deletion() && now > object.arrived + DELETION_MEMORY
        };
        for (id, _) in self.objects.extract_if(.., expired) {
            ledger.remove_object(id);
            self.is_blame_stale = true;
        }
        self.registry.sync(ledger, self.all_istiods_answer(), now);
        self.note_listings();
        self.update_audiences();
        self.conclude_resends(now);
        self.assign_blame();
        self.report(ledger, now);
        self.start_round(now);
        self.next_write(now).into_iter().chain(self.due_reads(now)).collect()
    }

    /// Sends everything unfinished through a new round. An istiod that was not followed may have served anything
    /// so far, and one that has gone can no longer be asked about NACKs.
    fn begin_again(&mut self, now: Instant) {
        self.objects.values_mut().for_each(PendingObject::begin_again);
        self.registry.begin_again();
        (self.is_blame_stale, self.last_progress) = (true, now);
    }

    fn all_istiods_answer(&self) -> bool {
        let answers = |istiod: &Istiod| istiod.fault.is_none() && istiod.store.listed.is_some();
        self.discovery_fault.is_none() && !self.istiods.is_empty() && self.istiods.values().all(answers)
    }

    /// The latest round after whose fence every istiod has listed its connections.
    fn counted_round(&self) -> u64 {
        self.istiods.values().map(|istiod| istiod.fences.counted).min().unwrap_or(0)
    }
}
