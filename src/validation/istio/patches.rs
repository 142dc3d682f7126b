//! Checks the patches of an `EnvoyFilter` against Envoy's schema.

use std::{collections::BTreeSet, sync::LazyLock};

use serde_json::Value as Json;

use super::{Faults, Field};
use crate::validation::envoy::Schema;

/// istiod knows no custom types, so `--descriptors` has no part here.
static SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema::load(&[]).expect("the built-in types load"));

/// Each `applyTo`, and the message that a patch's value is then read as.
const TARGETS: [(&str, &str); 11] = [
    ("BOOTSTRAP", "envoy.config.bootstrap.v3.Bootstrap"),
    ("CLUSTER", "envoy.config.cluster.v3.Cluster"),
    ("EXTENSION_CONFIG", "envoy.config.core.v3.TypedExtensionConfig"),
    ("FILTER_CHAIN", "envoy.config.listener.v3.FilterChain"),
    ("HTTP_FILTER", "envoy.extensions.filters.network.http_connection_manager.v3.HttpFilter"),
    ("HTTP_ROUTE", "envoy.config.route.v3.Route"),
    ("LISTENER", "envoy.config.listener.v3.Listener"),
    ("LISTENER_FILTER", "envoy.config.listener.v3.ListenerFilter"),
    ("NETWORK_FILTER", "envoy.config.listener.v3.Filter"),
    ("ROUTE_CONFIGURATION", "envoy.config.route.v3.RouteConfiguration"),
    ("VIRTUAL_HOST", "envoy.config.route.v3.VirtualHost"),
];
/// The operations whose value is a whole message. Any other's may leave out fields that Envoy requires.
const WHOLE: [&str; 5] = ["ADD", "INSERT_BEFORE", "INSERT_AFTER", "INSERT_FIRST", "REPLACE"];

pub(super) fn check(spec: &Field<'_>, faults: &mut Faults) {
    for item in spec.get("configPatches").items() {
        if faults.is_full() {
            return;
        }
        let (target, operation, value) =
            (item.get("applyTo"), item.get("patch").get("operation"), item.get("patch").get("value"));
        let lacking = [&target, &operation].into_iter().find(|field| ["", "INVALID"].contains(&field.text()));
        let lacking = lacking.or((!value.is_set() && operation.text() != "REMOVE").then_some(&value));
        let message = TARGETS.iter().find(|(name, _)| *name == target.text());
        match (lacking, message) {
            // Istio's webhook asks nothing of a waypoint's patches.
            (Some(field), _) if item.json["match"]["context"] != "WAYPOINT" => {
                faults.add(field, "must be set");
            }
            (None, Some((_, message))) if value.is_set() => {
                let is_whole = WHOLE.contains(&operation.text());
                faults.0.extend(SCHEMA.check_patch(message, value.json, &value.path, is_whole));
            }
            _ => {}
        }
    }
}

/// The types that an `EnvoyFilter`'s patches name and Envoy's schema lacks. Their content is not checked.
pub fn unchecked_types(object: &Json) -> BTreeSet<&str> {
    let mut types = BTreeSet::new();
    let mut unvisited = vec![&object["spec"]["configPatches"]];
    while let Some(json) = unvisited.pop() {
        let urls = ["@type", "type_url", "typeUrl"].into_iter().filter_map(|key| json[key].as_str());
        types
            .extend(urls.filter(|url| SCHEMA.by_url(url).is_none()).filter_map(|url| url.rsplit('/').next()));
        unvisited.extend(json.as_array().into_iter().flatten());
        unvisited.extend(json.as_object().into_iter().flat_map(|fields| fields.values()));
    }
    types
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_target_is_in_envoys_api() {
        assert!(TARGETS.iter().all(|(_, message)| SCHEMA.by_url(message).is_some()));
    }
}
