//! Who must have each object's present generation, who has it, and who refused it.
//!
//! The ledger knows nothing of xDS, Kubernetes or the clock. A source reports streams and where each
//! stands on an object, then calls [`Ledger::advance`]; changed objects and [`Notice`]s come out.

mod entry;
pub mod query;
pub mod roll;
mod rollout;
mod roster;
mod sharing;
mod tally;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeSet,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use ahash::HashMap;

use self::{entry::Entry, roster::Roster};
pub use self::{
    rollout::{Doubt, Notice, Phase, Progress, Rejection, Rollout, Settling, Standing},
    sharing::StreamState,
    tally::Tally,
};

/// An object's place in the ledger. A recreated object gets a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(u32);

/// One connection of a proxy to a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    NewcomerCounts(StreamId),
    Overdue(ObjectId),
}

/// The proxies that a start still waits for.
struct Absentees {
    expected: u64,
    until: Instant,
}

pub struct Ledger {
    patience: Duration,
    entries: HashMap<ObjectId, Entry>,
    last_id: u32,
    roster: Roster,
    absentees: Option<Absentees>,
    timers: BTreeSet<(Instant, Timer)>,
    /// Entries that `advance` has yet to look at.
    touched: BTreeSet<ObjectId>,
    changed: BTreeSet<ObjectId>,
    notices: Vec<(ObjectId, Notice)>,
}

impl Ledger {
    pub fn new(patience: Duration) -> Self {
        Self {
            patience,
            entries: HashMap::default(),
            last_id: 0,
            roster: Roster::default(),
            absentees: None,
            timers: BTreeSet::new(),
            touched: BTreeSet::new(),
            changed: BTreeSet::new(),
            notices: Vec::new(),
        }
    }

    /// Publishes no count until `proxies` have introduced themselves, or the patience is over.
    pub fn expect_proxies(&mut self, proxies: u64, now: Instant) {
        self.absentees = Some(Absentees { expected: proxies, until: now + self.patience });
    }

    /// Makes room for an object. It is `Settling` until it has been observed and confirmed.
    pub fn add_object(&mut self) -> ObjectId {
        let id = ObjectId(next_free(&mut self.last_id, |id| self.entries.contains_key(&ObjectId(id))));
        self.entries.insert(id, Entry::default());
        id
    }

    /// Starts a generation: whatever was reported about the one before no longer earns credit.
    pub fn observe(&mut self, object: ObjectId, generation: i64, phase: Phase) {
        self.update(object, |entry, roster| entry.restart(generation, phase, roster));
    }

    /// Changes what is said to be served in place of an invalid generation.
    pub fn set_phase(&mut self, object: ObjectId, phase: Phase) {
        self.update(object, |entry, _| entry.phase = phase);
    }

    /// Notes that the present generation converged before this process started, or on another's count.
    pub fn restore_converged(&mut self, object: ObjectId) {
        self.update(object, |entry, _| entry.converged = true);
    }

    /// Notes that every stream which this generation concerns has been reported.
    pub fn confirm(&mut self, object: ObjectId, generation: i64) {
        self.update(object, |entry, _| entry.processed |= entry.generation == generation);
    }

    pub fn doubt(&mut self, object: ObjectId, doubt: Option<Doubt>) {
        if self.entries.get(&object).is_some_and(|entry| entry.doubt != doubt) {
            self.update(object, |entry, _| entry.doubt = doubt);
        }
    }

    /// Notes that the generation has reached all `total` proxies, and stops counting until the next one.
    pub fn freeze(&mut self, object: ObjectId, total: u64) {
        let Some(entry) = self.entries.get_mut(&object) else { return };
        for stream in entry.freeze(total) {
            self.roster.involve(StreamId(stream), object, false);
        }
        self.touched.insert(object);
    }

    /// Drops an object with no conclusion.
    pub fn remove_object(&mut self, object: ObjectId) {
        self.freeze(object, 0);
        if let Some(entry) = self.entries.remove(&object) {
            entry
                .unfinished_since
                .map(|since| self.timers.remove(&(since + self.patience, Timer::Overdue(object))));
            self.notices.push((object, Notice::Dropped));
        }
    }

    pub fn open_stream(&mut self, source: &'static str, proxy: &Arc<str>, now: Instant) -> StreamId {
        self.adopt_stream(source, proxy, Some(now + self.patience))
    }

    /// Leaves the stream out of [`Ledger::census`]: its own source waits for it after a start.
    pub fn exclude_from_census(&mut self, stream: StreamId) {
        self.roster.exclude(stream);
    }

    /// Notes that the stream has asked for all that it is going to.
    pub fn introduce_stream(&mut self, stream: StreamId) {
        self.roster.introduce(stream);
    }

    /// Notes a disconnect. The stream keeps its proxy's place wherever no live stream takes it.
    pub fn close_stream(&mut self, stream: StreamId) {
        self.roster.close(stream);
        for object in self.roster.objects_of(stream) {
            self.update(object, |entry, roster| entry.recount(roster.proxy_of(stream), roster));
        }
    }

    /// Gives up a closed stream's place.
    pub fn remove_stream(&mut self, stream: StreamId) {
        for object in self.roster.objects_of(stream) {
            self.update(object, |entry, roster| entry.record(stream, None, roster));
        }
        if let Some(counts_from) = self.roster.remove(stream) {
            self.timers.remove(&(counts_from, Timer::NewcomerCounts(stream)));
        }
    }

    /// Records where a stream stands; `None` if the object does not concern it. A report about any
    /// generation but the present one is ignored.
    pub fn report(
        &mut self,
        stream: StreamId,
        object: ObjectId,
        generation: i64,
        standing: Option<Standing>,
    ) {
        let Some(entry) = self.entries.get_mut(&object).filter(|entry| entry.generation == generation) else {
            return;
        };
        let before = entry.standing(stream);
        let stays_involved = before.is_some() && standing.is_some();
        if before == standing || !(stays_involved || self.roster.involve(stream, object, standing.is_some()))
        {
            return;
        }
        if let Some(Standing::Rejected(error)) = &standing
            && !matches!(before, Some(Standing::Rejected(_)))
        {
            let proxy = self.roster.name(self.roster.proxy_of(stream)).to_owned();
            self.notices.push((object, Notice::Rejected(Rejection { proxy, error: error.to_string() })));
        }
        entry.record(stream, standing, &self.roster);
        self.touched.insert(object);
    }

    /// Draws the conclusions from all that was reported since the last call, and from the time.
    pub fn advance(&mut self, now: Instant) {
        self.fire_timers(now);
        if self.absentees.take_if(|a| self.roster.introduced() >= a.expected || now >= a.until).is_some() {
            self.touched.extend(self.entries.keys());
        }
        let whole = self.absentees.is_none();
        while let Some(object) = self.touched.pop_first() {
            let Some(entry) = self.entries.get_mut(&object) else { continue };
            let before = entry.unfinished_since;
            entry.conclude(whole, now, |notice| self.notices.push((object, notice)));
            if entry.unfinished_since != before {
                let timer = |since| (since + self.patience, Timer::Overdue(object));
                before.map(|since| self.timers.remove(&timer(since)));
                self.timers.extend(entry.unfinished_since.map(timer));
            }
            if whole && entry.is_gone() {
                self.entries.remove(&object);
                self.notices.push((object, Notice::Gone));
            }
            self.changed.insert(object);
        }
    }

    /// Gives up every stream of a source.
    pub fn remove_source(&mut self, source: &str) {
        for stream in self.streams_from(source).into_keys() {
            self.remove_stream(stream);
        }
    }

    /// When `advance` next has something to do by itself.
    pub fn deadline(&self) -> Option<Instant> {
        self.timers
            .first()
            .map(|(at, _)| *at)
            .into_iter()
            .chain(self.absentees.as_ref().map(|a| a.until))
            .min()
    }

    pub fn take_changed(&mut self) -> BTreeSet<ObjectId> {
        mem::take(&mut self.changed)
    }

    pub fn take_notices(&mut self) -> Vec<(ObjectId, Notice)> {
        mem::take(&mut self.notices)
    }

    /// The object's rollout, naming at most `names` of those behind and of those who refused.
    pub fn rollout(&self, object: ObjectId, names: usize) -> Option<Rollout> {
        let mut rollout = self.entries.get(&object)?.rollout(&self.roster, names);
        if let Some(absentees) = &self.absentees {
            rollout.settling = Some(Settling::Reconnecting { expected: absentees.expected });
        }
        Some(rollout)
    }

    /// Since when some proxy has been behind on the object.
    pub fn unfinished_since(&self, object: ObjectId) -> Option<Instant> {
        self.entries.get(&object)?.unfinished_since
    }

    /// Whether one proxy is up to date; `None` if the object does not concern it.
    pub fn standing_of(&self, object: ObjectId, proxy: &str) -> Option<Standing> {
        self.entries.get(&object)?.standing_of(self.roster.find(proxy)?, &self.roster)
    }

    /// How many proxies have a live stream to this source.
    pub fn connected(&self, source: &str) -> u64 {
        self.roster.connected(source)
    }

    /// How many proxies a restart should wait for. `None` while this start still waits for its own.
    pub fn census(&self) -> Option<u64> {
        self.absentees.is_none().then(|| self.roster.len())
    }

    fn fire_timers(&mut self, now: Instant) {
        while let Some(&(at, timer)) = self.timers.first()
            && at <= now
        {
            self.timers.pop_first();
            match timer {
                Timer::Overdue(object) => self.update(object, |entry, _| entry.overdue = true),
                Timer::NewcomerCounts(stream) => {
                    self.roster.mature(stream);
                    for object in self.roster.objects_of(stream) {
                        if self.entries.get_mut(&object).is_some_and(|e| e.admit(stream, &self.roster)) {
                            self.touched.insert(object);
                        }
                    }
                }
            }
        }
    }

    fn update(&mut self, object: ObjectId, change: impl FnOnce(&mut Entry, &Roster)) {
        if let Some(entry) = self.entries.get_mut(&object) {
            change(entry, &self.roster);
            self.touched.insert(object);
        }
    }
}

/// Counts upwards, so that a stale id does not soon name something else.
fn next_free(last: &mut u32, in_use: impl Fn(u32) -> bool) -> u32 {
    loop {
        *last = last.wrapping_add(1);
        if !in_use(*last) {
            return *last;
        }
    }
}
