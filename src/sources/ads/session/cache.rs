//! What sessions share: their large collections, and the outcomes of their large steps.
//!
//! A fleet that connects takes the same steps from the same states. So a step is worked out for the
//! first stream, and the others take its outcome. It is found by a hash of the whole session, the
//! step's arguments and the catalog's version. What differs from stream to stream is set aside
//! while the step runs, so the step cannot depend on it.

use std::{
    any::Any,
    hash::Hash,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use super::Session;
use crate::{
    ads::{
        catalog::Catalog,
        channel::{OpenNames, Traffic},
        item::{Item, Revision},
        sharing::{Bases, Copies, Print, Recent},
        wire::{Bodies, Body},
    },
    ledger::ObjectId,
    resource::ResourceType,
};

/// A step over fewer resources than this is done sooner than it is looked up.
const LARGE: usize = 64;
/// Outcomes are dropped once they have not been taken for this long, or are about this many resources in all.
const LIFETIME: Duration = Duration::from_secs(5);
const MAX_SIZE: usize = 1_000_000;
/// A session without its collections takes as much memory as this many resources in them.
const BARE_SESSION: usize = 100;

/// How many bytes of responses are kept beyond their flights, likewise. A fleet that connects over some time would
/// otherwise have them built again and again.
const MAX_KEPT_BYTES: usize = 64 << 20;

struct Outcome {
    after: Session,
    result: Box<dyn Any + Send>,
}

#[derive(Default)]
pub(in crate::ads) struct Commons {
    pub(super) bodies: Bodies,
    held: Bases<Arc<str>, Arc<Item>>,
    pub(super) chosen: Bases<ObjectId, Arc<Revision>>,
    names: Bases<Arc<str>, ()>,
    open: Copies<OpenNames>,
    outcomes: Recent<Print, Outcome>,
    /// By address.
    kept: Recent<usize, Arc<Body>>,
    pub(in crate::ads) expires: Option<Instant>,
    /// For tests: steps of any size are shared, and each outcome that is taken is checked.
    pub(in crate::ads) is_audited: bool,
    /// How many steps were spared.
    pub(in crate::ads) spared: u64,
}

impl Commons {
    pub(in crate::ads) fn tick(&mut self, now: Instant) {
        if self.expires.take_if(|at| *at <= now).is_some() {
            self.outcomes.drop_unused();
            self.kept.drop_unused();
        }
        if self.outcomes.size() + self.kept.size() > 0 {
            self.expires.get_or_insert(now + LIFETIME);
        }
    }

    /// For a stream's first response of a type, which the next stream to connect will want too.
    pub(super) fn keep(&mut self, body: &Arc<Body>) {
        let (address, size) = (Arc::as_ptr(body).addr(), body.size());
        if size > 0 && self.kept.size() + size <= MAX_KEPT_BYTES {
            self.kept.add(address, body.clone(), size);
        }
        self.kept.get(&address);
    }
}

/// The part of a session that is its stream's alone.
#[derive(Default)]
struct Own {
    name: Arc<str>,
    salt: u64,
    responses: u64,
    traffic: [Traffic; ResourceType::ALL.len()],
}

impl Session {
    /// Gives up the collections that another stream has too.
    pub(super) fn share_collections(&mut self, commons: &mut Commons) {
        self.chosen.share(&mut commons.chosen);
        for channel in &mut self.channels {
            let Some(subscription) = &mut channel.subscription else { continue };
            subscription.names.share(&mut commons.names);
            channel.held.share(&mut commons.held);
            if channel.open.len() >= LARGE || commons.is_audited {
                channel.open.share(&mut commons.open);
            }
        }
    }

    /// How many resources a step goes over, if it is worth sharing. `more` is beyond the open ones.
    pub(super) fn size_to_share(&self, commons: &Commons, more: usize) -> Option<usize> {
        let size = more + self.channels.iter().map(|channel| channel.open.len()).sum::<usize>();
        // Holds have times in them, and depend on what other proxies have accepted.
        ((size >= LARGE || commons.is_audited) && self.holds.is_empty() && self.behind.is_empty())
            .then_some(size)
    }

    /// Takes a step, or takes its outcome from a stream that has. `inputs` must name the step and
    /// all that it captures but the catalog.
    pub(super) fn step<T: Clone + Hash + Send + 'static>(
        &mut self,
        (catalog, commons): (&Catalog, &mut Commons),
        more: usize,
        inputs: impl Hash,
        step: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let Some(size) = self.size_to_share(commons, more) else { return step(self) };
        let (mut own, moments) = (Own::default(), self.moments);
        self.swap_own(&mut own);
        let key = Print::of(&(&*self, catalog.version_for(&self.node.namespace), inputs));
        let result = if let Some(Outcome { after, result }) = commons.outcomes.get(&key) {
            let result: &T = result.downcast_ref().expect("the key names the step");
            if commons.is_audited {
                let own_result = step(self);
                assert!(
                    Print::of(&(&*self, own_result)) == Print::of(&(after, result)),
                    "a shared step differs"
                );
            }
            *self = Self { moments, ..after.clone() };
            commons.spared += 1;
            result.clone()
        } else {
            let result = step(self);
            self.share_collections(commons);
            if commons.outcomes.size() >= MAX_SIZE {
                commons.outcomes = Recent::default();
            }
            let outcome = Outcome { after: self.clone(), result: Box::new(result.clone()) };
            commons.outcomes.add(key, outcome, size + BARE_SESSION);
            result
        };
        self.swap_own(&mut own);
        result
    }

    fn swap_own(&mut self, own: &mut Own) {
        mem::swap(&mut self.node.name, &mut own.name);
        mem::swap(&mut self.salt, &mut own.salt);
        mem::swap(&mut self.responses, &mut own.responses);
        for (channel, traffic) in self.channels.iter_mut().zip(&mut own.traffic) {
            channel.swap_traffic(traffic);
        }
    }
}
