//! Deleted objects with a cluster that another object's served resource names.
//!
//! A proxy that has such a resource keeps the cluster, and reports the deletion as blocked. This covers the time in which
//! no proxy has it.

use std::{collections::BTreeMap, mem, sync::Arc};

use super::Server;
use crate::rollout::ledger::{Ledger, ObjectId};

/// For each deleted object: the objects that name its clusters, each with the cause to show.
pub(super) type NamedDeletions = BTreeMap<ObjectId, BTreeMap<ObjectId, Arc<str>>>;

impl Server {
    /// Call it before the streams take in the changed objects.
    pub(super) fn find_named_deletions(&mut self, ledger: &mut Ledger) {
        if self.changed.is_empty() {
            return;
        }
        for id in mem::take(&mut self.named_deletions).into_keys().chain(self.changed.iter().copied()) {
            let mut referrers = BTreeMap::new();
            for (other, key, cluster) in self.catalog.naming_deleted(id) {
                referrers.entry(other).or_insert_with(|| {
                    let other = self.catalog.describe(other);
                    format!("{key} of {other} names {cluster}, and its proxies are not connected.").into()
                });
            }
            if referrers.is_empty() {
                ledger.block_deletion(id, None);
            } else {
                self.named_deletions.insert(id, referrers);
            }
        }
    }

    /// Call it once the streams have reported.
    pub(super) fn block_named_deletions(&self, ledger: &mut Ledger) {
        for (id, referrers) in &self.named_deletions {
            let unanswered = referrers.iter().find(|(other, _)| ledger.has_no_answer(**other));
            ledger.block_deletion(*id, unanswered.map(|(_, cause)| cause));
        }
    }
}
