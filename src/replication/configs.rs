//! The `XdsConfig` objects by UID, which is the only name for them that replicas share.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use crate::{ledger::ObjectId, object::Meta};

/// What two replicas must both have seen before one's standings mean anything to the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Generation(i64),
    /// It has no number, since replicas may have last seen different generations.
    Deleted,
}

pub(super) struct Config {
    pub(super) uid: Arc<str>,
    pub(super) namespace: String,
    pub(super) version: Version,
    /// The number that the ledger has for this version.
    pub(super) generation: i64,
    /// The last generation known to have reached every proxy.
    pub(super) converged: Option<i64>,
}

#[derive(Default)]
pub(super) struct Configs {
    by_id: BTreeMap<ObjectId, Config>,
    by_uid: HashMap<Arc<str>, ObjectId>,
}

impl Configs {
    pub(super) fn observe(&mut self, id: ObjectId, meta: &Meta, version: Version) {
        let (uid, generation) = (Arc::<str>::from(meta.uid.as_str()), meta.generation);
        let converged = self.get(id).and_then(|config| config.converged);
        self.by_uid.insert(uid.clone(), id);
        self.by_id.insert(
            id,
            Config { uid, namespace: meta.name.namespace.clone(), version, generation, converged },
        );
    }

    /// Returns the UID if this is news.
    pub(super) fn note_converged(&mut self, id: ObjectId, generation: i64) -> Option<Arc<str>> {
        let config = self.by_id.get_mut(&id).filter(|config| config.converged < Some(generation))?;
        config.converged = Some(generation);
        Some(config.uid.clone())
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
