//! One object's page in the ledger.

mod query;

use std::{mem, time::Instant};

use roaring::RoaringBitmap;

use super::{
    Doubt, Notice, Phase, Progress, Rejection, Rollout, Settling, Standing, StreamId, Tally,
    roster::{ProxyIndex, Roster},
};

#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(super) struct Entry {
    pub(super) generation: i64,
    pub(super) phase: Phase,
    pub(super) processed: bool,
    pub(super) doubt: Option<Doubt>,
    /// The total at which counting stopped. `proxies` then stays as it was.
    frozen: Option<u64>,
    /// Stays set for the generation once it has reached everybody.
    pub(super) converged: bool,
    pub(super) unfinished_since: Option<Instant>,
    pub(super) overdue: bool,
    /// A new generation restarts the clock of a rollout that was unfinished.
    restarted: bool,
    pub(super) streams: Tally,
    /// Derived from `streams`: each proxy once.
    proxies: Tally,
    /// Pending streams that came after convergence, and so are left out of the count.
    newcomers: RoaringBitmap,
    /// Proxies whose first ACK of this generation has been seen.
    timed: RoaringBitmap,
    /// How many of those `conclude` has yet to give notice of.
    new_acks: usize,
}

impl Default for Entry {
    fn default() -> Self {
        Self {
            generation: 0,
            phase: Phase::Served,
            processed: false,
            doubt: None,
            frozen: None,
            converged: false,
            unfinished_since: None,
            overdue: false,
            restarted: false,
            streams: Tally::default(),
            proxies: Tally::default(),
            newcomers: RoaringBitmap::new(),
            timed: RoaringBitmap::new(),
            new_acks: 0,
        }
    }
}

impl Entry {
    pub(super) fn restart(&mut self, generation: i64, phase: Phase, roster: &Roster) {
        (self.generation, self.phase) = (generation, phase);
        (self.processed, self.converged, self.restarted) = (false, false, true);
        self.streams.set_all_pending();
        self.doubt = None;
        if self.frozen.take().is_some() {
            self.proxies = Tally::default();
        }
        self.proxies.set_all_pending();
        self.timed.clear();
        self.new_acks = 0;
        for stream in mem::take(&mut self.newcomers) {
            self.recount(roster.proxy_of(StreamId(stream)), roster);
        }
    }

    /// Returns the streams that it no longer follows.
    pub(super) fn freeze(&mut self, total: u64) -> RoaringBitmap {
        (self.frozen, self.processed, self.doubt) = (Some(total), true, None);
        mem::take(&mut self.streams).all
    }

    fn counts(&self) -> (u64, u64) {
        self.frozen.map_or((self.proxies.acked.len(), self.proxies.all.len()), |total| (total, total))
    }

    pub(super) fn standing(&self, stream: StreamId) -> Option<Standing> {
        self.streams.get(stream.0)
    }

    pub(super) fn record(&mut self, stream: StreamId, standing: Option<Standing>, roster: &Roster) {
        let proxy = roster.proxy_of(stream);
        let was_behind = self.proxies.get(proxy) > Some(Standing::Acked);
        if self.converged && standing == Some(Standing::Pending) && roster.is_newcomer(stream) && !was_behind
        {
            self.newcomers.insert(stream.0);
        } else {
            self.newcomers.remove(stream.0);
        }
        self.streams.set(stream.0, standing);
        self.recount(proxy, roster);
    }

    /// Counts a newcomer that has taken too long. False if it was not left out.
    pub(super) fn admit(&mut self, stream: StreamId, roster: &Roster) -> bool {
        let was_left_out = roster.is_live(stream) && self.newcomers.remove(stream.0);
        if was_left_out {
            self.recount(roster.proxy_of(stream), roster);
        }
        was_left_out
    }

    pub(super) fn recount(&mut self, proxy: ProxyIndex, roster: &Roster) {
        let standing = self.worst(proxy, roster, |stream| !self.newcomers.contains(stream.0));
        if standing == Some(Standing::Acked) && !self.converged && self.timed.insert(proxy) {
            self.new_acks += 1;
        }
        self.proxies.set(proxy, standing);
    }

    /// Unlike the count, this makes no allowance for newcomers.
    pub(super) fn standing_of(&self, proxy: ProxyIndex, roster: &Roster) -> Option<Standing> {
        match (&self.doubt, self.frozen) {
            (Some(_), _) => Some(Standing::Pending),
            (None, Some(_)) => self.proxies.get(proxy),
            (None, None) => self.worst(proxy, roster, |_| true),
        }
    }

    /// The worst of the proxy's live streams, or else of its closed ones.
    fn worst(
        &self,
        proxy: ProxyIndex,
        roster: &Roster,
        counts: impl Fn(StreamId) -> bool,
    ) -> Option<Standing> {
        let streams = roster.streams_of(proxy).iter().filter(|stream| counts(**stream));
        let standings = streams.filter_map(|&stream| Some((roster.is_live(stream), self.standing(stream)?)));
        standings.max().map(|(_, standing)| standing)
    }

    pub(super) fn conclude(&mut self, whole: bool, now: Instant, mut notify: impl FnMut(Notice)) {
        let restarted = mem::take(&mut self.restarted);
        let since = self.unfinished_since.filter(|_| !restarted).unwrap_or(now);
        let (acked, total) = self.counts();
        let is_sure = self.doubt.is_none();
        let served = self.phase == Phase::Served;
        for _ in 0..mem::take(&mut self.new_acks) {
            if served {
                notify(Notice::Acked { after: now - since });
            }
        }
        let reached_all = whole && is_sure && self.processed && served && total > 0 && acked == total;
        if reached_all && !self.converged {
            self.converged = true;
            self.timed.clear();
            notify(Notice::Converged { after: now - since });
        }
        let invalid = matches!(self.phase, Phase::Invalid { .. });
        // That a replica is away does not reopen a rollout that had ended.
        let is_reopened =
            !(is_sure || self.converged && matches!(self.doubt, Some(Doubt::Awaiting(_) | Doubt::Silent(_))));
        let unfinished =
            !invalid && (is_reopened || acked < total || (served && total > 0 && !self.converged));
        self.unfinished_since = unfinished.then_some(since);
        self.overdue &= unfinished && !restarted;
    }

    pub(super) fn is_gone(&self) -> bool {
        self.phase == Phase::Deleted && self.processed && self.doubt.is_none() && self.streams.all.is_empty()
    }

    pub(super) fn rollout(&self, roster: &Roster, names: usize) -> Rollout {
        let (acked, total) = self.counts();
        let mut progress = Progress { acked, total, rejected: 0 };
        let mut behind = &self.proxies.all - &self.proxies.acked;
        let mut rejections = Vec::new();
        let mut blocked = None;
        for (&proxy, problem) in &self.proxies.problems {
            match problem {
                Standing::Rejected(error) => {
                    behind.remove(proxy);
                    rejections.push((roster.name(proxy), error));
                }
                Standing::Blocked(cause) => blocked = blocked.max(Some(cause)),
                Standing::Acked | Standing::Pending => {}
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
        let behind = first(behind.iter().map(|proxy| roster.name(proxy)).collect(), names);
        Rollout {
            generation: self.generation,
            phase: self.phase,
            progress,
            settling,
            doubt: self.doubt.clone(),
            overdue: self.overdue || self.converged,
            joining,
            waiting_for: behind.into_iter().map(str::to_owned).collect(),
            rejections: first(rejections, names)
                .into_iter()
                .map(|(proxy, error)| Rejection { proxy: proxy.to_owned(), error: error.to_string() })
                .collect(),
            blocked: blocked.cloned(),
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
