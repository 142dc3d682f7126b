//! The Lease in which servers say which kinds they track, so that `wait -f` need not guess.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use http::StatusCode;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::json;

use crate::{
    kubernetes,
    kubernetes::MANAGER,
    logging::{Outage, describe},
    model::backoff,
};

const LEASE: &str = "rollcall-kinds";
/// Each kind is the prefix of an annotation of its own, so a merge patch never drops another server's.
const SUFFIX: &str = "/tracked-by";
const FIRST_RETRY: Duration = Duration::from_millis(250);
const MAX_RETRY: Duration = Duration::from_secs(8);
const CHECK_EVERY: Duration = Duration::from_mins(1);

/// The kinds that any server of a cluster has announced, each as `plural.group`.
pub struct Announced(BTreeSet<String>);

impl Announced {
    /// `None` if no server has announced anything, not even that it tracks nothing.
    pub async fn read(client: &Client) -> anyhow::Result<Option<Self>> {
        // By name, so that the right to these Leases alone is enough.
        let params = ListParams::default().fields(&format!("metadata.name={LEASE}"));
        let leases = kubernetes::in_time(Api::<Lease>::all(client.clone()).list(&params)).await?.items;
        let keys = leases.iter().flat_map(|lease| lease.annotations().keys());
        let kinds = keys.filter_map(|key| key.strip_suffix(SUFFIX)).map(str::to_owned).collect();
        Ok((!leases.is_empty()).then_some(Self(kinds)))
    }

    pub fn has(&self, plural: &str, group: &str) -> bool {
        self.0.contains(&format!("{plural}.{group}"))
    }

    pub fn has_group(&self, group: &str) -> bool {
        self.0.iter().any(|kind| kind.split_once('.').is_some_and(|(_, own)| own == group))
    }
}

/// Keeps these kinds, each as `plural.group`, in the Lease. It never returns.
pub async fn announce(client: Client, root_namespace: String, kinds: Vec<String>) {
    let api = Api::namespaced(client, &root_namespace);
    let annotations = kinds.into_iter().map(|kind| (kind + SUFFIX, MANAGER.to_owned())).collect();
    let outage = Outage::new("announcing the tracked kinds");
    let (mut failures, mut was_forbidden) = (0, false);
    // A restore of etcd may take the Lease away, and the right to write it may come later.
    loop {
        let written = write(&api, &annotations).await;
        let code = written.as_ref().err().and_then(kubernetes::status_code);
        let is_answered = if let (Some(StatusCode::FORBIDDEN), Err(error)) = (code, &written) {
            if !mem::replace(&mut was_forbidden, true) {
                tracing::info!(error = describe(error), "the tracked kinds are not announced to `wait -f`");
            }
            true
        } else {
            // A conflict only means that another replica has just created the Lease.
            code != Some(StatusCode::CONFLICT) && outage.note(written).is_some()
        };
        let pause =
            if is_answered { CHECK_EVERY } else { backoff::doubled(FIRST_RETRY, failures, MAX_RETRY) };
        failures = if is_answered { 0 } else { failures.saturating_add(1) };
        tokio::time::sleep(pause).await;
    }
}

async fn write(api: &Api<Lease>, annotations: &BTreeMap<String, String>) -> anyhow::Result<()> {
    match kubernetes::in_time(api.get_opt(LEASE)).await? {
        Some(lease) if annotations.keys().all(|key| lease.annotations().contains_key(key)) => {}
        Some(_) => {
            let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
            kubernetes::in_time(api.patch(LEASE, &PatchParams::default(), &patch)).await?;
        }
        None => {
            let metadata = ObjectMeta {
                name: Some(LEASE.to_owned()),
                labels: Some([("app.kubernetes.io/managed-by".to_owned(), MANAGER.to_owned())].into()),
                annotations: Some(annotations.clone()),
                ..ObjectMeta::default()
            };
            kubernetes::in_time(api.create(&PostParams::default(), &Lease { metadata, spec: None })).await?;
        }
    }
    Ok(())
}
