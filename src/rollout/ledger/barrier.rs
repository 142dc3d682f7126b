//! The wait for the proxies of an earlier run, or of a server that has ended.

use std::time::Instant;

use super::{BitSet, Ledger, StreamId, Timer};
use crate::{model::source::Source, rollout::reconnect::ReconnectBarrier};

/// The proxies that have connected with no config since the awaited ones were counted. They cannot be among those, so
/// they make up the number only once those have had time to come back.
pub(super) struct NewProxies {
    all: BitSet,
    /// When the awaited ones were counted. `None` if that was before this server started.
    since: Option<Instant>,
    count_from: Instant,
}

impl Ledger {
    /// Publishes no count until this many proxies have connected and subscribed, or `--patience` has passed.
    pub fn expect_proxies(&mut self, proxies: u64, now: Instant) {
        self.expect_proxies_until(proxies, None, now + self.patience);
    }

    /// Like [`Ledger::expect_proxies`], with the time at which they were counted and a deadline. `u64::MAX` stands for
    /// an unknown number. It never shortens a wait that is under way.
    pub fn expect_proxies_until(&mut self, proxies: u64, counted: Option<Instant>, until: Instant) {
        let (mut barrier, mut since) = (ReconnectBarrier { expected: proxies, until }, counted);
        if let Some((before, new)) = self.barrier.zip(self.new_proxies.as_ref())
            && before.expected > self.returned()
        {
            (barrier, since) = (before.max(barrier), since.min(new.since));
        }
        // After a start with default flags, that leaves twice the longest backoff of an Envoy from `rollcall bootstrap`.
        let count_from = barrier.until.checked_sub(self.patience * 2 / 3).unwrap_or(barrier.until);
        let all = self.registry.new_since(since);
        self.timers.extend((!all.is_empty()).then_some((count_from, Timer::NewProxiesCount)));
        (self.barrier, self.new_proxies) = (Some(barrier), Some(NewProxies { all, since, count_from }));
        self.dirty.extend(self.entries.keys().copied());
    }

    /// Stops waiting for a number of proxies, since their names are now known.
    pub fn stop_expecting_proxies(&mut self) {
        if let Some(barrier) = &mut self.barrier {
            barrier.expected = 0;
        }
    }

    /// Notes that the stream's proxy came with no config, and when. Call it before [`Ledger::introduce_stream`].
    pub fn note_new_proxy(&mut self, stream: StreamId, came: Instant) {
        let proxy = self.registry.note_new(stream, came);
        if let Some((proxy, new)) =
            proxy.zip(self.new_proxies.as_mut()).filter(|(_, new)| Some(came) >= new.since)
        {
            new.all.insert(proxy);
            self.timers.extend([(new.count_from, Timer::NewProxiesCount)]);
        }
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
        let counts_new = self.new_proxies.as_ref().is_some_and(|new| new.count_from <= now);
        if barrier.is_over(if counts_new { self.registry.introduced() } else { self.returned() }, now) {
            (self.barrier, self.new_proxies) = (None, None);
            self.dirty.extend(self.entries.keys().copied());
        }
    }

    fn returned(&self) -> u64 {
        self.registry.introduced() - self.count_new_proxies()
    }

    fn count_new_proxies(&self) -> u64 {
        self.new_proxies.as_ref().map_or(0, |new| self.registry.introduced_among(&new.all))
    }
}
