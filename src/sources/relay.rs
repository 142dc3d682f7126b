//! The state machine of `rollcall relay`, which sits between one Envoy Gateway and its proxies.
//!
//! A server asks it about versions of objects (*checks*). A *round* answers them in three steps. The relay waits until
//! Envoy Gateway lists the versions. It then raises the number on a *beacon*, which Envoy Gateway sends to the proxies
//! from a snapshot that has those versions. At last it waits for each proxy's [`answers`] to that snapshot.

pub mod admin;
mod answers;
pub mod connection;
pub mod messages;
mod rounds;
pub mod scan;
mod stream;
pub mod tap;
mod updates;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Instant,
};

use roaring::RoaringBitmap;

use self::{
    answers::{Answers, Refusals},
    messages::{Request, Response},
    rounds::{Fleet, Reads},
    scan::Unreadable,
    stream::Stream,
    tap::Noted,
    updates::Outbox,
};
pub use self::{rounds::ReadError, stream::Peer};
use crate::model::proto::relay::{Beacon, Check, Orders};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(u64);

/// What has to be done to a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// Send a probe to Envoy Gateway, after the requests that have been handled.
    Probe,
    /// End it, so that the proxy connects again.
    End,
}

/// What has to be done for the rounds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Read these kinds from the admin port, and answer with [`Relay::handle_listing`].
    Read(BTreeSet<String>),
    /// Raise the beacon's number above what it is and above `floor`, and answer with [`Relay::handle_written`].
    Write {
        beacon: Beacon,
        floor: u64,
        /// Its route and its endpoints may be missing.
        repair: bool,
    },
}

#[derive(Default)]
pub struct Relay {
    streams: BTreeMap<StreamId, Stream>,
    last_stream: u64,
    checks: BTreeMap<u32, Check>,
    checks_by_fleet: BTreeMap<String, RoaringBitmap>,
    /// The checks whose versions Envoy Gateway has listed.
    seen: RoaringBitmap,
    /// The fleets that can have a beacon.
    fleets: BTreeMap<String, Fleet>,
    /// The fleets whose beacon is being written.
    writing: BTreeSet<String>,
    reads: Reads,
    commands: Vec<(StreamId, Command)>,
    /// Something has happened that [`Relay::advance`] has yet to see.
    needs_advance: bool,
    outbox: Outbox,
}

impl Relay {
    /// `namespace` is Envoy Gateway's.
    pub fn new(name: String, namespace: String) -> Self {
        Self { outbox: Outbox::new(name, namespace), ..Self::default() }
    }

    /// Call it once the stream's connection to Envoy Gateway is open.
    pub fn open(&mut self, peer: Peer, now: Instant) -> StreamId {
        self.last_stream += 1;
        let last_check = self.checks.last_key_value().map_or(0, |(id, _)| *id);
        self.streams.insert(StreamId(self.last_stream), Stream::new(peer, last_check, now));
        StreamId(self.last_stream)
    }

    pub fn close(&mut self, id: StreamId) {
        if self.streams.remove(&id).is_some() {
            self.outbox.note_closed(id);
            self.needs_advance = true;
        }
    }

    /// Call it before the last bytes of the request go on.
    pub fn handle_request(&mut self, id: StreamId, request: Noted<Request>, now: Instant) {
        let Some(stream) = self.streams.get_mut(&id).filter(|stream| stream.fault.is_none()) else { return };
        let mut is_news = false;
        let outcome = request.and_then(|mut request| {
            if stream.node.is_empty() {
                (stream.node, stream.fleet) = (mem::take(&mut request.node), mem::take(&mut request.cluster));
                is_news = true;
            }
            stream.answers.take_request(request)
        });
        if is_news {
            self.reads.hurry(now);
        }
        is_news |= outcome != Ok(Refusals::Unchanged);
        self.follow_up(id, outcome.err(), is_news);
    }

    /// Call it before the last bytes of the response go on.
    pub fn handle_response(&mut self, id: StreamId, response: Noted<Response>) {
        let Some(stream) = self.streams.get_mut(&id).filter(|stream| stream.fault.is_none()) else { return };
        let is_news = !mem::replace(&mut stream.has_response, true);
        let outcome = response.and_then(|response| {
            let fleet = self.fleets.get_mut(&stream.fleet);
            let beacon = fleet.map_or(0, |fleet| {
                let own = response.beacons.iter().filter(|(from, _)| *from == fleet.beacon.namespace);
                let number = own.map(|(_, number)| *number).max().unwrap_or(0);
                self.needs_advance |= fleet.note_sent(number);
                number
            });
            stream.answers.take_response(response, beacon)
        });
        self.follow_up(id, outcome.err(), is_news);
    }

    fn follow_up(&mut self, id: StreamId, fault: Option<Unreadable>, is_news: bool) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        if fault.is_some() {
            (stream.fault, stream.answers) = (fault, Answers::default());
        }
        self.commands.extend(stream.answers.advance().then_some((id, Command::Probe)));
        if stream.end_rounds() || is_news || fault.is_some() {
            self.outbox.note_changed(id);
        }
        self.needs_advance |= is_news;
    }

    pub fn handle_orders(&mut self, Orders { checks, withdrawn, beacons }: Orders, now: Instant) {
        if let Some(beacons) = beacons {
            self.place_beacons(beacons.all);
        }
        if !checks.is_empty() {
            self.reads.hurry(now);
        }
        for check in checks {
            for fleet in &check.fleets {
                self.checks_by_fleet.entry(fleet.clone()).or_default().insert(check.id);
            }
            self.checks.insert(check.id, check);
        }
        if !withdrawn.is_empty() {
            for id in &withdrawn {
                self.checks.remove(id);
            }
            self.forget_withdrawn();
        }
        self.needs_advance = true;
    }

    /// Forgets the checks of a link that has ended, and starts the updates afresh.
    pub fn reset_link(&mut self) {
        self.checks.clear();
        self.forget_withdrawn();
        self.streams.values_mut().for_each(|stream| stream.last_older_check = 0);
        self.outbox.restart(self.streams.keys().copied());
        self.needs_advance = true;
    }

    fn forget_withdrawn(&mut self) {
        let kept: RoaringBitmap = self.checks.keys().copied().collect();
        self.seen &= &kept;
        self.reads.keep_checks(&kept);
        self.streams.values_mut().for_each(|stream| stream.keep_checks(&kept));
        self.checks_by_fleet.retain(|_, checks| {
            *checks &= &kept;
            !checks.is_empty()
        });
    }

    pub fn take_commands(&mut self) -> Vec<(StreamId, Command)> {
        mem::take(&mut self.commands)
    }

    pub fn needs_advance(&self) -> bool {
        self.needs_advance
    }
}
