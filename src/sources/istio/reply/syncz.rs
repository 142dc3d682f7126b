//! `/debug/syncz`: what a replica last sent on each connection, and what was last acknowledged.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de::Error as _};

use super::Error;

const UUID_LENGTH: usize = 36;
const CLUSTERS: &str = "type.googleapis.com/envoy.config.cluster.v3.Cluster";
const LISTENERS: &str = "type.googleapis.com/envoy.config.listener.v3.Listener";
const ENDPOINTS: &str = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment";
const ADDRESSES: &str = "type.googleapis.com/istio.workload.Address";
const WORKLOADS: &str = "type.googleapis.com/istio.workload.Workload";
const AUTHORIZATIONS: &str = "type.googleapis.com/istio.security.Authorization";

/// The name of one response.
#[derive(Clone, Debug, PartialEq, Eq)]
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
    #[serde(deserialize_with = "nonce")]
    pub sent: Option<Nonce>,
    /// istiod records an ACK only if it is for the latest response.
    #[serde(deserialize_with = "nonce")]
    pub acked: Option<Nonce>,
    /// Empty if there is none. The next ACK of this type erases it.
    pub last_error: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Connection {
    /// `pod.namespace`
    proxy: String,
    #[serde(default)]
    proxy_type: String,
    #[serde(default)]
    istio_version: String,
    /// Only to recognise a release that has this in place of `resources`.
    cluster_sent: Option<String>,
    /// By type URL.
    #[serde(default)]
    pub resources: BTreeMap<String, Exchange>,
}

impl Connection {
    /// Leaves out streams that only read debug pages, such as our own.
    pub fn parse_all(reply: &[u8]) -> Result<Vec<Self>, Error> {
        let mut connections: Vec<Self> = serde_json::from_slice(reply)?;
        if connections.iter().any(|c| c.resources.is_empty() && c.cluster_sent.is_some()) {
            return Err(Error::Shape("a proxy has no `resources`; is this Istio 1.25 or later?".to_owned()));
        }
        connections.retain(|c| !c.resources.is_empty() || !c.istio_version.is_empty());
        Ok(connections)
    }

    /// The proxy as `namespace/pod`.
    pub fn name(&self) -> String {
        match self.proxy.rsplit_once('.') {
            Some((pod, namespace)) => format!("{namespace}/{pod}"),
            None => self.proxy.clone(),
        }
    }

    pub fn is_ztunnel(&self) -> bool {
        self.proxy_type == "ztunnel"
    }

    /// Whether it has accepted the types that every proxy of its sort asks for.
    pub fn has_basics(&self) -> bool {
        let has = |ty: &str| self.resources.get(ty).is_some_and(|exchange| exchange.acked.is_some());
        if self.is_ztunnel() {
            has(AUTHORIZATIONS) && (has(ADDRESSES) || has(WORKLOADS))
        } else {
            has(CLUSTERS) && has(LISTENERS)
        }
    }

    /// The latest version that it has accepted anything of. Endpoints do not count: a push of those
    /// alone can overtake the full push whose version it borrows.
    pub fn witness(&self) -> Option<u64> {
        self.besides_endpoints().filter_map(|exchange| Some(exchange.acked.as_ref()?.version)).max()
    }

    fn besides_endpoints(&self) -> impl Iterator<Item = &Exchange> {
        let others =
            self.resources.iter().filter(|(ty, _)| ![ENDPOINTS, ADDRESSES, WORKLOADS].contains(&ty.as_str()));
        others.map(|(_, exchange)| exchange)
    }

    pub fn latest_sent(&self) -> Option<u64> {
        self.resources.values().filter_map(|exchange| Some(exchange.sent.as_ref()?.version)).max()
    }

    pub fn errors(&self) -> impl Iterator<Item = &str> {
        self.resources.values().map(|exchange| exchange.last_error.as_str()).filter(|error| !error.is_empty())
    }

    /// Endpoints may never stop changing.
    pub fn is_idle(&self) -> bool {
        self.has_basics() && self.besides_endpoints().all(|exchange| exchange.acked == exchange.sent)
    }
}
