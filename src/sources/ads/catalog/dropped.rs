//! Clusters that their object has dropped, and that other objects still name.

use std::{collections::BTreeSet, time::Instant};

use kube::core::Selector;

use super::{Catalog, Item, Scope};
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
            let other = &self.objects[referrer];
            !(other.is_deleted()
                || self.supplies(&other.namespace, key)
                || self.supplies(&object.namespace, key))
        };
        let mut seen = BTreeSet::new();
        let in_use = object.history.retired().rev().filter(|revision| {
            let keys = revision.items.iter().map(|item| item.key());
            let last: Vec<_> =
                keys.filter(|key| key.ty == ResourceType::Cluster && seen.insert(*key)).collect();
            last.into_iter().any(|key| self.naming(&object.namespace, key).any(|(it, _)| lacks(it, key)))
        });
        in_use.map(|revision| revision.serial).collect()
    }

    /// Whether this deleted object took away a listener that names another object's cluster, or a cluster that some
    /// generation of another object names.
    pub(in crate::sources::ads) fn is_linked_to_others(&self, id: ObjectId) -> bool {
        let Some(object) = self.get(id) else { return false };
        let namespace = &object.namespace;
        let items = || object.history.revisions().flat_map(|revision| &revision.items);
        if items().any(|item| item.key().ty.drains() && self.drains_to_live_cluster(namespace, item)) {
            return true;
        }
        // A proxy that rejects a new object's version needs the one that it has.
        let is_lost =
            |key: &&Key| key.ty == ResourceType::Cluster && !self.has_accepted_version(namespace, key);
        let lost: BTreeSet<_> = items().map(|item| item.key()).filter(is_lost).collect();
        !lost.is_empty() && self.scopes_sharing_proxies(namespace).any(|scope| self.names_any(scope, &lost))
    }

    fn is_live(&self, id: ObjectId) -> bool {
        !self.objects[&id].is_deleted()
    }

    /// Whether a deleted listener names a live object's cluster that the present listener of its name does not.
    fn drains_to_live_cluster(&self, namespace: &str, listener: &Item) -> bool {
        let is_of_live_object = |cluster: &Key| {
            let claims = self.scopes_sharing_proxies(namespace).filter_map(|scope| scope.claims.get(cluster));
            claims.flatten().any(|(_, id)| self.is_live(*id))
        };
        let is_still_named = |cluster: &Key| {
            let served =
                self.claimants(namespace, listener.key()).filter_map(|id| self.objects[&id].serving());
            served.filter_map(|it| it.get(listener.key())).any(|present| present.refers_to(cluster))
        };
        let mut clusters = listener.references().iter().filter(|key| key.ty == ResourceType::Cluster);
        clusters.any(|cluster| is_of_live_object(cluster) && !is_still_named(cluster))
    }

    /// Whether a live object has the resource in a generation that some proxy has accepted.
    fn has_accepted_version(&self, namespace: &str, key: &Key) -> bool {
        let live = self.claimants(namespace, key).filter(|id| self.is_live(*id));
        let mut entries = live.flat_map(|id| self.objects[&id].history.entries());
        entries.any(|entry| entry.accepted && entry.revision.get(key).is_some())
    }

    /// Whether any generation of a live object in the scope names one of these.
    fn names_any(&self, scope: &Scope, keys: &BTreeSet<&Key>) -> bool {
        let mut referrers = keys.iter().filter_map(|key| scope.referrers.get(*key)).flatten();
        let live = scope.with_retired.iter().filter(|id| self.is_live(**id));
        let retired = live.flat_map(|id| self.objects[id].history.retired()).flat_map(|it| &it.items);
        referrers.any(|(id, _)| self.is_live(*id))
            || retired.flat_map(|item| item.references()).any(|key| keys.contains(key))
    }

    /// The resources that refer to `key`, and can reach the same proxy as an object of this namespace.
    fn naming<'a>(
        &'a self,
        namespace: &str,
        key: &'a Key,
    ) -> impl Iterator<Item = &'a (ObjectId, Key)> + use<'a> {
        self.scopes_sharing_proxies(namespace).filter_map(|scope| scope.referrers.get(key)).flatten()
    }

    /// The scopes whose objects can reach the same proxy as an object of this namespace.
    fn scopes_sharing_proxies(&self, namespace: &str) -> impl Iterator<Item = &Scope> + use<'_> {
        let root = self.scopes.get(&self.root).filter(|_| namespace != &*self.root);
        self.reached_scopes(namespace).chain(root)
    }

    /// The served resources of other objects that name a cluster which only this deleted object had: each as its object,
    /// its key, and the cluster.
    pub(in crate::sources::ads) fn naming_deleted(&self, id: ObjectId) -> Vec<(ObjectId, &Key, &Key)> {
        let Some(object) = self.get(id).filter(|object| object.is_deleted()) else { return Vec::new() };
        let clusters =
            object.history.items().map(|item| item.key()).filter(|key| key.ty == ResourceType::Cluster);
        let referrers = clusters.flat_map(|cluster| {
            self.naming(&object.namespace, cluster).map(move |(other, key)| (*other, key, cluster))
        });
        let own = object.history.entries().last().map(|entry| &entry.revision.selector);
        let is_served = |(other, key, cluster): &(ObjectId, &Key, &Key)| {
            let other = &self.objects[other];
            let Some(served) = other.serving() else { return false };
            // With any other selector, it may miss the proxies that need the cluster.
            let covers = |it: &Selector| it.selects_all() || *it == served.selector || Some(it) == own;
            let mut suppliers = [&other.namespace, &object.namespace]
                .into_iter()
                .flat_map(|namespace| self.claimants(namespace, cluster))
                .filter_map(|id| self.objects[&id].serving());
            served.get(key).is_some_and(|item| item.refers_to(cluster))
                && !suppliers.any(|it| it.get(cluster).is_some() && covers(&it.selector))
        };
        referrers.filter(is_served).collect()
    }
}
