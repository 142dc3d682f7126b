//! For one istiod: from which version on its pushes come after each round's edits.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use crate::sources::istio::reply::Counters;

/// A context that took longer to build may have been begun before the edit.
const SLOW_BUILD_SECONDS: f64 = 0.5;
/// How long a push gets to arrive before its round is counted, so that the first count is not 0.
const HEAD_START: Duration = Duration::from_millis(200);
/// Forgetting an old fence only makes its objects wait for a later one.
const MAX_FENCES: usize = 64;

struct Fence {
    round: u64,
    version: u64,
    reached: Instant,
}

/// A round whose fence has yet to be reached.
struct Approach {
    round: u64,
    /// The counters before the beacon.
    before: Counters,
    version: Option<u64>,
}

#[derive(Default)]
pub(super) struct Fences {
    approach: Option<Approach>,
    /// Oldest first.
    reached: VecDeque<Fence>,
    /// The latest round for which the connections were listed after the fence. A connection that is not in
    /// that list came later, and so started out with the round's edits.
    pub(super) counted: u64,
}

impl Fences {
    pub(super) fn approach(&mut self, round: u64, before: Counters) {
        self.approach = Some(Approach { round, before, version: None });
    }

    pub(super) fn is_approaching(&self) -> bool {
        self.approach.is_some()
    }

    /// Whether a fence is awaited, and the istiod has been told of no change at all since the round began.
    pub(super) fn has_heard_nothing(&self, counters: &Counters) -> bool {
        self.approach.as_ref().is_some_and(|approach| approach.before.events == counters.events)
    }

    pub(super) fn reach(&mut self, round: u64, version: u64, now: Instant) {
        if self.reached.len() == MAX_FENCES {
            self.reached.pop_front();
        }
        self.reached.push_back(Fence { round, version, reached: now });
    }

    /// True if the beacon may have gone out below the fence, and so must be written again.
    pub(super) fn take_counters(&mut self, counters: &Counters, now: Instant) -> bool {
        let Some(Approach { round, before, version }) = &mut self.approach else { return false };
        if counters.contexts == before.contexts {
            return false;
        }
        let is_slow =
            version.is_none() && counters.context_seconds - before.context_seconds >= SLOW_BUILD_SECONDS;
        let (round, version) = (*round, *version.get_or_insert(before.contexts + 1 + u64::from(is_slow)));
        if counters.contexts >= version {
            self.approach = None;
            self.reach(round, version, now);
        }
        is_slow
    }

    /// Notes a list of connections that was asked for at this time.
    pub(super) fn take_connections(&mut self, asked: Instant) {
        let latest = self.reached.iter().rfind(|fence| asked >= fence.reached + HEAD_START);
        self.counted = latest.map_or(self.counted, |fence| fence.round);
    }

    pub(super) fn latest(&self) -> u64 {
        self.reached.back().map_or(0, |fence| fence.round)
    }

    /// The latest round for which `holds` is true of the time when its fence was reached.
    pub(super) fn latest_where(&self, holds: impl Fn(Instant) -> bool) -> u64 {
        self.reached.iter().rfind(|fence| holds(fence.reached)).map_or(0, |fence| fence.round)
    }

    /// The latest round whose fence this version is at or past, in a list that was asked for at `asked`.
    pub(super) fn witnessed_by(&self, version: u64, asked: Instant) -> u64 {
        let fence = self.reached.iter().rfind(|fence| fence.version <= version && fence.reached <= asked);
        fence.map_or(0, |fence| fence.round)
    }
}
