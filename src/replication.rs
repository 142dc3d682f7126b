//! Several replicas, each serving its own proxies, of which one reaches the verdicts.
//!
//! [`Replicas`] and [`election`] hold the logic. [`leases`], [`link`] and [`forward`] carry bytes for them.

mod configs;
pub mod election;
mod ends;
pub mod forward;
pub mod leases;
pub mod link;
mod merge;
mod mirror;
mod outbox;
mod seating;
mod settings;
#[cfg(test)]
mod tests;
mod uplink;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Instant,
};

use self::{configs::Configs, merge::Merge, seating::Seating, uplink::Uplink};
pub use self::{
    configs::Version,
    mirror::Malformed,
    settings::{Args, Settings},
};
use crate::{
    ads,
    ledger::{Doubt, Ledger, ObjectId, StreamId},
    object::Meta,
};

/// The ledger's name for the streams of other replicas.
pub const SOURCE: &str = "replica";

/// What its Lease says of another replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    pub presence: Presence,
    /// Since when we are sure that it has not renewed, which it would have done if it could reach the API server.
    pub unchanged_since: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Fresh,
    /// It may be dead, or may still be serving old config.
    Lapsed,
    /// It has been lapsed for so long that its proxies are given up.
    Abandoned,
}

/// Every other replica that has a Lease, by id.
pub type Members = BTreeMap<Arc<str>, Membership>;

/// What the Leases say at one moment.
#[derive(Debug)]
pub struct Outlook {
    /// Until when this replica leads, if it does.
    pub term_end: Option<Instant>,
    pub members: Members,
    /// We have lost sight of the Leases, so replicas may be coming and going unseen.
    pub is_stale: bool,
}

enum Role {
    /// `None` until a leader calls.
    Following(Option<Uplink>),
    Leading(Merge),
}

/// One replica's part in the whole.
pub struct Replicas {
    me: Arc<str>,
    settings: ads::Settings,
    configs: Configs,
    /// It outlasts a change of role: what a follower was told is what it starts to lead with.
    seating: Seating,
    /// When we last could not see the Leases, unless a leader has told us of everybody since.
    lost_sight: Option<Instant>,
    role: Role,
    links_opened: u64,
}

/// The name that people know a replica by.
fn name_of(id: &str) -> &str {
    id.rsplit_once('_').map_or(id, |(name, _)| name)
}

/// On every object of a follower, so that its ledger concludes nothing from a part of the fleet.
fn partial() -> Doubt {
    Doubt::Awaiting("This replica does not lead.".into())
}

impl Replicas {
    pub fn new(me: Arc<str>, settings: ads::Settings) -> Self {
        let (configs, seating) = (Configs::default(), Seating::default());
        Self {
            me,
            settings,
            configs,
            seating,
            lost_sight: None,
            role: Role::Following(None),
            links_opened: 0,
        }
    }

    pub fn is_leading(&self) -> bool {
        matches!(self.role, Role::Leading(_))
    }

    /// Whether no other replica can have taken over by now.
    pub fn may_write(&self, now: Instant) -> bool {
        matches!(&self.role, Role::Leading(merge) if now < merge.until)
    }

    /// Whether the ledger has every replica's proxies.
    pub fn is_whole(&self) -> bool {
        matches!(&self.role, Role::Leading(merge) if merge.is_whole())
    }

    /// Starts, extends or ends a term.
    pub fn follow_leases(&mut self, ledger: &mut Ledger, outlook: &Outlook, now: Instant) {
        self.seating.note_renewals(&outlook.members);
        match outlook.term_end {
            Some(until) => self.lead(ledger, until, &outlook.members, now),
            None => self.step_down(ledger),
        }
        if !self.has_leader() {
            self.seating.age(&outlook.members);
        }
        if outlook.is_stale && !self.is_leading() {
            self.lost_sight = Some(now);
        }
    }

    fn lead(&mut self, ledger: &mut Ledger, until: Instant, members: &Members, now: Instant) {
        if !self.is_leading() {
            self.lose_leader();
            if self.lost_sight.take().is_some() {
                self.seating.allow_for_the_unseen();
            }
            let merge =
                Merge::new(self.me.clone(), self.settings.clone(), mem::take(&mut self.seating), ledger, now);
            self.role = Role::Leading(merge);
        }
        if let Role::Leading(merge) = &mut self.role {
            merge.until = until;
            merge.set_members(members, now);
        }
    }

    fn step_down(&mut self, ledger: &mut Ledger) {
        if self.is_leading()
            && let Role::Leading(merge) = mem::replace(&mut self.role, Role::Following(None))
        {
            self.seating = merge.end(ledger);
            self.seating.lose_leader();
            for (id, _) in self.configs.iter() {
                ledger.doubt(id, Some(partial()));
            }
        }
    }

    /// Notes the version of an `XdsConfig` that the ledger has just been given.
    pub fn observe(&mut self, ledger: &mut Ledger, id: ObjectId, meta: &Meta, version: Version) {
        self.configs.observe(id, meta, version);
        match &mut self.role {
            Role::Following(_) => ledger.doubt(id, Some(partial())),
            Role::Leading(merge) => merge.restart(id, &meta.uid),
        }
    }

    pub fn note_converged(&mut self, id: ObjectId, generation: i64) {
        if let Some(uid) = self.configs.note_converged(id, generation)
            && let Role::Leading(merge) = &mut self.role
        {
            merge.announce_converged(&uid, generation);
        }
    }

    pub fn forget(&mut self, id: ObjectId) {
        if let Some(uid) = self.configs.remove(id)
            && let Role::Leading(merge) = &mut self.role
        {
            merge.release(&uid);
        }
    }

    /// Call it after the local source has reported, and before the ledger concludes.
    pub fn settle(&mut self, ledger: &mut Ledger, streams: BTreeMap<StreamId, Arc<str>>, now: Instant) {
        match &mut self.role {
            Role::Following(None) => {}
            Role::Following(Some(uplink)) => uplink.note_streams(streams),
            Role::Leading(merge) => merge.settle(ledger, &self.configs, &streams, now),
        }
    }

    /// Takes the objects on which the ledger has changed.
    pub fn note_changed(&mut self, objects: &BTreeSet<ObjectId>) {
        if let Role::Following(Some(uplink)) = &mut self.role {
            uplink.note_objects(objects);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match &self.role {
            Role::Following(_) => None,
            Role::Leading(merge) => merge.deadline(),
        }
    }

    /// Whether the link to that member, or else any link, has something to send.
    pub fn has_news(&self, member: Option<&str>) -> bool {
        match &self.role {
            Role::Following(uplink) => uplink.as_ref().is_some_and(Uplink::has_news),
            Role::Leading(merge) => merge.has_news(member),
        }
    }
}
