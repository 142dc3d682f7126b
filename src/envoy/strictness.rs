//! Where Envoy is sure to enforce field rules.
//!
//! Envoy checks a resource down to, but not into, each `Any`. What is inside is checked only if the
//! extension that unpacks it asks for that, and not all do. A broken rule is therefore an error in
//! the places listed here, and a warning elsewhere.

use prost_reflect::{FieldDescriptor, MessageDescriptor};

/// Fields that hold an `Any`, or a `TypedExtensionConfig` around one, whose payload is checked.
const CHECKED_SLOTS: &[&str] = &[
    "envoy.config.accesslog.v3.AccessLog.typed_config",
    "envoy.config.cluster.v3.Cluster.CustomClusterType.typed_config",
    "envoy.config.cluster.v3.Cluster.typed_extension_protocol_options",
    "envoy.config.cluster.v3.Filter.typed_config",
    "envoy.config.core.v3.TransportSocket.typed_config",
    "envoy.config.core.v3.TypedExtensionConfig.typed_config",
    "envoy.config.listener.v3.ApiListener.api_listener",
    "envoy.config.listener.v3.Filter.typed_config",
    "envoy.config.listener.v3.ListenerFilter.typed_config",
    "envoy.config.route.v3.Route.typed_per_filter_config",
    "envoy.config.route.v3.RouteConfiguration.typed_per_filter_config",
    "envoy.config.route.v3.VirtualHost.typed_per_filter_config",
    "envoy.config.route.v3.WeightedCluster.ClusterWeight.typed_per_filter_config",
    "envoy.config.trace.v3.Tracing.Http.typed_config",
    "envoy.extensions.filters.network.http_connection_manager.v3.HttpFilter.typed_config",
];

/// Whether Envoy checks `payload` when it finds it in `slot`.
pub(super) fn is_checked(slot: &FieldDescriptor, payload: &MessageDescriptor) -> bool {
    let _ = payload;
    CHECKED_SLOTS.contains(&slot.full_name())
}

/// Such a message only passes its payload on, so the slot is the field that holds the message.
pub(super) fn is_envelope(message: &MessageDescriptor) -> bool {
    message.name() == "TypedExtensionConfig"
}
