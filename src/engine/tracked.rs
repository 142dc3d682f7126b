//! Objects of the kinds that `--track` names, on their way from a watch to the reports.

use std::{collections::HashSet, time::Instant};

use super::Engine;
use crate::{
    model::{object::Meta, source::Source, view::View},
    rollout::{ledger::ObjectId, writes::Outcome},
    sources::report::ObservedObject,
};

impl Engine {
    /// Takes in a version of an object. One without a resource version gets no status.
    pub fn put_tracked(&mut self, mut meta: Meta, now: Instant) {
        meta.status.drop_foreign_fields(meta.kstatus, meta.holds_counts);
        let (kind, uid, generation) = (meta.name.kind.resource(), meta.uid.clone(), meta.generation);
        let is_written = meta.resource_version.is_some();
        let stored = meta.status.reason_at(generation);
        // A total that nobody keeps up to date may be of any age, so it is not used.
        let is_kept = is_written && !meta.opted_out && self.writes().is_some();
        let progress = View::new(&meta, &meta.status).progress.filter(|_| is_kept);
        let is_rewound = self.is_rewound(&meta);
        let id = self.observe(meta, now);
        if !is_written {
            self.stop_writing(id);
        }
        let stored_total = progress.map_or(0, |progress| progress.total);
        let observed_object =
            ObservedObject { id, kind: &kind, uid: &uid, generation, stored, stored_total, is_rewound };
        self.reports.put(&observed_object, &mut self.ledger, now);
    }

    pub fn delete_tracked(&mut self, uid: &str) {
        if let Some(id) =
            self.objects.id_of(uid).filter(|id| self.objects.get(*id).is_some_and(|r| !r.deleted))
        {
            self.mark_deleted(id);
            self.reports.delete(uid, &mut self.ledger);
        }
    }

    /// Notes that these are all the objects of a kind, which is given as `plural.group`.
    pub fn finish_listing(&mut self, kind: &str, listed: &HashSet<String>) {
        let missing: Vec<_> =
            self.reports.uids(kind).filter(|uid| !listed.contains(&***uid)).cloned().collect();
        for uid in missing {
            self.delete_tracked(&uid);
        }
        self.reports.set_loaded(kind);
    }

    /// The queue compares what was stored with what the watch shows, so the same fields are removed from both.
    pub(super) fn trim_written(&self, id: ObjectId, outcome: &mut Outcome) {
        let meta = self
            .objects
            .get(id)
            .map(|record| &record.meta)
            .filter(|meta| meta.name.kind.source == Source::Report);
        if let (Some(meta), Outcome::Written { status, .. }) = (meta, outcome) {
            status.drop_foreign_fields(meta.kstatus, meta.holds_counts);
        }
    }

    pub fn flush_reports(&mut self, now: Instant) {
        for (uid, generation, validation) in self.reports.flush(&mut self.ledger, now) {
            self.set_validation(&uid, generation, validation);
        }
    }
}
