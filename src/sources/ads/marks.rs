//! Marks generations as accepted or held up, from this server's streams and from other replicas' reports.

use std::{collections::BTreeSet, mem, sync::Arc};

use ahash::HashSet;
use kube::core::SelectorExt;

use super::{Mark, Server, catalog::CatalogEntry, edits::phase, request::Node, session::Report};
use crate::rollout::ledger::{Ledger, ObjectId};

impl Server {
    /// With `is_shared`, another stream has the proxy's name.
    pub(super) fn note_report(&mut self, proxy: &Arc<str>, is_shared: bool, report: &Report) {
        let is_proven = |serial| {
            let entries = self.catalog.get(report.object).map_or(&[][..], |object| object.history.entries());
            entries.iter().any(|entry| entry.revision.serial == serial && entry.is_proven())
        };
        let is_known =
            |serial| self.proven.contains(&serial) || (is_proven(serial) && self.proven.insert(serial));
        if report.held_up.is_none() && report.accepted.is_none_or(is_known) {
            return;
        }
        self.mark(report.object, |object| {
            let mut is_news = false;
            for entry in object.history.entries_mut() {
                let is = |serial| serial == Some(entry.revision.serial);
                // Otherwise one would take back the other's refusal, and that one would be sent the generation again.
                let still_refuses = is_shared && entry.is_held_up_by(proxy);
                is_news |= entry.note(proxy, is(report.accepted), is(report.held_up) || still_refuses);
            }
            is_news
        });
    }

    /// Applies another replica's report on a generation.
    pub fn hear(&mut self, id: ObjectId, replica: &Arc<str>, mark: &Mark) {
        self.mark(id, |object| {
            let entry = object.history.entries_mut().iter_mut().rfind(|entry| {
                let (generation, spec_digest) = entry.revision.identity();
                generation == mark.generation && !spec_digest.contradicts(mark.spec_digest)
            });
            entry.is_some_and(|entry| entry.hear(replica, mark))
        });
    }

    /// What to tell other replicas of the generations that have not converged.
    pub fn marks(&self, id: ObjectId, is_leading: bool) -> Vec<Mark> {
        let entries = self.catalog.get(id).map_or(&[][..], |object| object.history.entries());
        entries.iter().filter(|entry| !entry.converged).map(|entry| entry.to_mark(is_leading)).collect()
    }

    /// The objects whose marks, or generations to store, may have changed.
    pub fn take_marked(&mut self, ledger: &mut Ledger) -> BTreeSet<ObjectId> {
        let marked = mem::take(&mut self.marked);
        for (id, object) in marked.iter().filter_map(|id| Some((*id, self.catalog.get(*id)?))) {
            // Which generation is served in place of an invalid one may have changed.
            if object.valid().is_none() && !object.is_deleted() {
                ledger.set_phase(id, phase(object));
            }
        }
        marked
    }

    /// Applies the generations whose selector matched no proxy until this one connected.
    pub(super) fn note_node(&mut self, node: &Node) {
        self.unselected.retain(|id| self.catalog.get(*id).is_some_and(CatalogEntry::selects_nobody));
        let selecting: Vec<_> =
            self.unselected.iter().copied().filter(|id| self.is_selected(*id, node)).collect();
        for id in selecting {
            self.note_selects(id);
        }
    }

    pub(super) fn is_selected(&self, id: ObjectId, node: &Node) -> bool {
        self.catalog.get(id).is_some_and(|object| {
            [&self.catalog.root, &node.namespace].contains(&&object.namespace)
                && object.valid().is_some_and(|latest| latest.selector.matches(&node.labels))
        })
    }

    pub(super) fn note_selects(&mut self, id: ObjectId) {
        self.mark(id, |object| {
            let Some(selector) =
                object.valid().filter(|_| object.selects_nobody()).map(|it| it.selector.clone())
            else {
                return false;
            };
            // The proxy may have had the earlier ones from another server.
            for entry in object.history.entries_mut() {
                entry.selects_nobody &= entry.revision.selector != selector;
            }
            true
        });
    }

    fn mark(&mut self, id: ObjectId, change: impl FnOnce(&mut CatalogEntry) -> bool) {
        let mut before = Served::default();
        let is_news = self.catalog.mark(id, |object| {
            before = Served::by(object);
            change(object)
        });
        if is_news {
            self.served_before.entry(id).or_insert(before);
            self.marked.insert(id);
            if !self.proven.is_empty() {
                self.proven = HashSet::default();
            }
        }
    }

    /// Makes streams choose again for each object whose marks changed what it serves. Two streams of one proxy can
    /// set and clear a mark in turn, so only the net change counts.
    pub(super) fn review_marks(&mut self) {
        for (id, before) in mem::take(&mut self.served_before) {
            self.changed
                .extend(self.catalog.get(id).filter(|object| Served::by(object) != before).map(|_| id));
        }
    }
}

/// What an object serves to a new proxy.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Served {
    is_latest: bool,
    serial: Option<u64>,
}

impl Served {
    fn by(object: &CatalogEntry) -> Self {
        Self {
            is_latest: object.applied().is_some(),
            serial: object.serving().map(|revision| revision.serial),
        }
    }
}
