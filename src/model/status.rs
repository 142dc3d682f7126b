//! Lays a verdict over a stored status, touching only what is ours.

use serde_json::{Map, Value, json};

use super::{Reason, Validation, Verdict};

pub const RECONCILED: &str = "Reconciled";
pub const PASSED_VALIDATION: &str = "PassedValidation";
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";
const OUR_CONDITIONS: [&str; 4] = [PASSED_VALIDATION, RECONCILED, RECONCILING, STALLED];
const OUR_FIELDS: [&str; 5] = ["observedGeneration", "progress", "proxies", "waitingFor", "rejections"];

/// An object's `status`. It stays raw JSON so that other writers' parts survive whatever they hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status(Map<String, Value>);

/// A status as JSON text, which takes an eighth of the memory.
#[derive(Default)]
pub struct Packed {
    json: Box<[u8]>,
    reconciled: Option<(i64, Reason)>,
}

impl Packed {
    pub fn unpack(&self) -> Status {
        Status(serde_json::from_slice(&self.json).unwrap_or_default())
    }

    pub fn reason_at(&self, generation: i64) -> Option<Reason> {
        self.reconciled.and_then(|(about, reason)| (about == generation).then_some(reason))
    }
}

/// What we have to say about an object.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    pub verdict: &'a Verdict,
    /// `None` leaves `PassedValidation` to whoever else writes it.
    pub validation: Option<&'a Validation>,
    /// Whether the status is ours as a whole, and so gets the counts and the fields that kstatus reads.
    pub owned: bool,
    /// False leaves out the counts all the same.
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

impl From<Value> for Status {
    fn from(value: Value) -> Self {
        match value {
            Value::Object(fields) => Self(fields),
            _ => Self::default(),
        }
    }
}

impl Status {
    pub fn pack(&self) -> Packed {
        let json = serde_json::to_vec(&self.0).expect("its keys are strings").as_slice().into();
        let generation = find(self.conditions(), RECONCILED).and_then(observed_generation);
        Packed { json, reconciled: generation.and_then(|at| Some((at, self.reason_at(at)?))) }
    }

    pub fn field(&self, name: &str) -> &Value {
        self.0.get(name).unwrap_or(&Value::Null)
    }

    pub fn conditions(&self) -> &[Value] {
        self.field("conditions").as_array().map_or(&[], Vec::as_slice)
    }

    /// The reason of `Reconciled`, if that is about `generation`.
    pub fn reason_at(&self, generation: i64) -> Option<Reason> {
        let condition = find(self.conditions(), RECONCILED)?;
        let reason = Reason::parse(condition["reason"].as_str()?)?;
        (observed_generation(condition) == Some(generation) && condition["status"] == reason.status())
            .then_some(reason)
    }

    /// This status with the claim in it. `now` is the time of any transition, in RFC 3339.
    #[must_use]
    pub fn with(&self, claim: Claim<'_>, now: &str) -> Self {
        let Claim { verdict, .. } = claim;
        let mut next = self.clone();
        let mut conditions =
            if let Some(Value::Array(all)) = next.0.remove("conditions") { all } else { Vec::new() };
        let mut set = |ty, condition| set_condition(&mut conditions, ty, condition, verdict.generation, now);
        if let Some(validation) = claim.validation {
            let (status, reason, message) = match validation {
                Validation::Valid => ("True", "Valid", "The object is valid."),
                Validation::Warnings(message) => ("True", "Warnings", message.as_str()),
                Validation::Invalid(message) => ("False", "Invalid", message.as_str()),
            };
            set(PASSED_VALIDATION, Some(Condition { status, reason, message }));
        }
        let stored_stands =
            self.reason_at(verdict.generation).is_some_and(|stored| verdict.yields_to.contains(&stored));
        if verdict.applies && !stored_stands {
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

    /// Drops all that no write of ours replaces, given a claim's `owned` and `counts`.
    pub fn drop_foreign_fields(&mut self, owned: bool, counts: bool) {
        self.0.retain(|name, _| match name.as_str() {
            "conditions" => true,
            "observedGeneration" => owned,
            name => owned && counts && OUR_FIELDS.contains(&name),
        });
    }

    /// This status with all that we write taken out.
    #[must_use]
    pub fn cleaned(&self) -> Self {
        let mut next = self.clone();
        next.0.retain(|name, _| !OUR_FIELDS.contains(&name.as_str()));
        next.set("conditions", self.conditions().iter().filter(|c| !is_ours(c)).cloned().collect());
        next
    }

    /// Likewise, where the fields that kstatus reads may be another writer's. Ours come with our reasons,
    /// or with the count.
    #[must_use]
    pub fn cleaned_if_shared(&self) -> Self {
        let has_our_reason = |condition: &Value| {
            let reason = condition["reason"].as_str().unwrap_or_default();
            if condition["type"] == PASSED_VALIDATION {
                ["Valid", "Warnings", "Invalid"].contains(&reason)
            } else {
                is_ours(condition) && Reason::parse(reason).is_some()
            }
        };
        let is_raised = |ty| find(self.conditions(), ty).is_some_and(has_our_reason);
        let has_our_count = self.field("proxies").as_str().is_some_and(|count| count.contains('/'));
        let mut next = self.clone();
        if has_our_count {
            next = self.cleaned();
        } else if is_raised(RECONCILING) || is_raised(STALLED) {
            next.set("observedGeneration", Value::Null);
        }
        next.set("conditions", self.conditions().iter().filter(|c| !has_our_reason(c)).cloned().collect());
        next
    }

    /// The status of an object that opted out. kstatus would wait for ever on a stale generation.
    #[must_use]
    pub fn opted_out(&self, generation: i64) -> Self {
        let mut next = self.cleaned();
        next.set("observedGeneration", json!(generation));
        next
    }

    /// Whether the two agree on all that we write.
    pub fn agrees_with(&self, other: &Self) -> bool {
        OUR_FIELDS.iter().all(|name| self.field(name) == other.field(name))
            && OUR_CONDITIONS.iter().all(|ty| find(self.conditions(), ty) == find(other.conditions(), ty))
    }

    /// The JSON merge patch that turns this status into `next`; `None` if they are the same.
    pub fn patch_to(&self, next: &Self) -> Option<Value> {
        let names = OUR_FIELDS.into_iter().chain(["conditions"]);
        let changed = names.filter(|name| self.field(name) != next.field(name));
        let patch: Map<_, _> = changed.map(|name| (name.to_owned(), next.field(name).clone())).collect();
        (!patch.is_empty()).then_some(Value::Object(patch))
    }

    fn set_figures(&mut self, verdict: &Verdict) {
        self.set("progress", json!(verdict.progress));
        // A printer column cannot join two numbers.
        self.set("proxies", json!(verdict.progress.map(|progress| progress.to_string())));
        self.set("waitingFor", json!(verdict.waiting_for));
        self.set("rejections", json!(verdict.rejections));
    }

    fn set(&mut self, name: &str, value: Value) {
        if value.is_null() || value.as_array().is_some_and(Vec::is_empty) {
            self.0.remove(name);
        } else {
            self.0.insert(name.to_owned(), value);
        }
    }
}

pub fn find<'a>(conditions: &'a [Value], ty: &str) -> Option<&'a Value> {
    conditions.iter().find(|condition| condition["type"] == ty)
}

/// Writers that go through protobuf's JSON store this as a string.
pub fn observed_generation(condition: &Value) -> Option<i64> {
    let value = &condition["observedGeneration"];
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

fn is_ours(condition: &Value) -> bool {
    OUR_CONDITIONS.iter().any(|ty| condition["type"] == *ty)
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
    // All of this type go, since a stale duplicate could still say True.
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
