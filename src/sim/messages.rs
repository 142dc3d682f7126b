//! Requests and responses from the proxy's side, in one shape for both protocols.

use std::collections::HashMap;

use bytes::Bytes;
use envoy_types::pb::{
    envoy::{
        config::core::v3::Node,
        service::discovery::v3::{
            DeltaDiscoveryRequest, DeltaDiscoveryResponse, DiscoveryRequest, DiscoveryResponse,
        },
    },
    google::{
        protobuf::{Struct, Value, value::Kind},
        rpc,
    },
};
use prost::Message as _;

use crate::model::resource::{Protocol, ResourceType};

/// The node of an Envoy.
pub fn node(namespace: &str, id: &str, labels: &[(&str, &str)]) -> Node {
    let text = |text: &str| Value { kind: Some(Kind::StringValue(text.to_owned())) };
    let labels =
        Struct { fields: labels.iter().map(|(key, value)| ((*key).to_owned(), text(value))).collect() };
    let fields = [
        ("NAMESPACE".to_owned(), text(namespace)),
        ("LABELS".to_owned(), Value { kind: Some(Kind::StructValue(labels)) }),
    ];
    Node {
        id: id.to_owned(),
        user_agent_name: "envoy".to_owned(),
        metadata: Some(Struct { fields: fields.into() }),
        ..Node::default()
    }
}

/// A request. Each protocol takes the fields that it has.
#[derive(Clone, Debug)]
pub struct Ask {
    pub ty: ResourceType,
    pub node: Option<Node>,
    pub nonce: String,
    pub error: Option<String>,
    pub version: String,
    pub names: Vec<String>,
    pub subscribe: Vec<String>,
    pub unsubscribe: Vec<String>,
    pub declared: HashMap<String, String>,
}

impl Ask {
    pub fn new(ty: ResourceType) -> Self {
        let (nonce, version, names, subscribe, unsubscribe, declared) = Default::default();
        Self { ty, node: None, nonce, error: None, version, names, subscribe, unsubscribe, declared }
    }

    pub fn encode(self, protocol: Protocol) -> Bytes {
        match protocol {
            Protocol::StateOfTheWorld => DiscoveryRequest::from(self).encode_to_vec().into(),
            Protocol::Delta => DeltaDiscoveryRequest::from(self).encode_to_vec().into(),
        }
    }
}

fn error_detail(error: Option<String>) -> Option<rpc::Status> {
    error.map(|message| rpc::Status { code: tonic::Code::Internal.into(), message, details: Vec::new() })
}

impl From<Ask> for DiscoveryRequest {
    fn from(ask: Ask) -> Self {
        Self {
            type_url: ask.ty.url().to_owned(),
            node: ask.node,
            response_nonce: ask.nonce,
            error_detail: error_detail(ask.error),
            version_info: ask.version,
            resource_names: ask.names,
            ..Self::default()
        }
    }
}

impl From<Ask> for DeltaDiscoveryRequest {
    fn from(ask: Ask) -> Self {
        Self {
            type_url: ask.ty.url().to_owned(),
            node: ask.node,
            response_nonce: ask.nonce,
            error_detail: error_detail(ask.error),
            resource_names_subscribe: ask.subscribe,
            resource_names_unsubscribe: ask.unsubscribe,
            initial_resource_versions: ask.declared,
            ..Self::default()
        }
    }
}

/// A response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Update {
    pub ty: ResourceType,
    pub version: String,
    pub nonce: String,
    /// The resources, each with its own version. The versions are empty in state-of-the-world.
    pub resources: Vec<(String, Bytes)>,
    pub removed: Vec<String>,
}

/// The error is a type URL that we do not know.
impl TryFrom<DiscoveryResponse> for Update {
    type Error = String;

    fn try_from(response: DiscoveryResponse) -> Result<Self, String> {
        Ok(Self {
            ty: ResourceType::from_url(&response.type_url).ok_or(response.type_url)?,
            version: response.version_info,
            nonce: response.nonce,
            resources: response.resources.into_iter().map(|any| (String::new(), any.value.into())).collect(),
            removed: Vec::new(),
        })
    }
}

impl TryFrom<DeltaDiscoveryResponse> for Update {
    type Error = String;

    fn try_from(response: DeltaDiscoveryResponse) -> Result<Self, String> {
        Ok(Self {
            ty: ResourceType::from_url(&response.type_url).ok_or(response.type_url)?,
            version: response.system_version_info,
            nonce: response.nonce,
            resources: response
                .resources
                .into_iter()
                .map(|r| (r.version, r.resource.unwrap_or_default().value.into()))
                .collect(),
            removed: response.removed_resources,
        })
    }
}
