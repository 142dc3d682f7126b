//! Which proxies must have each object's present generation, which have it, and which refused it.
//!
//! The ledger knows nothing of xDS, Kubernetes or the clock. A source reports its streams and their [`AckState`] on
//! each object, and then calls [`Ledger::advance`]. Changed objects and [`RolloutEvent`]s come out.

mod backlog;
mod barrier;
mod bit_set;
mod entry;
pub mod fleet;
mod instances;
mod object_set;
pub mod query;
mod registry;
mod rollout;
mod streams;
mod tally;
#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use ahash::HashMap;

use self::{
    backlog::{Backlog, Report},
    barrier::NewProxies,
    entry::Entry,
    registry::ProxyRegistry,
};
pub use self::{
    bit_set::BitSet,
    object_set::ObjectSet,
    rollout::{AckState, Hold, Phase, Rollout, RolloutEvent, Settling, UnknownReason},
    streams::StreamState,
    tally::Tally,
};
use super::reconnect::ReconnectBarrier;
pub use crate::model::status::{Progress, Rejection};
use crate::model::{source::Source, timers::Timers};

/// An object's key in the ledger. A recreated object gets a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(u32);

impl ObjectId {
    pub const MIN: Self = Self(0);
}

/// One connection of a proxy to a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    NewcomerCounts(StreamId),
    NewProxiesCount,
    Overdue(ObjectId),
    LeftBlocked(ObjectId),
}

/// A proxy that has left while it blocked a deletion goes on blocking it for this many times the patience.
const LEFT_BLOCKED_PATIENCES: u32 = 10;

pub struct Ledger {
    patience: Duration,
    entries: HashMap<ObjectId, Entry>,
    last_id: u32,
    registry: ProxyRegistry,
    backlog: Backlog,
    /// It holds up only the objects of the built-in server. Each other source waits for its own proxies.
    barrier: Option<ReconnectBarrier>,
    new_proxies: Option<NewProxies>,
    timers: Timers<Timer>,
    /// Entries that `advance` has yet to look at.
    dirty: ObjectSet,
    changed: ObjectSet,
    events: Vec<(ObjectId, RolloutEvent)>,
    /// What streams are refusing, where their source knows that apart from any object.
    errors: HashMap<StreamId, Arc<str>>,
}

impl Ledger {
    pub fn new(patience: Duration) -> Self {
        Self {
            patience,
            entries: HashMap::default(),
            last_id: 0,
            registry: ProxyRegistry::default(),
            backlog: Backlog::default(),
            barrier: None,
            new_proxies: None,
            timers: Timers::default(),
            dirty: ObjectSet::default(),
            changed: ObjectSet::default(),
            events: Vec::new(),
            errors: HashMap::default(),
        }
    }

    /// Adds an object. It is `Settling` until it has been observed and confirmed.
    pub fn add_object(&mut self, source: Source) -> ObjectId {
        let id = ObjectId(next_free(&mut self.last_id, |id| self.entries.contains_key(&ObjectId(id))));
        self.entries.insert(id, Entry::new(source));
        id
    }

    /// Starts a generation. ACKs of the one before no longer count.
    pub fn observe(&mut self, object: ObjectId, generation: i64, phase: Phase) {
        self.update(object, |entry, registry| entry.restart(generation, phase, registry));
    }

    /// Keeps a deleted object for proxies that have yet to connect. `None` ends that.
    pub fn block_deletion(&mut self, object: ObjectId, cause: Option<&Arc<str>>) {
        if self.entries.get(&object).is_some_and(|entry| entry.needed.as_ref() != cause) {
            self.update(object, |entry, _| entry.needed = cause.cloned());
        }
    }

    /// Changes what is said to be served in place of an invalid generation.
    pub fn set_phase(&mut self, object: ObjectId, phase: Phase) {
        self.update(object, |entry, _| entry.phase = phase);
    }

    /// Notes that the present generation converged before this process started, or under another leader.
    pub fn restore_converged(&mut self, object: ObjectId) {
        self.update(object, |entry, _| {
            entry.converged = true;
            entry.past.converge(entry.generation);
        });
    }

    /// Takes back that the present generation has converged, so that every proxy counts for it again.
    pub fn reopen(&mut self, object: ObjectId) {
        self.update(object, Entry::reopen);
    }

    /// Notes that every proxy has had that earlier generation or a later one.
    pub fn mark_reached(&mut self, object: ObjectId, generation: i64) {
        self.update(object, |entry, _| entry.past.reach(generation));
    }

    /// Like [`Ledger::mark_reached`], from a stored status. It replaces what this ledger knew.
    pub fn restore_reached(&mut self, object: ObjectId, generation: Option<i64>) {
        self.update(object, |entry, _| {
            entry.past.fall_back();
            generation.inspect(|generation| entry.past.reach(*generation));
        });
    }

    /// Notes that the object's store has lost its last edits. Call it before the restored generation is observed.
    /// `by_number` is for a source that cannot tell apart two generations with the same number.
    pub fn rewind(&mut self, object: ObjectId, by_number: bool) {
        self.update(object, |entry, _| entry.past.rewind(entry.generation, by_number));
    }

    /// Notes that a restore may have given the object's generation numbers to other content, unseen.
    pub fn distrust_earlier_generations(&mut self, object: ObjectId) {
        self.update(object, |entry, _| entry.past.distrust(entry.generation));
    }

    /// Withholds the object's count. Unlike [`Ledger::set_unknown`], a hold lasts from one generation to the next.
    pub fn hold(&mut self, object: ObjectId, hold: Option<Hold>) {
        if self.entries.get(&object).is_some_and(|entry| entry.hold != hold) {
            self.update(object, |entry, _| entry.hold = hold);
        }
    }

    /// Notes that every stream which this generation concerns has been reported.
    pub fn confirm(&mut self, object: ObjectId, generation: i64) {
        self.update(object, |entry, _| entry.processed |= entry.generation == generation);
    }

    pub fn set_unknown(&mut self, object: ObjectId, unknown_reason: Option<UnknownReason>) {
        if self.entries.get(&object).is_some_and(|entry| entry.unknown_reason != unknown_reason) {
            self.update(object, |entry, _| entry.unknown_reason = unknown_reason);
        }
    }

    /// Notes that the generation has reached all `total` proxies, and stops counting until the next one.
    pub fn freeze(&mut self, object: ObjectId, total: u64) {
        self.record_backlog();
        let Some(entry) = self.entries.get_mut(&object) else { return };
        for stream in entry.freeze(total).iter() {
            if let Some(objects) = self.registry.objects_mut(StreamId(stream)) {
                objects.remove(object);
            }
        }
        self.dirty.insert(object);
    }

    /// Drops an object without a final verdict.
    pub fn remove_object(&mut self, object: ObjectId) {
        self.freeze(object, 0);
        if let Some(entry) = self.entries.remove(&object) {
            if let Some(since) = entry.unfinished_since {
                self.timers.cancel(since + self.patience, Timer::Overdue(object));
            }
            self.events.push((object, RolloutEvent::Dropped));
        }
    }

    pub fn open_stream(&mut self, source: &'static str, proxy: &Arc<str>, now: Instant) -> StreamId {
        self.adopt_stream(source, proxy, Some(now + self.patience))
    }

    /// Leaves the stream out of [`Ledger::census`]: its own source waits for it after a start.
    pub fn exclude_from_census(&mut self, stream: StreamId) {
        self.registry.exclude(stream);
    }

    /// Sets the error that the stream's proxy shows, whichever object caused it.
    pub fn set_error(&mut self, stream: StreamId, error: Option<Arc<str>>) {
        self.errors.remove(&stream);
        self.errors.extend(error.map(|error| (stream, error)));
    }

    /// Notes that the stream has finished subscribing.
    pub fn introduce_stream(&mut self, stream: StreamId) {
        if self.backlog.add_introduction(stream) {
            return;
        }
        let is_news = self.registry.state(stream).is_some_and(|state| state.live && !state.introduced);
        self.registry.introduce(stream);
        // Subscribing takes a second. By now the proxy's last stream would have been seen to close, so any other is
        // another proxy's.
        if is_news {
            self.count_instances(stream);
        }
    }

    /// Notes a disconnect. The closed stream still counts for its proxy on each object for which no live stream does.
    pub fn close_stream(&mut self, stream: StreamId) {
        self.record_backlog_of(stream);
        self.registry.close(stream);
        let Some(proxy) = self.registry.find_proxy_of(stream) else { return };
        self.review_instances(Some(proxy));
        let proxy = self.registry.proxy_streams(proxy);
        for object in self.registry.objects_of(stream).iter() {
            // A proxy's only stream counts as before, and is named as disconnected only where it is behind.
            let is_unchanged = |entry: &Entry| {
                proxy.streams.len() == 1
                    && (entry.streams.is_all_acked() || entry.ack_state(stream) == Some(AckState::Acked))
            };
            if !self.entries.get(&object).is_some_and(is_unchanged) {
                self.update(object, |entry, _| entry.recount(&proxy));
            }
        }
    }

    /// Ends a closed stream's grace period.
    pub fn remove_stream(&mut self, stream: StreamId) {
        self.record_backlog();
        self.errors.remove(&stream);
        let Some(index) = self.registry.find_proxy_of(stream) else { return };
        let proxy = self.registry.proxy_streams(index);
        for object in self.registry.objects_of(stream).iter() {
            self.update(object, |entry, _| entry.remove(stream, &proxy));
        }
        if let Some(counts_from) = self.registry.remove(stream) {
            self.timers.cancel(counts_from, Timer::NewcomerCounts(stream));
        }
        self.review_instances(Some(index));
    }

    /// Records a stream's ACK state, or `None` if the object does not concern it. A report about any generation but the
    /// present one is ignored.
    pub fn report(
        &mut self,
        stream: StreamId,
        object: ObjectId,
        generation: i64,
        ack_state: Option<AckState>,
    ) {
        self.report_now(stream, &[(object, generation, ack_state)]);
    }

    /// Records the same reports for each of these streams.
    fn record(&mut self, streams: &[StreamId], reports: &[Report]) {
        let look_up = |&stream: &StreamId| {
            let objects = mem::take(self.registry.objects_mut(stream)?);
            Some((stream, self.registry.proxy_streams(self.registry.proxy_of(stream)), objects))
        };
        let mut streams: Vec<_> = streams.iter().filter_map(look_up).collect();
        for (object, generation, ack_state) in reports {
            let Some(entry) = self.entries.get_mut(object).filter(|entry| entry.generation == *generation)
            else {
                continue;
            };
            let mut has_changed = false;
            for (stream, proxy, objects) in &mut streams {
                let before = entry.ack_state(*stream);
                let was_counted = || before.is_some() && !entry.joined.contains(stream.0);
                // A generation that every proxy has had needs no record, and `Pending` is cheaper to store.
                let ack_state = match ack_state {
                    Some(AckState::Earlier(Reverse(has)))
                        if was_counted() && Some(*has) <= entry.past.reached() =>
                    {
                        Some(AckState::Pending)
                    }
                    ack_state => ack_state.clone(),
                };
                match (&before, &ack_state) {
                    _ if before == ack_state => continue,
                    (None, _) => _ = objects.insert(*object),
                    (_, None) => _ = objects.remove(*object),
                    _ => {}
                }
                if let Some(AckState::Rejected(error)) = &ack_state
                    && !matches!(before, Some(AckState::Rejected(_)))
                {
                    let proxy = self.registry.name(proxy.index).to_owned();
                    let rejection = Rejection { proxy, error: error.to_string() };
                    self.events.push((*object, RolloutEvent::Rejected(rejection)));
                }
                if let (Some(AckState::Blocked(_)), None | Some(AckState::Pending | AckState::Draining)) =
                    (&before, &ack_state)
                {
                    entry.left_blocked = None;
                }
                entry.record(*stream, ack_state, proxy);
                has_changed = true;
            }
            self.dirty.extend(has_changed.then_some(*object));
        }
        for (stream, _, objects) in streams {
            if let Some(place) = self.registry.objects_mut(stream) {
                *place = objects;
            }
        }
    }

    /// Applies all that was reported since the last call, and all timeouts that are due.
    pub fn advance(&mut self, now: Instant) {
        self.fire_timers(now);
        self.review_barrier(now);
        let may_converge = |object| self.entries.get(&object).is_some_and(|entry| !entry.converged);
        if self.backlog.deadline().is_some_and(|due| due <= now || self.dirty.iter().any(may_converge)) {
            self.record_backlog();
            self.review_barrier(now);
        }
        self.changed |= &self.dirty;
        for object in mem::take(&mut self.dirty).iter() {
            let Some(entry) = self.entries.get_mut(&object) else { continue };
            let whole = self.barrier.is_none() || entry.source != Source::Ads;
            let before = entry.unfinished_since;
            entry.conclude(whole, now, |event| self.events.push((object, event)));
            if entry.unfinished_since != before {
                let timer = |since| (since + self.patience, Timer::Overdue(object));
                if let Some((at, timer)) = before.map(timer) {
                    self.timers.cancel(at, timer);
                }
                self.timers.extend(entry.unfinished_since.map(timer));
            }
            if let Some(left) = entry.left_blocked.as_mut().filter(|left| left.until.is_none()) {
                let until = *left.until.insert(now + self.patience * LEFT_BLOCKED_PATIENCES);
                self.timers.extend([(until, Timer::LeftBlocked(object))]);
            }
            if whole && entry.is_gone() {
                self.entries.remove(&object);
                self.events.push((object, RolloutEvent::Gone));
            }
        }
    }

    /// Removes every stream of a source.
    pub fn remove_source(&mut self, source: &str) {
        for stream in self.streams_from(source).into_keys() {
            self.remove_stream(stream);
        }
    }

    /// When `advance` next has something to do by itself.
    pub fn deadline(&self) -> Option<Instant> {
        let barrier = self.barrier.map(|barrier| barrier.until);
        [self.timers.deadline(), self.backlog.deadline(), barrier].into_iter().flatten().min()
    }

    pub fn take_changed(&mut self) -> ObjectSet {
        mem::take(&mut self.changed)
    }

    pub fn take_events(&mut self) -> Vec<(ObjectId, RolloutEvent)> {
        mem::take(&mut self.events)
    }

    /// The object's rollout, naming at most `names` of those behind and of those who refused.
    pub fn rollout(&self, object: ObjectId, names: usize) -> Option<Rollout> {
        let entry = self.entries.get(&object)?;
        let mut rollout = entry.rollout(&self.registry, names);
        if let Some(barrier) = self.barrier.filter(|_| entry.source == Source::Ads) {
            rollout.settling = Some(Settling::Reconnecting { expected: barrier.expected });
        }
        Some(rollout)
    }

    /// Since when some proxy has been behind on the object.
    pub fn unfinished_since(&self, object: ObjectId) -> Option<Instant> {
        self.entries.get(&object)?.unfinished_since
    }

    /// Whether one proxy is up to date; `None` if the object does not concern it.
    pub fn ack_state_of(&self, object: ObjectId, proxy: &str) -> Option<AckState> {
        self.entries.get(&object)?.ack_state_of(self.registry.find(proxy)?, &self.registry)
    }

    /// The latest earlier generation that one proxy is known to have had.
    pub fn reached_by(&self, object: ObjectId, proxy: &str) -> Option<i64> {
        self.entries.get(&object)?.reached_by(self.registry.find(proxy)?, &self.registry)
    }

    /// How many proxies have a live stream to this source.
    pub fn connected(&self, source: &str) -> u64 {
        self.registry.connected(source)
    }

    fn fire_timers(&mut self, now: Instant) {
        while let Some((_, timer)) = self.timers.pop_due(now) {
            match timer {
                // It only has `advance` called.
                Timer::NewProxiesCount => {}
                Timer::Overdue(object) => self.update(object, |entry, _| entry.overdue = true),
                Timer::LeftBlocked(object) => self.update(object, |entry, _| {
                    entry.left_blocked.take_if(|left| left.until.is_some_and(|until| until <= now));
                }),
                Timer::NewcomerCounts(stream) => {
                    self.record_backlog_of(stream);
                    self.registry.mature(stream);
                    let proxy = self.registry.find_proxy_of(stream).filter(|_| self.registry.is_live(stream));
                    let Some(proxy) = proxy.map(|proxy| self.registry.proxy_streams(proxy)) else { continue };
                    for object in self.registry.objects_of(stream).iter() {
                        if self.entries.get_mut(&object).is_some_and(|entry| entry.admit(stream, &proxy)) {
                            self.dirty.insert(object);
                        }
                    }
                }
            }
        }
    }

    fn update(&mut self, object: ObjectId, change: impl FnOnce(&mut Entry, &ProxyRegistry)) {
        self.record_backlog();
        if let Some(entry) = self.entries.get_mut(&object) {
            change(entry, &self.registry);
            self.dirty.insert(object);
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
