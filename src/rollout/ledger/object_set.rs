//! A set of objects that is cheap enough to take all of a mesh for each proxy that connects.

use std::ops::BitOrAssign;

use super::{BitSet, ObjectId};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ObjectSet(BitSet);

impl ObjectSet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, id: ObjectId) -> bool {
        self.0.insert(id.0)
    }

    pub fn remove(&mut self, id: ObjectId) -> bool {
        self.0.remove(id.0)
    }

    /// In the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = ObjectId> + use<'_> {
        self.0.iter().map(ObjectId)
    }
}

impl BitOrAssign<&Self> for ObjectSet {
    fn bitor_assign(&mut self, other: &Self) {
        self.0 |= &other.0;
    }
}

impl Extend<ObjectId> for ObjectSet {
    fn extend<I: IntoIterator<Item = ObjectId>>(&mut self, ids: I) {
        self.0.extend(ids.into_iter().map(|id| id.0));
    }
}

impl FromIterator<ObjectId> for ObjectSet {
    fn from_iter<I: IntoIterator<Item = ObjectId>>(ids: I) -> Self {
        Self(ids.into_iter().map(|id| id.0).collect())
    }
}
