//! An object's `status`, and the parts of it that rollcall writes.

pub mod entries;
mod layout;
pub mod message;
pub mod ownership;
mod progress;
mod reason;
mod validation;

use serde_json::{Map, Value, json};

use self::ownership::{is_ours, reason_of};
pub use self::{
    layout::StatusLayout,
    progress::{Progress, Rejection},
    reason::Reason,
    validation::Validation,
};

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

    pub(super) fn conditions_mut(&mut self) -> &mut [Value] {
        self.0.get_mut("conditions").and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
    }

    pub(crate) fn take_conditions(&mut self) -> Vec<Value> {
        if let Some(Value::Array(all)) = self.0.remove("conditions") { all } else { Vec::new() }
    }

    /// The reason of `Reconciled`, if that is ours and about `generation`.
    pub fn reason_at(&self, generation: i64) -> Option<Reason> {
        let condition = find(self.conditions(), RECONCILED)?;
        reason_of(condition).filter(|_| observed_generation(condition) == Some(generation))
    }

    /// Whether `Reconciled` is our True on `generation`, and says that some proxy drains.
    pub fn is_draining_at(&self, generation: i64) -> bool {
        self.true_message(generation).is_some_and(message::parse_draining)
    }

    pub(crate) fn true_message(&self, generation: i64) -> Option<&str> {
        let message = find(self.conditions(), RECONCILED)?["message"].as_str();
        message.filter(|_| self.reason_at(generation) == Some(Reason::UpToDate))
    }

    /// Keeps only the fields that rollcall writes. The arguments are those of a `Claim`.
    pub fn drop_foreign_fields(&mut self, owned: bool, counts: bool) {
        let (owned, counts) =
            if owned { (owned, counts) } else { (self.has_our_kstatus(), self.has_our_counts()) };
        self.0.retain(|name, _| match name.as_str() {
            "conditions" => true,
            "observedGeneration" => owned,
            name => owned && counts && OUR_FIELDS.contains(&name),
        });
    }

    /// Our own conditions, and nothing else.
    #[must_use]
    pub fn only_ours(&self) -> Self {
        let mut next = Self::default();
        next.set("conditions", self.conditions().iter().filter(|c| is_ours(c)).cloned().collect());
        next
    }

    /// This status with all that we write taken out.
    #[must_use]
    pub fn cleaned(&self) -> Self {
        let mut next = self.clone();
        next.0.retain(|name, _| !OUR_FIELDS.contains(&name.as_str()));
        next.set("conditions", self.conditions().iter().filter(|c| !has_our_type(c)).cloned().collect());
        next
    }

    /// Like [`Status::cleaned`], for a status in which another controller may write the same condition types and
    /// kstatus fields.
    #[must_use]
    pub fn cleaned_if_shared(&self) -> Self {
        let mut next = self.without_kstatus();
        next.set("conditions", self.conditions().iter().filter(|c| !is_ours(c)).cloned().collect());
        next
    }

    /// This status without the counts and the kstatus fields, which rollcall writes only where it owns the whole
    /// status.
    pub(crate) fn without_kstatus(&self) -> Self {
        let mut next = self.clone();
        if self.has_our_counts() {
            next.0.retain(|name, _| !OUR_FIELDS.contains(&name.as_str()));
        }
        if self.has_our_kstatus() {
            let is_raised =
                |c: &Value| is_ours(c) && [RECONCILING, STALLED].iter().any(|ty| c["type"] == *ty);
            next.set("observedGeneration", Value::Null);
            next.set("conditions", self.conditions().iter().filter(|c| !is_raised(c)).cloned().collect());
        }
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

    pub(crate) fn set(&mut self, name: &str, value: Value) {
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

fn has_our_type(condition: &Value) -> bool {
    OUR_CONDITIONS.iter().any(|ty| condition["type"] == *ty)
}
