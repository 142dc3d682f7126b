//! Envoy's API: turns its YAML into protobuf, checks its field rules, and finds what a resource names.
//!
//! `read` makes a `message` tree out of JSON, `enforce` holds that tree to the `rules`, and `wire`
//! encodes it. `sources` finds where it fetches more config. `references`, `grpc` and `addresses` work on encoded
//! bytes, so that a resource that was just compiled and one that was stored are understood by the same code.
//! `sensitive` keeps secrets out of what is shown.

mod addresses;
mod bootstrap;
mod descriptor_set;
mod dynamic;
mod enforce;
mod grpc;
mod hints;
mod istiod;
mod message;
mod read;
mod references;
mod rules;
mod scalar;
mod schema;
mod sensitive;
mod sources;
mod strictness;
mod usual_files;
mod well_known;
mod wire;

use bytes::Bytes;
use prost_reflect::DynamicMessage;
use serde_json::Value as Json;

pub(crate) use self::hints::{BOOTSTRAP_ADVICE, is_bootstrap};
pub use self::{
    bootstrap::Bootstrap,
    schema::{BUILT_IN, LoadError, Schema},
    sources::{ConfigSource, Server, Wanted, XDS_CLUSTER},
};
use crate::model::{
    finding::Finding,
    resource::{Key, Resource, ResourceType},
};

/// Stored bytes do not decode as their resource type.
#[derive(Debug, thiserror::Error)]
#[error("cannot decode a {ty}: {source}")]
pub struct InspectError {
    ty: ResourceType,
    source: prost::DecodeError,
}

impl Schema {
    /// Rebuilds a resource from its bytes, which it neither validates nor changes.
    pub fn inspect(&self, ty: ResourceType, body: Bytes) -> Result<Resource, InspectError> {
        let message = DynamicMessage::decode(self.resource(ty), body.clone())
            .map_err(|source| InspectError { ty, source })?;
        let references::Named { references, optional, unchecked } = references::of(self, &message);
        Ok(Resource {
            key: Key::new(ty, dynamic::text(&message, name_field(ty))),
            references,
            optional,
            unchecked: if ty == ResourceType::Listener { unchecked.into() } else { Box::default() },
            grpc: grpc::routing(self, ty, &message),
            addresses: if ty == ResourceType::Listener { addresses::of(&message) } else { Vec::new() },
            body,
            from: None,
        })
    }

    /// Encodes the resource found at `path`. The bytes are fit to serve only if no finding is an error.
    pub(crate) fn encode(
        &self,
        ty: ResourceType,
        json: &Json,
        path: &str,
    ) -> (Bytes, Vec<Finding>, Vec<ConfigSource>) {
        let mut reader = read::Reader::new(self);
        let message = reader.packed(&self.resource(ty), json, path);
        let findings = reader.findings;
        let Some(message) = message else { return (Bytes::new(), findings, Vec::new()) };
        let findings = enforce::check(self, &message, path, findings);
        (wire::encode(&message).into_boxed_slice().into(), findings, sources::of(self, &message))
    }
}

/// The field that holds the name by which a proxy asks for a resource.
pub(crate) fn name_field(ty: ResourceType) -> &'static str {
    if ty == ResourceType::Endpoints { "cluster_name" } else { "name" }
}
