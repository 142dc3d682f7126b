//! What is different about reading a Secret's rollout.

use axum::http::StatusCode;
use k8s_openapi::api::core::v1::Secret;

use super::{Api, Failure};
use crate::{
    model::{
        object::Name,
        secret::{SERVE_LABEL, is_served},
    },
    server::store::secrets,
};

/// The `reason` of a 404 for a Secret that this server may not serve.
pub(super) const NOT_SERVED: &str = "NotServed";

#[derive(Debug, thiserror::Error)]
#[error("is not served, because it lacks the label {SERVE_LABEL}=true")]
pub(super) struct NotLabelled;

impl Api {
    pub(super) fn check_secret_namespace(&self, namespace: &str) -> Result<(), Failure> {
        if self
            .shared
            .update(|engine, _| engine.ads().settings().secret_namespaces.iter().any(|it| it == namespace))
        {
            return Ok(());
        }
        let message = format!(
            "this server serves no Secrets of that namespace: it lacks --secret-namespace {namespace}"
        );
        Err(Failure(StatusCode::NOT_FOUND, NOT_SERVED, message))
    }

    /// Returns once the engine has the very version that the API server has.
    pub(super) async fn catch_up_with_secret(
        &self,
        client: &kube::Client,
        name: &Name,
    ) -> anyhow::Result<()> {
        let (api, mut changes) = (
            kube::Api::<Secret>::namespaced(client.clone(), &name.namespace),
            self.shared.changes.subscribe(),
        );
        loop {
            let stored = api.get_metadata_opt(&name.name).await?.map(|secret| secret.metadata);
            anyhow::ensure!(stored.as_ref().is_none_or(|it| is_served(it.labels.as_ref())), NotLabelled);
            let seen =
                self.shared.update(|engine, _| Some(engine.record(engine.find(name)?)?.meta.uid.clone()));
            if seen == stored.as_ref().map(secrets::version) {
                return Ok(());
            }
            changes.of(name).await;
        }
    }
}
