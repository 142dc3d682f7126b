//! Finds the other resources that a resource names.

use std::collections::{BTreeMap, BTreeSet};

use prost_reflect::{DynamicMessage, FieldDescriptor, ReflectMessage as _, Value};

use super::{
    Schema,
    dynamic::{child, children, get, text},
    read::Reader,
    sources::SDS,
    well_known::is_typed_struct,
    wire,
};
use crate::model::resource::{Key, ResourceType};

/// Each `Any` is decoded afresh, so the decoder's own limit does not bound their nesting.
pub(super) const MAX_DEPTH: usize = 200;
/// `Cluster.DiscoveryType.EDS`.
const EDS: Value = Value::EnumNumber(3);

/// The fields of [`Resource`](crate::model::resource::Resource) with these names.
pub(super) struct Named {
    pub(super) references: Vec<Key>,
    pub(super) optional: Vec<Key>,
    pub(super) unchecked: Vec<Key>,
}

pub(super) fn of(schema: &Schema, resource: &DynamicMessage) -> Named {
    let mut search =
        Search { schema, found: BTreeMap::new(), unchecked: BTreeSet::new(), is_in_routes: false };
    search.message(resource, 0);
    let optional =
        search.found.iter().filter(|(_, is_needed)| !**is_needed).map(|(key, _)| key.clone()).collect();
    Named {
        references: search.found.into_keys().collect(),
        optional,
        unchecked: search.unchecked.into_iter().collect(),
    }
}

struct Search<'s> {
    schema: &'s Schema,
    /// Each resource that was named, and whether any reference to it is required.
    found: BTreeMap<Key, bool>,
    /// The clusters that were named outside any route table.
    unchecked: BTreeSet<Key>,
    is_in_routes: bool,
}

impl Search<'_> {
    fn add(&mut self, ty: ResourceType, name: &str) {
        self.note(ty, name, true);
    }

    fn add_cluster(&mut self, name: &str) {
        self.add(ResourceType::Cluster, name);
        if !(self.is_in_routes || name.is_empty()) {
            self.unchecked.insert(Key::new(ResourceType::Cluster, name));
        }
    }

    fn note(&mut self, ty: ResourceType, name: &str, is_needed: bool) {
        if !name.is_empty() {
            *self.found.entry(Key::new(ty, name)).or_default() |= is_needed;
        }
    }

    fn message(&mut self, message: &DynamicMessage, depth: usize) {
        match message.descriptor().full_name() {
            _ if depth > MAX_DEPTH => {}
            // This is plain data, so it refers to nothing.
            "envoy.config.core.v3.Metadata" | "google.protobuf.Struct" => {}
            "google.protobuf.Any" => {
                if let Some(payload) = unpack(self.schema, message) {
                    self.message(&payload, depth + 1);
                }
            }
            name => {
                self.subscriptions(name, message);
                let was_in_routes = self.is_in_routes;
                self.is_in_routes |= name == "envoy.config.route.v3.RouteConfiguration";
                for (field, value) in message.fields() {
                    self.value(&field, value, depth + 1);
                }
                self.is_in_routes = was_in_routes;
            }
        }
    }

    fn value(&mut self, field: &FieldDescriptor, value: &Value, depth: usize) {
        match value {
            Value::String(name) if names_a_cluster(field) => self.add_cluster(name),
            Value::Message(message) => self.message(message, depth),
            Value::List(items) => items.iter().for_each(|item| self.value(field, item, depth)),
            Value::Map(entries) => entries.values().for_each(|item| self.value(field, item, depth)),
            _ => {}
        }
    }

    /// Records the resources that this message makes the proxy request from rollcall.
    fn subscriptions(&mut self, type_name: &str, message: &DynamicMessage) {
        match type_name {
            "envoy.config.cluster.v3.Cluster" => {
                let is_eds = get(message, "type") == Some(&EDS)
                    || child(message, "cluster_type")
                        .is_some_and(|ty| text(ty, "name") == "envoy.cluster.eds");
                if let Some(eds) =
                    child(message, "eds_cluster_config").filter(|eds| is_eds && is_ours(eds, "eds_config"))
                {
                    let service = text(eds, "service_name");
                    self.add(
                        ResourceType::Endpoints,
                        if service.is_empty() { text(message, "name") } else { service },
                    );
                }
            }
            "envoy.extensions.filters.network.http_connection_manager.v3.Rds"
                if is_ours(message, "config_source") =>
            {
                self.add(ResourceType::Routes, text(message, "route_config_name"));
            }
            "envoy.extensions.filters.network.http_connection_manager.v3.ScopedRoutes"
                if is_ours(message, "rds_config_source") =>
            {
                let list = child(message, "scoped_route_configurations_list");
                for scope in list.into_iter().flat_map(|list| children(list, "scoped_route_configurations")) {
                    if get(scope, "on_demand").is_none() && get(scope, "route_configuration").is_none() {
                        self.add(ResourceType::Routes, text(scope, "route_configuration_name"));
                    }
                }
            }
            SDS if is_ours(message, "sds_config") => self.add(ResourceType::Secret, text(message, "name")),
            // Every kind of filter spells these two fields alike.
            _ => {
                if let Some(source) =
                    child(message, "config_discovery").filter(|it| is_ours(it, "config_source"))
                {
                    // With only the default, the listener warms until its fetch times out, and no ACK says when.
                    let is_optional = get(source, "default_config").is_some()
                        && get(source, "apply_default_config_without_warming").is_some();
                    self.note(ResourceType::Extension, text(message, "name"), !is_optional);
                }
            }
        }
    }
}

/// Opens an `Any`, and the `TypedStruct` in it if there is one. An unknown type is not decoded.
pub(super) fn unpack(schema: &Schema, any: &DynamicMessage) -> Option<DynamicMessage> {
    let descriptor = schema.by_url(text(any, "type_url"))?;
    let payload = DynamicMessage::decode(descriptor, get(any, "value")?.as_bytes()?.clone()).ok()?;
    if !is_typed_struct(&payload.descriptor()) {
        return Some(payload);
    }
    let descriptor = schema.by_url(text(&payload, "type_url"))?;
    let json = serde_json::to_value(child(&payload, "value")?).ok()?;
    let content = Reader::new(schema).message(&descriptor, &json, "")?;
    DynamicMessage::decode(descriptor, wire::encode(&content).as_slice()).ok()
}

/// Whether the config source in `field` is the server that sent the resource.
fn is_ours(message: &DynamicMessage, field: &str) -> bool {
    child(message, field).is_some_and(|source| get(source, "ads").is_some() || get(source, "self").is_some())
}

fn names_a_cluster(field: &FieldDescriptor) -> bool {
    let owner = field.parent_message();
    field.full_name().starts_with("envoy.")
        && match field.name() {
            "cluster" => owner.name() != "Node",
            "collector_cluster" | "default_cluster" | "override_upstream_cluster" | "cluster_names" => true,
            "cluster_name" => matches!(owner.name(), "EnvoyGrpc" | "ClusterWeight"),
            "clusters" => owner.package_name() == "envoy.extensions.clusters.aggregate.v3",
            "name" => {
                matches!(owner.name(), "ClusterWeight" | "ClusterEntry")
            }
            _ => false,
        }
}
