//! Reads a listener or a route table as a proxyless gRPC client does.

use std::{collections::BTreeSet, sync::Arc};

use prost_reflect::{DynamicMessage, ReflectMessage as _, Value};

use super::{
    Schema,
    dynamic::{child, children, get, text},
    references::unpack,
};
use crate::model::resource::{
    Key, ResourceType,
    grpc::{Routing, VirtualHosts},
};

pub(super) fn routing(schema: &Schema, ty: ResourceType, resource: &DynamicMessage) -> Routing {
    match ty {
        ResourceType::Listener => {
            api_listener(schema, resource).map_or(Routing::Unknown, Routing::ApiListener)
        }
        ResourceType::Routes => Routing::Table(Arc::new(virtual_hosts(resource))),
        _ => Routing::Unknown,
    }
}

fn api_listener(schema: &Schema, listener: &DynamicMessage) -> Option<Vec<Key>> {
    let manager = unpack(schema, child(child(listener, "api_listener")?, "api_listener")?)
        .filter(|payload| payload.descriptor().name() == "HttpConnectionManager")?;
    if let Some(rds) = child(&manager, "rds") {
        return Some(vec![Key::new(ResourceType::Routes, text(rds, "route_config_name"))]);
    }
    let hosts = virtual_hosts(child(&manager, "route_config")?);
    let clusters: BTreeSet<_> = hosts.clusters_for(text(listener, "name")).flatten().cloned().collect();
    Some(clusters.into_iter().collect())
}

fn virtual_hosts(table: &DynamicMessage) -> VirtualHosts {
    let mut hosts = VirtualHosts::default();
    for host in children(table, "virtual_hosts") {
        let names: BTreeSet<_> = children(host, "routes").flat_map(clusters).collect();
        let keys: Arc<[_]> = names.into_iter().map(|name| Key::new(ResourceType::Cluster, name)).collect();
        let domains = get(host, "domains").and_then(Value::as_list).unwrap_or_default();
        for domain in domains.iter().filter_map(Value::as_str) {
            hosts.insert(domain, keys.clone());
        }
    }
    hosts
}

/// gRPC mirrors nothing, and skips a cluster of weight 0 and a route that matches on the query string.
fn clusters(route: &DynamicMessage) -> Vec<&str> {
    let has_query = child(route, "match").is_some_and(|matcher| get(matcher, "query_parameters").is_some());
    let Some(action) = child(route, "route").filter(|_| !has_query) else { return Vec::new() };
    let weighted = child(action, "weighted_clusters").into_iter().flat_map(|all| children(all, "clusters"));
    let used =
        weighted.filter(|cluster| child(cluster, "weight").is_none_or(|it| get(it, "value").is_some()));
    let names = used.map(|cluster| text(cluster, "name")).chain([text(action, "cluster")]);
    names.filter(|name| !name.is_empty()).collect()
}
