//! When the relay reads the admin port, writes a beacon, or has a proxy connect again.

use std::{
    collections::BTreeMap,
    mem,
    time::{Duration, Instant},
};

use roaring::RoaringBitmap;

use super::{Action, Command, Relay, StreamId, admin::Listing};
use crate::model::{backoff::doubled, proto::relay::Beacon};

/// While a version is not listed, the pause between reads is a quarter of the wait so far, within these bounds.
const READ_PAUSE: (Duration, Duration) = (Duration::from_millis(5), Duration::from_secs(5));
/// The least time between two writes of a fleet's beacon. Each costs Envoy Gateway a whole translation.
const WRITE_INTERVAL: Duration = Duration::from_millis(100);
/// A beacon that has not come is written again after this long, and then after pauses that double.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(30);
/// After this many retries, the verdict says that the beacon does not come.
const UNHEARD_AFTER: u32 = 2;
/// Unless there is a new check, a proxy with leftovers connects again at most this often.
const RECONNECT_INTERVAL: Duration = Duration::from_secs(30);

/// Why the admin port could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReadError {
    pub cause: String,
    /// Nothing listens on the port.
    pub is_refused: bool,
}

struct Read {
    checks: RoaringBitmap,
    /// The streams up to this one were open when it began.
    last_stream: StreamId,
    began: Instant,
}

#[derive(Default)]
pub(super) struct Reads {
    under_way: Option<Read>,
    /// When a check or a stream was last added, and whether a read has begun since.
    latest_need: Option<(Instant, bool)>,
    /// When the last read ended, and how long it took.
    last: Option<(Instant, Duration)>,
    pub(super) error: Option<ReadError>,
}

impl Reads {
    pub(super) fn hurry(&mut self, now: Instant) {
        self.latest_need = Some((now, false));
    }

    pub(super) fn keep_checks(&mut self, kept: &RoaringBitmap) {
        self.under_way.iter_mut().for_each(|read| read.checks &= kept);
        self.error.take_if(|_| kept.is_empty());
    }

    /// Envoy Gateway copies all its objects for each read, so it gets at least as long a rest.
    fn not_before(&self) -> Option<Instant> {
        let (ended, took) = self.last?;
        let waited = self.latest_need.filter(|(_, has_read)| *has_read).map(|(at, _)| (ended - at) / 4);
        Some(ended + waited.map_or(took, |pause| pause.max(took).max(READ_PAUSE.0)).min(READ_PAUSE.1))
    }
}

#[derive(Default)]
pub(super) struct Fleet {
    pub(super) beacon: Beacon,
    /// The beacon's route has been written where it belongs now.
    is_placed: bool,
    /// The number of the last write, and when that ended.
    written: Option<(u64, Instant)>,
    highest_sent: u64,
    /// How many writes in a row have failed or gone unheard.
    retries: u32,
    pub(super) fault: Option<String>,
}

impl Fleet {
    /// Returns whether this is the first stream to be sent the last beacon.
    pub(super) fn note_sent(&mut self, number: u64) -> bool {
        let was_heard = self.is_heard();
        self.highest_sent = self.highest_sent.max(number);
        self.is_heard() && !was_heard
    }

    fn is_heard(&self) -> bool {
        self.fault.is_none() && self.written.is_none_or(|(number, _)| number <= self.highest_sent)
    }

    pub(super) fn is_in_trouble(&self) -> bool {
        self.fault.is_some() || (self.retries >= UNHEARD_AFTER && !self.is_heard())
    }

    /// The next write waits for Envoy Gateway to send the last, so a slow translation spaces them out.
    fn not_before(&self, has_new_checks: bool) -> Option<Instant> {
        let retry = doubled(FIRST_RETRY, self.retries, MAX_RETRY);
        let pause = match (has_new_checks, self.is_heard()) {
            (true, true) => WRITE_INTERVAL,
            (true, false) => FIRST_RETRY,
            (false, _) => retry,
        };
        self.written.map(|(_, at)| at + pause)
    }
}

impl Relay {
    /// What to do now, and when to call this again at the latest.
    pub fn advance(&mut self, now: Instant) -> (Vec<Action>, Option<Instant>) {
        self.needs_advance = false;
        let (mut actions, mut deadlines) = (Vec::new(), Vec::new());
        let mut is_due =
            |at: Option<Instant>| at.filter(|at| *at > now).map(|at| deadlines.push(at)).is_none();
        self.end_streams_with_leftovers(&mut is_due);

        let unlisted = self.unlisted();
        if !unlisted.is_empty() && self.reads.under_way.is_none() && is_due(self.reads.not_before()) {
            let versions = unlisted.iter().filter_map(|id| self.checks.get(&id)).flat_map(|it| &it.versions);
            actions.push(Action::Read(versions.map(|version| version.kind.clone()).collect()));
            let last_stream = StreamId(self.last_stream);
            self.reads.under_way = Some(Read { checks: unlisted, last_stream, began: now });
            self.reads.latest_need.iter_mut().for_each(|(_, has_read)| *has_read = true);
        }

        let mut by_fleet = BTreeMap::<_, Vec<_>>::new();
        for stream in self.streams.values_mut().filter(|stream| !stream.listed.is_empty()) {
            by_fleet.entry(stream.fleet.clone()).or_default().push(stream);
        }
        for (name, streams) in by_fleet {
            let Some(fleet) = self.fleets.get_mut(&name).filter(|_| !self.writing.contains(&name)) else {
                continue;
            };
            let has_new_checks = streams.iter().any(|stream| !stream.uncovered().is_empty());
            let mut waiting = streams.iter().filter(|stream| stream.awaits_beacon()).peekable();
            if !(has_new_checks || waiting.peek().is_some()) || !is_due(fleet.not_before(has_new_checks)) {
                continue;
            }
            // A proxy that owes an answer is sent nothing of that type, so another beacon would not reach it either.
            if !has_new_checks && !waiting.any(|stream| stream.answers.is_idle()) {
                is_due(Some(now + FIRST_RETRY));
                continue;
            }
            let is_retry = !has_new_checks || !fleet.is_heard();
            let mut floor = fleet.highest_sent.max(fleet.written.map_or(0, |(number, _)| number));
            for stream in streams {
                (stream.writing, floor) = (stream.uncovered(), floor.max(stream.answers.sent));
            }
            fleet.retries = if is_retry { fleet.retries.saturating_add(1) } else { 0 };
            let repair = !mem::replace(&mut fleet.is_placed, true) || is_retry;
            self.writing.insert(name);
            actions.push(Action::Write { beacon: fleet.beacon.clone(), floor, repair });
        }
        (actions, deadlines.into_iter().min())
    }

    /// The checks that have to be looked for, in general or for a stream that opened after they were seen.
    fn unlisted(&self) -> RoaringBitmap {
        let unseen = self.checks.keys().copied().filter(|id| !self.seen.contains(*id)).collect();
        let lacking =
            |stream: &super::Stream| Some(self.checks_by_fleet.get(&stream.fleet)? - &stream.listed);
        self.streams.values().filter_map(lacking).fold(unseen, |all: RoaringBitmap, checks| all | checks)
    }

    /// A new stream tells Envoy Gateway what the proxy has, and so gets the rest of a refused response again.
    fn end_streams_with_leftovers(&mut self, is_due: &mut impl FnMut(Option<Instant>) -> bool) {
        let mut ended = Vec::new();
        for (id, stream) in self.streams.iter().filter(|(_, stream)| stream.has_leftovers()) {
            let Some(newest) = self.checks_by_fleet.get(&stream.fleet).and_then(RoaringBitmap::max) else {
                continue;
            };
            if newest > stream.last_older_check || is_due(Some(stream.opened + RECONNECT_INTERVAL)) {
                ended.push(*id);
            }
        }
        for id in ended {
            self.commands.push((id, Command::End));
            self.close(id);
        }
    }

    /// Takes the answer to an [`Action::Read`].
    pub fn handle_listing(&mut self, listing: Result<Listing, ReadError>, now: Instant) {
        let Some(Read { checks, last_stream, began }) = self.reads.under_way.take() else { return };
        (self.reads.last, self.needs_advance) = (Some((now, now - began)), true);
        self.reads.error = listing.as_ref().err().filter(|_| !self.checks.is_empty()).cloned();
        let Ok(listing) = listing else { return };
        let is_listed = |id: &u32| {
            self.checks.get(id).is_some_and(|check| check.versions.iter().all(|it| listing.has(it)))
        };
        let listed: RoaringBitmap = checks.into_iter().filter(is_listed).collect();
        for (_, stream) in self.streams.range_mut(..=last_stream) {
            if let Some(own) = self.checks_by_fleet.get(&stream.fleet) {
                stream.listed |= own & &listed;
            }
        }
        self.seen |= listed;
    }

    /// Takes the answer to an [`Action::Write`]: a number that the beacon got only after the write began.
    pub fn handle_written(&mut self, beacon: &Beacon, written: Result<u64, String>, now: Instant) {
        self.needs_advance = true;
        self.writing.remove(&beacon.fleet);
        let Some(fleet) = self.fleets.get_mut(&beacon.fleet).filter(|it| it.beacon == *beacon) else {
            return;
        };
        let number = written.as_ref().ok().copied();
        fleet.written = Some((number.or(fleet.written.map(|(number, _)| number)).unwrap_or(0), now));
        fleet.fault = written.err();
        let Some(number) = number else { return };
        for (id, stream) in self.streams.iter_mut().filter(|(_, stream)| stream.fleet == beacon.fleet) {
            stream.start_round(number);
            if stream.end_rounds() {
                self.outbox.note_changed(*id);
            }
        }
    }

    pub(super) fn place_beacons(&mut self, beacons: Vec<Beacon>) {
        let mut before = mem::take(&mut self.fleets);
        for beacon in beacons {
            let mut fleet = before.remove(&beacon.fleet).unwrap_or_default();
            fleet.is_placed &= fleet.beacon == beacon;
            self.fleets.insert(beacon.fleet.clone(), Fleet { beacon, ..fleet });
        }
    }
}
