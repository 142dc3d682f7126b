//! Our own entry in a route's `status.parents` or a policy's `status.ancestors`.
//!
//! A merge patch replaces the whole list, so the [`Status`] that is read keeps the other controllers' entries.

use serde_json::{Value, json};

use super::{RECONCILED, Status, find, observed_generation, ownership::is_ours};

/// The `controllerName` of our entry.
pub const CONTROLLER: &str = "rollcall.dev/observer";
const OTHERS: &str = "otherEntries";
const POSITION: &str = "position";
/// gwctl calls a route partly accepted unless every entry has these.
const COPIED: [&str; 2] = ["Accepted", "ResolvedRefs"];

pub(super) struct EntryList {
    field: &'static str,
    reference: &'static str,
    max_entries: usize,
}

pub(super) const PARENTS: EntryList = EntryList { field: "parents", reference: "parentRef", max_entries: 32 };
pub(super) const ANCESTORS: EntryList =
    EntryList { field: "ancestors", reference: "ancestorRef", max_entries: 16 };

fn others(status: &Status) -> &[Value] {
    status.field(OTHERS).as_array().map_or(&[], Vec::as_slice)
}

impl EntryList {
    pub(super) fn read(&self, mut stored: Value) -> Status {
        let mut status = Status::default();
        let Some(Value::Array(entries)) = stored.get_mut(self.field).map(Value::take) else { return status };
        let is_our_entry = |entry: &Value| entry["controllerName"] == CONTROLLER;
        status.set(POSITION, json!(entries.iter().position(is_our_entry)));
        let (mut ours, others): (Vec<_>, Vec<_>) = entries.into_iter().partition(is_our_entry);
        status
            .set("conditions", ours.first_mut().map(|entry| entry["conditions"].take()).unwrap_or_default());
        status.set(OTHERS, others.into());
        status
    }

    /// Adds copies of the control planes' conditions to ours. It leaves none if the list has no room for our entry.
    pub(super) fn complete(&self, mut status: Status) -> Status {
        let mut conditions = status.take_conditions();
        conditions.retain(is_ours);
        let has_room = others(&status).len() < self.max_entries;
        let Some(reconciled) = find(&conditions, RECONCILED).filter(|_| has_room).cloned() else {
            return status;
        };
        let theirs = others(&status).iter().filter_map(|entry| entry["conditions"].as_array()).flatten();
        let theirs = theirs.filter(|it| observed_generation(it) == observed_generation(&reconciled));
        let worst = |ty| theirs.clone().filter(|it| it["type"] == ty).min_by_key(|it| it["status"] == "True");
        conditions.extend(COPIED.into_iter().filter_map(worst).cloned());
        if find(&conditions, COPIED[0]).is_none() {
            // Argo CD calls a route healthy once any entry is about its generation, unless that entry has this.
            conditions.push(json!({
                "type": "Programmed",
                "status": "Unknown",
                "reason": "Pending",
                "message": "No control plane has written a status for this generation.",
                "observedGeneration": reconciled["observedGeneration"],
                "lastTransitionTime": reconciled["lastTransitionTime"],
            }));
        }
        status.set("conditions", conditions.into());
        status
    }

    /// The `status` of a merge patch that stores the list.
    pub(super) fn write(&self, status: &Status) -> Value {
        let mut entries = others(status).to_vec();
        if !status.conditions().is_empty() {
            // Under a real parent's reference, Envoy Gateway would turn our entry into a copy of its own.
            let reference = json!({"group": "rollcall.dev", "kind": "Proxies", "name": "all"});
            let position = status.field(POSITION).as_u64().and_then(|at| usize::try_from(at).ok());
            entries.insert(
                position.unwrap_or(usize::MAX).min(entries.len()),
                json!({self.reference: reference, "controllerName": CONTROLLER, "conditions": status.conditions()}),
            );
        }
        json!({self.field: entries})
    }
}

/// What the other controllers have written, without the times that they renew with each write.
pub(super) fn foreign_part(status: &Status) -> Value {
    fn drop_times(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.remove("lastTransitionTime");
                fields.values_mut().for_each(drop_times);
            }
            Value::Array(items) => items.iter_mut().for_each(drop_times),
            _ => {}
        }
    }
    let mut foreign = match status.field(OTHERS) {
        Value::Null => Value::Object(status.cleaned_if_shared().0),
        others => others.clone(),
    };
    drop_times(&mut foreign);
    foreign
}
