//! The proxies of all istiods, with those that have just disconnected.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use roaring::RoaringBitmap;

use super::{
    SOURCE,
    istiod::{Istiod, List},
    nack::{Nack, Resend},
    pods::{Pod, Pods},
    proxy::Proxy,
};
use crate::{
    rollout::ledger::{Ledger, ObjectId},
    sources::istio::{
        labels::Selector,
        reply::{Connection, Type},
    },
};

/// How long a proxy that stayed away for longer than its grace period is still not taken for a new one.
const DEPARTED_MEMORY: Duration = Duration::from_hours(1);

/// How many proxies there are. It is stored, so that the next start can wait for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// All of them.
    pub proxies: u64,
    /// Those that the cluster's Pods do not account for, such as VMs.
    pub without_pod: u64,
}

#[derive(Default)]
pub(super) struct ProxyRegistry {
    patience: Duration,
    ignored: Vec<Selector>,
    /// By a number that is never used again.
    pub(super) proxies: BTreeMap<u32, Proxy>,
    numbers: HashMap<Arc<str>, u32>,
    last_number: u32,
    departed: HashMap<Arc<str>, Instant>,
    pub(super) pods: Pods,
    /// The proxies whose state the objects have yet to take in.
    pub(super) changed: RoaringBitmap,
    /// A proxy has come or gone, or has other labels, since the audiences were worked out.
    pub(super) has_new_members: bool,
    /// The census from before the start, and until when it is waited for.
    expected: Option<(Census, Instant)>,
    /// Every istiod has been read. The age of an error that showed before that is not known.
    has_started: bool,
}

impl ProxyRegistry {
    pub(super) fn new(patience: Duration, ignored: Vec<Selector>) -> Self {
        Self { patience, ignored, ..Self::default() }
    }

    pub(super) fn expect(&mut self, census: Census, now: Instant) {
        self.expected = Some((census, now + self.patience));
    }

    pub(super) fn is_expecting(&self) -> bool {
        self.expected.is_some()
    }

    pub(super) fn census(&self) -> Census {
        let without_pod = self.proxies.values().filter(|proxy| !self.pods.has_proxy(&proxy.name)).count();
        Census { proxies: self.proxies.len() as u64, without_pod: without_pod as u64 }
    }

    /// Whether as many proxies are connected as were, or else all whose Pods still run.
    fn has_reached(&self, expected: Census) -> bool {
        let census = self.census();
        let mut running = self.pods.records.iter().filter(|(_, it)| it.pod.has_proxy && it.predates_start);
        census.proxies >= expected.proxies
            || (self.pods.are_listed
                && census.without_pod >= expected.without_pod
                && running.all(|(name, _)| self.numbers.contains_key(&**name)))
    }

    pub(super) fn is_ignored(&self, proxy: &Proxy) -> bool {
        let label = |key: &str| match key {
            "rollcall.dev/namespace" => proxy.namespace(),
            "rollcall.dev/name" => proxy.name.rsplit('/').next(),
            "rollcall.dev/type" => Some(&*proxy.type_name),
            _ => self.pods.records.get(&*proxy.name)?.pod.labels.get(key),
        };
        self.ignored.iter().any(|selector| selector.matches(label))
    }

    /// Takes all of one istiod's connections. `counted` is the latest round for which every istiod had been listed
    /// before. Returns whether anything has changed.
    pub(super) fn take(
        &mut self,
        name: &Arc<str>,
        istiod: &Istiod,
        mut list: List,
        counted: u64,
        now: Instant,
    ) -> bool {
        let mut streams: HashMap<u32, Vec<Connection>> = HashMap::new();
        for connection in mem::take(&mut list.connections) {
            let oldest = connection.sent_versions().min().unwrap_or(u64::MAX);
            let joined_after = counted.min(istiod.fences.witnessed_by(oldest, list.asked));
            streams.entry(self.admit(&connection.name(), joined_after, now)).or_default().push(connection);
        }
        for (&number, proxy) in &mut self.proxies {
            let mut has_changed = false;
            if let Some(streams) = streams.get(&number) {
                self.has_new_members |= proxy.take((name, &istiod.revisions, &istiod.fences), streams, &list);
                // It is connected and has a Pod again, so it is a successor with the same name.
                proxy.is_pod_gone &= !self.pods.records.contains_key(&*proxy.name);
                has_changed = proxy.sum_up(!self.has_started, now);
            } else if proxy.links.remove(name).is_some() {
                has_changed = proxy.sum_up(!self.has_started, now);
            }
            if proxy.attribute(name, &list, now) || has_changed {
                self.changed.insert(number);
            }
        }
        !self.changed.is_empty()
    }

    fn admit(&mut self, name: &str, joined_after: u64, now: Instant) -> u32 {
        if let Some(number) = self.numbers.get(name) {
            return *number;
        }
        let has_been_connected = self.departed.remove(name).is_some()
            || self.is_expecting()
            || self.pods.records.get(name).is_some_and(|record| record.predates_start);
        let mut proxy = Proxy::default();
        (proxy.name, proxy.is_pod_gone) = (name.into(), self.pods.has_just_gone(name, now));
        proxy.joined_after = if has_been_connected { 0 } else { joined_after };
        self.last_number += 1;
        self.numbers.insert(proxy.name.clone(), self.last_number);
        self.proxies.insert(self.last_number, proxy);
        self.changed.insert(self.last_number);
        self.has_new_members = true;
        self.last_number
    }

    pub(super) fn disconnect(&mut self, istiod: &str, now: Instant) {
        for (&number, proxy) in &mut self.proxies {
            if proxy.links.remove(istiod).is_some() {
                proxy.sum_up(false, now);
                self.changed.insert(number);
            }
        }
    }

    pub(super) fn take_pod(&mut self, name: &str, pod: Option<Pod>, now: Instant) {
        let proxy = self.numbers.get(name).and_then(|number| self.proxies.get_mut(number));
        if let Some(pod) = pod {
            self.has_new_members |= self.pods.put(name, pod) && proxy.is_some();
        } else {
            self.pods.remove(name, now);
            self.departed.remove(name);
            if let Some(proxy) = proxy {
                proxy.is_pod_gone = true;
            }
        }
    }

    pub(super) fn keep_pods(&mut self, listed: &HashSet<String>, now: Instant) {
        let missing: Vec<_> =
            self.pods.records.keys().filter(|name| !listed.contains(*name)).cloned().collect();
        for name in missing {
            self.take_pod(&name, None, now);
        }
        self.pods.are_listed = true;
    }

    /// Every NACK, with its proxy's number and its type.
    pub(super) fn nacks(&self) -> impl Iterator<Item = (u32, Type, &Nack)> {
        self.proxies
            .iter()
            .flat_map(|(number, proxy)| proxy.nacks.iter().map(|(ty, nack)| (*number, *ty, nack)))
    }

    pub(super) fn nacks_mut(&mut self) -> impl Iterator<Item = (u32, Type, &mut Nack)> {
        (self.proxies.iter_mut())
            .flat_map(|(number, proxy)| proxy.nacks.iter_mut().map(|(ty, nack)| (*number, *ty, nack)))
    }

    pub(super) fn has_undated_error(&self) -> bool {
        self.nacks().any(|(_, _, nack)| nack.is_undated())
    }

    /// An edit of an object that was blamed may end its NACK, so the next resend need not wait.
    pub(super) fn note_edit(&mut self, id: ObjectId) {
        for (_, _, nack) in self.nacks_mut().filter(|(_, _, nack)| nack.blame.culprits.contains(&id)) {
            (nack.may_change_cause, nack.resends, nack.backoff_until) = (true, 0, None);
        }
    }

    pub(super) fn note_recheck(&mut self, proxies: &RoaringBitmap) {
        for (_, _, nack) in self.nacks_mut().filter(|(number, ..)| proxies.contains(*number)) {
            (nack.resends, nack.backoff_until) = (0, None);
        }
    }

    pub(super) fn begin_again(&mut self) {
        for (_, _, nack) in self.nacks_mut() {
            if let Resend::InRound(version, _) = &nack.attempt.stage {
                nack.attempt.stage = Resend::Written(version.clone());
            }
        }
    }

    /// Gives every proxy a stream in the ledger, and drops those that have been away for too long. While some
    /// istiod does not answer, they may be connected to that one.
    pub(super) fn sync(&mut self, ledger: &mut Ledger, all_istiods_answer: bool, now: Instant) {
        let has_left = |_: &_, proxy: &mut Proxy| {
            let is_gone = |since| proxy.is_pod_gone || now >= since + self.patience;
            all_istiods_answer && proxy.absent_since.is_some_and(is_gone)
        };
        for (_, proxy) in self.proxies.extract_if(.., has_left) {
            proxy.stream.inspect(|(stream, _)| ledger.remove_stream(*stream));
            self.numbers.remove(&proxy.name);
            self.has_new_members = true;
            if !proxy.is_pod_gone {
                self.departed.retain(|_, since| now < *since + DEPARTED_MEMORY);
                self.departed.insert(proxy.name, now);
            }
        }
        for number in &self.changed {
            let Some(proxy) = self.proxies.get_mut(&number) else { continue };
            let is_present = proxy.absent_since.is_none();
            let stream = match proxy.stream {
                Some((stream, was_present)) if was_present || !is_present => stream,
                closed => {
                    let stream = ledger.open_stream(SOURCE, &proxy.name, now);
                    ledger.exclude_from_census(stream);
                    closed.inspect(|(closed, _)| ledger.remove_stream(*closed));
                    stream
                }
            };
            if !is_present {
                ledger.close_stream(stream);
            }
            ledger.set_error(stream, proxy.error().cloned());
            proxy.stream = Some((stream, is_present));
        }
        self.has_started |= all_istiods_answer;
        self.expected = self.expected.filter(|(census, until)| now < *until && !self.has_reached(*census));
    }
}
