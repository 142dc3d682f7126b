//! Marks the objects that an event concerns as dirty, so that no others are evaluated.

use std::sync::Arc;

use super::{
    Session,
    order::{MAX_DEPTH, ROUTING, Wait},
};
use crate::{
    model::resource::{Key, ResourceType},
    sources::ads::{catalog::Catalog, item::Item},
};

impl Session {
    pub(super) fn mark_all_dirty(&mut self, catalog: &Catalog) {
        self.evaluation.dirty.extend(catalog.objects_for(&self.node.namespace));
    }

    /// Looks again at what is unfinished, if the proxy has answered everything and there is nothing to send. The cause
    /// can be a generation that the proxy has skipped, which concerns no name that it has. Returns true if that has
    /// opened a name.
    pub(super) fn review_idle(&mut self, catalog: &Catalog) -> bool {
        if self.evaluation.incomplete.is_empty() || !self.is_introduced() || !self.has_answered() {
            return false;
        }
        let unexplained = self.evaluation.incomplete.iter().filter(|(_, is_held_up)| !**is_held_up);
        self.evaluation.dirty.extend(unexplained.map(|(id, _)| *id));
        let is_open = |session: &Self, key: &Key| session.channel(key.ty).open.contains_key(&key.name);
        let waiting = ROUTING.into_iter().flat_map(|ty| self.open_keys(ty));
        let awaited = waiting.filter_map(|key| {
            match self.wait_for_references(catalog, self.available(catalog, &key)?)? {
                Wait::Ack(awaited) => Some(awaited),
                Wait::Missing(_) => None,
            }
        });
        // The proxy asks for endpoints only once it has their cluster.
        let with_clusters = |key: Key| {
            let referrers = self.wanted_referrers(catalog, &key).map(|item| item.key().clone());
            let clusters: Vec<_> = referrers.filter(|it| it.ty == ResourceType::Cluster).collect();
            clusters.into_iter().chain([key])
        };
        let awaited: Vec<_> = awaited.flat_map(with_clusters).filter(|key| !is_open(self, key)).collect();
        for key in &awaited {
            self.refresh(catalog, key);
        }
        awaited.iter().any(|key| is_open(self, key))
    }

    /// Marks the objects from which the proxy may have a resource of this name.
    pub(super) fn mark_holders_dirty(&mut self, key: &Key) {
        self.evaluation
            .dirty
            .extend(self.channels[key.ty as usize].possible(&key.name).filter_map(|item| item.owner));
    }

    /// Marks the objects that define this name, or wait for it.
    pub(super) fn mark_related_dirty(&mut self, catalog: &Catalog, key: &Key) {
        self.mark_holders_dirty(key);
        let namespace = &self.node.namespace;
        let mut keys = vec![key];
        // A missing endpoint set holds up its cluster, the routes to that, and their listeners.
        for _ in 0..MAX_DEPTH {
            let referrers = keys
                .iter()
                .filter(|_| key.ty != ResourceType::Cluster)
                .flat_map(|key| catalog.referrers(namespace, key));
            let referrers: Vec<_> =
                referrers.filter(|(id, _)| self.choices.chosen.contains_key(id)).collect();
            self.evaluation.dirty.extend(referrers.iter().map(|(id, _)| *id));
            if referrers.is_empty() {
                break;
            }
            keys = referrers.into_iter().map(|(_, referrer)| referrer).collect();
            keys.sort_unstable();
            keys.dedup();
        }
        self.evaluation
            .dirty
            .extend(catalog.claimants(namespace, key).filter(|id| self.choices.chosen.contains_key(id)));
    }

    /// Marks the objects that count for the proxy, or cannot drop a resource, only because `item` refers to them.
    pub(super) fn mark_reachable_dirty(&mut self, catalog: &Catalog, item: &Arc<Item>) {
        let mut frontier = item.references().to_vec();
        for _ in 0..MAX_DEPTH {
            let mut next = Vec::new();
            for key in &frontier {
                match self.wanted(catalog, key).cloned() {
                    None => self.mark_holders_dirty(key),
                    // Which clusters of a route table a gRPC client asks for depends on its listeners.
                    Some(wanted)
                        if !self.is_subscribed(key)
                            || (key.ty == ResourceType::Routes && self.may_be_grpc()) =>
                    {
                        self.evaluation.dirty.extend(catalog.claimants(&self.node.namespace, key));
                        next.extend_from_slice(wanted.references());
                    }
                    Some(_) => {}
                }
            }
            next.sort_unstable();
            next.dedup();
            frontier = next;
        }
    }
}
