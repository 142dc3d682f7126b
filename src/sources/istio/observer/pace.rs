//! When to read which of a replica's pages.

use std::time::{Duration, Instant};

use super::{Action, Observer, Stage, replica::Replica};
use crate::istio::reply::Reading;

const BUSY_PAUSE: Duration = Duration::from_millis(100);
const IDLE_PAUSE: Duration = Duration::from_secs(1);
/// Rollouts that have not moved for this long are followed at the idle pace.
const BUSY_FOR: Duration = Duration::from_secs(10);
/// Pauses grow with the replies, so that istiod never has to send more than this.
const BUSY_BYTES_PER_SECOND: u32 = 4 << 20;
const IDLE_BYTES_PER_SECOND: u32 = 512 << 10;
/// Between rounds the roster is renewed this often, and whenever the number of connections changes.
const ROSTER_AGE: Duration = Duration::from_secs(10);
const MAX_LISTING_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Pace {
    /// When the reading under way was asked for.
    asked: Option<Instant>,
    /// When the last one ended, and its size.
    finished: Option<(Instant, usize)>,
    connections_read: Option<Instant>,
    pub(super) wants_connections: bool,
}

impl Pace {
    /// Returns when the reading was asked for.
    pub(super) fn finish(&mut self, reading: Option<&Reading>, now: Instant) -> Option<Instant> {
        let asked = self.asked.take()?;
        self.finished = Some((now, reading.map_or(0, |reading| reading.bytes)));
        if reading.is_some_and(|reading| reading.connections.is_some()) {
            (self.connections_read, self.wants_connections) = (Some(now), false);
        }
        Some(asked)
    }
}

impl Observer {
    /// When [`Observer::advance`] next has something to do by itself. Its other timers are served by
    /// the readings, which never stop.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        self.replicas.values().filter_map(|replica| self.next_read(replica, now)).min()
    }

    fn next_read(&self, replica: &Replica, now: Instant) -> Option<Instant> {
        if replica.pace.asked.is_some() {
            return None;
        }
        let Some((finished, bytes)) = replica.pace.finished else { return Some(now) };
        let is_rolling = !self.objects.is_empty() && now < self.stirred + BUSY_FOR;
        let (pause, rate) = if (is_rolling || replica.owes_listing) && replica.fault.is_none() {
            (BUSY_PAUSE, BUSY_BYTES_PER_SECOND)
        } else {
            (IDLE_PAUSE, IDLE_BYTES_PER_SECOND)
        };
        Some(finished + pause.max(Duration::from_secs(bytes as u64) / rate))
    }

    pub(super) fn due_reads(&mut self, now: Instant) -> Vec<Action> {
        let due = self
            .replicas
            .iter()
            .filter(|(_, replica)| self.next_read(replica, now).is_some_and(|at| at <= now));
        let reads: Vec<_> = due
            .map(|(name, replica)| {
                let is_known = replica.scrape.is_some();
                let connections = is_known && self.needs_connections(replica, now);
                (name.clone(), connections, is_known && self.needs_listing(replica, now))
            })
            .collect();
        let start = |(replica, connections, listing)| {
            self.replicas.get_mut(&replica)?.pace.asked = Some(now);
            Some(Action::Read { replica, connections, listing })
        };
        reads.into_iter().filter_map(start).collect()
    }

    fn needs_connections(&self, replica: &Replica, now: Instant) -> bool {
        let is_fenced =
            |stage: &Stage| matches!(stage, Stage::InRound(round) if *round <= replica.fences.latest());
        replica.pace.wants_connections
            || replica.pace.connections_read.is_none_or(|read| now >= read + ROSTER_AGE)
            || self.objects.values().any(|object| is_fenced(&object.stage))
    }

    /// An object that the replica does not read must not cost a listing every time.
    fn needs_listing(&self, replica: &Replica, now: Instant) -> bool {
        let Some((_, listed)) = replica.store.listed.filter(|_| !replica.owes_listing) else { return true };
        let waiting = self.objects.values().filter(|object| object.stage == Stage::Waiting);
        let newest =
            waiting.filter(|object| object.had_since(replica).is_none()).map(|object| object.arrived).max();
        newest.is_some_and(|arrived| now - listed >= ((now - arrived) / 8).min(MAX_LISTING_PAUSE))
    }
}
