//! Waiting for the servers to stop, as their Leases show it.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context as _, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, ResourceExt, api::ListParams};

use crate::{
    cli, cli::retry::Retry, kubernetes, replication::election::LEASE_DURATION,
    server::replica::leases::LABEL, sources::ads,
};

const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[group(id = "servers")]
pub(super) struct Args {
    /// First wait up to this long until no replica renews its Lease, and change nothing if one still does
    #[arg(long, value_parser = cli::duration, value_name = "DURATION")]
    wait_for_servers: Option<Duration>,
    /// Where the replicas keep their Leases
    #[arg(long, default_value_t = ads::Settings::default().root_namespace, value_name = "NS", requires = "wait_for_servers")]
    root_namespace: String,
}

impl Args {
    pub(super) async fn wait(&self, client: &Client, retry: Retry) -> anyhow::Result<()> {
        let Some(timeout) = self.wait_for_servers else { return Ok(()) };
        let api: Api<Lease> = Api::namespaced(client.clone(), &self.root_namespace);
        let (deadline, mut renewals) = (Instant::now() + timeout, Renewals::default());
        let params = ListParams::default().labels(LABEL);
        loop {
            let leases = retry
                .run(|| kubernetes::in_time(api.list(&params)))
                .await
                .with_context(|| format!("cannot list the Leases of {}", self.root_namespace))?;
            let held = renewals.held(&leases.items, Instant::now());
            if held.is_empty() {
                return Ok(());
            }
            ensure!(
                Instant::now() < deadline,
                "nothing was cleaned, since a server may still be running: these Leases have not lapsed: {}",
                held.join(", ")
            );
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

/// Each Lease's version, and when it was first seen. A Lease's own times are of another machine's clock.
#[derive(Default)]
struct Renewals(BTreeMap<String, (Option<String>, Instant)>);

impl Renewals {
    /// The Leases that have a holder, and have not yet been seen to go a whole duration without a renewal.
    fn held(&mut self, leases: &[Lease], now: Instant) -> Vec<String> {
        let is_held = |lease: &&Lease| {
            let seen = self.0.entry(lease.name_any()).or_insert((None, now));
            if seen.0 != lease.metadata.resource_version {
                *seen = (lease.resource_version(), now);
            }
            let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref());
            holder.is_some_and(|holder| !holder.is_empty()) && now - seen.1 < LEASE_DURATION
        };
        leases.iter().filter(is_held).map(ResourceExt::name_any).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lease(name: &str, holder: Option<&str>, version: &str) -> Lease {
        let spec = json!({"holderIdentity": holder, "renewTime": "2001-01-01T00:00:00.000000Z"});
        serde_json::from_value(json!({"metadata": {"name": name, "resourceVersion": version}, "spec": spec}))
            .unwrap()
    }

    #[test]
    fn a_lease_is_held_until_it_is_released_or_seen_to_lapse_whatever_its_own_clock_says() {
        let (mut renewals, start) = (Renewals::default(), Instant::now());
        let mut held_at = |seconds, version| {
            let leases = [
                lease("released", None, "1"),
                lease("dead", Some("a"), "1"),
                lease("live", Some("b"), version),
            ];
            renewals.held(&leases, start + Duration::from_secs(seconds))
        };
        assert_eq!(held_at(0, "1"), ["dead", "live"]);
        assert_eq!(held_at(14, "2"), ["dead", "live"]);
        assert_eq!(held_at(28, "2"), ["live"]);
        assert!(held_at(29, "2").is_empty());
    }
}
