//! `XdsConfig` objects on their way from a store to the ADS server.

use std::{mem, time::Instant};

use super::{Engine, Kept};
use crate::{
    model::{
        generation::Generation,
        object::Meta,
        status::{Reason, Validation},
    },
    replication::Version,
    rollout::ledger::ObjectId,
    sources::ads::{Past, Precedence},
    validation::{xdsconfig, xdsconfig::Validated},
};

impl Engine {
    /// Takes in a new object or a new generation. For an object that is known, `past` has what another
    /// replica stored of generations that this one missed.
    pub fn put_config(&mut self, meta: Meta, validated: Validated, mut past: Past, now: Instant) {
        let is_new = self.objects.id_of(&meta.uid).is_none();
        let generation = meta.generation;
        let mut kept = Vec::new();
        let mut is_any_lost = false;
        for (content, marks) in &mut past.generations {
            let stored = Kept::of(content, *marks);
            // A stored generation is ahead of the object only if a restore has lost that generation.
            let is_lost = stored.generation > generation || stored.contradicts(&meta);
            marks.converged &= !is_lost;
            is_any_lost |= is_lost;
            kept.push(stored);
        }
        let had_converged = (is_new || self.is_following())
            && !(is_any_lost || self.is_rewound(&meta))
            && matches!(validated.generation, Generation::Valid(_))
            && (meta.status.reason_at(generation) == Some(Reason::UpToDate)
                || kept.iter().any(|kept| kept.has_converged() && kept.generation == generation));
        let (namespace, precedence) = (meta.name.namespace.clone(), Precedence::of(&meta));
        self.discarded.cancel(&meta.uid);

        let id = self.observe(meta, now);
        if is_new {
            self.ads.add(id, &namespace, precedence, past);
        } else if !past.generations.is_empty() {
            self.ads.recall(id, past.generations);
        }
        if let Some(record) = self.objects.get_mut(id) {
            record.validation = Some(Validation::new(&validated.errors, &[]));
            record.note_seen(generation);
            for kept in &kept {
                record.note_seen(kept.generation);
            }
            if !(kept.is_empty() || is_any_lost) {
                record.kept = kept;
            }
        }
        self.graces.cancel(id);
        self.change_config(id, generation, Some(validated.generation));
        self.replace_deleted(id);
        if had_converged {
            self.restore_converged(id, generation);
        }
    }

    pub(super) fn mark_converged(&mut self, id: ObjectId, generation: i64) {
        self.ads.mark_converged(id, generation);
        if let Some(replicas) = &mut self.replicas {
            replicas.note_converged(id, generation);
        }
    }

    /// Notes that a generation reached every proxy, according to an earlier run or another replica.
    pub(super) fn restore_converged(&mut self, id: ObjectId, generation: i64) {
        self.mark_converged(id, generation);
        if self.ads.has_converged(id) && self.objects.get(id).is_some_and(|record| !record.is_rewound()) {
            self.ledger.restore_converged(id);
        }
    }

    /// Goes on serving an object that left its store without being deleted by its owner, as when the CRD is removed.
    pub fn freeze_config(&mut self, uid: &str, why: &str) {
        self.set_source_error(uid, Some(why.to_owned()));
        if let Some(id) = self.objects.id_of(uid) {
            self.stop_writing(id);
        }
    }

    pub(super) fn change_config(&mut self, id: ObjectId, number: i64, generation: Option<Generation>) {
        self.ads.set_allow_empty(id, self.objects.get(id).is_some_and(|record| record.meta.allow_empty));
        for (deleted, replacement) in self.objects.successions(id) {
            self.ads.succeed(deleted, replacement);
        }
        let spec_digest = self.objects.get(id).map(|record| record.meta.spec_digest).unwrap_or_default();
        let version =
            generation.as_ref().map_or(Version::Deleted, |_| Version::Generation(number, spec_digest));
        for affected in self.ads.put(&mut self.ledger, id, number, generation).into_iter().chain([id]) {
            if let Some(record) = self.objects.get_mut(affected) {
                record.references_stale = true;
                self.objects.stale.insert(affected);
            }
        }
        if let Some((replicas, record)) = self.replicas.as_mut().zip(self.objects.get(id)) {
            replicas.observe(&mut self.ledger, id, &record.meta, version);
        }
    }

    /// Whether a reference is missing depends on other objects, so it is not part of a generation.
    pub(super) fn check_references(&mut self, id: ObjectId) {
        let Some(record) = self.objects.get_mut(id) else { return };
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
}
