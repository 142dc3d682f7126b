//! What a proxy says, in one shape for both protocols and within our limits.

mod names;
mod wire;

use std::{
    collections::BTreeMap,
    hash::{Hash, Hasher},
    sync::Arc,
};

use bytes::Bytes;
use envoy_types::pb::{
    envoy::config::core::v3 as core,
    google::protobuf::{Value, value::Kind},
};
use prost::{DecodeError, Message as _};

use self::names::{Names, Versions};
use crate::model::{
    resource::{Protocol, ResourceType},
    text,
};

/// The largest request, in bytes.
pub const MAX_MESSAGE: usize = 16 << 20;
/// The most names that a stream may subscribe to in one type.
pub const MAX_NAMES: usize = 100_000;
/// The most entries in all the lists and maps of a request. A delta request has three lists of names, and a node.
pub(crate) const MAX_ENTRIES: usize = 4 * MAX_NAMES;
const MAX_NAME: usize = 1024;
const MAX_NODE_ID: usize = 512;
const MAX_NAMESPACE: usize = 63;
const MAX_LABELS: usize = 256;
/// How much of a NACK's text is kept. It may name several resources, so this is more than is shown.
const MAX_ERROR: usize = 4096;

/// Why a stream is ended.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum StreamError {
    #[error("the request cannot be read: {0}")]
    Malformed(String),
    #[error(
        "the first request has no node id: set node.id in the bootstrap, or pass --service-node to Envoy"
    )]
    NoNodeId,
    #[error("the node id is longer than {MAX_NODE_ID} bytes")]
    LongNodeId,
    #[error("node metadata NAMESPACE must be a string that names a Kubernetes namespace")]
    BadNamespace,
    #[error("{0}")]
    Certificate(String),
    #[error(
        "node metadata NAMESPACE is {claimed:?}, but the client certificate is of the namespace {certified:?}"
    )]
    OtherNamespace { claimed: String, certified: String },
    #[error("node metadata LABELS must be a map of at most {MAX_LABELS} strings")]
    BadLabels,
    #[error("the request has no type_url, which ADS needs")]
    NoType,
    #[error("a resource name is longer than {MAX_NAME} bytes")]
    LongName,
    #[error("the subscription has more than {MAX_NAMES} names")]
    TooManyNames,
    #[error("the subscription has more than {MAX_MESSAGE} bytes of names")]
    LargeSubscription,
    #[error("too many requests came while the server was checking that its config is current")]
    TooManyPostponed,
    #[error("the server is at its limit of {0} streams: raise --max-streams")]
    TooManyStreams(usize),
    #[error("this server has lost the API server, and its config may be out of date: connect to another")]
    CutOff,
}

impl From<DecodeError> for StreamError {
    fn from(error: DecodeError) -> Self {
        Self::Malformed(error.to_string())
    }
}

/// Who is on the other end of a stream.
#[derive(Clone, Debug)]
pub struct Node {
    /// `namespace/node-id`.
    pub name: Arc<str>,
    pub(crate) namespace: Arc<str>,
    pub(crate) labels: BTreeMap<String, String>,
    pub(super) is_envoy: bool,
    /// It has a client certificate, or connects over loopback. Only such a proxy gets Secrets.
    pub is_trusted: bool,
}

/// Without the labels. Sessions tell those apart only by the selectors that match them.
impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, &self.namespace, self.is_envoy, self.is_trusted).hash(state);
    }
}

impl TryFrom<Option<core::Node>> for Node {
    type Error = StreamError;

    fn try_from(node: Option<core::Node>) -> Result<Self, StreamError> {
        Self::new(node, None)
    }
}

impl Node {
    /// The node that an encoded request names.
    pub fn decode(protocol: Protocol, request: &[u8]) -> Result<Option<core::Node>, StreamError> {
        Ok(match protocol {
            Protocol::StateOfTheWorld => wire::StateOfTheWorldNode::decode(request)?.node,
            Protocol::Delta => wire::DeltaNode::decode(request)?.node,
        })
    }

    /// `certified` is the namespace of its client certificate.
    pub(crate) fn new(node: Option<core::Node>, certified: Option<&str>) -> Result<Self, StreamError> {
        let node = node.filter(|node| !node.id.is_empty()).ok_or(StreamError::NoNodeId)?;
        if node.id.len() > MAX_NODE_ID {
            return Err(StreamError::LongNodeId);
        }
        let mut metadata = node.metadata.unwrap_or_default().fields;
        let mut field =
            |name| metadata.remove(name).filter(|value| !matches!(value.kind, Some(Kind::NullValue(_))));
        let namespace = match field("NAMESPACE").map(scalar) {
            None => certified.unwrap_or("default").to_owned(),
            Some(Some(name)) if name.is_empty() => certified.unwrap_or("default").to_owned(),
            Some(Some(name)) if name.len() <= MAX_NAMESPACE && !name.contains('/') => name,
            Some(_) => return Err(StreamError::BadNamespace),
        };
        if let Some(certified) = certified.filter(|certified| *certified != namespace) {
            return Err(StreamError::OtherNamespace { claimed: namespace, certified: certified.to_owned() });
        }
        let labels = match field("LABELS").and_then(|labels| labels.kind) {
            None => BTreeMap::new(),
            Some(Kind::StructValue(labels)) if labels.fields.len() <= MAX_LABELS => {
                (labels.fields.into_iter())
                    .map(|(key, value)| {
                        scalar(value).filter(|value| key.len() + value.len() <= MAX_NAME).map(|v| (key, v))
                    })
                    .collect::<Option<_>>()
                    .ok_or(StreamError::BadLabels)?
            }
            Some(_) => return Err(StreamError::BadLabels),
        };
        Ok(Self {
            name: format!("{namespace}/{}", node.id).into(),
            namespace: namespace.into(),
            labels,
            is_envoy: node.user_agent_name == "envoy",
            is_trusted: certified.is_some(),
        })
    }
}

/// An unquoted `canary: true` or `version: 2` in a bootstrap means the same as a quoted one.
fn scalar(value: Value) -> Option<String> {
    match value.kind? {
        Kind::StringValue(text) => Some(text),
        Kind::BoolValue(flag) => Some(flag.to_string()),
        Kind::NumberValue(number) => Some(number.to_string()),
        Kind::NullValue(_) => Some(String::new()),
        Kind::StructValue(_) | Kind::ListValue(_) => None,
    }
}

/// One request.
#[derive(Clone, Debug)]
pub struct Request {
    pub(super) ty: ResourceType,
    pub(super) nonce: String,
    /// Present in a NACK.
    pub(super) error: Option<Arc<str>>,
    pub(super) interest: Interest,
    /// The length of its message, all of which it keeps in memory.
    pub(super) bytes: usize,
}

#[derive(Clone, Debug, Hash)]
pub(super) enum Interest {
    /// All that the proxy wants, and the last version that it accepted.
    Whole { names: Names, version: String },
    /// A change to what it wants and, in a first request, the versions that it has.
    Change { subscribe: Names, unsubscribe: Names, versions: Versions },
}

impl Interest {
    /// In a type's first request: whether the proxy has config of that type from an earlier stream.
    pub(super) fn declares_config(&self) -> bool {
        match self {
            Self::Whole { version, .. } => !version.is_empty(),
            Self::Change { versions, .. } => versions.len() > 0,
        }
    }

    /// How many names it lists.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Whole { names, .. } => names.len(),
            Self::Change { subscribe, unsubscribe, versions } => {
                subscribe.len() + unsubscribe.len() + versions.len()
            }
        }
    }
}

/// A decoded message from a proxy.
#[derive(Debug)]
pub enum Message {
    Request(Request),
    /// A request of a type that we do not serve, with its URL.
    UnknownType(String),
}

impl Message {
    pub fn decode(protocol: Protocol, message: Bytes) -> Result<Self, StreamError> {
        let bytes = message.len();
        let (type_url, nonce, error, interest) = match protocol {
            Protocol::StateOfTheWorld => {
                let request = wire::StateOfTheWorld::decode(message)?;
                let interest = Interest::Whole {
                    names: Names::new(request.resource_names)?,
                    version: request.version_info,
                };
                (request.type_url, request.response_nonce, request.error_detail, interest)
            }
            Protocol::Delta => {
                let request = wire::Delta::decode(message)?;
                let interest = Interest::Change {
                    subscribe: Names::new(request.resource_names_subscribe)?,
                    unsubscribe: Names::new(request.resource_names_unsubscribe)?,
                    versions: Versions::new(request.initial_resource_versions)?,
                };
                (request.type_url, request.response_nonce, request.error_detail, interest)
            }
        };
        if type_url.is_empty() {
            return Err(StreamError::NoType);
        }
        let error = error.map(|status| match text::nack(&status.message, MAX_ERROR) {
            said if said.is_empty() => "(no reason given)".into(),
            said => said.into(),
        });
        Ok(match ResourceType::from_url(&type_url) {
            Some(ty) => Self::Request(Request { ty, nonce, error, interest, bytes }),
            None => Self::UnknownType(type_url),
        })
    }
}
