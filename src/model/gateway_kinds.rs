//! Gateway API's kinds, and Envoy Gateway's policies.

use crate::model::{object::Kind, source::Source, status::StatusLayout};

pub const GROUP: &str = "gateway.networking.k8s.io";
pub const ENVOY_GROUP: &str = "gateway.envoyproxy.io";

/// The annotation of the beacon's Service, without the prefix that makes Envoy Gateway copy it into xDS.
pub const BEACON_ANNOTATION: &str = "rollcall-beacon";

pub static KINDS: [Kind; 11] = [
    kind("Gateway", "gateways", &["gtw"], StatusLayout::GatewayConditions),
    kind("HTTPRoute", "httproutes", &[], StatusLayout::RouteParents),
    kind("GRPCRoute", "grpcroutes", &[], StatusLayout::RouteParents),
    kind("TCPRoute", "tcproutes", &[], StatusLayout::RouteParents),
    kind("TLSRoute", "tlsroutes", &[], StatusLayout::RouteParents),
    kind("UDPRoute", "udproutes", &[], StatusLayout::RouteParents),
    policy("BackendTrafficPolicy", "backendtrafficpolicies", &["btp"]),
    policy("ClientTrafficPolicy", "clienttrafficpolicies", &["ctp"]),
    policy("EnvoyExtensionPolicy", "envoyextensionpolicies", &["eep"]),
    policy("EnvoyPatchPolicy", "envoypatchpolicies", &["epp"]),
    policy("SecurityPolicy", "securitypolicies", &["sp"]),
];
pub static GATEWAY: &Kind = &KINDS[0];
pub static HTTP_ROUTE: &Kind = &KINDS[1];
pub static GRPC_ROUTE: &Kind = &KINDS[2];

/// It is only read, and gets no status.
pub static GATEWAY_CLASS: Kind =
    Kind { namespaced: false, ..kind("GatewayClass", "gatewayclasses", &[], StatusLayout::SharedConditions) };

/// The kinds that older releases of Gateway API serve only at an alpha version.
pub fn with_alpha_versions() -> &'static [Kind] {
    &KINDS[3..6]
}

const fn kind(
    name: &'static str,
    plural: &'static str,
    short_names: &'static [&'static str],
    status_layout: StatusLayout,
) -> Kind {
    Kind {
        name,
        plural,
        short_names,
        group: GROUP,
        version: "v1",
        namespaced: true,
        source: Source::GatewayApi,
        status_layout,
        pushed: true,
    }
}

const fn policy(name: &'static str, plural: &'static str, short_names: &'static [&'static str]) -> Kind {
    Kind {
        group: ENVOY_GROUP,
        version: "v1alpha1",
        ..kind(name, plural, short_names, StatusLayout::PolicyAncestors)
    }
}
