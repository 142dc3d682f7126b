//! Where a kind keeps rollcall's conditions. The status writer and the commands read and patch through this.

use serde_json::{Value, json};

use super::{
    Status,
    entries::{self, ANCESTORS, EntryList, PARENTS},
};

const MAX_GATEWAY_CONDITIONS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusLayout {
    /// In `status.conditions`. rollcall owns the whole status, so it also writes the counts and the fields
    /// that kstatus reads.
    Owned,
    /// In `status.conditions`, beside those of other controllers.
    SharedConditions,
    /// The same, in a Gateway's short list.
    GatewayConditions,
    /// In an entry of our own in `status.parents`.
    RouteParents,
    /// In an entry of our own in `status.ancestors`.
    PolicyAncestors,
}

impl StatusLayout {
    fn list(self) -> Option<&'static EntryList> {
        match self {
            Self::Owned | Self::SharedConditions | Self::GatewayConditions => None,
            Self::RouteParents => Some(&PARENTS),
            Self::PolicyAncestors => Some(&ANCESTORS),
        }
    }

    /// The part of an object's `status` that holds our conditions.
    pub fn read(self, status: Value) -> Status {
        match self.list() {
            Some(list) => list.read(status),
            None => status.into(),
        }
    }

    /// Turns the status that we want into one that the kind's schema and its readers take.
    pub fn complete(self, status: Status) -> Status {
        match self.list() {
            Some(list) => list.complete(status),
            None if self == Self::GatewayConditions && status.conditions().len() > MAX_GATEWAY_CONDITIONS => {
                status.cleaned_if_shared()
            }
            None => status,
        }
    }

    /// The merge patch of the object that turns `stored` into `next`, or `None` if they are the same.
    ///
    /// The resource version makes the write fail if there is a generation or a condition that we have not seen.
    pub fn patch(self, stored: &Status, next: &Status, resource_version: &str) -> Option<Value> {
        let changed = stored.patch_to(next)?;
        let status = self.list().map_or(changed, |list| list.write(next));
        Some(json!({"metadata": {"resourceVersion": resource_version}, "status": status}))
    }

    /// The status without anything that rollcall wrote.
    pub fn clean(self, status: &Status) -> Status {
        if self == Self::Owned { status.cleaned() } else { self.complete(status.cleaned_if_shared()) }
    }

    /// Whether a control plane drops our conditions with each write of its own, as Envoy Gateway does.
    pub fn is_routinely_erased(self) -> bool {
        matches!(self, Self::GatewayConditions | Self::RouteParents | Self::PolicyAncestors)
    }

    /// Whether the other controllers have changed anything of their own between the two.
    pub fn has_foreign_change(before: &Status, after: &Status) -> bool {
        entries::foreign_part(before) != entries::foreign_part(after)
    }
}
