//! What the relay notes of a delta request and of a delta response. It reads no resource but the beacon's endpoints.

use ahash::RandomState;
use envoy_types::pb::{
    envoy::config::endpoint::v3::ClusterLoadAssignment,
    google::protobuf::{Value, value::Kind},
};
use prost::Message as _;

use super::scan::{Take, Unreadable, Visitor};
use crate::model::{beacon::BEACON, gateway_kinds::BEACON_ANNOTATION, text};

/// No snapshot has this type, and go-control-plane answers a wildcard request with no nonce even if it has nothing.
pub const PROBE_TYPE: &str = "type.googleapis.com/rollcall.relay.v1.Probe";
/// In one message, and in all that a stream keeps.
pub(super) const MAX_NAMES: usize = 200_000;
/// The beacon's endpoints take a tenth of this.
const MAX_BEACON: usize = 4 << 10;
const MAX_TEXT: usize = 1024;
const MAX_ID: usize = 512;

/// A hash of a resource's name, which takes a tenth of the name's memory.
pub type NameHash = u64;

fn hash(name: &[u8]) -> NameHash {
    const HASHER: RandomState = RandomState::with_seeds(1, 2, 3, 4);
    HASHER.hash_one(name)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Type {
    Clusters,
    Endpoints,
    Listeners,
    Routes,
    Secrets,
    Extensions,
    Probe,
    #[default]
    Other,
}

impl Type {
    fn of(url: &[u8]) -> Self {
        match url.rsplit(|byte| *byte == b'.').next().unwrap_or_default() {
            _ if url == PROBE_TYPE.as_bytes() => Self::Probe,
            b"Cluster" => Self::Clusters,
            b"ClusterLoadAssignment" => Self::Endpoints,
            b"Listener" => Self::Listeners,
            b"RouteConfiguration" => Self::Routes,
            b"Secret" => Self::Secrets,
            b"TypedExtensionConfig" => Self::Extensions,
            _ => Self::Other,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Clusters => "clusters",
            Self::Endpoints => "endpoints",
            Self::Listeners => "listeners",
            Self::Routes => "routes",
            Self::Secrets => "secrets",
            Self::Extensions => "extensions",
            Self::Probe | Self::Other => "other resources",
        }
    }
}

fn push(names: &mut Vec<NameHash>, name: &[u8]) -> Result<(), Unreadable> {
    names.push(hash(name));
    if names.len() > MAX_NAMES { Err(Unreadable::TooMany(MAX_NAMES)) } else { Ok(()) }
}

fn id(bytes: &[u8]) -> String {
    text::line(&String::from_utf8_lossy(bytes), MAX_ID)
}

/// A `DeltaDiscoveryRequest`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub node: String,
    pub cluster: String,
    pub ty: Type,
    pub subscribed: Vec<NameHash>,
    pub unsubscribed: Vec<NameHash>,
    /// The names in `initial_resource_versions`.
    pub held: Vec<NameHash>,
    /// A hash too, or `None` if it answers nothing.
    pub nonce: Option<u64>,
    pub error: Option<String>,
}

impl Visitor for Request {
    fn take(&mut self, path: &[u64], _: usize) -> Take {
        match path {
            [1 | 5] => Take::Fields,
            [7] => {
                self.error.get_or_insert_default();
                Take::Fields
            }
            [1, 1 | 2] | [2..=4 | 6] | [5, 1] | [7, 2] => Take::Bytes,
            _ => Take::Skip,
        }
    }

    fn bytes(&mut self, path: &[u64], bytes: &[u8]) -> Result<(), Unreadable> {
        match path {
            [1, 1] => self.node = id(bytes),
            [1, 2] => self.cluster = id(bytes),
            [2] => self.ty = Type::of(bytes),
            [3] => push(&mut self.subscribed, bytes)?,
            [4] => push(&mut self.unsubscribed, bytes)?,
            [5, 1] => push(&mut self.held, bytes)?,
            [6] => self.nonce = Some(hash(bytes)),
            _ => self.error = Some(text::nack(&String::from_utf8_lossy(bytes), MAX_TEXT)),
        }
        Ok(())
    }
}

/// A `DeltaDiscoveryResponse`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Response {
    pub ty: Type,
    pub nonce: u64,
    /// Of the resources that it has, and of those that it removes.
    pub names: Vec<NameHash>,
    /// The number on each beacon's Service, with the Service's namespace.
    pub beacons: Vec<(String, u64)>,
    resource: Resource,
}

/// The resource that is going by. Its name comes after its body.
#[derive(Debug, Default, PartialEq, Eq)]
struct Resource {
    ty: Type,
    may_be_beacon: bool,
    endpoints: Vec<u8>,
}

impl Visitor for Response {
    fn take(&mut self, path: &[u64], length: usize) -> Take {
        match path {
            [2] | [2, 2] => Take::Fields,
            [2, 2, 2] if self.resource.ty == Type::Endpoints && length <= MAX_BEACON => Take::Bytes,
            [2, 3] | [2, 2, 1] | [4..=6] => Take::Bytes,
            _ => Take::Skip,
        }
    }

    fn bytes(&mut self, path: &[u64], bytes: &[u8]) -> Result<(), Unreadable> {
        match path {
            [2, 2, 1] => self.resource.ty = Type::of(bytes),
            [2, 2, 2] => bytes.clone_into(&mut self.resource.endpoints),
            [2, 3] => {
                self.resource.may_be_beacon = str::from_utf8(bytes).is_ok_and(|name| name.contains(BEACON));
                push(&mut self.names, bytes)?;
            }
            [4] => self.ty = Type::of(bytes),
            [5] => self.nonce = hash(bytes),
            _ => push(&mut self.names, bytes)?,
        }
        Ok(())
    }

    fn leave(&mut self, path: &[u64]) {
        if path == [2] {
            let Resource { ty, may_be_beacon, endpoints } = &mut self.resource;
            self.beacons.extend(may_be_beacon.then(|| read_beacon(endpoints)).flatten());
            (*ty, *may_be_beacon) = (Type::Other, false);
            endpoints.clear();
        }
    }
}

/// Envoy Gateway puts the Service that endpoints came from into their metadata, with some of its annotations.
fn read_beacon(endpoints: &[u8]) -> Option<(String, u64)> {
    fn field<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
        if let Kind::StructValue(fields) = value.kind.as_ref()? { fields.fields.get(name) } else { None }
    }
    fn text<'a>(value: &'a Value, name: &str) -> Option<&'a str> {
        if let Kind::StringValue(text) = field(value, name)?.kind.as_ref()? { Some(text) } else { None }
    }
    let assignment = ClusterLoadAssignment::decode(endpoints).ok()?;
    let metadata = assignment.endpoints.first()?.metadata.as_ref()?.filter_metadata.get("envoy-gateway")?;
    let Kind::ListValue(origins) = metadata.fields.get("resources")?.kind.as_ref()? else { return None };
    let origin = origins.values.first()?;
    // Anybody who may attach a route could put the annotation on a Service of their own.
    let is_ours = text(origin, "kind")? == "Service" && text(origin, "name")? == BEACON;
    let number = parse_number(text(field(origin, "annotations")?, BEACON_ANNOTATION)?).filter(|_| is_ours)?;
    Some((text(origin, "namespace")?.to_owned(), number))
}

/// The number in a beacon's annotation. It is small enough that adding to it cannot overflow.
pub fn parse_number(annotation: &str) -> Option<u64> {
    annotation.parse().ok().filter(|number| *number < 1 << 62)
}
