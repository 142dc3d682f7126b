//! What is known of one istiod process.

use std::{
    collections::BTreeMap,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Revisions, fence::Fences, pace::Pace, store::Store};
use crate::sources::istio::{
    reach::Specs,
    reply::{Connection, Counters, Reading, Refusers, Type},
};

/// The timing assumption has two parts. An edit that istiod lists reaches its debouncer before its count of events
/// has stood still for this long.
const QUIET: Duration = Duration::from_secs(1);
/// The edit also gets there within this long, however busy istiod is.
const LONGEST_QUIET: Duration = Duration::from_secs(5);
const MISNUMBERED: &str =
    "its versions run ahead of pilot_pushcontext_init_seconds_count, so its pushes cannot be ordered";

/// The latest counters.
#[derive(Clone, Copy)]
pub(super) struct Scrape {
    pub(super) counters: Counters,
    pub(super) asked: Instant,
    events_still_since: Instant,
    pushes_still_since: Instant,
}

/// A list of an istiod's connections, with what its reading showed about NACKs.
pub(super) struct List {
    pub(super) connections: Vec<Connection>,
    pub(super) asked: Instant,
    /// The number of its reading.
    pub(super) number: u64,
    /// The latest round after whose fence the istiod had been idle before this list.
    pub(super) idle_round: u64,
    /// Set if the reading has a listing too. It holds the types whose count of NACKs had moved before this
    /// reading, each with the number of the last reading before it moved.
    pub(super) nacks: Option<BTreeMap<Type, u64>>,
    pub(super) refusers: Refusers,
    /// Whether `nacks` covers every NACK that earlier readings counted.
    pub(super) covers_earlier_nacks: bool,
    /// Whether this reading counted more.
    pub(super) has_new_nacks: bool,
}

/// What a reading means for the rest of the observer.
#[derive(Default)]
pub(super) struct News {
    pub(super) list: Option<List>,
    pub(super) specs: Option<Specs>,
    pub(super) restarted: bool,
    pub(super) needs_beacon: bool,
}

#[derive(Default)]
pub(super) struct Istiod {
    pub(super) revisions: Revisions,
    pub(super) scrape: Option<Scrape>,
    pub(super) fault: Option<Arc<str>>,
    pub(super) store: Store,
    pub(super) fences: Fences,
    pub(super) pace: Pace,
    /// There was a NACK, so the next reading has to show which objects and proxies it may be about.
    pub(super) owes_listing: bool,
    /// What the next [`List::nacks`] will hold.
    unattributed: BTreeMap<Type, u64>,
    readings: u64,
    /// The highest version in any list of connections.
    latest_sent: u64,
}

impl Istiod {
    pub(super) fn new(revisions: Revisions) -> Self {
        Self { revisions, ..Self::default() }
    }

    pub(super) fn take(&mut self, reading: Result<Reading, String>, now: Instant) -> News {
        let mut news = News::default();
        // If no read was under way, this is the answer of an earlier istiod with the same name.
        let Some(asked) = self.pace.finish(reading.as_ref().ok(), now) else { return news };
        let reading = match reading {
            Ok(reading) => reading,
            Err(cause) => {
                self.fault = Some(cause.into());
                return news;
            }
        };
        let counters = reading.counters;
        let before = self.scrape.filter(|before| counters.continues(&before.counters));
        if let Some(before) = before {
            news = self.take_pages(reading, &before.counters, asked, now);
        } else {
            // Only pages read between two scrapes of one process are known to be that process's.
            news.restarted = self.scrape.is_some();
            *self = Self::new(self.revisions.clone());
        }
        for ty in Type::ALL {
            if counters.rejects[ty as usize] > before.map_or(0, |before| before.counters.rejects[ty as usize])
            {
                self.unattributed.entry(ty).or_insert(self.readings);
                self.owes_listing = true;
            }
        }
        self.readings += 1;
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

    fn take_pages(&mut self, reading: Reading, before: &Counters, asked: Instant, now: Instant) -> News {
        let Reading { connections, listing, counters, refusers, .. } = reading;
        let idle_round = self.fences.latest_where(|reached| self.is_idle_after(reached));
        let specs = listing.map(|listing| {
            self.store.take(&listing.versions, asked, now);
            listing.specs
        });
        self.check_numbering(connections.as_deref(), &counters);
        let needs_beacon = self.fences.take_counters(&counters, now);
        self.pace.wants_connections |= counters.connections != before.connections;
        let list = connections.filter(|_| self.fault.is_none()).map(|connections| {
            self.fences.take_connections(asked);
            // A NACK can only be about what the istiod had by then, so this listing names every suspect.
            let nacks = specs.is_some().then(|| mem::take(&mut self.unattributed));
            self.owes_listing &= nacks.is_none();
            List {
                connections,
                asked,
                number: self.readings + 1,
                idle_round,
                nacks,
                refusers,
                covers_earlier_nacks: self.unattributed.is_empty(),
                has_new_nacks: counters.rejects != before.rejects,
            }
        });
        News { list, specs, restarted: false, needs_beacon }
    }

    /// A version is in use a moment before it is counted, so one ahead is allowed until the next scrape.
    fn check_numbering(&mut self, connections: Option<&[Connection]>, counters: &Counters) {
        let earlier = self.latest_sent;
        let latest = connections.into_iter().flatten().flat_map(Connection::sent_versions).max();
        self.latest_sent = earlier.max(latest.unwrap_or(0));
        let misnumbered = earlier > counters.contexts || self.latest_sent > counters.contexts + 1;
        self.fault = misnumbered.then(|| MISNUMBERED.into());
    }

    /// Whether an edit that the istiod had at `since` is with the debouncer by the latest scrape,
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
