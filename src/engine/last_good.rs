//! Which generations of each `XdsConfig` are handed out for storing.

use std::collections::HashMap;

use super::Engine;
use crate::{
    model::{
        generation::Content,
        object::{Meta, Name},
        resource::Digest,
        source::Source,
    },
    rollout::ledger::ObjectId,
    sources::ads::{KeptGeneration, Marks},
};

/// What should now be stored for an object. All else that is stored under its UID is to be deleted.
#[derive(Clone, Debug)]
pub struct LastGoodUpdate {
    pub name: Name,
    pub created: i64,
    /// Oldest first. No two have the same number.
    pub generations: Vec<KeptGeneration>,
    /// The UID of the object that has taken its name. That object may have inherited content, so it is stored first.
    pub replaced_by: Option<String>,
}

/// A stored generation, without its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kept {
    pub generation: i64,
    pub spec_digest: Digest,
    pub marks: Marks,
}

impl Kept {
    pub fn of(content: &Content, marks: Marks) -> Self {
        Self { generation: content.generation, spec_digest: content.spec_digest, marks }
    }

    /// Whether the object has the same generation with another spec.
    pub(super) fn contradicts(&self, meta: &Meta) -> bool {
        self.generation == meta.generation && self.spec_digest.contradicts(meta.spec_digest)
    }

    /// Whether this generation reached every proxy. Inherited content does not count, since it was another object's.
    pub(super) fn has_converged(&self) -> bool {
        self.marks.converged && self.generation > 0
    }
}

impl From<&KeptGeneration> for Kept {
    fn from(kept: &KeptGeneration) -> Self {
        let (generation, spec_digest) = kept.revision.identity();
        Self { generation, spec_digest, marks: kept.marks }
    }
}

impl Engine {
    /// Takes over the stored generations: by UID, oldest first. Returns the UIDs that it does not know.
    pub fn resume_keeping(&mut self, stored: &HashMap<String, Vec<Kept>>) -> Vec<String> {
        self.take_last_good_updates();
        for id in self.objects.ids_from(Source::Ads) {
            let Some(record) = self.objects.get_mut(id) else { continue };
            record.kept = stored.get(&record.meta.uid).cloned().unwrap_or_default();
            let converged =
                record.kept.iter().rfind(|kept| kept.has_converged() && !kept.contradicts(&record.meta));
            if let Some(generation) = converged.map(|kept| kept.generation) {
                self.restore_converged(id, generation);
            }
        }
        self.objects.mark_all_stale();
        stored.keys().filter(|uid| !(self.knows(uid) || self.discarded.contains(uid))).cloned().collect()
    }

    /// Hands out the object's generations if they are not as they were last handed out.
    pub(super) fn note_kept(&mut self, id: ObjectId) {
        if self.last_good_updates.is_some() {
            self.hand_out(id, self.ads.kept(id));
        }
    }

    pub(super) fn hand_out(&mut self, id: ObjectId, all: Vec<KeptGeneration>) {
        let Some(record) = self.objects.get(id).filter(|_| self.last_good_updates.is_some()) else { return };
        let replacement = record.deleted.then(|| self.objects.find(&record.meta.name)).flatten();
        let replacement = replacement.and_then(|replacement| {
            Some((replacement, self.objects.get(replacement).filter(|it| !it.deleted)?))
        });
        let replaced_by = replacement.map(|(_, record)| record.meta.uid.clone());
        if let Some((replacement, _)) = replacement {
            self.note_kept(replacement);
        }

        let mut generations: Vec<KeptGeneration> = Vec::new();
        for kept in all {
            generations.retain(|earlier| earlier.revision.generation != kept.revision.generation);
            generations.push(kept);
        }
        let Some((last_good_updates, record)) = self.last_good_updates.as_mut().zip(self.objects.get_mut(id))
        else {
            return;
        };
        let kept: Vec<_> = generations.iter().map(Kept::from).collect();
        // The last leader may have stored a generation that our watch has yet to show.
        let newest = kept.iter().map(|kept| kept.generation).fold(record.meta.generation, i64::max);
        let is_behind = record.kept.iter().any(|stored| stored.generation > newest);
        if record.kept != kept && (!is_behind || record.deleted || record.is_rewound()) {
            record.kept = kept;
            let Meta { name, uid, created, .. } = &record.meta;
            let last_good =
                LastGoodUpdate { name: name.clone(), created: *created, generations, replaced_by };
            last_good_updates.insert(uid.clone(), last_good);
        }
    }
}
