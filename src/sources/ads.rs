//! The built-in ADS server. [`Server`] is all of its logic, with no I/O; [`service`] puts it on gRPC.

pub mod batching;
mod catalog;
mod channel;
pub mod csds;
mod item;
pub mod request;
mod run;
pub mod service;
mod session;
mod sharing;
pub mod shedding;
mod streams;
mod subscription;
mod wire;

use std::{
    collections::BTreeSet,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use self::{
    catalog::{Catalog, Latest, Object},
    streams::Streams,
};
pub use self::{
    catalog::{Generation, LastGood, Seniority},
    item::{Content, Revision},
    wire::{Protocol, Response},
};
use crate::{
    ledger::{Ledger, ObjectId, Phase},
    resource::Key,
};

/// The ledger's name for this source.
pub const SOURCE: &str = "ads";

#[derive(Clone, Debug)]
pub struct Settings {
    /// Objects in this namespace reach every proxy.
    pub root_namespace: String,
    /// How long a disconnected proxy keeps its place.
    pub proxy_grace: Duration,
    /// How long to wait for a proxy before saying so.
    pub patience: Duration,
    pub max_streams: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            root_namespace: "rollcall-system".to_owned(),
            proxy_grace: Duration::from_secs(10),
            patience: Duration::from_secs(30),
            max_streams: 50_000,
        }
    }
}

/// What was stored about an object before the start.
#[derive(Debug, Default)]
pub struct Past {
    /// Its last good generation, and whether that reached True.
    pub good: Option<(Content, bool)>,
    /// Proxies may have been given generations of which there is no record.
    pub unknown: bool,
}

/// The catalog and every stream. Changes take effect, together, at the next [`Server::flush`].
pub struct Server {
    settings: Settings,
    catalog: Catalog,
    streams: Streams,
    changed: BTreeSet<ObjectId>,
}

impl Server {
    pub fn new(settings: Settings) -> Self {
        let catalog = Catalog::new(settings.root_namespace.as_str().into());
        Self { settings, catalog, streams: Streams::default(), changed: BTreeSet::new() }
    }

    /// Adds an object with nothing to serve yet.
    pub fn add(&mut self, id: ObjectId, namespace: &str, seniority: Seniority, past: Past) {
        let good = past
            .good
            .map(|(content, converged)| LastGood { revision: Revision::new(id, content, None), converged });
        let object = Object {
            namespace: namespace.into(),
            seniority,
            generation: 0,
            latest: Latest::Deleted,
            good,
            earlier: None,
            refused: false,
            accepted: false,
            past_unknown: past.unknown,
            heir: None,
        };
        self.catalog.insert(id, object);
    }

    /// Notes that `heir` has the name that `id` had.
    pub fn succeed(&mut self, id: ObjectId, heir: ObjectId) {
        self.catalog.update(id, |object| object.heir = Some(heir));
    }

    /// Sets the object's present generation; `None` deletes it. Returns the objects whose references
    /// this may have satisfied or broken.
    pub fn put(
        &mut self,
        ledger: &mut Ledger,
        id: ObjectId,
        number: i64,
        generation: Option<Generation>,
    ) -> Vec<ObjectId> {
        let before = self.serving(id).cloned();
        let mut phase = Phase::Served;
        self.catalog.update(id, |object| {
            object.earlier =
                object.valid().filter(|_| !object.has_converged()).or(object.earlier.as_ref()).cloned();
            object.good = object.last_good();
            (object.generation, object.refused, object.accepted) = (number, false, false);
            object.latest = match generation {
                Some(Generation::Valid(content)) => Latest::Valid(Revision::new(
                    id,
                    content,
                    before.as_ref().or(object.good()).map(Arc::as_ref),
                )),
                Some(Generation::Invalid { selector }) => {
                    phase = Phase::Invalid { serving: object.good().map(|good| good.generation) };
                    Latest::Invalid(selector)
                }
                None => {
                    phase = Phase::Deleted;
                    Latest::Deleted
                }
            };
        });
        ledger.observe(id, number, phase);
        self.changed.insert(id);

        let Some(object) = self.catalog.get(id) else { return Vec::new() };
        let only_in = |a: Option<&Arc<Revision>>, b: Option<&Arc<Revision>>| -> Vec<Key> {
            let keys = a.into_iter().flat_map(|a| &a.items).map(|item| item.key());
            keys.filter(|key| b.is_none_or(|b| b.get(key).is_none())).cloned().collect()
        };
        let came_or_went =
            [only_in(before.as_ref(), object.serving()), only_in(object.serving(), before.as_ref())].concat();
        came_or_went.iter().flat_map(|key| self.catalog.dependants(&object.namespace, key)).collect()
    }

    /// Makes that generation the one to fall back to. Word from another replica may come after the next edit.
    pub fn mark_converged(&mut self, ledger: &mut Ledger, id: ObjectId, generation: i64) {
        let Some(object) = self.catalog.get(id) else { return };
        let is_news =
            object.good.as_ref().is_none_or(|good| !good.converged || good.revision.generation < generation);
        let mut known = object.valid().into_iter().chain(&object.earlier).chain(object.good());
        let Some(revision) = known.find(|revision| is_news && revision.generation == generation).cloned()
        else {
            return;
        };
        let is_served_instead = matches!(object.latest, Latest::Invalid(_));
        self.catalog.update(id, |object| {
            (object.good, object.earlier) = (Some(LastGood { revision, converged: true }), None);
        });
        if is_served_instead {
            ledger.set_phase(id, Phase::Invalid { serving: Some(generation) });
        }
        self.changed.extend((is_served_instead || self.streams.any_fall_back()).then_some(id));
    }

    /// Whether the present generation is known to have reached every proxy.
    pub fn has_converged(&self, id: ObjectId) -> bool {
        self.catalog.get(id).is_some_and(Object::has_converged)
    }

    /// Drops a deleted object that no proxy holds any more.
    pub fn forget(&mut self, id: ObjectId) {
        self.catalog.remove(id);
    }

    /// While there is a `gap`, nothing is taken from a proxy that came with config of its own.
    pub fn set_incomplete(&mut self, gap: Option<String>) {
        let gap = gap.map(Arc::from);
        if self.catalog.incomplete != gap {
            self.catalog.incomplete = gap;
            self.streams.stir_all();
        }
    }

    pub fn serving(&self, id: ObjectId) -> Option<&Arc<Revision>> {
        self.catalog.get(id)?.serving()
    }

    /// The generation that a restart would need if the next one were invalid.
    pub fn last_good(&self, id: ObjectId) -> Option<LastGood> {
        self.catalog.get(id)?.last_good()
    }

    /// Whether an object that reaches this namespace has the resource.
    pub fn supplies(&self, namespace: &str, key: &Key) -> bool {
        self.catalog.supplies(namespace, key)
    }

    /// Brings every stream up to the catalog and the time, and tells the ledger where they stand.
    pub fn flush(&mut self, ledger: &mut Ledger, now: Instant) {
        let changed = mem::take(&mut self.changed);
        self.reconsider(&changed);
        self.fire_timers(ledger, now);
        self.report(ledger);
        self.streams.commons.tick(now);
        for id in changed {
            if let Some(object) = self.catalog.get(id) {
                ledger.confirm(id, object.generation);
            }
        }
    }

    /// For tests: streams share steps of any size, and panic if a spared step would have ended otherwise.
    pub fn audit_sharing(&mut self) {
        self.streams.commons.is_audited = true;
    }

    /// How many times a stream has taken a step's outcome from another.
    pub fn steps_spared(&self) -> u64 {
        self.streams.commons.spared
    }

    /// Whether [`Server::flush`] has anything to do before the next deadline.
    pub fn needs_flush(&self) -> bool {
        !self.changed.is_empty()
    }
}
