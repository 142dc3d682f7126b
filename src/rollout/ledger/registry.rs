//! The proxies that the ledger knows, and their streams.

mod indexes;
mod instances;
pub(super) mod query;

use std::{collections::BTreeMap, mem, sync::Arc, time::Instant};

use ahash::HashMap;

use self::{indexes::Indexes, instances::Shared};
use super::{BitSet, ObjectSet, StreamId, StreamState};

/// A proxy's position in the bitmaps.
pub(super) type ProxyIndex = u32;

struct Proxy {
    name: Arc<str>,
    streams: Vec<StreamId>,
    /// Several proxies have had this name, and the warning has been logged.
    was_shared: bool,
    /// When it first connected, if it had no config then.
    came_new: Option<Instant>,
}

struct Stream {
    proxy: ProxyIndex,
    source: &'static str,
    live: bool,
    introduced: bool,
    is_in_census: bool,
    /// Until when it is a newcomer; `None` once that has passed.
    newcomer_until: Option<Instant>,
    objects: ObjectSet,
}

/// What counting a proxy needs to know of its streams. It is looked up once for all objects.
pub(super) struct ProxyStreams {
    pub(super) index: ProxyIndex,
    pub(super) streams: Vec<CountedStream>,
}

pub(super) struct CountedStream {
    pub(super) id: StreamId,
    /// It is live. Where several proxies share the name, a live stream may be another proxy's, so a closed one can be
    /// current too.
    pub(super) is_current: bool,
    is_newcomer: bool,
}

impl ProxyStreams {
    pub(super) fn is_newcomer(&self, id: StreamId) -> bool {
        self.streams.iter().any(|stream| stream.id == id && stream.is_newcomer)
    }
}

#[derive(Default)]
pub(super) struct ProxyRegistry {
    indexes: HashMap<Arc<str>, ProxyIndex>,
    proxies: HashMap<ProxyIndex, Proxy>,
    streams: HashMap<StreamId, Stream>,
    connected: HashMap<&'static str, BitSet>,
    introduced: BitSet,
    census: BitSet,
    /// For each name that several proxies share, how many do.
    shared: HashMap<ProxyIndex, Shared>,
    newly_shared: Vec<Arc<str>>,
    changed: BTreeMap<StreamId, Arc<str>>,
    /// How many streams each source has in each namespace.
    namespaces: HashMap<&'static str, HashMap<Box<str>, usize>>,
    /// Counts the streams that were added or removed.
    turnover: u64,
    proxy_indexes: Indexes,
    stream_indexes: Indexes,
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
        let namespace = namespace_of(name);
        let new_proxy = || self.proxy_indexes.next(namespace, |index| self.proxies.contains_key(&index));
        let proxy = *self.indexes.entry(name.clone()).or_insert_with(new_proxy);
        let id = StreamId(self.stream_indexes.next(namespace, |id| self.streams.contains_key(&StreamId(id))));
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
                objects: ObjectSet::default(),
            },
        );
        self.proxies
            .entry(proxy)
            .or_insert_with(|| Proxy {
                name: name.clone(),
                streams: Vec::new(),
                was_shared: false,
                came_new: None,
            })
            .streams
            .push(id);
        self.connected.entry(source).or_default().insert(proxy);
        self.census.insert(proxy);
        *self.namespaces.entry(source).or_default().entry(namespace.into()).or_default() += 1;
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

    /// Returns the stream's proxy, unless that was known before.
    pub(super) fn note_new(&mut self, id: StreamId, came: Instant) -> Option<ProxyIndex> {
        let index = self.find_proxy_of(id).filter(|index| !self.introduced.contains(*index))?;
        self.proxies.get_mut(&index)?.came_new = Some(came);
        Some(index)
    }

    /// The proxies that came with no config, at that time or later.
    pub(super) fn new_since(&self, since: Option<Instant>) -> BitSet {
        let is_new = |proxy: &Proxy| proxy.came_new.is_some() && proxy.came_new >= since;
        self.proxies.iter().filter(|(_, proxy)| is_new(proxy)).map(|(index, _)| *index).collect()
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
        if !self.namespaces.values().any(|counts| counts.contains_key(namespace)) {
            self.proxy_indexes.forget(namespace);
            self.stream_indexes.forget(namespace);
        }
        self.turnover += 1;
        if proxy.streams.is_empty() {
            self.indexes.remove(&proxy.name);
            self.proxies.remove(&stream.proxy);
        }
        self.review_census(stream.proxy);
        stream.newcomer_until
    }

    /// The objects that concern the stream.
    pub(super) fn objects_mut(&mut self, id: StreamId) -> Option<&mut ObjectSet> {
        self.streams.get_mut(&id).map(|stream| &mut stream.objects)
    }

    pub(super) fn has_changed(&self, id: StreamId) -> bool {
        self.changed.contains_key(&id)
    }

    pub(super) fn has_any_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    pub(super) fn take_changed(&mut self) -> BTreeMap<StreamId, Arc<str>> {
        mem::take(&mut self.changed)
    }

    pub(super) fn all_from(&self, source: &str) -> BTreeMap<StreamId, Arc<str>> {
        let streams = self.streams.iter().filter(|(_, stream)| stream.source == source);
        streams.map(|(id, stream)| (*id, self.proxies[&stream.proxy].name.clone())).collect()
    }

    pub(super) fn state(&self, id: StreamId) -> Option<StreamState> {
        let Stream { proxy, source, live, introduced, newcomer_until, .. } = *self.streams.get(&id)?;
        Some(StreamState {
            source,
            live,
            introduced,
            newcomer_until,
            came_new: self.proxies[&proxy].came_new,
        })
    }

    pub(super) fn objects_of(&self, id: StreamId) -> ObjectSet {
        self.streams.get(&id).map(|stream| stream.objects.clone()).unwrap_or_default()
    }

    pub(super) fn proxy_streams(&self, index: ProxyIndex) -> ProxyStreams {
        let lacks_streams = self.lacks_streams(index);
        let counted = |&id: &StreamId| {
            let Stream { live, newcomer_until, .. } = self.streams[&id];
            CountedStream { id, is_current: live || lacks_streams, is_newcomer: newcomer_until.is_some() }
        };
        let ids = self.proxies.get(&index).into_iter().flat_map(|proxy| &proxy.streams);
        ProxyStreams { index, streams: ids.map(counted).collect() }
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

    pub(super) fn name(&self, proxy: ProxyIndex) -> &str {
        &self.proxies[&proxy].name
    }

    pub(super) fn find(&self, name: &str) -> Option<ProxyIndex> {
        self.indexes.get(name).copied()
    }

    pub(super) fn connected(&self, source: &str) -> u64 {
        self.connected.get(source).map_or(0, BitSet::len)
    }

    pub(super) fn introduced(&self) -> u64 {
        self.introduced.len() + self.further_instances(|stream| stream.introduced)
    }

    pub(super) fn introduced_among(&self, proxies: &BitSet) -> u64 {
        (proxies & &self.introduced).len()
    }

    pub(super) fn len(&self) -> u64 {
        self.census.len() + self.further_instances(|_| true)
    }
}
