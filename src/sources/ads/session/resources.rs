//! The stream resource by resource, in the terms of CSDS.

use std::{collections::BTreeMap, sync::Arc};

use envoy_types::pb::envoy::service::status::v3::ConfigStatus;

use super::{Session, rejections::Cause};
use crate::{
    model::resource::{Digest, Key, Protocol},
    sources::ads::{catalog::Catalog, channel::Channel, item::Item, subscription::Subscription},
};

pub(crate) struct Entry {
    pub(crate) status: ConfigStatus,
    /// What the status is about. `None` for a removal, and for a name that nothing supplies.
    pub(crate) item: Option<Arc<Item>>,
    pub(crate) version: Option<Digest>,
    pub(crate) error: Option<Arc<str>>,
}

impl Entry {
    fn new(status: ConfigStatus, item: Option<Arc<Item>>) -> Self {
        Self { status, version: item.as_ref().map(|item| item.digest), item, error: None }
    }

    fn refused(item: Option<Arc<Item>>, error: &Arc<str>) -> Self {
        Self { error: Some(error.clone()), ..Self::new(ConfigStatus::Error, item) }
    }
}

impl Session {
    /// All that the proxy has, is due to get, or has asked for by name.
    pub(in crate::sources::ads) fn resources(&self, catalog: &Catalog) -> BTreeMap<Key, Entry> {
        let mut entries = BTreeMap::new();
        for channel in &self.channels {
            let asked = channel.subscription.iter().flat_map(Subscription::all_names);
            for name in channel.known_names().into_iter().chain(asked.cloned()) {
                entries
                    .entry(Key::new(channel.ty, name))
                    .or_insert_with_key(|key| self.entry(catalog, channel, key));
            }
        }
        // The channels are settled on an earlier generation, but CSDS should show the generation that was meant for
        // the proxy.
        for id in self
            .rejections
            .holds
            .keys()
            .chain(self.rejections.behind.keys())
            .filter(|id| self.rejections.keeps_back(**id))
        {
            let serving = self.offered(catalog, *id);
            for item in serving
                .into_iter()
                .flat_map(|serving| &serving.items)
                .filter_map(|item| self.resolve(catalog, item))
            {
                let key = item.key();
                if self.is_subscribed(key) && !self.channel(key.ty).has(item) {
                    entries.insert(key.clone(), Entry::new(ConfigStatus::NotSent, Some(item.clone())));
                }
            }
        }
        for hold in self.rejections.holds.values() {
            if let Cause::Rejected { error, .. } | Cause::Suspect { error, retry_at: Some(_), .. } =
                &hold.cause
            {
                for item in hold.refused.iter().filter(|item| self.is_subscribed(item.key())) {
                    entries.insert(item.key().clone(), Entry::refused(Some(item.clone()), error));
                }
            }
        }
        entries
    }

    fn entry(&self, catalog: &Catalog, channel: &Channel, key: &Key) -> Entry {
        // In state-of-the-world the proxy is told one version for the whole type.
        let as_sent = |entry: Entry, whole: Option<Digest>| match self.protocol {
            Protocol::StateOfTheWorld => Entry { version: whole, ..entry },
            Protocol::Delta => entry,
        };
        let open = channel.open.get(&key.name);
        if let Some(offer) = open.and_then(|open| open.offer.as_ref()) {
            let sent = channel.in_flight.back().map(|unanswered| unanswered.version);
            return as_sent(Entry::new(ConfigStatus::Stale, offer.item.clone()), sent);
        }
        let target =
            if open.is_some() { self.target(catalog, key) } else { channel.held(&key.name).cloned() };
        if target.as_ref().is_some_and(|item| channel.has(item)) {
            return as_sent(Entry::new(ConfigStatus::Synced, target), channel.acked_version);
        }
        match channel.refused.as_ref().filter(|_| open.is_some_and(|open| open.doubtful)) {
            Some(refused) => Entry::refused(target, &refused.error),
            None => Entry::new(ConfigStatus::NotSent, target),
        }
    }
}
