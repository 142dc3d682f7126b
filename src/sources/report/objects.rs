//! Tracked objects: what our watch shows of each, set against what the reporters say.

use std::{collections::BTreeMap, time::Instant};

use super::{Id, ReporterId, Reports, Uid, fleet::reporter_names, position::ObjectState, reporter::Reporter};
use crate::{
    model::status::{Reason, Validation},
    rollout::ledger::{Ledger, ObjectId, Phase, StreamId, UnknownReason},
};

/// One version of an object, from the watch.
pub struct ObservedObject<'a> {
    pub id: ObjectId,
    /// As `plural.group`.
    pub kind: &'a str,
    pub uid: &'a str,
    pub generation: i64,
    /// The stored verdict on this generation.
    pub stored: Option<Reason>,
    /// How many proxies the stored status counted, for whichever generation.
    pub stored_total: u64,
    /// The API server has lost edits of it, so even a known generation may be new.
    pub is_rewound: bool,
}

pub(super) struct TrackedObject {
    id: ObjectId,
    pub(super) kind: Id,
    generation: i64,
    phase: Phase,
    seen: Instant,
    /// Since when some reporter has been at another generation.
    lagging_since: Option<Instant>,
    validation: Option<Validation>,
}

impl TrackedObject {
    /// `None` once it is deleted.
    fn present(&self) -> Option<i64> {
        (self.phase != Phase::Deleted).then_some(self.generation)
    }

    pub(super) fn report(&self, state: Option<&ObjectState>, streams: &[StreamId], ledger: &mut Ledger) {
        let ack_state = state.map(|state| state.ack_state(self.present()));
        for stream in streams {
            ledger.report(*stream, self.id, self.generation, ack_state.clone());
        }
    }

    /// Whether this state shows that the generation served in place of an invalid one is later than was known.
    pub(super) fn is_served_by(&self, state: Option<&ObjectState>) -> bool {
        let target = state.and_then(|state| state.target).filter(|target| *target < self.generation);
        matches!(self.phase, Phase::Invalid { serving } if serving < target)
    }

    fn states<'a>(
        &'a self,
        uid: &'a str,
        reporters: &'a BTreeMap<ReporterId, Reporter>,
    ) -> impl Iterator<Item = (StreamId, ObjectState)> {
        let entitled = reporters.values().filter(|reporter| reporter.kinds.contains(&self.kind));
        entitled.flat_map(move |reporter| reporter.states(uid))
    }

    /// Starts the count afresh, from what the reporters may have said before our watch did.
    fn restart(&self, uid: &str, reporters: &BTreeMap<ReporterId, Reporter>, ledger: &mut Ledger) {
        ledger.observe(self.id, self.generation, self.phase);
        ledger.confirm(self.id, self.generation);
        for (stream, state) in self.states(uid, reporters) {
            self.report(Some(&state), &[stream], ledger);
        }
    }
}

impl Reports {
    pub fn put(&mut self, observed_object: &ObservedObject<'_>, ledger: &mut Ledger, now: Instant) {
        let ObservedObject { id, kind, uid, generation, stored, stored_total, .. } = *observed_object;
        let known = self.objects.get(uid);
        let Some(fleet) = self.fleets.get_mut(kind) else { return };
        if !observed_object.is_rewound && known.is_some_and(|known| known.present() == Some(generation)) {
            return;
        }
        let (uid, seen) = (Uid::from(uid), known.map_or(now, |known| known.seen));
        let is_inherited = known.is_none() && !fleet.is_loaded;
        let stored = stored.filter(|_| is_inherited);
        let phase =
            if stored == Some(Reason::Invalid) { Phase::Invalid { serving: None } } else { Phase::Served };
        let object = TrackedObject {
            id,
            kind: kind.into(),
            generation,
            phase,
            seen,
            lagging_since: None,
            validation: None,
        };
        object.restart(&uid, &self.reporters, ledger);
        if stored == Some(Reason::UpToDate) {
            ledger.restore_converged(id);
        }
        if is_inherited && stored_total > 0 {
            fleet.short.insert(uid.clone(), stored_total);
        }
        self.deleted.get_mut(kind).map(|deleted| deleted.remove(&id));
        self.uids.entry(object.kind.clone()).or_default().insert(uid.clone());
        self.stale.insert(uid.clone());
        self.objects.insert(uid, object);
    }

    /// The object is followed until no proxy holds it.
    pub fn delete(&mut self, uid: &str, ledger: &mut Ledger) {
        let Some(object) = self.objects.get_mut(uid).filter(|object| object.present().is_some()) else {
            return;
        };
        (object.phase, object.lagging_since) = (Phase::Deleted, None);
        object.restart(uid, &self.reporters, ledger);
        self.stale.insert(uid.into());
        // With no reporter connected, nothing else would ever end these deletions.
        let deleted = self.deleted.entry(object.kind.clone()).or_default();
        deleted.insert(object.id);
        if deleted.len() > self.limits.deletions
            && let Some(oldest) = deleted.pop_first()
        {
            ledger.remove_object(oldest);
        }
    }

    /// Notes that the ledger is done with the object.
    pub fn forget(&mut self, uid: &str) {
        let Some(TrackedObject { id, kind, .. }) = self.objects.remove(uid) else { return };
        self.uids.get_mut(&kind).map(|uids| uids.remove(uid));
        self.deleted.get_mut(&kind).map(|deleted| deleted.remove(&id));
        for reporter in self.reporters.values_mut() {
            if reporter.observed.get(uid).is_some_and(|observed| observed.generation.is_none()) {
                reporter.observed.remove(uid);
            }
        }
    }

    /// Stops waiting for an object's proxies once as many are back as its stored status counted.
    pub(super) fn recount(&mut self, uid: &str, ledger: &Ledger) {
        let Some(object) = self.objects.get(uid) else { return };
        let Some(fleet) = self.fleets.get_mut(&object.kind) else { return };
        let Some(&expected) = fleet.short.get(uid) else { return };
        // An upper bound that is cheap to compute: a proxy on two reporters is in it twice.
        let at_most: u64 = fleet.synced().map(|(_, id)| self.reporters[&id].reach(uid)).sum();
        let total = || ledger.rollout(object.id, 0).map_or(0, |rollout| rollout.progress.total);
        if object.present().is_none() || (at_most >= expected && total() >= expected) {
            fleet.short.remove(uid);
            fleet.is_dirty |= fleet.short.is_empty();
        }
    }

    /// Tells the ledger whether the reporters have processed the object, and what they made of it.
    pub(super) fn judge(&mut self, uid: &Uid, ledger: &mut Ledger, now: Instant) {
        let Some(object) = self.objects.get_mut(uid) else { return };
        let (fleet, present) = (&self.fleets[&object.kind], object.present());
        let is_overdue = object.lagging_since.is_some_and(|since| since + self.patience <= now);
        let (mut current, mut behind, mut is_ahead) = (Vec::new(), Vec::new(), false);
        for (name, id) in fleet.synced() {
            match self.reporters[&id].observed.get(uid) {
                Some(observed) if observed.generation == present => current.push(observed),
                Some(observed)
                    if present.is_some() && observed.generation.is_none_or(|g| Some(g) > present) =>
                {
                    is_ahead = true;
                }
                // A reporter that has never heard of an object may never hear of its deletion.
                None if present.is_none() && is_overdue => {}
                _ => behind.push(name),
            }
        }

        if present.is_some() && !current.is_empty() {
            let serving = || {
                let targets = object.states(uid, &self.reporters).filter_map(|(_, state)| state.target);
                targets.filter(|target| *target < object.generation).max()
            };
            let is_invalid = current.iter().any(|observed| observed.is_invalid);
            let phase = if is_invalid { Phase::Invalid { serving: serving() } } else { Phase::Served };
            if std::mem::replace(&mut object.phase, phase) != phase {
                object.restart(uid, &self.reporters, ledger);
            }
            let worst = current.iter().filter_map(|observed| observed.validation.as_ref()).max();
            if let Some(worst) = worst.filter(|worst| object.validation.as_ref() != Some(worst)) {
                object.validation = Some(worst.clone());
                self.validations.push((uid.clone(), object.generation, worst.clone()));
            }
        }

        let lag = reporter_names(behind.into_iter())
            .map(|who| {
                let what = if present.is_some() { "this generation" } else { "the deletion" };
                format!("Waiting for {who} to process {what}.")
            })
            .or(is_ahead.then(|| "The control plane has seen a later change than rollcall has.".to_owned()));
        if lag.is_some() && object.lagging_since.is_none() {
            object.lagging_since = Some(now);
            self.timers.set(now + self.patience, uid.clone());
        } else if lag.is_none()
            && present.is_some()
            && let Some(since) = object.lagging_since.take()
        {
            self.timers.cancel(since + self.patience, uid.clone());
        }
        // A stored True must not stand for ever beside a reporter that lacks the object.
        let is_firm = is_overdue && object.phase == Phase::Served;
        let lag = lag
            .map(|why| if is_firm { UnknownReason::Incomplete } else { UnknownReason::Awaiting }(why.into()));
        let unknown_reason =
            fleet.unknown_reason.clone().or(lag).or_else(|| fleet.missing_proxies(object.seen));
        ledger.set_unknown(object.id, unknown_reason);
    }
}
