//! Istio's kinds, each at a version that 1.25 and later serve.

use crate::object::Kind;

const EXTENSIONS: &str = "extensions.istio.io";
const NETWORKING: &str = "networking.istio.io";
const SECURITY: &str = "security.istio.io";
const TELEMETRY: &str = "telemetry.istio.io";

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

/// For a name that is written in the code.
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
        owned: false,
        pushed: true,
        reported: false,
    }
}

/// istiod reads these when a workload starts or registers, and sends them to no proxy.
const fn unpushed(mut kind: Kind) -> Kind {
    kind.pushed = false;
    kind
}
