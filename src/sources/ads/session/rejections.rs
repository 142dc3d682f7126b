//! What this proxy has rejected, and which objects are held back from it as a result.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use crate::{
    model::resource::{Digest, Key, ResourceType},
    rollout::ledger::ObjectId,
    sources::ads::item::Item,
};

/// Beyond this many, the clusters that a proxy lacks are forgotten, and it is asked again.
const MAX_ABSENT: usize = 1000;

/// Why an object is kept at an earlier generation for this proxy.
#[derive(Clone, Hash)]
pub(super) struct Fallback {
    /// The generation that is being kept from the proxy.
    pub(super) generation: Option<(i64, Digest)>,
    pub(super) cause: Cause,
    /// Content that is not sent even if the earlier generation has it too.
    pub(super) refused: Vec<Arc<Item>>,
    /// It is from an earlier stream, which may have been that of another proxy with the same name.
    pub(super) is_inherited: bool,
}

#[derive(Clone, Hash)]
pub(super) enum Cause {
    /// The object was in a NACKed response of this type along with others, and waits to be sent alone.
    Suspect {
        ty: ResourceType,
        error: Arc<str>,
        /// Set once sending it alone has repeatedly settled nothing. Without this backoff, that could loop without a
        /// pause.
        retry_at: Option<Instant>,
    },
    Rejected {
        error: Arc<str>,
        attempts: u32,
        /// `None` while it is being tried again. It stays rejected until that succeeds.
        retry_at: Option<Instant>,
    },
}

impl Fallback {
    pub(super) fn retry_at(&self) -> Option<Instant> {
        match self.cause {
            Cause::Rejected { retry_at, .. } | Cause::Suspect { retry_at, .. } => retry_at,
        }
    }

    pub(super) fn is_retrying(&self) -> bool {
        matches!(self.cause, Cause::Rejected { retry_at: None, .. })
    }
}

/// An object that is held at an earlier generation because it needs a resource of another object that is held back.
#[derive(Clone, Hash)]
pub(super) struct Behind {
    pub(super) needs: Key,
    pub(super) held: ObjectId,
}

#[derive(Clone, Default, Hash)]
pub(super) struct Rejections {
    pub(super) holds: BTreeMap<ObjectId, Fallback>,
    pub(super) behind: BTreeMap<ObjectId, Behind>,
    /// Suspects that need one another, and so are tried and blamed together.
    pub(super) interdependent: BTreeSet<ObjectId>,
    /// How often each object has been tried as a suspect without getting through.
    pub(super) turns: BTreeMap<ObjectId, u32>,
    /// Clusters that the proxy has said are not in its bootstrap.
    absent: BTreeSet<Key>,
}

impl Rejections {
    pub(super) fn keeps_back(&self, id: ObjectId) -> bool {
        self.holds.get(&id).is_some_and(|hold| !hold.is_retrying()) || self.behind.contains_key(&id)
    }

    pub(super) fn is_rejected(&self, id: ObjectId) -> bool {
        self.holds.get(&id).is_some_and(|hold| matches!(hold.cause, Cause::Rejected { .. }))
    }

    pub(super) fn is_inherited(&self, id: ObjectId) -> bool {
        self.holds.get(&id).is_some_and(|hold| hold.is_inherited)
    }

    pub(super) fn is_suspect(&self, id: ObjectId) -> bool {
        self.holds.get(&id).is_some_and(|hold| matches!(hold.cause, Cause::Suspect { .. }))
    }

    pub(super) fn withholds(&self, item: &Item) -> bool {
        let hold = item.owner.and_then(|owner| self.holds.get(&owner)).filter(|hold| !hold.is_retrying());
        hold.is_some_and(|hold| {
            hold.refused.iter().any(|refused| refused.key() == item.key() && refused.digest == item.digest)
        })
    }

    /// Why this version was held back, even if it is being tried again.
    pub(super) fn cause_of(&self, item: &Item) -> Option<&Cause> {
        let hold = self.holds.get(&item.owner?)?;
        hold.refused.iter().any(|refused| refused.fingerprint == item.fingerprint).then_some(&hold.cause)
    }

    /// Forgets the rejections of an object that the proxy has now accepted.
    pub(super) fn clear(&mut self, id: ObjectId) {
        self.interdependent.remove(&id);
        self.turns.remove(&id);
        self.holds.remove(&id);
    }

    /// Takes over from the proxy's previous stream. Its rejections stay until the proxy accepts the rejected content
    /// on this stream.
    pub(super) fn succeed(&mut self, earlier: &Self) {
        for (id, hold) in &earlier.holds {
            let mut hold = hold.clone();
            if let Cause::Rejected { retry_at, .. } = &mut hold.cause {
                *retry_at = None;
                self.holds.insert(*id, Fallback { is_inherited: true, ..hold });
            }
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.holds.values().filter_map(Fallback::retry_at).min()
    }

    pub(super) fn lacks(&self, cluster: &Key) -> bool {
        self.absent.contains(cluster)
    }

    /// False if that was known.
    pub(super) fn note_absent(&mut self, cluster: &Key) -> bool {
        if self.absent.len() >= MAX_ABSENT && !self.lacks(cluster) {
            self.absent.clear();
        }
        self.absent.insert(cluster.clone())
    }
}
