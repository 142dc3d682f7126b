//! Wakes the requests that wait for an object to change.

use std::{collections::BTreeSet, sync::Arc};

use tokio::sync::broadcast;

use crate::model::object::Name;

/// How many batches a subscriber may fall behind.
const BACKLOG: usize = 256;

pub(super) struct Changes(broadcast::Sender<Arc<BTreeSet<Name>>>);

impl Default for Changes {
    fn default() -> Self {
        Self(broadcast::Sender::new(BACKLOG))
    }
}

impl Changes {
    pub(super) fn announce(&self, objects: BTreeSet<Name>) {
        if !objects.is_empty() {
            _ = self.0.send(Arc::new(objects));
        }
    }

    /// Subscribe before reading the engine, or a change between the two is missed.
    pub(super) fn subscribe(&self) -> Subscription {
        Subscription(self.0.subscribe())
    }
}

pub(super) struct Subscription(broadcast::Receiver<Arc<BTreeSet<Name>>>);

impl Subscription {
    /// The next objects that may have changed. `None` if some were missed, so that any object may have.
    pub(super) async fn next(&mut self) -> Option<Arc<BTreeSet<Name>>> {
        self.0.recv().await.ok()
    }

    /// Waits for changes to the wanted objects, and returns all that there are so far. `None` as for `next`.
    pub(super) async fn matching(&mut self, is_wanted: impl Fn(&Name) -> bool) -> Option<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        while names.is_empty() || !self.0.is_empty() {
            let batch = if names.is_empty() { self.next().await } else { self.0.try_recv().ok() }?;
            names.extend(batch.iter().filter(|object| is_wanted(object)).map(|object| object.name.clone()));
        }
        Some(names)
    }

    /// Returns when this object may have changed.
    pub(super) async fn of(&mut self, object: &Name) {
        while self.next().await.is_some_and(|changed| !changed.contains(object)) {}
    }
}
