//! Which config versions one proxy has and should have, and what that means for each object.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use super::{
    Uid,
    limits::{Charge, MAX_TEXT, ReportError},
    version::Version,
    versions::{ENTRY_BYTES, Versions},
};
use crate::{
    model::{proto::report as proto, text},
    rollout::ledger::AckState,
};

struct Problems {
    by_uid: BTreeMap<Uid, AckState>,
    /// The state of every other object that differs between the two versions.
    rest: Option<AckState>,
    _charge: Charge,
}

/// One proxy's versions. In the default position, no object concerns the proxy.
#[derive(Clone, Default)]
pub(super) struct Position {
    target: Version,
    acked: Version,
    problems: Option<Arc<Problems>>,
}

/// Equal keys mean equal positions, for as long as both positions exist.
pub(super) type PositionKey = (u64, u64, usize);

/// What a position says of one object that concerns the proxy.
pub(super) struct ObjectState {
    pub(super) target: Option<i64>,
    acked: Option<i64>,
    problem: Option<AckState>,
}

impl ObjectState {
    /// `present` is `None` for a deleted object.
    pub(super) fn ack_state(&self, present: Option<i64>) -> AckState {
        match &self.problem {
            // A refusal of another generation says nothing of this one.
            Some(problem) if self.target.is_none() || self.target == present => problem.clone(),
            None if self.target == present && self.acked == present => AckState::Acked,
            None if self.acked <= self.target && self.target <= present => {
                self.acked.map_or(AckState::Pending, |acked| AckState::Earlier(Reverse(acked)))
            }
            _ => AckState::Pending,
        }
    }
}

impl Position {
    pub(super) fn read(proxy: &proto::Proxy, versions: &mut Versions) -> Result<Self, ReportError> {
        let (mut by_uid, mut rest, mut bytes) = (BTreeMap::new(), None, ENTRY_BYTES);
        for proto::Problem { uid, error } in &proxy.problems {
            let ack_state = if error.is_empty() {
                AckState::Pending
            } else {
                AckState::Rejected(text::nack(error, MAX_TEXT).into())
            };
            bytes += ENTRY_BYTES / 2 + error.len().min(MAX_TEXT);
            if uid.is_empty() {
                rest = rest.max(Some(ack_state));
            } else {
                let worst = by_uid.entry(versions.uid(uid)?).or_insert(AckState::Pending);
                *worst = ack_state.max(worst.clone());
            }
        }
        let problems = || Arc::new(Problems { by_uid, rest, _charge: versions.meter.charge(bytes) });
        Ok(Self {
            target: versions.get(&proxy.target)?,
            acked: versions.get(&proxy.acked)?,
            problems: (!proxy.problems.is_empty()).then(problems),
        })
    }

    pub(super) fn key(&self) -> PositionKey {
        let problems = self.problems.as_ref().map_or(0, |problems| Arc::as_ptr(problems).addr());
        (self.target.serial, self.acked.serial, problems)
    }

    /// Whether the reporter has decided what the proxy should hold.
    pub(super) fn has_target(&self) -> bool {
        self.target.serial != 0
    }

    /// Whether the reporter knows what the proxy holds.
    pub(super) fn has_answered(&self) -> bool {
        self.acked.serial != 0
    }

    /// About how many objects concern it.
    pub(super) fn size(&self) -> usize {
        self.target.len().max(self.acked.len())
    }

    /// `None` if the object does not concern it.
    pub(super) fn state(&self, uid: &str) -> Option<ObjectState> {
        let (target, acked) = (self.target.get(uid), self.acked.get(uid));
        let problem = self.problems.as_ref().and_then(|problems| {
            problems.by_uid.get(uid).or(problems.rest.as_ref().filter(|_| target != acked)).cloned()
        });
        (target.is_some() || acked.is_some() || problem.is_some()).then_some(ObjectState {
            target,
            acked,
            problem,
        })
    }

    /// The objects on which a proxy's state may change when it moves from here to `next`.
    pub(super) fn changes(&self, next: &Self, versions: &mut Versions) -> Vec<Uid> {
        let mut changed = versions.differences(&self.target, &next.target).to_vec();
        changed.extend_from_slice(&versions.differences(&self.acked, &next.acked));
        if self.rest() != next.rest() {
            changed.extend_from_slice(&versions.differences(&next.acked, &next.target));
        }
        for problems in self.problems.iter().chain(&next.problems) {
            changed.extend(problems.by_uid.keys().cloned());
        }
        changed.sort_unstable();
        changed.dedup();
        changed
    }

    fn rest(&self) -> Option<&AckState> {
        self.problems.as_ref()?.rest.as_ref()
    }
}
