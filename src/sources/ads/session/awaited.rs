//! Which of a resource's references this proxy needs before the resource is in effect.

use super::Session;
use crate::{
    model::resource::{Key, ResourceType, grpc},
    sources::ads::{catalog::Catalog, item::Item},
};

impl Session {
    /// The references to wait for. That leaves out those that the proxy will never ask for, and optional ones that no
    /// object defines.
    pub(super) fn awaited<'a>(
        &'a self,
        catalog: &'a Catalog,
        item: &'a Item,
    ) -> impl Iterator<Item = &'a Key> {
        item.references().iter().filter(move |key| self.awaits(catalog, item, key))
    }

    /// Whether `key`, which `item` refers to, is among [`Session::awaited`].
    pub(super) fn awaits(&self, catalog: &Catalog, item: &Item, key: &Key) -> bool {
        self.asks_for(catalog, item, key)
            && (!item.resource.works_without(key) || self.winner(catalog, key).is_some())
    }

    /// Whether the proxy may ask for `key` because `referrer` names it.
    pub(super) fn asks_for(&self, catalog: &Catalog, referrer: &Item, key: &Key) -> bool {
        !self.may_be_grpc() || {
            let listeners = self.wanted_referrers(catalog, referrer.key());
            let own = listeners.filter(|listener| self.is_subscribed(listener.key()));
            grpc::asks_for(&referrer.resource, key, own.map(|listener| &listener.resource))
        }
    }

    pub(super) fn may_be_grpc(&self) -> bool {
        !self.node.is_envoy && !self.channel(ResourceType::Cluster).is_wildcard()
    }
}
