//! Stores a last good generation that only a follower has.
//!
//! A leader whose watch is down during a good edit and a bad one never sees the good one.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use kube::api::ListParams;

use super::Client;
use crate::{
    engine::LastGoodUpdate, kubernetes, logging::Outage, model::object::XDS_CONFIG,
    server::shared_engine::SharedEngine,
};

/// The leader has at least this long to show that it has the generation.
const INTERVAL: Duration = Duration::from_secs(1);

/// It never returns.
pub async fn run(shared: Arc<SharedEngine>, cluster: kube::Client, client: Client) {
    let outage = Outage::new("storing generations that the leader has missed");
    let mut uids = BTreeSet::new();
    loop {
        uids.extend(shared.update(|engine, _| engine.take_fallbacks()));
        tokio::time::sleep(INTERVAL).await;
        for uid in std::mem::take(&mut uids) {
            if let Some(last_good) = shared.update(|engine, _| engine.fallback_to_store(&uid))
                && outage.note(store(&cluster, &client, &uid, &last_good).await).is_none()
            {
                uids.insert(uid);
            }
        }
    }
}

/// A follower's watch may lag too, and the leader would not delete what is stored for an object that it has finished with.
async fn store(
    cluster: &kube::Client,
    client: &Client,
    uid: &str,
    last_good: &LastGoodUpdate,
) -> anyhow::Result<()> {
    let configs = kubernetes::api(cluster, &XDS_CONFIG, Some(&last_good.name.namespace));
    let by_name = ListParams::default().fields(&format!("metadata.name={}", last_good.name.name));
    let listed = kubernetes::in_time(configs.list_metadata(&by_name)).await?;
    if listed.iter().any(|object| object.metadata.uid.as_deref() == Some(uid)) {
        client.add(uid, last_good).await?;
    }
    Ok(())
}
