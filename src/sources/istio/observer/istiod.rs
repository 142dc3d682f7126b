//! What is known of one istiod process.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{fence::Fences, pace::Pace, store::Store};
use crate::istio::reply::{Connection, Counters, Reading};

/// The timing assumption: an edit that istiod lists reaches its debouncer before its events have
/// stood still for this long,
const QUIET: Duration = Duration::from_secs(1);
/// and within this long whatever else is going on.
const LONGEST_QUIET: Duration = Duration::from_secs(5);
const MISNUMBERED: &str =
    "its versions run ahead of pilot_pushcontext_init_seconds_count, so its pushes cannot be ordered";

/// The latest counters.
#[derive(Clone, Copy)]
pub(super) struct Scrape {
    pub(super) counters: Counters,
    asked: Instant,
    events_still_since: Instant,
    pushes_still_since: Instant,
}

/// What a reading means for the rest of the observer.
pub(super) struct News {
    pub(super) asked: Instant,
    pub(super) connections: Option<Vec<Connection>>,
    pub(super) restarted: bool,
    pub(super) needs_beacon: bool,
}

#[derive(Default)]
pub(super) struct Replica {
    pub(super) scrape: Option<Scrape>,
    pub(super) fault: Option<Arc<str>>,
    pub(super) store: Store,
    pub(super) fences: Fences,
    pub(super) pace: Pace,
    /// A refusal has been counted, and its suspects have yet to be listed.
    pub(super) owes_listing: bool,
    /// The latest listing was the first after a refusal.
    pub(super) listed_after_refusal: bool,
    /// The highest version in the latest list of connections.
    latest_sent: u64,
}

impl Replica {
    pub(super) fn take(&mut self, reading: Result<Reading, String>, now: Instant) -> News {
        let asked = self.pace.finish(reading.as_ref().ok(), now);
        let mut news =
            News { asked: asked.unwrap_or(now), connections: None, restarted: false, needs_beacon: false };
        // Nobody asked: it is the answer of a replica that went by the same name.
        let Some(asked) = asked else { return news };
        let Reading { connections, listing, counters, .. } = match reading {
            Ok(reading) => reading,
            Err(cause) => {
                self.fault = Some(cause.into());
                return news;
            }
        };
        let before = self.scrape.filter(|before| counters.continues(&before.counters));
        if let Some(before) = before {
            if let Some(listing) = listing {
                self.listed_after_refusal = std::mem::take(&mut self.owes_listing);
                self.store.take(listing, self.listed_after_refusal, asked, now);
            }
            self.check_numbering(connections.as_deref(), &counters);
            news.needs_beacon = self.fences.take_counters(&counters, now);
            news.connections = connections.filter(|_| self.fault.is_none());
            if news.connections.is_some() {
                self.fences.take_connections(asked);
            }
            self.pace.wants_connections |= counters.connections != before.counters.connections;
        } else {
            // Only pages read between two scrapes of one process are known to be that process's.
            news.restarted = self.scrape.is_some();
            *self = Self::default();
        }
        if counters.rejects > before.map_or(0, |before| before.counters.rejects) {
            (self.owes_listing, self.pace.wants_connections) = (true, true);
        }
        let still = before.filter(|before| before.counters.events == counters.events);
        let idle = still.filter(|before| before.counters.dequeued == counters.dequeued);
        self.scrape = Some(Scrape {
            counters,
            asked,
            events_still_since: still.map_or(now, |before| before.events_still_since),
            pushes_still_since: idle.map_or(now, |before| before.pushes_still_since),
        });
        news
    }

    /// A version is in use a moment before it is counted, so one ahead is allowed until the next scrape.
    fn check_numbering(&mut self, connections: Option<&[Connection]>, counters: &Counters) {
        let earlier = self.latest_sent;
        let latest = connections.into_iter().flatten().filter_map(Connection::latest_sent).max();
        self.latest_sent = earlier.max(latest.unwrap_or(0));
        let misnumbered = earlier > counters.contexts || self.latest_sent > counters.contexts + 1;
        self.fault = misnumbered.then(|| MISNUMBERED.into());
    }

    /// Whether an edit that the replica had at `since` is with the debouncer by the latest scrape,
    /// with time to spare for a quick context build.
    pub(super) fn is_quiet_after(&self, since: Instant) -> bool {
        self.scrape.is_some_and(|scrape| {
            scrape.asked >= since.max(scrape.events_still_since) + QUIET
                || scrape.asked >= since + LONGEST_QUIET
        })
    }

    /// Whether it has since been idle for longer than it debounces, and so has pushed that edit.
    pub(super) fn is_idle_after(&self, since: Instant) -> bool {
        self.scrape.is_some_and(|scrape| {
            let idle = scrape.asked.saturating_duration_since(since.max(scrape.pushes_still_since));
            idle >= QUIET.saturating_add(scrape.counters.mean_debounce())
        })
    }
}
