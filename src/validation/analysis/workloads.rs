//! Finds workloads by label. Replicas are one entry, so that most Pod events change nothing.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{kubernetes::Workload, labels::Labels};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Selector {
    /// `None` selects in every namespace.
    namespace: Option<String>,
    labels: Labels,
}

impl Selector {
    pub(super) fn anywhere(labels: &Labels) -> Self {
        Self { namespace: None, labels: labels.clone() }
    }

    pub(super) fn within(namespace: &str, labels: &Labels) -> Self {
        Self { namespace: Some(namespace.to_owned()), labels: labels.clone() }
    }

    pub(super) fn selects(&self, workload: &Workload) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| *namespace == workload.namespace)
            && self.labels.selects(&workload.labels)
    }

    /// Index terms that every selected workload has among its [`terms`]. There is at least one.
    pub(super) fn terms(&self) -> impl Iterator<Item = &str> {
        self.labels.iter().chain(self.namespace.as_deref()).chain([""])
    }
}

/// The index terms of a workload: its labels, its namespace, and the empty term that all share.
pub(super) fn terms(workload: &Workload) -> impl Iterator<Item = &str> {
    workload.labels.iter().chain([workload.namespace.as_str(), ""])
}

#[derive(Default)]
pub(super) struct Workloads {
    groups: HashMap<Arc<Workload>, Group>,
    by_term: HashMap<Box<str>, BTreeMap<u64, Arc<Workload>>>,
    next_number: u64,
}

struct Group {
    number: u64,
    /// Never zero.
    replicas: usize,
}

impl Workloads {
    /// Adds a replica, and gives the copy that all replicas share and whether it is the first.
    pub(super) fn add(&mut self, workload: &Arc<Workload>) -> (Arc<Workload>, bool) {
        let entry = self.groups.entry(Arc::clone(workload));
        let shared = Arc::clone(entry.key());
        let group = entry.or_insert(Group { number: self.next_number, replicas: 0 });
        group.replicas += 1;
        if group.replicas == 1 {
            self.next_number += 1;
            for term in terms(workload) {
                self.by_term.entry(term.into()).or_default().insert(group.number, Arc::clone(workload));
            }
        }
        (shared, group.replicas == 1)
    }

    /// Removes a replica, and says whether it was the last.
    pub(super) fn remove(&mut self, workload: &Workload) -> bool {
        let group = self.groups.get_mut(workload).expect("a replica is added before it is removed");
        group.replicas -= 1;
        if group.replicas > 0 {
            return false;
        }
        for term in terms(workload) {
            let Some(filed) = self.by_term.get_mut(term) else { continue };
            filed.remove(&group.number);
            if filed.is_empty() {
                self.by_term.remove(term);
            }
        }
        self.groups.remove(workload);
        true
    }

    /// The order depends on the order of earlier events, so a finding must not depend on it.
    pub(super) fn select<'a>(&'a self, selector: &Selector) -> impl Iterator<Item = &'a Workload> {
        let filed = selector.terms().map(|term| self.by_term.get(term));
        let rarest = filed.min_by_key(|filed| filed.map_or(0, BTreeMap::len)).flatten();
        rarest
            .into_iter()
            .flat_map(BTreeMap::values)
            .map(Arc::as_ref)
            .filter(|workload| selector.selects(workload))
    }
}
