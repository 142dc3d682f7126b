//! Make before break: what must reach the proxy before a resource may be sent or removed.

use std::sync::Arc;

use ahash::HashSet;

use super::{Session, Stage};
use crate::{
    ads::{
        catalog::Catalog,
        item::{Item, same},
    },
    ledger::ObjectId,
    resource::{
        Key,
        ResourceType::{self, Cluster, Endpoints, Extension, Listener, Routes},
    },
};

/// References are followed this far: listener, extension, extension, routes, cluster, cluster, endpoints.
pub(super) const MAX_DEPTH: usize = 6;
/// The types that send traffic to clusters.
const ROUTING: [ResourceType; 3] = [Listener, Extension, Routes];

/// Why a resource is not sent yet.
pub(super) enum Wait {
    /// For an ACK.
    Ack,
    /// For something that no object has. The version that works stays meanwhile.
    Missing(Key),
}

/// What is under way on the stream, worked out once for a whole response.
#[derive(Default)]
pub(super) struct Outstanding {
    /// The objects that have a resource of this type on its way.
    additions: HashSet<(ObjectId, ResourceType)>,
    /// What the versions that are on their way out still refer to.
    in_use: HashSet<Key>,
}

impl Session {
    pub(super) fn outstanding(&mut self, catalog: &Catalog) -> Outstanding {
        let mut outstanding = Outstanding::default();
        let mut routing_known = self.stage != Stage::Opening;
        for ty in [Cluster, Listener, Extension, Routes] {
            let channel = self.channel(ty);
            routing_known &= ty == Cluster || channel.declared.is_none();
            for key in self.open_keys(ty) {
                let wanted = self.wanted(catalog, &key);
                if let Some(item) = wanted.filter(|item| !channel.has(item)) {
                    outstanding.additions.extend(item.owner.map(|owner| (owner, ty)));
                    routing_known &= ty == Cluster;
                }
                // What it refused, with no version to go back to, would hold on to its clusters for ever.
                let refused = wanted.is_none() && self.winner(catalog, &key).is_some();
                if !refused && (ty != Cluster || wanted.is_some()) {
                    let leaving = channel.possible(&key.name).filter(|item| !same(Some(item), wanted));
                    outstanding.in_use.extend(leaving.flat_map(|item| item.references()).cloned());
                }
            }
        }
        outstanding.in_use.extend(self.replaced.values().flat_map(|item| item.references()).cloned());
        self.caught_up |= routing_known;
        outstanding
    }

    /// What stays in use until somebody edits something: all that is named by the versions which go on
    /// serving because their successors lack something, because nothing has replaced them, or because their
    /// removal waits for an object that is held up.
    pub(super) fn in_use_for_good(&self, catalog: &Catalog) -> HashSet<&Key> {
        let stays = |held: &&Arc<Item>| match self.wanted(catalog, held.key()) {
            Some(wanted) => matches!(self.wait_for_references(catalog, wanted), Some(Wait::Missing(_))),
            None => self.is_referred_to(catalog, held.key()),
        };
        let lacks = |key: &Key| key.ty != Cluster && self.wanted(catalog, key).is_none();
        let open = ROUTING
            .into_iter()
            .flat_map(|ty| self.open_keys(ty))
            .filter_map(|key| self.held(&key))
            .filter(stays);
        let replaced = self
            .replaced
            .values()
            .filter(|old| self.held(old.key()).is_some_and(|new| new.references().iter().any(lacks)));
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
        item.owner
            .is_some_and(|owner| self.incomplete.get(&catalog.heir_of(owner).unwrap_or(owner)) == Some(&true))
    }

    /// Whether the proxy may be sending traffic to any cluster at all, for all that we know.
    fn has_unknown_routing(&self) -> bool {
        self.resumed && !self.caught_up
    }

    /// Whether its routing stays unknown, and so all its clusters stay, until somebody edits something.
    pub(super) fn is_routing_stalled(&self, catalog: &Catalog) -> bool {
        let wanted = ROUTING.into_iter().flat_map(|ty| self.open_keys(ty));
        self.has_unknown_routing()
            && wanted
                .filter_map(|key| self.wanted(catalog, &key))
                .any(|item| matches!(self.wait_for_references(catalog, item), Some(Wait::Missing(_))))
    }

    /// Whether to keep `item` back for now.
    pub(super) fn must_wait(&self, catalog: &Catalog, item: &Arc<Item>, outstanding: &Outstanding) -> bool {
        let key = item.key();
        if item.stand_in {
            let foreign = self.channel(key.ty).open.get(&key.name).is_some_and(|open| open.foreign);
            return foreign && (self.protects(catalog, key) || self.may_be_in_use(catalog, key));
        }
        if self.wait_for_references(catalog, item).is_some() {
            return true;
        }
        // An object's changes go in order, so that those after a refused one are never seen.
        let earlier =
            |ty| ty < key.ty && item.owner.is_some_and(|owner| outstanding.additions.contains(&(owner, ty)));
        ROUTING.contains(&key.ty) && self.held(key).is_some() && (earlier(Cluster) || earlier(Listener))
    }

    /// Whether traffic may be going to endpoints that the proxy has from an earlier stream. While it
    /// asks for no clusters, or does not answer for theirs, it is rather waiting for them.
    fn may_be_in_use(&self, catalog: &Catalog, key: &Key) -> bool {
        let clusters = self.channel(Cluster);
        // If it refuses a later response, it still warms the overtaken one, and keeps back its NACK meanwhile.
        let mut unanswered = (clusters.open.values())
            .filter_map(|open| Some(open.offer.as_ref()?.item.iter().chain(&open.maybe)))
            .flatten();
        let awaited = self.stage != Stage::Opening
            && (clusters.subscription.is_none() || unanswered.any(|cluster| cluster.refers_to(key)));
        self.has_unknown_routing() && !awaited && !self.is_referred_to(catalog, key)
    }

    pub(super) fn wait_for_references(&self, catalog: &Catalog, item: &Item) -> Option<Wait> {
        let key = item.key();
        if !ROUTING.contains(&key.ty) {
            return None;
        }
        let serving = self.held(key).or_else(|| self.displaced_by(item).next());
        let new = item
            .references()
            .iter()
            .filter(|target| !serving.is_some_and(|serving| serving.refers_to(target)));
        new.filter_map(|target| self.wait_for(catalog, target, serving.is_some(), MAX_DEPTH))
            .max_by_key(|wait| matches!(wait, Wait::Missing(_)))
    }

    /// The listeners on their way out whose address `listener` takes.
    fn displaced_by<'a>(&'a self, listener: &'a Item) -> impl Iterator<Item = &'a Arc<Item>> {
        let channel = self.channel(Listener);
        let names =
            (listener.key().ty == Listener && channel.acked_version.is_some()).then(|| channel.open.keys());
        names
            .into_iter()
            .flatten()
            .filter_map(|name| channel.held(name))
            .filter(|held| held.shares_address_with(listener))
    }

    fn wait_for(&self, catalog: &Catalog, key: &Key, replaces: bool, depth: usize) -> Option<Wait> {
        let Some(item) = self.wanted(catalog, key) else {
            // A cluster that we do not have may be in the bootstrap.
            return (replaces && key.ty != Cluster).then(|| Wait::Missing(key.clone()));
        };
        let ready = match key.ty {
            // A by-name client asks for a cluster only once it has the route to it. But an Envoy that
            // comes back asking for endpoints and no clusters has one warming.
            Cluster if !self.is_subscribed(key) => {
                let warming =
                    self.resumed && self.expects(Cluster) && self.channel(Endpoints).subscription.is_some();
                return warming.then_some(Wait::Ack);
            }
            Cluster => self.channel(Cluster).has(item),
            Endpoints => {
                let starting = self.channel(Listener).acked_version.is_none();
                self.is_delivered(key) || (starting && !self.is_subscribed(key))
            }
            // These are fetched after the resource that names them, so only their clusters come first.
            _ => true,
        };
        let mut further = item.references().iter().filter(|_| depth > 0);
        further
            .find_map(|next| self.wait_for(catalog, next, replaces, depth - 1))
            .or((!ready).then_some(Wait::Ack))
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
        let references = self.held(key).filter(|_| depth > 0).map_or(&[][..], |held| held.references());
        references.iter().all(|next| {
            (next.ty == Cluster && (!with_clusters || self.wanted(catalog, next).is_none()))
                || (self.is_delivered(next) && self.is_in_effect(catalog, next, with_clusters, depth - 1))
        })
    }

    /// Whether a resource that the proxy has may go now.
    pub(super) fn may_remove(&self, catalog: &Catalog, key: &Key, outstanding: &Outstanding) -> bool {
        let mut owners = self.channel(key.ty).possible(&key.name).filter_map(|item| item.owner);
        !(outstanding.in_use.contains(key)
            || (key.ty == Cluster && self.has_unknown_routing())
            || owners.any(|owner| self.incomplete.contains_key(&catalog.heir_of(owner).unwrap_or(owner))))
    }

    /// Whether the proxy may be running a version of this that we cannot give back once it is gone.
    pub(super) fn protects(&self, catalog: &Catalog, key: &Key) -> bool {
        self.resumed && (catalog.incomplete.is_some() || self.winner(catalog, key).is_some())
    }
}
