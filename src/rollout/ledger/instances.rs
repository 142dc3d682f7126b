//! Proxies that share a name. They count as one, and each has its own grace period when it disconnects.

use std::sync::Arc;

use super::{Ledger, StreamId, registry::ProxyIndex};

impl Ledger {
    /// Notes that the live streams with this stream's name may belong to different proxies.
    pub fn count_instances(&mut self, stream: StreamId) {
        let proxy = self.registry.count_instances(stream);
        self.review_instances(proxy);
    }

    /// Takes over from another replica how many proxies have this name, up to the number of their streams.
    pub fn restore_instances(&mut self, proxy: &str, instances: usize) {
        if let Some(proxy) = self.registry.find(proxy) {
            self.registry.raise_instances(proxy, instances);
            self.review_instances(Some(proxy));
        }
    }

    /// How many proxies are taken to have this name.
    pub fn instances(&self, proxy: &str) -> usize {
        self.registry.find(proxy).map_or(1, |proxy| self.registry.instances(proxy))
    }

    /// Whether several proxies have this name, and one of them is not connected.
    pub fn lacks_streams(&self, proxy: &str) -> bool {
        self.registry.find(proxy).is_some_and(|proxy| self.registry.lacks_streams(proxy))
    }

    /// The names that have newly turned out to be shared.
    pub fn take_shared_names(&mut self) -> Vec<Arc<str>> {
        self.registry.take_shared_names()
    }

    /// Whether the closed streams of a shared name count depends on how many others are open.
    pub(super) fn review_instances(&mut self, proxy: Option<ProxyIndex>) {
        let Some(proxy) = proxy else { return };
        let (objects, proxy) = (self.registry.review_instances(proxy), self.registry.proxy_streams(proxy));
        for object in objects.iter() {
            self.update(object, |entry, _| entry.recount(&proxy));
        }
    }
}
