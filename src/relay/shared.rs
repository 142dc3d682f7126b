//! The relay's state machine behind a lock, with the signals that wake the tasks around it.

use std::{collections::HashMap, sync::Arc, time::Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    server::signal::Signal,
    sources::relay::{Command, Peer, Relay, StreamId},
};

/// How a stream's connection is told of a [`Command`].
#[derive(Default)]
pub(super) struct Signals {
    pub(super) probe: Signal,
    pub(super) end: Signal,
}

pub(super) struct Shared {
    state: Mutex<(Relay, HashMap<StreamId, Arc<Signals>>)>,
    pub(super) needs_advance: Notify,
    pub(super) has_update: Notify,
}

impl Shared {
    pub(super) fn new(relay: Relay) -> Self {
        Self {
            state: Mutex::new((relay, HashMap::new())),
            needs_advance: Notify::new(),
            has_update: Notify::new(),
        }
    }

    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Relay, Instant) -> T) -> T {
        let (relay, streams) = &mut *self.state.lock();
        let result = change(relay, Instant::now());
        for (id, command) in relay.take_commands() {
            match (streams.get(&id), command) {
                (Some(signals), Command::Probe) => signals.probe.raise(),
                (Some(signals), Command::End) => signals.end.raise(),
                (None, _) => {}
            }
        }
        if relay.needs_advance() {
            self.needs_advance.notify_one();
        }
        if relay.has_changed_streams() {
            self.has_update.notify_one();
        }
        result
    }

    pub(super) fn streams(&self) -> usize {
        self.state.lock().1.len()
    }

    pub(super) fn open(&self, peer: Peer) -> (StreamId, Arc<Signals>) {
        let (relay, streams) = &mut *self.state.lock();
        let id = relay.open(peer, Instant::now());
        (id, streams.entry(id).or_default().clone())
    }

    pub(super) fn close(&self, id: StreamId) {
        self.state.lock().1.remove(&id);
        self.update(|relay, _| relay.close(id));
    }
}
