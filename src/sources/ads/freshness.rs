//! Keeps a server whose watch lags from sending a proxy older config.
//!
//! A proxy that arrives with config that this server would not have sent may come from a server that has seen later
//! edits. The proxy is not answered until the catalog is known to have every edit from before its stream opened.

use std::{collections::BTreeSet, time::Instant};

use super::Server;
use crate::rollout::ledger::StreamId;

#[derive(Default)]
pub(super) struct Freshness {
    /// The catalog has every edit from before this.
    confirmed: Option<Instant>,
    /// The waiting streams, ordered by when they opened.
    waiting: BTreeSet<(Instant, StreamId)>,
}

impl Freshness {
    pub(super) fn wait(&mut self, id: StreamId, opened: Instant) {
        if self.confirmed < Some(opened) {
            self.waiting.insert((opened, id));
        }
    }

    pub(super) fn is_waiting(&self, id: StreamId, opened: Instant) -> bool {
        self.waiting.contains(&(opened, id))
    }

    pub(super) fn forget(&mut self, id: StreamId, opened: Instant) {
        self.waiting.remove(&(opened, id));
    }
}

impl Server {
    /// Call this if another server can see the store's edits before this one does.
    pub fn require_confirmation(&mut self) {
        self.streams.freshness.get_or_insert_default();
    }

    /// Whether some stream waits for [`Server::confirm`].
    pub fn awaits_confirmation(&self) -> bool {
        self.streams.freshness.as_ref().is_some_and(|freshness| !freshness.waiting.is_empty())
    }

    /// Notes that the catalog has every edit from before `as_of`.
    pub fn confirm(&mut self, as_of: Instant) {
        let Some(freshness) = &mut self.streams.freshness else { return };
        freshness.confirmed = freshness.confirmed.max(Some(as_of));
        let ready: Vec<_> = freshness.waiting.extract_if(.., |(opened, _)| *opened <= as_of).collect();
        for (_, id) in ready {
            self.streams.mark_dirty(id);
        }
    }
}
