//! Objects that a mesh is assumed to have when there is no cluster to look at.

use serde_json::{Value as Json, json};

use crate::validation::analysis::Object;

/// The gateways that Istio's own guides install: the value of the label `istio`, and each port with its target.
const GATEWAYS: [(&str, &[(u16, u16)]); 3] = [
    ("ingressgateway", &[(80, 8080), (443, 8443), (15021, 15021), (15443, 15443), (31400, 31400)]),
    ("egressgateway", &[(80, 8080), (443, 8443)]),
    ("ingress", &[(80, 80), (443, 443), (15021, 15021)]),
];

/// A Pod and a Service for each of the usual gateways that `defined` has no Pod of.
pub(super) fn gateways(istio_namespace: &str, defined: &[Object]) -> Vec<Object> {
    let is_missing = |label| defined.iter().all(|object| object.pod_label("istio") != Some(label));
    let missing = GATEWAYS.iter().filter(|(label, _)| is_missing(*label));
    let objects = missing.flat_map(|(label, ports)| {
        let name = format!("istio-{label}");
        let labels = json!({"istio": label, "app": name});
        let metadata = json!({"name": name, "labels": labels});
        let ports: Json =
            ports.iter().map(|(port, target)| json!({"port": port, "targetPort": target})).collect();
        [
            json!({"kind": "Pod", "metadata": metadata, "spec": {"containers": [{"name": "istio-proxy"}]}}),
            json!({"kind": "Service", "metadata": metadata, "spec": {"selector": labels, "ports": ports}}),
        ]
    });
    objects.filter_map(|json| read(&json, istio_namespace)).map(Object::assumed).collect()
}

/// Manifests seldom hold their Namespaces. One that they use is assumed to exist, and to be in the mesh.
pub(super) fn namespace(name: &str) -> Option<Object> {
    let metadata = json!({"name": name, "labels": {"istio-injection": "enabled"}});
    read(&json!({"kind": "Namespace", "metadata": metadata}), "")
}

fn read(json: &Json, namespace: &str) -> Option<Object> {
    Object::read(json, namespace).expect("a stand-in is well formed")
}
