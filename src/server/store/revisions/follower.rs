//! Stores a last good generation that only a follower has.
//!
//! A leader whose watch is down during a good edit and a bad one never sees the good one.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::Client;
use crate::{logging::Outage, server::shared_engine::SharedEngine};

/// The leader has at least this long to show that it has the generation.
const INTERVAL: Duration = Duration::from_secs(1);

/// It never returns.
pub async fn run(shared: Arc<SharedEngine>, client: Client) {
    let outage = Outage::new("storing generations that the leader has missed");
    let mut uids = BTreeSet::new();
    loop {
        uids.extend(shared.update(|engine, _| engine.take_fallbacks()));
        tokio::time::sleep(INTERVAL).await;
        for uid in std::mem::take(&mut uids) {
            if let Some(last_good) = shared.update(|engine, _| engine.fallback_to_store(&uid))
                && outage.note(client.add(&uid, &last_good).await).is_none()
            {
                uids.insert(uid);
            }
        }
    }
}
