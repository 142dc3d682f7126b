//! The Istio analyzers, and the machinery that keeps their findings current.

mod destination_rules;
mod gateways;
mod incremental;
mod policies;
mod publishing;
mod reading;
mod virtual_services;
mod watching;

use rollcall::{
    model::finding::Finding,
    validation::analysis::{Analysis, Object},
};
use serde_json::{Value as Json, json};

const NOTHING: [&str; 0] = [];

/// `place` is `NAMESPACE/NAME`, or a name in `shop`.
fn manifest(kind: &str, place: &str, spec: Json) -> Json {
    let (namespace, name) = place.split_once('/').unwrap_or(("shop", place));
    let version = match kind {
        "Pod" | "Service" | "Namespace" | "Node" => "v1",
        "Telemetry" => "telemetry.istio.io/v1",
        "AuthorizationPolicy" => "security.istio.io/v1",
        _ => "networking.istio.io/v1",
    };
    let metadata =
        json!({"namespace": namespace, "name": name, "uid": format!("{kind}/{place}"), "generation": 1});
    let mut manifest = json!({"apiVersion": version, "kind": kind, "metadata": metadata});
    manifest["spec"] = spec;
    manifest
}

fn labelled(kind: &str, place: &str, labels: Json) -> Json {
    let mut manifest = manifest(kind, place, json!({}));
    manifest["metadata"]["labels"] = labels;
    manifest
}

fn annotated(mut manifest: Json, key: &str, value: &str) -> Json {
    manifest["metadata"]["annotations"][key] = value.into();
    manifest
}

fn pod(place: &str, labels: Json) -> Json {
    labelled("Pod", place, labels)
}

fn service(place: &str, ports: &[u32]) -> Json {
    manifest(
        "Service",
        place,
        json!({"ports": ports.iter().map(|port| json!({"port": port})).collect::<Json>()}),
    )
}

/// A `VirtualService` with one rule, which leads to `destination`.
fn route(place: &str, destination: Json) -> Json {
    let mut route = manifest("VirtualService", place, json!({"http": [{"route": [{}]}]}));
    route["spec"]["http"][0]["route"][0]["destination"] = destination;
    route
}

fn read(manifest: &Json) -> Object {
    Object::read(manifest, "default").unwrap().unwrap()
}

fn analysed<'a>(manifests: impl IntoIterator<Item = &'a Json>) -> Analysis {
    let mut analysis = Analysis::new("mesh-root", "cluster.local");
    for manifest in manifests {
        analysis.apply(read(manifest));
    }
    analysis.examine();
    analysis
}

fn findings(subject: &Json, others: &[Json]) -> Vec<Finding> {
    analysed(others.iter().chain([subject])).findings(&read(subject).id)
}

/// The code and path of each of `subject`'s findings.
fn faults(subject: &Json, others: &[Json]) -> Vec<String> {
    findings(subject, others).iter().map(|finding| format!("{} {}", finding.code, finding.path)).collect()
}

#[track_caller]
fn assert_says(subject: &Json, others: &[Json], words: &str) {
    let findings = findings(subject, others);
    assert!(findings.iter().any(|finding| finding.cause.contains(words)), "{findings:?}");
}
