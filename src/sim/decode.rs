//! As much of a resource as the simulated proxy acts on.

use bytes::Bytes;
use envoy_types::pb::{
    envoy::{
        config::{
            cluster::v3::{
                self as cluster,
                cluster::{ClusterDiscoveryType, DiscoveryType, LbPolicy},
            },
            core::v3::transport_socket,
            endpoint::v3::ClusterLoadAssignment,
            listener::v3::{self as listener, filter},
            route::v3::{RouteConfiguration, route::Action, route_action::ClusterSpecifier},
        },
        extensions::{
            filters::network::{
                http_connection_manager::v3::{
                    HttpConnectionManager, http_connection_manager::RouteSpecifier, http_filter,
                },
                tcp_proxy::v3::{TcpProxy, tcp_proxy},
            },
            transport_sockets::tls::v3::{DownstreamTlsContext, common_tls_context::ValidationContextType},
        },
    },
    google::protobuf::Any,
};
use prost::{DecodeError, Message};

use super::Fault;
use crate::model::resource::{Key, Resource, ResourceType};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Loaded {
    pub body: Bytes,
    pub references: Vec<Key>,
    /// A listener's address, encoded.
    pub address: Option<Vec<u8>>,
    pub(super) fault: Option<Fault>,
    /// The clusters that must exist when it is loaded.
    pub(super) validated: Vec<Key>,
}

impl Loaded {
    /// The clusters that this resource routes to directly.
    pub fn clusters(&self) -> impl Iterator<Item = &Key> {
        self.references.iter().filter(|key| key.ty == ResourceType::Cluster)
    }

    /// Whether this is the given resource, ignoring a `validate_clusters` that the server added to a route table.
    pub fn is(&self, resource: &Resource) -> bool {
        let plain = |body: &[u8]| {
            RouteConfiguration::decode(body)
                .map(|table| RouteConfiguration { validate_clusters: None, ..table })
        };
        self.body == resource.body
            || (resource.key.ty == ResourceType::Routes
                && !self.validated.is_empty()
                && plain(&self.body) == plain(&resource.body))
    }
}

/// Runtime layers, secrets and extension configs all start with their name.
#[derive(Message)]
struct Named {
    #[prost(string, tag = "1")]
    name: String,
}

pub(super) fn load(ty: ResourceType, body: Bytes) -> Result<(String, Loaded), DecodeError> {
    let mut loaded = Loaded { body, ..Loaded::default() };
    let body = loaded.body.clone();
    let name = match ty {
        ResourceType::Cluster => load_cluster(cluster::Cluster::decode(&*body)?, &mut loaded),
        ResourceType::Listener => load_listener(listener::Listener::decode(&*body)?, &mut loaded)?,
        ResourceType::Routes => load_routes(RouteConfiguration::decode(&*body)?, false, &mut loaded),
        ResourceType::Endpoints => ClusterLoadAssignment::decode(&*body)?.cluster_name,
        ResourceType::Runtime | ResourceType::Secret | ResourceType::Extension => Named::decode(&*body)?.name,
    };
    Ok((name, loaded))
}

fn load_cluster(cluster: cluster::Cluster, loaded: &mut Loaded) -> String {
    if let Some(ClusterDiscoveryType::Type(ty)) = cluster.cluster_discovery_type
        && ty == DiscoveryType::Eds as i32
    {
        let service = cluster.eds_cluster_config.as_ref().map(|eds| eds.service_name.as_str());
        loaded.references.push(Key::new(
            ResourceType::Endpoints,
            service.filter(|name| !name.is_empty()).unwrap_or(&cluster.name),
        ));
    }
    let has_own_balancer = match cluster.cluster_discovery_type {
        Some(ClusterDiscoveryType::Type(ty)) => ty == DiscoveryType::OriginalDst as i32,
        Some(ClusterDiscoveryType::ClusterType(_)) => true,
        None => false,
    };
    if cluster.lb_policy() == LbPolicy::ClusterProvided && !has_own_balancer {
        loaded.fault = Some(Fault::Named(
            "lb_policy is CLUSTER_PROVIDED, but this type of cluster provides none".to_owned(),
        ));
    }
    cluster.name
}

fn load_listener(mut listener: listener::Listener, loaded: &mut Loaded) -> Result<String, DecodeError> {
    let is_unreachable = |chain: &mut listener::FilterChain| {
        let protocol = chain.filter_chain_match.as_ref().map_or("", |it| &it.transport_protocol);
        !["", "tls", "raw_buffer", "quic"].contains(&protocol)
    };
    // Envoy checks such a chain. It gets no traffic, and comes and goes without a drain.
    if let Some(mut chain) = listener.filter_chains.pop_if(is_unreachable) {
        let added = listener::Listener { filter_chains: vec![chain.clone()], ..Default::default() };
        loaded.body.truncate(loaded.body.len().saturating_sub(added.encoded_len()));
        chain.filter_chain_match = None;
        let mut checked = Loaded::default();
        load_listener(listener::Listener { filter_chains: vec![chain], ..added }, &mut checked)?;
        loaded.validated = checked.validated;
    }
    loaded.address = listener.address.map(|address| address.encode_to_vec());
    let chains: Vec<_> = listener.filter_chains.into_iter().chain(listener.default_filter_chain).collect();
    for socket in chains.iter().filter_map(|chain| chain.transport_socket.as_ref()?.config_type.as_ref()) {
        let transport_socket::ConfigType::TypedConfig(Any { value, .. }) = socket;
        let tls = DownstreamTlsContext::decode(&**value)?.common_tls_context.unwrap_or_default();
        let mut secrets = tls.tls_certificate_sds_secret_configs;
        if let Some(ValidationContextType::ValidationContextSdsSecretConfig(ca)) = tls.validation_context_type
        {
            secrets.push(ca);
        }
        loaded
            .references
            .extend(secrets.into_iter().map(|secret| Key::new(ResourceType::Secret, secret.name)));
    }
    for filter in chains.into_iter().flat_map(|chain| chain.filters) {
        let Some(filter::ConfigType::TypedConfig(Any { type_url, value })) = filter.config_type else {
            continue;
        };
        if type_url.ends_with(".TcpProxy")
            && let Some(tcp_proxy::ClusterSpecifier::Cluster(name)) =
                TcpProxy::decode(&*value)?.cluster_specifier
        {
            loaded.references.push(Key::new(ResourceType::Cluster, name));
        }
        if !type_url.ends_with(".HttpConnectionManager") {
            continue;
        }
        let manager = HttpConnectionManager::decode(&*value)?;
        match manager.route_specifier {
            Some(RouteSpecifier::Rds(rds)) => {
                loaded.references.push(Key::new(ResourceType::Routes, rds.route_config_name));
            }
            Some(RouteSpecifier::RouteConfig(routes)) => _ = load_routes(routes, true, loaded),
            _ => {}
        }
        for filter in manager.http_filters {
            if matches!(filter.config_type, Some(http_filter::ConfigType::ConfigDiscovery(_))) {
                loaded.references.push(Key::new(ResourceType::Extension, filter.name));
            }
        }
    }
    Ok(listener.name)
}

fn load_routes(routes: RouteConfiguration, is_inline: bool, loaded: &mut Loaded) -> String {
    let validates = routes.validate_clusters.map_or(is_inline, |set| set.value);
    for route in routes.virtual_hosts.into_iter().flat_map(|host| host.routes) {
        let Some(Action::Route(action)) = route.action else { continue };
        let clusters = match action.cluster_specifier {
            Some(ClusterSpecifier::Cluster(name)) => vec![name],
            Some(ClusterSpecifier::WeightedClusters(weighted)) => {
                weighted.clusters.into_iter().map(|cluster| cluster.name).collect()
            }
            _ => Vec::new(),
        };
        for key in clusters.into_iter().map(|name| Key::new(ResourceType::Cluster, name)) {
            loaded.validated.extend(validates.then(|| key.clone()));
            loaded.references.push(key);
        }
    }
    routes.name
}
