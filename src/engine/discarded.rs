//! Finished deletions of `XdsConfig` objects whose generations stay stored for one drain time.
//!
//! Only those generations tell a server that starts meanwhile which clusters a returning proxy has, and which clusters
//! its draining listeners use.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{Engine, LastGoodUpdate};
use crate::{
    model::{object::Meta, source::Source},
    rollout::ledger::ObjectId,
    sources::ads::{Past, Precedence},
};

/// Beyond this many, a deletion leaves nothing stored.
const MAX_DISCARDED: usize = 1000;

#[derive(Default)]
pub(super) struct DiscardedConfigs {
    /// By UID: when its revisions are deleted, and the update that deletes them.
    all: BTreeMap<String, (Instant, LastGoodUpdate)>,
    deadline: Option<Instant>,
}

impl DiscardedConfigs {
    pub(super) fn contains(&self, uid: &str) -> bool {
        self.all.contains_key(uid)
    }

    pub(super) fn cancel(&mut self, uid: &str) {
        self.all.remove(uid);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Returns false if there is no room.
    fn add(&mut self, meta: &Meta, lifetime: Duration, now: Instant) -> bool {
        let has_room = self.all.len() < MAX_DISCARDED;
        if has_room {
            let (name, created) = (meta.name.clone(), meta.created);
            let deletion = LastGoodUpdate { name, created, generations: Vec::new(), replaced_by: None };
            self.all.insert(meta.uid.clone(), (now + lifetime, deletion));
            self.deadline.get_or_insert(now + lifetime);
        }
        has_room
    }
}

impl Engine {
    /// Takes an object whose deletion has finished out of the ADS server.
    pub(super) fn discard_config(&mut self, id: ObjectId, meta: &Meta, now: Instant) {
        let mut generations = self.ads.forget(id);
        if !(generations.is_empty() || self.discarded.add(meta, self.ads.settings().drain_time, now)) {
            generations.clear();
        }
        if !self.is_following() {
            self.hand_out(id, generations);
        }
    }

    /// Takes in what was stored of an object whose deletion has finished.
    pub fn recall_discarded(&mut self, meta: &Meta, past: Past, now: Instant) {
        let id = self.ledger.add_object(Source::Ads);
        self.ledger.remove_object(id);
        self.ads.add(id, &meta.name.namespace, Precedence::of(meta), past);
        self.ads.forget(id);
        self.discarded.add(meta, self.ads.settings().drain_time, now);
    }

    pub(super) fn expire_discarded(&mut self, now: Instant) {
        if self.discarded.deadline.is_none_or(|at| now < at) {
            return;
        }
        let is_storing = !self.is_following();
        let due: Vec<_> = self.discarded.all.extract_if(.., |_, (until, _)| *until <= now).collect();
        if let Some(updates) = self.last_good_updates.as_mut().filter(|_| is_storing) {
            updates.extend(due.into_iter().map(|(uid, (_, deletion))| (uid, deletion)));
        }
        self.discarded.deadline = self.discarded.all.values().map(|(until, _)| *until).min();
    }
}
