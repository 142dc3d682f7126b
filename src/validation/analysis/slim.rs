//! Services, Pods and Namespaces as a client reads them: each is cut down as it is parsed.
#![expect(private_interfaces, reason = "only `Slim` calls `Kind::reduce`")]

use std::{borrow::Cow, marker::PhantomData};

use k8s_openapi::api::core::v1::{Namespace, Pod, Service};
use kube::{Resource, api::ObjectMeta};
use serde::{Deserialize, Deserializer};

use super::{
    kubernetes::Manifest,
    object::{Id, Object, Spec},
};

/// Small enough that a page of large Pods is a few megabytes.
pub(crate) const PAGE_SIZE: u32 = 250;

pub(crate) trait Kind:
    Resource<DynamicType = ()> + Clone + std::fmt::Debug + Send + Sync + 'static
{
    fn reduce(manifest: Manifest, namespace: &str) -> Spec;
}

impl Kind for Pod {
    fn reduce(manifest: Manifest, namespace: &str) -> Spec {
        manifest.pod(namespace)
    }
}

impl Kind for Service {
    fn reduce(manifest: Manifest, _: &str) -> Spec {
        manifest.service()
    }
}

impl Kind for Namespace {
    fn reduce(manifest: Manifest, _: &str) -> Spec {
        manifest.namespace()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Slim<K> {
    /// Only what a watcher needs: the name, namespace and resource version.
    metadata: ObjectMeta,
    spec: Spec,
    kind: PhantomData<K>,
}

impl<K: Kind> Slim<K> {
    pub(crate) fn into_object(self) -> Object {
        let ObjectMeta { namespace, name, .. } = self.metadata;
        let id = Id {
            kind: K::kind(&()).into_owned(),
            namespace: namespace.unwrap_or_default(),
            name: name.unwrap_or_default(),
        };
        Object { id, spec: self.spec, header: None }
    }
}

impl<'de, K: Kind> Deserialize<'de> for Slim<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut manifest = Manifest::deserialize(deserializer)?;
        let metadata = ObjectMeta {
            name: manifest.metadata.name.take(),
            namespace: manifest.metadata.namespace.take(),
            resource_version: manifest.metadata.resource_version.take(),
            ..ObjectMeta::default()
        };
        let spec = K::reduce(manifest, metadata.namespace.as_deref().unwrap_or_default());
        Ok(Self { metadata, spec, kind: PhantomData })
    }
}

impl<K: Kind> Resource for Slim<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind((): &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group((): &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version((): &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural((): &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
