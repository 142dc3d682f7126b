//! Watches the Pods that have not finished. Each is cut down as it is parsed.

use std::{borrow::Cow, collections::BTreeMap};

use futures::Stream;
use k8s_openapi::{NamespaceResourceScope, api::core::v1};
use kube::{Api, Client, Resource, api::ObjectMeta, runtime::watcher};
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    kubernetes::{
        self,
        relist::{Change, keyed_by},
    },
    sources::istio::observer::Pod,
};

/// Small enough that a page of large Pods is a few megabytes.
const PAGE_SIZE: u32 = 250;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    metadata: Metadata,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    namespace: Option<String>,
    resource_version: Option<String>,
    labels: BTreeMap<String, String>,
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "sidecar.istio.io/status")]
    injected: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Manifest")]
pub(super) struct SlimPod {
    /// Only what a watch needs: the name, the namespace and the resource version.
    metadata: ObjectMeta,
    pub(super) pod: Pod,
}

impl From<Manifest> for SlimPod {
    fn from(Manifest { metadata, status }: Manifest) -> Self {
        let Metadata { name, namespace, resource_version, labels, annotations } = metadata;
        let pod = Pod {
            has_proxy: annotations.injected.is_some()
                || labels.contains_key("gateway.istio.io/managed")
                || labels.get("app").is_some_and(|app| app == "ztunnel"),
            is_running: status.phase == "Running",
            labels: labels.iter().map(|(key, value)| (&**key, &**value)).collect(),
        };
        Self { metadata: ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() }, pod }
    }
}

impl SlimPod {
    /// `namespace/name`, as its proxy is called.
    pub(super) fn name(&self) -> String {
        [&self.metadata.namespace, &self.metadata.name]
            .map(|part| part.as_deref().unwrap_or_default())
            .join("/")
    }
}

impl Resource for SlimPod {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        v1::Pod::kind(&())
    }

    fn group((): &()) -> Cow<'_, str> {
        v1::Pod::group(&())
    }

    fn version((): &()) -> Cow<'_, str> {
        v1::Pod::version(&())
    }

    fn plural((): &()) -> Cow<'_, str> {
        v1::Pod::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

pub(super) fn follow(client: Client) -> impl Stream<Item = Change<SlimPod, String>> + Send {
    let config = watcher::Config::default().fields(kubernetes::UNFINISHED_PODS).page_size(PAGE_SIZE);
    let watch = kubernetes::watch(Api::<SlimPod>::all(client), config);
    keyed_by(
        kubernetes::log_failures(watch, "watching the Pods of Istio's proxies", anyhow::Error::from),
        SlimPod::name,
    )
}
