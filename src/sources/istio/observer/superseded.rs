//! The oldest unfinished generation of an object that has been edited again.
//!
//! Under steady edits the newest generation never lasts for a whole round. So this one goes through a round of
//! its own, which shows that every proxy has it or a later one.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use super::{
    istiod::Istiod,
    object::{PendingObject, Stage, earliest},
    store::Version,
};

pub(super) struct Superseded {
    version: Version,
    pub(super) generation: i64,
    pub(super) stage: Stage,
    /// When an istiod first listed it or a later one.
    pub(super) listed: Option<Instant>,
    /// By istiod, the first generation from this one on that it was seen to list, and since when.
    listings: BTreeMap<Arc<str>, (i64, Instant)>,
}

impl Superseded {
    /// What is still to be followed of an object that gives way to a later generation.
    pub(super) fn of(object: PendingObject) -> Self {
        let PendingObject { version, generation, stage, listed, superseded, .. } = object;
        superseded.unwrap_or(Self { version, generation, stage, listed, listings: BTreeMap::new() })
    }

    /// Keeps the first date, which each later generation would otherwise move on.
    pub(super) fn note_listings(&mut self, istiods: &BTreeMap<Arc<str>, Istiod>) {
        for (name, istiod) in istiods {
            let since = istiod.store.has_reached_since(&self.version);
            self.listed = earliest([self.listed, since]);
            match istiod.store.generation_of(&self.version.uid).zip(since) {
                Some(((generation, _), since)) => {
                    let first = self.listings.entry(name.clone()).or_insert((generation, since));
                    if generation < first.0 {
                        *first = (generation, since);
                    }
                }
                None => _ = self.listings.remove(name),
            }
        }
    }

    /// Since when the istiod has had this generation or a later one. What it listed counts only once our
    /// own watch has got as far, since it may be a generation that a restore of etcd has lost.
    pub(super) fn had_since(&self, istiod: &str, newest: i64) -> Option<Instant> {
        self.listings.get(istiod).filter(|(generation, _)| *generation <= newest).map(|(_, since)| *since)
    }

    pub(super) fn begin_again(&mut self) {
        self.stage = Stage::Waiting;
        self.listings.clear();
    }
}
