//! Names that several proxies share. Nothing in xDS tells such proxies apart, so their number is taken to be the most
//! streams that were open at once.

use std::{mem, sync::Arc};

use super::{ProxyIndex, ProxyRegistry, Stream};
use crate::rollout::ledger::{ObjectSet, StreamId};

#[derive(Default)]
pub(super) struct Shared {
    /// It goes down only as the grace periods of closed streams end.
    instances: usize,
    /// Fewer streams than that are open.
    lacks_streams: bool,
}

impl ProxyRegistry {
    fn streams_with_name(&self, proxy: ProxyIndex) -> impl Iterator<Item = &Stream> {
        self.proxies.get(&proxy).into_iter().flat_map(|proxy| &proxy.streams).map(|id| &self.streams[id])
    }

    /// Returns the stream's proxy, which then needs [`ProxyRegistry::review_instances`].
    pub(in crate::rollout::ledger) fn count_instances(&mut self, id: StreamId) -> Option<ProxyIndex> {
        let &Stream { proxy, source, introduced, is_in_census, .. } = self.streams.get(&id)?;
        // Until it has subscribed, a stream of another replica may be one that has closed without our hearing of it
        // yet.
        let is_peer = |other: &&Stream| {
            other.live && if introduced && is_in_census { other.is_in_census } else { other.source == source }
        };
        let live = Some(self.streams_with_name(proxy).filter(is_peer).count()).filter(|live| *live > 1)?;
        self.raise_instances(proxy, live);
        let named = self.proxies.get_mut(&proxy)?;
        if !mem::replace(&mut named.was_shared, true) {
            self.newly_shared.push(named.name.clone());
        }
        Some(proxy)
    }

    pub(in crate::rollout::ledger) fn raise_instances(&mut self, proxy: ProxyIndex, instances: usize) {
        let shared = self.shared.entry(proxy).or_default();
        shared.instances = shared.instances.max(instances);
    }

    /// Call it after any change to the proxy's streams. Returns the objects for which it has to be counted again.
    pub(in crate::rollout::ledger) fn review_instances(&mut self, proxy: ProxyIndex) -> ObjectSet {
        let Some(before) = self.shared.remove(&proxy) else { return ObjectSet::default() };
        let instances = before.instances.min(self.streams_with_name(proxy).count());
        let live = self.streams_with_name(proxy).filter(|stream| stream.live).count();
        let lacks_streams = instances > 1 && live < instances;
        if instances > 1 {
            self.shared.insert(proxy, Shared { instances, lacks_streams });
        }
        let closed = self
            .streams_with_name(proxy)
            .filter(|stream| !stream.live && lacks_streams != before.lacks_streams);
        closed.flat_map(|stream| stream.objects.iter()).collect()
    }

    pub(in crate::rollout::ledger) fn instances(&self, proxy: ProxyIndex) -> usize {
        self.shared.get(&proxy).map_or(1, |shared| shared.instances)
    }

    pub(in crate::rollout::ledger) fn lacks_streams(&self, proxy: ProxyIndex) -> bool {
        self.shared.get(&proxy).is_some_and(|shared| shared.lacks_streams)
    }

    /// How many more proxies than names there are in the census, among the streams that `count`.
    pub(super) fn further_instances(&self, counts: impl Fn(&Stream) -> bool) -> u64 {
        let further = |(proxy, shared): (&ProxyIndex, &Shared)| {
            let streams =
                self.streams_with_name(*proxy).filter(|stream| stream.is_in_census && counts(stream));
            streams.count().min(shared.instances).saturating_sub(1) as u64
        };
        self.shared.iter().map(further).sum()
    }

    pub(in crate::rollout::ledger) fn take_shared_names(&mut self) -> Vec<Arc<str>> {
        mem::take(&mut self.newly_shared)
    }
}
