//! Reporters coming and going.

use std::{collections::HashSet, time::Instant};

use super::{
    Id, ReporterId, Reports,
    fleet::{Member, Strays},
    limits::{MAX_REPORTERS, Refusal, quoted, within},
    parking::Released,
    place::Place,
    reporter::Reporter,
    request::Hello,
    versions::Versions,
};
use crate::ledger::Ledger;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The reporter closed its side of the stream, and so serves no proxy any more.
    Goodbye,
    /// It may still be serving them.
    Broken,
}

impl Reports {
    /// The reporter that a stream's first hello describes, if it may join.
    pub(super) fn candidate(&self, hello: &Hello) -> Result<Reporter, Refusal> {
        let tracked = || hello.kinds.iter().filter_map(|kind| Some((kind, self.fleets.get(kind)?)));
        if tracked().next().is_none() {
            let kinds: Vec<_> = hello.kinds.iter().take(3).map(|kind| quoted(kind)).collect();
            return Err(Refusal::Untracked(kinds.join(",")));
        }
        for (kind, fleet) in tracked() {
            // Otherwise the right to report on one kind would be enough to silence another.
            let namesake = fleet.members.get(&hello.name).map(|member| &self.reporters[&member.id]);
            if namesake.is_some_and(|namesake| !namesake.kinds.is_subset(&hello.kinds)) {
                return Err(Refusal::NameTaken(quoted(&hello.name)));
            }
            let others = self.reporters.values().filter(|other| other.kinds.contains(kind)).count();
            let lost = fleet.lost.len() - usize::from(fleet.lost.contains_key(&hello.name));
            within(others.max(lost) + 1, MAX_REPORTERS, "recent reporters of one kind")?;
        }
        Ok(Reporter::new(hello.name.clone(), hello.kinds.clone()))
    }

    /// Returns the streams that this one replaces.
    pub(super) fn greet(
        &mut self,
        id: ReporterId,
        hello: &Hello,
        ledger: &mut Ledger,
        now: Instant,
    ) -> Vec<ReporterId> {
        let mut replaced = Vec::new();
        for kind in &hello.kinds {
            let namesake = self.fleets.get(kind).and_then(|fleet| fleet.members.get(&hello.name));
            if let Some(earlier) = namesake.map(|member| member.id).filter(|earlier| *earlier != id) {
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
                |proxy| others.iter().any(|other| other.place_of(proxy).is_some_and(Place::has_target));
            let strays = reporter.connected().filter(|(proxy, at)| at.has_target() && !is_elsewhere(proxy));
            let proxies: HashSet<_> = strays.map(|(proxy, _)| proxy.clone()).collect();
            let goodbye = (ending == Ending::Goodbye).then_some(now);
            fleet.strays.push(Strays { proxies, wait, until: now + wait, goodbye, may_restart: true });
            if ending == Ending::Broken {
                fleet.lost.insert(reporter.name.clone(), now + self.patience);
            }
            if others.is_empty() || fleet.strays.len() > MAX_REPORTERS {
                fleet.note_outage(self.patience, self.limits.proxies, now);
            }
        }

        let proxies: Vec<Id> = reporter.connected().map(|(proxy, _)| proxy.clone()).collect();
        self.park(id, proxies, now + wait, ledger);
        if let Some(reporter) = self.reporters.get_mut(&id) {
            (reporter.has_left, reporter.versions) = (true, Versions::default());
            reporter.observed.clear();
            if !reporter.is_synced() || reporter.load().0 == 0 {
                self.reporters.remove(&id);
            }
        }
    }

    pub(super) fn park(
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
            self.parking.shorten(&proxy, until, |other| self.reporters[&other].kinds.is_subset(kinds));
            self.parking.park(proxy, id, slot, until);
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
