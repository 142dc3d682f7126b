//! Since when one istiod has had each object.

use std::{collections::HashMap, time::Instant};

use super::DELETION_MEMORY;
use crate::sources::istio::reply::Listed;

/// A version of an object, or its deletion.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::struct_field_names, reason = "it is Kubernetes' name")]
pub(super) struct Version {
    pub(super) uid: String,
    pub(super) generation: Option<i64>,
    /// Set if the generation alone does not tell this version from the one before.
    pub(super) resource_version: Option<u64>,
}

impl Version {
    pub(super) fn is_deletion(&self) -> bool {
        self.generation.is_none()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    At(i64),
    Gone,
    Unknown,
}

struct Record {
    state: State,
    since: Instant,
    /// With the time of the first listing that showed it.
    resource_version: (Option<u64>, Instant),
}

impl Record {
    fn new(state: State, now: Instant) -> Self {
        Self { state, since: now, resource_version: (None, now) }
    }

    /// Since when it has had this resource version or a later one, as far as that is known.
    fn since(&self, wanted: Option<u64>) -> Option<Instant> {
        let (listed, since) = self.resource_version;
        if wanted.is_none() { Some(self.since) } else { (listed >= wanted).then_some(since) }
    }
}

#[derive(Default)]
pub(super) struct Store {
    /// By UID.
    records: HashMap<String, Record>,
    /// When the latest listing was asked for, and when it came.
    pub(super) listed: Option<(Instant, Instant)>,
}

impl Store {
    pub(super) fn take(&mut self, versions: &HashMap<String, Listed>, asked: Instant, now: Instant) {
        for uid in versions.keys() {
            if !self.records.contains_key(uid) {
                self.records.insert(uid.clone(), Record::new(State::Unknown, now));
            }
        }
        self.records.retain(|uid, record| {
            let listed = versions.get(uid);
            let state = listed.map_or(State::Gone, |listed| State::At(listed.generation));
            if record.state != state {
                *record = Record::new(state, now);
            }
            let resource_version = listed.and_then(|listed| listed.resource_version);
            if record.resource_version.0 != resource_version {
                record.resource_version = (resource_version, now);
            }
            // Twice as long, since our own watch may have shown the deletion later.
            state != State::Gone || now < record.since + 2 * DELETION_MEMORY
        });
        self.listed = Some((asked, now));
    }

    /// The generation that the istiod lists, and since when.
    pub(super) fn generation_of(&self, uid: &str) -> Option<(i64, Instant)> {
        let record = self.records.get(uid)?;
        match record.state {
            State::At(generation) => Some((generation, record.since)),
            State::Gone | State::Unknown => None,
        }
    }

    /// Makes the object wait for another listing.
    pub(super) fn distrust(&mut self, uid: &str) {
        if let Some(record) = self.records.get_mut(uid) {
            record.state = State::Unknown;
        }
    }

    /// Since when the istiod is known to have had the version, which our watch showed at `arrived`. A higher
    /// generation does not count, since it may be one that a restore of etcd has lost.
    pub(super) fn has_since(&self, version: &Version, arrived: Instant) -> Option<Instant> {
        let Some(generation) = version.generation else { return self.lacks_since(&version.uid, arrived) };
        let record = self.records.get(&version.uid).filter(|record| record.state == State::At(generation))?;
        record.since(version.resource_version)
    }

    /// Since when the istiod is known not to have had the object.
    pub(super) fn lacks_since(&self, uid: &str, arrived: Instant) -> Option<Instant> {
        match self.records.get(uid) {
            Some(record) => (record.state == State::Gone).then_some(record.since),
            None => self.listed.filter(|(asked, _)| *asked >= arrived).map(|(_, came)| came),
        }
    }

    /// Since when the istiod has had this version or a later one.
    pub(super) fn has_reached_since(&self, version: &Version) -> Option<Instant> {
        let record = self.records.get(&version.uid)?;
        match (version.generation, record.state) {
            (Some(wanted), State::At(generation)) if generation >= wanted => {
                record.since(version.resource_version)
            }
            (None, State::Gone) => Some(record.since),
            _ => None,
        }
    }

    /// Gives a date to the absence of an object that no listing has shown, which later listings then keep.
    pub(super) fn note_absent(&mut self, uid: &str, arrived: Instant) {
        if !self.records.contains_key(uid)
            && let Some(since) = self.lacks_since(uid, arrived)
        {
            self.records.insert(uid.to_owned(), Record::new(State::Gone, since));
        }
    }
}
