//! What this proxy should have: which generation of each object, and whose version of each name.

use std::{mem, sync::Arc, time::Instant};

use kube::core::SelectorExt;

use super::{Commons, Session};
use crate::{
    ads::{
        catalog::Catalog,
        channel::Open,
        item::{Item, Revision, same},
    },
    ledger::ObjectId,
    resource::{Key, ResourceType},
};

/// Why an object is kept at its last good generation for this proxy.
#[derive(Clone, Hash)]
pub(super) struct Hold {
    /// The generation that is being kept from the proxy.
    pub(super) generation: Option<i64>,
    pub(super) cause: Cause,
    /// Content that is not sent even if the last good generation has it too.
    pub(super) refused: Vec<Arc<Item>>,
}

#[derive(Clone, Hash)]
pub(super) enum Cause {
    /// It was in a refused response of this type with others, and waits for its turn alone.
    Suspect {
        ty: ResourceType,
        error: Arc<str>,
        /// Set when its turns keep settling nothing, which could otherwise go on without a pause.
        retry_at: Option<Instant>,
    },
    Rejected {
        error: Arc<str>,
        attempts: u32,
        /// `None` while it is being tried again. It stays rejected until that succeeds.
        retry_at: Option<Instant>,
    },
}

impl Hold {
    pub(super) fn retry_at(&self) -> Option<Instant> {
        match self.cause {
            Cause::Rejected { retry_at, .. } | Cause::Suspect { retry_at, .. } => retry_at,
        }
    }

    pub(super) fn is_retrying(&self) -> bool {
        matches!(self.cause, Cause::Rejected { retry_at: None, .. })
    }
}

/// An object that is kept at its last good generation because it needs what a hold keeps back.
#[derive(Clone, Hash)]
pub(super) struct Behind {
    pub(super) needs: Key,
    pub(super) held: ObjectId,
}

impl Session {
    /// Takes in changes to these objects in the catalog, which have `size` resources in all.
    pub(in crate::ads) fn reconsider(
        &mut self,
        catalog: &Catalog,
        commons: &mut Commons,
        objects: &[ObjectId],
        size: usize,
    ) {
        self.step((catalog, commons), size, ("reconsider", objects), |session| {
            session.take_in(catalog, objects);
        });
        self.chosen.share(&mut commons.chosen);
    }

    fn take_in(&mut self, catalog: &Catalog, objects: &[ObjectId]) {
        let mut lifted = Vec::new();
        for id in objects {
            let serving =
                catalog.get(*id).and_then(|object| object.serving()).map(|revision| revision.generation);
            if self.holds.get(id).is_some_and(|hold| hold.generation != serving) {
                self.turns.remove(id);
                lifted.extend(self.holds.remove(id).into_iter().flat_map(|hold| hold.refused));
                self.forget_refusals();
            }
        }
        let changed = self.choose(catalog, objects.to_vec(), lifted);
        // A refusal may have been about something that the resource names, or a port that was taken.
        let depends =
            |item: &Item| changed.iter().any(|c| item.refers_to(c.key()) || item.shares_address_with(c));
        let due = (self.holds.iter())
            .filter(|(id, hold)| !objects.contains(id) && hold.refused.iter().any(|item| depends(item)))
            .map(|(id, _)| *id)
            .collect();
        self.retry(catalog, due);
    }

    /// Picks these objects' generations afresh, and returns the items that came or went.
    /// `also` are items whose hold has changed.
    pub(super) fn choose(
        &mut self,
        catalog: &Catalog,
        mut objects: Vec<ObjectId>,
        also: Vec<Arc<Item>>,
    ) -> Vec<Arc<Item>> {
        let mut changed = also;
        let mut changed_by_holds = Vec::new();
        let was_behind: Vec<_> =
            mem::take(&mut self.behind).into_keys().filter(|id| !objects.contains(id)).collect();
        for &id in &objects {
            self.pick(catalog, id, &mut changed);
        }
        for id in was_behind {
            self.pick(catalog, id, &mut changed_by_holds);
        }
        objects = self.holds.iter().filter(|(_, hold)| !hold.is_retrying()).map(|(id, _)| *id).collect();
        while let Some(kept) = objects.pop() {
            let held = self.behind.get(&kept).map_or(kept, |behind| behind.held);
            for (id, needs) in self.dependants(catalog, kept) {
                if !self.is_kept_back(id) {
                    self.behind.insert(id, Behind { needs, held });
                    self.pick(catalog, id, &mut changed_by_holds);
                    objects.push(id);
                }
            }
        }
        for item in changed.iter().chain(&changed_by_holds) {
            self.refresh(catalog, item.key());
            self.touch_around(catalog, item.key());
            for endpoints in item.references().iter().filter(|key| key.ty == ResourceType::Endpoints) {
                self.refresh(catalog, endpoints);
            }
            self.touch_reachable(catalog, item);
        }
        changed
    }

    fn pick(&mut self, catalog: &Catalog, id: ObjectId, changed: &mut Vec<Arc<Item>>) {
        let before = self.replace_choice(catalog, id);
        let (before, next) = (before.as_deref(), self.chosen.get(&id).map(Arc::as_ref));
        changed.extend(before.into_iter().flat_map(|before| before.beyond(next)).cloned());
        changed.extend(next.into_iter().flat_map(|next| next.beyond(before)).cloned());
    }

    /// Returns the generation that was chosen before.
    pub(super) fn replace_choice(&mut self, catalog: &Catalog, id: ObjectId) -> Option<Arc<Revision>> {
        let next = catalog
            .get(id)
            .and_then(
                |object| if self.is_kept_back(id) { object.fallback(self.resumed) } else { object.serving() },
            )
            .filter(|revision| self.is_selected_by(revision));
        self.touched.insert(id);
        self.chosen.set(&id, next.cloned())
    }

    /// The objects that newly name something which `kept` would supply if it were not kept back.
    fn dependants(&self, catalog: &Catalog, kept: ObjectId) -> Vec<(ObjectId, Key)> {
        let Some(serving) = catalog.get(kept).and_then(|object| object.serving()) else { return Vec::new() };
        let withheld =
            serving.items.iter().map(|item| item.key()).filter(|key| self.wanted(catalog, key).is_none());
        let mut found = Vec::new();
        for key in withheld.filter(|_| self.is_selected_by(serving)) {
            for (id, referrer) in catalog.referrers(&self.node.namespace, key) {
                let refers = |revision: Option<&Arc<Revision>>| {
                    revision
                        .and_then(|revision| revision.get(referrer))
                        .is_some_and(|item| item.refers_to(key))
                };
                // A cluster is better off with no endpoints than absent, and says so by itself.
                if key.ty != ResourceType::Endpoints
                    && refers(self.chosen.get(id))
                    && !refers(catalog.get(*id).and_then(|object| object.fallback(self.resumed)))
                {
                    found.push((*id, key.clone()));
                }
            }
        }
        found
    }

    pub(super) fn is_selected_by(&self, revision: &Revision) -> bool {
        revision.selector.matches(&self.node.labels)
    }

    pub(super) fn is_kept_back(&self, id: ObjectId) -> bool {
        self.holds.get(&id).is_some_and(|hold| !hold.is_retrying()) || self.behind.contains_key(&id)
    }

    /// The version of the object that wins this name.
    pub(super) fn winner(&self, catalog: &Catalog, key: &Key) -> Option<&Arc<Item>> {
        catalog.claimants(&self.node.namespace, key).find_map(|id| self.chosen.get(&id)?.get(key))
    }

    pub(super) fn is_withheld(&self, item: &Item) -> bool {
        let hold = item.owner.and_then(|owner| self.holds.get(&owner)).filter(|hold| !hold.is_retrying());
        hold.is_some_and(|hold| {
            hold.refused.iter().any(|refused| refused.key() == item.key() && refused.digest == item.digest)
        })
    }

    /// What the proxy should have under this name.
    pub(super) fn wanted(&self, catalog: &Catalog, key: &Key) -> Option<&Arc<Item>> {
        let winner = self.winner(catalog, key)?;
        if self.is_withheld(winner) { self.held(key).filter(|held| !held.stand_in) } else { Some(winner) }
    }

    /// What to send under this name: what is wanted, or an empty resource where Envoy would
    /// otherwise wait.
    pub(super) fn target(&self, catalog: &Catalog, key: &Key) -> Option<Arc<Item>> {
        if let Some(wanted) = self.wanted(catalog, key) {
            return Some(wanted.clone());
        }
        if self.channel(key.ty).can_remove(&key.name) {
            return None;
        }
        match (key.ty, self.held(key)) {
            (ResourceType::Runtime, _) | (ResourceType::Endpoints, None) => Some(Item::stand_in(key, None)),
            // Endpoints that go with their cluster stay as they are until it has gone.
            (ResourceType::Endpoints, Some(held)) => {
                (held.stand_in || self.is_referred_to(catalog, key)).then(|| Item::stand_in(key, held.owner))
            }
            _ => None,
        }
    }

    /// The wanted resources that name this one.
    pub(super) fn wanted_referrers<'a>(
        &'a self,
        catalog: &'a Catalog,
        key: &'a Key,
    ) -> impl Iterator<Item = &'a Arc<Item>> {
        let referrers = catalog.referrers(&self.node.namespace, key);
        referrers
            .filter_map(|(_, referrer)| self.wanted(catalog, referrer))
            .filter(|item| item.refers_to(key))
    }

    pub(super) fn is_referred_to(&self, catalog: &Catalog, key: &Key) -> bool {
        self.wanted_referrers(catalog, key).next().is_some()
    }

    /// Opens or closes the name, according to whether the proxy has what it should.
    pub(super) fn refresh(&mut self, catalog: &Catalog, key: &Key) {
        if !self.is_subscribed(key) {
            return;
        }
        let target = self.target(catalog, key);
        self.touched.extend(target.as_ref().and_then(|item| item.owner));
        let channel = self.channel_mut(key.ty);
        let lingers = target.as_ref().is_some_and(|item| item.stand_in && item.owner.is_some());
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
