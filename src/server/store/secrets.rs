//! Follows the labelled Secrets of one namespace.

use std::{pin::pin, sync::Arc};

use futures::StreamExt;
use k8s_openapi::api::core::v1 as core;
use kube::{Api, Client, ResourceExt, api::ObjectMeta, runtime::watcher};

use crate::{
    kubernetes,
    kubernetes::relist::{Change, keyed_by},
    logging::describe,
    model::{
        resource::ObjectRef,
        secret::{SERVE_LABEL, Secret},
    },
    server::shared_engine::SharedEngine,
};

/// What the engine and other replicas know this version of a Secret by.
pub fn version(metadata: &ObjectMeta) -> String {
    [&metadata.uid, &metadata.resource_version].map(|part| part.as_deref().unwrap_or_default()).join("-")
}

/// It never returns.
pub async fn run(shared: Arc<SharedEngine>, client: Client, namespace: String) {
    let config = watcher::Config::default().labels(&format!("{SERVE_LABEL}=true")).page_size(100);
    let watch = kubernetes::watch(Api::<core::Secret>::namespaced(client, &namespace), config);
    let events = kubernetes::log_failures(watch, "watching Secrets", |error| {
        let error = anyhow::Error::from(error);
        shared.update(|engine, _| engine.ads_mut().set_secrets_listed(&namespace, Err(describe(&error))));
        error
    });
    let mut changes = pin!(keyed_by(events, ResourceExt::name_any));
    while let Some(change) = changes.next().await {
        let object = |secret: &core::Secret| ObjectRef::new(&namespace, &secret.name_any());
        match change {
            Change::ListStarted => {}
            Change::Applied(secret) => {
                let (object, version) = (object(&secret), version(&secret.metadata));
                let secret = Arc::new(Secret::from(secret));
                if let Some(fault) = secret.fault() {
                    tracing::warn!(secret = object.to_string(), "not served, because it {fault}");
                }
                shared.update(|engine, now| engine.put_secret(&object, &version, secret, now));
            }
            Change::Deleted(secret) => shared.update(|engine, _| engine.delete_secret(&object(&secret))),
            Change::ListEnded(listed) => {
                shared.update(|engine, _| {
                    engine.finish_listing_secrets(&namespace, |name| listed.contains(name));
                });
            }
        }
    }
}
