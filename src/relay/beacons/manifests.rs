//! A fleet's beacon: a route that no request matches, to a Service with one address that leads nowhere.

use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::api::ApiResource;
use serde_json::{Value, json};

use crate::model::{
    beacon::{BEACON, BEACON_LABEL},
    gateway_kinds::HTTP_ROUTE,
    proto::relay::Beacon,
    resource::Digest,
};

/// Tells apart the routes of several Envoy Gateways.
pub(super) const CONTROLLER_LABEL: &str = "rollcall.dev/controller";
/// It is reserved for documentation.
const NOWHERE: &str = "192.0.2.1";

/// Short enough for a name or a label.
pub(super) fn short_hash(text: &str) -> String {
    Digest::of(text.as_bytes()).to_string().chars().take(10).collect()
}

pub(super) fn route_name(beacon: &Beacon) -> String {
    format!("{BEACON}-{}", short_hash(&beacon.fleet))
}

/// The kinds of the two objects that the beacons of a namespace share.
pub(super) fn backend_resources() -> [ApiResource; 2] {
    [ApiResource::erase::<Service>(&()), ApiResource::erase::<EndpointSlice>(&())]
}

/// Each object with its kind, in the order in which they are made. `owners` are their `ownerReferences`.
pub(super) fn all(beacon: &Beacon, controller: &str, owners: &Value) -> [(ApiResource, Value); 3] {
    let object = |resource: ApiResource, name: &str, (label, value): (&str, &str), mut object: Value| {
        let labels = json!({BEACON_LABEL.0: BEACON_LABEL.1, label: value});
        object["metadata"] = json!({"name": name, "labels": labels, "ownerReferences": owners});
        (object["apiVersion"], object["kind"]) = (json!(resource.api_version), json!(resource.kind));
        (resource, object)
    };
    let service = json!({"spec": {"clusterIP": "None", "ports": [{"name": "http", "port": 80}]}});
    let slice = json!({
        "addressType": "IPv4",
        "endpoints": [{"addresses": [NOWHERE], "conditions": {"ready": true}}],
        "ports": [{"name": "http", "port": 9}],
    });
    let never = json!({"name": BEACON, "type": "RegularExpression", "value": r"[^\s\S]"});
    let route = json!({"spec": {
        "parentRefs": [{"namespace": beacon.gateway_namespace, "name": beacon.gateway, "sectionName": beacon.listener}],
        "hostnames": [beacon.hostname],
        "rules": [{
            "matches": [{"path": {"type": "Exact", "value": format!("/{BEACON}")}, "headers": [never]}],
            "backendRefs": [{"name": BEACON, "port": 80}],
        }],
    }});
    let [services, slices] = backend_resources();
    [
        object(services, BEACON, BEACON_LABEL, service),
        object(slices, BEACON, ("kubernetes.io/service-name", BEACON), slice),
        object(HTTP_ROUTE.api_resource(), &route_name(beacon), (CONTROLLER_LABEL, controller), route),
    ]
}
