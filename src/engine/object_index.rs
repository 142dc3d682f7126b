//! Every tracked object by name, with its latest status and history.

use std::collections::{BTreeMap, BTreeSet};

use ahash::HashMap;

use super::{Kept, history::History};
use crate::{
    model::{
        object::{Kind, Meta, Name},
        source::Source,
        status::{Packed, Reason, Validation},
    },
    rollout::{
        ledger::{BitSet, ObjectId, ObjectSet},
        verdict::{Claim, Verdict},
    },
};

pub struct Record {
    /// Its `status` is moved to `shown`.
    pub meta: Meta,
    pub deleted: bool,
    pub(super) source_error: Option<String>,
    pub(super) validation: Option<Validation>,
    pub(super) verdict: Option<Verdict>,
    /// The status as the API gives it, whether or not it is written anywhere.
    pub(super) shown: Packed,
    pub(super) history: History,
    pub(super) rejected_generation: Option<i64>,
    /// The warnings about references need working out again.
    pub(super) references_stale: bool,
    /// Its generations as they were last handed out for storing.
    pub(super) kept: Vec<Kept>,
    /// The numbers of the generations that the store has shown, or that were read from what is stored.
    pub(super) seen: BitSet,
    /// The generation to which a restore took the object back. What was stored about that number may be out of date.
    pub(super) rewound_to: Option<i64>,
    /// The resource version whose status that restore brought back.
    pub(super) restored_version: Option<String>,
    /// Its next version comes from a list after an outage.
    pub(super) is_relisted: bool,
}

impl Record {
    pub(super) fn claim(&self) -> Option<Claim<'_>> {
        Some(Claim {
            verdict: self.verdict.as_ref()?,
            validation: self.validation.as_ref(),
            owned: self.meta.kstatus,
            counts: self.meta.holds_counts,
            allow_empty: self.meta.allow_empty,
        })
    }

    pub(super) fn is_rewound(&self) -> bool {
        self.rewound_to == Some(self.meta.generation)
    }

    /// Whether what is served is what the store last showed.
    pub fn is_in_store(&self) -> bool {
        !self.deleted && self.source_error.is_none()
    }

    pub fn reason(&self) -> Reason {
        self.shown.reason_at(self.meta.generation).unwrap_or(Reason::Settling)
    }

    /// How many proxies are behind.
    pub fn behind(&self) -> u64 {
        self.verdict
            .as_ref()
            .and_then(|verdict| verdict.progress)
            .map_or(0, |progress| progress.total - progress.acked)
    }
}

#[derive(Default)]
pub(super) struct ObjectIndex {
    records: HashMap<ObjectId, Box<Record>>,
    by_uid: HashMap<String, ObjectId>,
    /// Oldest first. All but the last are deleted, and still held by some proxy.
    by_name: BTreeMap<Name, Vec<ObjectId>>,
    /// Objects whose verdict may be out of date.
    pub(super) stale: ObjectSet,
    /// Objects that have changed in the ledger. That often leaves the verdict as it is.
    pub(super) recounted: ObjectSet,
    /// Objects that a waiting reader should look at again.
    pub(super) changed: BTreeSet<Name>,
}

impl ObjectIndex {
    pub(super) fn observe(&mut self, id: ObjectId, mut meta: Meta, show_stored: bool) {
        let stored = std::mem::take(&mut meta.status);
        // The control plane's own conditions change all the time, and what is shown would not follow them.
        let shown =
            if meta.name.kind.source == Source::GatewayApi { stored.only_ours() } else { stored }.pack();
        self.stale.insert(id);
        self.changed.insert(meta.name.clone());
        if let Some(record) = self.records.get_mut(&id) {
            record.validation.take_if(|_| record.meta.generation != meta.generation);
            let is_relabelled = record.meta.metadata_hash != meta.metadata_hash;
            (record.meta, record.deleted, record.is_relisted) = (meta, false, false);
            if is_relabelled {
                (record.verdict, record.shown) = (None, Packed::default());
            }
            if show_stored {
                record.shown = shown;
            }
            return;
        }
        self.by_uid.insert(meta.uid.clone(), id);
        self.by_name.entry(meta.name.clone()).or_default().push(id);
        let record = Record {
            meta,
            deleted: false,
            source_error: None,
            validation: None,
            verdict: None,
            shown,
            history: History::default(),
            rejected_generation: None,
            references_stale: false,
            kept: Vec::new(),
            seen: BitSet::default(),
            rewound_to: None,
            restored_version: None,
            is_relisted: false,
        };
        self.records.insert(id, Box::new(record));
    }

    /// Drops all that was noted under generation numbers that a restore has made available again.
    pub(super) fn rewind(&mut self, id: ObjectId, meta: &Meta) {
        if let Some(record) = self.records.get_mut(&id) {
            record.rewound_to = Some(meta.generation);
            record.restored_version.clone_from(&meta.resource_version);
            (record.validation, record.verdict, record.rejected_generation) = (None, None, None);
            (record.shown, record.history, record.kept) = Default::default();
        }
    }

    pub(super) fn is_live(&self, name: &Name) -> bool {
        self.find(name).is_some_and(|id| !self.records[&id].deleted)
    }

    pub(super) fn mark_deleted(&mut self, id: ObjectId) {
        self.note_changed(id);
        if let Some(record) = self.records.get_mut(&id) {
            (record.deleted, record.source_error, record.shown) = (true, None, Packed::default());
        }
    }

    pub(super) fn remove(&mut self, id: ObjectId) {
        self.note_changed(id);
        let Some(meta) = self.records.remove(&id).map(|record| record.meta) else { return };
        self.by_uid.remove(&meta.uid);
        if let Some(ids) = self.by_name.get_mut(&meta.name) {
            ids.retain(|other| *other != id);
            if ids.is_empty() {
                self.by_name.remove(&meta.name);
            }
        }
    }

    pub(super) fn note_changed(&mut self, id: ObjectId) {
        self.changed.extend(self.records.get(&id).map(|record| record.meta.name.clone()));
    }

    pub(super) fn mark_all_stale(&mut self) {
        self.stale.extend(self.records.keys().copied());
    }

    /// Called when a term begins. A curve would otherwise be drawn straight across the time when another replica led.
    pub(super) fn clear_histories(&mut self) {
        self.records.values_mut().for_each(|record| record.history = History::default());
    }

    pub(super) fn ids_of(&self, is_wanted: impl Fn(&Kind) -> bool) -> Vec<ObjectId> {
        self.records
            .iter()
            .filter(|(_, record)| is_wanted(record.meta.name.kind))
            .map(|(id, _)| *id)
            .collect()
    }

    pub(super) fn ids_from(&self, source: Source) -> Vec<ObjectId> {
        self.ids_of(|kind| kind.source == source)
    }

    pub(super) fn id_of(&self, uid: &str) -> Option<ObjectId> {
        self.by_uid.get(uid).copied()
    }

    /// The live object of that name, or else a deleted one.
    pub(super) fn find(&self, name: &Name) -> Option<ObjectId> {
        self.by_name.get(name)?.iter().copied().max_by_key(|id| !self.records[id].deleted)
    }

    /// Each deleted object of the same name as `id`, with the one that has the name now.
    pub(super) fn successions(&self, id: ObjectId) -> Vec<(ObjectId, ObjectId)> {
        let Some(name) = self.get(id).map(|record| &record.meta.name) else { return Vec::new() };
        let replacement = self.find(name).unwrap_or(id);
        self.by_name[name]
            .iter()
            .filter(|earlier| **earlier != replacement && self.records[earlier].deleted)
            .map(|earlier| (*earlier, replacement))
            .collect()
    }

    pub(super) fn get(&self, id: ObjectId) -> Option<&Record> {
        self.records.get(&id).map(Box::as_ref)
    }

    pub(super) fn get_mut(&mut self, id: ObjectId) -> Option<&mut Record> {
        self.records.get_mut(&id).map(Box::as_mut)
    }

    /// Like `records`, but in no order, which saves a lookup for each.
    pub(super) fn unordered(&self) -> impl Iterator<Item = (ObjectId, &Record)> {
        let all = self.records.iter().map(|(id, record)| (*id, &**record));
        all.filter(|(id, record)| !record.deleted || self.find(&record.meta.name) == Some(*id))
    }

    pub(super) fn records(&self) -> impl Iterator<Item = (ObjectId, &Record)> {
        self.by_name.keys().filter_map(|name| self.find(name)).map(|id| (id, &*self.records[&id]))
    }
}
