//! Which revisions and parts the API server has.

use std::collections::{BTreeMap, HashMap};

use kube::api::ObjectMeta;

use super::{format, format::Outline};
use crate::engine::Kept;

/// What is stored under one UID, by name. A part has no outline, and neither has a write of unknown outcome.
pub(super) type Entries = BTreeMap<String, Option<Outline>>;

#[derive(Default)]
pub(in crate::server::store) struct Inventory(HashMap<String, Entries>);

impl Inventory {
    pub(super) fn note(&mut self, metadata: &ObjectMeta) {
        if let Some((uid, name)) = format::uid(metadata).zip(metadata.name.as_ref()) {
            self.0.entry(uid.clone()).or_default().insert(name.clone(), format::outline(metadata));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn take(&mut self, uid: &str) -> Entries {
        self.0.remove(uid).unwrap_or_default()
    }

    pub(super) fn put(&mut self, uid: String, entries: Entries) {
        if !entries.is_empty() {
            self.0.insert(uid, entries);
        }
    }

    /// Each UID's whole generations, oldest first.
    pub(super) fn kept(&self) -> HashMap<String, Vec<Kept>> {
        let kept = |entries| {
            let mut outlines: Vec<_> = whole(entries).collect();
            outlines.sort_by_key(|outline| outline.order);
            outlines.into_iter().map(|outline| outline.kept).collect()
        };
        self.0.iter().map(|(uid, entries)| (uid.clone(), kept(entries))).collect()
    }

    /// Whether a generation that is whole here is not in `listed`.
    pub(super) fn has_more_than(&self, listed: &Self) -> bool {
        self.0.iter().any(|(uid, entries)| {
            let there = || listed.0.get(uid).into_iter().flat_map(whole);
            whole(entries).any(|ours| there().all(|it| it.kept.generation != ours.kept.generation))
        })
    }
}

/// The revisions that lack no part.
pub(super) fn whole(entries: &Entries) -> impl Iterator<Item = &Outline> {
    entries.values().flatten().filter(|outline| outline.parts.iter().all(|part| entries.contains_key(part)))
}
