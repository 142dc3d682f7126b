//! What the proxy's draining listeners may still use.
//!
//! A listener that Envoy has replaced keeps its open connections, and those keep its routes. Envoy stays subscribed
//! to its route tables until the drain ends. It says nothing of the clusters of inline routes, so those stay for
//! the drain time.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::{Duration, Instant},
};

use ahash::HashSet;

use super::Session;
use crate::{
    model::resource::{Key, ResourceType},
    rollout::ledger::ObjectId,
    sources::ads::{catalog::Catalog, item::Item},
};

/// What a draining listener refers to.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Used {
    Resource(Key),
    /// The listener would be from a generation of this object that the server has missed.
    ClustersOf(ObjectId),
    /// The listener's content is not known.
    AnyCluster,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Use {
    of: Used,
    /// The listener's object, if that is known.
    by: Option<ObjectId>,
}

/// When each use ends. These times differ between streams, so cached steps must not see them.
pub(super) type Ends = BTreeMap<Use, Instant>;

#[derive(Clone, Hash)]
pub(super) struct Drains {
    drain_time: Duration,
    /// The flag says whether the use has an entry in `ends` yet.
    uses: BTreeMap<Use, bool>,
    ends: Ends,
    /// The uses taken over from the previous stream. They are dropped if the proxy turns out to have restarted.
    inherited: BTreeSet<Use>,
}

impl Drains {
    pub(super) fn new(drain_time: Duration) -> Self {
        Self { drain_time, uses: BTreeMap::new(), ends: Ends::new(), inherited: BTreeSet::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.uses.is_empty()
    }

    pub(super) fn names(&self, key: &Key) -> bool {
        self.uses.keys().any(|used| matches!(&used.of, Used::Resource(it) if it == key))
    }

    fn start(&mut self, used: Use) {
        self.inherited.remove(&used);
        self.uses.insert(used, false);
    }

    /// Starts this stream's own uses again.
    pub(super) fn restart(&mut self) {
        let own = self.uses.iter_mut().filter(|(used, _)| !self.inherited.contains(used));
        own.for_each(|(_, has_end)| *has_end = false);
    }

    /// Notes that the proxy has unsubscribed, which it does when no listener names the resource any more.
    pub(super) fn end(&mut self, key: &Key) {
        self.uses.retain(|used, _| !matches!(&used.of, Used::Resource(it) if it == key));
    }

    /// Sets the end time of the uses that have started since the last call.
    pub(super) fn set_ends(&mut self, now: Instant) {
        self.ends.retain(|used, _| self.uses.contains_key(used));
        for (used, has_end) in &mut self.uses {
            if !mem::replace(has_end, true) {
                self.ends.insert(used.clone(), now + self.drain_time);
            }
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.ends.values().min().copied()
    }

    pub(super) fn swap_ends(&mut self, ends: &mut Ends) {
        mem::swap(&mut self.ends, ends);
    }

    /// The objects of the draining listeners.
    pub(super) fn owners(&self) -> impl Iterator<Item = ObjectId> {
        self.uses.keys().filter_map(|used| used.by)
    }
}

/// The resources that have to stay for draining listeners.
#[derive(Default)]
pub(super) struct InDrain {
    keys: HashSet<Key>,
    /// The objects whose clusters all stay.
    objects: HashSet<ObjectId>,
    pub(super) any_cluster: bool,
    /// That includes deleted objects' clusters, because the listener's own object is not known to be deleted.
    includes_deleted: bool,
    /// A cluster of uncertain content stays, and may use any endpoints and secrets.
    has_unknown_cluster: bool,
}

impl Session {
    /// Takes over the drains of the proxy's last stream.
    pub(super) fn inherit_drains(&mut self, earlier: &Self) {
        self.drains.clone_from(&earlier.drains);
        // A proxy that had only draining listeners arrives with no config, whether or not it has restarted.
        let has_nothing = earlier.is_introduced()
            && earlier.channels.iter().all(|channel| channel.all_held().next().is_none());
        self.drains.inherited = earlier.drains.uses.keys().filter(|_| !has_nothing).cloned().collect();
    }

    /// Notes that the listener `old` was replaced by `new`, or removed.
    pub(super) fn start_drain(&mut self, old: &Item, new: Option<&Item>) {
        self.start_drain_for(old.owner, old, new);
    }

    /// The same, where `by` has taken over from the listener's object.
    pub(super) fn start_drain_for(&mut self, by: Option<ObjectId>, old: &Item, new: Option<&Item>) {
        if !(self.node.is_envoy && old.key().ty.drains()) {
            return;
        }
        for key in old.references().iter().filter(|key| !new.is_some_and(|new| new.refers_to(key))) {
            if self.is_subscribed(key) {
                self.drains.start(Use { of: Used::Resource(key.clone()), by });
            }
        }
    }

    /// Like `start_drain`, for a version that the proxy never ACKed. That version cannot be running if the proxy
    /// lacked its clusters, because Envoy rejects such inline routes.
    pub(super) fn start_doubtful_drain(&mut self, old: &Item, new: Option<&Item>) {
        let lacks = |key: &Key| {
            key.ty == ResourceType::Cluster
                && !old.resource.unchecked.contains(key)
                && self.channel(key.ty).possible(&key.name).next().is_none()
        };
        let mut dropped = old.references().iter().filter(|key| !new.is_some_and(|new| new.refers_to(key)));
        if !dropped.all(lacks) {
            self.start_drain(old, new);
        }
    }

    /// Notes that a listener which an earlier stream has taken away still uses this route table.
    pub(super) fn start_table_drain(&mut self, table: &Item) {
        if self.node.is_envoy {
            self.drains.start(Use { of: Used::Resource(table.key().clone()), by: table.owner });
        }
    }

    /// Notes that a listener whose content is not known may be draining.
    pub(super) fn start_unknown_drain(&mut self, by: Option<ObjectId>) {
        if self.node.is_envoy {
            self.drains.start(Use { of: Used::AnyCluster, by });
        }
    }

    /// Notes that such a listener may use this. An earlier stream's drain is not started again.
    pub(super) fn keep_for_unknown_drain(&mut self, of: Used) {
        if self.node.is_envoy {
            self.drains.uses.entry(Use { of, by: None }).or_insert(false);
        }
    }

    /// Call this once the stream has declared all its config. A proxy that arrived with no config has restarted, and
    /// drains nothing.
    pub(super) fn forget_inherited_drains(&mut self) {
        for used in mem::take(&mut self.drains.inherited).iter().filter(|_| !self.startup.resumed) {
            self.drains.uses.remove(used);
        }
    }

    pub(super) fn end_drains(&mut self, catalog: &Catalog, now: Instant) {
        let due: Vec<_> = self.drains.ends.extract_if(.., |_, end| *end <= now).collect();
        for (used, _) in due {
            // A subscription shows that Envoy's drain time is longer than ours.
            let goes_on = matches!(&used.of, Used::Resource(key)
                if !key.ty.is_root() && self.is_subscribed(key) && !self.is_referred_to(catalog, key));
            if goes_on && !self.drains.drain_time.is_zero() {
                self.drains.start(used);
            } else if self.drains.uses.get(&used) == Some(&true) {
                self.drains.uses.remove(&used);
            }
        }
    }

    pub(super) fn in_drain(&self, catalog: &Catalog) -> InDrain {
        // The proxy arrived with a route table that no object defines. While it stays subscribed, that table may
        // route to any cluster.
        let is_unknown = |key: Key| {
            self.channel(key.ty).open[&key.name].foreign
                && self.winner(catalog, &key).is_none()
                && !self.is_referred_to(catalog, &key)
        };
        let has_unknown_table = self.startup.resumed
            && self.node.is_envoy
            && self.open_keys(ResourceType::Routes).any(is_unknown);
        let mut in_drain = InDrain { includes_deleted: has_unknown_table, ..InDrain::default() };
        let mut next = Vec::new();
        for Use { of, by } in self.drains.uses.keys() {
            let key = match of {
                Used::Resource(key) => key,
                Used::ClustersOf(id) => {
                    in_drain.objects.insert(*id);
                    continue;
                }
                Used::AnyCluster => {
                    in_drain.any_cluster = true;
                    in_drain.includes_deleted |= by.is_some_and(|by| !catalog.is_deleted(by));
                    continue;
                }
            };
            // If the user deleted both the listener's object and the cluster's, the cluster need not outlast the
            // drain.
            let is_removed = key.ty == ResourceType::Cluster
                && by.is_some_and(|by| catalog.is_deleted(by))
                && self.is_of_deleted_object(catalog, key);
            next.extend((!is_removed).then_some(key));
            in_drain.has_unknown_cluster |= key.ty == ResourceType::Cluster
                && self.startup.resumed
                && self.channel(key.ty).open.get(&key.name).is_some_and(|open| open.doubtful);
            // A proxy does not declare a table that it took from a response which it rejected.
            in_drain.includes_deleted |=
                self.startup.resumed && key.ty == ResourceType::Routes && !self.has_some_version(key);
        }
        in_drain.any_cluster |= in_drain.includes_deleted;
        while let Some(key) = next.pop() {
            if in_drain.keys.insert(key.clone()) {
                next.extend(self.channel(key.ty).possible(&key.name).flat_map(|item| item.references()));
            }
        }
        in_drain
    }

    /// Whether a draining listener may use the resource.
    pub(super) fn is_in_drain(&self, catalog: &Catalog, in_drain: &InDrain, key: &Key) -> bool {
        let is_of_those_objects = || {
            let mut owners = self.channel(key.ty).possible(&key.name).filter_map(|item| item.owner);
            owners.any(|owner| in_drain.objects.contains(&catalog.replacement_of(owner).unwrap_or(owner)))
        };
        in_drain.keys.contains(key)
            || ((in_drain.any_cluster || (!in_drain.objects.is_empty() && is_of_those_objects()))
                && matches!(key.ty, ResourceType::Cluster | ResourceType::Endpoints)
                && (in_drain.includes_deleted || !self.is_of_deleted_object(catalog, key)))
            || (in_drain.any_cluster && key.ty == ResourceType::Routes && self.is_only_subscribed(key))
            || (in_drain.has_unknown_cluster
                && matches!(key.ty, ResourceType::Endpoints | ResourceType::Secret))
    }

    /// Whether the proxy stays subscribed to a route table that none of its known listeners names.
    fn is_only_subscribed(&self, table: &Key) -> bool {
        let mut users = self.channel(ResourceType::Listener).all_held().chain(self.warming.all_replaced());
        !self.startup.has_unknown_routing()
            && self.is_unused(table)
            && !users.any(|user| user.refers_to(table))
    }

    /// Whether a deletion waits for the proxy to drop the resource.
    fn is_of_deleted_object(&self, catalog: &Catalog, key: &Key) -> bool {
        let mut owners = self.channel(key.ty).possible(&key.name).filter_map(|item| item.owner).peekable();
        owners.peek().is_some()
            && owners.all(|owner| catalog.get(owner).is_some() && catalog.is_deleted(owner))
    }
}
