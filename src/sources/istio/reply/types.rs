//! The types of resource that istiod sends, under the names that its pages give them.

use std::fmt;

/// A type of xDS resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Type {
    /// CDS.
    Clusters,
    /// EDS.
    Endpoints,
    /// LDS.
    Listeners,
    /// RDS.
    Routes,
    /// SDS.
    Secrets,
    /// ECDS.
    Extensions,
    /// The workloads and services of ambient mode.
    Addresses,
    /// A ztunnel's policies.
    Authorizations,
    /// Any other, such as the DNS name table.
    Other,
}

/// Each type with the end of its URL, and with its label in istiod's metrics.
const NAMES: [(Type, &str, &str); 9] = [
    (Type::Clusters, "envoy.config.cluster.v3.Cluster", "cds"),
    (Type::Endpoints, "envoy.config.endpoint.v3.ClusterLoadAssignment", "eds"),
    (Type::Listeners, "envoy.config.listener.v3.Listener", "lds"),
    (Type::Routes, "envoy.config.route.v3.RouteConfiguration", "rds"),
    (Type::Secrets, "envoy.extensions.transport_sockets.tls.v3.Secret", "sds"),
    (Type::Extensions, "envoy.config.core.v3.TypedExtensionConfig", "ecds"),
    (Type::Addresses, "istio.workload.Address", "wds"),
    (Type::Addresses, "istio.workload.Workload", "wds"),
    (Type::Authorizations, "istio.security.Authorization", "wads"),
];

impl Type {
    /// In the order of their numbers.
    pub const ALL: [Self; 9] = [
        Self::Clusters,
        Self::Endpoints,
        Self::Listeners,
        Self::Routes,
        Self::Secrets,
        Self::Extensions,
        Self::Addresses,
        Self::Authorizations,
        Self::Other,
    ];

    /// Takes a type URL or a metric's label.
    pub(super) fn named(name: &str) -> Self {
        let name = name.strip_prefix("type.googleapis.com/").unwrap_or(name);
        NAMES
            .iter()
            .find(|(_, url, label)| [*url, *label].contains(&name))
            .map_or(Self::Other, |(ty, ..)| *ty)
    }

    /// Whether editing an `EnvoyFilter` makes istiod send all resources of this type again.
    pub fn can_be_resent(self) -> bool {
        matches!(self, Self::Clusters | Self::Endpoints | Self::Listeners | Self::Routes | Self::Extensions)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Clusters => "clusters",
            Self::Endpoints => "endpoints",
            Self::Listeners => "listeners",
            Self::Routes => "routes",
            Self::Secrets => "secrets",
            Self::Extensions => "extension config",
            Self::Addresses => "workloads",
            Self::Authorizations => "policies",
            Self::Other => "config",
        })
    }
}
