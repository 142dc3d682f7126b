//! An object's generations as they were read back, from a cluster or a state directory.

use std::time::Instant;

use crate::{
    engine::Engine,
    model::{
        generation::{Content, Generation},
        object::{Meta, Name},
        resource::Digest,
    },
    sources::ads::{Marks, Past},
    validation::xdsconfig::Validated,
};

#[derive(Clone, Debug)]
pub struct Stored {
    pub name: Name,
    pub uid: String,
    pub created: i64,
    /// Oldest first.
    pub generations: Vec<(Content, Marks)>,
}

impl Stored {
    /// What to serve for a spec. If its generation is stored, that is not validated again, unless it may be
    /// of another spec.
    pub fn reuse_or(&mut self, meta: &Meta, validate: impl FnOnce() -> Validated) -> Validated {
        let found = self.generations.iter_mut().find(|(content, _)| content.generation == meta.generation);
        let Some((stored, marks)) = found else { return validate() };
        if stored.spec_digest == meta.spec_digest {
            return stored.clone().into();
        }
        let validated = validate();
        // With no digest stored, only what the spec compiles to can show a difference.
        let differs = matches!(&validated.generation, Generation::Valid(content)
            if content.resources != stored.resources);
        if differs || stored.spec_digest.contradicts(meta.spec_digest) {
            marks.converged = false;
            return validated;
        }
        // The stored content is still served, as the last good generation, but ACKs prove nothing of it.
        if validated.is_undeliverable() {
            return validated;
        }
        let mut content = stored.clone();
        if let Generation::Valid(compiled) = validated.generation {
            content.selector = compiled.selector;
        }
        content.into()
    }

    /// Whether the object was deleted, and past its grace period, when it was stored.
    pub fn was_deleted(&self) -> bool {
        Marks::are_of_deleted_object(self.generations.iter().map(|(_, marks)| *marks))
    }

    /// Gives the engine an object that was deleted, or that [`Engine::missed`] has named.
    pub fn recall(self, engine: &mut Engine, now: Instant) {
        if engine.knows(&self.uid) {
            return engine.recall_missed(&self.uid, self.generations);
        }
        let (meta, validated, past) = self.into_object();
        if past.generations.iter().all(|(_, marks)| marks.discarded) {
            engine.recall_discarded(&meta, past, now);
        } else {
            engine.recall_deleted(meta, validated, past, now);
        }
    }

    pub fn into_past(self) -> Past {
        Past { generations: self.generations, unknown: false }
    }

    /// The object as it last was, for when its store no longer has it.
    pub fn into_object(self) -> (Meta, Validated, Past) {
        let newest = self.generations.last().map(|(content, _)| content.clone()).unwrap_or_default();
        let meta = Meta::new(self.name.clone(), self.uid.clone(), newest.generation.max(1), self.created);
        let (spec_digest, validated) = if newest.generation > 0 {
            (newest.spec_digest, newest.into())
        } else {
            let errors = vec!["It had no valid generation of its own".to_owned()];
            let generation = Generation::Invalid { selector: newest.selector };
            (Digest::default(), Validated { generation, errors })
        };
        (Meta { spec_digest, ..meta }, validated, self.into_past())
    }
}
