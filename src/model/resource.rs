//! An xDS resource, encoded once and shared by everything that serves it.

mod from;
pub mod grpc;

use std::{fmt, sync::Arc};

use bytes::Bytes;
use sha2::{Digest as _, Sha256};

pub use self::from::{ObjectRef, PortRef, ResourceFrom};

/// The two variants of xDS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    StateOfTheWorld,
    Delta,
}

/// The resource types that the built-in server serves, in the order that it pushes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ResourceType {
    Runtime,
    Secret,
    Cluster,
    Endpoints,
    Listener,
    Extension,
    Routes,
}

impl ResourceType {
    pub const ALL: [Self; 7] = [
        Self::Runtime,
        Self::Secret,
        Self::Cluster,
        Self::Endpoints,
        Self::Listener,
        Self::Extension,
        Self::Routes,
    ];

    pub fn url(self) -> &'static str {
        match self {
            Self::Runtime => "type.googleapis.com/envoy.service.runtime.v3.Runtime",
            Self::Secret => "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret",
            Self::Cluster => "type.googleapis.com/envoy.config.cluster.v3.Cluster",
            Self::Endpoints => "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment",
            Self::Listener => "type.googleapis.com/envoy.config.listener.v3.Listener",
            Self::Extension => "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig",
            Self::Routes => "type.googleapis.com/envoy.config.route.v3.RouteConfiguration",
        }
    }

    /// Whether proxies ask for this type unprompted. They fetch the others by reference.
    pub fn is_root(self) -> bool {
        matches!(self, Self::Cluster | Self::Listener)
    }

    /// Whether other resources refer to this type.
    pub fn can_be_named(self) -> bool {
        !matches!(self, Self::Listener | Self::Runtime)
    }

    /// Whether connections go on using a version of this type after Envoy has replaced it.
    pub fn drains(self) -> bool {
        matches!(self, Self::Listener | Self::Extension)
    }

    pub fn from_url(url: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|ty| ty.url() == url)
    }
}

/// Shows the name of Envoy's message, such as `ClusterLoadAssignment`.
impl fmt::Display for ResourceType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.url().rsplit('.').next().unwrap_or_default())
    }
}

/// The bytes before each gRPC message: a flag for compression, and the length.
pub const GRPC_PREFIX: usize = 5;

/// What identifies a resource to a proxy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub ty: ResourceType,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(ty: ResourceType, name: impl Into<Arc<str>>) -> Self {
        Self { ty, name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.ty, self.name)
    }
}

/// A hash of content, equal across replicas and restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub u128);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).iter().take(16).fold(0, |sum, &byte| sum << 8 | u128::from(byte)))
    }

    pub fn of_json(value: &serde_json::Value) -> Self {
        Self::of(&serde_json::to_vec(value).expect("its keys are strings"))
    }

    /// The inverse of `to_string`. Anything else gives the default, which stands for unknown content.
    pub fn parse(text: &str) -> Self {
        u128::from_str_radix(text, 16).map(Self).unwrap_or_default()
    }

    /// Whether both are known, and are not the same.
    pub fn contradicts(self, other: Self) -> bool {
        self != other && ![self, other].contains(&Self::default())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// One Envoy resource, ready to serve.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    pub key: Key,
    /// The protobuf message. The same config always gives the same bytes.
    pub body: Bytes,
    /// What it names, sorted and without repeats: every cluster that it uses, and the endpoint sets, secrets,
    /// route tables and extension configs that it tells the proxy to fetch over ADS.
    pub references: Vec<Key>,
    /// Those of `references` that it takes effect without: extension configs with a default that Envoy applies
    /// at once. Sorted.
    pub optional: Vec<Key>,
    /// The clusters that a listener names outside its routes, as a TCP proxy or a filter does. Envoy loads the listener
    /// whether or not they exist.
    pub unchecked: Box<[Key]>,
    pub grpc: grpc::Routing,
    /// The sockets that a listener binds, in a form that is equal when two listeners would collide.
    pub addresses: Vec<String>,
    /// Set for a placeholder, whose content comes from another object. Its `body` is never sent.
    pub from: Option<Arc<ResourceFrom>>,
}

impl Resource {
    /// A resource with no references and no addresses.
    pub fn bare(key: Key, body: Bytes) -> Self {
        let (references, optional, unchecked, addresses) = Default::default();
        Self {
            key,
            body,
            references,
            optional,
            unchecked,
            grpc: grpc::Routing::Unknown,
            addresses,
            from: None,
        }
    }

    /// What stands in a generation for an entry of `endpointsFrom` or `secretsFrom`.
    pub fn placeholder(name: &str, from: ResourceFrom) -> Self {
        let body = serde_json::to_vec(&(name, &from)).expect("its keys are strings");
        let key = Key::new(from.resource_type(), name);
        Self { from: Some(Arc::new(from)), ..Self::bare(key, body.into()) }
    }

    pub fn works_without(&self, reference: &Key) -> bool {
        self.optional.binary_search(reference).is_ok()
    }
}
