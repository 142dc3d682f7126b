//! Checks Istio's objects against each other and against Services, Pods and Namespaces.
//!
//! An analyzer checks one object. It reads other objects only through a `View`, which records each lookup. When an
//! object changes, only the analyzers that looked it up run again.

mod analyzers;
mod dependents;
mod host;
mod istio;
mod key;
mod kubernetes;
mod labels;
mod object;
mod publisher;
pub(crate) mod slim;
mod view;
mod workloads;

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::Arc,
};

use self::{
    analyzers::Found,
    dependents::{Dependents, Task, Topic},
    view::{Store, Touched, View},
};
pub use self::{
    object::{Id, Object, Unreadable},
    publisher::{Outcome, Publisher},
};
use crate::model::finding::Finding;

pub const DEFAULT_ISTIO_NAMESPACE: &str = "istio-system";
pub const DEFAULT_CLUSTER_DOMAIN: &str = "cluster.local";
const MAX_FINDINGS: usize = 50;

/// The objects of one cluster, and what is wrong with those of Istio.
pub struct Analysis {
    store: Store,
    /// The key in `subjects` of each Istio object. A number is never used twice.
    numbers: HashMap<Id, u64>,
    subjects: HashMap<u64, Subject>,
    next_number: u64,
    dependents: Dependents,
    stale: BTreeSet<Task>,
    /// Subjects that were applied or got other findings since `examine` last returned.
    changed: BTreeSet<u64>,
}

struct Subject {
    object: Arc<Object>,
    /// One for each analyzer of the object's kind.
    runs: Vec<Run>,
}

#[derive(Default)]
struct Run {
    found: Vec<Found>,
    read: Vec<Topic>,
}

/// What one call of [`Analysis::examine`] did.
#[derive(Debug)]
pub struct Examined {
    /// How many times an analyzer ran.
    pub runs: usize,
    /// The Istio objects that were applied, or whose findings have changed.
    pub changed: Vec<Id>,
}

impl Analysis {
    pub fn new(istio_namespace: &str, cluster_domain: &str) -> Self {
        Self {
            store: Store::new(istio_namespace, cluster_domain),
            numbers: HashMap::new(),
            subjects: HashMap::new(),
            next_number: 0,
            dependents: Dependents::default(),
            stale: BTreeSet::new(),
            changed: BTreeSet::new(),
        }
    }

    /// Adds or replaces an object. Findings follow at the next [`Self::examine`].
    pub fn apply(&mut self, object: Object) {
        let is_same = self.store.get(&object.id).is_some_and(|old| old.spec == object.spec);
        let (object, touched) = self.store.insert(object);
        if !is_same {
            self.mark(touched);
        }
        if !object.is_istio() {
            return;
        }
        let number = *self.numbers.entry(object.id.clone()).or_insert_with(|| {
            self.next_number += 1;
            self.next_number
        });
        let analyzers = 0..analyzers::of(&object.id.kind).len();
        let runs = match self.subjects.remove(&number) {
            Some(subject) => subject.runs,
            None => analyzers.clone().map(|_| Run::default()).collect(),
        };
        if !is_same {
            self.stale.extend(analyzers.map(|analyzer| Task { subject: number, analyzer }));
        }
        self.subjects.insert(number, Subject { object, runs });
        self.changed.insert(number);
    }

    pub fn remove(&mut self, id: &Id) {
        let touched = self.store.remove(id);
        self.mark(touched);
        let Some(number) = self.numbers.remove(id) else { return };
        let subject = self.subjects.remove(&number).expect("each number has its subject");
        self.changed.remove(&number);
        for (analyzer, run) in subject.runs.iter().enumerate() {
            let task = Task { subject: number, analyzer };
            self.dependents.replace(task, &run.read, &[]);
            self.stale.remove(&task);
        }
    }

    pub fn contains(&self, id: &Id) -> bool {
        self.store.get(id).is_some()
    }

    fn mark(&mut self, touched: Touched) {
        for key in touched.keys {
            self.stale.extend(self.dependents.of(&Topic::Objects(key)));
        }
        self.stale.extend(self.dependents.of_workloads(&touched.workloads, &self.store.workloads));
    }

    /// Runs the analyzers that are affected by the changes since the last call.
    pub fn examine(&mut self) -> Examined {
        let runs = self.stale.len();
        for task in mem::take(&mut self.stale) {
            let Subject { object, runs } =
                self.subjects.get_mut(&task.subject).expect("a task leaves with its subject");
            let view = View::new(&self.store);
            let found = analyzers::of(&object.id.kind)[task.analyzer](object, &view);
            let (run, read) = (&mut runs[task.analyzer], view.into_topics());
            self.dependents.replace(task, &run.read, &read);
            if found != run.found {
                self.changed.insert(task.subject);
            }
            *run = Run { found, read };
        }
        let changed = mem::take(&mut self.changed);
        Examined {
            runs,
            changed: changed.iter().map(|number| self.subjects[number].object.id.clone()).collect(),
        }
    }

    /// An object's findings as of the last [`Self::examine`], errors first.
    pub fn findings(&self, id: &Id) -> Vec<Finding> {
        self.found(id).into_iter().map(|found| found.finding).collect()
    }

    fn subject(&self, id: &Id) -> Option<&Subject> {
        self.subjects.get(self.numbers.get(id)?)
    }

    fn found(&self, id: &Id) -> Vec<Found> {
        let Some(Subject { object, runs }) = self.subject(id) else { return Vec::new() };
        let mut found: Vec<_> = (analyzers::own_faults(object).into_iter())
            .chain(runs.iter().flat_map(|run| &run.found).cloned())
            .filter(|found| !object.suppresses(found.finding.code))
            .collect();
        found.sort_by_key(|found| found.finding.level);
        found.truncate(MAX_FINDINGS);
        found
    }
}
