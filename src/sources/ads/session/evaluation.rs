//! Computes the stream's ACK states again, only for the objects that are dirty.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Instant,
};

use super::{
    Session, SessionCache,
    cache::LARGE,
    pending_removals::{PendingRemoval, PendingRemovals},
};
use crate::{
    model::resource::Key,
    rollout::ledger::{AckState, ObjectId},
    sources::ads::{
        catalog::{Catalog, CatalogEntry},
        sharing::Shared,
    },
};

/// The stream's ACK state for one object.
#[derive(Clone, PartialEq, Hash)]
pub(in crate::sources::ads) struct Report {
    pub(in crate::sources::ads) object: ObjectId,
    pub(in crate::sources::ads) generation: i64,
    pub(in crate::sources::ads) ack_state: Option<AckState>,
    /// The serial of a generation that has not converged, and that the proxy has accepted whole.
    pub(in crate::sources::ads) accepted: Option<u64>,
    /// The serial of a generation that has not converged, and that the proxy rejected or is blocked from taking.
    pub(in crate::sources::ads) held_up: Option<u64>,
}

/// What the last evaluation found.
#[derive(Clone, Default, Hash)]
pub(super) struct Evaluation {
    /// Objects whose ACK state may have changed since.
    pub(super) dirty: Shared<BTreeSet<ObjectId>>,
    /// Objects of which the proxy still lacks a resource. Their removals wait. The flag says that only an edit can
    /// complete the object.
    pub(super) incomplete: Shared<BTreeMap<ObjectId, bool>>,
    pending_removals: PendingRemovals,
    /// Set if the proxy may have resources to drop whose object is unknown.
    pub(super) unknown_removals: Option<PendingRemoval>,
    /// The objects that such resources may belong to, while they are kept only for a drain. An object stays here even
    /// after it converges.
    pub(super) may_drain: BTreeSet<ObjectId>,
    /// One such resource that stays until somebody edits something.
    pub(super) orphaned: Option<Key>,
    /// The last report on each object, while the stream opens and no object is edited. Each opening request makes
    /// every object dirty, and changes few of their states.
    reported: Shared<BTreeMap<ObjectId, Report>>,
}

impl Evaluation {
    pub(super) fn is_settled(&self) -> bool {
        self.dirty.is_empty() && self.pending_removals.is_empty() && self.unknown_removals.is_none()
    }

    pub(super) fn forget_reports(&mut self) {
        if !self.reported.is_empty() {
            self.reported = Shared::default();
        }
    }

    /// Marks the objects whose pending removals have changed.
    fn set_pending_removals(&mut self, pending_removals: &PendingRemovals) {
        if self.pending_removals != *pending_removals {
            let both = self.pending_removals.keys().chain(pending_removals.keys());
            self.dirty.extend(both.filter(|id| self.pending_removals.get(id) != pending_removals.get(id)));
            self.pending_removals.clone_from(pending_removals);
        }
    }
}

impl Session {
    pub(in crate::sources::ads) fn evaluate(
        &mut self,
        catalog: &Catalog,
        cache: &mut SessionCache,
        now: Instant,
    ) -> Vec<Report> {
        let dirty = &self.evaluation.dirty;
        let items = dirty.iter().take(LARGE).filter_map(|id| self.choices.chosen.get(id));
        let size = items.map(|chosen| chosen.items.len()).sum::<usize>().max(dirty.len());
        let is_shared = self.size_to_share(cache, size).is_some();
        let mut reports = self.step((catalog, cache), size, "evaluate", |session| session.reports(catalog));
        // The message of a blocked object may name the proxy, which a cached step does not know. Evaluate those
        // again.
        for report in reports.extract_if(.., |report| is_shared && report.ack_state > Some(AckState::Pending))
        {
            self.evaluation.dirty.insert(report.object);
        }
        while !self.evaluation.dirty.is_empty() {
            reports.extend(self.reports(catalog));
        }
        self.drains.set_ends(now);
        self.share_collections(cache);
        reports
    }

    /// Keeps the object's removals waiting. Call this when a generation is chosen during planning, where no
    /// evaluation follows.
    pub(super) fn hold_back_removals(&mut self, catalog: &Catalog, id: ObjectId) {
        if self.choices.chosen.get(&id).is_some_and(|chosen| self.assess(catalog, id, chosen).lacking) {
            self.evaluation.incomplete.entry(id).or_insert(false);
        }
    }

    fn reports(&mut self, catalog: &Catalog) -> Vec<Report> {
        self.finish_warming(catalog);
        let (pending_removals, unknown) = self.pending_removals(catalog);
        let is_unsure = unknown == Some(PendingRemoval::Pending);
        if self.evaluation.unknown_removals != unknown {
            if unknown.is_none() {
                self.evaluation.may_drain.clear();
            }
            self.evaluation.unknown_removals = unknown;
            self.mark_all_dirty(catalog);
        }
        self.evaluation.set_pending_removals(&pending_removals);
        let replacements: Vec<_> =
            self.evaluation.dirty.iter().filter_map(|id| catalog.replacement_of(*id)).collect();
        self.evaluation.dirty.extend(replacements);
        let mut reports = Vec::new();
        for id in mem::take(&mut *self.evaluation.dirty) {
            if let Some(object) = catalog.get(id) {
                reports.push(self.report(catalog, id, object, pending_removals.get(&id)));
            } else {
                self.evaluation.incomplete.remove(&id);
                self.rejections.clear(id);
                self.choices.forget(id);
            }
        }
        let orphaned = is_unsure.then(|| self.find_orphaned(catalog)).flatten();
        if self.evaluation.orphaned != orphaned {
            self.evaluation.orphaned = orphaned;
            self.mark_all_dirty(catalog);
        }
        if self.startup.is_opening() {
            reports.retain(|report| !self.is_repeated(catalog, report));
        }
        reports
    }

    /// Notes the report. Returns true if the last one said the same, and repeating it would have no effect.
    fn is_repeated(&mut self, catalog: &Catalog, report: &Report) -> bool {
        let is_plain = matches!(report.ack_state, None | Some(AckState::Acked | AckState::Pending))
            && catalog.resolver.secrets_of(report.object).next().is_none();
        if !is_plain {
            self.evaluation.reported.remove(&report.object);
            return false;
        }
        self.evaluation.reported.insert(report.object, report.clone()).as_ref() == Some(report)
    }

    fn report(
        &mut self,
        catalog: &Catalog,
        id: ObjectId,
        object: &CatalogEntry,
        pending_removal: Option<&PendingRemoval>,
    ) -> Report {
        let chosen = self.choices.chosen.get(&id).cloned();
        let assessment = chosen.as_ref().map(|chosen| self.assess(catalog, id, chosen)).unwrap_or_default();
        let (is_kept_back, is_blocked) = (self.rejections.keeps_back(id), assessment.blocked.is_some());
        let is_held_up = assessment.lacking && (is_blocked || is_kept_back);
        if is_held_up != (self.evaluation.incomplete.get(&id) == Some(&true)) {
            // This changes which pending removals are pinned, so another pass is needed.
            self.evaluation.dirty.insert(id);
        }
        if assessment.lacking {
            self.evaluation.incomplete.insert(id, is_held_up);
        } else if self.evaluation.incomplete.contains_key(&id) {
            self.evaluation.incomplete.remove(&id);
        }
        let is_complete = !assessment.lacking && !is_kept_back;
        if is_complete && pending_removal <= Some(&PendingRemoval::Draining) {
            self.rejections.clear(id);
            self.choices.note_complete(id);
        } else if !object.is_deleted() && !object.has_converged() {
            self.note_accepted(&object.history, id);
        }

        let accepted = if is_complete {
            chosen.as_ref().filter(|_| assessment.counts)
        } else {
            self.choices.accepted(id).filter(|accepted| self.is_selected_by(accepted))
        };
        let accepted = accepted.filter(|_| !object.has_converged()).map(|revision| revision.serial);
        let ack_state = self.ack_state(catalog, id, object, assessment, pending_removal);
        if ack_state == Some(AckState::Draining) && self.evaluation.unknown_removals.is_some() {
            self.evaluation.may_drain.insert(id);
        }
        let is_refused = is_kept_back || self.rejections.is_rejected(id);
        let held_up =
            (ack_state > Some(AckState::Pending) && (is_blocked || is_refused) && !object.has_converged())
                .then(|| self.offered(catalog, id))
                .flatten();
        let earlier =
            (ack_state == Some(AckState::Pending)).then(|| self.earlier_generation(catalog, id, object));
        Report {
            object: id,
            generation: object.generation,
            ack_state: earlier.flatten().map(|has| AckState::Earlier(Reverse(has))).or(ack_state),
            accepted,
            held_up: held_up.map(|revision| revision.serial),
        }
    }
}
