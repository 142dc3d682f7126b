//! Whether the engine has seen all that a fresh list of the `XdsConfig` objects shows.

use std::{collections::HashMap, time::Instant};

use super::Engine;
use crate::model::object::XDS_CONFIG;

/// What the engine had just before the list was asked for.
pub struct Check {
    as_of: Instant,
    /// By UID, each object's generation, or `None` if it was deleted.
    objects: HashMap<String, Option<i64>>,
}

impl Engine {
    /// Call it before the list is asked for.
    pub fn start_check(&self, now: Instant) -> Check {
        let records =
            self.objects.ids_of(|kind| *kind == XDS_CONFIG).into_iter().filter_map(|id| self.objects.get(id));
        let objects =
            records.map(|it| (it.meta.uid.clone(), Some(it.meta.generation).filter(|_| !it.deleted)));
        Check { as_of: now, objects: objects.collect() }
    }

    /// Lets the streams that opened before the check be answered, unless the watch has yet to show something in
    /// `listed`. That has each object's generation by UID.
    pub fn finish_check(&mut self, check: &Check, listed: &HashMap<String, i64>) -> bool {
        let find = |uid: &String| self.objects.id_of(uid).and_then(|id| Some((id, self.objects.get(id)?)));
        let has_seen = |(uid, generation): (&String, &i64)| {
            // If the engine had a later generation than a later list shows, it has missed a restore of etcd.
            let was_ahead = check.objects.get(uid).is_some_and(|had| had.is_none_or(|had| had > *generation));
            !was_ahead
                && find(uid)
                    .is_some_and(|(_, record)| record.deleted || record.meta.generation >= *generation)
        };
        // Another replica may have ended a deleted object's grace period. Its proxies must not be sent that object
        // again.
        let has_dropped = |uid: &String| {
            find(uid).is_none_or(|(id, record)| !record.is_in_store() && !self.graces.contains(id))
        };
        let is_current = listed.iter().all(has_seen)
            && check.objects.keys().filter(|uid| !listed.contains_key(*uid)).all(has_dropped);
        if is_current {
            self.ads.confirm(check.as_of);
        }
        is_current
    }
}
