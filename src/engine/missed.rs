//! Generations that this server never saw, because it started later or its watch was down. Another server may have
//! served them, and may store them only after this one has read what is stored.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    time::Instant,
};

use super::{Engine, Kept, LastGoodUpdate, Record};
use crate::{
    model::{generation::Content, object::Meta},
    rollout::ledger::ObjectId,
    sources::ads::{Marks, Past},
    validation::xdsconfig::Validated,
};

impl Record {
    pub(super) fn note_seen(&mut self, generation: i64) {
        self.seen.extend(u32::try_from(generation));
    }

    fn has_missed(&self, generation: i64) -> bool {
        generation < self.meta.generation && u32::try_from(generation).is_ok_and(|it| !self.seen.contains(it))
    }
}

impl Engine {
    /// The UIDs of the objects that have a missed generation among `stored`.
    pub fn missed(&self, stored: &HashMap<String, Vec<Kept>>) -> Vec<String> {
        let has_missed = |(uid, stored): &(&String, &Vec<Kept>)| {
            let record = self.objects.id_of(uid).and_then(|id| self.objects.get(id));
            match record {
                Some(record) => stored.iter().any(|kept| record.has_missed(kept.generation)),
                None if self.discarded.contains(uid) && stored.iter().all(|kept| kept.marks.discarded) => {
                    false
                }
                None => Marks::are_of_deleted_object(stored.iter().map(|kept| kept.marks)),
            }
        };
        stored.iter().filter(has_missed).map(|(uid, _)| uid.clone()).collect()
    }

    /// The UIDs of the objects for which [`Engine::fallback_to_store`] has had something since the last call.
    pub fn take_fallbacks(&mut self) -> BTreeSet<String> {
        mem::take(&mut self.fallbacks)
    }

    /// The last good generation of an object, if this follower has to store it because the leader has missed it.
    pub fn fallback_to_store(&self, uid: &str) -> Option<LastGoodUpdate> {
        let id = self.objects.id_of(uid).filter(|_| self.is_following())?;
        let meta = &self.objects.get(id).filter(|record| !record.deleted)?.meta;
        let generations = vec![self.ads.fallback_unknown_to_leader(id)?];
        Some(LastGoodUpdate {
            name: meta.name.clone(),
            created: meta.created,
            generations,
            replaced_by: None,
        })
    }

    pub(super) fn note_fallback(&mut self, id: ObjectId) {
        if self.is_following() && self.ads.fallback_unknown_to_leader(id).is_some() {
            self.fallbacks.extend(self.objects.get(id).map(|record| record.meta.uid.clone()));
        }
    }

    pub fn knows(&self, uid: &str) -> bool {
        self.objects.id_of(uid).is_some()
    }

    /// Takes in an object that another server or an earlier run has stopped serving. It gets no grace period, and passes
    /// nothing on to an object of the same name.
    pub fn recall_deleted(&mut self, meta: Meta, validated: Validated, past: Past, now: Instant) {
        let (uid, generation) = (meta.uid.clone(), meta.generation);
        self.put_config(meta, validated, past, now);
        if let Some(id) = self.objects.id_of(&uid) {
            self.mark_deleted(id);
            self.ads.put(&mut self.ledger, id, generation, None);
            self.stop_serving(id);
        }
    }

    /// Takes in those of an object's stored generations that were missed.
    pub fn recall_missed(&mut self, uid: &str, mut stored: Vec<(Content, Marks)>) {
        let Some(id) = self.objects.id_of(uid) else { return };
        let Some(record) = self.objects.get_mut(id) else { return };
        stored.retain(|(content, _)| record.has_missed(content.generation));
        for (content, _) in &stored {
            record.note_seen(content.generation);
        }
        self.ads.insert_missed(id, stored);
    }
}
