//! The `XdsConfig` objects by UID, which is the only name for them that replicas share.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use crate::{
    model::{object::Meta, resource::Digest},
    rollout::ledger::ObjectId,
    sources::ads::Mark,
};

/// What two replicas must both have seen before one can use the other's ACK states.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// With the digest of its spec.
    Generation(i64, Digest),
    /// It has no number, since replicas may have last seen different generations.
    Deleted,
}

impl Version {
    pub(super) fn matches(self, other: Self) -> bool {
        match (self, other) {
            (Self::Generation(a, a_spec), Self::Generation(b, b_spec)) => {
                a == b && !a_spec.contradicts(b_spec)
            }
            _ => self == other,
        }
    }
}

pub(super) struct Config {
    pub(super) uid: Arc<str>,
    pub(super) namespace: String,
    pub(super) version: Version,
    /// The number that the ledger has for this version.
    pub(super) generation: i64,
    /// The last generation known to have reached every proxy.
    pub(super) converged: Option<i64>,
    /// This replica's marks on the object's generations.
    pub(super) marks: Vec<Mark>,
}

#[derive(Default)]
pub(super) struct Configs {
    by_id: BTreeMap<ObjectId, Config>,
    by_uid: HashMap<Arc<str>, ObjectId>,
}

impl Configs {
    pub(super) fn observe(&mut self, id: ObjectId, meta: &Meta, version: Version) {
        let (uid, generation) = (Arc::<str>::from(meta.uid.as_str()), meta.generation);
        // A converged number that is not below a new generation's belongs to content that a restore has lost.
        let converged = self.get(id).and_then(|config| config.converged);
        let converged = converged.filter(|converged| *converged < generation || version == Version::Deleted);
        self.by_uid.insert(uid.clone(), id);
        self.by_id.insert(
            id,
            Config {
                uid,
                namespace: meta.name.namespace.clone(),
                version,
                generation,
                converged,
                marks: Vec::new(),
            },
        );
    }

    /// Returns the UID if this was not known before.
    pub(super) fn note_converged(&mut self, id: ObjectId, generation: i64) -> Option<Arc<str>> {
        let config = self
            .by_id
            .get_mut(&id)
            .filter(|config| config.converged < Some(generation) && generation <= config.generation)?;
        config.converged = Some(generation);
        Some(config.uid.clone())
    }

    /// Returns the object if its marks have changed.
    pub(super) fn set_marks(&mut self, id: ObjectId, marks: Vec<Mark>) -> Option<&Config> {
        let config = self.by_id.get_mut(&id).filter(|config| config.marks != marks)?;
        config.marks = marks;
        Some(&*config).filter(|config| !config.marks.is_empty())
    }

    pub(super) fn remove(&mut self, id: ObjectId) -> Option<Arc<str>> {
        let uid = self.by_id.remove(&id)?.uid;
        self.by_uid.remove(&uid);
        Some(uid)
    }

    pub(super) fn get(&self, id: ObjectId) -> Option<&Config> {
        self.by_id.get(&id)
    }

    pub(super) fn find(&self, uid: &str) -> Option<(ObjectId, &Config)> {
        self.by_uid.get(uid).map(|id| (*id, &self.by_id[id]))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (ObjectId, &Config)> {
        self.by_id.iter().map(|(id, config)| (*id, config))
    }
}
