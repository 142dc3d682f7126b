//! A deleted `XdsConfig` is served for a few seconds more, since `kubectl replace --force` and similar tools delete an
//! object only to create it again.

use std::{collections::BTreeMap, time::Instant};

use super::Engine;
use crate::rollout::ledger::{ObjectId, UnknownReason};

/// When the grace period of each deleted object ends. `None` until the engine next settles.
#[derive(Default)]
pub(super) struct Graces(BTreeMap<ObjectId, Option<Instant>>);

impl Graces {
    pub(super) fn cancel(&mut self, id: ObjectId) -> bool {
        self.0.remove(&id).is_some()
    }

    pub(super) fn contains(&self, id: ObjectId) -> bool {
        self.0.contains_key(&id)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.0.values().flatten().min().copied()
    }

    /// Why the object has no count during its grace period.
    pub(super) fn unknown_reason(&self, id: ObjectId) -> Option<UnknownReason> {
        let why = "It is served for a few seconds more, in case it is created again.";
        self.contains(id).then(|| UnknownReason::Incomplete(why.into()))
    }
}

impl Engine {
    pub fn delete_config(&mut self, uid: &str) {
        let Some(id) = self.objects.id_of(uid).filter(|id| !self.graces.contains(*id)) else { return };
        let is_served = self.ads.serving(id).is_some();
        self.mark_deleted(id);
        self.objects.stale.insert(id);
        let is_replaced = self.objects.get(id).is_some_and(|record| self.objects.is_live(&record.meta.name));
        // A deletion that is found at startup is not recent, so it gets no grace period.
        if is_served && self.are_configs_loaded && !is_replaced {
            self.graces.0.insert(id, None);
        } else {
            self.stop_serving(id);
        }
    }

    /// Ends the grace period of the deleted objects whose name `replacement` has taken.
    pub(super) fn replace_deleted(&mut self, replacement: ObjectId) {
        for (deleted, _) in self.objects.successions(replacement) {
            if self.graces.cancel(deleted) {
                self.stop_serving(deleted);
            }
        }
    }

    pub(super) fn end_graces(&mut self, now: Instant) {
        let end = now + self.ads.settings().deletion_grace;
        let due: Vec<_> = self.graces.0.extract_if(.., |_, until| *until.get_or_insert(end) <= now).collect();
        for (id, _) in due {
            self.stop_serving(id);
        }
    }

    pub(super) fn stop_serving(&mut self, id: ObjectId) {
        let generation = self.objects.get(id).map_or(0, |record| record.meta.generation);
        self.change_config(id, generation, None);
    }
}
