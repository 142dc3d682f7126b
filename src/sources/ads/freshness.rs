//! Keeps a server whose watch lags from sending a proxy older config.
//!
//! A proxy that arrives with config that this server would not have sent may come from a server that has seen later
//! edits. Its requests are put aside until the catalog is known to have every edit from before its stream opened. Only
//! then can the versions in them be recognized.

use std::{collections::BTreeMap, time::Instant};

use super::{
    Server,
    request::{MAX_MESSAGE, Request, StreamError},
};
use crate::rollout::ledger::{Ledger, StreamId};

/// For each stream. A proxy that gets no answer sends one request of each type, and few others.
const MAX_REQUESTS: usize = 64;
const MAX_BYTES: usize = 2 * MAX_MESSAGE;

#[derive(Default)]
pub(super) struct Freshness {
    /// The catalog has every edit from before this.
    confirmed: Option<Instant>,
    /// The requests of the waiting streams, ordered by when those opened.
    waiting: BTreeMap<(Instant, StreamId), Vec<Request>>,
}

impl Freshness {
    pub(super) fn covers(&self, opened: Instant) -> bool {
        self.confirmed >= Some(opened)
    }

    pub(super) fn postpone(
        &mut self,
        id: StreamId,
        opened: Instant,
        request: &Request,
    ) -> Result<(), StreamError> {
        let requests = self.waiting.entry((opened, id)).or_default();
        requests.push(request.clone());
        if requests.len() > MAX_REQUESTS || requests.iter().map(|it| it.bytes).sum::<usize>() > MAX_BYTES {
            return Err(StreamError::TooManyPostponed);
        }
        Ok(())
    }

    pub(super) fn is_waiting(&self, id: StreamId, opened: Instant) -> bool {
        self.waiting.contains_key(&(opened, id))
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
        if let Some(freshness) = &mut self.streams.freshness {
            freshness.confirmed = freshness.confirmed.max(Some(as_of));
        }
    }

    /// Handles the requests that need wait no longer. Call it once the streams have taken in the catalog's changes.
    pub(super) fn handle_postponed(&mut self, ledger: &mut Ledger, now: Instant) {
        while let Some(Freshness { confirmed, waiting }) = &mut self.streams.freshness
            && let Some(first) = waiting.first_entry().filter(|first| Some(first.key().0) <= *confirmed)
        {
            let ((_, id), requests) = first.remove_entry();
            if requests.iter().any(|request| self.handle(id, request, now).is_err()) {
                self.streams.evicted.push(id);
                self.close(ledger, id, now);
            }
        }
    }
}
