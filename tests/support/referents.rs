//! Services, their slices and Secrets, and an edge that refers to them.

use serde_json::{Value, json};

use super::{
    config::{eds_cluster, listener, object, routes, with},
    pki::Pair,
};

fn metadata(name: &str, labels: &Value) -> Value {
    json!({"name": name, "namespace": "default", "labels": labels})
}

/// It has no selector, so only a test writes its slices.
pub fn service(name: &str) -> Value {
    let ports = json!([{"name": "http", "port": 80}, {"name": "metrics", "port": 9090}]);
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata(name, &json!({})), "spec": {"ports": ports}})
}

pub fn ready(address: &str) -> Value {
    json!({"addresses": [address]})
}

pub fn terminating(address: &str) -> Value {
    with(ready(address), "conditions", json!({"ready": false, "serving": true, "terminating": true}))
}

pub fn starting(address: &str) -> Value {
    with(ready(address), "conditions", json!({"ready": false, "serving": false}))
}

pub fn slice(service: &str, port: u16, endpoints: &[Value]) -> Value {
    json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": metadata(&format!("{service}-a"), &json!({"kubernetes.io/service-name": service})),
        "addressType": "IPv4",
        "ports": [{"name": "metrics", "port": 1}, {"name": "http", "port": port}],
        "endpoints": endpoints,
    })
}

pub fn secret(name: &str, data: &Value) -> Value {
    let metadata = metadata(name, &json!({"rollcall.dev/serve": "true"}));
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})
}

pub fn tls_secret(name: &str, pair: &Pair) -> Value {
    secret(name, &json!({"tls.crt": pair.cert, "tls.key": pair.key}))
}

fn sds(name: &str) -> Value {
    json!({"name": name, "sds_config": {"ads": {}}})
}

pub fn https_listener(name: &str, routes: &str, secret: &str) -> Value {
    let mut listener = listener(name, 0, routes);
    listener["filter_chains"][0]["transport_socket"] = json!({"name": "tls", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext",
        "common_tls_context": {"tls_certificate_sds_secret_configs": [sds(secret)]},
    }});
    listener
}

/// An object named `edge`, which serves the Service's port `http` with the Secret's certificate.
pub fn edge(service: &str, secret: &str) -> Value {
    let resources =
        [https_listener("web", "r", "edge-cert"), routes("r", "checkout"), eds_cluster("checkout", 1)];
    let endpoints = json!([{"clusterName": "checkout", "service": service, "port": "http"}]);
    let edge = with(object("edge", &resources), "spec.endpointsFrom", endpoints);
    with(edge, "spec.secretsFrom", json!([{"name": "edge-cert", "secret": secret}]))
}

/// A line from the middle of a PEM text, by which to look for it.
pub fn excerpt(pem: &str) -> &str {
    pem.lines().nth(2).unwrap()
}

/// Makes an [`edge`] demand client certificates from the CA in that Secret.
pub fn with_client_ca(mut edge: Value, secret: &str) -> Value {
    let tls = &mut edge["spec"]["resources"][0]["filter_chains"][0]["transport_socket"]["typed_config"];
    tls["common_tls_context"]["validation_context_sds_secret_config"] = sds("clients");
    tls["require_client_certificate"] = true.into();
    edge["spec"]["secretsFrom"].as_array_mut().unwrap().push(json!({"name": "clients", "secret": secret}));
    edge
}
