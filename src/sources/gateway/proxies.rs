//! Envoy Gateway's proxies. Each is known from its Pod, from its streams through the relays, or from both.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use roaring::RoaringBitmap;

use super::{
    SOURCE,
    relays::RelayId,
    topology::Fleet,
    warming::{Stats, Warming},
};
use crate::{
    model::{text, timers::Timers},
    rollout::ledger::{Ledger, StreamId},
};

const STATS_PORT: u16 = 19001;
/// A proxy that has had no stream for this long is said to be not connected. It reconnects within a second or two.
const RECONNECT_TIME: Duration = Duration::from_secs(3);
const NAME_LIMIT: usize = 400;

/// A proxy's place in the bitmaps.
pub type ProxyId = u32;

/// A proxy's Pod, unless that has finished.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub namespace: String,
    pub ip: Option<IpAddr>,
    pub stats_port: Option<u16>,
    /// It is running and is not said to be unready, so it may be getting requests.
    pub is_serving: bool,
    pub is_terminating: bool,
}

#[derive(Default)]
pub(super) struct Stream {
    pub(super) namespace: String,
    pub(super) address: Option<IpAddr>,
    pub(super) passed: RoaringBitmap,
    /// The error for each type.
    pub(super) refusals: BTreeMap<Arc<str>, Arc<str>>,
    pub(super) fault: Option<String>,
}

#[derive(Default)]
pub(super) struct Proxy {
    pub(super) fleet: Fleet,
    node: Arc<str>,
    /// As `NAMESPACE/POD`.
    pub(super) name: Arc<str>,
    pod: Option<Pod>,
    pub(super) streams: BTreeMap<(RelayId, u64), Stream>,
    /// Since when it has had no stream.
    absent_since: Option<Instant>,
    /// It counts until then even without a serving Pod, since it had a stream.
    remembered_until: Option<Instant>,
    /// The checks that are in effect on it.
    pub(super) confirmed: RoaringBitmap,
    /// Those of them that were confirmed without the stats.
    pub(super) assumed: RoaringBitmap,
    warming: Warming,
    /// Its stream in the ledger while it counts, and whether that is open.
    pub(super) counted: Option<(StreamId, bool)>,
}

impl Proxy {
    /// The checks that all its streams have passed.
    pub(super) fn passed(&self) -> RoaringBitmap {
        self.streams.values().map(|stream| stream.passed.clone()).reduce(|a, b| a & b).unwrap_or_default()
    }

    pub(super) fn refusals(&self) -> impl Iterator<Item = (&Arc<str>, &Arc<str>)> {
        self.streams.values().flat_map(|stream| &stream.refusals)
    }

    pub(super) fn is_unconnected(&self, now: Instant) -> bool {
        self.absent_since.is_some_and(|since| now >= since + RECONNECT_TIME)
    }

    fn accepted(&self) -> RoaringBitmap {
        if self.refusals().next().is_some() { RoaringBitmap::new() } else { self.passed() }
    }

    fn counts(&self, now: Instant) -> bool {
        let is_remembered = self.remembered_until.is_some_and(|until| now < until);
        !self.streams.is_empty()
            || self
                .pod
                .as_ref()
                .map_or(is_remembered, |it| !it.is_terminating && (it.is_serving || is_remembered))
    }

    fn stats_address(&self) -> Option<SocketAddr> {
        let pod = self.pod.as_ref();
        let ip = pod.and_then(|pod| pod.ip).or_else(|| self.streams.values().find_map(|it| it.address))?;
        Some(SocketAddr::new(ip, pod.and_then(|pod| pod.stats_port).unwrap_or(STATS_PORT)))
    }

    fn update_ledger(&mut self, ledger: &mut Ledger, now: Instant) {
        let reported = self.streams.values().next().map(|stream| &stream.namespace);
        let name = (self.pod.as_ref().map(|pod| &pod.namespace).or(reported))
            .map_or(self.name.clone(), |it| text::line(&format!("{it}/{}", self.node), NAME_LIMIT).into());
        let (counts, is_open) = (self.counts(now), !self.streams.is_empty());
        let is_renamed = mem::replace(&mut self.name, name) != self.name;
        if let Some((stream, _)) =
            self.counted.take_if(|(_, was_open)| !counts || is_renamed || (is_open && !*was_open))
        {
            ledger.remove_stream(stream);
        }
        if !counts {
            return;
        }
        let (stream, was_open) =
            self.counted.unwrap_or_else(|| (ledger.adopt_stream(SOURCE, &self.name, None), true));
        ledger.exclude_from_census(stream);
        if was_open && !is_open {
            ledger.close_stream(stream);
        }
        ledger.set_error(stream, self.refusals().next().map(|(_, error)| error.clone()));
        self.counted = Some((stream, is_open));
    }
}

#[derive(Default)]
pub(super) struct Proxies {
    pub(super) all: BTreeMap<ProxyId, Proxy>,
    ids: HashMap<(Fleet, Arc<str>), ProxyId>,
    last_id: ProxyId,
    pub(super) by_fleet: HashMap<Fleet, RoaringBitmap>,
    /// The proxy of each Pod, by the Pod's UID.
    pods: HashMap<String, ProxyId>,
    /// Those that [`Proxies::sync`] has yet to look at.
    changed: RoaringBitmap,
    timers: Timers<ProxyId>,
    pub(super) reads: Vec<(ProxyId, SocketAddr)>,
}

impl Proxies {
    pub(super) fn find_or_add(&mut self, fleet: &str, node: &str, now: Instant) -> ProxyId {
        let key = (Fleet::from(fleet), Arc::from(node));
        *self.ids.entry(key).or_insert_with_key(|(fleet, node)| {
            self.last_id += 1;
            let proxy = Proxy {
                fleet: fleet.clone(),
                node: node.clone(),
                absent_since: Some(now),
                ..Proxy::default()
            };
            self.all.insert(self.last_id, proxy);
            self.by_fleet.entry(fleet.clone()).or_default().insert(self.last_id);
            self.timers.set(now + RECONNECT_TIME, self.last_id);
            self.last_id
        })
    }

    fn edit(&mut self, id: ProxyId, change: impl FnOnce(&mut Proxy)) {
        if let Some(proxy) = self.all.get_mut(&id) {
            change(proxy);
            self.changed.insert(id);
        }
    }

    pub(super) fn put_pod(&mut self, uid: String, (fleet, name): (&str, &str), pod: Pod, now: Instant) {
        let id = self.find_or_add(fleet, name, now);
        if let Some(before) = self.pods.insert(uid, id).filter(|before| *before != id) {
            self.edit(before, |proxy| proxy.pod = None);
        }
        self.edit(id, |proxy| proxy.pod = Some(pod));
    }

    /// Drops the Pods for whose UID `is_gone` holds.
    pub(super) fn remove_pods(&mut self, is_gone: impl Fn(&String) -> bool) {
        let gone: BTreeSet<_> = self.pods.extract_if(|uid, _| is_gone(uid)).map(|(_, id)| id).collect();
        // A Pod of a StatefulSet has its name again before a relist shows that the last one went.
        for id in &gone - &self.pods.values().copied().collect() {
            self.edit(id, |proxy| (proxy.pod, proxy.remembered_until) = (None, None));
        }
    }

    pub(super) fn put_stream(&mut self, id: ProxyId, key: (RelayId, u64), stream: Stream) {
        self.edit(id, |proxy| {
            proxy.absent_since = None;
            if proxy.streams.insert(key, stream).is_none() {
                // It may have moved to a replica that has not translated what the last one had.
                (proxy.confirmed, proxy.assumed) = Default::default();
                proxy.warming.reading.iter_mut().for_each(RoaringBitmap::clear);
            }
        });
    }

    pub(super) fn remove_stream(
        &mut self,
        id: ProxyId,
        key: (RelayId, u64),
        patience: Duration,
        now: Instant,
    ) {
        self.edit(id, |proxy| {
            proxy.streams.remove(&key);
            if proxy.streams.is_empty() {
                (proxy.absent_since, proxy.remembered_until) = (Some(now), Some(now + patience));
            }
        });
        self.timers.extend([(now + RECONNECT_TIME, id), (now + patience, id)]);
    }

    pub(super) fn take_stats(&mut self, id: ProxyId, stats: Stats, now: Instant) {
        self.edit(id, |proxy| proxy.confirmed |= proxy.warming.take(stats, now) & proxy.accepted());
    }

    /// Marks every proxy of a fleet as changed.
    pub(super) fn touch(&mut self, fleet: &str) {
        self.changed |= self.by_fleet.get(fleet).unwrap_or(&RoaringBitmap::new());
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.timers.deadline()
    }

    /// Brings the ledger's streams up to date, and asks for stats. Returns the proxies that changed, or went.
    pub(super) fn sync(
        &mut self,
        checks: &RoaringBitmap,
        ledger: &mut Ledger,
        now: Instant,
    ) -> RoaringBitmap {
        while let Some((_, id)) = self.timers.pop_due(now) {
            self.changed.insert(id);
        }
        for id in &self.changed {
            let Some(proxy) = self.all.get_mut(&id) else { continue };
            proxy.update_ledger(ledger, now);
            proxy.confirmed &= checks;
            proxy.assumed &= checks;
            let unconfirmed = (proxy.accepted() & checks) - &proxy.confirmed;
            let address = proxy.stats_address().filter(|_| !proxy.warming.is_given_up(now));
            match (address, proxy.warming.not_before.filter(|at| now < *at)) {
                _ if unconfirmed.is_empty() || proxy.warming.reading.is_some() => {}
                (None, _) => {
                    proxy.confirmed |= &unconfirmed;
                    proxy.assumed |= unconfirmed;
                }
                (Some(_), Some(at)) => self.timers.set(at, id),
                (Some(address), None) => {
                    proxy.warming.reading = Some(unconfirmed);
                    self.reads.push((id, address));
                }
            }
            if proxy.counted.is_none() && proxy.pod.is_none() {
                let key = (proxy.fleet.clone(), proxy.node.clone());
                if self.by_fleet.get_mut(&key.0).is_some_and(|ids| ids.remove(id) && ids.is_empty()) {
                    self.by_fleet.remove(&key.0);
                }
                self.ids.remove(&key);
                self.all.remove(&id);
            }
        }
        mem::take(&mut self.changed)
    }
}
