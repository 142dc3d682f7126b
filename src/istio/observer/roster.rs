//! The proxies of all replicas, with those that have just left.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{SOURCE, drain::Drain, fence::Fences};
use crate::{
    istio::reply::Connection,
    ledger::{Ledger, StreamId},
    text,
};

const ERROR_LIMIT: usize = 4096;

pub(super) struct Refusal {
    pub(super) error: Arc<str>,
    /// When it first showed. `None` if it was there at the start.
    pub(super) since: Option<Instant>,
}

#[derive(Default)]
struct Link {
    drain: Drain,
    errors: Vec<Arc<str>>,
}

#[derive(Default)]
pub(super) struct Proxy {
    /// By replica. Empty while it is absent.
    links: BTreeMap<Arc<str>, Link>,
    /// The latest round that it has passed on every link. It keeps that while absent.
    pub(super) passed: u64,
    /// Oldest first. They outlast a reconnect, which hides them for a moment.
    refusals: Vec<Refusal>,
    is_ztunnel: bool,
    absent_since: Option<Instant>,
    pod_deleted: Option<Instant>,
    /// Its place in the ledger, and whether that is open.
    stream: Option<(StreamId, bool)>,
}

impl Proxy {
    pub(super) fn stream(&self) -> Option<StreamId> {
        self.stream.map(|(stream, _)| stream)
    }

    pub(super) fn latest_refusal(&self) -> Option<&Refusal> {
        self.refusals.last()
    }

    /// Whether anything changed.
    fn sum_up(&mut self, is_idle: bool, since: Option<Instant>, now: Instant) -> bool {
        let before = (self.passed, self.latest_refusal().map(|r| r.error.clone()), self.absent_since);
        self.absent_since = self.links.is_empty().then(|| self.absent_since.unwrap_or(now));
        self.passed = self.links.values().map(|link| link.drain.passed).min().unwrap_or(self.passed);
        let errors: Vec<_> = self.links.values().flat_map(|link| &link.errors).collect();
        if is_idle || !errors.is_empty() {
            self.refusals.retain(|refusal| errors.contains(&&refusal.error));
        }
        for error in errors {
            if !self.refusals.iter().any(|refusal| refusal.error == *error) {
                self.refusals.push(Refusal { error: error.clone(), since });
            }
        }
        before != (self.passed, self.latest_refusal().map(|r| r.error.clone()), self.absent_since)
    }
}

pub(super) struct Roster {
    patience: Duration,
    pub(super) proxies: BTreeMap<Arc<str>, Proxy>,
    /// Those that the ledger has yet to hear about.
    changed: BTreeSet<Arc<str>>,
    /// How many there were before the start, and until when they are waited for.
    expected: Option<(u64, Instant)>,
    /// Errors that show before any round are of unknown age.
    pub(super) is_starting: bool,
}

impl Roster {
    pub(super) fn new(patience: Duration) -> Self {
        Self {
            patience,
            proxies: BTreeMap::new(),
            changed: BTreeSet::new(),
            expected: None,
            is_starting: true,
        }
    }

    pub(super) fn expect(&mut self, proxies: u64, now: Instant) {
        self.expected = Some((proxies, now + self.patience));
    }

    pub(super) fn expected(&self) -> Option<u64> {
        self.expected.map(|(proxies, _)| proxies)
    }

    /// Takes in all of one replica's connections. True if that changed anything.
    pub(super) fn take(
        &mut self,
        replica: &Arc<str>,
        connections: Vec<Connection>,
        fences: &Fences,
        asked: Instant,
        now: Instant,
    ) -> bool {
        let mut by_name: HashMap<Arc<str>, Vec<Connection>> = HashMap::new();
        for connection in connections {
            by_name.entry(connection.name().into()).or_default().push(connection);
        }
        for name in by_name.keys() {
            if !self.proxies.contains_key(name) {
                self.proxies.insert(name.clone(), Proxy::default());
                self.changed.insert(name.clone());
            }
        }
        for (name, proxy) in &mut self.proxies {
            let mut is_idle = false;
            if let Some(streams) = by_name.get(name) {
                let link = proxy.links.entry(replica.clone()).or_default();
                let witness = streams.iter().map(Connection::witness).min().flatten();
                link.drain.take(streams, witness.map_or(0, |version| fences.witnessed_by(version, asked)));
                let errors = streams.iter().flat_map(Connection::errors);
                link.errors = errors.map(|error| text::line(error, ERROR_LIMIT).into()).collect();
                proxy.is_ztunnel = streams.iter().any(Connection::is_ztunnel);
                // Connected after its Pod went: this is a successor of the same name.
                proxy.pod_deleted.take_if(|deleted| *deleted < asked);
                is_idle = streams.iter().all(Connection::is_idle);
            } else if proxy.links.remove(replica).is_none() {
                continue;
            }
            if proxy.sum_up(is_idle, (!self.is_starting).then_some(now), now) {
                self.changed.insert(name.clone());
            }
        }
        !self.changed.is_empty()
    }

    pub(super) fn disconnect(&mut self, replica: &Arc<str>, now: Instant) {
        self.take(replica, Vec::new(), &Fences::default(), now, now);
    }

    pub(super) fn note_pod_deleted(&mut self, name: &str, now: Instant) {
        if let Some(proxy) = self.proxies.get_mut(name) {
            proxy.pod_deleted = Some(now);
        }
    }

    pub(super) fn has_ztunnel(&self) -> bool {
        self.proxies.values().any(|proxy| proxy.is_ztunnel)
    }

    /// Gives every proxy a stream in the ledger, and drops those who have been away for too long.
    /// While some replica is silent they may be with that one. Returns who changed.
    pub(super) fn sync(
        &mut self,
        ledger: &mut Ledger,
        all_replicas_answer: bool,
        now: Instant,
    ) -> BTreeSet<Arc<str>> {
        let has_left = |_: &_, proxy: &mut Proxy| {
            let gone = |since| proxy.pod_deleted.is_some() || now >= since + self.patience;
            all_replicas_answer && proxy.absent_since.is_some_and(gone)
        };
        for stream in self.proxies.extract_if(.., has_left).filter_map(|(_, proxy)| proxy.stream()) {
            ledger.remove_stream(stream);
        }
        for name in &self.changed {
            let Some(proxy) = self.proxies.get_mut(name) else { continue };
            let is_present = proxy.absent_since.is_none();
            let stream = match proxy.stream {
                Some((stream, was_present)) if was_present || !is_present => stream,
                closed => {
                    let stream = ledger.open_stream(SOURCE, name, now);
                    ledger.exclude_from_census(stream);
                    closed.inspect(|(closed, _)| ledger.remove_stream(*closed));
                    stream
                }
            };
            if !is_present {
                ledger.close_stream(stream);
            }
            proxy.stream = Some((stream, is_present));
        }
        self.expected.take_if(|(proxies, until)| self.proxies.len() as u64 >= *proxies || now >= *until);
        mem::take(&mut self.changed)
    }
}
