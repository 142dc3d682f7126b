//! An object whose spec is left as text, or skipped. Most events change only the status, and parsed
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

use crate::object::{Kind, Meta};

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Unparsed<Spec = Box<RawValue>> {
    #[serde(deserialize_with = "slim_metadata")]
    pub(crate) metadata: ObjectMeta,
    spec: Option<Spec>,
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
    pub(crate) fn spec_size(&self) -> usize {
        self.spec.as_ref().map_or(0, |spec| spec.get().len())
    }
}

impl<Spec> Unparsed<Spec> {
    pub(crate) fn split(self, kind: &'static Kind) -> (Meta, Option<Spec>) {
        let Self { metadata, spec, status } = self;
        let rest = DynamicObject { types: None, metadata, data: [("status", status)].into_iter().collect() };
        (Meta::of(kind, &rest), spec)
    }
}

impl<Spec> Resource for Unparsed<Spec> {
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
