//! What the ledger knows of one object.

mod past;
mod query;

use std::{borrow::Cow, cmp::Reverse, mem, sync::Arc, time::Instant};

use self::past::EarlierGenerations;
use super::{
    AckState, BitSet, Hold, Phase, Rollout, RolloutEvent, Settling, StreamId, Tally, UnknownReason,
    registry::{ProxyIndex, ProxyRegistry, ProxyStreams},
};
use crate::model::{
    source::Source,
    status::{Progress, Rejection},
};

const REUSED_NUMBER: &str = "The API server has lost edits of this object, as when etcd is restored. The control \
    plane may mean their content by this generation's number. Edit the object to give it a new one.";

#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(super) struct Entry {
    pub(super) source: Source,
    pub(super) generation: i64,
    pub(super) phase: Phase,
    pub(super) processed: bool,
    pub(super) unknown_reason: Option<UnknownReason>,
    pub(super) hold: Option<Hold>,
    pub(super) past: EarlierGenerations,
    /// The total at which counting stopped. `proxies` then stays as it was.
    frozen: Option<u64>,
    /// Stays set for the generation once it has reached everybody.
    pub(super) converged: bool,
    pub(super) unfinished_since: Option<Instant>,
    pub(super) overdue: bool,
    /// A new generation restarts the clock of a rollout that was unfinished.
    restarted: bool,
    pub(super) streams: Tally,
    /// Derived from `streams`, with one ACK state for each proxy.
    proxies: Tally,
    /// Pending streams that came after convergence, and so are left out of the count.
    newcomers: BitSet,
    /// Streams that have ACKed no generation since the object came to concern them.
    pub(super) joined: BitSet,
    /// Proxies whose first ACK of this generation has been seen.
    timed: BitSet,
    /// How many of those `conclude` has yet to emit an event for.
    new_acks: usize,
    /// Why a proxy that is away could not drop this deleted object. It may return, and in state-of-the-world it then
    /// keeps only the clusters that it is sent.
    pub(super) left_blocked: Option<LeftBlocked>,
    /// Why proxies that have yet to connect will need this deleted object.
    pub(super) needed: Option<Arc<str>>,
}

pub(super) struct LeftBlocked {
    cause: Arc<str>,
    /// `None` until the ledger next advances.
    pub(super) until: Option<Instant>,
}

impl Entry {
    pub(super) fn new(source: Source) -> Self {
        Self {
            source,
            generation: 0,
            phase: Phase::Served,
            processed: false,
            unknown_reason: None,
            hold: None,
            past: EarlierGenerations::default(),
            frozen: None,
            converged: false,
            unfinished_since: None,
            overdue: false,
            restarted: false,
            streams: Tally::default(),
            proxies: Tally::default(),
            newcomers: BitSet::default(),
            joined: BitSet::default(),
            timed: BitSet::default(),
            new_acks: 0,
            left_blocked: None,
            needed: None,
        }
    }

    pub(super) fn restart(&mut self, generation: i64, phase: Phase, registry: &ProxyRegistry) {
        (self.generation, self.phase) = (generation, phase);
        (self.processed, self.restarted) = (false, true);
        self.streams.set_all_pending();
        (self.unknown_reason, self.left_blocked) = (None, None);
        if phase != Phase::Served {
            self.past.fall_back();
        }
        if self.frozen.take().is_some() {
            self.proxies = Tally::default();
        }
        self.proxies.set_all_pending();
        self.timed.clear();
        self.new_acks = 0;
        self.reopen(registry);
    }

    pub(super) fn reopen(&mut self, registry: &ProxyRegistry) {
        self.converged = false;
        for stream in mem::take(&mut self.newcomers).iter() {
            self.recount(&registry.proxy_streams(registry.proxy_of(StreamId(stream))));
        }
    }

    /// Stops counting, and returns the streams that it no longer follows.
    pub(super) fn freeze(&mut self, total: u64) -> BitSet {
        (self.frozen, self.processed, self.unknown_reason) = (Some(total), true, None);
        self.joined.clear();
        mem::take(&mut self.streams).all
    }

    /// Why no count can be given, if that is so.
    fn uncertainty(&self) -> Option<UnknownReason> {
        if self.phase == Phase::Served && self.past.is_ambiguous(self.generation) {
            return Some(UnknownReason::Unconfirmed(REUSED_NUMBER.into()));
        }
        let hold = self.hold.as_ref().filter(|hold| !(hold.spares_converged && self.converged));
        self.unknown_reason.as_ref().or(hold.map(|hold| &hold.unknown_reason)).cloned()
    }

    fn counts(&self) -> (u64, u64) {
        self.frozen.map_or_else(|| (self.up_to_date().len(), self.proxies.all.len()), |total| (total, total))
    }

    /// The proxies that count and have nothing left to do. One that drains a deleted object has yet to drop it.
    fn up_to_date(&self) -> Cow<'_, BitSet> {
        if self.phase == Phase::Deleted {
            Cow::Owned(&self.proxies.acked - &self.proxies.draining)
        } else {
            Cow::Borrowed(&self.proxies.acked)
        }
    }

    /// For an invalid generation, the streams report on the generation that is served instead.
    pub(super) fn draining(&self) -> u64 {
        if matches!(self.phase, Phase::Invalid { .. }) { 0 } else { self.proxies.draining.len() }
    }

    pub(super) fn ack_state(&self, stream: StreamId) -> Option<AckState> {
        self.streams.get(stream.0)
    }

    /// `proxy` is the stream's.
    pub(super) fn record(&mut self, stream: StreamId, ack_state: Option<AckState>, proxy: &ProxyStreams) {
        let is_newcomer = self.converged
            && matches!(ack_state, Some(AckState::Pending))
            && proxy.is_newcomer(stream)
            // Left out, it would no longer show as draining.
            && !self.streams.draining.contains(stream.0)
            && self.proxies.get(proxy.index).is_none_or(|before| before.is_acked());
        if is_newcomer && self.streams.all.insert(stream.0) {
            // The count leaves it out, as it did before.
            self.newcomers.insert(stream.0);
            self.joined.insert(stream.0);
            return;
        }
        self.newcomers.set(stream.0, is_newcomer);
        if matches!(ack_state, Some(AckState::Blocked(_) | AckState::Rejected(_))) {
            self.past.fall_back();
        }
        if ack_state.as_ref().is_none_or(AckState::is_acked) {
            self.joined.remove(stream.0);
        } else if !self.streams.all.contains(stream.0) {
            self.joined.insert(stream.0);
        }
        self.streams.set(stream.0, ack_state);
        self.recount(proxy);
    }

    /// Forgets a stream whose grace period has ended.
    pub(super) fn remove(&mut self, stream: StreamId, proxy: &ProxyStreams) {
        if let (Phase::Deleted, Source::Ads, Some(AckState::Blocked(cause))) =
            (self.phase, self.source, self.ack_state(stream))
        {
            self.left_blocked = Some(LeftBlocked { cause, until: None });
        }
        self.record(stream, None, proxy);
    }

    /// Starts to count a newcomer that has taken too long. Returns false if it counted already.
    pub(super) fn admit(&mut self, stream: StreamId, proxy: &ProxyStreams) -> bool {
        let was_left_out = self.newcomers.remove(stream.0);
        if was_left_out {
            self.recount(proxy);
        }
        was_left_out
    }

    pub(super) fn recount(&mut self, proxy: &ProxyStreams) {
        let ack_state = self.worst(proxy, |stream| !self.newcomers.contains(stream.0));
        if ack_state.as_ref().is_some_and(AckState::is_acked)
            && !self.converged
            && self.timed.insert(proxy.index)
        {
            self.new_acks += 1;
        }
        self.proxies.set(proxy.index, ack_state);
    }

    /// Unlike the count, this makes no allowance for newcomers.
    pub(super) fn ack_state_of(&self, proxy: ProxyIndex, registry: &ProxyRegistry) -> Option<AckState> {
        match (self.uncertainty(), self.frozen) {
            (Some(_), _) => Some(AckState::Pending),
            (None, Some(_)) => self.proxies.get(proxy),
            (None, None) => self.worst(&registry.proxy_streams(proxy), |_| true),
        }
    }

    /// The latest generation that this proxy is known to have had. What held for every proxy before it came
    /// says nothing about it.
    pub(super) fn reached_by(&self, proxy: ProxyIndex, registry: &ProxyRegistry) -> Option<i64> {
        if let AckState::Earlier(Reverse(has)) = self.ack_state_of(proxy, registry)?
            && self.past.is_after_lost_range(has)
        {
            return Some(has);
        }
        let streams = registry.streams_of(proxy);
        let was_counted = streams.iter().any(|stream| self.ack_state(*stream).is_some())
            && !streams.iter().any(|stream| self.joined.contains(stream.0));
        self.reached().filter(|_| was_counted)
    }

    fn reached(&self) -> Option<i64> {
        self.past.reached().filter(|reached| *reached < self.generation && self.phase == Phase::Served)
    }

    /// The worst ACK state among the proxy's current streams, or else among its others.
    fn worst(&self, proxy: &ProxyStreams, counts: impl Fn(StreamId) -> bool) -> Option<AckState> {
        let worst_among = |is_current: bool| {
            let streams =
                proxy.streams.iter().filter(|stream| stream.is_current == is_current && counts(stream.id));
            streams.filter_map(|stream| self.ack_state(stream.id)).max()
        };
        worst_among(true).or_else(|| worst_among(false))
    }

    pub(super) fn conclude(&mut self, whole: bool, now: Instant, mut notify: impl FnMut(RolloutEvent)) {
        let restarted = mem::take(&mut self.restarted);
        let since = self.unfinished_since.filter(|_| !restarted).unwrap_or(now);
        let (acked, total) = self.counts();
        let unknown_reason = self.uncertainty();
        let is_sure = unknown_reason.is_none();
        let served = self.phase == Phase::Served;
        for _ in 0..mem::take(&mut self.new_acks) {
            if served {
                notify(RolloutEvent::Acked { after: now - since });
            }
        }
        let has_proxies = total > 0 || self.frozen.is_some();
        let may_converge = whole && is_sure && self.processed && served && has_proxies && !self.converged;
        if may_converge && acked < total {
            self.past.review(&self.proxies);
        } else if may_converge {
            self.converged = true;
            self.past.converge(self.generation);
            self.timed.clear();
            notify(RolloutEvent::Converged { after: now - since });
        }
        let has_no_rollout = matches!(self.phase, Phase::Invalid { .. })
            || matches!(unknown_reason, Some(UnknownReason::NotFollowed(_)));
        // A silent replica does not reopen a rollout that had ended.
        let is_reopened = !(is_sure
            || self.converged
                && matches!(
                    unknown_reason,
                    Some(UnknownReason::Awaiting(_) | UnknownReason::Silent(_) | UnknownReason::Shared(_))
                ));
        let unfinished =
            !has_no_rollout && (is_reopened || acked < total || (served && total > 0 && !self.converged));
        self.unfinished_since = unfinished.then_some(since);
        self.overdue &= unfinished && !restarted;
    }

    pub(super) fn is_gone(&self) -> bool {
        self.phase == Phase::Deleted
            && self.processed
            && self.uncertainty().is_none()
            && self.streams.all.is_empty()
            && self.left_blocked.is_none()
            && self.needed.is_none()
    }

    pub(super) fn rollout(&self, registry: &ProxyRegistry, names: usize) -> Rollout {
        let (acked, total) = self.counts();
        let mut progress = Progress { acked, total, rejected: 0 };
        let mut behind = &self.proxies.all - &*self.up_to_date();
        let mut rejections = Vec::new();
        let mut blocked = self.left_blocked.as_ref().map(|left| &left.cause);
        for (&proxy, problem) in &self.proxies.problems {
            match problem {
                AckState::Rejected(error) => {
                    behind.remove(proxy);
                    rejections.push((registry.name(proxy), error));
                }
                AckState::Blocked(cause) => blocked = blocked.max(Some(cause)),
                AckState::Acked | AckState::Draining | AckState::Earlier(_) | AckState::Pending => {}
            }
        }
        progress.rejected = rejections.len() as u64;
        if matches!(self.phase, Phase::Invalid { .. }) {
            // What the streams report is about the generation that is served instead.
            progress = Progress { total: progress.total, ..Progress::default() };
            (behind, rejections, blocked) = Default::default();
        }
        let joining = !self.newcomers.is_empty();
        let settling = if self.processed {
            (joining && progress.total == 0).then_some(Settling::Turnover)
        } else {
            Some(Settling::Unprocessed)
        };
        let behind = first(behind.iter().map(|proxy| (registry.name(proxy), proxy)).collect(), names);
        let is_away = |proxy| !registry.streams_of(proxy).iter().any(|stream| registry.is_live(*stream));
        let disconnected = behind.iter().filter(|(_, proxy)| is_away(*proxy));
        Rollout {
            generation: self.generation,
            phase: self.phase,
            progress,
            draining: self.draining(),
            settling,
            reached: self.reached(),
            unknown_reason: self.uncertainty(),
            overdue: self.overdue || self.converged,
            joining,
            is_frozen: self.frozen.is_some(),
            disconnected: disconnected.map(|(name, _)| (*name).to_owned()).collect(),
            waiting_for: behind.into_iter().map(|(name, _)| name.to_owned()).collect(),
            rejections: first(rejections, names)
                .into_iter()
                .map(|(proxy, error)| Rejection { proxy: proxy.to_owned(), error: error.to_string() })
                .collect(),
            blocked: blocked.or(self.needed.as_ref()).cloned(),
        }
    }
}

/// The lowest `limit` in order, so that a restart names the same proxies and writes nothing.
fn first<T: Ord>(mut all: Vec<T>, limit: usize) -> Vec<T> {
    if all.len() > limit {
        all.select_nth_unstable(limit);
        all.truncate(limit);
    }
    all.sort_unstable();
    all
}
