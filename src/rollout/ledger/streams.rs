//! What it takes to copy one ledger's streams into another.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use super::{Ledger, ObjectId, StreamId, Tally, Timer};

/// All that the ledger knows of a stream, apart from its ACK states.
#[derive(Clone, Copy, Debug)]
pub struct StreamState {
    pub source: &'static str,
    pub live: bool,
    pub introduced: bool,
    /// Until when it is a newcomer; `None` once that has passed.
    pub newcomer_until: Option<Instant>,
    /// When its proxy first connected, if it had no config then.
    pub came_new: Option<Instant>,
}

impl StreamId {
    /// Its position in a [`Tally`].
    pub fn index(self) -> u32 {
        self.0
    }
}

impl Ledger {
    /// Opens a stream that may have been open elsewhere for some time.
    pub fn adopt_stream(
        &mut self,
        source: &'static str,
        proxy: &Arc<str>,
        newcomer_until: Option<Instant>,
    ) -> StreamId {
        let stream = self.registry.open(source, proxy, newcomer_until);
        self.timers.extend(newcomer_until.map(|until| (until, Timer::NewcomerCounts(stream))));
        self.review_instances(self.registry.find_proxy_of(stream));
        stream
    }

    /// The streams that were opened, introduced, closed or removed since the last call, with their proxies.
    pub fn take_changed_streams(&mut self) -> BTreeMap<StreamId, Arc<str>> {
        self.registry.take_changed()
    }

    pub fn has_changed_streams(&self) -> bool {
        self.registry.has_any_changed()
    }

    /// Every stream of a source, with its proxy.
    pub fn streams_from(&self, source: &str) -> BTreeMap<StreamId, Arc<str>> {
        self.registry.all_from(source)
    }

    pub fn stream_state(&self, stream: StreamId) -> Option<StreamState> {
        self.registry.state(stream)
    }

    pub fn stream_states_of(&self, proxy: &str) -> impl Iterator<Item = StreamState> {
        let streams = self.registry.find(proxy).into_iter().flat_map(|proxy| self.registry.streams_of(proxy));
        streams.filter_map(|stream| self.registry.state(*stream))
    }

    /// Each stream's ACK state on the object.
    pub fn tally(&self, object: ObjectId) -> Option<&Tally> {
        Some(&self.entries.get(&object)?.streams)
    }
}
