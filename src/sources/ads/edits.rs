//! Objects and their generations on their way into the catalog.

use std::{mem, sync::Arc, time::Instant};

use super::{
    KeptGeneration, Marks, Past, Precedence, Revision, Server,
    catalog::{CatalogEntry, Gap, Latest},
    history::History,
};
use crate::{
    model::{
        generation::{Content, Generation},
        resource::Key,
    },
    rollout::ledger::{Ledger, ObjectId, Phase},
};

/// Stamps below this are for stored generations. Of those, a generation that proxies accepted gets the lower stamp,
/// so that it wins a name clash.
pub(super) const FIRST_STAMP: u64 = 2;

fn stored_stamp(marks: Marks) -> u64 {
    u64::from(!marks.converged && (marks.held_up || !marks.accepted))
}

fn shows_gap(generations: &[(Content, Marks)]) -> bool {
    generations.iter().any(|(_, marks)| marks.after_gap)
}

fn recall(history: &mut History, id: ObjectId, generations: Vec<(Content, Marks)>) {
    for (content, marks) in generations {
        let earlier = history.entries().last().map(|entry| &*entry.revision);
        history.recall(Revision::new(id, content, earlier, stored_stamp(marks)), marks);
    }
}

impl Server {
    /// Adds an object with nothing to serve yet.
    pub fn add(&mut self, id: ObjectId, namespace: &str, precedence: Precedence, past: Past) {
        let (mut history, has_gap) = (History::default(), shows_gap(&past.generations));
        recall(&mut history, id, past.generations);
        let object = CatalogEntry {
            namespace: namespace.into(),
            precedence,
            generation: 0,
            latest: Latest::Deleted,
            gap: (has_gap || history.skips_generations()).then(Gap::default),
            history,
            superseded: None,
            past_unknown: past.unknown,
            allow_empty: false,
            replacement: None,
        };
        self.catalog.insert(id, object);
    }

    /// Takes in generations that another replica stored while this one could not watch, oldest first.
    /// [`Server::put`] follows.
    pub fn recall(&mut self, id: ObjectId, mut generations: Vec<(Content, Marks)>) {
        self.catalog.update(id, |object| {
            generations.retain(|(content, _)| content.generation > object.generation);
            object.latest = Latest::Deleted;
            if shows_gap(&generations) {
                object.gap = Some(Gap::default());
            }
            recall(&mut object.history, id, generations);
        });
    }

    /// Takes in earlier generations that another server stored after this one had read the object.
    pub fn insert_missed(&mut self, id: ObjectId, generations: Vec<(Content, Marks)>) {
        self.catalog.update(id, |object| {
            let is_valid = object.valid().is_some();
            for (content, marks) in generations {
                object.history.insert(Revision::new(id, content, None, stored_stamp(marks)), marks, is_valid);
            }
        });
        self.changed.insert(id);
        self.marked.insert(id);
    }

    /// Notes that `replacement` has taken the name of the deleted object `id`. If `id` is still served, `replacement`
    /// inherits its working generations.
    pub fn succeed(&mut self, id: ObjectId, replacement: ObjectId) {
        let Some(earlier) = self.catalog.get(id) else { return };
        let history = &earlier.history;
        let from = history.good().filter(|_| !earlier.is_deleted()).and_then(|good| history.position(good));
        let running = from.into_iter().flat_map(|from| &history.entries()[from..]);
        let inherited: Vec<_> = (running.enumerate().filter(|(at, entry)| *at == 0 || entry.accepted))
            .map(|(_, entry)| (entry.revision.clone(), entry.is_held_up()))
            .collect();
        self.catalog.update(id, |object| object.replacement = Some(replacement));
        let Some((first, _)) = inherited.first() else { return };
        let stamp = self.stamp;
        self.catalog.update(replacement, |object| {
            // There is nothing to inherit if proxies have accepted one of its own generations, or it inherited before
            // a restart.
            if object.history.entries().iter().any(|entry| entry.accepted) {
                return;
            }
            let own = mem::take(&mut object.history);
            let mut earlier = first.clone();
            for (revision, held_up) in &inherited {
                let content = Content { generation: 0, ..revision.to_content() };
                earlier = Revision::new(replacement, content, Some(revision), stamp);
                let marks = Marks { accepted: true, held_up: *held_up, ..Marks::default() };
                object.history.recall(earlier.clone(), marks);
            }
            for entry in own.entries() {
                earlier = Revision::new(replacement, entry.revision.to_content(), Some(&earlier), stamp);
                object.history.add(earlier.clone(), object.allow_empty);
            }
        });
        self.changed.insert(replacement);
    }

    /// Sets the object's current generation; `None` deletes it. Returns the objects whose references this may have
    /// satisfied or broken.
    pub fn put(
        &mut self,
        ledger: &mut Ledger,
        id: ObjectId,
        number: i64,
        generation: Option<Generation>,
    ) -> Vec<ObjectId> {
        let before = self.serving(id).cloned();
        // Objects that are loaded at the start all get the same stamp, so that their order does not matter.
        self.stamp += u64::from(self.is_loaded);
        let (stamp, mut replaces_listeners) = (self.stamp, false);
        self.catalog.update(id, |object| {
            let replaced = object.valid().filter(|_| !object.has_converged()).cloned();
            let is_rewound = generation.is_some() && number <= object.generation;
            if is_rewound {
                object.history.rewind();
            }
            // A restore of etcd can bring back an object that had been replaced.
            object.replacement = object.replacement.filter(|_| generation.is_none());
            let stored = object.history.entries().last().map_or(0, |entry| entry.revision.generation);
            if number > object.generation.max(stored) + 1 {
                object.gap = Some(Gap::default());
            }
            object.generation = number;
            object.latest = match generation {
                Some(Generation::Valid(content)) => {
                    let earlier = object.history.entries().last().map(|entry| &*entry.revision);
                    let revision = Revision::new(id, content, earlier, stamp);
                    object.history.add(revision, object.allow_empty);
                    replaces_listeners =
                        object.history.entries().iter().nth_back(1).is_some_and(|entry| entry.drains);
                    Latest::Valid
                }
                Some(Generation::Invalid { selector }) => Latest::Invalid(selector),
                None => Latest::Deleted,
            };
            match replaced.filter(|_| !is_rewound).zip(object.valid().cloned()) {
                Some((before, next)) => object.superseded.get_or_insert_default().add(&before, &next),
                None => object.superseded = None,
            }
        });
        let Some(object) = self.catalog.get(id) else { return Vec::new() };
        ledger.observe(id, number, phase(object));
        self.changed.insert(id);
        self.marked.insert(id);
        if replaces_listeners {
            self.retirement.note_listener(&object.namespace);
        }

        let only_in = |a: Option<&Arc<Revision>>, b: Option<&Arc<Revision>>| -> Vec<Key> {
            let keys = a.into_iter().flat_map(|a| &a.items).map(|item| item.key());
            keys.filter(|key| b.is_none_or(|b| b.get(key).is_none())).cloned().collect()
        };
        let after = self.serving(id);
        let came_or_went = [only_in(before.as_ref(), after), only_in(after, before.as_ref())].concat();
        came_or_went.iter().flat_map(|key| self.catalog.dependants(&object.namespace, key)).collect()
    }

    /// With `is_allowed`, a selector that matches no proxy is applied like any other.
    pub fn set_allow_empty(&mut self, id: ObjectId, is_allowed: bool) {
        self.catalog.mark(id, |object| mem::replace(&mut object.allow_empty, is_allowed) != is_allowed);
        if is_allowed {
            self.note_selects(id);
        }
    }

    /// Notes that all stored objects are loaded. From now on, a resource name stays with the first object that
    /// defines it.
    pub fn set_loaded(&mut self) {
        self.is_loaded = true;
    }

    /// Makes that generation the oldest that a proxy can fall back to. Another replica may report it only after the
    /// next edit.
    pub fn mark_converged(&mut self, id: ObjectId, generation: i64) {
        let Some(object) = self.catalog.get(id).filter(|object| generation <= object.generation) else {
            return;
        };
        let entries = object.history.entries();
        let at = entries.iter().rposition(|entry| entry.revision.generation == generation);
        let Some(at) = at.filter(|at| !entries[*at].converged) else { return };
        let concerns_streams = object.applied().is_none() || self.streams.any_fall_back();
        let may_drain = self.retirement.may_drain(&self.catalog.root, &object.namespace);
        self.catalog.update(id, |object| {
            object.history.may_drain |= may_drain;
            object.history.converge(at);
        });
        if self.catalog.get(id).is_some_and(CatalogEntry::has_timers) {
            self.retirement.review(id);
        }
        self.changed.extend(concerns_streams.then_some(id));
        self.marked.insert(id);
    }

    /// Drops a deleted object that no proxy holds any more. Returns the generations to store for one more drain time.
    pub fn forget(&mut self, id: ObjectId) -> Vec<KeptGeneration> {
        let mut kept = if self.catalog.is_linked_to_others(id) { self.kept(id) } else { Vec::new() };
        for kept in &mut kept {
            kept.marks.discarded = true;
        }
        self.catalog.forget(id);
        self.unselected.remove(&id);
        self.named_deletions.remove(&id);
        kept
    }

    /// Finishes the changed objects' updates with the parts that need the time or the streams.
    pub(super) fn review_changes(&mut self, now: Instant) {
        self.is_loaded |= !self.changed.is_empty();
        self.retirement.tick(now, self.settings.drain_time);
        for id in self.changed.clone() {
            let Some(object) = self.catalog.get(id) else { continue };
            let may_drain = self.retirement.may_drain(&self.catalog.root, &object.namespace);
            if object.has_timers() {
                self.retirement.review(id);
            }
            if object.selects_nobody() {
                self.unselected.insert(id);
                if self.streams.nodes().any(|node| self.is_selected(id, node)) {
                    self.note_selects(id);
                }
            }
            self.catalog.mark(id, |object| {
                let has_replaced = object.is_deleted() || object.history.entries().len() > 1;
                may_drain && has_replaced && !mem::replace(&mut object.history.may_drain, true)
            });
        }
        while let Some(id) = self.retirement.next_due(now) {
            let (mut next, needed) = (None, self.catalog.retired_in_use(id, now));
            self.catalog.update(id, |object| {
                let (end, has_converged) = (now + self.settings.drain_time, object.has_converged());
                object.gap.take_if(|gap| {
                    (has_converged || gap.until.is_some()) && *gap.until.get_or_insert(end) <= now
                });
                let gap_end = object.gap.as_ref().and_then(|gap| gap.until);
                next = object.history.expire_retired(now, end, &needed).into_iter().chain(gap_end).min();
            });
            self.retirement.schedule(id, next);
            self.marked.insert(id);
        }
        self.catalog.discarded.tick(now, self.settings.drain_time);
    }
}

pub(super) fn phase(object: &CatalogEntry) -> Phase {
    match object.latest {
        Latest::Valid => Phase::Served,
        Latest::Invalid(_) => Phase::Invalid { serving: object.history.good().map(|good| good.generation) },
        Latest::Deleted => Phase::Deleted,
    }
}
