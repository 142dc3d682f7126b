//! rollcall's own objects, which exist only to be edited and get no status.

use kube::{ResourceExt, api::DynamicObject};

/// The name of a beacon. That of an `HTTPRoute` goes on with a dash and a hash of its fleet.
pub const BEACON: &str = "rollcall-beacon";
/// The label that marks a beacon as ours, with its value.
pub const BEACON_LABEL: (&str, &str) = ("app.kubernetes.io/managed-by", "rollcall");

pub fn is_beacon(object: &DynamicObject) -> bool {
    let (key, value) = BEACON_LABEL;
    let suffix = object.metadata.name.as_deref().and_then(|name| name.strip_prefix(BEACON));
    suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('-'))
        && object.labels().get(key).is_some_and(|own| own == value)
}
