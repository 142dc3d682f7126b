//! An object whose spec is left as text. Most events change only the status, and parsed
//! JSON takes twenty times the memory.

use std::{borrow::Cow, collections::BTreeMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    Resource,
    api::{ApiResource, DynamicObject, ObjectMeta},
    core::DynamicResourceScope,
};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, value::RawValue};

use crate::model::{
    object::{Kind, Meta},
    resource::Digest,
};

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Unparsed {
    #[serde(deserialize_with = "slim_metadata")]
    pub(crate) metadata: ObjectMeta,
    spec: Option<Box<RawValue>>,
    #[serde(default)]
    status: Value,
}

/// Passes over what rollcall has no use for, of which `managedFields` is most.
pub(crate) fn slim_metadata<'de, D: Deserializer<'de>>(json: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Slim {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        generation: Option<i64>,
        resource_version: Option<String>,
        creation_timestamp: Option<Time>,
        annotations: Option<BTreeMap<String, String>>,
    }

    let Slim { name, namespace, uid, generation, resource_version, creation_timestamp, annotations } =
        Slim::deserialize(json)?;
    Ok(ObjectMeta {
        annotations,
        creation_timestamp,
        generation,
        name,
        namespace,
        resource_version,
        uid,
        ..ObjectMeta::default()
    })
}

impl Unparsed {
    pub(crate) fn uid(&self) -> String {
        self.metadata.uid.clone().unwrap_or_default()
    }

    pub(crate) fn spec_size(&self) -> usize {
        self.spec.as_ref().map_or(0, |spec| spec.get().len())
    }

    /// The `Meta` has no `spec_digest`, which takes parsing the spec.
    pub(crate) fn split(self, kind: &'static Kind) -> (Meta, impl FnOnce() -> serde_json::Result<Value>) {
        let Self { metadata, spec, status } = self;
        let rest = DynamicObject { types: None, metadata, data: [("status", status)].into_iter().collect() };
        let parse = move || serde_json::from_str(spec.as_ref().map_or("null", |spec| spec.get()));
        (Meta { spec_digest: Digest::default(), ..Meta::of(kind, &rest) }, parse)
    }
}

impl Resource for Unparsed {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
