//! Where rollcall learns which proxies have an object.

/// A source of ACKs. Each kind has exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    /// The built-in xDS server, for `XdsConfig` objects.
    Ads,
    /// An unmodified istiod, for Istio's kinds.
    Istio,
    /// A control plane that calls the Report API, for the kinds that `--track` names.
    Report,
    /// The relays beside Envoy Gateway, for Gateway API's kinds. It asks the Istio source about parents under Istio.
    GatewayApi,
}

impl Source {
    /// Its name in metrics and in the API.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Ads => "ads",
            Self::Istio => "istiod",
            Self::Report => "report",
            Self::GatewayApi => "envoy-gateway",
        }
    }

    /// Whether only the leader follows it. A new leader then starts from nothing, as a restarted server does.
    pub fn is_leader_only(self) -> bool {
        match self {
            Self::Ads => false,
            Self::Istio | Self::Report | Self::GatewayApi => true,
        }
    }

    /// Whether it can tell apart two specs with the same generation number, as after a restore of etcd.
    pub fn compares_content(self) -> bool {
        match self {
            Self::Ads => true,
            Self::Istio | Self::Report | Self::GatewayApi => false,
        }
    }

    /// Whether its kinds have metrics while they have no objects. A cluster uses few of the built-in kinds.
    pub fn has_empty_series(self) -> bool {
        match self {
            Self::Ads | Self::Report => true,
            Self::Istio | Self::GatewayApi => false,
        }
    }
}
