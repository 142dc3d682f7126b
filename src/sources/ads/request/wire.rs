//! The fields of a request that the server reads. In Envoy's generated types, every name would be a copy.

use bytes::Bytes;
use envoy_types::pb::{envoy::config::core::v3::Node, google::rpc::Status};

/// Envoy repeats its node in every request, unless it is told not to. Only the first is read.
#[derive(prost::Message)]
pub(super) struct StateOfTheWorldNode {
    #[prost(message, optional, tag = "2")]
    pub(super) node: Option<Node>,
}

#[derive(prost::Message)]
pub(super) struct DeltaNode {
    #[prost(message, optional, tag = "1")]
    pub(super) node: Option<Node>,
}

/// `DiscoveryRequest`
#[derive(prost::Message)]
pub(super) struct StateOfTheWorld {
    #[prost(string, tag = "1")]
    pub(super) version_info: String,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    pub(super) resource_names: Vec<Bytes>,
    #[prost(string, tag = "4")]
    pub(super) type_url: String,
    #[prost(string, tag = "5")]
    pub(super) response_nonce: String,
    #[prost(message, optional, tag = "6")]
    pub(super) error_detail: Option<Status>,
}

/// `DeltaDiscoveryRequest`
#[derive(prost::Message)]
pub(super) struct Delta {
    #[prost(string, tag = "2")]
    pub(super) type_url: String,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    pub(super) resource_names_subscribe: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "4")]
    pub(super) resource_names_unsubscribe: Vec<Bytes>,
    #[prost(message, repeated, tag = "5")]
    pub(super) initial_resource_versions: Vec<Version>,
    #[prost(string, tag = "6")]
    pub(super) response_nonce: String,
    #[prost(message, optional, tag = "7")]
    pub(super) error_detail: Option<Status>,
}

/// An entry of `initial_resource_versions`.
#[derive(Clone, prost::Message, Hash)]
pub(super) struct Version {
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) name: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub(super) version: Bytes,
}
