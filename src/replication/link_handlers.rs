//! What each end of a link asks of its replica.

use std::{sync::Arc, time::Instant};

use super::{Malformed, Replicas, Role, Version, configs::Configs, merge::Merge, uplink::Uplink};
use crate::{
    ledger::{Ledger, ObjectId},
    proto::replica::{Guidance, Table, Update},
};

/// The leader's end of a link.
impl Replicas {
    fn merge(&mut self) -> Option<(&mut Merge, &Configs)> {
        match &mut self.role {
            Role::Following(_) => None,
            Role::Leading(merge) => Some((merge, &self.configs)),
        }
    }

    /// Begins a call to a member. False if there is no cause to call it any more.
    pub fn call(&mut self, member: &str) -> bool {
        self.merge().is_some_and(|(merge, configs)| merge.call(member, configs))
    }

    pub fn poll_guidance(&mut self, ledger: &Ledger, member: &str) -> Option<Guidance> {
        self.merge()?.0.poll(member, ledger)
    }

    /// After an error, the link is over.
    pub fn handle_update(
        &mut self,
        ledger: &mut Ledger,
        member: &str,
        update: Update,
        now: Instant,
    ) -> Result<(), Malformed> {
        let (merge, configs) = self.merge().ok_or(Malformed::NoLink)?;
        merge.handle(ledger, configs, member, update, now).inspect_err(|_| merge.hang_up(ledger, member, now))
    }

    /// Notes that a call has ended, or has failed to start.
    pub fn hang_up(&mut self, ledger: &mut Ledger, member: &str, now: Instant) {
        if let Some((merge, _)) = self.merge() {
            merge.hang_up(ledger, member, now);
        }
    }

    /// The members whose links are open.
    pub fn linked(&self) -> Vec<Arc<str>> {
        match &self.role {
            Role::Following(_) => Vec::new(),
            Role::Leading(merge) => merge.linked().cloned().collect(),
        }
    }
}

/// A member's end of a link.
impl Replicas {
    /// Takes a leader's call in place of any earlier one, and returns the number that it goes by.
    pub fn answer(&mut self, ledger: &Ledger, first: &Guidance, now: Instant) -> Option<u64> {
        if self.is_leading() || first.member != *self.me {
            return None;
        }
        self.links_opened += 1;
        self.lose_leader();
        self.role = Role::Following(Some(Uplink::new(self.links_opened, ledger, &self.configs, now)));
        Some(self.links_opened)
    }

    fn uplink(&mut self, link: u64) -> Option<(&mut Uplink, &Configs)> {
        match &mut self.role {
            Role::Following(Some(uplink)) if uplink.number == link => Some((uplink, &self.configs)),
            Role::Following(_) | Role::Leading(_) => None,
        }
    }

    /// `None` if this link has been replaced.
    pub fn poll_update(&mut self, ledger: &Ledger, link: u64, now: Instant) -> Option<Update> {
        let (uplink, configs) = self.uplink(link)?;
        Some(uplink.poll(ledger, configs, now))
    }

    /// Returns the generations that have converged, or `None` if this link has been replaced.
    pub fn handle_guidance(
        &mut self,
        ledger: &mut Ledger,
        link: u64,
        guidance: Guidance,
        now: Instant,
    ) -> Option<Vec<(ObjectId, i64)>> {
        self.copy_tables(link, guidance.tables, guidance.echo, now)?;
        if guidance.census_met {
            ledger.stop_expecting_proxies();
        }
        for (id, config) in guidance.released.iter().filter_map(|uid| self.configs.find(uid)) {
            if config.version == Version::Deleted {
                ledger.doubt(id, None);
            }
        }
        let known = |(uid, generation): (String, i64)| Some((self.configs.find(&uid)?.0, generation));
        Some(guidance.converged.into_iter().filter_map(known).collect())
    }

    fn copy_tables(&mut self, link: u64, tables: Vec<Table>, echo: Option<u64>, now: Instant) -> Option<()> {
        let (uplink, _) = self.uplink(link)?;
        let Some(said) = uplink.date(echo, now) else {
            let opened = uplink.opened;
            match &mut uplink.unproved {
                Some(unproved) => unproved.copy(tables, opened),
                None => self.seating.copy(tables, opened),
            }
            return Some(());
        };
        if let Some(proved) = uplink.unproved.take() {
            self.seating = proved;
        }
        self.seating.copy(tables, said);
        self.lost_sight.take_if(|lost| *lost < said);
        Some(())
    }

    pub fn end_uplink(&mut self, link: u64) {
        if self.uplink(link).is_some() {
            self.lose_leader();
        }
    }

    /// For a follower. Ends its link, if it has one.
    pub(super) fn lose_leader(&mut self) {
        if let Role::Following(uplink) = &mut self.role
            && let Some(unproved) = uplink.take().and_then(|uplink| uplink.unproved)
        {
            self.seating.absorb(unproved);
        }
        self.seating.lose_leader();
    }

    pub fn has_leader(&self) -> bool {
        !matches!(self.role, Role::Following(None))
    }
}

#[cfg(test)]
mod tests;
