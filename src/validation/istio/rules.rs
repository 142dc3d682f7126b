//! The rules of Istio's CRDs that tie one field to another.

use std::collections::HashSet;

use super::{Faults, Field};

/// Checks a value of the type that `schema.yaml` calls `name`. Each of its fields is already known to be valid.
pub(super) fn check(name: &str, value: &Field<'_>, faults: &mut Faults) {
    let is = |key: &str, word: &str| value.json[key] == word;
    let mut refuse = |is_broken: bool, key: &str, cause: &str| {
        if is_broken {
            faults.add(&value.get(key), cause);
        }
    };
    match name {
        "EnvoyConfigObjectMatch" => refuse(
            is("context", "WAYPOINT") != value.has("waypoint"),
            "waypoint",
            "must be set if the context is WAYPOINT, and only then",
        ),
        "EnvVar" => refuse(
            is("valueFrom", "HOST") && value.has("value"),
            "value",
            "must not be set with valueFrom HOST",
        ),
        "PeerAuthentication" => refuse(
            value.has("portLevelMtls") && value.get("selector").get("matchLabels").entries().next().is_none(),
            "portLevelMtls",
            "needs a selector with matchLabels",
        ),
        "Source" => {
            let has_any = |keys: &[&str]| keys.iter().any(|key| value.has(key));
            refuse(
                has_any(&["serviceAccounts", "notServiceAccounts"])
                    && has_any(&["principals", "notPrincipals", "namespaces", "notNamespaces"]),
                if value.has("serviceAccounts") { "serviceAccounts" } else { "notServiceAccounts" },
                "cannot be combined with principals or namespaces",
            );
        }
        "TagOverride" => {
            refuse(
                is("operation", "UPSERT") && !value.has_content("value"),
                "value",
                "must be set for UPSERT",
            );
            refuse(is("operation", "REMOVE") && value.has("value"), "value", "must not be set for REMOVE");
        }
        "TrafficExtension" => {
            refuse(!value.has("wasm") && !value.has("lua"), "wasm", "either wasm or lua must be set");
        }
        "WorkloadEntry" => {
            // A WorkloadGroup's template gets its address when a workload registers.
            let needs_address = value.path != "spec.template" && !value.has("network");
            refuse(needs_address && !value.has("address"), "address", "must be set, unless network is");
            let is_socket = value.get("address").text().starts_with("unix://");
            refuse(is_socket && value.has("ports"), "ports", "must not be set for a unix:// address");
        }
        "ServiceEntry" => service_entry(value, faults),
        "TrafficSelector" => unique(&value.get("ports"), "number", faults),
        "VmConfig" => unique(&value.get("env"), "name", faults),
        _ => {}
    }
}

fn service_entry(entry: &Field<'_>, faults: &mut Faults) {
    let (resolution, endpoints) =
        (entry.json["resolution"].as_str().unwrap_or("NONE"), entry.get("endpoints"));
    if resolution == "NONE" && endpoints.is_set() {
        faults.add(&endpoints, "needs a resolution other than NONE, such as STATIC or DNS");
    }
    if resolution == "DNS_ROUND_ROBIN" && endpoints.items().count() > 1 {
        faults.add(&endpoints, "must have at most one item with the resolution DNS_ROUND_ROBIN");
    }
    for address in entry.get("addresses").items() {
        if address.text().contains('/') && !["NONE", "STATIC"].contains(&resolution) {
            faults.add(&address, "a CIDR range needs the resolution NONE or STATIC");
        }
    }
    for key in ["name", "number"] {
        unique(&entry.get("ports"), key, faults);
    }
}

fn unique(list: &Field<'_>, key: &str, faults: &mut Faults) {
    let mut seen = HashSet::new();
    for field in list.items().map(|item| item.get(key)).filter(|field| !seen.insert(field.json)) {
        faults.add(&field, format!("an earlier item has the same {key}"));
    }
}

pub(super) fn at_most_one(value: &Field<'_>, keys: &[impl AsRef<str>], faults: &mut Faults) {
    let mut set = keys.iter().map(AsRef::as_ref).filter(|key| value.has(key));
    if let (Some(first), Some(second)) = (set.next(), set.next()) {
        faults.add(&value.get(second), format!("only one of {first} and {second} may be set"));
    }
}
