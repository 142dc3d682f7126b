//! `/debug/syncz`: what an istiod last sent on each connection, and what was last acknowledged.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de::Error as _};

use super::{Error, Type, proxy_name};

const UUID_LENGTH: usize = 36;

/// The name of one response.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Nonce {
    /// The number of the push context that it was made from.
    pub version: u64,
    uuid: String,
}

impl Nonce {
    /// A nonce reads `<time>/<version><uuid>`, with nothing between the last two.
    fn parse(text: &str) -> Option<Self> {
        let (prefix, uuid) = text.split_at_checked(text.len().checked_sub(UUID_LENGTH)?)?;
        let has_dashes = uuid.match_indices('-').map(|(at, _)| at).eq([8, 13, 18, 23]);
        let version = prefix.rsplit_once('/')?.1.parse().ok()?;
        has_dashes.then(|| Self { version, uuid: uuid.to_owned() })
    }
}

fn nonce<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Nonce>, D::Error> {
    let text = Option::<String>::deserialize(from)?.filter(|text| !text.is_empty());
    text.map(|text| Nonce::parse(&text).ok_or_else(|| D::Error::custom("a nonce of an unknown form")))
        .transpose()
}

/// One type on one connection.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exchange {
    /// The latest response.
    #[serde(deserialize_with = "nonce")]
    pub sent: Option<Nonce>,
    /// istiod records an ACK only if it is for the latest response.
    #[serde(deserialize_with = "nonce")]
    pub acked: Option<Nonce>,
    /// Empty if there is none. The next ACK of this type erases it.
    pub last_error: String,
}

impl Exchange {
    /// Whether the proxy has sent a NACK since its last ACK.
    pub fn is_refused(&self) -> bool {
        !self.last_error.is_empty()
    }
}

/// The kinds of client that istiod treats differently.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ProxyType {
    /// An Envoy beside a workload, or a proxyless gRPC client or server.
    Sidecar,
    /// A gateway.
    Router,
    /// The node proxy of ambient mode.
    Ztunnel,
    /// A gateway that takes no Envoy config.
    Agentgateway,
    /// A waypoint, or a type that is not known. Every object may reach it.
    #[default]
    Other,
}

/// One stream of one proxy.
#[derive(Clone, Debug, Deserialize)]
pub struct Connection {
    /// `pod.namespace`
    proxy: String,
    /// As istiod spells it.
    #[serde(default)]
    pub proxy_type: String,
    #[serde(default)]
    istio_version: String,
    /// Only to recognise a release that has this in place of `resources`.
    cluster_sent: Option<String>,
    /// By type URL.
    #[serde(default)]
    pub resources: BTreeMap<String, Exchange>,
}

impl ProxyType {
    /// Takes istiod's spelling.
    pub fn named(name: &str) -> Self {
        match name {
            "sidecar" => Self::Sidecar,
            "router" => Self::Router,
            "ztunnel" => Self::Ztunnel,
            "agentgateway" => Self::Agentgateway,
            _ => Self::Other,
        }
    }
}

impl Connection {
    /// Leaves out streams that only read debug pages, such as our own.
    pub fn parse_all(reply: &[u8]) -> Result<Vec<Self>, Error> {
        let mut connections: Vec<Self> = serde_json::from_slice(reply)?;
        if connections.iter().any(|c| c.resources.is_empty() && c.cluster_sent.is_some()) {
            return Err(Error::Shape("a proxy has no `resources`; is this Istio 1.26 or later?".to_owned()));
        }
        connections.retain(|c| !c.resources.is_empty() || !c.istio_version.is_empty());
        Ok(connections)
    }

    /// The proxy as `namespace/pod`.
    pub fn name(&self) -> String {
        proxy_name(&self.proxy)
    }

    /// Every type that it subscribes to.
    pub fn exchanges(&self) -> impl Iterator<Item = (Type, &Exchange)> {
        self.resources.iter().map(|(url, exchange)| (Type::named(url), exchange))
    }

    /// Whether it has answered the types that a client of its kind starts with. `takes_clusters` says that it has
    /// subscribed to clusters or endpoints at some time, which a proxyless gRPC server never does.
    pub fn has_started(&self, takes_clusters: bool) -> bool {
        let has =
            |wanted| self.exchanges().any(|(ty, it)| ty == wanted && (it.acked.is_some() || it.is_refused()));
        match ProxyType::named(&self.proxy_type) {
            ProxyType::Ztunnel => has(Type::Authorizations) && has(Type::Addresses),
            ProxyType::Agentgateway => has(Type::Addresses) || has(Type::Other),
            _ => has(Type::Listeners) && (has(Type::Clusters) || !takes_clusters),
        }
    }

    /// The latest version that it has answered. Endpoints do not count: a push of those alone can overtake the
    /// full push whose version it borrows. Addresses count only for a client that is sent nothing else.
    pub fn witness(&self) -> Option<u64> {
        let is_agentgateway = ProxyType::named(&self.proxy_type) == ProxyType::Agentgateway;
        let answered = self.exchanges().filter_map(|(ty, exchange)| match ty {
            Type::Endpoints | Type::Addresses if !is_agentgateway => None,
            // A beacon is sent as one of these, so a proxy that refuses them never ACKs it.
            Type::Listeners | Type::Authorizations if exchange.is_refused() => exchange.sent.as_ref(),
            _ => exchange.acked.as_ref(),
        });
        answered.map(|nonce| nonce.version).max()
    }

    /// The version of the latest response of each type.
    pub fn sent_versions(&self) -> impl Iterator<Item = u64> {
        self.resources.values().filter_map(|exchange| Some(exchange.sent.as_ref()?.version))
    }

    /// Whether it has accepted all that it was sent, apart from endpoints, which may never stop changing.
    pub fn is_idle(&self) -> bool {
        self.exchanges()
            .all(|(ty, it)| matches!(ty, Type::Endpoints | Type::Addresses) || it.acked == it.sent)
    }
}
