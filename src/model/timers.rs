//! Deadlines for a state machine, such as the end of a disconnected proxy's grace period.

use std::{collections::BTreeSet, time::Instant};

/// A set of timers, ordered by time and then by key. A key may have several.
#[derive(Debug)]
pub(crate) struct Timers<K>(BTreeSet<(Instant, K)>);

impl<K: Ord> Timers<K> {
    pub(crate) fn set(&mut self, at: Instant, key: K) {
        self.0.insert((at, key));
    }

    pub(crate) fn cancel(&mut self, at: Instant, key: K) {
        self.0.remove(&(at, key));
    }

    /// When the first timer is due.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.0.first().map(|(at, _)| *at)
    }

    /// Removes and returns the first timer, if it is due.
    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<(Instant, K)> {
        self.deadline().filter(|at| *at <= now).and_then(|_| self.0.pop_first())
    }
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<K: Ord> Extend<(Instant, K)> for Timers<K> {
    fn extend<I: IntoIterator<Item = (Instant, K)>>(&mut self, timers: I) {
        self.0.extend(timers);
    }
}

impl<K: Ord> FromIterator<(Instant, K)> for Timers<K> {
    fn from_iter<I: IntoIterator<Item = (Instant, K)>>(timers: I) -> Self {
        Self(timers.into_iter().collect())
    }
}
