//! The cluster's Pods, as far as they say something about proxies.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::sources::istio::labels::Labels;

/// istiod may still list a proxy for a moment after its Pod has gone.
const GONE_MEMORY: Duration = Duration::from_mins(1);

/// A Pod that has not finished.
#[derive(Clone, Debug, Default)]
pub struct Pod {
    /// Its labels now.
    pub labels: Labels,
    /// Its labels or annotations say that it runs one of Istio's proxies.
    pub has_proxy: bool,
    /// It is past its `Pending` phase.
    pub is_running: bool,
}

pub(super) struct Record {
    pub(super) pod: Pod,
    /// The labels that it has had all along, if they are not its present ones.
    unchanged: Option<Labels>,
    /// It was running before the observer started, so its proxy may have config from then.
    pub(super) predates_start: bool,
}

impl Record {
    pub(super) fn unchanged_labels(&self) -> &Labels {
        self.unchanged.as_ref().unwrap_or(&self.pod.labels)
    }
}

#[derive(Default)]
pub(super) struct Pods {
    /// By `namespace/name`.
    pub(super) records: HashMap<String, Record>,
    /// Those that have just gone.
    gone: HashMap<String, Instant>,
    pub(super) are_listed: bool,
}

impl Pods {
    /// Returns whether it is new or has other labels.
    pub(super) fn put(&mut self, name: &str, pod: Pod) -> bool {
        self.gone.remove(name);
        let Some(record) = self.records.get_mut(name) else {
            let predates_start = pod.is_running && !self.are_listed;
            self.records.insert(name.to_owned(), Record { pod, unchanged: None, predates_start });
            return true;
        };
        let has_changed = record.pod.labels != pod.labels;
        if has_changed {
            record.unchanged = Some(record.unchanged_labels().common_with(&pod.labels));
        }
        record.pod = pod;
        has_changed
    }

    pub(super) fn remove(&mut self, name: &str, now: Instant) {
        self.records.remove(name);
        if self.gone.len() == self.gone.capacity() {
            self.gone.retain(|_, since| now < *since + GONE_MEMORY);
        }
        self.gone.insert(name.to_owned(), now);
    }

    pub(super) fn has_just_gone(&self, name: &str, now: Instant) -> bool {
        self.gone.get(name).is_some_and(|since| now < *since + GONE_MEMORY)
    }

    pub(super) fn has_proxy(&self, name: &str) -> bool {
        self.records.get(name).is_some_and(|record| record.pod.has_proxy)
    }
}
