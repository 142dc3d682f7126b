//! How many proxies there are, kept in a Lease so that the next start knows how many to wait for.

use std::{num::NonZeroU32, time::Duration};

use governor::{Quota, RateLimiter};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::servers::OtherServers;
use crate::{kubernetes, kubernetes::MANAGER, logging::Outage, server::shared_engine::SharedEngine};

const LEASE: &str = "rollcall-census";
const ANNOTATION: &str = "rollcall.dev/proxies";
/// Proxies connect in bursts, and the count is written once for all that come within this time.
const GATHER: Duration = Duration::from_millis(250);
const WRITES: Quota = Quota::per_minute(NonZeroU32::new(4).unwrap()).allow_burst(NonZeroU32::new(5).unwrap());

#[derive(Clone)]
pub struct Census(Api<Lease>);

impl Census {
    pub fn new(client: Client, root_namespace: &str) -> Self {
        Self(Api::namespaced(client, root_namespace))
    }

    /// Zero on a fresh install.
    pub async fn load(&self) -> anyhow::Result<u64> {
        let lease = kubernetes::in_time(self.0.get_opt(LEASE)).await?;
        Ok(lease.and_then(|lease| lease.annotations().get(ANNOTATION)?.parse().ok()).unwrap_or(0))
    }

    /// Follows the ledger until `stop`, and then writes the last count.
    pub async fn keep(
        &self,
        shared: &SharedEngine,
        mut stored: u64,
        mut other_servers: watch::Receiver<OtherServers>,
        stop: &CancellationToken,
    ) {
        let writes = RateLimiter::direct(WRITES);
        let outage = Outage::new("storing the number of proxies");
        let (mut is_stale, mut relistings) = (false, shared.update(|engine, _| engine.relistings()));
        let mut is_stored = false;
        loop {
            let changed = async {
                if is_stored {
                    tokio::select! {
                        () = shared.census_changed.notified() => {}
                        Ok(()) = other_servers.changed() => {}
                    }
                }
                tokio::time::sleep(GATHER).await;
            };
            let stopping = stop.run_until_cancelled(changed).await.is_none();
            let floor = other_servers.borrow_and_update().census_floor;
            let before = std::mem::replace(&mut relistings, shared.update(|engine, _| engine.relistings()));
            // Another server writes it too, and a restore of etcd sets it back.
            is_stale |= floor.is_some() || relistings != before;
            if is_stale && floor.is_none() && !stopping && writes.check().is_ok() {
                (stored, is_stale) =
                    outage.note(self.load().await).map_or((stored, true), |read| (read, false));
            }
            let count = shared.update(|engine, _| engine.census(stored)).max(floor.unwrap_or(0));
            if count != stored && (stopping || writes.check().is_ok()) {
                let lease = json!({
                    "apiVersion": "coordination.k8s.io/v1",
                    "kind": "Lease",
                    "metadata": {"name": LEASE, "annotations": {ANNOTATION: count.to_string()}},
                });
                let written = kubernetes::in_time(self.0.patch(
                    LEASE,
                    &PatchParams::apply(MANAGER).force(),
                    &Patch::Apply(lease),
                ))
                .await;
                stored = outage.note(written).map_or(stored, |_| count);
            }
            is_stored = count == stored && (!is_stale || floor.is_some());
            if stopping {
                return;
            }
        }
    }
}
