//! Which earlier generation a proxy has, while it lacks the present one.

use std::sync::Arc;

use super::{Session, pending_removals::PendingRemoval};
use crate::{
    model::resource::{Key, ResourceType},
    rollout::ledger::ObjectId,
    sources::ads::{
        catalog::{Catalog, CatalogEntry},
        item::{Item, Revision},
    },
};

impl Session {
    /// The latest generation such that the proxy has each of the object's resources in that generation's version or a
    /// later one.
    pub(super) fn earlier_generation(
        &self,
        catalog: &Catalog,
        id: ObjectId,
        object: &CatalogEntry,
    ) -> Option<i64> {
        let (superseded, present) = (object.superseded.as_ref()?, object.valid()?);
        let is_chosen = self.choices.chosen.get(&id).is_some_and(|chosen| Arc::ptr_eq(chosen, present));
        if !is_chosen
            || self.evaluation.unknown_removals == Some(PendingRemoval::Pending)
            || self.expects_any()
        {
            return None;
        }
        let generation_of = |item: &Item| match item.owner {
            Some(owner) if owner != id => None,
            _ if present.contains(item) => Some(present.generation),
            _ => superseded.last_generation(item.key(), Some(item)),
        };
        let mut oldest = present.generation;
        for item in self.items_of(catalog, id, present)? {
            oldest = oldest.min(generation_of(item)?);
        }
        for key in present.items.iter().map(|item| item.key()).filter(|key| self.should_hold(catalog, key)) {
            if self.channel(key.ty).is_foreign(&key.name) {
                return None;
            }
            let has = match self.held(key) {
                Some(held) => generation_of(held),
                None => superseded.last_generation(key, None),
            };
            oldest = oldest.min(has?);
        }
        (oldest < present.generation).then_some(oldest)
    }

    /// Every version of the object's resources that the proxy may be running. `None` if an ACKed resource may not be
    /// in effect yet, and the version that serves meanwhile is unknown.
    fn items_of<'a>(
        &'a self,
        catalog: &Catalog,
        id: ObjectId,
        present: &'a Revision,
    ) -> Option<Vec<&'a Arc<Item>>> {
        let is_its = |item: &&Arc<Item>| {
            item.owner.is_some_and(|owner| owner == id || catalog.replacement_of(owner) == Some(id))
                || present.get(item.key()).is_some()
        };
        let in_drain = self.in_drain(catalog);
        let is_active = |key: &Key| {
            let held =
                [ResourceType::Listener, ResourceType::Extension].map(|ty| self.channel(ty).all_held());
            held.into_iter().flatten().chain(self.warming.all_replaced()).any(|user| user.refers_to(key))
        };
        let only_drains = |key: &Key| {
            present.get(key).is_none() && self.is_in_drain(catalog, &in_drain, key) && !is_active(key)
        };
        let is_its = |item: &&Arc<Item>| is_its(item) && !only_drains(item.key());
        let mut items = Vec::new();
        for channel in &self.channels {
            for (name, open) in &*channel.open {
                items.extend(channel.possible_with(name, Some(open)).filter(is_its));
            }
            for held in channel.all_held().filter(is_its).filter(|held| !held.references().is_empty()) {
                let has_references = self.awaited(catalog, held).all(|key| {
                    self.held(key).is_some_and(|held| !held.stand_in)
                        || (key.ty == ResourceType::Cluster && self.channel(key.ty).is_wildcard())
                });
                if self.warming.contains(held.key()) || !has_references {
                    items.push(self.warming.replaced(held.key())?);
                }
            }
        }
        Some(items)
    }
}
