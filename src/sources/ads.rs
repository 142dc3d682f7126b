//! The built-in ADS server. [`Server`] is all of its logic, with no I/O.

mod catalog;
mod channel;
mod cluster_check;
mod cut_off;
mod discarded;
mod edits;
mod freshness;
mod history;
mod item;
mod kept;
mod marks;
mod named_deletions;
mod referents;
pub mod request;
mod resolver;
mod retirement;
pub(crate) mod run;
mod session;
mod sharing;
mod streams;
mod subscription;
mod superseded;
mod wire;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

pub(crate) use self::session::resources::Entry as ResourceStatus;
pub use self::{
    catalog::Precedence,
    cut_off::ApiServerOutage,
    item::Revision,
    kept::{KeptGeneration, LEADER, Mark, Marks, Past},
    resolver::Lookup,
    wire::Response,
};
use self::{
    catalog::{Catalog, CatalogEntry},
    cut_off::CutOff,
    marks::Served,
    named_deletions::NamedDeletions,
    retirement::Retirement,
    streams::Streams,
};
pub use crate::model::{
    generation::{Content, Generation},
    resource::Protocol,
};
use crate::{
    model::{resource::Key, source::Source},
    rollout::ledger::{Ledger, ObjectId},
};

/// The ledger's name for this source.
pub const SOURCE: &str = Source::Ads.name();

#[derive(Clone, Debug)]
pub struct Settings {
    /// Objects in this namespace reach every proxy.
    pub root_namespace: String,
    /// How long a disconnected proxy still counts.
    pub proxy_grace: Duration,
    /// The base timeout for a proxy that is expected to connect or answer.
    pub patience: Duration,
    /// How long a replaced listener may go on serving its open connections.
    pub drain_time: Duration,
    /// How long a deleted object is still served, in case it is created again.
    pub deletion_grace: Duration,
    pub max_streams: usize,
    /// The namespaces whose Secrets may be served.
    pub secret_namespaces: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            root_namespace: "rollcall-system".to_owned(),
            proxy_grace: Duration::from_secs(10),
            patience: Duration::from_secs(30),
            drain_time: Duration::from_mins(10),
            deletion_grace: Duration::from_secs(5),
            max_streams: 50_000,
            secret_namespaces: Vec::new(),
        }
    }
}

/// The catalog and every stream. Changes take effect, together, at the next [`Server::flush`].
pub struct Server {
    settings: Settings,
    catalog: Catalog,
    streams: Streams,
    /// Objects for which every stream has to choose a generation again.
    changed: BTreeSet<ObjectId>,
    marked: BTreeSet<ObjectId>,
    /// Serials of generations that were found accepted and not held up, since any mark last changed. Each proxy that
    /// connects asks that of all, and the catalog is too large for the CPU's cache.
    proven: ahash::HashSet<u64>,
    /// What each object served before its marks changed, since the last flush.
    served_before: BTreeMap<ObjectId, Served>,
    /// Objects whose latest generation may be waiting for a proxy that its selector matches.
    unselected: BTreeSet<ObjectId>,
    named_deletions: NamedDeletions,
    retirement: Retirement,
    /// Counts edits, to tell which object had a name first.
    stamp: u64,
    is_loaded: bool,
    cut_off: Option<CutOff>,
    /// Set after a start with no stored state. A proxy that arrives with config before this time shows that there was
    /// an earlier run. The flag says that one has arrived.
    earlier_run: Option<(Instant, bool)>,
}

impl Server {
    pub fn new(settings: Settings) -> Self {
        let catalog = Catalog::new(&settings);
        Self {
            settings,
            catalog,
            streams: Streams::default(),
            changed: BTreeSet::new(),
            marked: BTreeSet::new(),
            proven: ahash::HashSet::default(),
            served_before: BTreeMap::new(),
            unselected: BTreeSet::new(),
            named_deletions: NamedDeletions::new(),
            retirement: Retirement::default(),
            stamp: edits::FIRST_STAMP,
            is_loaded: false,
            cut_off: None,
            earlier_run: None,
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Whether the current generation is known to have reached every proxy.
    pub fn has_converged(&self, id: ObjectId) -> bool {
        self.catalog.get(id).is_some_and(CatalogEntry::has_converged)
    }

    /// `gap` says why the catalog may lack config that proxies run. While it is set, nothing is removed from a proxy
    /// that arrived with config.
    pub fn set_incomplete(&mut self, gap: Option<String>) {
        let gap = gap.map(Arc::from);
        if self.catalog.incomplete != gap {
            self.catalog.incomplete = gap;
            self.streams.mark_all_dirty();
        }
    }

    /// Call this after a start with no record of the fleet. If a proxy arrives with config before `until`, there was
    /// an earlier run, and verdicts wait for its other proxies until then.
    pub fn expect_fleet_if_resumed(&mut self, until: Instant) {
        self.earlier_run = Some((until, false));
    }

    /// The latest generation if it is valid, or else the one that new proxies get instead.
    pub fn serving(&self, id: ObjectId) -> Option<&Arc<Revision>> {
        let object = self.catalog.get(id)?;
        object.valid().or_else(|| object.serving())
    }

    /// Exactly the generations to store, oldest first. Of several with one number, only the last is stored.
    pub fn kept(&self, id: ObjectId) -> Vec<KeptGeneration> {
        let Some(object) = self.catalog.get(id) else { return Vec::new() };
        let mut kept = object.history.kept(&object.latest);
        if let Some(newest) = kept.last_mut() {
            newest.marks.after_gap = object.gap.is_some();
        }
        kept
    }

    /// An earlier generation that is served in place of the latest, and that the leader may never have seen.
    pub fn fallback_unknown_to_leader(&self, id: ObjectId) -> Option<KeptGeneration> {
        let object = self.catalog.get(id).filter(|object| !object.is_deleted())?;
        object.history.good_unknown_to_leader().filter(|good| {
            good.revision.generation < object.generation
                && (object.applied().is_none() || object.is_held_up())
        })
    }

    /// Whether an object that reaches this namespace has the resource.
    pub fn supplies(&self, namespace: &str, key: &Key) -> bool {
        self.catalog.supplies(namespace, key)
    }

    /// Applies catalog changes and due timers to every stream, and reports the streams' ACK states to the ledger.
    pub fn flush(&mut self, ledger: &mut Ledger, now: Instant) {
        self.review_changes(now);
        self.review_marks();
        self.find_named_deletions(ledger);
        let changed = mem::take(&mut self.changed);
        let resolved = self.catalog.resolve(now);
        self.reconsider(&changed);
        self.follow_resolved(&resolved);
        self.handle_postponed(ledger, now);
        self.evict(ledger, now);
        if let Some((until, _)) = self.earlier_run.take_if(|(until, is_shown)| *is_shown || now >= *until)
            && now < until
        {
            ledger.expect_proxies_until(u64::MAX, None, until);
        }
        self.fire_timers(ledger, now);
        self.report(ledger, now);
        self.block_named_deletions(ledger);
        self.recount_secrets(ledger);
        self.review_marks();
        self.streams.cache.tick(now);
        for id in changed {
            if let Some(object) = self.catalog.get(id) {
                ledger.confirm(id, object.generation);
            }
        }
    }

    /// For tests: streams share steps of any size, and panic if a cached outcome differs from a computed one.
    pub fn audit_sharing(&mut self) {
        self.streams.cache.is_audited = true;
    }

    /// How many times a stream has taken a step's outcome from another.
    pub fn steps_spared(&self) -> u64 {
        self.streams.cache.spared
    }

    /// Whether [`Server::flush`] has anything to do before the next deadline.
    pub fn needs_flush(&self) -> bool {
        !(self.changed.is_empty() && self.marked.is_empty())
            || self.retirement.is_due()
            || self.catalog.discarded.is_due()
            || self.catalog.resolver.is_due()
    }
}
