//! What the relay has yet to tell the server. It holds no content, so a slow server makes nothing queue up.

use std::{collections::BTreeSet, mem};

use prost::Message as _;
use roaring::RoaringBitmap;

use super::{ReadError, Relay, StreamId};
use crate::model::proto::relay::{BeaconTrouble, Update};

/// No more streams are added to an update of this size.
const FULL: usize = 512 << 10;

#[derive(Default)]
pub(super) struct Outbox {
    name: String,
    namespace: String,
    /// `None` until the admin port has first been asked for it.
    controller: Option<Result<String, ReadError>>,
    changed: BTreeSet<StreamId>,
    closed: Vec<u64>,
    /// What the server has been told on this link.
    told_streams: BTreeSet<StreamId>,
    told_seen: RoaringBitmap,
    told_state: Option<Update>,
}

impl Outbox {
    pub(super) fn new(name: String, namespace: String) -> Self {
        Self { name, namespace, ..Self::default() }
    }

    pub(super) fn note_changed(&mut self, id: StreamId) {
        self.changed.insert(id);
    }

    pub(super) fn note_closed(&mut self, id: StreamId) {
        self.changed.remove(&id);
        self.closed.extend(self.told_streams.remove(&id).then_some(id.0));
    }

    pub(super) fn restart(&mut self, streams: impl Iterator<Item = StreamId>) {
        self.changed = streams.collect();
        (self.closed, self.told_streams, self.told_seen, self.told_state) = Default::default();
    }
}

impl Relay {
    /// Takes the name of Envoy Gateway's controller, or why it cannot be read.
    pub fn handle_controller(&mut self, name: Result<String, ReadError>) {
        self.outbox.controller = Some(name);
        self.needs_advance = true;
    }

    pub fn has_changed_streams(&self) -> bool {
        !self.outbox.changed.is_empty() || !self.outbox.closed.is_empty()
    }

    /// `None` if there is nothing to tell.
    pub fn next_update(&mut self) -> Option<Update> {
        let mut update = self.state()?;
        let outbox = &mut self.outbox;
        let is_state_new = outbox.told_state.replace(update.clone()).as_ref() != Some(&update);
        update.closed = mem::take(&mut outbox.closed);
        let mut size = 0;
        while size < FULL
            && let Some(id) = outbox.changed.pop_first()
        {
            let Some(stream) = self.streams.get(&id).filter(|stream| stream.is_reported()) else { continue };
            let described = stream.describe(id.0, &outbox.namespace);
            size += described.encoded_len();
            outbox.told_streams.insert(id);
            update.streams.push(described);
        }
        // The server starts to count at `seen`, so it has to know of every stream by then.
        if outbox.changed.is_empty() {
            update.seen =
                (&self.seen - mem::replace(&mut outbox.told_seen, self.seen.clone())).into_iter().collect();
        }
        (is_state_new || !(update.closed.is_empty() && update.streams.is_empty() && update.seen.is_empty()))
            .then_some(update)
    }

    /// The part that every update repeats.
    fn state(&self) -> Option<Update> {
        let controller = self.outbox.controller.as_ref()?;
        let error = controller.as_ref().err().or(self.reads.error.as_ref());
        let troubled = self
            .fleets
            .iter()
            .filter(|(name, fleet)| fleet.is_in_trouble() && self.checks_by_fleet.contains_key(*name));
        Some(Update {
            relay: self.outbox.name.clone(),
            controller: controller.clone().unwrap_or_default(),
            fault: error.map(|error| error.cause.clone()).unwrap_or_default(),
            is_down: error.is_some_and(|error| error.is_refused) && self.streams.is_empty(),
            troubles: troubled
                .map(|(name, it)| BeaconTrouble {
                    fleet: name.clone(),
                    fault: it.fault.clone().unwrap_or_default(),
                })
                .collect(),
            ..Update::default()
        })
    }
}
