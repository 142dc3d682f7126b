//! Which version of each resource this proxy should have. That includes dropped resources that others still refer to.

use std::{mem, sync::Arc};

use super::{Session, SessionCache, order::MAX_DEPTH, rejections::Behind};
use crate::{
    model::resource::{Key, ResourceType},
    rollout::ledger::ObjectId,
    sources::ads::{
        catalog::{Catalog, CatalogEntry},
        channel::Open,
        item::{Item, Revision, same},
    },
};

impl Session {
    /// Takes in changes to these objects in the catalog, which have `size` resources in all.
    pub(in crate::sources::ads) fn reconsider(
        &mut self,
        catalog: &Catalog,
        cache: &mut SessionCache,
        objects: &[ObjectId],
        size: usize,
    ) {
        // The ledger starts these objects afresh.
        self.evaluation.forget_reports();
        self.step((catalog, cache), size, ("reconsider", objects), |session| {
            session.apply_changes(catalog, objects);
        });
        self.choices.chosen.share(&mut cache.chosen);
    }

    pub(super) fn apply_changes(&mut self, catalog: &Catalog, objects: &[ObjectId]) {
        let mut lifted = Vec::new();
        for id in objects {
            self.renew_offer(catalog, *id);
            let offered = self.offered(catalog, *id).map(|revision| revision.identity());
            if self.rejections.holds.get(id).is_some_and(|hold| hold.generation != offered) {
                self.rejections.turns.remove(id);
                lifted.extend(self.rejections.holds.remove(id).into_iter().flat_map(|hold| hold.refused));
                self.forget_refusals();
            }
        }
        let changed = self.choose(catalog, objects.to_vec(), lifted);
        // The NACK may have been caused by a resource that the rejected one refers to, or by a port that was in use.
        let depends =
            |item: &Item| changed.iter().any(|c| item.refers_to(c.key()) || item.shares_address_with(c));
        let due = (self.rejections.holds.iter())
            .filter(|(id, hold)| !objects.contains(id) && hold.refused.iter().any(|item| depends(item)))
            .map(|(id, _)| *id)
            .collect();
        self.retry(catalog, due);
    }

    /// Chooses these objects' generations again, and returns the items that were added or dropped. `also` are items
    /// that have just been withheld or released.
    pub(super) fn choose(
        &mut self,
        catalog: &Catalog,
        mut objects: Vec<ObjectId>,
        also: Vec<Arc<Item>>,
    ) -> Vec<Arc<Item>> {
        let mut changed = also;
        let mut changed_by_holds = Vec::new();
        let was_behind: Vec<_> =
            mem::take(&mut self.rejections.behind).into_keys().filter(|id| !objects.contains(id)).collect();
        for &id in &objects {
            self.pick(catalog, id, &mut changed);
        }
        for id in was_behind {
            self.pick(catalog, id, &mut changed_by_holds);
        }
        objects =
            self.rejections.holds.iter().filter(|(_, hold)| !hold.is_retrying()).map(|(id, _)| *id).collect();
        while let Some(kept) = objects.pop() {
            let held = self.rejections.behind.get(&kept).map_or(kept, |behind| behind.held);
            for (id, needs) in self.dependants(catalog, kept) {
                if !self.rejections.keeps_back(id) {
                    self.rejections.behind.insert(id, Behind { needs, held });
                    self.pick(catalog, id, &mut changed_by_holds);
                    objects.push(id);
                }
            }
        }
        for item in changed.iter().chain(&changed_by_holds) {
            self.refresh(catalog, item.key());
            self.mark_related_dirty(catalog, item.key());
            for endpoints in item.fetched().filter(|key| key.ty == ResourceType::Endpoints) {
                self.refresh(catalog, endpoints);
            }
            self.refresh_retained(catalog, item, MAX_DEPTH);
            self.mark_reachable_dirty(catalog, item);
        }
        self.renew_guesses(catalog);
        changed
    }

    fn pick(&mut self, catalog: &Catalog, id: ObjectId, changed: &mut Vec<Arc<Item>>) {
        let before = self.replace_choice(catalog, id);
        let (before, next) = (before.as_deref(), self.choices.chosen.get(&id).map(Arc::as_ref));
        changed.extend(before.into_iter().flat_map(|before| before.beyond(next)).cloned());
        changed.extend(next.into_iter().flat_map(|next| next.beyond(before)).cloned());
    }

    /// The objects that newly refer to a resource which `kept` would supply if it were not held back.
    fn dependants(&self, catalog: &Catalog, kept: ObjectId) -> Vec<(ObjectId, Key)> {
        let Some(serving) = self.offered(catalog, kept) else { return Vec::new() };
        let withheld =
            serving.items.iter().map(|item| item.key()).filter(|key| self.available(catalog, key).is_none());
        let mut found = Vec::new();
        for key in withheld.filter(|_| self.is_selected_by(serving)) {
            for (id, referrer) in catalog.referrers(&self.node.namespace, key) {
                let refers = |revision: Option<&Arc<Revision>>| {
                    revision
                        .and_then(|revision| revision.get(referrer))
                        .is_some_and(|item| item.refers_to(key))
                };
                // A cluster with no endpoints is better than no cluster, and its own ACK state reports what is
                // missing.
                if key.ty != ResourceType::Endpoints
                    && refers(self.choices.chosen.get(id))
                    && !refers(self.fallback(catalog, *id))
                {
                    found.push((*id, key.clone()));
                }
            }
        }
        found
    }

    /// The version of the object that wins this name: one of the root namespace, else the first to have it.
    pub(super) fn winner(&self, catalog: &Catalog, key: &Key) -> Option<&Arc<Item>> {
        let claims = catalog.claimants(&self.node.namespace, key).filter_map(|id| {
            let chosen = self.choices.chosen.get(&id)?;
            Some((id, chosen, chosen.get(key)?))
        });
        let rank = |(id, chosen, item): (ObjectId, &Arc<Revision>, &Arc<Item>)| {
            (!catalog.is_root(id), chosen.claimed_since(item, &self.node.labels))
        };
        claims.reduce(|best, next| if rank(next) < rank(best) { next } else { best }).map(|(.., item)| item)
    }

    /// What the proxy should have under this name.
    pub(super) fn wanted<'a>(&'a self, catalog: &'a Catalog, key: &Key) -> Option<&'a Arc<Item>> {
        let winner = self.resolve(catalog, self.winner(catalog, key)?)?;
        if self.rejections.withholds(winner) {
            self.held(key).filter(|held| !held.stand_in)
        } else {
            Some(winner)
        }
    }

    /// The wanted version. Failing that, a version that its object has dropped, for as long as another resource
    /// refers to it.
    pub(super) fn available<'a>(&'a self, catalog: &'a Catalog, key: &Key) -> Option<&'a Arc<Item>> {
        self.available_within(catalog, key, MAX_DEPTH)
    }

    fn available_within<'a>(
        &'a self,
        catalog: &'a Catalog,
        key: &Key,
        depth: usize,
    ) -> Option<&'a Arc<Item>> {
        self.wanted(catalog, key).or_else(|| {
            let depth = depth.checked_sub(1).filter(|_| key.ty.can_be_named())?;
            let held = self.latest_version(key);
            let held = held.map(|held| Self::renewed(catalog, held).unwrap_or(held));
            let item = held.or_else(|| self.dropped_version(catalog, key))?;
            let needs_it = |(_, referrer): &(ObjectId, Key)| {
                self.available_within(catalog, referrer, depth).is_some_and(|it| it.refers_to(key))
            };
            catalog.referrers(&self.node.namespace, key).any(needs_it).then_some(item)
        })
    }

    /// What the proxy may have or is getting under this name, even from a response that it rejected for another's sake.
    fn latest_version(&self, key: &Key) -> Option<&Arc<Item>> {
        let channel = self.channel(key.ty);
        let applied = || {
            let open = channel.open.get(&key.name)?;
            let maybe = open.maybe.last().filter(|_| key.ty == ResourceType::Cluster);
            open.applied.as_ref().or(maybe).filter(|it| !self.rejections.withholds(it))
        };
        channel.latest(&key.name).filter(|held| !held.stand_in).or_else(applied)
    }

    /// The last version from a generation before the one that the proxy should have.
    fn dropped_version<'a>(&self, catalog: &'a Catalog, key: &Key) -> Option<&'a Arc<Item>> {
        // Once a deleted object's replacement has converged, that has had the last word on the name.
        let is_outdated = |id| {
            catalog.replacement_of(id).and_then(|it| catalog.get(it)).is_some_and(CatalogEntry::has_converged)
        };
        let versions =
            catalog.claimants(&self.node.namespace, key).filter(|id| !is_outdated(*id)).filter_map(|id| {
                let (chosen, offered) = (self.choices.chosen.get(&id), self.offered(catalog, id));
                // The proxy may have taken it from a generation that it never answered for.
                let present =
                    if self.has_some_version(key) { offered.or(chosen) } else { chosen.or(offered) };
                let earlier = catalog.get(id)?.history.before(present).iter().rev();
                let mut earlier =
                    earlier.filter(|entry| entry.may_be_running() && self.is_selected_by(&entry.revision));
                let written = earlier.find_map(|entry| entry.revision.get(key))?;
                self.resolve(catalog, written).filter(|item| !self.rejections.withholds(item))
            });
        // Prefer the version of a current object to that of a deleted one which has been replaced.
        versions.min_by_key(|item| item.owner.and_then(|owner| catalog.replacement_of(owner)).is_some())
    }

    /// What to send under this name: what is available, or an empty resource where Envoy would
    /// otherwise wait.
    pub(super) fn target(&self, catalog: &Catalog, key: &Key) -> Option<Arc<Item>> {
        if let Some(available) = self.available(catalog, key) {
            return Some(available.clone());
        }
        if self.channel(key.ty).can_remove(&key.name) {
            return None;
        }
        // A listener that was sent waits for its table, even if an edit has dropped both since.
        if let Some(table) = self.checked_tables.get(key) {
            return Some(table.clone());
        }
        // Endpoints that are dropped along with their cluster stay until the cluster is gone.
        if let Some(renewed) = self.held(key).and_then(|held| Self::renewed(catalog, held)) {
            return Some(renewed.clone()).filter(|it| !self.rejections.withholds(it));
        }
        let waits = match key.ty {
            ResourceType::Runtime => true,
            ResourceType::Endpoints => {
                self.held(key).is_none_or(|held| held.stand_in) && !self.is_loading(catalog, key)
            }
            _ => false,
        };
        waits.then(|| Item::stand_in(key))
    }

    /// Refreshes the dropped resources that `item` refers to, because those stay only while something refers to them.
    pub(super) fn refresh_retained(&mut self, catalog: &Catalog, item: &Item, depth: usize) {
        for key in item.references().iter().filter(|_| depth > 0) {
            let held = self.latest_version(key);
            let retained = self
                .wanted(catalog, key)
                .is_none()
                .then(|| held.or_else(|| self.dropped_version(catalog, key)));
            if let Some(retained) = retained.flatten().cloned() {
                self.refresh(catalog, key);
                self.mark_related_dirty(catalog, key);
                self.refresh_retained(catalog, &retained, depth - 1);
            }
        }
    }

    /// The available resources that name this one.
    pub(super) fn wanted_referrers<'a>(
        &'a self,
        catalog: &'a Catalog,
        key: &'a Key,
    ) -> impl Iterator<Item = &'a Arc<Item>> {
        let referrers = catalog.referrers(&self.node.namespace, key);
        referrers
            .filter_map(|(_, referrer)| self.available(catalog, referrer))
            .filter(|item| item.refers_to(key))
    }

    pub(super) fn is_referred_to(&self, catalog: &Catalog, key: &Key) -> bool {
        self.wanted_referrers(catalog, key).next().is_some()
    }

    /// Marks the name as open or settled, according to whether the proxy has the version that it should.
    pub(super) fn refresh(&mut self, catalog: &Catalog, key: &Key) {
        if !self.is_subscribed(key) {
            return;
        }
        let target = self.target(catalog, key);
        self.evaluation.dirty.extend(target.as_ref().and_then(|item| item.owner));
        // A dropped resource stays open, so that its object is known to have a pending removal.
        let lingers =
            target.as_ref().is_some_and(|item| !item.stand_in) && self.wanted(catalog, key).is_none();
        let channel = self.channel_mut(key.ty);
        let clear = channel.open.get(&key.name).is_none_or(Open::is_clear);
        if clear && same(target.as_ref(), channel.held(&key.name)) {
            // The bytes are the same, but they may have a new owner.
            channel.set_held(&key.name, target);
            if !lingers {
                channel.open.remove(&key.name);
                return;
            }
        }
        channel.open(&key.name);
    }
}
