//! Since when one replica has had each object, and what it had when a proxy last refused something.

use std::{collections::HashMap, time::Instant};

use super::DELETION_MEMORY;
use crate::istio::reply::Listing;

/// A generation of an object, or its deletion.
#[derive(Clone, Debug)]
pub(super) struct Version {
    pub(super) uid: String,
    pub(super) generation: Option<i64>,
}

impl Version {
    pub(super) fn is_deletion(&self) -> bool {
        self.generation.is_none()
    }

    /// Whether a store that lists this generation, or none, has got as far as this version.
    fn is_reached_by(&self, listed: Listed) -> bool {
        match (self.generation, listed) {
            (Some(wanted), Listed::At(generation)) => generation >= wanted,
            (None, Listed::Gone) => true,
            _ => false,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Listed {
    At(i64),
    Gone,
}

struct Trace {
    listed: Listed,
    since: Instant,
    /// What the first listing after the latest refusal showed.
    at_refusal: Option<Listed>,
}

#[derive(Default)]
pub(super) struct Store {
    traces: HashMap<String, Trace>,
    /// When the latest listing was asked for, and when it came.
    pub(super) listed: Option<(Instant, Instant)>,
}

impl Store {
    /// A refusal can only be about what the replica had by then, so a listing taken after it names
    /// every suspect, however far our own watch lags.
    pub(super) fn take(&mut self, listing: Listing, after_refusal: bool, asked: Instant, now: Instant) {
        let Listing(mut generations) = listing;
        self.traces.retain(|uid, trace| {
            let listed = generations.remove(uid).map_or(Listed::Gone, Listed::At);
            if trace.listed != listed {
                (trace.listed, trace.since) = (listed, now);
            }
            if after_refusal {
                trace.at_refusal = Some(listed);
            }
            // Twice as long, since our own watch may have shown the deletion later.
            listed != Listed::Gone || now < trace.since + 2 * DELETION_MEMORY
        });
        self.traces.extend(generations.into_iter().map(|(uid, generation)| {
            let listed = Listed::At(generation);
            (uid, Trace { listed, since: now, at_refusal: after_refusal.then_some(listed) })
        }));
        self.listed = Some((asked, now));
    }

    /// Since when the replica is known to have had the version, which our watch showed at `arrived`.
    pub(super) fn has_since(&self, version: &Version, arrived: Instant) -> Option<Instant> {
        match self.traces.get(&version.uid) {
            Some(trace) => version.is_reached_by(trace.listed).then_some(trace.since),
            None => self
                .listed
                .filter(|(asked, _)| version.is_deletion() && *asked >= arrived)
                .map(|(_, came)| came),
        }
    }

    /// Notes the absence of an object that came and went between two listings, so that it has a date.
    pub(super) fn note_absent(&mut self, version: &Version, arrived: Instant, after_refusal: bool) {
        if !self.traces.contains_key(&version.uid)
            && let Some(since) = self.has_since(version, arrived)
        {
            let trace =
                Trace { listed: Listed::Gone, since, at_refusal: after_refusal.then_some(Listed::Gone) };
            self.traces.insert(version.uid.clone(), trace);
        }
    }

    /// Whether some refusal came when the replica may already have had the version.
    pub(super) fn suspects(&self, version: &Version) -> bool {
        let at_refusal = self.traces.get(&version.uid).and_then(|trace| trace.at_refusal);
        at_refusal.is_some_and(|listed| version.is_reached_by(listed))
    }

    pub(super) fn acquit(&mut self, uid: &str) {
        if let Some(trace) = self.traces.get_mut(uid) {
            trace.at_refusal = None;
        }
    }
}
