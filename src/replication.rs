//! Several replicas, each serving its own proxies. One of them, the leader, computes the verdicts.
//!
//! This is the logic alone: [`Replicas`] and [`election`]. The server's tasks write the Leases and carry the messages.

mod assignments;
mod configs;
pub mod election;
mod follower;
mod leader;
mod link_handlers;
mod marks;
mod mirror;
mod outbox;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, mem, sync::Arc, time::Instant};

use self::{
    assignments::ProxyAssignments, configs::Configs, follower::Follower, leader::Leader, marks::Heard,
};
pub use self::{configs::Version, mirror::Malformed};
use crate::{
    model::object::Meta,
    rollout::ledger::{Ledger, ObjectId, ObjectSet, StreamId, UnknownReason},
    sources::ads,
};

/// The ledger's name for the streams of other replicas.
pub const SOURCE: &str = "replica";

/// What its Lease says of another replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    pub presence: Presence,
    /// Since when it has certainly not renewed its Lease. It would have, if it could reach the API server.
    pub unchanged_since: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Fresh,
    /// It may be dead, or may still be serving old config.
    Lapsed,
    /// Its Lease lapsed so long ago that its proxies are no longer awaited.
    Abandoned,
}

/// Every other replica that has a Lease, by id.
pub type Members = BTreeMap<Arc<str>, Membership>;

/// What the Leases say at one moment.
#[derive(Debug)]
pub struct LeaseView {
    /// Until when this replica leads, if it does.
    pub term_end: Option<Instant>,
    pub members: Members,
    /// The watch of the Leases is out of date, so replicas may have joined or left unseen.
    pub is_stale: bool,
}

enum Role {
    /// `None` until a leader calls.
    Following(Option<Follower>),
    Leading(Leader),
}

/// This replica's role, and what it knows of the others.
pub struct Replicas {
    me: Arc<str>,
    settings: ads::Settings,
    configs: Configs,
    heard: Heard,
    /// It survives a change of role: a follower that becomes the leader starts from what it was last told.
    assignments: ProxyAssignments,
    /// When the watch of the Leases was last out of date. `None` once a leader has listed all replicas since.
    lost_sight: Option<Instant>,
    /// When our renewals were last known to reach the API server in time.
    renewed_at: Option<Instant>,
    role: Role,
    links_opened: u64,
}

/// The name that people know a replica by.
pub fn name_of(id: &str) -> &str {
    id.rsplit_once('_').map_or(id, |(name, _)| name)
}

/// Set on every object of a follower, so that its ledger concludes nothing from a part of the fleet.
fn partial() -> UnknownReason {
    UnknownReason::Awaiting("This replica does not lead.".into())
}

impl Replicas {
    pub fn new(me: Arc<str>, settings: ads::Settings) -> Self {
        let (configs, assignments) = (Configs::default(), ProxyAssignments::default());
        Self {
            me,
            settings,
            configs,
            heard: Heard::default(),
            assignments,
            lost_sight: None,
            renewed_at: None,
            role: Role::Following(None),
            links_opened: 0,
        }
    }

    pub fn is_leading(&self) -> bool {
        matches!(self.role, Role::Leading(_))
    }

    /// Whether no other replica can have taken over by now.
    pub fn may_write(&self, now: Instant) -> bool {
        matches!(&self.role, Role::Leading(leader) if now < leader.until)
    }

    /// Whether the ledger has every replica's proxies.
    pub fn is_whole(&self) -> bool {
        matches!(&self.role, Role::Leading(leader) if leader.is_whole())
    }

    /// Starts, extends or ends a term.
    pub fn follow_leases(&mut self, ledger: &mut Ledger, lease_view: &LeaseView, now: Instant) {
        self.assignments.note_renewals(&lease_view.members);
        match lease_view.term_end {
            Some(until) => self.lead(ledger, until, &lease_view.members, now),
            None => self.step_down(ledger),
        }
        if !self.has_leader() {
            self.assignments.age(&lease_view.members);
        }
        if lease_view.is_stale && !self.is_leading() {
            self.lost_sight = Some(now);
        }
    }

    /// `Some` while this replica has lost the API server.
    pub fn check_contact(&mut self, lease_view: &LeaseView, now: Instant) -> Option<ads::ApiServerOutage> {
        if !lease_view.is_stale {
            self.renewed_at = Some(now);
            return None;
        }
        // Noticing the outage takes this long. The leader waits a little longer before it distrusts our list of
        // proxies.
        let renewed_at = self.renewed_at.unwrap_or(now);
        let last_contact =
            renewed_at.checked_sub(election::STALE_AFTER + assignments::UNHEARD).unwrap_or(renewed_at);
        // If our Lease is deleted meanwhile, the leader waits only for `--patience`.
        Some(ads::ApiServerOutage { last_contact, shed_within: self.settings.patience / 2 })
    }

    fn lead(&mut self, ledger: &mut Ledger, until: Instant, members: &Members, now: Instant) {
        if !self.is_leading() {
            self.lose_leader();
            if self.lost_sight.take().is_some() {
                self.assignments.add_unseen_replicas();
            }
            let leader = Leader::new(
                self.me.clone(),
                self.settings.clone(),
                mem::take(&mut self.assignments),
                ledger,
                now,
            );
            self.role = Role::Leading(leader);
        }
        if let Role::Leading(leader) = &mut self.role {
            leader.until = until;
            leader.set_members(members, now);
        }
    }

    fn step_down(&mut self, ledger: &mut Ledger) {
        if self.is_leading()
            && let Role::Leading(leader) = mem::replace(&mut self.role, Role::Following(None))
        {
            self.assignments = leader.end(ledger);
            self.assignments.lose_leader();
            for (id, _) in self.configs.iter() {
                ledger.set_unknown(id, Some(partial()));
            }
        }
    }

    /// Notes the version of an `XdsConfig` that the ledger has just been given.
    pub fn observe(&mut self, ledger: &mut Ledger, id: ObjectId, meta: &Meta, version: Version) {
        self.configs.observe(id, meta, version);
        self.heard.needs_review = true;
        match &mut self.role {
            Role::Following(_) => ledger.set_unknown(id, Some(partial())),
            Role::Leading(leader) => leader.restart(id, &meta.uid),
        }
    }

    pub fn note_converged(&mut self, id: ObjectId, generation: i64) {
        if let Some(uid) = self.configs.note_converged(id, generation)
            && let Role::Leading(leader) = &mut self.role
        {
            leader.announce_converged(&uid, generation);
        }
    }

    pub fn forget(&mut self, id: ObjectId) {
        if let Some(uid) = self.configs.remove(id)
            && let Role::Leading(leader) = &mut self.role
        {
            leader.release(&uid);
        }
    }

    /// Call it after the local source has reported, and before the ledger concludes.
    pub fn settle(&mut self, ledger: &mut Ledger, streams: BTreeMap<StreamId, Arc<str>>, now: Instant) {
        match &mut self.role {
            Role::Following(None) => {}
            Role::Following(Some(follower)) => follower.note_streams(streams),
            Role::Leading(leader) => leader.settle(ledger, &self.configs, &streams, now),
        }
    }

    /// Takes the objects on which the ledger has changed.
    pub fn note_changed(&mut self, objects: &ObjectSet) {
        if let Role::Following(Some(follower)) = &mut self.role {
            follower.note_objects(objects);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match &self.role {
            Role::Following(_) => None,
            Role::Leading(leader) => leader.deadline(),
        }
    }

    /// Whether the link to that member has something to send. With `None`, whether any link has.
    pub fn has_news(&self, member: Option<&str>) -> bool {
        match &self.role {
            Role::Following(follower) => follower.as_ref().is_some_and(Follower::has_news),
            Role::Leading(leader) => leader.has_news(member),
        }
    }
}
