//! The calls that the tasks at each end of a link make on their replica.

use std::{mem, sync::Arc, time::Instant};

use super::{Malformed, Replicas, Role, Version, configs::Configs, follower::Follower, leader::Leader};
use crate::{
    model::proto::replica::{LeaderUpdate, Table, Update},
    rollout::ledger::{Ledger, ObjectId},
    sources::ads,
};

/// The leader's end of a link.
impl Replicas {
    fn leader(&mut self) -> Option<(&mut Leader, &Configs)> {
        match &mut self.role {
            Role::Following(_) => None,
            Role::Leading(leader) => Some((leader, &self.configs)),
        }
    }

    /// Begins a call to a member. Returns false if the member no longer needs one.
    pub fn call(&mut self, member: &str) -> bool {
        self.leader().is_some_and(|(leader, configs)| leader.call(member, configs))
    }

    pub fn poll_leader_update(&mut self, ledger: &Ledger, member: &str) -> Option<LeaderUpdate> {
        self.leader()?.0.poll(member, ledger)
    }

    /// After an error, the link is over.
    pub fn handle_update(
        &mut self,
        ledger: &mut Ledger,
        member: &str,
        mut update: Update,
        now: Instant,
    ) -> Result<(), Malformed> {
        self.heard.add(member, mem::take(&mut update.marks));
        let (leader, configs) = self.leader().ok_or(Malformed::NoLink)?;
        leader
            .handle(ledger, configs, member, update, now)
            .inspect_err(|_| leader.end_call(ledger, member, now))
    }

    /// Notes that a call has ended, or has failed to start.
    pub fn end_call(&mut self, ledger: &mut Ledger, member: &str, now: Instant) {
        if let Some((leader, _)) = self.leader() {
            leader.end_call(ledger, member, now);
        }
    }

    /// The members whose links are open.
    pub fn linked(&self) -> Vec<Arc<str>> {
        match &self.role {
            Role::Following(_) => Vec::new(),
            Role::Leading(leader) => leader.linked().cloned().collect(),
        }
    }
}

/// A member's end of a link.
impl Replicas {
    /// Accepts a leader's call in place of any earlier one, and returns the number of the new link.
    pub fn answer(&mut self, ledger: &Ledger, first: &LeaderUpdate, now: Instant) -> Option<u64> {
        if self.is_leading() || first.member != *self.me {
            return None;
        }
        self.links_opened += 1;
        self.lose_leader();
        self.role = Role::Following(Some(Follower::new(self.links_opened, ledger, &self.configs, now)));
        Some(self.links_opened)
    }

    fn follower(&mut self, link: u64) -> Option<(&mut Follower, &Configs)> {
        match &mut self.role {
            Role::Following(Some(follower)) if follower.number == link => Some((follower, &self.configs)),
            Role::Following(_) | Role::Leading(_) => None,
        }
    }

    /// `None` if this link has been replaced.
    pub fn poll_update(&mut self, ledger: &Ledger, link: u64, now: Instant) -> Option<Update> {
        let (follower, configs) = self.follower(link)?;
        Some(follower.poll(ledger, configs, now))
    }

    /// Returns the generations that have converged, or `None` if this link has been replaced.
    pub fn handle_leader_update(
        &mut self,
        ledger: &mut Ledger,
        link: u64,
        leader_update: LeaderUpdate,
        now: Instant,
    ) -> Option<Vec<(ObjectId, i64)>> {
        self.copy_tables(link, leader_update.tables, leader_update.echo, now)?;
        self.heard.add(ads::LEADER, leader_update.marks);
        if leader_update.census_met {
            ledger.stop_expecting_proxies();
        }
        for (id, config) in leader_update.released.iter().filter_map(|uid| self.configs.find(uid)) {
            if config.version == Version::Deleted {
                ledger.set_unknown(id, None);
            }
        }
        let known = |(uid, generation): (String, i64)| Some((self.configs.find(&uid)?.0, generation));
        Some(leader_update.converged.into_iter().filter_map(known).collect())
    }

    fn copy_tables(&mut self, link: u64, tables: Vec<Table>, echo: Option<u64>, now: Instant) -> Option<()> {
        let (follower, _) = self.follower(link)?;
        let Some(sent_at) = follower.date(echo, now) else {
            let opened = follower.opened;
            match &mut follower.unproved {
                Some(unproved) => unproved.copy(tables, opened),
                None => self.assignments.copy(tables, opened),
            }
            return Some(());
        };
        if let Some(proved) = follower.unproved.take() {
            self.assignments = proved;
        }
        self.assignments.copy(tables, sent_at);
        self.lost_sight.take_if(|lost| *lost < sent_at);
        Some(())
    }

    pub fn end_follower_link(&mut self, link: u64) {
        if self.follower(link).is_some() {
            self.lose_leader();
        }
    }

    /// For a follower. Ends its link, if it has one.
    pub(super) fn lose_leader(&mut self) {
        if let Role::Following(follower) = &mut self.role
            && let Some(unproved) = follower.take().and_then(|follower| follower.unproved)
        {
            self.assignments.absorb(unproved);
        }
        self.assignments.lose_leader();
    }

    pub fn has_leader(&self) -> bool {
        !matches!(self.role, Role::Following(None))
    }
}

#[cfg(test)]
mod tests;
