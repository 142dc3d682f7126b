//! Clusters that are named, and that no object supplies. Such a cluster is either a mistake or in the proxy's bootstrap,
//! and only Envoy can tell. So the resource goes out with a check, which makes Envoy reject it and keep the one that it has.

use std::{collections::BTreeMap, mem, sync::Arc};

use super::{Session, order::MAX_DEPTH};
use crate::{
    model::resource::{
        Key, Protocol,
        ResourceType::{Cluster, Extension, Listener, Routes},
    },
    sources::ads::{
        catalog::{Catalog, CatalogEntry},
        cluster_check,
        item::Item,
    },
};

/// For each route table that a listener on its way will fetch, the version that was current when the listener was
/// sent. An edit may break the table before the proxy asks for it, and by then the listener cannot be held back.
#[derive(Clone, Default, Hash)]
pub(super) struct CheckedTables(BTreeMap<Key, Arc<Item>>);

impl CheckedTables {
    pub(super) fn get(&self, key: &Key) -> Option<&Arc<Item>> {
        self.0.get(key)
    }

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
            let table = self.available(catalog, key).filter(|_| !self.has_some_version(key));
            let is_worse = |table: &&Arc<Item>| {
                self.checked_tables.get(key).is_some()
                    && self.unsupplied_clusters(catalog, table).next().is_some()
            };
            if let Some(table) = table.filter(|table| !is_worse(table)).cloned() {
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
        let clusters = match item.key().ty {
            _ if !self.node.is_envoy => Vec::new(),
            Routes if self.unsupplied_clusters(catalog, &item).next().is_some() => {
                // The checked version goes first, so that the proxy has a table to stay on if it rejects this one.
                let earlier = self.earlier_table(catalog, item.key());
                if let Some(checked) = earlier.or_else(|| self.checked_tables.get(item.key())) {
                    return checked.clone();
                }
                self.to_check_in_table(catalog, &item)
            }
            Listener => self.to_check_in_listener(catalog, &item),
            _ => Vec::new(),
        };
        if clusters.is_empty() { item } else { item.original().checking(clusters) }
    }

    /// For a proxy that arrived with a listener which still waits for this table: the last version whose clusters it has.
    fn earlier_table<'a>(&self, catalog: &'a Catalog, key: &Key) -> Option<&'a Arc<Item>> {
        let is_awaited = self.startup.resumed
            && self.channel(Routes).acked_version.is_none()
            && !self.has_some_version(key);
        let objects = catalog.claimants(&self.node.namespace, key).filter(|_| is_awaited);
        let entries =
            objects.filter_map(|id| catalog.get(id)).flat_map(|it| it.history.entries().iter().rev());
        let has_clusters = |table: &&Arc<Item>| {
            table.references().iter().all(|it| it.ty != Cluster || self.has_some_version(it))
        };
        entries
            .filter(|entry| entry.may_be_running() && self.is_selected_by(&entry.revision))
            .filter_map(|entry| entry.revision.get(key).filter(|table| !self.rejections.withholds(table)))
            .find(has_clusters)
    }

    fn to_check_in_table(&self, catalog: &Catalog, table: &Item) -> Vec<Key> {
        let key = table.key();
        let is_new = |cluster| !self.is_known_to_name(catalog, key, cluster);
        // Without an earlier table to stay on, a NACK would break every route rather than one.
        let needs_check = self.has_some_version(key)
            && self.unsupplied_clusters(catalog, table).any(is_new)
            && !cluster_check::sets_validate_clusters(&table.resource.body);
        table.references().iter().filter(|key| needs_check && key.ty == Cluster).cloned().collect()
    }

    fn to_check_in_listener(&self, catalog: &Catalog, listener: &Item) -> Vec<Key> {
        let working = self.working_versions(catalog, listener);
        let mut clusters: Vec<_> =
            working.iter().flat_map(|it| self.unchecked_clusters(catalog, listener, it)).collect();
        clusters.sort_unstable();
        clusters.dedup();
        if !(clusters.is_empty() || cluster_check::fits(&listener.resource.body)) {
            clusters.clear();
        }
        clusters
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
        channel.possible(&key.name).next().is_some() || channel.is_foreign(&key.name)
    }

    /// Whether each version of `key` that the proxy may have names the cluster. For one that it arrived with, those that
    /// other proxies have accepted are the best guess, unless it has declared that it has none of them.
    fn is_known_to_name(&self, catalog: &Catalog, key: &Key, cluster: &Key) -> bool {
        let channel = self.channel(key.ty);
        let sent = channel.possible(&key.name).filter(|sent| !sent.validates_clusters());
        let mut known = self.held(key).into_iter().chain(sent).peekable();
        if known.peek().is_some() && !channel.is_foreign(&key.name) {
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

    /// The clusters that may be misspelt, and that traffic would go to if `item` replaced the `working` listener or
    /// extension config. A table that only `item` fetches cannot carry the check, because a rejection of that table
    /// would leave `item` with no routes.
    fn unchecked_clusters(&self, catalog: &Catalog, item: &Item, working: &Item) -> Vec<Key> {
        // A proxy that does not say which listener it has most likely has the one that every proxy has accepted.
        let has_converged = || {
            self.channel(Listener).is_guessed
                && item.owner.and_then(|id| catalog.get(id)).is_some_and(CatalogEntry::has_converged)
        };
        let is_new = |key: &&Key| !working.refers_to(key);
        let is_its_own =
            |key: &Key| working.stand_in && (key.ty == Cluster || self.is_subscribed(key)) && has_converged();
        let mut clusters: Vec<_> = item.resource.unchecked.iter().filter(|key| !is_its_own(key)).collect();
        let mut fetched: Vec<_> = item.fetched().filter(is_new).filter(|key| !is_its_own(key)).collect();
        for _ in 0..MAX_DEPTH {
            let routing =
                mem::take(&mut fetched).into_iter().filter(|key| matches!(key.ty, Routes | Extension));
            for next in routing.filter_map(|key| self.available(catalog, key)) {
                if next.key().ty == Extension {
                    fetched.extend(next.fetched());
                } else if self.unsupplied_clusters(catalog, next).next().is_some()
                    && !cluster_check::sets_validate_clusters(&next.resource.body)
                {
                    clusters.extend(self.unsupplied_clusters(catalog, next));
                }
            }
        }
        let is_in_use = |cluster: &Key| {
            working.refers_to(cluster)
                || working.fetched().any(|key| self.is_known_to_name(catalog, key, cluster))
        };
        clusters.retain(|cluster| self.available(catalog, cluster).is_none() && !is_in_use(cluster));
        clusters.into_iter().cloned().collect()
    }

    /// A cluster that `item` may have misspelt, and that Envoy cannot be asked about. An extension config has no room
    /// for the check. A renamed listener takes the old one away even if it is rejected.
    pub(super) fn uncheckable_cluster(&self, catalog: &Catalog, item: &Item, working: &Item) -> Option<Key> {
        let cannot_ask = item.key().ty == Extension || item.key() != working.key();
        (self.node.is_envoy && cannot_ask).then(|| self.unchecked_clusters(catalog, item, working).pop())?
    }

    /// Handles a NACK that the server's own check caused. Returns false if the NACK is about something
    /// else.
    pub(super) fn note_unknown_clusters<'a>(
        &mut self,
        catalog: &Catalog,
        sent: impl Iterator<Item = &'a Arc<Item>>,
        error: &str,
    ) -> bool {
        let named = sent.filter_map(|item| item.check.as_ref()).flat_map(|check| &check.clusters);
        // As in "route: unknown weighted cluster 'name'".
        let is_unknown =
            |key: &&Key| error.contains("unknown") && error.contains(&format!("cluster '{}'", key.name));
        let mut is_news = false;
        for cluster in named.filter(is_unknown) {
            is_news |= self.rejections.note_absent(cluster);
            self.mark_all_dirty(catalog);
        }
        is_news
    }
}
