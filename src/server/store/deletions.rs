//! Recent deletions, kept in a Lease so that the next leader can go on following them.

pub mod format;

use std::{
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, SystemTime},
};

use governor::{Quota, RateLimiter};
use http::StatusCode;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use crate::{
    engine::deletions::StoredDeletion,
    kubernetes,
    kubernetes::MANAGER,
    logging::{Outage, describe},
    model::backoff::doubled,
    server::shared_engine::SharedEngine,
};

const LEASE: &str = "rollcall-deletions";
const ANNOTATION: &str = "rollcall.dev/deletions";
const WRITES: Quota = Quota::per_second(NonZeroU32::MIN).allow_burst(NonZeroU32::new(5).unwrap());
const FIRST_RETRY: Duration = Duration::from_millis(500);
const MAX_RETRY: Duration = Duration::from_secs(30);

/// The time that [`format`] takes.
pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// Reads them at the start of each term, and writes them whenever they change.
pub async fn keep(shared: Arc<SharedEngine>, client: Client, root_namespace: String) {
    let api = Api::namespaced(client, &root_namespace);
    let forget = || shared.update(|engine, _| engine.await_stored_deletions());
    forget();
    shared.leadership.in_each_term(|| keep_in_term(&shared, &api), forget).await;
}

async fn keep_in_term(shared: &SharedEngine, api: &Api<Lease>) {
    let reading = Outage::new("reading the stored deletions");
    let stored = loop {
        match reading.note(load(api).await) {
            Some(stored) => break stored,
            None => tokio::time::sleep(FIRST_RETRY).await,
        }
    };
    let mut written = outline(&stored);
    shared.update(|engine, now| engine.recall_deletions(stored, now));

    let (writing, writes) = (Outage::new("storing recent deletions"), RateLimiter::direct(WRITES));
    let mut failures = 0;
    loop {
        let deletions = shared.update(|engine, now| engine.stored_deletions(now));
        let wanted = outline(&deletions);
        if wanted == written {
            shared.deletions_changed.notified().await;
            continue;
        }
        if writing.note(store(api, deletions).await).is_some() {
            (written, failures) = (wanted, 0);
        } else {
            tokio::time::sleep(doubled(FIRST_RETRY, failures, MAX_RETRY)).await;
            failures += 1;
        }
        writes.until_ready().await;
    }
}

/// The part that does not change with time: each UID, and whether its deletion has finished.
fn outline(deletions: &[StoredDeletion]) -> Vec<(String, bool)> {
    let mut all: Vec<_> = deletions.iter().map(|it| (it.uid.clone(), it.finished.is_some())).collect();
    all.sort_unstable();
    all
}

async fn load(api: &Api<Lease>) -> anyhow::Result<Vec<StoredDeletion>> {
    let decoded = match kubernetes::in_time(api.get_opt(LEASE)).await {
        Ok(lease) => {
            let text = lease.as_ref().and_then(|lease| lease.annotations().get(ANNOTATION));
            text.map_or(Ok(Vec::new()), |text| format::decode(text, unix_time()))
        }
        Err(error) if kubernetes::status_code(&error) == Some(StatusCode::FORBIDDEN) => Err(error),
        Err(error) => return Err(error),
    };
    // Reading it again would not help. A wait for a deletion that is not known fails, so this is safe.
    Ok(decoded.unwrap_or_else(|error| {
        tracing::warn!(lease = LEASE, error = describe(&error), "earlier deletions are not known");
        Vec::new()
    }))
}

async fn store(api: &Api<Lease>, deletions: Vec<StoredDeletion>) -> anyhow::Result<()> {
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": LEASE, "annotations": {ANNOTATION: format::encode(deletions, unix_time())}},
    });
    kubernetes::in_time(api.patch(LEASE, &PatchParams::apply(MANAGER).force(), &Patch::Apply(lease)))
        .await
        .map(drop)
}
