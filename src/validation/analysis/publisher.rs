//! Decides when findings are published. Each change is published once. A finding that depends on Pods is held back
//! until it has lasted for `--patience`.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::{Duration, Instant},
};

use super::{Analysis, Id, Object};
use crate::model::finding::Finding;

/// The findings on one generation of an Istio object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub uid: String,
    pub generation: i64,
    /// Errors first.
    pub findings: Vec<Finding>,
}

pub struct Publisher {
    analysis: Analysis,
    patience: Duration,
    records: HashMap<Id, Record>,
    /// Exactly the records that have a `wake`.
    wakes: BTreeSet<(Instant, Id)>,
}

struct Record {
    told: Outcome,
    /// When each finding that depends on Pods may be published. The key is its code and path, so a change of
    /// wording does not restart the wait.
    due: HashMap<(&'static str, String), Instant>,
    /// The earliest time in `due` that is still in the future.
    wake: Option<Instant>,
}

impl Publisher {
    pub fn new(istio_namespace: &str, cluster_domain: &str, patience: Duration) -> Self {
        let (records, wakes) = Default::default();
        Self { analysis: Analysis::new(istio_namespace, cluster_domain), patience, records, wakes }
    }

    pub fn apply(&mut self, object: Object) {
        self.analysis.apply(object);
    }

    pub fn remove(&mut self, id: &Id) {
        self.analysis.remove(id);
        self.take_record(id);
    }

    /// Removes the objects of `kind` that are not in `listed`.
    pub(crate) fn keep_only(&mut self, kind: &str, listed: &HashSet<Id>) {
        let ids = self.analysis.store.ids();
        let gone: Vec<_> = ids.filter(|id| id.kind == kind && !listed.contains(id)).cloned().collect();
        for id in &gone {
            self.remove(id);
        }
    }

    /// When [`Self::poll`] will have something to publish even if nothing changes.
    pub fn next_wake(&self) -> Option<Instant> {
        self.wakes.first().map(|(wake, _)| *wake)
    }

    /// The outcomes that differ from those last published.
    pub fn poll(&mut self, now: Instant) -> Vec<Outcome> {
        let mut ids = self.analysis.examine().changed;
        ids.extend(self.wakes.iter().take_while(|(wake, _)| *wake <= now).map(|(_, id)| id.clone()));
        ids.into_iter().filter_map(|id| self.review(id, now)).collect()
    }

    fn take_record(&mut self, id: &Id) -> Option<Record> {
        let record = self.records.remove(id)?;
        if let Some(wake) = record.wake {
            self.wakes.remove(&(wake, id.clone()));
        }
        Some(record)
    }

    fn review(&mut self, id: Id, now: Instant) -> Option<Outcome> {
        let previous = self.take_record(&id);
        let header = self.analysis.subject(&id)?.object.header.as_ref()?;
        let previous = previous.filter(|record| record.told.uid == header.uid);
        let (mut findings, mut due) = (Vec::new(), HashMap::new());
        for found in self.analysis.found(&id) {
            let Finding { code, path, .. } = &found.finding;
            if found.rests_on_pods {
                let key = (*code, path.clone());
                let at = match &previous {
                    Some(record) => record.due.get(&key).copied(),
                    // A finding that the status already shows was published before a restart, so it is not held back again.
                    None => {
                        (header.published.contains(code) && header.published.contains(path)).then_some(now)
                    }
                };
                let at = at.unwrap_or(now + self.patience);
                due.insert(key, at);
                if at > now {
                    continue;
                }
            }
            findings.push(found.finding);
        }
        let told = Outcome { uid: header.uid.clone(), generation: header.generation, findings };
        let news = previous.is_none_or(|record| record.told != told).then(|| told.clone());
        let wake = due.values().copied().filter(|at| *at > now).min();
        self.wakes.extend(wake.map(|wake| (wake, id.clone())));
        self.records.insert(id, Record { told, due, wake });
        news
    }
}
