//! Where requests would go.

use super::{Fault, Loaded, Proxy};
use crate::model::resource::{
    Key,
    ResourceType::{Cluster, Listener, Routes},
};

/// The requests that one version of a listener sends to one cluster.
#[derive(Clone, Copy, Debug)]
pub struct Route<'a> {
    pub listener: &'a Loaded,
    /// Only connections that were already open use it.
    pub is_draining: bool,
    pub cluster: &'a Key,
    /// Otherwise Envoy answers 503.
    pub finds_cluster: bool,
}

impl Proxy {
    /// The clusters of its bootstrap.
    pub fn set_static_clusters(&mut self, names: &[&str]) {
        self.static_clusters = names.iter().map(|name| Key::new(Cluster, *name)).collect();
    }

    /// The routes of new connections, and of those that are open on a draining listener.
    pub fn routes(&self) -> Vec<Route<'_>> {
        let active = self.slots[Listener as usize].running.values().filter(|loaded| self.is_warm(loaded));
        let old = self.old_listeners().iter().map(|old| (&old.loaded, old.drains_until.is_some()));
        let mut routes = Vec::new();
        for (listener, is_draining) in active.map(|loaded| (loaded, false)).chain(old) {
            let tables = listener.references.iter().filter(|key| key.ty == Routes);
            let tables = tables.filter_map(|key| self.running(key)).chain([listener]);
            routes.extend(tables.flat_map(Loaded::clusters).map(|cluster| Route {
                listener,
                is_draining,
                cluster,
                finds_cluster: self.has_cluster(cluster),
            }));
        }
        routes
    }

    fn has_cluster(&self, key: &Key) -> bool {
        self.running(key).is_some() || self.static_clusters.contains(key)
    }

    /// Applies `validate_clusters` to a resource. Envoy's error names a listener, but not a route table.
    pub(super) fn unknown_cluster(&self, loaded: &Loaded) -> Option<Fault> {
        let unknown = loaded.validated.iter().find(|key| !self.has_cluster(key))?;
        let error = format!("route: unknown cluster '{}'", unknown.name);
        Some(if loaded.address.is_some() { Fault::Named(error) } else { Fault::Unnamed(error) })
    }
}
