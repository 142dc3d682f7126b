//! What changes in the engine when it is one replica of several.

use std::{sync::Arc, time::Instant};

use super::Engine;
use crate::{
    ads,
    proto::replica::Guidance,
    replica::{Outlook, Replicas},
};

impl Engine {
    /// Makes a new engine a follower.
    #[must_use]
    pub fn into_replica(mut self, id: Arc<str>, settings: ads::Settings) -> Self {
        self.replicas = Some(Replicas::new(id, settings));
        self.set_writing(false);
        self
    }

    /// A follower reaches no verdicts. It shows what is stored, so that it would start to lead from there.
    pub fn is_following(&self) -> bool {
        self.replicas.as_ref().is_some_and(|replicas| !replicas.is_leading())
    }

    pub fn follow_leases(&mut self, outlook: &Outlook, now: Instant) {
        let was_following = self.is_following();
        if let Some(replicas) = &mut self.replicas {
            replicas.follow_leases(&mut self.ledger, outlook, now);
        }
        if was_following != self.is_following() {
            self.set_writing(was_following);
            self.board.clear_histories();
            self.board.mark_all_stale();
        }
    }

    fn set_writing(&mut self, is_on: bool) {
        if let Some(writes) = &mut self.writes {
            writes.set_on(is_on);
        }
    }

    /// False if another link has taken this one's place.
    pub fn handle_guidance(&mut self, link: u64, guidance: Guidance, now: Instant) -> bool {
        let replicas = self.replicas.as_mut();
        let converged =
            replicas.and_then(|replicas| replicas.handle_guidance(&mut self.ledger, link, guidance, now));
        for (id, generation) in converged.iter().flatten() {
            self.restore_converged(*id, *generation);
        }
        converged.is_some()
    }

    /// How many proxies a restart should wait for. While some may be missing, it is no less than `stored`.
    pub fn census(&self, stored: u64) -> u64 {
        let count = self.ledger.census().unwrap_or(stored);
        if self.replicas.as_ref().is_none_or(Replicas::is_whole) { count } else { count.max(stored) }
    }
}
