//! The objects of the namespace `shop`, and the backends that they lead to.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread::{self, sleep},
    time::Duration,
};

use serde_json::{Value, json};

use super::{Kube, network::OUTSIDE, object};

/// Each backend's name and port. It answers with its name.
const BACKENDS: [(&str, u16); 2] = [("blue", 9000), ("green", 9001)];
const JWKS_PORT: u16 = 9100;
pub(crate) const JWKS_DELAY: Duration = Duration::from_secs(2);

/// Answers every request with `body`.
pub(crate) fn serve(port: u16, delay: Duration, body: &'static str) {
    let listener = TcpListener::bind((OUTSIDE, port)).unwrap();
    thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let reader = BufReader::new(connection.try_clone().unwrap());
            thread::spawn(move || {
                if reader.lines().map_while(Result::ok).any(|line| line.is_empty()) {
                    sleep(delay);
                    let head = format!("connection: close\r\ncontent-length: {}", body.len());
                    _ = connection.write_all(format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n{body}").as_bytes());
                }
            });
        }
    });
}

pub(crate) fn start_backends(kube: &Kube) {
    serve(JWKS_PORT, JWKS_DELAY, r#"{"keys": [{"kty": "oct", "k": "c2VjcmV0"}]}"#);
    for (name, port) in BACKENDS {
        serve(port, Duration::ZERO, name);
        add_service(kube, name, port);
    }
}

pub(crate) fn add_service(kube: &Kube, name: &str, port: u16) {
    kube.apply(&endpoints(("shop", name), "http", port));
    let (metadata, spec) =
        (json!({"name": name, "namespace": "shop"}), json!({"ports": [{"name": "http", "port": 80}]}));
    kube.apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}));
}

pub(crate) fn endpoints((namespace, service): (&str, &str), port_name: &str, port: u16) -> Value {
    json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": service, "namespace": namespace, "labels": {"kubernetes.io/service-name": service}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [OUTSIDE], "conditions": {"ready": true}}],
        "ports": [{"name": port_name, "port": port}],
    })
}

pub(crate) fn class(name: &str, controller: &str) -> Value {
    let (metadata, spec) = (json!({"name": name}), json!({"controllerName": controller}));
    json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "GatewayClass", "metadata": metadata, "spec": spec})
}

/// With a plain listener on each port.
pub(crate) fn gateway(name: &str, class: &str, ports: &[u16]) -> Value {
    let listener = |port| json!({"name": format!("http-{port}"), "port": port, "protocol": "HTTP"});
    let listeners: Value = ports.iter().map(listener).collect();
    object(&format!("gtw/{name}.shop"), json!({"gatewayClassName": class, "listeners": listeners}))
}

/// A route for the host `NAME.test`, whose replies have the header `mark`.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    pub(crate) name: &'a str,
    pub(crate) gateways: &'a [&'a str],
    pub(crate) mark: &'a str,
    /// Each with its weight.
    pub(crate) backends: &'a [(&'a str, u32)],
}

pub(crate) const WEB: Route<'static> =
    Route { name: "web", gateways: &["edge"], mark: "first", backends: &[("blue", 1)] };

impl Route<'_> {
    pub(crate) fn what(&self) -> String {
        format!("httproute/{}.shop", self.name)
    }

    pub(crate) fn manifest(&self) -> Value {
        let parents: Value = self.gateways.iter().map(|name| json!({"name": name})).collect();
        let backends: Value = self
            .backends
            .iter()
            .map(|(name, weight)| json!({"name": name, "port": 80, "weight": weight}))
            .collect();
        let headers = json!({"set": [{"name": "mark", "value": self.mark}]});
        let filters = json!([{"type": "ResponseHeaderModifier", "responseHeaderModifier": headers}]);
        let rules = json!([{"filters": filters, "backendRefs": backends}]);
        object(
            &self.what(),
            json!({"parentRefs": parents, "hostnames": [format!("{}.test", self.name)], "rules": rules}),
        )
    }

    /// What [`super::rig::request`] gives once it is served.
    pub(crate) fn reply(&self) -> String {
        format!("200 {} {}", self.mark, self.backends.iter().max_by_key(|(_, weight)| weight).unwrap().0)
    }
}

/// Demands a token on a route. The keys take [`JWKS_DELAY`] to come, and the listener warms meanwhile.
pub(crate) fn jwt_policy(route: &str) -> Value {
    let provider =
        json!({"name": "slow", "remoteJWKS": {"uri": format!("http://{OUTSIDE}:{JWKS_PORT}/keys")}});
    let target = json!({"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": route});
    object("sp/jwt.shop", json!({"targetRefs": [target], "jwt": {"providers": [provider]}}))
}
