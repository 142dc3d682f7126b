//! The wait for the proxies of an earlier run, or of a server that has ended.

use std::time::Instant;

use super::{BitSet, Ledger, StreamId, Timer};
use crate::{model::source::Source, rollout::reconnect::ReconnectBarrier};

/// The proxies that have connected with no config during the wait. They cannot be among those that it is for, so they
/// make up the number only once those have had time to come back.
#[derive(Default)]
pub(super) struct NewProxies {
    all: BitSet,
    /// When they start to count. It is set by the first.
    count_from: Option<Instant>,
}

impl Ledger {
    /// Publishes no count until this many proxies have connected and subscribed, or `--patience` has passed.
    pub fn expect_proxies(&mut self, proxies: u64, now: Instant) {
        self.expect_proxies_until(proxies, now + self.patience);
    }

    /// Like [`Ledger::expect_proxies`], with a given deadline. `u64::MAX` stands for an unknown number. It never
    /// shortens a wait that is under way.
    pub fn expect_proxies_until(&mut self, proxies: u64, until: Instant) {
        let before = self.barrier.as_ref().filter(|before| before.expected > self.returned());
        let barrier = ReconnectBarrier { expected: proxies, until };
        self.barrier = Some(before.map_or(barrier, |before| before.max(barrier)));
        self.dirty.extend(self.entries.keys().copied());
    }

    /// Stops waiting for a number of proxies, since their names are now known.
    pub fn stop_expecting_proxies(&mut self) {
        if let Some(barrier) = &mut self.barrier {
            barrier.expected = 0;
        }
    }

    /// Notes that the stream's proxy came with no config. Call it before [`Ledger::introduce_stream`].
    pub fn note_new_proxy(&mut self, stream: StreamId, now: Instant) {
        let Some((proxy, barrier)) = self.registry.find_proxy_of(stream).zip(self.barrier) else { return };
        self.new_proxies.all.insert(proxy);
        // After a start with default flags, that is above the longest backoff of an Envoy from `rollcall bootstrap`.
        let third = barrier.until.saturating_duration_since(now) / 3;
        let count_from = *self.new_proxies.count_from.get_or_insert(now + third);
        self.timers.extend((now < count_from).then_some((count_from, Timer::NewProxiesCount)));
    }

    /// Whether the wait for proxies after a start holds up the objects of this source.
    pub fn awaits_reconnects(&self, source: Source) -> bool {
        source == Source::Ads && self.barrier.is_some()
    }

    /// How many proxies a restart should wait for. `None` while this start still waits for its own.
    pub fn census(&self) -> Option<u64> {
        self.barrier.is_none().then(|| self.registry.len())
    }

    /// During the wait, how many proxies there are if all come back. It is 0 if that is not known.
    pub fn awaited_census(&self) -> u64 {
        let known = self.barrier.filter(|barrier| barrier.expected < u64::MAX);
        known.map_or(0, |barrier| barrier.expected.saturating_add(self.count_new_proxies()))
    }

    pub(super) fn review_barrier(&mut self, now: Instant) {
        let Some(barrier) = self.barrier else { return };
        let counts_new = self.new_proxies.count_from.is_some_and(|from| from <= now);
        if barrier.is_over(if counts_new { self.registry.introduced() } else { self.returned() }, now) {
            (self.barrier, self.new_proxies) = Default::default();
            self.dirty.extend(self.entries.keys().copied());
        }
    }

    fn returned(&self) -> u64 {
        self.registry.introduced() - self.count_new_proxies()
    }

    fn count_new_proxies(&self) -> u64 {
        self.registry.introduced_among(&self.new_proxies.all)
    }
}
