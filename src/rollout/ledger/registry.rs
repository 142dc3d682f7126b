//! The proxies that the ledger knows, and their streams.

mod instances;
pub(super) mod query;

use std::{collections::BTreeMap, mem, sync::Arc, time::Instant};

use ahash::HashMap;
use roaring::RoaringBitmap;

use self::instances::Shared;
use super::{ObjectId, StreamId, StreamState, next_free};

/// A proxy's position in the bitmaps.
pub(super) type ProxyIndex = u32;

struct Proxy {
    name: Arc<str>,
    streams: Vec<StreamId>,
    /// Several proxies have had this name, and the warning has been logged.
    was_shared: bool,
}

struct Stream {
    proxy: ProxyIndex,
    source: &'static str,
    live: bool,
    introduced: bool,
    is_in_census: bool,
    /// Until when it is a newcomer; `None` once that has passed.
    newcomer_until: Option<Instant>,
    objects: RoaringBitmap,
}

#[derive(Default)]
pub(super) struct ProxyRegistry {
    indexes: HashMap<Arc<str>, ProxyIndex>,
    proxies: HashMap<ProxyIndex, Proxy>,
    streams: HashMap<StreamId, Stream>,
    connected: HashMap<&'static str, RoaringBitmap>,
    introduced: RoaringBitmap,
    census: RoaringBitmap,
    /// For each name that several proxies share, how many do.
    shared: HashMap<ProxyIndex, Shared>,
    newly_shared: Vec<Arc<str>>,
    changed: BTreeMap<StreamId, Arc<str>>,
    /// How many streams each source has in each namespace.
    namespaces: HashMap<&'static str, HashMap<Box<str>, usize>>,
    /// Counts the streams that were added or removed.
    turnover: u64,
    last_proxy: u32,
    last_stream: u32,
}

fn namespace_of(name: &str) -> &str {
    name.split_once('/').map_or("", |(namespace, _)| namespace)
}

impl ProxyRegistry {
    pub(super) fn open(
        &mut self,
        source: &'static str,
        name: &Arc<str>,
        newcomer_until: Option<Instant>,
    ) -> StreamId {
        let proxy = *self
            .indexes
            .entry(name.clone())
            .or_insert_with(|| next_free(&mut self.last_proxy, |index| self.proxies.contains_key(&index)));
        let id = StreamId(next_free(&mut self.last_stream, |id| self.streams.contains_key(&StreamId(id))));
        self.changed.insert(id, name.clone());
        self.streams.insert(
            id,
            Stream {
                proxy,
                source,
                live: true,
                introduced: false,
                is_in_census: true,
                newcomer_until,
                objects: RoaringBitmap::new(),
            },
        );
        self.proxies
            .entry(proxy)
            .or_insert_with(|| Proxy { name: name.clone(), streams: Vec::new(), was_shared: false })
            .streams
            .push(id);
        self.connected.entry(source).or_default().insert(proxy);
        self.census.insert(proxy);
        *self.namespaces.entry(source).or_default().entry(namespace_of(name).into()).or_default() += 1;
        self.turnover += 1;
        id
    }

    pub(super) fn introduce(&mut self, id: StreamId) {
        if let Some(stream) = self.streams.get_mut(&id).filter(|stream| !stream.introduced) {
            stream.introduced = true;
            self.introduced.insert(stream.proxy);
            self.changed.insert(id, self.proxies[&stream.proxy].name.clone());
        }
    }

    pub(super) fn exclude(&mut self, id: StreamId) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        stream.is_in_census = false;
        let proxy = stream.proxy;
        self.review_census(proxy);
    }

    /// A proxy with the same name on another source must neither add to the census nor stand in for this one.
    fn review_census(&mut self, proxy: ProxyIndex) {
        let mut streams = self.proxies.get(&proxy).into_iter().flat_map(|proxy| &proxy.streams);
        if !streams.any(|id| self.streams[id].is_in_census) {
            self.census.remove(proxy);
            self.introduced.remove(proxy);
        }
    }

    pub(super) fn mature(&mut self, id: StreamId) {
        self.streams.entry(id).and_modify(|stream| stream.newcomer_until = None);
    }

    pub(super) fn close(&mut self, id: StreamId) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        stream.live = false;
        let (proxy, source) = (stream.proxy, stream.source);
        self.changed.insert(id, self.proxies[&proxy].name.clone());
        if !self.streams_of(proxy).iter().map(|id| &self.streams[id]).any(|s| s.live && s.source == source) {
            self.connected.entry(source).or_default().remove(proxy);
        }
    }

    /// Returns the time until which the stream would have been a newcomer.
    pub(super) fn remove(&mut self, id: StreamId) -> Option<Instant> {
        self.close(id);
        let stream = self.streams.remove(&id)?;
        let proxy = self.proxies.get_mut(&stream.proxy)?;
        proxy.streams.retain(|other| *other != id);
        let (counts, namespace) =
            (self.namespaces.entry(stream.source).or_default(), namespace_of(&proxy.name));
        match counts.get_mut(namespace) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = counts.remove(namespace),
        }
        self.turnover += 1;
        if proxy.streams.is_empty() {
            self.indexes.remove(&proxy.name);
            self.proxies.remove(&stream.proxy);
        }
        self.review_census(stream.proxy);
        stream.newcomer_until
    }

    /// Notes whether the object concerns the stream. False if there is no such stream.
    pub(super) fn involve(&mut self, id: StreamId, object: ObjectId, involved: bool) -> bool {
        let Some(stream) = self.streams.get_mut(&id) else { return false };
        if involved {
            stream.objects.insert(object.0);
        } else {
            stream.objects.remove(object.0);
        }
        true
    }

    pub(super) fn take_changed(&mut self) -> BTreeMap<StreamId, Arc<str>> {
        mem::take(&mut self.changed)
    }

    pub(super) fn all_from(&self, source: &str) -> BTreeMap<StreamId, Arc<str>> {
        let streams = self.streams.iter().filter(|(_, stream)| stream.source == source);
        streams.map(|(id, stream)| (*id, self.proxies[&stream.proxy].name.clone())).collect()
    }

    pub(super) fn state(&self, id: StreamId) -> Option<StreamState> {
        let Stream { source, live, introduced, newcomer_until, .. } = *self.streams.get(&id)?;
        Some(StreamState { source, live, introduced, newcomer_until })
    }

    pub(super) fn objects_of(&self, id: StreamId) -> Vec<ObjectId> {
        self.streams.get(&id).into_iter().flat_map(|stream| &stream.objects).map(ObjectId).collect()
    }

    pub(super) fn find_proxy_of(&self, id: StreamId) -> Option<ProxyIndex> {
        self.streams.get(&id).map(|stream| stream.proxy)
    }

    pub(super) fn proxy_of(&self, id: StreamId) -> ProxyIndex {
        self.streams[&id].proxy
    }

    pub(super) fn streams_of(&self, proxy: ProxyIndex) -> &[StreamId] {
        &self.proxies[&proxy].streams
    }

    pub(super) fn is_live(&self, id: StreamId) -> bool {
        self.streams[&id].live
    }

    pub(super) fn is_newcomer(&self, id: StreamId) -> bool {
        self.streams[&id].newcomer_until.is_some()
    }

    pub(super) fn name(&self, proxy: ProxyIndex) -> &str {
        &self.proxies[&proxy].name
    }

    pub(super) fn find(&self, name: &str) -> Option<ProxyIndex> {
        self.indexes.get(name).copied()
    }

    pub(super) fn connected(&self, source: &str) -> u64 {
        self.connected.get(source).map_or(0, RoaringBitmap::len)
    }

    pub(super) fn introduced(&self) -> u64 {
        self.introduced.len() + self.further_instances(|stream| stream.introduced)
    }

    pub(super) fn len(&self) -> u64 {
        self.census.len() + self.further_instances(|_| true)
    }
}
