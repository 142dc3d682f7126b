//! For one replica: from which version on its pushes come after each round's edits.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use crate::istio::reply::Counters;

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
    /// The latest round for which the connections were listed after the fence. Any that is not in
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

    /// The latest round that an ACK of this version bears witness to, in a list asked for at `asked`.
    pub(super) fn witnessed_by(&self, version: u64, asked: Instant) -> u64 {
        let fence = self.reached.iter().rfind(|fence| fence.version <= version && fence.reached <= asked);
        fence.map_or(0, |fence| fence.round)
    }
}
