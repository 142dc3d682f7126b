//! Resources that the proxy has ACKed and that are not in effect yet.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use super::{Session, order::MAX_DEPTH};
use crate::{
    model::resource::{Key, ResourceType},
    sources::ads::{catalog::Catalog, item::Item, sharing::Shared},
};

#[derive(Clone, Default, Hash)]
pub(super) struct Warming {
    /// They wait for something else from us.
    keys: Shared<BTreeSet<Key>>,
    /// The versions that go on serving meanwhile.
    replaced: BTreeMap<Key, Arc<Item>>,
}

impl Warming {
    /// `before` is the version that the proxy had.
    pub(super) fn start(&mut self, key: &Key, before: Option<Arc<Item>>) {
        self.keys.insert(key.clone());
        if let Some(before) = before.filter(|_| key.ty != ResourceType::Cluster) {
            self.replaced.entry(key.clone()).or_insert(before);
        }
    }

    pub(super) fn contains(&self, key: &Key) -> bool {
        self.keys.contains(key)
    }

    pub(super) fn replaced(&self, key: &Key) -> Option<&Arc<Item>> {
        self.replaced.get(key)
    }

    pub(super) fn all_replaced(&self) -> impl Iterator<Item = &Arc<Item>> {
        self.replaced.values()
    }
}

impl Session {
    pub(super) fn finish_warming(&mut self, catalog: &Catalog) {
        if self.warming.keys.is_empty() && self.warming.replaced.is_empty() {
            return;
        }
        let Warming { mut keys, mut replaced } = mem::take(&mut self.warming);
        let in_effect = |key: &Key, with_clusters| self.is_in_effect(catalog, key, with_clusters, MAX_DEPTH);
        let warm: Vec<_> = keys.extract_if(.., |key| in_effect(key, false)).collect();
        let retired: Vec<_> = replaced.extract_if(.., |key, _| in_effect(key, true)).collect();
        self.warming = Warming { keys, replaced };
        for key in &warm {
            self.mark_holders_dirty(key);
        }
        // Only now does Envoy start to drain the old version.
        for (key, old) in retired {
            let new = self.held(&key).cloned();
            self.start_drain(&old, new.as_deref());
        }
    }
}
