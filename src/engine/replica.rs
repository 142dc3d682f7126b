//! What changes in the engine when it is one replica of several.

use std::{sync::Arc, time::Instant};

use super::Engine;
use crate::{
    model::{proto::replica::LeaderUpdate, source::Source},
    replication::{LeaseView, Replicas},
    rollout::ledger::ObjectId,
    sources::ads,
};

impl Engine {
    /// Makes a new engine a follower.
    #[must_use]
    pub fn into_replica(mut self, id: Arc<str>, settings: ads::Settings) -> Self {
        self.replicas = Some(Replicas::new(id, settings));
        self.set_writing(false);
        self
    }

    /// A follower computes no verdicts. It shows the stored status, and starts from that if it becomes the leader.
    pub fn is_following(&self) -> bool {
        self.replicas.as_ref().is_some_and(|replicas| !replicas.is_leading())
    }

    pub fn follow_leases(&mut self, lease_view: &LeaseView, now: Instant) {
        let was_following = self.is_following();
        if let Some(replicas) = &mut self.replicas {
            replicas.follow_leases(&mut self.ledger, lease_view, now);
            self.ads.set_cut_off(replicas.check_contact(lease_view, now), now);
        }
        if was_following != self.is_following() {
            self.set_writing(was_following);
            self.objects.clear_histories();
            self.objects.mark_all_stale();
            // A leader passes on the marks of other replicas and a follower does not, so a change of role changes what
            // is sent.
            self.objects.ids_from(Source::Ads).into_iter().for_each(|id| self.announce_marks_of(id));
        }
    }

    /// Takes in other replicas' marks on the generations that this replica has seen.
    pub(super) fn hear_marks(&mut self) {
        for (id, replica, mark) in self.replicas.iter_mut().flat_map(Replicas::take_heard_marks) {
            self.ads.hear(id, &replica, &mark);
        }
    }

    pub(super) fn announce_marks(&mut self) {
        for id in self.ads.take_marked(&mut self.ledger) {
            self.objects.stale.insert(id);
            self.note_fallback(id);
            self.announce_marks_of(id);
        }
    }

    fn announce_marks_of(&mut self, id: ObjectId) {
        if let Some(replicas) = &mut self.replicas {
            replicas.announce_marks(id, self.ads.marks(id, replicas.is_leading()));
        }
    }

    fn set_writing(&mut self, is_on: bool) {
        if let Some(writes) = &mut self.writes {
            writes.set_on(is_on);
        }
    }

    /// Returns false if another link has replaced this one.
    pub fn handle_leader_update(&mut self, link: u64, leader_update: LeaderUpdate, now: Instant) -> bool {
        let replicas = self.replicas.as_mut();
        let converged = replicas
            .and_then(|replicas| replicas.handle_leader_update(&mut self.ledger, link, leader_update, now));
        for (id, generation) in converged.iter().flatten() {
            self.restore_converged(*id, *generation);
        }
        converged.is_some()
    }
}
