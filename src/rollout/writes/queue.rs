//! Which object's status to write next. It holds at most one write per object, and no content: a
//! write is computed when it is sent.

use std::{
    collections::{BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use ahash::HashMap;
use serde_json::{Value, json};

use crate::{
    backoff::doubled,
    ledger::ObjectId,
    object::{Meta, Name, Pace},
    verdict::{
        Reason,
        conditions::{self, Claim, PASSED_VALIDATION, Packed, RECONCILED, Status},
    },
};

/// Writes of progress come at most this many update intervals apart.
const MAX_PROGRESS_INTERVALS: u32 = 16;
/// A generation's first progress waits one interval more for each so many others that wait for theirs, or for a final
/// write. In a burst it would otherwise cost a write for each object that is slow only because of the others.
const CROWD: usize = 50;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const MAX_RETRY: Duration = Duration::from_secs(10);
const MAX_REFUSED_RETRY: Duration = Duration::from_mins(5);
const FIRST_TRUCE: Duration = Duration::from_secs(1);
const MAX_TRUCE: Duration = Duration::from_mins(5);
/// A fight over a status is forgotten after this long without a blow.
const PEACE: Duration = Duration::from_mins(15);
/// How far the watch may lag behind our own writes without confusing us.
const MAX_OWN_VERSIONS: usize = 16;

/// In order of priority, but that the two of progress share a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Lane {
    Final,
    /// The status says nothing of this generation yet.
    FirstProgress,
    Progress,
    /// Only the count under True has changed.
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
    /// The message for an Event, if this write is the first to say that the generation was rejected.
    pub new_rejection: Option<String>,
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
struct Tracked {
    generation: i64,
    opted_out: bool,
    is_shared: bool,
    /// Whether `PassedValidation` is ours.
    validates: bool,
    pace: Pace,
    resource_version: String,
    stored: Packed,
    /// Versions that our own writes have replaced, which the watch may have yet to show.
    outdated: VecDeque<String>,
    /// What we last sent and what was stored, if the API server did not keep all of it.
    pruned: Option<(Status, Status)>,
    slot: Option<(Lane, Instant)>,
    in_flight: bool,
    progress_writes: u32,
    failures: u32,
    retry_at: Option<Instant>,
    /// How often somebody else has changed our conditions, and when last.
    fight: Option<(u32, Instant)>,
    truce_until: Option<Instant>,
    rejected_generation: Option<i64>,
}

impl Tracked {
    /// Whether somebody has changed what we write. On a shared status, the rest is theirs to change.
    fn is_overwritten(&self, meta: &Meta) -> bool {
        let stored = self.stored.unpack();
        let differs =
            |ty| conditions::find(stored.conditions(), ty) != conditions::find(meta.status.conditions(), ty);
        if meta.kstatus {
            !stored.agrees_with(&meta.status)
        } else {
            differs(RECONCILED) || (self.validates && differs(PASSED_VALIDATION))
        }
    }

    fn desired(&self, base: &Status, claim: Claim<'_>, time: &str) -> Status {
        match (self.opted_out, self.is_shared) {
            (false, _) => base.with(claim, time),
            (true, false) => base.opted_out(self.generation),
            (true, true) => base.cleaned_if_shared(),
        }
    }

    fn lane(&self, stored: &Status, claim: Claim<'_>) -> Option<Lane> {
        // Sending again what was pruned would change nothing, for ever.
        let believed = self
            .pruned
            .as_ref()
            .filter(|(_, kept)| kept.agrees_with(stored))
            .map_or(stored, |(sent, _)| sent);
        let next = self.desired(believed, claim, "");
        believed.patch_to(&next)?;
        let (before, after) = (believed.reason_at(self.generation), next.reason_at(self.generation));
        let validation = |status| conditions::find(Status::conditions(status), PASSED_VALIDATION);
        if self.pace.is_costly
            && !self.opted_out
            && before == after
            && validation(believed) == validation(&next)
            && before != Some(Reason::UpToDate)
        {
            return None;
        }
        Some(if self.opted_out || (before != after && after.is_some_and(Reason::is_final)) {
            Lane::Final
        } else if after == Some(Reason::UpToDate) && validation(believed) == validation(&next) {
            Lane::Recount
        } else if stored.reason_at(self.generation).is_none() {
            Lane::FirstProgress
        } else {
            Lane::Progress
        })
    }
}

pub struct Queue {
    update_interval: Duration,
    tracked: HashMap<ObjectId, Box<Tracked>>,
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
            tracked: HashMap::default(),
            lanes: Default::default(),
            paused_until: None,
            warned_of_pruning: false,
            is_on: true,
        }
    }

    /// While it is off, it only follows what is stored.
    pub fn set_on(&mut self, is_on: bool) {
        self.is_on = is_on;
        self.lanes = Default::default();
        self.tracked.values_mut().for_each(|tracked| tracked.slot = None);
    }

    /// Takes in a version of the object from the watch.
    pub fn observe(&mut self, id: ObjectId, meta: &Meta, now: Instant) {
        let Some(version) = &meta.resource_version else { return };
        let known = self.tracked.contains_key(&id);
        let tracked = self.tracked.entry(id).or_default();
        if tracked.resource_version == *version || tracked.outdated.contains(version) {
            return;
        }
        if tracked.generation != meta.generation {
            (tracked.progress_writes, tracked.truce_until) = (0, None);
            // A controller that rewrites a shared status once per edit is not fighting.
            tracked.fight.take_if(|_| tracked.is_shared);
        } else if self.is_on && known && !tracked.in_flight && tracked.is_overwritten(meta) {
            let blows = tracked.fight.filter(|(_, last)| now - *last < PEACE).map_or(0, |(blows, _)| blows);
            tracked.fight = Some((blows.saturating_add(1), now));
            tracked.truce_until =
                blows.checked_sub(1).map(|repeats| now + doubled(FIRST_TRUCE, repeats, MAX_TRUCE));
            if blows == 1 {
                tracing::warn!(object = %meta.name, "something else keeps changing our conditions; restoring them with backoff");
            }
        }
        if meta.status.reason_at(meta.generation) == Some(Reason::Rejected) {
            tracked.rejected_generation = Some(meta.generation);
        }
        (tracked.generation, tracked.opted_out, tracked.retry_at) = (meta.generation, meta.opted_out, None);
        (tracked.is_shared, tracked.pace) = (!meta.name.kind.owned, meta.pace);
        (tracked.resource_version, tracked.stored) = (version.clone(), meta.status.pack());
        tracked.outdated.clear();
    }

    pub fn forget(&mut self, id: ObjectId) {
        self.schedule(id, None);
        self.tracked.remove(&id);
    }

    /// Queues a write if the stored status does not say this, and drops the queued one if it does.
    pub fn consider(&mut self, id: ObjectId, claim: Claim<'_>, now: Instant) {
        let Some(tracked) = self.tracked.get_mut(&id).filter(|tracked| !tracked.in_flight) else { return };
        tracked.validates = claim.validation.is_some();
        let stored = tracked.stored.unpack();
        let slot = tracked.lane(&stored, claim).map(|lane| {
            let wait = match lane {
                Lane::Final => Duration::ZERO,
                Lane::FirstProgress | Lane::Progress => doubled(
                    self.update_interval,
                    tracked.progress_writes,
                    self.update_interval * MAX_PROGRESS_INTERVALS,
                ),
                Lane::Recount => self.update_interval,
            };
            let is_held = lane == Lane::FirstProgress || (lane == Lane::Progress && tracked.pace.is_costly);
            let wait = if is_held && claim.verdict.applies { wait.max(tracked.pace.hold) } else { wait };
            let due = tracked
                .slot
                .filter(|(queued, _)| *queued == lane || (queued.is_progress() && lane.is_progress()))
                .map_or(now + wait, |(_, due)| due.min(now + wait));
            (lane, [tracked.retry_at, tracked.truce_until].into_iter().flatten().fold(due, Instant::max))
        });
        self.schedule(id, slot);
    }

    fn schedule(&mut self, id: ObjectId, slot: Option<(Lane, Instant)>) {
        let Some(tracked) = self.tracked.get_mut(&id) else { return };
        if let Some((lane, due)) = std::mem::replace(&mut tracked.slot, slot) {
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

    /// It is not part of a slot, since the first objects of a burst are queued before there is a crowd.
    fn crowd_delay(&self) -> Duration {
        let crowd = self.lanes[Lane::Final as usize].len() + self.lanes[Lane::FirstProgress as usize].len();
        let intervals = u32::try_from(crowd.saturating_sub(1) / CROWD).unwrap_or(u32::MAX);
        self.update_interval * intervals.min(MAX_PROGRESS_INTERVALS - 1)
    }

    fn front(&self, lane: Lane) -> Option<(Instant, ObjectId)> {
        let &(due, id) = self.lanes[lane as usize].first()?;
        Some((if lane == Lane::FirstProgress { due + self.crowd_delay() } else { due }, id))
    }

    /// When each lane's next write falls due. Recounts can be long overdue, so `deadline` does not show every change.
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
        let lane = self.tracked.get(&id)?.slot.map(|(lane, _)| lane);
        self.schedule(id, None);
        let tracked = self.tracked.get_mut(&id)?;
        let stored = tracked.stored.unpack();
        let status = tracked.desired(&stored, claim, time);
        let resource_version = tracked.resource_version.clone();
        // The version makes the write fail if there is a generation, or a condition, that we have not seen.
        let patch =
            json!({"metadata": {"resourceVersion": resource_version}, "status": stored.patch_to(&status)?});
        tracked.in_flight = true;
        tracked.progress_writes =
            if lane.is_some_and(Lane::is_progress) { tracked.progress_writes.saturating_add(1) } else { 0 };
        let generation = tracked.generation;
        let is_new_rejection = status.reason_at(generation) == Some(Reason::Rejected)
            && tracked.rejected_generation != Some(generation);
        let new_rejection = is_new_rejection.then(|| claim.verdict.message.clone());
        Some(Write {
            id,
            name: meta.name.clone(),
            uid: meta.uid.clone(),
            generation,
            patch,
            new_rejection,
            resource_version,
            status,
        })
    }

    /// The object must then be considered again.
    pub fn finish(&mut self, write: &Write, outcome: Outcome, now: Instant) {
        if let Outcome::Throttled { retry_after } = outcome {
            self.paused_until = self.paused_until.max(Some(now + retry_after));
        }
        let Some(tracked) = self.tracked.get_mut(&write.id) else { return };
        tracked.in_flight = false;
        let watch_has_moved_on = tracked.resource_version != write.resource_version;
        let max_retry = if matches!(outcome, Outcome::Refused) { MAX_REFUSED_RETRY } else { MAX_RETRY };
        let Outcome::Written { resource_version, status } = outcome else {
            let retry_at = now + doubled(FIRST_RETRY, tracked.failures, max_retry);
            tracked.retry_at = (!watch_has_moved_on || tracked.failures > 0).then_some(retry_at);
            tracked.failures = tracked.failures.saturating_add(1);
            tracked.progress_writes = tracked.progress_writes.saturating_sub(1);
            return;
        };
        (tracked.failures, tracked.retry_at) = (0, None);
        if write.new_rejection.is_some() {
            tracked.rejected_generation = Some(write.generation);
        }
        tracked.pruned = (!status.agrees_with(&write.status)).then(|| (write.status.clone(), status.clone()));
        if tracked.pruned.is_some() && !std::mem::replace(&mut self.warned_of_pruning, true) {
            tracing::warn!(object = %write.name, "the API server dropped part of the status that we wrote: bring the CRD up to date");
        }
        if !watch_has_moved_on && resource_version != write.resource_version {
            if tracked.outdated.len() == MAX_OWN_VERSIONS {
                tracked.outdated.pop_front();
            }
            tracked.outdated.push_back(std::mem::replace(&mut tracked.resource_version, resource_version));
            tracked.stored = status.pack();
        }
    }
}
