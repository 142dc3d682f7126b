//! Lets sessions share their large collections, and the outcomes of their large steps.
//!
//! When a fleet connects, every stream takes the same steps from the same states. So a step is computed for the first
//! stream, and the others copy its outcome. The cache key is a hash of the whole session, the step's arguments and
//! the catalog's version. The fields that differ between streams are moved out while the step runs, so that the step
//! cannot depend on them. Labels count only by the selectors that they match, so a label of a proxy's own costs nothing.

use std::{
    any::Any,
    hash::Hash,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Session, drains::Ends, order::ROUTING};
use crate::{
    model::resource::ResourceType,
    rollout::ledger::ObjectId,
    sources::ads::{
        catalog::Catalog,
        channel::{OpenNames, Traffic},
        item::{Item, Revision},
        sharing::{Bases, Copies, Fingerprint, Recent, Selectors},
        wire::{Bodies, Body, Nonce},
    },
};

/// For a step over fewer resources than this, computing is faster than a cache lookup.
pub(super) const LARGE: usize = 64;
/// Outcomes are dropped when they have been unused for `LIFETIME`, or cover `MAX_SIZE` resources in all.
const LIFETIME: Duration = Duration::from_secs(5);
const MAX_SIZE: usize = 1_000_000;
/// In a larger mesh the limit is this much for each object, so that the steps of one first sync still fit.
const MAX_SIZE_PER_OBJECT: usize = 500;
/// A session without its collections takes as much memory as this many resources in them.
const BARE_SESSION: usize = 100;

/// How many bytes of answered responses are cached. Without this, a fleet that connects gradually would have the same
/// response built again and again.
const MAX_KEPT_BYTES: usize = 64 << 20;

struct Outcome {
    after: Session,
    result: Box<dyn Any + Send>,
}

#[derive(Default)]
pub(in crate::sources::ads) struct SessionCache {
    pub(super) bodies: Bodies,
    held: Bases<Arc<str>, Arc<Item>>,
    pub(super) chosen: Bases<ObjectId, Arc<Revision>>,
    names: Bases<Arc<str>, ()>,
    open: Copies<OpenNames>,
    outcomes: Recent<Fingerprint, Outcome>,
    /// By address.
    kept: Recent<usize, Arc<Body>>,
    pub(in crate::sources::ads) expires: Option<Instant>,
    /// For tests: steps of any size are cached, and each cached outcome is checked against a computed one.
    pub(in crate::sources::ads) is_audited: bool,
    /// How many steps were taken from the cache.
    pub(in crate::sources::ads) spared: u64,
}

impl SessionCache {
    pub(in crate::sources::ads) fn tick(&mut self, now: Instant) {
        if self.expires.take_if(|at| *at <= now).is_some() {
            self.outcomes.drop_unused();
            self.kept.drop_unused();
        }
        if self.outcomes.size() + self.kept.size() > 0 {
            self.expires.get_or_insert(now + LIFETIME);
        }
    }

    /// Caches a stream's first response of a type, which the next stream to connect will need too.
    pub(super) fn keep(&mut self, body: &Arc<Body>) {
        let (address, size) = (Arc::as_ptr(body).addr(), body.size());
        if size > 0 && self.kept.size() + size <= MAX_KEPT_BYTES {
            self.kept.add(address, body.clone(), size);
        }
        self.kept.get(&address);
    }
}

/// Which of the catalog's selectors match the proxy.
#[derive(Clone, Copy, Default, Hash)]
pub(super) struct Selection {
    /// Identifies the selectors that were tried.
    version: Fingerprint,
    matching: Fingerprint,
}

/// The fields of a session that differ between streams.
#[derive(Default)]
struct Own {
    name: Arc<str>,
    nonce: Nonce,
    drain_ends: Ends,
    traffic: [Traffic; ResourceType::ALL.len()],
}

impl Session {
    /// Replaces this session's collections by shared ones, where another stream has equal ones.
    pub(super) fn share_collections(&mut self, cache: &mut SessionCache) {
        self.choices.chosen.share(&mut cache.chosen);
        for channel in &mut self.channels {
            let Some(subscription) = &mut channel.subscription else { continue };
            subscription.names.share(&mut cache.names);
            channel.held.share(&mut cache.held);
            if channel.open.len() >= LARGE || cache.is_audited {
                channel.open.share(&mut cache.open);
            }
        }
    }

    /// The number of resources that a step covers, or `None` if the step should not be cached. `more` is added to the
    /// number of open names.
    pub(super) fn size_to_share(&self, cache: &SessionCache, more: usize) -> Option<usize> {
        let open = self.channels.iter().map(|channel| channel.open.len()).sum::<usize>();
        // One route table can lead to every object, and a step follows those references.
        let follows_routes =
            !self.is_introduced() || ROUTING.into_iter().any(|ty| !self.channel(ty).open.is_empty());
        let size = more + open + if follows_routes { self.choices.chosen.len() } else { 0 };
        // Fallbacks contain times, and depend on what other proxies have accepted, so they cannot be cached.
        ((size >= LARGE || cache.is_audited)
            && self.rejections.holds.is_empty()
            && self.rejections.behind.is_empty())
        .then_some(size)
    }

    /// Runs a step, or copies its outcome from the cache. `inputs` must identify the step and everything that it
    /// captures, except the catalog.
    pub(super) fn step<T: Clone + Hash + Send + 'static>(
        &mut self,
        (catalog, cache): (&Catalog, &mut SessionCache),
        more: usize,
        inputs: impl Hash,
        step: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let Some(size) = self.size_to_share(cache, more) else { return step(self) };
        let (mut own, moments) = (Own::default(), self.startup.moments);
        self.update_selection(catalog);
        // These may have left the catalog, along with their selectors.
        let others: Vec<_> = self.choices.others().map(|revision| self.is_selected_by(revision)).collect();
        let discarded: Vec<_> = self.discarded(catalog).map(|it| it.revision.serial).collect();
        self.swap_own(&mut own);
        let key =
            Fingerprint::of(&(&*self, others, discarded, catalog.version_for(&self.node.namespace), inputs));
        let result = if let Some(Outcome { after, result }) = cache.outcomes.get(&key) {
            let result: &T = result.downcast_ref().expect("the key names the step");
            if cache.is_audited {
                let own_result = step(self);
                assert!(
                    Fingerprint::of(&(&*self, own_result)) == Fingerprint::of(&(after, result)),
                    "a shared step differs"
                );
            }
            let labels = mem::take(&mut self.node.labels);
            *self = after.clone();
            (self.startup.moments, self.node.labels) = (moments, labels);
            cache.spared += 1;
            result.clone()
        } else {
            let result = step(self);
            self.share_collections(cache);
            if cache.outcomes.size() >= MAX_SIZE.max(MAX_SIZE_PER_OBJECT * self.choices.chosen.len()) {
                cache.outcomes = Recent::default();
            }
            let mut outcome = Outcome { after: self.clone(), result: Box::new(result.clone()) };
            outcome.after.node.labels.clear();
            cache.outcomes.add(key, outcome, size + BARE_SESSION);
            result
        };
        self.swap_own(&mut own);
        result
    }

    fn update_selection(&mut self, catalog: &Catalog) {
        let all = || catalog.selectors_for(&self.node.namespace);
        let version = all().map(Selectors::version).sum();
        if self.selection.version != version {
            let matching = all().map(|selectors| selectors.matching(&self.node.labels)).sum();
            self.selection = Selection { version, matching };
        }
    }

    fn swap_own(&mut self, own: &mut Own) {
        mem::swap(&mut self.node.name, &mut own.name);
        mem::swap(&mut self.nonce, &mut own.nonce);
        self.drains.swap_ends(&mut own.drain_ends);
        for (channel, traffic) in self.channels.iter_mut().zip(&mut own.traffic) {
            channel.swap_traffic(traffic);
        }
    }
}
