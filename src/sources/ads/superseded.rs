//! Maps earlier versions of an object's resources to their generations. With this, a proxy that always lags a little
//! can still be reported as having reached some generation.

use ahash::HashMap;

use super::item::{Item, Revision};
use crate::model::resource::{Digest, Key};

/// Beyond this many versions, the map is cleared. Proxies then count as behind until they have a version that it
/// knows.
const MAX_VERSIONS: usize = 10_000;

/// The last generation that had each version of a resource, or that lacked the resource, among the generations
/// that were replaced before they converged.
#[derive(Debug, Default)]
pub(super) struct Superseded(HashMap<(Key, Option<Digest>), i64>);

impl Superseded {
    pub(super) fn add(&mut self, before: &Revision, next: &Revision) {
        if self.0.len() > MAX_VERSIONS {
            self.0.clear();
        }
        let replaced = before.beyond(Some(next)).map(|item| (item.key().clone(), Some(item.digest)));
        let added = next.beyond(Some(before)).filter(|item| before.get(item.key()).is_none());
        let versions = replaced.chain(added.map(|item| (item.key().clone(), None)));
        self.0.extend(versions.map(|version| (version, before.generation)));
    }

    /// `None` as the `version` stands for not having the resource.
    pub(super) fn last_generation(&self, key: &Key, version: Option<&Item>) -> Option<i64> {
        self.0.get(&(key.clone(), version.map(|item| item.digest))).copied()
    }
}
