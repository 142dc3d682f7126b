//! Proxies that have disconnected from a reporter, and still count until their grace period ends.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Instant,
};

use super::{Id, ReporterId, reporter::Slot};
use crate::model::timers::Timers;

/// The end of a grace period, and the proxy's slot with the reporter that it has left.
type Grace = (Instant, ReporterId, Slot);
/// The slots whose grace periods have ended.
pub(super) type Released = BTreeMap<ReporterId, Vec<Slot>>;

#[derive(Default)]
pub(super) struct GraceQueue {
    timers: Timers<(ReporterId, Slot, Id)>,
    by_proxy: HashMap<Id, BTreeSet<Grace>>,
}

impl GraceQueue {
    pub(super) fn start_grace(&mut self, proxy: Id, reporter: ReporterId, slot: Slot, until: Instant) {
        self.by_proxy.entry(proxy.clone()).or_default().insert((until, reporter, slot));
        self.timers.set(until, (reporter, slot, proxy));
    }

    /// When a proxy disconnects again, its earlier grace periods end no later than the new one.
    pub(super) fn shorten(&mut self, proxy: &Id, until: Instant, is_superseded: impl Fn(ReporterId) -> bool) {
        for (_, reporter, slot) in
            self.end(proxy, |(at, reporter, _)| *at > until && is_superseded(*reporter))
        {
            self.start_grace(proxy.clone(), reporter, slot, until);
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.timers.deadline()
    }

    pub(super) fn expire(&mut self, now: Instant) -> Released {
        let mut ended = Vec::new();
        while let Some((at, (reporter, slot, proxy))) = self.timers.pop_due(now) {
            ended.extend(self.end(&proxy, |grace| *grace == (at, reporter, slot)));
        }
        by_reporter(ended)
    }

    /// Ends the grace periods that these proxies no longer need, since they have answered another reporter.
    pub(super) fn reclaim(&mut self, proxies: &[Id], is_superseded: impl Fn(ReporterId) -> bool) -> Released {
        by_reporter(
            proxies.iter().flat_map(|proxy| self.end(proxy, |(_, reporter, _)| is_superseded(*reporter))),
        )
    }

    fn end(&mut self, proxy: &Id, should_end: impl FnMut(&Grace) -> bool) -> Vec<Grace> {
        let Some(graces) = self.by_proxy.get_mut(proxy) else { return Vec::new() };
        let ended: Vec<_> = graces.extract_if(.., should_end).collect();
        if graces.is_empty() {
            self.by_proxy.remove(proxy);
        }
        for &(at, reporter, slot) in &ended {
            self.timers.cancel(at, (reporter, slot, proxy.clone()));
        }
        ended
    }
}

fn by_reporter(ended: impl IntoIterator<Item = Grace>) -> Released {
    let mut released = Released::new();
    for (_, reporter, slot) in ended {
        released.entry(reporter).or_default().push(slot);
    }
    released
}
