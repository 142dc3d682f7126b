//! What it takes to copy one ledger's streams into another.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use super::{Ledger, ObjectId, StreamId, Tally, Timer};

/// All that the ledger knows of a stream, apart from its standings.
#[derive(Clone, Copy, Debug)]
pub struct StreamState {
    pub source: &'static str,
    pub live: bool,
    pub introduced: bool,
    /// Until when it is a newcomer; `None` once that has passed.
    pub newcomer_until: Option<Instant>,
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
        let stream = self.roster.open(source, proxy, newcomer_until);
        self.timers.extend(newcomer_until.map(|until| (until, Timer::NewcomerCounts(stream))));
        stream
    }

    /// The streams that were opened, introduced, closed or removed since the last call, with their proxies.
    pub fn take_changed_streams(&mut self) -> BTreeMap<StreamId, Arc<str>> {
        self.roster.take_changed()
    }

    /// Every stream of a source, with its proxy.
    pub fn streams_from(&self, source: &str) -> BTreeMap<StreamId, Arc<str>> {
        self.roster.all_from(source)
    }

    pub fn stream_state(&self, stream: StreamId) -> Option<StreamState> {
        self.roster.state(stream)
    }

    pub fn stream_states_of(&self, proxy: &str) -> impl Iterator<Item = StreamState> {
        let streams = self.roster.find(proxy).into_iter().flat_map(|proxy| self.roster.streams_of(proxy));
        streams.filter_map(|stream| self.roster.state(*stream))
    }

    /// Where each stream stands on the object.
    pub fn tally(&self, object: ObjectId) -> Option<&Tally> {
        Some(&self.entries.get(&object)?.streams)
    }

    /// Gives up waiting for a number of proxies, since their names are known instead.
    pub fn stop_expecting_proxies(&mut self) {
        if let Some(absentees) = &mut self.absentees {
            absentees.expected = 0;
        }
    }
}
