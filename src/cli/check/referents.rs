//! Judges `endpointsFrom` and `secretsFrom` by the Services and Secrets among the files, or in a cluster.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1 as core;
use kube::{Api, Client};

use super::review::{Placed, Setting};
use crate::{
    kubernetes,
    model::{
        finding::Finding,
        resource::{ObjectRef, Resource, ResourceFrom, ResourceType},
        secret::{SERVE_LABEL, is_served},
    },
    validation::{
        manifest::{Document, Referent},
        xdsconfig,
    },
};

const PARALLEL_REQUESTS: usize = 8;

/// What is known of each Service and Secret, by the type that it is served as. `None` if it does not exist.
pub(super) type Known = BTreeMap<(ResourceType, ObjectRef), Option<Referent>>;

/// Reads what the objects refer to. What this user may not read is left out, and so is a Secret's data.
pub(super) async fn read(
    client: &Client,
    documents: impl Iterator<Item = &Document>,
    namespace: &str,
) -> Known {
    let mut wanted = BTreeSet::new();
    for document in documents.filter(|document| document.is_xdsconfig()) {
        let namespace = document.namespace.as_deref().unwrap_or(namespace);
        let placeholders = xdsconfig::placeholders(&document.value["spec"]);
        wanted.extend(
            placeholders.iter().filter_map(|it| Some((it.key.ty, it.from.as_ref()?.object_in(namespace)))),
        );
    }
    let read = async |(ty, object): (ResourceType, ObjectRef)| {
        let found = if ty == ResourceType::Secret {
            let api = Api::<core::Secret>::namespaced(client.clone(), &object.namespace);
            match kubernetes::in_time(api.get_metadata_opt(&object.name)).await.ok()? {
                Some(secret) if is_served(secret.metadata.labels.as_ref()) => return None,
                secret => secret.map(|_| Referent::UnlabelledSecret),
            }
        } else {
            let api = Api::<core::Service>::namespaced(client.clone(), &object.namespace);
            kubernetes::in_time(api.get_opt(&object.name))
                .await
                .ok()?
                .map(|it| Referent::Service(Ok(it.into())))
        };
        Some(((ty, object), found))
    };
    stream::iter(wanted).map(read).buffered(PARALLEL_REQUESTS).filter_map(std::future::ready).collect().await
}

/// Lays the files' Services and Secrets over the cluster's.
pub(super) fn add_files(known: &mut Known, documents: &[Placed], namespace: &str) {
    for (object, referent) in documents.iter().filter_map(|placed| placed.document.referent(namespace)) {
        let ty = match referent {
            Referent::Service(_) => ResourceType::Endpoints,
            Referent::Secret(_) | Referent::UnlabelledSecret => ResourceType::Secret,
            Referent::Slice(_) => continue,
        };
        known.insert((ty, object), Some(referent));
    }
}

/// Says nothing of a Service or a Secret that is neither among the files nor known to be missing.
pub(super) fn review(
    resources: &[Resource],
    namespace: &str,
    known: &Known,
    setting: Setting,
) -> Vec<Finding> {
    let judge = |(index, resource): (usize, &Resource)| {
        let from = resource.from.as_deref()?;
        let (object, at) = (from.object_in(namespace), xdsconfig::path_of(resources, index));
        let is_secret = resource.key.ty == ResourceType::Secret;
        if is_secret && namespace == setting.root_namespace {
            let cause = "objects of the root namespace reach every proxy, so its Secrets are never served";
            return Some(Finding::error("RootSecret", at, cause));
        }
        let (code, why) = match (known.get(&(resource.key.ty, object.clone()))?, from) {
            (None, _) => ("MissingReference", "does not exist".to_owned()),
            (Some(Referent::Service(service)), ResourceFrom::Service { port, .. }) => (
                "UnusableService",
                service.as_ref().map_err(String::clone).and_then(|it| it.port_name(port.as_ref())).err()?,
            ),
            (Some(Referent::Secret(secret)), ResourceFrom::Secret { key, .. }) => {
                ("UnusableSecret", secret.fault().or_else(|| secret.encode("", key.as_deref()).err())?)
            }
            _ => ("UnusableSecret", format!("lacks the label {SERVE_LABEL}=true")),
        };
        let kind = if is_secret { "Secret" } else { "Service" };
        Some(Finding::warning(code, at, format!("{kind} {object} {why}")))
    };
    resources.iter().enumerate().filter_map(judge).collect()
}
