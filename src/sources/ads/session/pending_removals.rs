//! The resources that the proxy may have and should drop, and which objects they belong to.

use std::{cell::LazyCell, collections::BTreeMap};

use super::Session;
use crate::{
    model::{
        resource::{Key, ResourceType},
        text,
    },
    rollout::ledger::{AckState, ObjectId},
    sources::ads::{
        catalog::{Catalog, CatalogEntry, Latest},
        channel::Open,
    },
};

/// Why a proxy still has something that it should drop, from the least serious.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum PendingRemoval {
    /// Only a draining listener may use it.
    Draining,
    Pending,
    /// This resource stays until somebody edits something.
    Pinned(Key),
}

/// The objects of which the proxy may have something that it should drop.
pub(super) type PendingRemovals = BTreeMap<ObjectId, PendingRemoval>;

impl Session {
    /// Whether unknown resources that the proxy arrived with could be from an earlier generation of this object.
    pub(super) fn may_own_unknown_resources(
        &self,
        id: ObjectId,
        object: &CatalogEntry,
        counts: bool,
    ) -> bool {
        if object.has_converged() {
            // One standing rejection should not turn every object that had converged to False.
            return counts && self.pending_unknown_removal() == AckState::Pending;
        }
        // An earlier generation may have selected it, even one of which there is no record.
        let was_edited = object.generation > 1 && matches!(object.latest, Latest::Valid);
        counts
            || was_edited
            || (object.past_unknown && matches!(object.latest, Latest::Deleted))
            || (!self.choices.chosen.contains_key(&id)
                && object.history.entries().iter().any(|entry| self.is_selected_by(&entry.revision)))
    }

    /// The state of a removal or of a suspect. Either waits for every type before it.
    pub(super) fn pending_unless_stuck(&self) -> AckState {
        self.channels
            .iter()
            .find_map(|channel| channel.stuck.clone())
            .map_or(AckState::Pending, AckState::Blocked)
    }

    pub(super) fn pending_unknown_removal(&self) -> AckState {
        let Some(key) = &self.evaluation.orphaned else { return self.pending_unless_stuck() };
        let proxy = text::line(&self.node.name, 200);
        let cause = format!(
            "{proxy} came with {key}, which may be from an earlier generation, and keeps it while another object is held up."
        );
        AckState::Blocked(cause.into())
    }

    pub(super) fn find_orphaned(&self, catalog: &Catalog) -> Option<Key> {
        let (stays, in_drain) = (self.stays_for_good(catalog), self.in_drain(catalog));
        let open = ResourceType::ALL.into_iter().flat_map(|ty| self.open_keys(ty));
        let open = open.filter(|key| !self.is_in_drain(catalog, &in_drain, key));
        open.filter(|key| self.is_unknown_removal(catalog, key, &self.channel(key.ty).open[&key.name])).find(
            |key| {
                stays(key)
                    || (key.ty == ResourceType::Listener && self.is_routing_stalled(catalog))
                    || self.held_up_owner(catalog, key).is_some()
            },
        )
    }

    /// An object that the resource may be from, and whose removals wait until somebody edits something.
    fn held_up_owner(&self, catalog: &Catalog, key: &Key) -> Option<ObjectId> {
        self.channel(key.ty).possible(&key.name).find(|item| self.is_held_up(catalog, item))?.owner
    }

    /// Returns a test for whether the proxy needs a resource until somebody edits something.
    fn stays_for_good(&self, catalog: &Catalog) -> impl Fn(&Key) -> bool {
        let in_use = LazyCell::new(move || self.in_use_for_good(catalog));
        let is_stalled = LazyCell::new(move || self.is_routing_stalled(catalog));
        move |key| {
            in_use.contains(key)
                || (matches!(key.ty, ResourceType::Cluster | ResourceType::Endpoints) && *is_stalled)
        }
    }

    fn is_unknown_removal(&self, catalog: &Catalog, key: &Key, open: &Open) -> bool {
        // An unknown cluster that served routes refer to is treated like one of the bootstrap, and is not removed.
        self.has_unknown_owner(catalog, key, open)
            && self.channel(key.ty).can_remove(&key.name)
            && !self.protects(catalog, key)
            && !self.is_referred_to(catalog, key)
    }

    /// Whether the proxy arrived with it in an unknown version, or from an object whose deletion finished meanwhile.
    fn has_unknown_owner(&self, catalog: &Catalog, key: &Key, open: &Open) -> bool {
        let mut owners =
            self.channel(key.ty).possible_with(&key.name, Some(open)).filter_map(|item| item.owner);
        open.foreign || owners.any(|id| catalog.get(id).is_none())
    }

    /// Says what keeps the resource on the proxy.
    pub(super) fn describe_pin(&self, catalog: &Catalog, key: &Key) -> String {
        let proxy = text::line(&self.node.name, 200);
        if let Some(referrer) = self.wanted_referrers(catalog, key).next() {
            let owner =
                referrer.owner.map(|owner| format!(" of {}", catalog.describe(owner))).unwrap_or_default();
            format!("{proxy} cannot drop {key} while {}{owner} names it.", referrer.key())
        } else if key.ty == ResourceType::Cluster && self.is_routing_stalled(catalog) {
            format!("{proxy} keeps {key} until it has its listeners and routes, and one of those is blocked.")
        } else if let Some(owner) = self.held_up_owner(catalog, key) {
            format!("{proxy} keeps {key} while {} is held up.", catalog.describe(owner))
        } else {
            format!("{proxy} cannot drop {key} while another resource names it.")
        }
    }

    /// Returns the pending removals by object. The second value is set if the proxy may also have some whose object
    /// is unknown.
    pub(super) fn pending_removals(&self, catalog: &Catalog) -> (PendingRemovals, Option<PendingRemoval>) {
        let mut pending_removals = PendingRemovals::default();
        let (stays, in_drain) = (self.stays_for_good(catalog), self.in_drain(catalog));
        let unless_draining = |key: &Key| {
            if self.is_in_drain(catalog, &in_drain, key) {
                PendingRemoval::Draining
            } else {
                PendingRemoval::Pending
            }
        };
        let is_unheard = (self.startup.resumed || self.startup.was_interrupted) && self.expects_any();
        let is_unsure = is_unheard || self.channels.iter().any(|channel| channel.declared.is_some());
        let mut unknown = is_unsure.then_some(PendingRemoval::Pending);
        for channel in &self.channels {
            for (name, open) in &*channel.open {
                // Skip names that belong to no object early. There can be many, and every evaluation goes over them.
                let mut owners =
                    channel.possible_with(name, Some(open)).filter_map(|item| item.owner).peekable();
                if owners.peek().is_none() && (unknown == Some(PendingRemoval::Pending) || !open.foreign) {
                    continue;
                }
                let key = Key::new(channel.ty, name.clone());
                let wanted = self.wanted(catalog, &key);
                if self.is_unknown_removal(catalog, &key, open) {
                    unknown = unknown.max(Some(unless_draining(&key)));
                }
                let is_unknown_table =
                    channel.ty == ResourceType::Routes && open.foreign && in_drain.any_cluster;
                let is_left = || {
                    self.has_unknown_owner(catalog, &key, open) && self.is_in_drain(catalog, &in_drain, &key)
                };
                if wanted.is_none() && (is_unknown_table || is_left()) {
                    unknown = unknown.max(Some(PendingRemoval::Draining));
                }
                for owner in owners.filter(|owner| wanted.and_then(|wanted| wanted.owner) != Some(*owner)) {
                    let waits_for_another = || {
                        unless_draining(&key) == PendingRemoval::Pending
                            && self.held_up_owner(catalog, &key).is_some_and(|other| other != owner)
                    };
                    let cause = if wanted.is_some() {
                        PendingRemoval::Pending
                    } else if stays(&key) || self.is_referred_to(catalog, &key) || waits_for_another() {
                        PendingRemoval::Pinned(key.clone())
                    } else {
                        unless_draining(&key)
                    };
                    for id in [owner].into_iter().chain(catalog.replacement_in(&self.node.namespace, owner)) {
                        let known = pending_removals.entry(id).or_insert(PendingRemoval::Draining);
                        if *known < cause && !matches!(known, PendingRemoval::Pinned(_)) {
                            known.clone_from(&cause);
                        }
                    }
                }
            }
        }
        for owner in self.drains.owners().filter(|owner| !catalog.is_deleted(*owner)) {
            // An object that was replaced stays too, since only its generations show what its listeners use.
            for id in [owner].into_iter().chain(catalog.replacement_of(owner)) {
                pending_removals.entry(id).or_insert(PendingRemoval::Draining);
            }
        }
        (pending_removals, unknown)
    }
}
