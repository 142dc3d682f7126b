//! Checks the watch of `XdsConfig` objects against a fresh list, and reads the stored generations that it has missed,
//! whenever a stream waits for that.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use http::StatusCode;
use kube::{
    Client,
    api::{ListParams, ObjectMeta},
};

use super::revisions;
use crate::{
    kubernetes, logging::Outage, model::object::XDS_CONFIG, server::shared_engine::SharedEngine,
    validation::envoy::Schema,
};

/// Lists are at least this far apart, and take at most a fifth of the time.
const MIN_REST: Duration = Duration::from_millis(250);
const REST: u32 = 4;
/// How long the watch is given to catch up with one list.
const CATCH_UP: Duration = Duration::from_secs(1);
const PAGE: u32 = 2000;

/// It never returns.
pub async fn run(
    shared: Arc<SharedEngine>,
    client: Client,
    revisions: revisions::Client,
    schema: Arc<Schema>,
) {
    let reading = Outage::new("reading the generations that other servers stored");
    let outage = Outage::new("checking that the watch of XdsConfig objects is current");
    loop {
        shared.confirmation_wanted.notified().await;
        let Some(check) =
            shared.update(|engine, now| engine.ads().awaits_confirmation().then(|| engine.start_check(now)))
        else {
            continue;
        };
        let began = Instant::now();
        let listed = outage.note(list(&client).await);
        let recalled = revisions.recall_missed(&shared, &schema).await;
        // A proxy may run a generation that only a revision shows. With no right to read them, waiting would not help.
        let is_forbidden = |error| kubernetes::status_code(error) == Some(StatusCode::FORBIDDEN);
        let listed = listed.filter(|_| recalled.as_ref().err().is_none_or(is_forbidden));
        reading.note(recalled);
        let rest = MIN_REST.max(began.elapsed().min(Duration::from_secs(1)) * REST);
        let mut changes = shared.changes.subscribe();
        let caught_up = async {
            while !shared
                .update(|engine, _| listed.as_ref().is_some_and(|listed| engine.finish_check(&check, listed)))
            {
                changes.matching(|object| *object.kind == XDS_CONFIG).await;
            }
        };
        _ = tokio::time::timeout(CATCH_UP, caught_up).await;
        tokio::time::sleep(rest).await;
    }
}

/// Each object's generation, by UID.
async fn list(client: &Client) -> anyhow::Result<HashMap<String, i64>> {
    let (api, params) = (kubernetes::api(client, &XDS_CONFIG, None), ListParams::default().limit(PAGE));
    let mut listed = HashMap::new();
    let take = |object: ObjectMeta| listed.extend(object.uid.zip(object.generation));
    match kubernetes::visit_metadata(client, api.resource_url(), &params, take).await {
        // The CRD is gone, and so there are no edits to miss.
        Err(error) if kubernetes::status_code(&error) == Some(StatusCode::NOT_FOUND) => Ok(listed),
        outcome => outcome.map(|()| listed),
    }
}
