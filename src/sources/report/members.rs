//! Reporters coming and going.

use std::{
    collections::{BTreeSet, HashSet},
    time::{Duration, Instant},
};

use super::{
    Id, ReporterId, Reports,
    fleet::{Member, OrphanedProxies},
    grace_queue::Released,
    limits::{MAX_REPORTERS, ReportError, quoted, within},
    position::Position,
    reporter::Reporter,
    request::Hello,
    versions::Versions,
};
use crate::rollout::ledger::Ledger;

/// When a proxy moves, the report of its arrival may come this long before the report of its leaving.
const REPORT_LAG: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The reporter closed its side of the stream, and so serves no proxy any more.
    Goodbye,
    /// The stream broke off, so the reporter may still be serving its proxies.
    Broken,
}

impl Reports {
    /// The reporter that a stream's first hello describes, if it may join.
    pub(super) fn candidate(&self, hello: &Hello) -> Result<Reporter, ReportError> {
        let tracked = || hello.kinds.iter().filter_map(|kind| Some((kind, self.fleets.get(kind)?)));
        if tracked().next().is_none() {
            let kinds: Vec<_> = hello.kinds.iter().take(3).map(|kind| quoted(kind)).collect();
            return Err(ReportError::Untracked(kinds.join(",")));
        }
        for (kind, fleet) in tracked() {
            // Otherwise the right to report on one kind would be enough to silence another.
            let same_name = fleet.members.get(&hello.name).map(|member| &self.reporters[&member.id]);
            if same_name.is_some_and(|same_name| !same_name.kinds.is_subset(&hello.kinds)) {
                return Err(ReportError::NameTaken(quoted(&hello.name)));
            }
            let others = self.reporters.values().filter(|other| other.kinds.contains(kind)).count();
            let lost = fleet.lost.len() - usize::from(fleet.lost.contains_key(&hello.name));
            within(others.max(lost) + 1, MAX_REPORTERS, "recent reporters of one kind")?;
        }
        Ok(Reporter::new(hello.name.clone(), hello.kinds.clone()))
    }

    /// Returns the streams that this one replaces.
    pub(super) fn handle_hello(
        &mut self,
        id: ReporterId,
        hello: &Hello,
        ledger: &mut Ledger,
        now: Instant,
    ) -> Vec<ReporterId> {
        let mut replaced = Vec::new();
        for kind in &hello.kinds {
            let same_name = self.fleets.get(kind).and_then(|fleet| fleet.members.get(&hello.name));
            if let Some(earlier) = same_name.map(|member| member.id).filter(|earlier| *earlier != id) {
                self.end(earlier, Ending::Broken, ledger, now);
                replaced.push(earlier);
            }
            let Some(fleet) = self.fleets.get_mut(kind) else { continue };
            let member =
                Member { id, peers: hello.peers.clone(), is_synced: self.reporters[&id].is_synced() };
            let before = fleet.members.insert(hello.name.clone(), member);
            fleet.is_dirty |= before.is_none_or(|before| before.peers != hello.peers);
        }
        replaced
    }

    pub(super) fn note_synced(&mut self, id: ReporterId) {
        let Reporter { name, kinds, .. } = &self.reporters[&id];
        for (_, fleet) in self.fleets.iter_mut().filter(|(kind, _)| kinds.contains(*kind)) {
            fleet.members.entry(name.clone()).and_modify(|member| member.is_synced = true);
            fleet.lost.remove(name);
            (fleet.is_dirty, fleet.has_new_member) = (true, true);
        }
    }

    /// Notes the end of a stream. One that never synced leaves no trace.
    pub fn end(&mut self, id: ReporterId, ending: Ending, ledger: &mut Ledger, now: Instant) {
        self.open.remove(&id);
        let Some(reporter) = self.reporters.get(&id).filter(|reporter| !reporter.has_left) else { return };
        let wait = if ending == Ending::Goodbye { self.grace } else { self.patience.max(self.grace) };
        for (_, fleet) in self.fleets.iter_mut().filter(|(kind, _)| reporter.kinds.contains(*kind)) {
            fleet.members.remove(&reporter.name);
            fleet.is_dirty = true;
            if !reporter.is_synced() {
                continue;
            }
            let others: Vec<_> = fleet.synced().map(|(_, other)| &self.reporters[&other]).collect();
            let is_elsewhere =
                |proxy| others.iter().any(|other| other.position_of(proxy).is_some_and(Position::has_target));
            let orphaned = reporter.connected().filter(|(proxy, at)| at.has_target() && !is_elsewhere(proxy));
            let proxies: HashSet<_> = orphaned.map(|(proxy, _)| proxy.clone()).collect();
            let goodbye = (ending == Ending::Goodbye).then_some(now);
            fleet.orphaned.push(OrphanedProxies {
                proxies,
                wait,
                until: now + wait,
                goodbye,
                may_restart: true,
            });
            if ending == Ending::Broken {
                fleet.lost.insert(reporter.name.clone(), now + self.patience);
            }
            if others.is_empty() || fleet.orphaned.len() > MAX_REPORTERS {
                fleet.note_outage(self.patience, self.limits.proxies, now);
            }
        }

        let proxies: Vec<Id> = reporter.connected().map(|(proxy, _)| proxy.clone()).collect();
        self.start_grace(id, proxies, now + wait, ledger);
        if let Some(reporter) = self.reporters.get_mut(&id) {
            (reporter.has_left, reporter.versions) = (true, Versions::default());
            reporter.observed.clear();
            if !reporter.is_synced() || reporter.load().0 == 0 {
                self.reporters.remove(&id);
            }
        }
    }

    /// If a proxy is `gone` from one reporter and has long been on another, these are taken to be two proxies with one
    /// id.
    pub(super) fn note_shared_ids(
        &self,
        id: ReporterId,
        gone: &BTreeSet<Id>,
        ledger: &mut Ledger,
        now: Instant,
    ) {
        let reporter = &self.reporters[&id];
        let peers =
            || self.reporters.iter().filter(|(other, peer)| **other != id && peer.kinds == reporter.kinds);
        for proxy in gone {
            let Some((stream, _)) = reporter.stream_of(proxy) else { continue };
            if peers()
                .filter_map(|(_, peer)| peer.stream_of(proxy))
                .any(|(_, since)| now >= since + REPORT_LAG)
            {
                ledger.count_instances(stream);
            }
        }
    }

    pub(super) fn start_grace(
        &mut self,
        id: ReporterId,
        proxies: impl IntoIterator<Item = Id>,
        until: Instant,
        ledger: &mut Ledger,
    ) {
        for proxy in proxies {
            let slot = self.reporters.get_mut(&id).and_then(|reporter| reporter.disconnect(&proxy, ledger));
            let Some(slot) = slot else { continue };
            let kinds = &self.reporters[&id].kinds;
            self.grace_queue.shorten(&proxy, until, |other| self.reporters[&other].kinds.is_subset(kinds));
            self.grace_queue.start_grace(proxy, id, slot, until);
        }
    }

    pub(super) fn release(&mut self, released: Released, ledger: &mut Ledger) {
        for (id, slots) in released {
            let Some(reporter) = self.reporters.get_mut(&id) else { continue };
            reporter.release(&slots, ledger);
            if reporter.has_left && reporter.load().0 == 0 {
                self.reporters.remove(&id);
            }
        }
    }
}
