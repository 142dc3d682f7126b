//! Merges a verdict into a stored status, and leaves other writers' parts alone.

use serde_json::{Value, json};

use super::Verdict;
use crate::model::status::{
    PASSED_VALIDATION, RECONCILED, RECONCILING, Reason, STALLED, Status, Validation, message,
};

/// What rollcall wants an object's status to say.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    pub verdict: &'a Verdict,
    /// `None` leaves `PassedValidation` to whoever else writes it.
    pub validation: Option<&'a Validation>,
    /// Whether rollcall owns the whole status, and so writes the counts and the fields that kstatus reads.
    pub owned: bool,
    /// Whether the counts are written. Some schemas have no room for them.
    pub counts: bool,
    /// Whether having no proxies counts as being done, for kstatus.
    pub allow_empty: bool,
}

/// The parts of a condition that we set.
#[derive(Clone, Copy)]
struct Condition<'a> {
    status: &'a str,
    reason: &'a str,
    message: &'a str,
}

impl Status {
    /// This status with the claim in it. `now` is the time of any transition, in RFC 3339.
    #[must_use]
    pub fn with(&self, claim: Claim<'_>, now: &str) -> Self {
        let Claim { verdict, .. } = claim;
        // Fields from a run with `--kstatus` would otherwise describe an old generation for ever.
        let mut next = if claim.owned { self.clone() } else { self.without_kstatus() };
        let mut conditions = next.take_conditions();
        let mut set = |ty, condition| set_condition(&mut conditions, ty, condition, verdict.generation, now);
        if let Some(validation) = claim.validation {
            let (status, reason, message) = match validation {
                Validation::Valid => ("True", "Valid", "The object is valid."),
                Validation::Warnings(message) => ("True", "Warnings", message.as_str()),
                Validation::Invalid(message) => ("False", "Invalid", message.as_str()),
            };
            set(PASSED_VALIDATION, Some(Condition { status, reason, message }));
        }
        let has_drain_changed = self.is_draining_at(verdict.generation) != verdict.draining;
        let keeps_stored_verdict =
            self.reason_at(verdict.generation).is_some_and(|stored| verdict.yields_to.contains(&stored))
                && !(verdict.reason == Reason::UpToDate && has_drain_changed);
        if keeps_stored_verdict {
            // One proxy is enough to show a drain, but only a complete count shows that it is over.
            if let Some(stored) =
                self.true_message(verdict.generation).filter(|_| verdict.draining && has_drain_changed)
            {
                let (reason, message) = (Reason::UpToDate, &format!("{stored}{}", message::DRAINING));
                set(
                    RECONCILED,
                    Some(Condition { status: reason.status(), reason: reason.as_str(), message }),
                );
            }
        } else if verdict.applies {
            let (reason, message) = (verdict.reason.as_str(), verdict.message.as_str());
            set(RECONCILED, Some(Condition { status: verdict.reason.status(), reason, message }));
            if claim.owned {
                let stalled = matches!(verdict.reason, Reason::Rejected | Reason::Invalid);
                let done = verdict.reason == Reason::UpToDate
                    || (verdict.reason == Reason::NoProxies && claim.allow_empty);
                let raised = Condition { status: "True", reason, message };
                set(RECONCILING, (!stalled && !done).then_some(raised));
                set(STALLED, stalled.then_some(raised));
                next.set("observedGeneration", json!(verdict.generation));
                if claim.counts {
                    next.set_figures(verdict);
                }
            }
        }
        next.set("conditions", Value::Array(conditions));
        next
    }

    fn set_figures(&mut self, verdict: &Verdict) {
        self.set("progress", json!(verdict.progress));
        // A printer column cannot join two numbers.
        self.set("proxies", json!(verdict.progress.map(|progress| progress.to_string())));
        self.set("waitingFor", json!(verdict.waiting_for));
        self.set("rejections", json!(verdict.rejections));
    }
}

fn set_condition(
    conditions: &mut Vec<Value>,
    ty: &str,
    condition: Option<Condition<'_>>,
    generation: i64,
    now: &str,
) {
    let position = conditions.iter().position(|stored| stored["type"] == ty);
    let unchanged = position
        .map(|at| &conditions[at])
        .filter(|stored| condition.is_some_and(|c| stored["status"] == c.status));
    let since = unchanged.and_then(|stored| stored["lastTransitionTime"].as_str()).unwrap_or(now).to_owned();
    // Every condition of this type is removed, since a stale duplicate could still say True.
    conditions.retain(|stored| stored["type"] != ty);
    if let Some(Condition { status, reason, message }) = condition {
        let value = json!({
            "type": ty,
            "status": status,
            "reason": reason,
            "message": message,
            "observedGeneration": generation,
            "lastTransitionTime": since,
        });
        conditions.insert(position.unwrap_or(conditions.len()), value);
    }
}
