//! Reads from a cluster, once, everything that analysis looks at.

use std::fmt::Debug;

use anyhow::Context as _;
use futures::TryStreamExt;
use http::StatusCode;
use k8s_openapi::api::core::v1::{Namespace, Pod, Service};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, ListParams},
};
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};

use crate::{
    kubernetes::{list, status_code},
    model::istio_kinds,
    validation::analysis::{
        Object,
        slim::{Kind, PAGE_SIZE, Slim},
    },
};

/// The kinds of Istio's whose objects can give another object a finding, or take one away.
const ISTIO_KINDS: [&str; 8] = [
    "VirtualService",
    "DestinationRule",
    "Gateway",
    "ServiceEntry",
    "WorkloadEntry",
    "Sidecar",
    "Telemetry",
    "AuthorizationPolicy",
];

pub(crate) async fn objects(client: &Client) -> anyhow::Result<Vec<Object>> {
    let mut objects = built_in::<Namespace>(client).await?;
    objects.extend(built_in::<Service>(client).await?);
    objects.extend(built_in::<Pod>(client).await?);
    for kind in ISTIO_KINDS {
        let resource = istio_kinds::named(kind).api_resource();
        objects.extend(custom(client, &resource, |json| Object::istio(&json, "default")).await?);
    }
    Ok(objects)
}

async fn built_in<K: Kind>(client: &Client) -> anyhow::Result<Vec<Object>> {
    pages(Api::<Slim<K>>::all(client.clone()), &K::plural(&()), Slim::into_object).await
}

/// What `reduce` makes of each object of a custom kind. There are none if its CRD is not installed.
pub(crate) async fn custom<T>(
    client: &Client,
    resource: &ApiResource,
    reduce: impl Fn(Json) -> T,
) -> anyhow::Result<Vec<T>> {
    let whole = |object: DynamicObject| {
        reduce(json!({"kind": resource.kind, "metadata": object.metadata, "spec": object.data["spec"]}))
    };
    match pages(Api::all_with(client.clone(), resource), &resource.plural, whole).await {
        Err(error) if status_code(&error) == Some(StatusCode::NOT_FOUND) => Ok(Vec::new()),
        listed => listed,
    }
}

async fn pages<K, T>(api: Api<K>, plural: &str, reduce: impl Fn(K) -> T) -> anyhow::Result<Vec<T>>
where
    K: Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let listed = list(api, ListParams::default().limit(PAGE_SIZE)).map_ok(reduce).try_collect().await;
    listed.with_context(|| format!("cannot list {plural} in all namespaces"))
}
