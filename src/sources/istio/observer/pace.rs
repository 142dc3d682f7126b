//! When to read which of an istiod's pages.

use std::time::{Duration, Instant};

use super::{
    Action, Observer,
    istiod::Istiod,
    nack::Resend,
    object::{PendingObject, Stage},
};
use crate::sources::istio::reply::Reading;

const BUSY_PAUSE: Duration = Duration::from_millis(100);
const IDLE_PAUSE: Duration = Duration::from_secs(1);
/// Rollouts that have not moved for this long are followed at the idle pace.
const BUSY_FOR: Duration = Duration::from_secs(10);
/// Pauses grow with the replies, so that istiod never has to send more than this.
const BUSY_BYTES_PER_SECOND: u32 = 4 << 20;
const IDLE_BYTES_PER_SECOND: u32 = 512 << 10;
/// Between rounds the connections are listed this often, and whenever their number changes.
const MAX_LIST_AGE: Duration = Duration::from_secs(10);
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
        self.istiods.values().filter_map(|istiod| self.next_read(istiod, now)).min()
    }

    fn next_read(&self, istiod: &Istiod, now: Instant) -> Option<Instant> {
        if istiod.pace.asked.is_some() {
            return None;
        }
        let Some((finished, bytes)) = istiod.pace.finished else { return Some(now) };
        let is_rolling = !self.objects.is_empty() && now < self.last_progress + BUSY_FOR;
        let (pause, rate) = if (is_rolling || istiod.owes_listing) && istiod.fault.is_none() {
            (BUSY_PAUSE, BUSY_BYTES_PER_SECOND)
        } else {
            (IDLE_PAUSE, IDLE_BYTES_PER_SECOND)
        };
        Some(finished + pause.max(Duration::from_secs(bytes as u64) / rate))
    }

    pub(super) fn due_reads(&mut self, now: Instant) -> Vec<Action> {
        let due = self.istiods.iter().filter(|(_, it)| self.next_read(it, now).is_some_and(|at| at <= now));
        let reads: Vec<_> = due
            .map(|(name, istiod)| {
                let is_known = istiod.scrape.is_some();
                let connections = is_known && self.needs_connections(istiod, now);
                (name.clone(), connections, is_known && self.needs_listing(istiod, now))
            })
            .collect();
        let start = |(istiod, connections, listing)| {
            self.istiods.get_mut(&istiod)?.pace.asked = Some(now);
            Some(Action::Read { istiod, connections, listing })
        };
        reads.into_iter().filter_map(start).collect()
    }

    fn needs_connections(&self, istiod: &Istiod, now: Instant) -> bool {
        let resends = self.registry.nacks().filter_map(|(_, _, nack)| match nack.attempt.stage {
            Resend::InRound(_, round) if !self.objects.is_empty() => Some(round),
            _ => None,
        });
        let mut rounds = self.objects.values().flat_map(PendingObject::rounds).chain(resends);
        istiod.pace.wants_connections
            || istiod.owes_listing
            || istiod.pace.connections_read.is_none_or(|read| now >= read + MAX_LIST_AGE)
            || rounds.any(|round| round <= istiod.fences.latest())
    }

    /// An object that the istiod never lists must not cost a listing every time, so the pauses grow with its age.
    fn needs_listing(&self, istiod: &Istiod, now: Instant) -> bool {
        let Some((_, listed)) = istiod.store.listed.filter(|_| !istiod.owes_listing) else { return true };
        let waiting = self.objects.values().filter(|object| object.stage == Stage::Waiting);
        let edits = waiting.filter(|object| object.had_since(istiod).is_none()).map(|object| object.arrived);
        let resends = self.registry.nacks().filter_map(|(_, _, nack)| match &nack.attempt.stage {
            Resend::Written(version) if istiod.store.has_reached_since(version).is_none() => {
                nack.attempt.written
            }
            _ => None,
        });
        let newest = edits.chain(resends).max();
        newest.is_some_and(|arrived| now - listed >= ((now - arrived) / 8).min(MAX_LISTING_PAUSE))
    }
}
