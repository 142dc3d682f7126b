//! Finds each `ConfigSource` in a resource: where it tells the proxy to fetch more config, and what.

use super::{
    Schema,
    message::{Field, Item, Message, Value},
    read::Reader,
    well_known::is_typed_struct,
};
use crate::model::{finding::path, resource::ResourceType};

/// The cluster that `rollcall bootstrap` defines for reaching rollcall. No served cluster can have this name.
pub const XDS_CLUSTER: &str = "rollcall-xds";

pub(super) const SDS: &str = "envoy.extensions.transport_sockets.tls.v3.SdsSecretConfig";
const MANAGER: &str = "envoy.extensions.filters.network.http_connection_manager.v3.";

/// The messages whose config sources fetch a type that rollcall does not serve, each with the name of that type.
const UNSERVED: [(&str, &str); 10] = [
    ("envoy.extensions.transport_sockets.tls.cert_selectors.on_demand_secret.v3.Config", "secrets on demand"),
    ("envoy.extensions.filters.network.http_connection_manager.v3.ScopedRds", "scoped routes (SRDS)"),
    ("envoy.config.route.v3.Vhds", "virtual hosts (VHDS)"),
    ("envoy.config.endpoint.v3.LedsClusterLocalityConfig", "single endpoints (LEDS)"),
    ("envoy.config.listener.v3.Listener.FcdsConfig", "filter chains (FCDS)"),
    ("envoy.extensions.filters.network.thrift_proxy.v3.Trds", "Thrift route tables"),
    ("envoy.extensions.filters.network.dubbo_proxy.v3.Drds", "Dubbo route tables"),
    ("envoy.extensions.filters.network.generic_proxy.v3.GenericRds", "generic proxy route tables"),
    ("envoy.extensions.clusters.aggregate.v3.AggregateClusterResource", "aggregate cluster configs"),
    ("envoy.extensions.access_loggers.filters.process_ratelimit.v3.DynamicTokenBucket", "token buckets"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigSource {
    pub path: String,
    pub wanted: Wanted,
    pub server: Server,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// Resources of a type that rollcall serves, with any names that the config gives.
    Served(ResourceType, Vec<String>),
    /// A type that rollcall does not serve, such as "virtual hosts (VHDS)".
    Unserved(&'static str),
    /// What a custom extension fetches, or nothing at all.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Server {
    /// `ads` or `self`.
    Ours,
    /// An `api_config_source`, with the clusters through which it connects.
    Separate(Vec<String>),
}

/// Sources that are files are left out.
pub(super) fn of(schema: &Schema, resource: &Message<'_>) -> Vec<ConfigSource> {
    let mut search = Search { schema, found: Vec::new() };
    search.message(resource, None);
    search.found
}

struct Search<'s> {
    schema: &'s Schema,
    found: Vec<ConfigSource>,
}

impl Search<'_> {
    fn message(&mut self, message: &Message<'_>, parent: Option<&Message<'_>>) {
        // This is plain data, so it fetches nothing.
        if matches!(
            message.descriptor.full_name(),
            "envoy.config.core.v3.Metadata" | "google.protobuf.Struct"
        ) {
            return;
        }
        for field in message.fields.values() {
            for item in &field.items {
                let Value::Message(inner) = &item.value else { continue };
                if inner.descriptor.full_name() == "envoy.config.core.v3.ConfigSource" {
                    self.found.extend(server(inner).map(|server| ConfigSource {
                        path: item.path.clone(),
                        wanted: wanted(message, field, parent),
                        server,
                    }));
                } else if is_typed_struct(&inner.descriptor) {
                    self.typed_struct(inner, item);
                } else {
                    self.message(inner, Some(message));
                }
            }
        }
    }

    fn typed_struct(&mut self, wrapper: &Message<'_>, item: &Item<'_>) {
        if let Some(descriptor) = self.schema.by_url(wrapper.text("type_url"))
            && let Some(content) = wrapper.item("value")
            && let Some(payload) =
                Reader::new(self.schema).message(&descriptor, content.source, &path::key(&item.path, "value"))
        {
            self.message(&payload, None);
        }
    }
}

fn server(source: &Message<'_>) -> Option<Server> {
    if source.item("ads").is_some() || source.item("self").is_some() {
        return Some(Server::Ours);
    }
    Some(Server::Separate(clusters_of(source.children("api_config_source").next()?)))
}

/// The clusters through which an `ApiConfigSource` connects.
pub(super) fn clusters_of(api: &Message<'_>) -> Vec<String> {
    let grpc = api.children("grpc_services").flat_map(|service| service.children("envoy_grpc"));
    let names = grpc.map(|grpc| grpc.text("cluster_name")).chain(api.texts("cluster_names"));
    names.map(str::to_owned).collect()
}

/// What the proxy fetches from the config source in this `field` of `holder`.
fn wanted(holder: &Message<'_>, field: &Field<'_>, parent: Option<&Message<'_>>) -> Wanted {
    let name = holder.descriptor.full_name();
    let parent_name = parent.map_or("", |parent| parent.text("name"));
    let one = |ty, name: &str| Wanted::Served(ty, vec![name.to_owned()]);
    match (name.strip_prefix(MANAGER).unwrap_or(name), field.descriptor.name()) {
        ("Rds", _) => one(ResourceType::Routes, holder.text("route_config_name")),
        ("ScopedRoutes", _) => {
            let lists = holder.children("scoped_route_configurations_list");
            let scopes = lists.flat_map(|list| list.children("scoped_route_configurations"));
            let tables = scopes.map(|scope| scope.text("route_configuration_name").to_owned());
            Wanted::Served(ResourceType::Routes, tables.collect())
        }
        (_, "eds_config") => match holder.text("service_name") {
            "" => one(ResourceType::Endpoints, parent_name),
            service => one(ResourceType::Endpoints, service),
        },
        (SDS, _) => one(ResourceType::Secret, holder.text("name")),
        ("envoy.config.core.v3.ExtensionConfigSource", _) => one(ResourceType::Extension, parent_name),
        ("envoy.extensions.filters.http.on_demand.v3.OnDemandCds", _) | (_, "odcds_config") => {
            Wanted::Served(ResourceType::Cluster, Vec::new())
        }
        _ => (UNSERVED.iter().find(|(holder, _)| *holder == name))
            .map_or(Wanted::Unknown, |(_, what)| Wanted::Unserved(what)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_config_source_in_envoys_api_is_accounted_for() {
        let schema = Schema::load(&[]).unwrap();
        let mut unknown = Vec::new();
        for holder in schema.pool().all_messages().filter(|m| !m.package_name().contains("bootstrap")) {
            for descriptor in holder.fields() {
                let kind = descriptor.kind();
                let field = Field { descriptor, path: String::new(), items: Vec::new() };
                if kind.as_message().is_some_and(|ty| ty.full_name() == "envoy.config.core.v3.ConfigSource")
                    && wanted(&Message::new(&holder), &field, None) == Wanted::Unknown
                {
                    unknown.push(field.descriptor.full_name().to_owned());
                }
            }
        }
        // A gRPC client sends its load reports there, and fetches nothing.
        assert_eq!(unknown, ["envoy.config.cluster.v3.Cluster.lrs_server"]);
    }
}
