//! How many proxies there are, kept in a Lease so that the next start knows how many to wait for.

use std::{num::NonZeroU32, time::Duration};

use governor::{Quota, RateLimiter};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::{
    cluster::{self, MANAGER},
    hub::Hub,
    logging::Outage,
};

const LEASE: &str = "rollcall-census";
const ANNOTATION: &str = "rollcall.dev/proxies";
const LOOK_EVERY: Duration = Duration::from_millis(250);
const WRITES: Quota = Quota::per_minute(NonZeroU32::new(4).unwrap()).allow_burst(NonZeroU32::new(5).unwrap());

pub struct Census(Api<Lease>);

impl Census {
    pub fn new(client: Client, root_namespace: &str) -> Self {
        Self(Api::namespaced(client, root_namespace))
    }

    /// Zero on a fresh install.
    pub async fn load(&self) -> anyhow::Result<u64> {
        let lease = cluster::in_time(self.0.get_opt(LEASE)).await?;
        Ok(lease.and_then(|lease| lease.annotations().get(ANNOTATION)?.parse().ok()).unwrap_or(0))
    }

    /// Follows the ledger until `stop`, and then writes the last count.
    pub async fn keep(&self, hub: &Hub, mut stored: u64, stop: &CancellationToken) {
        let writes = RateLimiter::direct(WRITES);
        let outage = Outage::new("storing the number of proxies");
        loop {
            let stopping = stop.run_until_cancelled(tokio::time::sleep(LOOK_EVERY)).await.is_none();
            let count = hub.update(|engine, _| engine.census(stored));
            if count != stored && (stopping || writes.check().is_ok()) {
                let lease = json!({
                    "apiVersion": "coordination.k8s.io/v1",
                    "kind": "Lease",
                    "metadata": {"name": LEASE, "annotations": {ANNOTATION: count.to_string()}},
                });
                let written = cluster::in_time(self.0.patch(
                    LEASE,
                    &PatchParams::apply(MANAGER).force(),
                    &Patch::Apply(lease),
                ))
                .await;
                stored = outage.note(written).map_or(stored, |_| count);
            }
            if stopping {
                return;
            }
        }
    }
}
