//! `XdsConfig` objects on their way from a store to the ADS server.

use std::{mem, time::Instant};

use super::{Engine, Keepsake};
use crate::{
    ads::{Generation, Past, Seniority},
    ledger::ObjectId,
    object::Meta,
    verdict::{Reason, Validation},
    xdsconfig::{self, Validated},
};

impl Engine {
    /// Takes in a new object or a new generation. `past` matters only for a new object.
    pub fn put_config(&mut self, meta: Meta, validated: Validated, past: Past, now: Instant) {
        let is_new = self.board.id_of(&meta.uid).is_none();
        let generation = meta.generation;
        let had_converged = is_new
            && matches!(validated.generation, Generation::Valid(_))
            && (meta.status.reason_at(generation) == Some(Reason::UpToDate)
                || past
                    .good
                    .as_ref()
                    .is_some_and(|(good, converged)| *converged && good.generation == generation));
        let kept = past.good.as_ref().map(|(good, converged)| (good.generation, *converged));
        let (namespace, seniority) = (
            meta.name.namespace.clone(),
            Seniority { created: meta.created, name: meta.name.name.as_str().into() },
        );

        let id = self.observe(meta, now);
        if is_new {
            self.ads.add(id, &namespace, seniority, past);
        }
        if let Some(record) = self.board.get_mut(id) {
            record.validation = Some(Validation::new(&validated.errors, &[]));
            record.kept = record.kept.or(kept);
        }
        self.change_config(id, generation, Some(validated.generation));
        if had_converged {
            self.ledger.restore_converged(id);
            self.ads.mark_converged(id);
        }
    }

    pub fn delete_config(&mut self, uid: &str) {
        let Some(id) = self.board.id_of(uid) else { return };
        self.mark_deleted(id);
        let generation = self.board.get(id).map_or(0, |record| record.meta.generation);
        self.change_config(id, generation, None);
    }

    /// Goes on serving an object that has left its store through no wish of its owner's.
    pub fn freeze_config(&mut self, uid: &str, why: &str) {
        self.set_source_error(uid, Some(why.to_owned()));
        if let Some(id) = self.board.id_of(uid) {
            self.stop_writing(id);
        }
    }

    fn change_config(&mut self, id: ObjectId, number: i64, generation: Option<Generation>) {
        for (deleted, heir) in self.board.successions(id) {
            self.ads.succeed(deleted, heir);
        }
        for affected in self.ads.put(&mut self.ledger, id, number, generation).into_iter().chain([id]) {
            if let Some(record) = self.board.get_mut(affected) {
                record.references_stale = true;
                self.board.stale.insert(affected);
            }
        }
    }

    /// Whether a reference is missing depends on other objects, so it is not part of a generation.
    pub(super) fn check_references(&mut self, id: ObjectId) {
        let Some(record) = self.board.get_mut(id) else { return };
        if !mem::take(&mut record.references_stale)
            || matches!(record.validation, Some(Validation::Invalid(_)))
        {
            return;
        }
        let Some(revision) = self.ads.serving(id) else { return };
        let resources = revision.items.iter().map(|item| &item.resource);
        let missing = xdsconfig::missing_references(resources, |key| {
            self.ads.supplies(&record.meta.name.namespace, key)
        });
        let warnings = [revision.warnings.clone(), Validation::split(&missing).1].concat();
        record.validation = Some(Validation::new(&[], &warnings));
    }

    pub(super) fn note_last_good(&mut self, id: ObjectId) {
        let Some((keepsakes, record)) = self.keepsakes.as_mut().zip(self.board.get_mut(id)) else { return };
        let good = self.ads.last_good(id);
        let kept = good.as_ref().map(|good| (good.revision.generation, good.converged));
        if mem::replace(&mut record.kept, kept) != kept {
            let Meta { name, uid, created, .. } = &record.meta;
            keepsakes.insert(uid.clone(), Keepsake { name: name.clone(), created: *created, good });
        }
    }
}
