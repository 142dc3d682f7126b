//! How long replaced generations are kept for proxies that reconnect while a listener drains.
//!
//! A stream knows what its own proxy drains. A new stream on another server does not, and in state-of-the-world it
//! cannot leave a cluster in place without sending it.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use ahash::HashMap;

use crate::rollout::ledger::ObjectId;

#[derive(Default)]
pub(super) struct Retirement {
    /// The namespaces in which a listener was replaced lately, and until when it may drain.
    draining: HashMap<Arc<str>, Option<Instant>>,
    /// When to check each object for expired generations. `None` means at once.
    due: BTreeSet<(Option<Instant>, ObjectId)>,
}

impl Retirement {
    pub(super) fn note_listener(&mut self, namespace: &Arc<str>) {
        self.draining.insert(namespace.clone(), None);
    }

    /// Whether a proxy that gets this namespace's objects may be draining a listener.
    pub(super) fn may_drain(&self, root: &str, namespace: &str) -> bool {
        self.draining.contains_key(namespace)
            || self.draining.contains_key(root)
            || (namespace == root && !self.draining.is_empty())
    }

    pub(super) fn tick(&mut self, now: Instant, drain_time: Duration) {
        self.draining.retain(|_, until| now < *until.get_or_insert(now + drain_time));
    }

    pub(super) fn review(&mut self, id: ObjectId) {
        self.due.insert((None, id));
    }

    pub(super) fn schedule(&mut self, id: ObjectId, at: Option<Instant>) {
        self.due.extend(at.map(|at| (Some(at), id)));
    }

    pub(super) fn next_due(&mut self, now: Instant) -> Option<ObjectId> {
        self.due.first().filter(|(at, _)| *at <= Some(now))?;
        self.due.pop_first().map(|(_, id)| id)
    }

    pub(super) fn is_due(&self) -> bool {
        self.due.first().is_some_and(|(at, _)| at.is_none())
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.due.iter().find_map(|(at, _)| *at)
    }
}
