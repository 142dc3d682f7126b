//! What the server adds to a resource, so that Envoy rejects it if it lacks a cluster.
//!
//! Concatenated protobuf encodings merge, so the resource's own bytes stay as they are.

use bytes::Bytes;
use envoy_types::pb::{
    envoy::{
        config::{
            core::v3::{address::Address, socket_address::Protocol},
            listener::v3::{Filter, FilterChain, FilterChainMatch, Listener, filter::ConfigType},
            route::v3::{
                Route, RouteAction, RouteConfiguration, RouteMatch, VirtualHost, route::Action,
                route_action::ClusterSpecifier, route_match::PathSpecifier,
            },
        },
        extensions::filters::network::http_connection_manager::v3::{
            HttpConnectionManager, http_connection_manager::RouteSpecifier,
        },
    },
    google::protobuf::Any,
};
use prost::Message as _;

use crate::model::resource::Key;

/// Names the added filter chain, and is a transport protocol that no connection has.
const NAME: &str = "rollcall_cluster_check";
const MANAGER: &str = "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";

/// The one field of a `RouteConfiguration` that the server may set.
#[derive(prost::Message)]
struct Validation {
    #[prost(message, optional, tag = "7")]
    validate_clusters: Option<bool>,
}

pub(super) fn sets_validate_clusters(route_table: &[u8]) -> bool {
    Validation::decode(route_table).is_ok_and(|table| table.validate_clusters.is_some())
}

/// The route table with `validate_clusters: true`.
pub(super) fn add_to_table(route_table: &[u8]) -> Bytes {
    [route_table, &Validation { validate_clusters: Some(true) }.encode_to_vec()].concat().into()
}

/// Whether [`add_to_listener`] works. UDP listeners and API listeners take no such filter chain.
pub(super) fn fits(listener: &[u8]) -> bool {
    Listener::decode(listener).is_ok_and(|listener| {
        let address = listener.address.and_then(|address| address.address);
        listener.api_listener.is_none()
            && !matches!(address, Some(Address::SocketAddress(socket)) if socket.protocol() == Protocol::Udp)
    })
}

/// The listener with a filter chain that gets no connections. It has inline routes to these clusters, and Envoy always
/// checks those.
pub(super) fn add_to_listener(listener: &[u8], clusters: &[Key]) -> Bytes {
    let route = |cluster: &Key| Route {
        r#match: Some(RouteMatch {
            path_specifier: Some(PathSpecifier::Prefix("/".to_owned())),
            ..RouteMatch::default()
        }),
        action: Some(Action::Route(RouteAction {
            cluster_specifier: Some(ClusterSpecifier::Cluster(cluster.name.to_string())),
            ..RouteAction::default()
        })),
        ..Route::default()
    };
    let host = VirtualHost {
        name: NAME.to_owned(),
        domains: vec!["*".to_owned()],
        routes: clusters.iter().map(route).collect(),
        ..VirtualHost::default()
    };
    let table = RouteConfiguration { virtual_hosts: vec![host], ..RouteConfiguration::default() };
    let manager = HttpConnectionManager {
        stat_prefix: NAME.to_owned(),
        route_specifier: Some(RouteSpecifier::RouteConfig(table)),
        ..HttpConnectionManager::default()
    };
    let config = Any { type_url: format!("type.googleapis.com/{MANAGER}"), value: manager.encode_to_vec() };
    let chain = FilterChain {
        name: NAME.to_owned(),
        filter_chain_match: Some(FilterChainMatch {
            transport_protocol: NAME.to_owned(),
            ..FilterChainMatch::default()
        }),
        filters: vec![Filter { name: NAME.to_owned(), config_type: Some(ConfigType::TypedConfig(config)) }],
        ..FilterChain::default()
    };
    [listener, &Listener { filter_chains: vec![chain], ..Listener::default() }.encode_to_vec()]
        .concat()
        .into()
}
