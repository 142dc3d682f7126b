//! Which object's status to write next. It holds at most one write per object, and no content: a
//! write is computed when it is sent.

use std::{
    collections::{BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use ahash::HashMap;
use serde_json::Value;

use crate::{
    model::{
        backoff::doubled,
        object::{Meta, Name, Pace},
        status,
        status::{
            PASSED_VALIDATION, Packed, RECONCILED, Reason, Status, StatusLayout, Validation, ownership,
        },
    },
    rollout::{ledger::ObjectId, verdict::Claim},
};

/// Writes of progress come at most this many update intervals apart.
const MAX_PROGRESS_INTERVALS: u32 = 16;
/// For every this many objects that wait for a first or final write, a generation's first progress write waits one more
/// interval. In a burst, each object that is slow only because of the others would otherwise cost an extra write.
/// Likewise, no more than this many objects that are not True get later progress in one interval.
const BURST_STEP: usize = 50;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const MAX_RETRY: Duration = Duration::from_secs(10);
const MAX_REFUSED_RETRY: Duration = Duration::from_mins(5);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_mins(5);
/// Reset the backoff once no other controller has overwritten our conditions for this long.
const BACKOFF_RESET: Duration = Duration::from_mins(15);
/// Where a control plane routinely erases our conditions, only an erasure this soon after our write is a reaction to it.
const REACTION_TIME: Duration = Duration::from_secs(2);
/// How many of our own writes the watch may lag behind before they are mistaken for another controller's.
const MAX_OWN_VERSIONS: usize = 16;
/// The reasons that need somebody to act.
const EVENTS: [Reason; 3] = [Reason::Rejected, Reason::Invalid, Reason::Blocked];

/// In order of priority. The two lanes for progress have the same priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Lane {
    Final,
    /// The status says nothing of this generation yet.
    FirstProgress,
    Progress,
    /// The status is True and stays so, and only its count has changed.
    Recount,
}

impl Lane {
    const ALL: [Self; 4] = [Self::Final, Self::FirstProgress, Self::Progress, Self::Recount];

    fn is_progress(self) -> bool {
        matches!(self, Self::FirstProgress | Self::Progress)
    }
}

/// A merge patch to one object's `/status`.
#[derive(Debug)]
pub struct Write {
    pub id: ObjectId,
    pub name: Name,
    pub uid: String,
    pub generation: i64,
    pub patch: Value,
    /// The reason and the message for an Event, if this write is the first to give the generation that reason.
    pub event: Option<(Reason, String)>,
    resource_version: String,
    status: Status,
}

#[derive(Debug)]
pub enum Outcome {
    Written {
        resource_version: String,
        status: Status,
    },
    /// The object has changed or gone, which the watch will show.
    Conflict,
    Throttled {
        retry_after: Duration,
    },
    /// The API server finds the status invalid, as it will until the object or its CRD is changed.
    Refused,
    Failed,
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
struct ObjectWrites {
    generation: i64,
    metadata_hash: Option<String>,
    opted_out: bool,
    /// `None` until the watch has shown the object.
    layout: Option<StatusLayout>,
    /// Whether `PassedValidation` is ours.
    validates: bool,
    pace: Pace,
    resource_version: String,
    stored: Packed,
    /// Versions that our own writes have replaced, which the watch may have yet to show.
    outdated: VecDeque<String>,
    is_relisted: bool,
    /// What we last sent and what was stored, if the API server did not keep all of it.
    pruned: Option<(Status, Status)>,
    slot: Option<(Lane, Instant)>,
    in_flight: bool,
    /// The watch has listed again since the last write was sent. A restore of etcd may have undone that write.
    may_be_undone: bool,
    written_at: Option<Instant>,
    progress_writes: u32,
    failures: u32,
    retry_at: Option<Instant>,
    /// How often somebody else has changed our conditions, and when last.
    overwrites: Option<(u32, Instant)>,
    backoff_until: Option<Instant>,
    /// For each of [`EVENTS`], the last generation that has had that reason.
    announced: [Option<i64>; EVENTS.len()],
}

impl ObjectWrites {
    /// `None` for a reason that gets no Event.
    fn announced(&mut self, reason: Reason) -> Option<&mut Option<i64>> {
        self.announced.get_mut(EVENTS.iter().position(|it| *it == reason)?)
    }

    /// Whether somebody has changed what we write. On a shared status, the rest is theirs to change.
    fn is_overwritten(&self, meta: &Meta) -> bool {
        let stored = self.stored.unpack();
        let differs =
            |ty| status::find(stored.conditions(), ty) != status::find(meta.status.conditions(), ty);
        if meta.kstatus {
            !stored.agrees_with(&meta.status)
        } else {
            differs(RECONCILED) || (self.validates && differs(PASSED_VALIDATION))
        }
    }

    /// Whether the control plane dropped our conditions only because it had something of its own to write.
    fn is_routine_erasure(&self, meta: &Meta, now: Instant) -> bool {
        meta.name.kind.status_layout.is_routinely_erased()
            && (self.written_at.is_none_or(|at| now > at + REACTION_TIME)
                || StatusLayout::has_foreign_change(&self.stored.unpack(), &meta.status))
    }

    fn is_shared(&self) -> bool {
        self.layout.is_some_and(|layout| layout != StatusLayout::Owned)
    }

    fn desired(&self, base: &Status, claim: Claim<'_>, time: &str) -> Status {
        let layout = self.layout.unwrap_or(StatusLayout::Owned);
        match (self.opted_out, self.is_shared()) {
            (false, _) => layout.complete(base.with(claim, time)),
            (true, false) => base.opted_out(self.generation),
            (true, true) => layout.clean(base),
        }
    }

    fn lane(&self, stored: &Status, claim: Claim<'_>) -> Option<Lane> {
        // Sending pruned fields again would change nothing, and would never end.
        let as_sent = self
            .pruned
            .as_ref()
            .filter(|(_, kept)| kept.agrees_with(stored))
            .map_or(stored, |(sent, _)| sent);
        let next = self.desired(as_sent, claim, "");
        as_sent.patch_to(&next)?;
        let (before, after) = (as_sent.reason_at(self.generation), next.reason_at(self.generation));
        let validation = |status| status::find(Status::conditions(status), PASSED_VALIDATION);
        if self.pace.is_costly
            && !self.opted_out
            && before == after
            && validation(as_sent) == validation(&next)
            && before != Some(Reason::UpToDate)
        {
            return None;
        }
        let withdraws_true = stored.has_unfounded_true() && !next.has_unfounded_true();
        let has_drain_changed = after == Some(Reason::UpToDate)
            && as_sent.is_draining_at(self.generation) != next.is_draining_at(self.generation);
        Some(
            if self.opted_out
                || withdraws_true
                || has_drain_changed
                || (before != after && after.is_some_and(Reason::is_final))
            {
                Lane::Final
            } else if after == Some(Reason::UpToDate) && validation(as_sent) == validation(&next) {
                Lane::Recount
            } else if stored.reason_at(self.generation).is_none() {
                Lane::FirstProgress
            } else {
                Lane::Progress
            },
        )
    }
}

pub struct Queue {
    update_interval: Duration,
    objects: HashMap<ObjectId, Box<ObjectWrites>>,
    lanes: [BTreeSet<(Instant, ObjectId)>; Lane::ALL.len()],
    paused_until: Option<Instant>,
    warned_of_pruning: bool,
    /// Off while another replica writes.
    is_on: bool,
}

impl Queue {
    pub fn new(update_interval: Duration) -> Self {
        Self {
            update_interval,
            objects: HashMap::default(),
            lanes: Default::default(),
            paused_until: None,
            warned_of_pruning: false,
            is_on: true,
        }
    }

    /// While it is off, the queue only follows what is stored.
    pub fn set_on(&mut self, is_on: bool) {
        self.is_on = is_on;
        self.lanes = Default::default();
        self.objects.values_mut().for_each(|object| object.slot = None);
    }

    /// Takes in a version of the object from the watch.
    pub fn observe(&mut self, id: ObjectId, meta: &Meta, now: Instant) {
        let Some(version) = &meta.resource_version else { return };
        let known = self.objects.contains_key(&id);
        let object = self.objects.entry(id).or_default();
        let is_relisted = std::mem::take(&mut object.is_relisted);
        if !is_relisted && (object.resource_version == *version || object.outdated.contains(version)) {
            return;
        }
        if object.generation != meta.generation || object.metadata_hash != meta.metadata_hash {
            object.metadata_hash.clone_from(&meta.metadata_hash);
            (object.progress_writes, object.backoff_until) = (0, None);
            // A controller that rewrites a shared status once per edit is not overwriting us on purpose.
            if object.is_shared() {
                object.overwrites = None;
            }
        } else if object.is_routine_erasure(meta, now) && object.is_overwritten(meta) {
            (object.overwrites, object.backoff_until) = (None, None);
        } else if self.is_on && known && !is_relisted && !object.in_flight && object.is_overwritten(meta) {
            let count = object
                .overwrites
                .filter(|(_, last)| now - *last < BACKOFF_RESET)
                .map_or(0, |(count, _)| count);
            object.overwrites = Some((count.saturating_add(1), now));
            object.backoff_until =
                count.checked_sub(1).map(|repeats| now + doubled(FIRST_BACKOFF, repeats, MAX_BACKOFF));
            if count == 1 {
                tracing::warn!(object = %meta.name, "something else keeps changing our conditions; restoring them with backoff");
            }
        }
        if let Some(announced) = meta.status.reason_at(meta.generation).and_then(|it| object.announced(it)) {
            *announced = Some(meta.generation);
        }
        (object.generation, object.opted_out, object.retry_at) = (meta.generation, meta.opted_out, None);
        (object.layout, object.pace) = (Some(meta.name.kind.status_layout), meta.pace);
        (object.resource_version, object.stored) = (version.clone(), meta.status.pack());
        object.outdated.clear();
    }

    /// Takes the next version of the object whatever its number. A restored etcd uses numbers again.
    pub fn distrust_versions(&mut self, id: ObjectId) {
        if let Some(object) = self.objects.get_mut(&id) {
            (object.outdated, object.is_relisted, object.may_be_undone) = (VecDeque::new(), true, true);
        }
    }

    pub fn forget(&mut self, id: ObjectId) {
        self.schedule(id, None);
        self.objects.remove(&id);
    }

    /// Queues a write if the stored status differs from the claim, and otherwise drops any queued write.
    pub fn consider(&mut self, id: ObjectId, claim: Claim<'_>, now: Instant) {
        let Some(object) = self.objects.get_mut(&id).filter(|object| !object.in_flight) else { return };
        object.validates = claim.validation.is_some();
        let stored = object.stored.unpack();
        let slot = object.lane(&stored, claim).map(|lane| {
            let wait = match lane {
                Lane::Final => Duration::ZERO,
                Lane::FirstProgress | Lane::Progress => doubled(
                    self.update_interval,
                    object.progress_writes,
                    self.update_interval * MAX_PROGRESS_INTERVALS,
                ),
                Lane::Recount => self.update_interval,
            };
            let is_delayed = lane == Lane::FirstProgress || (lane == Lane::Progress && object.pace.is_costly);
            let wait = if is_delayed && claim.verdict.applies { wait.max(object.pace.hold) } else { wait };
            let can_wait =
                lane == Lane::Progress && stored.reason_at(object.generation) != Some(Reason::UpToDate);
            let crowd =
                u32::try_from(self.lanes[Lane::Progress as usize].len() / BURST_STEP).unwrap_or(u32::MAX);
            let wait = if can_wait { wait.max(self.update_interval * crowd) } else { wait };
            let due = object
                .slot
                .filter(|(queued, _)| *queued == lane || (queued.is_progress() && lane.is_progress()))
                .map_or(now + wait, |(_, due)| due.min(now + wait));
            (lane, [object.retry_at, object.backoff_until].into_iter().flatten().fold(due, Instant::max))
        });
        self.schedule(id, slot);
    }

    fn schedule(&mut self, id: ObjectId, slot: Option<(Lane, Instant)>) {
        let Some(object) = self.objects.get_mut(&id) else { return };
        if let Some((lane, due)) = std::mem::replace(&mut object.slot, slot) {
            self.lanes[lane as usize].remove(&(due, id));
        }
        if let Some((lane, due)) = slot {
            self.lanes[lane as usize].insert((due, id));
        }
    }

    /// How many objects wait for a write.
    pub fn depth(&self) -> usize {
        self.lanes.iter().map(BTreeSet::len).sum()
    }

    /// This delay is not stored in a slot, since the first objects of a burst are queued before its size is known.
    fn burst_delay(&self) -> Duration {
        let crowd = self.lanes[Lane::Final as usize].len() + self.lanes[Lane::FirstProgress as usize].len();
        let intervals = u32::try_from(crowd.saturating_sub(1) / BURST_STEP).unwrap_or(u32::MAX);
        self.update_interval * intervals.min(MAX_PROGRESS_INTERVALS - 1)
    }

    fn front(&self, lane: Lane) -> Option<(Instant, ObjectId)> {
        let &(due, id) = self.lanes[lane as usize].first()?;
        Some((if lane == Lane::FirstProgress { due + self.burst_delay() } else { due }, id))
    }

    /// When each lane's next write falls due. The writer is woken when any of these changes. `deadline` alone would
    /// not do, since a recount that is held up by the rate limit can be the earliest for a long time.
    pub fn fronts(&self) -> [Option<Instant>; Lane::ALL.len()] {
        Lane::ALL.map(|lane| self.front(lane).map(|(due, _)| due))
    }

    /// When the next write falls due.
    pub fn deadline(&self) -> Option<Instant> {
        let first = self.fronts().into_iter().flatten().min()?;
        Some(self.paused_until.map_or(first, |until| until.max(first)))
    }

    pub fn next_due(&self, now: Instant, may_recount: impl FnOnce() -> bool) -> Option<ObjectId> {
        if self.paused_until.is_some_and(|until| now < until) {
            return None;
        }
        let due = |lane: Lane| self.front(lane).filter(|(due, _)| *due <= now);
        due(Lane::Final)
            .or_else(|| [Lane::FirstProgress, Lane::Progress].into_iter().filter_map(due).min())
            .or_else(|| due(Lane::Recount).filter(|_| may_recount()))
            .map(|(_, id)| id)
    }

    /// Takes the object's write out of the queue. It must be finished before there can be another.
    pub fn start(&mut self, id: ObjectId, meta: &Meta, claim: Claim<'_>, time: &str) -> Option<Write> {
        let lane = self.objects.get(&id)?.slot.map(|(lane, _)| lane);
        self.schedule(id, None);
        let object = self.objects.get_mut(&id)?;
        let stored = object.stored.unpack();
        // Our clock may be behind the API server's, and a condition that is older than its object is not believed.
        let created = ownership::timestamp(meta.created);
        let status = object.desired(&stored, claim, time.max(&created));
        let resource_version = object.resource_version.clone();
        let patch = meta.name.kind.status_layout.patch(&stored, &status, &resource_version)?;
        (object.in_flight, object.may_be_undone) = (true, false);
        object.progress_writes =
            if lane.is_some_and(Lane::is_progress) { object.progress_writes.saturating_add(1) } else { 0 };
        let generation = object.generation;
        let is_news =
            |reason: &Reason| object.announced(*reason).is_some_and(|last| *last != Some(generation));
        let event = status.reason_at(generation).filter(is_news).map(|reason| match claim.validation {
            Some(Validation::Invalid(findings)) if reason == Reason::Invalid => (reason, findings.clone()),
            _ => (reason, claim.verdict.message.clone()),
        });
        Some(Write {
            id,
            name: meta.name.clone(),
            uid: meta.uid.clone(),
            generation,
            patch,
            event,
            resource_version,
            status,
        })
    }

    /// The object must then be considered again.
    pub fn finish(&mut self, write: &Write, outcome: Outcome, now: Instant) {
        if let Outcome::Throttled { retry_after } = outcome {
            self.paused_until = self.paused_until.max(Some(now + retry_after));
        }
        let Some(object) = self.objects.get_mut(&write.id) else { return };
        object.in_flight = false;
        let watch_has_moved_on = object.may_be_undone || object.resource_version != write.resource_version;
        let max_retry = if matches!(outcome, Outcome::Refused) { MAX_REFUSED_RETRY } else { MAX_RETRY };
        let Outcome::Written { resource_version, status } = outcome else {
            let retry_at = now + doubled(FIRST_RETRY, object.failures, max_retry);
            object.retry_at = (!watch_has_moved_on || object.failures > 0).then_some(retry_at);
            object.failures = object.failures.saturating_add(1);
            object.progress_writes = object.progress_writes.saturating_sub(1);
            return;
        };
        (object.failures, object.retry_at, object.written_at) = (0, None, Some(now));
        if let Some(announced) = write.event.as_ref().and_then(|(reason, _)| object.announced(*reason)) {
            *announced = Some(write.generation);
        }
        object.pruned = (!status.agrees_with(&write.status)).then(|| (write.status.clone(), status.clone()));
        if object.pruned.is_some() && !std::mem::replace(&mut self.warned_of_pruning, true) {
            tracing::warn!(object = %write.name, "the API server dropped part of the status that we wrote: bring the CRD up to date");
        }
        if !watch_has_moved_on && resource_version != write.resource_version {
            if object.outdated.len() == MAX_OWN_VERSIONS {
                object.outdated.pop_front();
            }
            object.outdated.push_back(std::mem::replace(&mut object.resource_version, resource_version));
        }
        if !watch_has_moved_on {
            object.stored = status.pack();
        }
    }
}
