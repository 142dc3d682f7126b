//! Asks the API server whether it would accept each object, so that its own schemas and webhooks judge.

use std::collections::HashMap;

use futures::{StreamExt as _, stream};
use http::{Request, header::CONTENT_TYPE};
use kube::{Client, core::Status};
use serde_json::Value as Json;

use crate::{
    kubernetes::{MANAGER, in_time},
    logging::describe,
    model::{
        finding::{Finding, quote},
        istio_kinds::KINDS,
        object::{Kind, XDS_CONFIG},
        text,
    },
    validation::{analysis::Id, manifest::Document},
};

const AT_ONCE: usize = 8;
const MAX_MESSAGE: usize = 2000;

/// How a dry run ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DryRun {
    Accepted,
    Refused(Finding),
    /// The object was not judged, for this reason.
    Skipped(String),
}

/// Tries the last definition of each `XdsConfig` and Istio object.
pub(super) async fn all(
    client: &Client,
    documents: impl Iterator<Item = &Document>,
    namespace: &str,
) -> HashMap<Id, DryRun> {
    let known = |document: &Document| {
        let group = document.api_version.split_once('/')?.0;
        KINDS.iter().chain([&XDS_CONFIG]).find(|kind| kind.name == document.kind && kind.group == group)
    };
    let objects = documents
        .filter_map(|document| Some((Id::of(&document.value, namespace), (known(document)?, document))));
    let runs = stream::iter(objects.collect::<HashMap<_, _>>()).map(async |(id, (kind, document))| {
        let outcome = one(client, kind, &id.namespace, document).await;
        (id, outcome)
    });
    runs.buffer_unordered(AT_ONCE).collect().await
}

/// A create is tried even if the object exists. It judges the file alone, where an apply would mix in old fields.
async fn one(client: &Client, kind: &Kind, namespace: &str, document: &Document) -> DryRun {
    let version = document.api_version.split_once('/').unwrap_or_default().1;
    // Both go into the URL.
    if let Some(odd) =
        [version, namespace].iter().find(|part| !part.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'))
    {
        return DryRun::Refused(Finding::error("Refused", "", format!("{} is not a valid name", quote(odd))));
    }
    let mut object = document.value.clone();
    if let Some(metadata) = object["metadata"].as_object_mut() {
        // A file saved with `kubectl get` has these, and a new object may not.
        metadata.retain(|key, _| !["resourceVersion", "uid", "managedFields"].contains(&key.as_str()));
    }
    let url = format!(
        "/apis/{}/{version}/namespaces/{namespace}/{}?dryRun=All&fieldValidation=Strict&fieldManager={MANAGER}",
        kind.group, kind.plural,
    );
    let request = Request::post(url)
        .header(CONTENT_TYPE, "application/json")
        .body(Json::to_string(&object).into_bytes());
    let request = request.expect("each part of the URL was checked");
    let Err(error) = in_time(client.request_text(request)).await else { return DryRun::Accepted };
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => judge(status, document, namespace),
        _ => DryRun::Skipped(describe(&error)),
    }
}

fn judge(status: &Status, document: &Document, namespace: &str) -> DryRun {
    let is_denied =
        ["denied the request", "denied request"].iter().any(|words| status.message.contains(words));
    let is_about_namespace = status.details.as_ref().is_some_and(|details| details.kind == "namespaces");
    match status.code {
        code if is_denied || [400, 413, 422].contains(&code) => {
            let causes = status.details.iter().flat_map(|details| &details.causes);
            let path = causes.map(|cause| cause.field.as_str()).find(|field| field.starts_with("spec"));
            let cause = format!("the cluster refuses it: {}", text::line(&status.message, MAX_MESSAGE));
            DryRun::Refused(Finding::error("Refused", path.unwrap_or_default(), cause))
        }
        // The API server finds that the name is taken only after every check has passed.
        409 if status.reason == "AlreadyExists" => DryRun::Accepted,
        404 if is_about_namespace => DryRun::Skipped(format!("the cluster has no namespace {namespace}")),
        404 => {
            DryRun::Skipped(format!("the cluster does not serve {} {}", document.api_version, document.kind))
        }
        403 if status.message.contains("cannot create") => {
            DryRun::Skipped(format!("it takes the right to create a {} in {namespace}", document.kind))
        }
        _ => DryRun::Skipped(text::line(&status.message, 300)),
    }
}
