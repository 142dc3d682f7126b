//! Which parts of a stored status rollcall wrote about this very object.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    PASSED_VALIDATION, RECONCILED, RECONCILING, Reason, STALLED, Status, find, message, observed_generation,
};

/// The reason of a `Reconciled` condition, unless another controller wrote it.
pub(super) fn reason_of(condition: &Value) -> Option<Reason> {
    let reason = Reason::parse(condition["reason"].as_str()?)?;
    // Other controllers use the reason `UpToDate` too, so ours is known by its count. A schema may have pruned the
    // message.
    let has_count = || condition["message"].as_str().is_none_or(|text| message::parse_count(text).is_some());
    (condition["status"] == reason.status() && (reason != Reason::UpToDate || has_count())).then_some(reason)
}

pub(super) fn is_ours(condition: &Value) -> bool {
    let reason = condition["reason"].as_str().unwrap_or_default();
    match condition["type"].as_str() {
        Some(RECONCILED) => reason_of(condition).is_some(),
        Some(PASSED_VALIDATION) => ["Valid", "Warnings", "Invalid"].contains(&reason),
        Some(RECONCILING | STALLED) => Reason::parse(reason).is_some(),
        _ => false,
    }
}

/// A time in Unix seconds, as Kubernetes writes it.
pub fn timestamp(seconds: i64) -> String {
    Timestamp::from_second(seconds).unwrap_or_default().to_string()
}

impl Status {
    /// Disowns the conditions that came from a backup: those that are older than the object, which was
    /// `created` then, or that are about a later generation than it has.
    pub fn disown_restored(&mut self, generation: i64, created: i64) {
        self.disown(created, |condition| {
            let changed =
                condition["lastTransitionTime"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
            observed_generation(condition) > Some(generation)
                || changed.is_some_and(|at| at.as_second() < created)
        });
    }

    /// Disowns a `Reconciled` that was written for other labels or annotations than those with this hash.
    pub fn disown_other_metadata(&mut self, hash: Option<&str>, created: i64) {
        self.disown(created, |condition| {
            condition["type"] == RECONCILED
                && condition["message"].as_str().and_then(message::parse_metadata) != hash
        });
    }

    /// Sets the observed generation of some of our conditions to 0, which no object has. Nothing then believes them,
    /// and the next write replaces them.
    pub fn disown(&mut self, created: i64, is_outdated: impl Fn(&Value) -> bool) {
        for condition in self.conditions_mut().iter_mut().filter(|it| is_ours(it) && is_outdated(it)) {
            condition["observedGeneration"] = json!(0);
            condition["lastTransitionTime"] = json!(timestamp(created));
        }
    }

    /// Whether it has a `Reconciled=True` that came from another controller or from a backup.
    pub fn has_unfounded_true(&self) -> bool {
        find(self.conditions(), RECONCILED).is_some_and(|condition| {
            condition["status"] == "True"
                && (!is_ours(condition) || observed_generation(condition) == Some(0))
        })
    }

    /// Whether the counts are ours. In another's schema, these fields may mean something else.
    pub(super) fn has_our_counts(&self) -> bool {
        let progress = self.field("progress");
        *self.field("proxies") == format!("{}/{}", progress["acked"], progress["total"])
    }

    /// Whether the fields that kstatus reads are ours. Those come with our reasons, or with the counts.
    pub(super) fn has_our_kstatus(&self) -> bool {
        self.has_our_counts()
            || [RECONCILING, STALLED].iter().any(|ty| find(self.conditions(), ty).is_some_and(is_ours))
    }

    /// The latest generation that, by this status, has reached every proxy.
    pub fn reached_generation(&self) -> Option<i64> {
        let condition = find(self.conditions(), RECONCILED)?;
        let generation = observed_generation(condition).filter(|generation| *generation > 0)?;
        match reason_of(condition)? {
            Reason::UpToDate => Some(generation),
            reason if reason.is_under_way() => message::parse_reached(condition["message"].as_str()?),
            _ => None,
        }
    }
}

/// The condition of that type, if it is one of ours.
pub fn find_ours<'a>(conditions: &'a [Value], ty: &str) -> Option<&'a Value> {
    find(conditions, ty).filter(|condition| is_ours(condition))
}
