//! Which objects an event concerns, so that no others are evaluated.

use std::sync::Arc;

use super::{Session, order::MAX_DEPTH};
use crate::{
    ads::{catalog::Catalog, item::Item},
    resource::{Key, ResourceType},
};

impl Session {
    pub(super) fn touch_all(&mut self, catalog: &Catalog) {
        self.touched.extend(catalog.objects_for(&self.node.namespace));
    }

    /// Touches the objects that the proxy may have this name from.
    pub(super) fn touch_holders(&mut self, key: &Key) {
        self.touched.extend(self.channels[key.ty as usize].possible(&key.name).filter_map(|item| item.owner));
    }

    /// Touches the objects that have this name, or wait for it.
    pub(super) fn touch_around(&mut self, catalog: &Catalog, key: &Key) {
        self.touch_holders(key);
        let namespace = &self.node.namespace;
        let mut keys = vec![key];
        // A missing endpoint set holds up its cluster, the routes to that, and their listeners.
        for _ in 0..MAX_DEPTH {
            let referrers = keys
                .iter()
                .filter(|_| key.ty != ResourceType::Cluster)
                .flat_map(|key| catalog.referrers(namespace, key));
            let referrers: Vec<_> = referrers.filter(|(id, _)| self.chosen.contains_key(id)).collect();
            self.touched.extend(referrers.iter().map(|(id, _)| *id));
            if referrers.is_empty() {
                break;
            }
            keys = referrers.into_iter().map(|(_, referrer)| referrer).collect();
            keys.sort_unstable();
            keys.dedup();
        }
        self.touched.extend(catalog.claimants(namespace, key).filter(|id| self.chosen.contains_key(id)));
    }

    /// Touches the objects that count for the proxy, or are pinned, only because `item` leads to them.
    pub(super) fn touch_reachable(&mut self, catalog: &Catalog, item: &Arc<Item>) {
        let mut frontier = item.references().to_vec();
        for _ in 0..MAX_DEPTH {
            let mut next = Vec::new();
            for key in &frontier {
                match self.wanted(catalog, key).cloned() {
                    None => self.touch_holders(key),
                    Some(wanted) if !self.is_subscribed(key) => {
                        self.touched.extend(catalog.claimants(&self.node.namespace, key));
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
