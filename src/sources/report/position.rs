//! Where one proxy is, and what that means for each object.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Uid,
    limits::{Charge, MAX_TEXT, Refusal},
    version::Version,
    versions::{ENTRY_BYTES, Versions},
};
use crate::{ledger::Standing, proto::report as proto, text};

struct Problems {
    by_uid: BTreeMap<Uid, Standing>,
    /// For whatever else differs between the two versions.
    rest: Option<Standing>,
    _charge: Charge,
}

/// The default is nowhere: no object concerns it.
#[derive(Clone, Default)]
pub(super) struct Place {
    target: Version,
    acked: Version,
    problems: Option<Arc<Problems>>,
}

/// Equal keys mean equal places, for as long as both places exist.
pub(super) type PlaceKey = (u64, u64, usize);

/// What a place says of one object that concerns it.
pub(super) struct Hold {
    pub(super) target: Option<i64>,
    acked: Option<i64>,
    problem: Option<Standing>,
}

impl Hold {
    /// `present` is `None` for a deleted object.
    pub(super) fn standing(&self, present: Option<i64>) -> Standing {
        match &self.problem {
            // A refusal of another generation says nothing of this one.
            Some(problem) if self.target.is_none() || self.target == present => problem.clone(),
            None if self.target == present && self.acked == present => Standing::Acked,
            _ => Standing::Pending,
        }
    }
}

impl Place {
    pub(super) fn read(proxy: &proto::Proxy, versions: &mut Versions) -> Result<Self, Refusal> {
        let (mut by_uid, mut rest, mut bytes) = (BTreeMap::new(), None, ENTRY_BYTES);
        for proto::Problem { uid, error } in &proxy.problems {
            let standing = if error.is_empty() {
                Standing::Pending
            } else {
                Standing::Rejected(text::line(error, MAX_TEXT).into())
            };
            bytes += ENTRY_BYTES / 2 + error.len().min(MAX_TEXT);
            if uid.is_empty() {
                rest = rest.max(Some(standing));
            } else {
                let worst = by_uid.entry(versions.uid(uid)?).or_insert(Standing::Pending);
                *worst = standing.max(worst.clone());
            }
        }
        let problems = || Arc::new(Problems { by_uid, rest, _charge: versions.meter.charge(bytes) });
        Ok(Self {
            target: versions.get(&proxy.target)?,
            acked: versions.get(&proxy.acked)?,
            problems: (!proxy.problems.is_empty()).then(problems),
        })
    }

    pub(super) fn key(&self) -> PlaceKey {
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
    pub(super) fn hold(&self, uid: &str) -> Option<Hold> {
        let (target, acked) = (self.target.get(uid), self.acked.get(uid));
        let problem = self.problems.as_ref().and_then(|problems| {
            problems.by_uid.get(uid).or(problems.rest.as_ref().filter(|_| target != acked)).cloned()
        });
        (target.is_some() || acked.is_some() || problem.is_some()).then_some(Hold { target, acked, problem })
    }

    /// The objects on which a proxy may stand differently after moving from here to `next`.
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

    fn rest(&self) -> Option<&Standing> {
        self.problems.as_ref()?.rest.as_ref()
    }
}
