//! What the proxy may have that it should drop, and whose that is.

use std::{cell::LazyCell, collections::BTreeMap};

use super::Session;
use crate::{
    ads::{
        catalog::{Catalog, Latest, Object},
        channel::Open,
    },
    ledger::{ObjectId, Standing},
    resource::{Key, ResourceType},
    text,
};

/// The objects of which the proxy may have something that it should drop, each with the resource
/// that it cannot drop, if there is one.
pub(super) type Leftovers = BTreeMap<ObjectId, Option<Key>>;

impl Session {
    /// Whether what the proxy brought from an earlier stream could be from an earlier generation.
    pub(super) fn may_have_brought(&self, id: ObjectId, object: &Object, counts: bool) -> bool {
        if object.has_converged() {
            // One standing rejection should not turn every object that had converged to False.
            return counts && self.pending_unknown_removal() == Standing::Pending;
        }
        // An earlier generation may have selected it, even one of which there is no record.
        let was_edited = object.generation > 1 && matches!(object.latest, Latest::Valid(_));
        counts
            || was_edited
            || object.good().is_some_and(|good| self.is_selected_by(good) && !self.chosen.contains_key(&id))
    }

    /// A removal waits for every type before it.
    pub(super) fn pending_removal(&self) -> Standing {
        self.channels
            .iter()
            .find_map(|channel| channel.stuck.clone())
            .map_or(Standing::Pending, Standing::Blocked)
    }

    pub(super) fn pending_unknown_removal(&self) -> Standing {
        let Some(key) = &self.stranded else { return self.pending_removal() };
        let proxy = text::line(&self.node.name, 200);
        let cause = format!(
            "{proxy} came with {key}, which may be from an earlier generation, and keeps it while another object is held up."
        );
        Standing::Blocked(cause.into())
    }

    pub(super) fn find_stranded(&self, catalog: &Catalog) -> Option<Key> {
        let stays = self.stays_for_good(catalog);
        let open = ResourceType::ALL.into_iter().flat_map(|ty| self.open_keys(ty));
        open.filter(|key| self.is_unknown_leftover(catalog, key, &self.channel(key.ty).open[&key.name])).find(
            |key| {
                stays(key)
                    || self.channel(key.ty).possible(&key.name).any(|item| self.is_held_up(catalog, item))
            },
        )
    }

    /// Says of a resource whether the proxy needs it until somebody edits something.
    fn stays_for_good(&self, catalog: &Catalog) -> impl Fn(&Key) -> bool {
        let in_use = LazyCell::new(move || self.in_use_for_good(catalog));
        let is_stalled = LazyCell::new(move || self.is_routing_stalled(catalog));
        move |key| in_use.contains(key) || (key.ty == ResourceType::Cluster && *is_stalled)
    }

    fn is_unknown_leftover(&self, catalog: &Catalog, key: &Key, open: &Open) -> bool {
        open.foreign && self.channel(key.ty).can_remove(&key.name) && !self.protects(catalog, key)
    }

    /// Also says whether the proxy may have leftovers whose owner we cannot tell.
    pub(super) fn leftovers(&self, catalog: &Catalog) -> (Leftovers, bool) {
        let mut leftovers = Leftovers::default();
        let stays = self.stays_for_good(catalog);
        let mut unsure = (self.resumed || self.was_interrupted) && self.expects_any();
        for channel in &self.channels {
            unsure |= channel.declared.is_some();
            for (name, open) in &*channel.open {
                // Names that are no object's can be many, and every evaluation passes them.
                let mut owners =
                    channel.possible_with(name, Some(open)).filter_map(|item| item.owner).peekable();
                if owners.peek().is_none() && (unsure || !open.foreign) {
                    continue;
                }
                let key = Key::new(channel.ty, name.clone());
                let wanted = self.wanted(catalog, &key);
                unsure |= self.is_unknown_leftover(catalog, &key, open);
                for owner in owners {
                    if wanted.and_then(|wanted| wanted.owner) != Some(owner) {
                        let pinned = wanted.is_none()
                            && (stays(&key)
                                || (!channel.can_remove(name) && self.is_referred_to(catalog, &key)));
                        for id in [owner].into_iter().chain(catalog.heir_of(owner)) {
                            let cause = leftovers.entry(id).or_default();
                            *cause = cause.take().or_else(|| pinned.then(|| key.clone()));
                        }
                    }
                }
            }
        }
        (leftovers, unsure)
    }
}
