//! Generations that no object has any more, and that a proxy which was away may still run.
//!
//! A state-of-the-world response removes every cluster that it lacks. So the server needs a cluster's content even to
//! leave it in place, and that holds after the object's deletion has finished without that proxy.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use ahash::HashMap;

use super::item::Revision;
use crate::model::resource::ResourceType;

/// Beyond this many in a namespace, the oldest go early.
const MAX_PER_NAMESPACE: usize = 32;

#[derive(Debug)]
pub(super) struct Discarded {
    pub(super) revision: Arc<Revision>,
    /// Some proxy accepted all of it.
    pub(super) accepted: bool,
    /// The namespace and name of its object, if that is gone.
    pub(super) object: Option<[Arc<str>; 2]>,
}

#[derive(Default)]
pub(super) struct DiscardedGenerations {
    /// Oldest first, each with its expiry. That is `None` until the next tick.
    by_namespace: HashMap<Arc<str>, VecDeque<(Discarded, Option<Instant>)>>,
    has_new: bool,
    deadline: Option<Instant>,
}

impl DiscardedGenerations {
    pub(super) fn add(&mut self, namespace: &Arc<str>, generations: impl IntoIterator<Item = Discarded>) {
        let is_of_use = |it: &Discarded| {
            it.revision
                .items
                .iter()
                .any(|item| item.key().ty == ResourceType::Cluster || item.key().ty.drains())
        };
        for discarded in generations.into_iter().filter(is_of_use) {
            let all = self.by_namespace.entry(namespace.clone()).or_default();
            if all.len() == MAX_PER_NAMESPACE {
                all.pop_front();
            }
            all.push_back((discarded, None));
            self.has_new = true;
        }
    }

    pub(super) fn of(&self, namespace: &str) -> impl Iterator<Item = &Discarded> + use<'_> {
        self.by_namespace.get(namespace).into_iter().flatten().map(|(discarded, _)| discarded)
    }

    pub(super) fn tick(&mut self, now: Instant, lifetime: Duration) {
        if !self.has_new && self.deadline.is_none_or(|at| now < at) {
            return;
        }
        self.by_namespace.retain(|_, all| {
            all.retain_mut(|(_, until)| now < *until.get_or_insert(now + lifetime));
            !all.is_empty()
        });
        self.has_new = false;
        self.deadline = self.by_namespace.values().filter_map(|all| all.front()?.1).min();
    }

    pub(super) fn is_due(&self) -> bool {
        self.has_new
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }
}
