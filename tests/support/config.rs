//! Envoy resources and `XdsConfig` objects, as JSON.

use rollcall::model::resource::ResourceType;
use serde_json::{Value, json};

const HCM: &str =
    "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";
const TCP_PROXY: &str = "type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy";

pub fn object(name: &str, resources: &[Value]) -> Value {
    json!({
        "apiVersion": "rollcall.dev/v1alpha1",
        "kind": "XdsConfig",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"resources": resources},
    })
}

/// `value` with one more field, at a path such as `spec.selector`.
pub fn with(mut value: Value, path: &str, field: impl Into<Value>) -> Value {
    *path.split('.').fold(&mut value, |value, step| &mut value[step]) = field.into();
    value
}

fn address(port: u16) -> Value {
    json!({"socket_address": {"address": "127.0.0.1", "port_value": port}})
}

/// A cluster that needs nothing else. `version` makes its bytes differ.
pub fn cluster(name: &str, version: u32) -> Value {
    json!({"@type": ResourceType::Cluster.url(), "name": name, "connect_timeout": format!("{version}s")})
}

/// A cluster that passes validation, and that Envoy refuses by name.
pub fn refused_cluster(name: &str) -> Value {
    with(cluster(name, 1), "lb_policy", "CLUSTER_PROVIDED")
}

pub fn eds_cluster(name: &str, version: u32) -> Value {
    with(with(cluster(name, version), "type", "EDS"), "eds_cluster_config.eds_config.ads", json!({}))
}

pub fn endpoints(name: &str, port: u16) -> Value {
    json!({
        "@type": ResourceType::Endpoints.url(),
        "cluster_name": name,
        "endpoints": [{"locality": {"zone": "a"}, "load_balancing_weight": 1, "lb_endpoints": [{"endpoint": {"address": address(port)}}]}],
    })
}

fn route_table(name: &str, route: Value) -> Value {
    let route = with(route, "match.prefix", "/");
    json!({"@type": ResourceType::Routes.url(), "name": name, "virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [route]}]})
}

pub fn routes(name: &str, cluster: &str) -> Value {
    route_table(name, json!({"route": {"cluster": cluster}}))
}

/// A route table that answers by itself.
pub fn reply(name: &str, body: &str) -> Value {
    route_table(name, json!({"direct_response": {"status": 200, "body": {"inline_string": body}}}))
}

fn manager(routes: &str, mut filters: Vec<Value>) -> Value {
    filters.push(json!({"name": "router", "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.http.router.v3.Router"}}));
    json!({"@type": HCM, "stat_prefix": "http", "rds": {"route_config_name": routes, "config_source": {"ads": {}}}, "http_filters": filters})
}

fn listener_with(name: &str, port: u16, manager: &Value) -> Value {
    json!({
        "@type": ResourceType::Listener.url(),
        "name": name,
        "address": address(port),
        "filter_chains": [{"filters": [{"name": "http", "typed_config": manager}]}],
    })
}

pub fn listener(name: &str, port: u16, routes: &str) -> Value {
    listener_with(name, port, &manager(routes, Vec::new()))
}

/// A listener whose own routes lead to `cluster`.
pub fn inline_listener(name: &str, port: u16, cluster: &str) -> Value {
    let mut manager = manager("", Vec::new());
    manager.as_object_mut().unwrap().remove("rds");
    let hosts = routes("", cluster)["virtual_hosts"].take();
    listener_with(name, port, &with(manager, "route_config.virtual_hosts", hosts))
}

pub fn tcp_listener(name: &str, port: u16, cluster: &str) -> Value {
    listener_with(name, port, &json!({"@type": TCP_PROXY, "stat_prefix": "tcp", "cluster": cluster}))
}

/// What a proxyless gRPC client asks for.
pub fn api_listener(name: &str, routes: &str) -> Value {
    json!({"@type": ResourceType::Listener.url(), "name": name, "api_listener": {"api_listener": manager(routes, Vec::new())}})
}

const HEADER_MUTATION: &str =
    "type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation";

/// A listener with a filter that it fetches as an extension config.
pub fn extended_listener(name: &str, port: u16, routes: &str, extension: &str) -> Value {
    let filter = json!({"name": extension, "config_discovery": {"config_source": {"ads": {}}, "type_urls": [HEADER_MUTATION]}});
    listener_with(name, port, &manager(routes, vec![filter]))
}

/// A filter that adds the header `x-stamp` to responses.
pub fn extension(name: &str, stamp: &str) -> Value {
    let mutations =
        json!({"response_mutations": [{"append": {"header": {"key": "x-stamp", "value": stamp}}}]});
    json!({"@type": ResourceType::Extension.url(), "name": name, "typed_config": {"@type": HEADER_MUTATION, "mutations": mutations}})
}

pub fn runtime(name: &str, flavour: &str) -> Value {
    json!({"@type": ResourceType::Runtime.url(), "name": name, "layer": {"shop.flavour": flavour}})
}
