//! Records what each analyzer looked up, so that a change can find the analyzers that must run again.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ptr,
    sync::Arc,
};

use super::{
    key::Key,
    kubernetes::Workload,
    workloads,
    workloads::{Selector, Workloads},
};

/// One analyzer on one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Task {
    pub(super) subject: u64,
    pub(super) analyzer: usize,
}

/// Something that an analyzer asked of the view.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Topic {
    Objects(Key),
    Workloads(Selector),
    /// Only whether any workload matches. Thousands of objects may ask about `version=v1`, and the answer seldom changes.
    AnyWorkload(Selector),
}

impl Topic {
    /// An index term that every workload which can affect this topic has.
    fn term(&self) -> Option<&str> {
        match self {
            Self::Objects(_) => None,
            Self::Workloads(selector) | Self::AnyWorkload(selector) => selector.terms().next(),
        }
    }
}

/// Neither map holds an empty set.
#[derive(Default)]
pub(super) struct Dependents {
    tasks: HashMap<Topic, BTreeSet<Task>>,
    by_term: HashMap<String, HashSet<Topic>>,
}

impl Dependents {
    pub(super) fn replace(&mut self, task: Task, old: &[Topic], new: &[Topic]) {
        if old == new {
            return;
        }
        for topic in old {
            self.forget(task, topic);
        }
        for topic in new {
            let tasks = self.tasks.entry(topic.clone()).or_default();
            if let Some(term) = topic.term().filter(|_| tasks.is_empty()) {
                self.by_term.entry(term.to_owned()).or_default().insert(topic.clone());
            }
            tasks.insert(task);
        }
    }

    fn forget(&mut self, task: Task, topic: &Topic) {
        let Some(tasks) = self.tasks.get_mut(topic) else { return };
        tasks.remove(&task);
        if !tasks.is_empty() {
            return;
        }
        self.tasks.remove(topic);
        if let Some(term) = topic.term()
            && let Some(topics) = self.by_term.get_mut(term)
            && topics.remove(topic)
            && topics.is_empty()
        {
            self.by_term.remove(term);
        }
    }

    pub(super) fn of(&self, topic: &Topic) -> impl Iterator<Item = Task> + use<'_> {
        self.tasks.get(topic).into_iter().flatten().copied()
    }

    /// The tasks that are affected by workloads which were just added to `all` or removed from it.
    pub(super) fn of_workloads(&self, changed: &[Arc<Workload>], all: &Workloads) -> Vec<Task> {
        let mut tasks = Vec::new();
        let is_changed =
            |other: &Workload| changed.iter().any(|workload| ptr::eq(&raw const **workload, other));
        for workload in changed {
            for topic in workloads::terms(workload).filter_map(|term| self.by_term.get(term)).flatten() {
                let is_concerned = match topic {
                    Topic::Objects(_) => false,
                    Topic::Workloads(selector) => selector.selects(workload),
                    Topic::AnyWorkload(selector) => {
                        selector.selects(workload) && all.select(selector).all(is_changed)
                    }
                };
                if is_concerned {
                    tasks.extend(self.of(topic));
                }
            }
        }
        tasks
    }
}
