//! Which generation of each object this proxy should have. A proxy goes back only from a generation that it rejected,
//! and then no further than the newest that it accepted.

use std::{
    collections::{BTreeMap, BTreeSet},
    ptr,
    sync::Arc,
};

use kube::core::SelectorExt;

use super::{Session, cache::LARGE};
use crate::{
    rollout::ledger::ObjectId,
    sources::ads::{
        catalog::Catalog,
        history::{Entry, History},
        item::{Item, Revision},
        sharing::SharedMap,
    },
};

/// A proxy's progress with an object of which it does not yet have the whole chosen generation.
#[derive(Clone, Default, Hash)]
struct Progress {
    /// The newest generation that the proxy has fully accepted.
    accepted: Option<Arc<Revision>>,
    /// The last generation that the proxy was sent. This reference keeps it in the history.
    sent: Option<Arc<Revision>>,
}

#[derive(Clone, Default, Hash)]
pub(super) struct Choices {
    /// The generation that the proxy should have, of each object that selects it.
    pub(super) chosen: SharedMap<ObjectId, Arc<Revision>>,
    /// The generation that is offered in place of the latest, where that is invalid, selects no proxy, or is not the
    /// one to start with.
    instead: BTreeMap<ObjectId, Arc<Revision>>,
    /// Objects for which this new proxy first gets the last good generation, because other proxies could not take the
    /// latest.
    starting: BTreeSet<ObjectId>,
    progress: BTreeMap<ObjectId, Progress>,
}

impl Choices {
    pub(super) fn is_starting(&self) -> bool {
        !self.starting.is_empty()
    }

    /// About how many resources the chosen generations have. Beyond [`LARGE`] objects, each counts as one.
    pub(super) fn size(&self) -> usize {
        let sizes = self.chosen.values().take(LARGE).map(|chosen| chosen.items.len());
        sizes.sum::<usize>() + self.chosen.len().saturating_sub(LARGE)
    }

    pub(super) fn starts_earlier(&self, id: ObjectId) -> bool {
        self.starting.contains(&id)
    }

    pub(super) fn accepted(&self, id: ObjectId) -> Option<&Arc<Revision>> {
        self.progress.get(&id)?.accepted.as_ref()
    }

    /// Notes that the proxy has all of the chosen generation.
    pub(super) fn note_complete(&mut self, id: ObjectId) {
        self.progress.remove(&id);
    }

    pub(super) fn forget(&mut self, id: ObjectId) {
        self.note_complete(id);
        self.instead.remove(&id);
        self.starting.remove(&id);
    }

    /// The generations that it remembers besides the chosen ones.
    pub(super) fn others(&self) -> impl Iterator<Item = &Arc<Revision>> {
        let progress = self.progress.values().flat_map(|it| it.accepted.iter().chain(&it.sent));
        self.instead.values().chain(progress)
    }

    pub(super) fn succeed(&mut self, earlier: &Self) {
        self.progress.clone_from(&earlier.progress);
    }
}

fn newest<'a>(
    history: &History,
    revisions: impl IntoIterator<Item = Option<&'a Arc<Revision>>>,
) -> Option<Arc<Revision>> {
    let known =
        revisions.into_iter().flatten().filter_map(|revision| Some((history.position(revision)?, revision)));
    known.max_by_key(|(at, _)| *at).map(|(_, revision)| revision.clone())
}

impl Session {
    pub(super) fn is_selected_by(&self, revision: &Revision) -> bool {
        revision.selector.matches(&self.node.labels)
    }

    /// The generation that the proxy gets unless it rejects that.
    pub(super) fn offered<'a>(&'a self, catalog: &'a Catalog, id: ObjectId) -> Option<&'a Arc<Revision>> {
        self.choices.instead.get(&id).or_else(|| catalog.get(id)?.applied())
    }

    /// Chooses what a new stream starts with. That holds until the stream shows that its proxy already has config.
    pub(super) fn plan_start(&mut self, catalog: &Catalog, id: ObjectId) {
        let Some(object) = catalog.get(id).filter(|object| !object.is_deleted()) else { return };
        let Some(good) = object.history.good() else { return };
        match object.applied() {
            None => {}
            Some(latest) if object.is_held_up() && !Arc::ptr_eq(latest, good) => {
                if !(self.is_selected_by(latest) && self.is_selected_by(good)) {
                    return;
                }
                self.choices.starting.insert(id);
            }
            Some(_) => return,
        }
        self.choices.instead.insert(id, good.clone());
    }

    /// A proxy that arrives with config may have a later generation than a new one would get.
    pub(super) fn plan_resumption(&mut self, catalog: &Catalog) {
        let objects: Vec<_> = self.choices.instead.keys().copied().collect();
        self.choices.instead.clear();
        if !objects.is_empty() {
            self.apply_changes(catalog, &objects);
        }
    }

    /// Moves a new proxy on to the latest generation of each object whose starting generation it now has. Returns
    /// false if there is none.
    pub(super) fn finish_starting(&mut self, catalog: &Catalog) -> bool {
        let is_due = |id: &ObjectId| {
            !self.evaluation.dirty.contains(id) && self.evaluation.incomplete.get(id) != Some(&false)
        };
        let due: Vec<_> = self.choices.starting.iter().copied().filter(is_due).collect();
        if !due.is_empty() {
            self.apply_changes(catalog, &due);
            for id in &due {
                self.hold_back_removals(catalog, *id);
            }
        }
        !due.is_empty()
    }

    /// Decides which generation of a changed object the proxy is offered.
    pub(super) fn renew_offer(&mut self, catalog: &Catalog, id: ObjectId) {
        self.choices.starting.remove(&id);
        let before = self.choices.instead.remove(&id);
        let Some(object) = catalog.get(id).filter(|object| !object.is_deleted()) else {
            return self.choices.note_complete(id);
        };
        self.note_progress(&object.history, id);
        if object.applied().is_some() {
            return;
        }
        let (history, chosen) = (&object.history, self.choices.chosen.get(&id));
        let instead = if self.rejections.is_rejected(id) && !self.rejections.is_inherited(id) {
            // The proxy has already fallen back, and need not be sent the rejected generation again.
            let kept = self.rejections.keeps_back(id).then_some(chosen).flatten();
            let fallback = kept.or_else(|| self.choices.accepted(id)).or_else(|| history.good());
            newest(history, [fallback, history.converged()])
        } else {
            newest(history, [before.as_ref().or_else(|| history.newest_running()), chosen, history.good()])
        };
        self.choices.instead.extend(instead.map(|revision| (id, revision)));
    }

    /// Notes how far the proxy has got with the chosen generation, before another is chosen.
    fn note_progress(&mut self, history: &History, id: ObjectId) {
        let Some(chosen) = self.choices.chosen.get(&id).cloned() else {
            self.note_unselected(history, id);
            // It may run what the object has inherited.
            return self.note_accepted(history, id);
        };
        let is_complete = !(self.evaluation.incomplete.contains_key(&id)
            || self.evaluation.dirty.contains(&id)
            || self.rejections.keeps_back(id));
        if is_complete && self.holds_any(&chosen) {
            self.choices.progress.insert(id, Progress { accepted: Some(chosen), sent: None });
            return;
        }
        self.note_accepted(history, id);
        let is_sent = |item: &Arc<Item>| {
            let (channel, name) = (self.channel(item.key().ty), &item.key().name);
            !channel.open.contains_key(name) || channel.possible(name).any(|sent| sent.is_version_of(item))
        };
        if chosen.items.iter().all(is_sent) {
            self.choices.progress.entry(id).or_default().sent = Some(chosen);
        }
    }

    /// A proxy that a generation has let go of does not return to an earlier one when it rejects the next.
    fn note_unselected(&mut self, history: &History, id: ObjectId) {
        let Some((latest, earlier)) = history.entries().split_last() else { return };
        let last = earlier.iter().rfind(|entry| !entry.selects_nobody).map(|entry| &entry.revision);
        if let Some(last) = last.filter(|last| !self.is_selected_by(last))
            && self.is_selected_by(&latest.revision)
            && self.is_introduced()
        {
            self.choices.progress.insert(id, Progress { accepted: Some(last.clone()), sent: None });
        }
    }

    /// Finds the newest generation, up to the one on offer, of which the proxy has ACKed every resource.
    pub(super) fn note_accepted(&mut self, history: &History, id: ObjectId) {
        let position = |revision: Option<&Arc<Revision>>| revision.and_then(|it| history.position(it));
        let start = position(self.choices.accepted(id)).map_or(0, |at| at + 1);
        let entries = history.entries();
        let end = match self.rejections.holds.get(&id) {
            // The proxy rejected a removal. So it has all resources of that generation, but has not accepted the
            // generation.
            Some(hold) if hold.refused.is_empty() => entries.len().saturating_sub(1),
            _ => position(self.choices.instead.get(&id)).map_or(entries.len(), |at| at + 1),
        };
        let mut newer = entries.get(start..end).into_iter().flatten();
        // A proxy that arrived with versions which are not known may have those that others have accepted.
        let is_lenient =
            |entry: &Entry| entry.accepted && !entries.last().is_some_and(|last| ptr::eq(last, entry));
        let is_held =
            |entry: &&Entry| !entry.selects_nobody && self.holds_all(&entry.revision, is_lenient(entry));
        // If it arrived with part of a later generation, it may have had any in between.
        let may_be_further = |entry: &Entry| {
            let mut later = entries.iter().rev().take_while(|later| !ptr::eq(*later, entry));
            let has = |item: &Arc<Item>| self.held(item.key()).is_some_and(|held| held.is_version_of(item));
            (self.startup.has_unknown_routing()
                || (self.startup.resumed && self.choices.accepted(id).is_none()))
                && (self.expects_any()
                    || later.any(|later| later.revision.beyond(Some(&entry.revision)).any(has)))
        };
        if let Some(entry) = newer.rfind(is_held).filter(|entry| !may_be_further(entry)) {
            self.choices.progress.entry(id).or_default().accepted = Some(entry.revision.clone());
        }
    }

    /// Chooses the fallbacks again, when the proxy has declared more of what it runs.
    pub(super) fn renew_fallbacks(&mut self, catalog: &Catalog) {
        let held_back: Vec<_> =
            self.rejections.holds.keys().copied().filter(|id| self.rejections.keeps_back(*id)).collect();
        if held_back.is_empty() || !self.startup.resumed {
            return;
        }
        for (id, object) in held_back.iter().filter_map(|id| Some((*id, catalog.get(*id)?))) {
            self.note_accepted(&object.history, id);
        }
        self.choose(catalog, held_back, Vec::new());
    }

    /// Whether its object still gives the proxy something under that name.
    pub(super) fn is_chosen(&self, item: &Item) -> bool {
        item.owner
            .and_then(|owner| self.choices.chosen.get(&owner))
            .is_some_and(|it| it.get(item.key()).is_some())
    }

    fn holds_any(&self, revision: &Revision) -> bool {
        let has = |item: &Arc<Item>| self.held(item.key()).is_some_and(|held| held.is_version_of(item));
        revision.items.is_empty() || revision.items.iter().any(has)
    }

    /// `is_lenient` gives the benefit of the doubt for a name under which the proxy has an unknown version, or another
    /// object's.
    fn holds_all(&self, revision: &Revision, is_lenient: bool) -> bool {
        let has = |item: &Arc<Item>| {
            let key = item.key();
            match self.held(key) {
                // Another object has that name.
                Some(held) if held.owner != item.owner && (is_lenient || self.is_chosen(held)) => true,
                Some(held) => held.is_version_of(item),
                None if self.channel(key.ty).is_foreign(&key.name) => is_lenient,
                None => !(self.is_subscribed(key) || self.expects(key.ty)),
            }
        };
        self.is_selected_by(revision) && revision.items.iter().all(has) && self.holds_any(revision)
    }

    /// The generation that the proxy gets while the offered one is held back. If there is no earlier one it gets
    /// nothing, unless it may already be running the offered one.
    pub(super) fn fallback<'a>(&'a self, catalog: &'a Catalog, id: ObjectId) -> Option<&'a Arc<Revision>> {
        let (object, offered) = (catalog.get(id)?, self.offered(catalog, id)?);
        let (history, resumed) = (&object.history, self.startup.resumed);
        let entry = history.position(offered).map(|at| &history.entries()[at]);
        let refused_removal = self.rejections.holds.get(&id).is_some_and(|hold| hold.refused.is_empty());
        let has_it = || self.holds_all(offered, entry.is_some_and(|entry| entry.accepted));
        if entry.is_some_and(|entry| entry.converged) || (!refused_removal && has_it()) {
            return Some(offered);
        }
        let refused = self.rejections.holds.get(&id).map_or(&[][..], |hold| &hold.refused);
        // The proxy rejected only a dropped resource, which is sent because another object names it.
        let is_sound = !(refused.is_empty() || refused.iter().any(|item| offered.get(item.key()).is_some()));
        if is_sound && !self.rejections.behind.contains_key(&id) {
            return Some(offered);
        }
        if let Some(accepted) = self.choices.accepted(id).filter(|it| history.position(it).is_some()) {
            return Some(accepted);
        }
        // While looking for the cause of a NACK, take nothing from a proxy that may already be running it.
        if resumed && self.rejections.is_suspect(id) && self.may_have_come_with(id) {
            return Some(offered);
        }
        let rank = |entry: &&Entry| {
            let is_clean = !refused.iter().any(|item| entry.revision.contains(item));
            // A proxy that arrived with config may have any of them, so it is tried with the newest first.
            (is_clean, resumed || entry.is_proven(), resumed || !entry.is_held_up())
        };
        let earlier = history.before(Some(offered)).iter().filter(|entry| entry.may_be_running());
        let may_run_it = entry.is_some_and(|entry| entry.accepted) || (object.past_unknown && resumed);
        earlier.max_by_key(rank).map(|entry| &entry.revision).or(may_run_it.then_some(offered))
    }

    /// Whether the proxy may have had, before this stream, what it is suspected of rejecting.
    fn may_have_come_with(&self, id: ObjectId) -> bool {
        let mut refused = self.rejections.holds.get(&id).into_iter().flat_map(|hold| &hold.refused);
        refused.any(|item| {
            let (channel, name) = (self.channel(item.key().ty), &item.key().name);
            let is_unknown = channel.is_foreign(name);
            channel.held(name).map_or(is_unknown, |held| held.digest == item.digest)
        })
    }

    /// Returns the generation that was chosen before.
    pub(super) fn replace_choice(&mut self, catalog: &Catalog, id: ObjectId) -> Option<Arc<Revision>> {
        let next = if self.rejections.keeps_back(id) {
            self.fallback(catalog, id)
        } else {
            self.offered(catalog, id)
        };
        let next = next.filter(|revision| self.is_selected_by(revision)).cloned();
        self.evaluation.dirty.insert(id);
        self.choices.chosen.set(&id, next)
    }
}
