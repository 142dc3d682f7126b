//! Istio's kinds, each at a version that 1.26 and later serve.

use kube::{ResourceExt, api::DynamicObject};
use serde_json::json;

use crate::model::{object::Kind, resource::Digest, source::Source, status::StatusLayout};

const EXTENSIONS: &str = "extensions.istio.io";
const NETWORKING: &str = "networking.istio.io";
const SECURITY: &str = "security.istio.io";
const TELEMETRY: &str = "telemetry.istio.io";

pub const REVISION_LABEL: &str = "istio.io/rev";
/// istiod writes these on a `WorkloadEntry` for its own records, and sends them to no proxy.
const BOOKKEEPING: [&str; 3] =
    ["istio.io/connectedAt", "istio.io/disconnectedAt", "istio.io/workloadController"];

pub static KINDS: [Kind; 15] = [
    kind("TrafficExtension", "trafficextensions", &[], EXTENSIONS, "v1alpha1"),
    kind("WasmPlugin", "wasmplugins", &[], EXTENSIONS, "v1alpha1"),
    kind("DestinationRule", "destinationrules", &["dr"], NETWORKING, "v1"),
    kind("EnvoyFilter", "envoyfilters", &[], NETWORKING, "v1alpha3"),
    kind("Gateway", "gateways", &["gw"], NETWORKING, "v1"),
    unpushed(kind("ProxyConfig", "proxyconfigs", &[], NETWORKING, "v1beta1")),
    kind("ServiceEntry", "serviceentries", &["se"], NETWORKING, "v1"),
    kind("Sidecar", "sidecars", &[], NETWORKING, "v1"),
    kind("VirtualService", "virtualservices", &["vs"], NETWORKING, "v1"),
    kind("WorkloadEntry", "workloadentries", &["we"], NETWORKING, "v1"),
    unpushed(kind("WorkloadGroup", "workloadgroups", &["wg"], NETWORKING, "v1")),
    kind("AuthorizationPolicy", "authorizationpolicies", &["ap"], SECURITY, "v1"),
    kind("PeerAuthentication", "peerauthentications", &["pa"], SECURITY, "v1"),
    kind("RequestAuthentication", "requestauthentications", &["ra"], SECURITY, "v1"),
    kind("Telemetry", "telemetries", &[], TELEMETRY, "v1"),
];

/// The kind with this name. Use it only for names that are constants in the code.
pub(crate) fn named(name: &str) -> &'static Kind {
    KINDS.iter().find(|kind| kind.name == name).expect("it is one of Istio's kinds")
}

const fn kind(
    name: &'static str,
    plural: &'static str,
    short_names: &'static [&'static str],
    group: &'static str,
    version: &'static str,
) -> Kind {
    Kind {
        name,
        plural,
        short_names,
        group,
        version,
        namespaced: true,
        source: Source::Istio,
        status_layout: StatusLayout::SharedConditions,
        pushed: true,
    }
}

/// istiod reads these when a workload starts or registers, and sends them to no proxy.
const fn unpushed(mut kind: Kind) -> Kind {
    kind.pushed = false;
    kind
}

/// A short hash of the labels and annotations that istiod reads, if the object has any. Those are the ones with
/// `istio.io` in their key, and all of a `WorkloadEntry`'s labels.
pub(super) fn metadata_hash(kind: &Kind, object: &DynamicObject) -> Option<String> {
    if !kind.pushed || !KINDS.contains(kind) {
        return None;
    }
    let is_istios = |key: &str| key.contains("istio.io") && !BOOKKEEPING.contains(&key);
    let labels = object.labels().iter().filter(|(key, _)| kind.name == "WorkloadEntry" || is_istios(key));
    let annotations = object.annotations().iter().filter(|(key, _)| is_istios(key));
    let read: [Vec<_>; 2] = [labels.collect(), annotations.collect()];
    read.iter()
        .any(|part| !part.is_empty())
        .then(|| Digest::of_json(&json!(read)).to_string()[..8].to_owned())
}
