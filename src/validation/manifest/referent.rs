//! The manifests that `endpointsFrom` and `secretsFrom` can refer to.

use std::sync::Arc;

use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::Document;
use crate::model::{
    resource::ObjectRef,
    secret::{SERVE_LABEL, Secret},
    service::{SERVICE_LABEL, Service, Slice},
    text,
};

/// Each error continues a sentence that starts with the Service.
#[derive(Clone)]
pub enum Referent {
    Service(Result<Service, String>),
    Slice(Result<Arc<Slice>, String>),
    Secret(Arc<Secret>),
    /// A Secret without the label that lets it be served. Its data is not read.
    UnlabelledSecret,
}

impl Document {
    /// With the name that an `XdsConfig` knows it by. For a slice, that is the name of its Service.
    pub fn referent(&self, default_namespace: &str) -> Option<(ObjectRef, Referent)> {
        let named = |name| ObjectRef::new(self.namespace.as_deref().unwrap_or(default_namespace), name);
        let labels = &self.value["metadata"]["labels"];
        let referent = match (&*self.api_version, &*self.kind) {
            ("v1", "Service") => {
                let service = self.read::<core::Service>(&["spec"]).map(Service::from);
                Referent::Service(service.map_err(|cause| format!("cannot be read: {cause}")))
            }
            ("discovery.k8s.io/v1", "EndpointSlice") => {
                let slice =
                    self.read::<EndpointSlice>(&["ports", "endpoints"]).map(|slice| Arc::new(slice.into()));
                let slice =
                    slice.map_err(|cause| format!("has an EndpointSlice that cannot be read: {cause}"));
                return Some((named(labels[SERVICE_LABEL].as_str()?), Referent::Slice(slice)));
            }
            ("v1", "Secret") if self.is_served_secret() => {
                // The parser's message may quote the data.
                let unreadable =
                    "cannot be read: each value must be base64 under data, or text under stringData";
                let secret = self.read::<core::Secret>(&["data", "stringData"]);
                Referent::Secret(Arc::new(
                    secret.map_or_else(|_| Secret::unreadable(unreadable), Secret::from),
                ))
            }
            ("v1", "Secret") => Referent::UnlabelledSecret,
            _ => return None,
        };
        Some((named(&self.name), referent))
    }

    /// A label that was typed without quotes counts too.
    pub fn is_served_secret(&self) -> bool {
        let label = &self.value["metadata"]["labels"][SERVE_LABEL];
        self.api_version == "v1" && self.kind == "Secret" && (label == "true" || *label == true)
    }

    /// Reads only these fields, so that a fault elsewhere does not matter.
    fn read<T: DeserializeOwned>(&self, fields: &[&str]) -> Result<T, String> {
        let wanted: Json = fields.iter().map(|field| (*field, self.value[field].clone())).collect();
        serde_path_to_error::deserialize(wanted).map_err(|error| text::line(&error.to_string(), 300))
    }
}
