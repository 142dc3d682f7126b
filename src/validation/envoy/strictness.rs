//! Where Envoy is sure to enforce field rules.
//!
//! Envoy checks a resource down to, but not into, each `Any`. What is inside is checked only if the
//! extension that unpacks it asks for that, and not all do. A broken rule is therefore an error in
//! the places listed here, and a warning elsewhere. A slot is a field that holds an extension's config.

use prost_reflect::{FieldDescriptor, MessageDescriptor};

use super::message::Message;

/// Fields that hold an HTTP filter's own config. The last is a resource served by ECDS.
const HTTP_FILTER_SLOTS: &[&str] = &[
    "envoy.extensions.filters.network.http_connection_manager.v3.HttpFilter.typed_config",
    "envoy.extensions.common.matching.v3.ExtensionWithMatcher.extension_config",
    "envoy.config.core.v3.ExtensionConfigSource.default_config",
    "envoy.config.core.v3.TypedExtensionConfig.typed_config",
];

/// Fields that hold an HTTP filter's config for some routes.
const PER_ROUTE_SLOTS: &[&str] = &[
    "envoy.config.route.v3.FilterConfig.config",
    "envoy.config.route.v3.Route.typed_per_filter_config",
    "envoy.config.route.v3.RouteConfiguration.typed_per_filter_config",
    "envoy.config.route.v3.VirtualHost.typed_per_filter_config",
    "envoy.config.route.v3.WeightedCluster.ClusterWeight.typed_per_filter_config",
];

/// `ApiListener` is absent because its reader is gRPC, which has no such rules.
const OTHER_SLOTS: &[&str] = &[
    "envoy.config.accesslog.v3.AccessLog.typed_config",
    "envoy.config.cluster.v3.Cluster.CustomClusterType.typed_config",
    "envoy.config.cluster.v3.Cluster.typed_extension_protocol_options",
    "envoy.config.cluster.v3.Filter.typed_config",
    "envoy.config.core.v3.TransportSocket.typed_config",
    "envoy.config.listener.v3.Filter.typed_config",
    "envoy.config.listener.v3.ListenerFilter.typed_config",
    "envoy.config.route.v3.RouteMatch.path_match_policy",
    "envoy.config.trace.v3.Tracing.Http.typed_config",
    "envoy.extensions.filters.http.compressor.v3.Compressor.compressor_library",
    "envoy.extensions.filters.http.decompressor.v3.Decompressor.decompressor_library",
    "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager.early_header_mutation_extensions",
    "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager.original_ip_detection_extensions",
    "envoy.extensions.filters.udp.udp_proxy.v3.UdpProxyConfig.SessionFilter.typed_config",
];

/// The slots that take one family of extensions: the slot, the family's package and its name.
const FAMILIES: [(&str, &str, &str); 5] = [
    (HTTP_FILTER_SLOTS[0], "envoy.extensions.filters.http.", "an HTTP filter"),
    ("envoy.config.listener.v3.Filter.typed_config", "envoy.extensions.filters.network.", "a network filter"),
    (
        "envoy.config.listener.v3.ListenerFilter.typed_config",
        "envoy.extensions.filters.listener.",
        "a listener filter",
    ),
    (
        "envoy.config.accesslog.v3.AccessLog.typed_config",
        "envoy.extensions.access_loggers.",
        "an access logger",
    ),
    (
        "envoy.config.core.v3.TransportSocket.typed_config",
        "envoy.extensions.transport_sockets.",
        "a transport socket",
    ),
];

/// Whether Envoy checks `payload` when it finds it in `slot`.
///
/// Given a filter's per-route type in place of its own, or the reverse, Envoy may ignore the payload.
pub(super) fn is_checked(slot: &FieldDescriptor, payload: &MessageDescriptor) -> bool {
    match slot.full_name() {
        slot if HTTP_FILTER_SLOTS.contains(&slot) => !is_per_route(payload),
        slot if PER_ROUTE_SLOTS.contains(&slot) => {
            is_per_route(payload) || !payload.parent_file().messages().any(|other| is_per_route(&other))
        }
        slot => OTHER_SLOTS.contains(&slot),
    }
}

fn is_per_route(message: &MessageDescriptor) -> bool {
    let name = message.name();
    name.contains("PerRoute") || name.ends_with("Override") || name == "CorsPolicy"
}

/// Whether the field is beside an `api_listener`. Such a listener is for gRPC, which reads nothing else of it
/// but its name.
pub(super) fn is_unread(holder: &Message<'_>, field: &FieldDescriptor) -> bool {
    holder.descriptor.full_name() == "envoy.config.listener.v3.Listener"
        && holder.item("api_listener").is_some()
        && !["name", "api_listener"].contains(&field.name())
}

/// Explains a payload that belongs to another family of extensions than the one `slot` takes.
pub(super) fn misplacement(slot: &FieldDescriptor, payload: &MessageDescriptor) -> Option<String> {
    let (.., wanted) = FAMILIES.iter().find(|(field, ..)| *field == slot.full_name())?;
    let (.., found) = FAMILIES.iter().find(|(_, package, _)| payload.full_name().starts_with(package))?;
    (wanted != found).then(|| format!("{} configures {found}, but {wanted} belongs here", payload.name()))
}

/// Explains a filter or logger that is given by name alone, as old configs did.
pub(super) fn lack_of_type(holder: &Message<'_>) -> Option<String> {
    let name = holder.descriptor.full_name();
    let (.., family) = FAMILIES.iter().find(|(slot, ..)| slot.strip_suffix(".typed_config") == Some(name))?;
    let is_typed = holder.item("typed_config").is_some_and(|item| *item.source != serde_json::json!({}));
    let is_excused = holder.item("config_discovery").is_some() || holder.item("is_optional").is_some();
    (!is_typed && !is_excused).then(|| {
        format!("Envoy finds {family} by its type, not its name: add a typed_config with an \"@type\"")
    })
}

/// Whether the message only wraps its payload. The slot is then the field that holds the wrapper.
pub(super) fn is_envelope(message: &MessageDescriptor) -> bool {
    message.name() == "TypedExtensionConfig"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::validation::envoy::Schema;

    #[test]
    fn every_listed_slot_is_a_field_of_envoys_api() {
        let schema = Schema::load(&[]).unwrap();
        let families = FAMILIES.map(|(slot, ..)| slot);
        for slot in [HTTP_FILTER_SLOTS, PER_ROUTE_SLOTS, OTHER_SLOTS, &families].concat() {
            let (message, field) = slot.rsplit_once('.').unwrap();
            assert!(
                schema.by_url(message).and_then(|message| message.get_field_by_name(field)).is_some(),
                "{slot}"
            );
        }
    }
}
