//! Make before break: what must reach the proxy before a resource may be sent or removed.

use std::sync::Arc;

use ahash::HashSet;

use super::{Session, drains::InDrain};
use crate::{
    model::resource::{
        Key, ResourceType,
        ResourceType::{Cluster, Endpoints, Extension, Listener, Routes, Secret},
    },
    rollout::ledger::ObjectId,
    sources::ads::{
        catalog::Catalog,
        item::{Item, same},
    },
};

/// References are followed this far: listener, extension, extension, routes, cluster, cluster, endpoints.
pub(super) const MAX_DEPTH: usize = 6;
/// The types that send traffic to clusters.
pub(super) const ROUTING: [ResourceType; 3] = [Listener, Extension, Routes];

/// Why a resource is not sent yet.
pub(super) enum Wait {
    /// For the ACK of this resource.
    Ack(Key),
    /// For something that no object has. The version that works stays meanwhile.
    Missing(Key),
}

/// Facts about the stream's unfinished changes, computed once for a whole response.
#[derive(Default)]
pub(super) struct Outstanding {
    /// The objects that have a resource of this type on its way.
    additions: HashSet<(ObjectId, ResourceType)>,
    /// The resources that outgoing versions still refer to.
    in_use: HashSet<Key>,
    in_drain: InDrain,
    has_unknown_routing: bool,
}

impl Session {
    pub(super) fn outstanding(&mut self, catalog: &Catalog) -> Outstanding {
        let mut outstanding = Outstanding { in_drain: self.in_drain(catalog), ..Outstanding::default() };
        self.prune_checked_tables();
        outstanding.in_use.extend(self.checked_tables.clusters().cloned());
        outstanding
            .in_use
            .extend(self.channel(Routes).unread().flat_map(|table| table.references()).cloned());
        let mut routing_known = !self.startup.is_opening();
        for ty in [Cluster, Listener, Extension, Routes] {
            let channel = self.channel(ty);
            routing_known &= ty == Cluster || channel.declared.is_none();
            for key in self.open_keys(ty) {
                let wanted = self.wanted(catalog, &key);
                if let Some(item) = wanted.filter(|item| !channel.has(item)) {
                    outstanding.additions.extend(item.owner.map(|owner| (owner, ty)));
                    routing_known =
                        routing_known && (ty == Cluster || self.stays_on_known_version(catalog, item));
                }
                // A rejected resource with no fallback is ignored here. Otherwise it would keep its clusters on the
                // proxy for ever.
                let refused = wanted.is_none() && self.winner(catalog, &key).is_some();
                if !refused && (ty != Cluster || wanted.is_some()) {
                    let leaving = channel.possible(&key.name).filter(|item| !same(Some(item), wanted));
                    outstanding.in_use.extend(leaving.flat_map(|item| item.references()).cloned());
                }
            }
        }
        outstanding.in_use.extend(self.warming.all_replaced().flat_map(|item| item.references()).cloned());
        self.startup.caught_up |= routing_known;
        Outstanding { has_unknown_routing: self.has_unknown_routing(catalog), ..outstanding }
    }

    /// Whether a proxy that is catching up is blocked from taking `item`, and has a known version in its place.
    fn stays_on_known_version(&self, catalog: &Catalog, item: &Item) -> bool {
        self.startup.has_unknown_routing()
            && self.held(item.key()).is_some()
            && !self.channel(item.key().ty).is_guessed
            && matches!(self.wait_for_references(catalog, item), Some(Wait::Missing(_)))
    }

    /// Whether the proxy may be routing to any cluster. A later listener can put a table that it arrived with into use.
    fn has_unknown_routing(&self, catalog: &Catalog) -> bool {
        let is_unknown =
            |key: Key| self.channel(Routes).open[&key.name].foreign && self.wanted(catalog, &key).is_some();
        self.startup.has_unknown_routing() || self.open_keys(Routes).any(is_unknown)
    }

    /// The resources that stay in use until somebody edits something. These are the references of versions that go on
    /// serving because their replacement lacks something, because they were dropped but are still referred to, or
    /// because their removal waits for a held-up object.
    pub(super) fn in_use_for_good(&self, catalog: &Catalog) -> HashSet<&Key> {
        let stays = |held: &&Arc<Item>| match self.wanted(catalog, held.key()) {
            Some(wanted) => matches!(self.wait_for_references(catalog, wanted), Some(Wait::Missing(_))),
            None => self.is_referred_to(catalog, held.key()),
        };
        let lacks = |key: &Key| {
            key.ty != Cluster && self.available(catalog, key).is_none() && !self.is_loading(catalog, key)
        };
        let open = ROUTING
            .into_iter()
            .chain([Cluster])
            .flat_map(|ty| self.open_keys(ty))
            .flat_map(|key| self.channel(key.ty).possible(&key.name))
            .filter(stays);
        let replaced = self
            .warming
            .all_replaced()
            .filter(|old| self.held(old.key()).is_some_and(|new| self.awaited(catalog, new).any(lacks)));
        let unwanted = ROUTING
            .into_iter()
            .flat_map(|ty| self.open_keys(ty))
            .filter(|key| self.winner(catalog, key).is_none());
        let kept = unwanted
            .flat_map(|key| self.channel(key.ty).possible(&key.name))
            .filter(|item| self.is_held_up(catalog, item));
        let mut next: Vec<_> = open.chain(replaced).chain(kept).collect();
        let mut in_use = HashSet::default();
        while let Some(item) = next.pop() {
            next.extend(
                item.references().iter().filter(|key| in_use.insert(*key)).filter_map(|key| self.held(key)),
            );
        }
        in_use
    }

    /// Whether its object stays incomplete until somebody edits something.
    pub(super) fn is_held_up(&self, catalog: &Catalog, item: &Item) -> bool {
        item.owner.is_some_and(|owner| {
            self.evaluation.incomplete.get(&catalog.replacement_of(owner).unwrap_or(owner)) == Some(&true)
        })
    }

    /// Whether the proxy's routes stay unknown until somebody edits something. Until then, none of its clusters can
    /// be removed.
    pub(super) fn is_routing_stalled(&self, catalog: &Catalog) -> bool {
        let wanted = ROUTING.into_iter().flat_map(|ty| self.open_keys(ty));
        self.has_unknown_routing(catalog)
            && wanted.filter_map(|key| self.wanted(catalog, &key)).any(|item| {
                (self.is_held_up(catalog, item) && !self.channel(item.key().ty).has(item))
                    || matches!(self.wait_for_references(catalog, item), Some(Wait::Missing(_)))
            })
    }

    /// Whether to keep `item` back for now.
    pub(super) fn must_wait(&self, catalog: &Catalog, item: &Arc<Item>, outstanding: &Outstanding) -> bool {
        let key = item.key();
        if item.stand_in {
            let foreign = self.channel(key.ty).is_foreign(&key.name);
            return foreign && (self.protects(catalog, key) || self.may_be_in_use(catalog, key));
        }
        if self.wait_for_references(catalog, item).is_some() {
            return true;
        }
        // An object's changes are sent in type order, so that the proxy never sees those that follow a rejected one.
        let earlier =
            |ty| ty < key.ty && item.owner.is_some_and(|owner| outstanding.additions.contains(&(owner, ty)));
        let is_awaited = || {
            self.channel(key.ty).open.get(&key.name).is_some_and(|open| open.owed)
                && self.channel(key.ty).acked_version.is_some()
        };
        let follows_listeners = || earlier(Listener) && !self.is_unused(key) && !is_awaited();
        // The first listeners cannot wait, because a proxy takes them as the whole set.
        let is_added = key.ty == Listener && self.channel(Listener).acked_version.is_some();
        ROUTING.contains(&key.ty)
            && (self.held(key).is_some() || is_added)
            && (earlier(Cluster) || follows_listeners())
    }

    /// Whether the proxy has a route table or an extension config that none of its present listeners uses.
    pub(super) fn is_unused(&self, key: &Key) -> bool {
        let mut users = [Listener, Extension].into_iter().flat_map(|ty| self.channel(ty).all_latest());
        self.has_some_version(key) && !users.any(|user| user.refers_to(key))
    }

    /// Whether traffic may be going to endpoints that the proxy got on an earlier stream. That is not so while the
    /// proxy has not asked for clusters or has not answered for their cluster: it is then waiting for these
    /// endpoints.
    fn may_be_in_use(&self, catalog: &Catalog, key: &Key) -> bool {
        let clusters = self.channel(Cluster);
        // If the proxy rejects a later response, it still warms the cluster of the superseded one, and withholds its
        // NACK meanwhile.
        let mut unanswered = (clusters.open.values())
            .filter_map(|open| Some(open.offer.as_ref()?.item.iter().chain(&open.maybe)))
            .flatten();
        let awaited = !self.startup.is_opening()
            && (clusters.subscription.is_none() || unanswered.any(|cluster| cluster.refers_to(key)));
        (self.startup.has_unknown_routing() || !self.drains.is_empty())
            && !awaited
            && !self.is_referred_to(catalog, key)
    }

    pub(super) fn wait_for_references(&self, catalog: &Catalog, item: &Item) -> Option<Wait> {
        let key = item.key();
        // The proxy arrived with some version of this table. Assume that it works, and do not replace it by one with
        // a missing cluster.
        if key.ty == Routes && self.held(key).is_none() && self.has_some_version(key) {
            let is_lacked = |it: &&Key| self.rejections.lacks(it) && self.available(catalog, it).is_none();
            if let Some(cluster) = item.references().iter().find(is_lacked) {
                return Some(Wait::Missing(cluster.clone()));
            }
        }
        if !key.ty.drains() {
            return self.wait_to_replace(catalog, item, self.held(key));
        }
        let mut working = self.working_versions(catalog, item);
        let cluster = working.iter().find_map(|working| self.uncheckable_cluster(catalog, item, working));
        cluster.map(Wait::Missing).or_else(|| self.wait_to_replace(catalog, item, working.pop().as_ref()))
    }

    /// What may be working on the proxy in place of `item`, the likeliest last. A stand-in is a version of unknown content.
    pub(super) fn working_versions(&self, catalog: &Catalog, item: &Item) -> Vec<Arc<Item>> {
        let Some(latest) = self.replaced_by(item) else {
            let own = self.may_replace_unknown(catalog, item).then(|| item.key());
            return self.renamed_unknown(catalog, item).into_iter().chain(own).map(Item::stand_in).collect();
        };
        // The proxy may yet reject the version that is on its way.
        let acked = self.held(latest.key()).filter(|acked| acked.digest != latest.digest);
        acked.into_iter().chain([latest]).cloned().collect()
    }

    /// The version that serves until `item` arrives. The proxy may have put an unanswered listener into effect.
    fn replaced_by<'a>(&'a self, item: &'a Item) -> Option<&'a Arc<Item>> {
        let key = item.key();
        let held = self.held(key);
        if key.ty != Listener {
            return held;
        }
        let sent = self
            .channel(Listener)
            .latest(&key.name)
            .filter(|sent| held.is_some() && sent.digest != item.digest);
        sent.or(held).or_else(|| self.displaced_by(item).find(|other| other.key() != key))
    }

    /// Whether the proxy may have a version of this listener that it has not ACKed on this stream.
    fn may_replace_unknown(&self, catalog: &Catalog, item: &Item) -> bool {
        let (key, listeners) = (item.key(), self.channel(Listener));
        let had_others = || {
            item.owner.and_then(|id| self.choices.chosen.get(&id)).is_some_and(|it| it.generation != 1)
                || catalog.claimants(&self.node.namespace, key).nth(1).is_some()
        };
        let has_other = || {
            listeners.is_foreign(&key.name)
                || listeners.possible(&key.name).any(|it| it.digest != item.digest)
        };
        // What an earlier stream sent is gone if the proxy has restarted.
        let may_have_any = self.startup.resumed || listeners.has_responded();
        key.ty == Listener
            && self.held(key).is_none()
            && ((may_have_any && has_other()) || (listeners.is_guessed && had_others()))
    }

    /// The earlier name of a renamed listener, if the proxy may have arrived with an unknown version under that name.
    pub(super) fn renamed_unknown<'a>(&self, catalog: &'a Catalog, listener: &Item) -> Option<&'a Key> {
        let channel = self.channel(Listener);
        let object =
            catalog.get(listener.owner?).filter(|_| self.startup.resumed && listener.key().ty == Listener)?;
        let entries = object.history.entries().iter().rev().skip(1).filter(|entry| entry.may_be_running());
        let earlier =
            entries.flat_map(|entry| &entry.revision.items).filter(|old| old.shares_address_with(listener));
        earlier.map(|old| old.key()).find(|old| {
            (channel.is_guessed || channel.is_foreign(&old.name)) && self.winner(catalog, old).is_none()
        })
    }

    /// `serving` is the version that works, if there is one.
    pub(super) fn wait_to_replace(
        &self,
        catalog: &Catalog,
        item: &Item,
        serving: Option<&Arc<Item>>,
    ) -> Option<Wait> {
        let ty = item.key().ty;
        let mut new = self
            .awaited(catalog, item)
            .filter(|target| !serving.is_some_and(|serving| serving.refers_to(target)));
        if ty == Cluster {
            // A cluster goes before its endpoints and secrets, and would fail every request without them.
            let is_missing =
                |key: &&Key| matches!(key.ty, Endpoints | Secret) && self.available(catalog, key).is_none();
            let missing = serving.and_then(|_| new.find(is_missing))?;
            return Some(if self.is_loading(catalog, missing) {
                Wait::Ack(missing.clone())
            } else {
                Wait::Missing(missing.clone())
            });
        }
        new.filter(|_| ROUTING.contains(&ty))
            .filter_map(|target| self.wait_for(catalog, target, serving, MAX_DEPTH))
            .max_by_key(|wait| matches!(wait, Wait::Missing(_)))
    }

    /// The outgoing listeners whose address `listener` takes over.
    fn displaced_by<'a>(&'a self, listener: &'a Item) -> impl Iterator<Item = &'a Arc<Item>> {
        let channel = self.channel(Listener);
        let is_new = listener.key().ty == Listener && channel.latest(&listener.key().name).is_none();
        let names =
            (is_new && (channel.has_responded() || self.startup.resumed)).then(|| channel.open.keys());
        names
            .into_iter()
            .flatten()
            .filter_map(|name| channel.latest(name))
            .filter(|held| held.shares_address_with(listener))
    }

    fn wait_for(
        &self,
        catalog: &Catalog,
        key: &Key,
        serving: Option<&Arc<Item>>,
        depth: usize,
    ) -> Option<Wait> {
        let Some(item) = self.available(catalog, key) else {
            if self.is_loading(catalog, key) {
                return serving.map(|_| Wait::Ack(key.clone()));
            }
            // A cluster that we do not have may be in the bootstrap.
            let is_missing = key.ty != Cluster || self.rejections.lacks(key);
            return (serving.is_some() && is_missing).then(|| Wait::Missing(key.clone()));
        };
        let ready = match key.ty {
            // A client that subscribes by name asks for a cluster only once it has a route to it. But an Envoy that
            // reconnects and asks for endpoints and no clusters has a cluster warming.
            Cluster if !self.is_subscribed(key) => {
                let warming = self.startup.resumed
                    && self.expects(Cluster)
                    && self.channel(Endpoints).subscription.is_some();
                return warming.then(|| Wait::Ack(key.clone()));
            }
            Cluster => self.channel(Cluster).has(item),
            Endpoints => {
                let starting = self.channel(Listener).acked_version.is_none();
                self.is_delivered(key) || (starting && !self.is_subscribed(key))
            }
            Secret => self.is_delivered(key) || !self.is_subscribed(key),
            // Route tables and extension configs are fetched after the listener, so normally only their clusters go
            // first. But if a draining listener keeps an old version, the new listener would start on that, so update
            // it first.
            _ => serving.is_none() || self.channel(key.ty).has(item) || !self.is_unused(key),
        };
        let mut further = self.awaited(catalog, item).filter(|_| depth > 0);
        further
            .find_map(|next| self.wait_for(catalog, next, serving, depth - 1))
            .or_else(|| (!ready).then(|| Wait::Ack(key.clone())))
    }

    /// Whether the proxy has some real version of this, and is not waiting for another.
    fn is_delivered(&self, key: &Key) -> bool {
        let owed = self.channel(key.ty).open.get(&key.name).is_some_and(|open| open.owed);
        !owed && self.held(key).is_some_and(|held| !held.stand_in)
    }

    /// Whether what the proxy holds under `key` has all that it needs from us.
    pub(super) fn is_in_effect(
        &self,
        catalog: &Catalog,
        key: &Key,
        with_clusters: bool,
        depth: usize,
    ) -> bool {
        let Some(held) = self.held(key).filter(|_| depth > 0) else { return true };
        self.awaited(catalog, held).all(|next| {
            (next.ty == Cluster && (!with_clusters || self.available(catalog, next).is_none()))
                || (self.is_delivered(next) && self.is_in_effect(catalog, next, with_clusters, depth - 1))
        })
    }

    /// Whether some resource that the proxy has, drains or is to get names this one.
    pub(super) fn is_in_use(&self, catalog: &Catalog, key: &Key, outstanding: &Outstanding) -> bool {
        outstanding.in_use.contains(key)
            || self.is_referred_to(catalog, key)
            || self.is_in_drain(catalog, &outstanding.in_drain, key)
    }

    /// Whether a resource that the proxy has may go now.
    pub(super) fn may_remove(&self, catalog: &Catalog, key: &Key, outstanding: &Outstanding) -> bool {
        let mut owners = self.channel(key.ty).possible(&key.name).filter_map(|item| item.owner);
        !(self.is_in_use(catalog, key, outstanding)
            || (key.ty == Cluster && outstanding.has_unknown_routing)
            || owners.any(|owner| {
                self.evaluation.incomplete.contains_key(&catalog.replacement_of(owner).unwrap_or(owner))
            }))
    }

    /// Whether the proxy may be running a version of this that we cannot give back once it is gone.
    pub(super) fn protects(&self, catalog: &Catalog, key: &Key) -> bool {
        self.startup.resumed && (catalog.incomplete.is_some() || self.winner(catalog, key).is_some())
    }
}
