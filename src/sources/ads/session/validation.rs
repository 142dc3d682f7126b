//! Routes to clusters that no object supplies. Such a cluster is either a mistake or in the proxy's bootstrap, and
//! only Envoy can tell: with `validate_clusters` it rejects the route table, and keeps the one that it has.

use std::{collections::BTreeMap, mem, sync::Arc};

use super::Session;
use crate::{
    model::resource::{
        Key, Protocol,
        ResourceType::{Cluster, Listener, Routes},
    },
    sources::ads::{catalog::Catalog, item::Item, wire},
};

/// For each route table that a listener on its way will fetch, the version that was current when the listener was
/// sent. An edit may break the table before the proxy asks for it, and by then the listener cannot be held back.
#[derive(Clone, Default, Hash)]
pub(super) struct CheckedTables(BTreeMap<Key, Arc<Item>>);

impl CheckedTables {
    pub(super) fn clusters(&self) -> impl Iterator<Item = &Key> {
        self.0.values().flat_map(|table| table.references())
    }
}

impl Session {
    /// Call it when `listener` is sent.
    pub(super) fn note_checked_tables(&mut self, catalog: &Catalog, listener: &Item) {
        let may_replace_one = self.startup.resumed || self.channel(Listener).acked_version.is_some();
        if !(self.node.is_envoy && may_replace_one) {
            return;
        }
        for key in listener.references().iter().filter(|key| key.ty == Routes) {
            let table = self.available(catalog, key).filter(|table| {
                !self.has_some_version(key) && self.unsupplied_clusters(catalog, table).next().is_none()
            });
            if let Some(table) = table.cloned() {
                self.checked_tables.0.insert(key.clone(), table);
            }
        }
    }

    /// Forgets the tables that have been sent, and those that no listener will fetch.
    pub(super) fn prune_checked_tables(&mut self) {
        let mut tables = mem::take(&mut self.checked_tables.0);
        tables.retain(|key, _| {
            !self.has_some_version(key) && self.channel(Listener).all_latest().any(|it| it.refers_to(key))
        });
        self.checked_tables.0 = tables;
    }

    /// The version of `item` to send.
    pub(super) fn with_validation(&self, catalog: &Catalog, item: Arc<Item>) -> Arc<Item> {
        let key = item.key();
        if key.ty != Routes
            || !self.node.is_envoy
            || self.unsupplied_clusters(catalog, &item).next().is_none()
        {
            return item;
        }
        // The checked version goes first, so that the proxy has a table to stay on if it rejects this one.
        if let Some(checked) = self.checked_tables.0.get(key) {
            return checked.clone();
        }
        // Without an earlier table to stay on, a NACK would break every route rather than one.
        let needs_check = self.has_some_version(key)
            && self
                .unsupplied_clusters(catalog, &item)
                .any(|cluster| !self.is_known_to_name(catalog, key, cluster));
        if needs_check && !wire::sets_validate_clusters(&item.resource.body) {
            item.validating()
        } else {
            item
        }
    }

    fn unsupplied_clusters<'a>(
        &'a self,
        catalog: &'a Catalog,
        item: &'a Item,
    ) -> impl Iterator<Item = &'a Key> {
        item.references().iter().filter(|key| key.ty == Cluster && self.available(catalog, key).is_none())
    }

    pub(super) fn has_some_version(&self, key: &Key) -> bool {
        let channel = self.channel(key.ty);
        channel.possible(&key.name).next().is_some()
            || channel.open.get(&key.name).is_some_and(|open| open.foreign)
    }

    /// Whether each version of `key` that the proxy may have names the cluster. For one that it arrived with, those that
    /// other proxies have accepted are the best guess, unless it has declared that it has none of them.
    fn is_known_to_name(&self, catalog: &Catalog, key: &Key, cluster: &Key) -> bool {
        let channel = self.channel(key.ty);
        let sent = channel.possible(&key.name).filter(|sent| !sent.validates_clusters);
        let mut known = self.held(key).into_iter().chain(sent).peekable();
        if known.peek().is_some() {
            return known.all(|known| known.refers_to(cluster));
        }
        let objects = catalog.claimants(&self.node.namespace, key).filter_map(|id| catalog.get(id));
        let proven = objects.flat_map(|object| object.history.entries()).filter(|entry| entry.is_proven());
        let mut versions = proven.filter_map(|entry| entry.revision.get(key)).peekable();
        self.protocol == Protocol::StateOfTheWorld
            && self.has_some_version(key)
            && versions.peek().is_some()
            && versions.all(|version| version.refers_to(cluster))
    }

    /// Returns a cluster that `table` may have misspelt, if the `working` listener is about to switch to that table.
    pub(super) fn unchecked_cluster<'a>(
        &'a self,
        catalog: &'a Catalog,
        table: &'a Item,
        working: &Item,
    ) -> Option<&'a Key> {
        let may_be_its_own = working.stand_in && self.is_subscribed(table.key());
        if table.key().ty != Routes || !self.node.is_envoy || may_be_its_own {
            return None;
        }
        let is_in_use = |cluster: &Key| {
            working.refers_to(cluster)
                || working.references().iter().any(|key| self.is_known_to_name(catalog, key, cluster))
        };
        let unchecked = self.unsupplied_clusters(catalog, table).find(|cluster| !is_in_use(cluster));
        unchecked.filter(|_| !wire::sets_validate_clusters(&table.resource.body))
    }

    /// Handles a NACK that the server's own `validate_clusters` caused. Returns false if the NACK is about something
    /// else.
    pub(super) fn note_unknown_clusters<'a>(
        &mut self,
        catalog: &Catalog,
        sent: impl Iterator<Item = &'a Arc<Item>>,
        error: &str,
    ) -> bool {
        let named = sent.filter(|item| item.validates_clusters).flat_map(|item| item.references());
        // As in "route: unknown weighted cluster 'name'".
        let is_unknown = |key: &&Key| {
            key.ty == Cluster
                && error.contains("unknown")
                && error.contains(&format!("cluster '{}'", key.name))
        };
        let mut is_news = false;
        for cluster in named.filter(is_unknown) {
            is_news |= self.rejections.note_absent(cluster);
            self.mark_all_dirty(catalog);
        }
        is_news
    }
}
