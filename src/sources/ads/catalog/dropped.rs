//! Clusters that their object has dropped, and that other objects still name.

use std::{collections::BTreeSet, time::Instant};

use super::Catalog;
use crate::{
    model::resource::{Key, ResourceType},
    rollout::ledger::ObjectId,
};

impl Catalog {
    /// The serials of the object's retired generations that have the last version of a cluster which some route names
    /// and no object supplies. Proxies that kept it for a drain may have taken that route since. It is empty unless
    /// some generation expires at `now`.
    pub(in crate::sources::ads) fn retired_in_use(&self, id: ObjectId, now: Instant) -> Vec<u64> {
        let Some(object) = self.get(id).filter(|object| object.history.has_expired(now)) else {
            return Vec::new();
        };
        let lacks = |referrer: &ObjectId, key: &Key| {
            self.get(*referrer).is_some_and(|it| !it.is_deleted() && !self.supplies(&it.namespace, key))
        };
        let mut seen = BTreeSet::new();
        let in_use = object.history.retired().rev().filter(|revision| {
            let keys = revision.items.iter().map(|item| item.key());
            let last: Vec<_> =
                keys.filter(|key| key.ty == ResourceType::Cluster && seen.insert(*key)).collect();
            last.into_iter()
                .any(|key| self.dependants(&object.namespace, key).iter().any(|it| lacks(it, key)))
        });
        in_use.map(|revision| revision.serial).collect()
    }

    /// The served resources of other objects that name a cluster which only this deleted object had: each as its object,
    /// its key, and the cluster.
    pub(in crate::sources::ads) fn naming_deleted(&self, id: ObjectId) -> Vec<(ObjectId, &Key, &Key)> {
        let Some(object) = self.get(id).filter(|_| self.is_deleted(id)) else { return Vec::new() };
        let clusters =
            object.history.items().map(|item| item.key()).filter(|key| key.ty == ResourceType::Cluster);
        let referrers = clusters.flat_map(|cluster| {
            // A route of the root namespace may name a cluster of any other.
            let root = self.scopes.get(&self.root).filter(|_| object.namespace != self.root);
            let all = self
                .reached_scopes(&object.namespace)
                .chain(root)
                .filter_map(|scope| scope.referrers.get(cluster));
            all.flatten().map(move |(other, key)| (*other, key, cluster))
        });
        let is_served = |(other, key, cluster): &(ObjectId, &Key, &Key)| {
            let other = &self.objects[other];
            other.serving().and_then(|it| it.get(key)).is_some_and(|item| item.refers_to(cluster))
                && !self.supplies(&other.namespace, cluster)
                && !self.supplies(&object.namespace, cluster)
        };
        referrers.filter(is_served).collect()
    }
}
