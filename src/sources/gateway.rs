//! The Gateway API source: routes, Gateways and policies, under Envoy Gateway and Istio.
//!
//! An object rolls out once the control planes of all its parents have accepted its generation. For Envoy Gateway,
//! [`GatewayApi`] then sends a *check* to the relays, which say which proxies have answered it. For Istio, it asks the
//! Istio source for a round. The object is done when both are.

mod blame;
mod check;
mod object;
mod placement;
mod proxies;
mod relays;
mod topology;
mod tracked;
pub mod warming;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    net::SocketAddr,
    time::{Duration, Instant},
};

use roaring::RoaringBitmap;

use self::{
    blame::Blames,
    check::{Check, RELAYS_CONNECT},
    proxies::Proxies,
    relays::Relay,
    topology::{Controller, Fleet, Plan, Reach, Topology},
    tracked::{DELETION_MEMORY, History, Stage, Tracked},
    warming::Stats,
};
pub use self::{
    object::Object,
    proxies::{Pod, ProxyId},
    relays::{LinkError, MAX_RELAYS, RelayId},
    topology::Gateway,
    tracked::Stored,
};
use crate::{
    model::{
        gateway_kinds::{GATEWAY, GRPC_ROUTE, HTTP_ROUTE},
        object::Name,
        proto::relay::Beacon,
        source::Source,
        status::{Reason, Validation},
        timers::Timers,
    },
    rollout::ledger::{Ledger, ObjectId, Phase},
    sources::istio::observer::{Request, Share},
};

pub const SOURCE: &str = Source::GatewayApi.name();

#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    /// How long a disconnected proxy without a serving Pod still counts, and when a message names what is late.
    pub patience: Duration,
    pub follows_istio: bool,
    pub is_istio_read_only: bool,
}

/// One version of an object, from the watch.
pub struct Observed {
    pub name: Name,
    pub uid: String,
    pub generation: i64,
    pub object: Object,
    pub stored: Option<Stored>,
    /// The API server has lost edits of it, so even a known generation may be new.
    pub is_rewound: bool,
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct GatewayApi {
    settings: Settings,
    /// Every kind has been listed, and so have the Pods.
    is_loaded: bool,
    started: Option<Instant>,
    topology: Topology,
    is_topology_new: bool,
    /// Every fleet under Envoy Gateway, with its controller and its beacon.
    fleets: BTreeMap<Fleet, (Controller, Option<Beacon>)>,
    objects: BTreeMap<ObjectId, Tracked>,
    /// The objects that are not deleted.
    live: HashMap<Name, ObjectId>,
    checks: BTreeMap<u32, Check>,
    check_ids: RoaringBitmap,
    last_check: u32,
    relays: BTreeMap<RelayId, Relay>,
    last_relay: u64,
    proxies: Proxies,
    blames: Blames,
    /// Objects that `flush` has yet to review.
    stale: BTreeSet<ObjectId>,
    /// Something else has changed that `flush` has yet to see.
    is_dirty: bool,
    timers: Timers<ObjectId>,
    /// When the relays have had their time to connect.
    start_timer: Option<Instant>,
    has_new_orders: bool,
    istio_requests: BTreeMap<ObjectId, Request>,
    /// Objects whose validation or notes may have changed.
    changed: BTreeSet<ObjectId>,
}

impl GatewayApi {
    /// Forgets everything. The caller takes objects and streams out of the ledger.
    pub fn reset(&mut self, settings: Option<Settings>) {
        let settings = settings.unwrap_or(self.settings);
        *self = Self { settings, last_relay: self.last_relay, ..Self::default() };
        self.topology.follows_istio = settings.follows_istio;
    }

    pub fn is_loaded(&self) -> bool {
        self.is_loaded
    }

    /// Notes that every kind, the classes, the namespaces and the Pods have been listed.
    pub fn set_loaded(&mut self, now: Instant) {
        if !mem::replace(&mut self.is_loaded, true) {
            (self.started, self.start_timer, self.is_topology_new) =
                (Some(now), Some(now + RELAYS_CONNECT), true);
        }
    }

    /// Takes the `controllerName` of every class.
    pub fn set_classes(&mut self, classes: &BTreeMap<String, String>) {
        let classes = classes
            .iter()
            .map(|(name, controller)| (name.clone(), Controller::from(&**controller)))
            .collect();
        self.is_topology_new |= mem::replace(&mut self.topology.classes, classes) != self.topology.classes;
    }

    /// Takes the labels of a namespace, or `None` if it is gone.
    pub fn put_namespace(&mut self, name: String, labels: Option<BTreeMap<String, String>>) {
        let namespaces = &mut self.topology.namespaces;
        self.is_topology_new |= namespaces.remove(&name) != labels;
        namespaces.extend(labels.map(|labels| (name, labels)));
    }

    pub fn keep_namespaces(&mut self, exists: impl Fn(&String) -> bool) {
        self.is_topology_new |= self.topology.namespaces.extract_if(.., |name, _| !exists(name)).count() > 0;
    }

    /// Call it beside [`GatewayApi::put`].
    pub fn put_gateway(&mut self, name: &Name, gateway: Gateway) {
        let key = (name.namespace.clone(), name.name.clone());
        self.is_topology_new |= self.topology.gateways.get(&key) != Some(&gateway);
        self.topology.gateways.insert(key, gateway);
    }

    /// Takes a proxy's Pod, with the proxy's fleet and the Pod's name.
    pub fn put_pod(&mut self, uid: String, (fleet, name): (&str, &str), pod: Pod, now: Instant) {
        self.proxies.put_pod(uid, (fleet, name), pod, now);
    }

    /// Drops the Pods for whose UID `is_gone` holds.
    pub fn remove_pods(&mut self, is_gone: impl Fn(&String) -> bool) {
        self.proxies.remove_pods(is_gone);
    }

    pub fn put(&mut self, id: ObjectId, observed: Observed, ledger: &mut Ledger, now: Instant) {
        let Observed { name, uid, generation, object, stored, is_rewound } = observed;
        self.live.insert(name.clone(), id);
        let Some(mut known) = self.objects.remove(&id) else {
            let stored = stored.filter(|_| !self.is_loaded);
            let mut new = self.first_version((name, uid, generation), object, stored, now);
            new.restart(id, Phase::Served, ledger);
            return self.keep(id, new);
        };
        if is_rewound || known.present() != Some(generation) {
            if is_rewound || generation > known.generation + 1 {
                known.history = History::Missed;
            }
            if is_rewound {
                self.abandon(id, &mut known);
            } else if known.superseded.is_none() {
                known.superseded = known.stage.check();
            } else {
                self.withdraw(known.stage.check());
            }
            self.begin_version(id, &mut known, Some(generation), ledger, now);
        } else if known.object == object {
            self.objects.insert(id, known);
            return;
        }
        known.object = object;
        self.keep(id, known);
    }

    fn first_version(
        &self,
        (name, uid, generation): (Name, String, i64),
        object: Object,
        stored: Option<Stored>,
        now: Instant,
    ) -> Tracked {
        let reason = stored.as_ref().filter(|it| it.generation == generation).map(|it| it.reason);
        Tracked {
            history: match (&stored, reason) {
                _ if generation <= 1 || reason == Some(Reason::UpToDate) => History::Seen,
                (None, _) if !self.is_loaded => History::Older,
                _ => History::Missed,
            },
            may_be_new: self.is_loaded
                || (stored.is_some() && reason.is_none_or(|it| it == Reason::Rejected || it.is_under_way())),
            was_rejected: reason == Some(Reason::Rejected),
            stored_true: stored.filter(|_| reason == Some(Reason::UpToDate)),
            name,
            uid,
            generation,
            object,
            is_deleted: false,
            arrived: now,
            stage: Stage::Held,
            plan: Plan::default(),
            reach: Reach::default(),
            was_done: false,
            unlisted_since: self.is_loaded.then_some(now),
            invalid_since: None,
            phase: Phase::Served,
            superseded: None,
            share: None,
            validation: None,
            notes: Vec::new(),
        }
    }

    /// `generation` is `None` for the deletion.
    fn begin_version(
        &mut self,
        id: ObjectId,
        object: &mut Tracked,
        generation: Option<i64>,
        ledger: &mut Ledger,
        now: Instant,
    ) {
        // A version that was replaced before it was reviewed has gone to its parents all the same.
        object.reach.add(&self.topology.plan(&object.object).reach);
        (object.generation, object.is_deleted) =
            (generation.unwrap_or(object.generation), generation.is_none());
        (object.arrived, object.may_be_new, object.was_done, object.was_rejected) = (now, true, false, false);
        (object.stored_true, object.invalid_since, object.validation) = (None, None, None);
        object.restart(id, if object.is_deleted { Phase::Deleted } else { Phase::Served }, ledger);
    }

    fn keep(&mut self, id: ObjectId, object: Tracked) {
        if object.name.kind == HTTP_ROUTE {
            self.stale.extend(self.live.get(&Name { kind: GRPC_ROUTE, ..object.name.clone() }));
        }
        self.stale.insert(id);
        self.objects.insert(id, object);
    }

    /// The object is followed until no proxy has it.
    pub fn delete(&mut self, id: ObjectId, ledger: &mut Ledger, now: Instant) {
        let Some(mut object) = self.objects.remove(&id) else { return };
        self.abandon(id, &mut object);
        self.begin_version(id, &mut object, None, ledger, now);
        if self.live.get(&object.name) == Some(&id) {
            self.live.remove(&object.name);
            if object.name.kind == GATEWAY {
                self.topology.gateways.remove(&(object.name.namespace.clone(), object.name.name.clone()));
                self.is_topology_new = true;
            }
        }
        self.timers.set(now + DELETION_MEMORY, id);
        self.keep(id, object);
    }

    /// Follows again a deletion that an earlier run did not see to its end. Nothing is known of its parents.
    pub fn recall_deletion(
        &mut self,
        id: ObjectId,
        version: (Name, String, i64),
        ledger: &mut Ledger,
        now: Instant,
    ) {
        let object = self.first_version(version, Object::default(), None, now);
        self.objects.insert(id, Tracked { history: History::Missed, unlisted_since: None, ..object });
        self.delete(id, ledger, now);
        self.objects.entry(id).and_modify(|object| object.may_be_new = false);
    }

    /// Notes that the ledger is done with the object.
    pub fn forget(&mut self, id: ObjectId) {
        if let Some(mut object) = self.objects.remove(&id) {
            self.abandon(id, &mut object);
            self.timers.cancel(object.arrived + DELETION_MEMORY, id);
        }
    }

    pub fn has_istio_requests(&self) -> bool {
        !self.istio_requests.is_empty()
    }

    pub fn take_istio_requests(&mut self) -> BTreeMap<ObjectId, Request> {
        mem::take(&mut self.istio_requests)
    }

    /// Takes what the Istio source has found, once it has had every request.
    pub fn handle_share(&mut self, id: ObjectId, generation: i64, share: Share, ledger: &mut Ledger) {
        let Some(object) = self.objects.get_mut(&id) else { return };
        match share {
            Share::Done(1..) | Share::Reached
                if generation < object.generation && object.reach.fleets.is_empty() =>
            {
                ledger.mark_reached(id, generation);
            }
            Share::Reached => {}
            share if generation == object.generation && object.share.is_some() => {
                self.is_dirty |= object.share.replace(share) != object.share;
            }
            _ => {}
        }
    }

    pub fn has_stats_to_read(&self) -> bool {
        !self.proxies.reads.is_empty()
    }

    /// The stats ports to read. Answer each with [`GatewayApi::handle_stats`].
    pub fn take_stats_to_read(&mut self) -> Vec<(ProxyId, SocketAddr)> {
        mem::take(&mut self.proxies.reads)
    }

    pub fn handle_stats(&mut self, proxy: ProxyId, stats: Stats, now: Instant) {
        self.proxies.take_stats(proxy, stats, now);
    }

    /// Tells the ledger what follows from all that has come in, and from the time. Returns the objects whose
    /// [`GatewayApi::validation`] or [`GatewayApi::notes`] may have changed.
    pub fn flush(&mut self, ledger: &mut Ledger, now: Instant) -> BTreeSet<ObjectId> {
        let has_news =
            self.is_dirty || self.is_topology_new || !self.stale.is_empty() || self.proxies.has_changes();
        if !self.is_loaded || !(has_news || self.deadline().is_some_and(|at| at <= now)) {
            return BTreeSet::new();
        }
        self.is_dirty = false;
        while let Some((_, id)) = self.timers.pop_due(now) {
            if self.objects.get(&id).is_some_and(|it| it.is_deleted && now >= it.arrived + DELETION_MEMORY) {
                ledger.remove_object(id);
            }
            self.stale.insert(id);
        }
        if self.start_timer.take_if(|at| *at <= now).is_some() | mem::take(&mut self.is_topology_new) {
            (self.fleets, self.has_new_orders) = (self.topology.fleets(), true);
            self.stale.extend(self.objects.keys());
        }
        for id in mem::take(&mut self.stale) {
            self.review(id, ledger, now);
        }
        self.assign_blame(now);
        let changed = self.proxies.sync(&self.check_ids, ledger, now);
        self.count(&changed, ledger, now);
        for check in self.check_ids.clone() {
            self.conclude(check, ledger, now);
        }
        mem::take(&mut self.changed)
    }

    /// When `flush` next has something to do by itself.
    pub fn deadline(&self) -> Option<Instant> {
        let all = [
            self.timers.deadline(),
            self.proxies.deadline(),
            blame::deadline(&self.blames),
            self.start_timer,
        ];
        all.into_iter().flatten().min().filter(|_| self.is_loaded)
    }

    pub fn validation(&self, id: ObjectId) -> Option<&Validation> {
        self.objects.get(&id)?.validation.as_ref()
    }

    /// The sentences that are added to the object's verdict.
    pub fn notes(&self, id: ObjectId) -> &[&'static str] {
        self.objects.get(&id).map_or(&[], |object| &object.notes)
    }
}
