//! Sends the writes that the queue hands out.

use std::{
    collections::VecDeque,
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context as _;
use futures::{StreamExt, stream::FuturesUnordered};
use governor::{Quota, RateLimiter};
use http::{StatusCode, header::RETRY_AFTER};
use http_body_util::BodyExt;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api, Client, Resource,
    api::{DynamicObject, ObjectMeta, Patch, PatchParams, PostParams},
};
use serde::Deserialize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::{
    kubernetes,
    kubernetes::{MANAGER, REQUEST_TIMEOUT},
    logging::Outage,
    model::{resource::Digest, status::Reason, text},
    rollout::writes::{Outcome, Settings, Write},
    server::{clock, shared_engine::SharedEngine},
};

const RECOUNTS: Quota = Quota::per_second(NonZeroU32::MIN).allow_burst(NonZeroU32::new(20).unwrap());
/// How often to look again while only the limit on recounts holds writes back.
const RECOUNT_POLL: Duration = Duration::from_millis(250);
/// Each write in flight needs a connection, and a TLS handshake costs several writes. So only this many are sent
/// at once, not counting those that have taken longer than `SLOW_WRITE`. That allows the default rate at any latency.
const QUICK_WRITES: usize = 16;
const SLOW_WRITE: Duration = Duration::from_millis(150);
const MAX_RETRY_AFTER: Duration = Duration::from_mins(5);

#[derive(Debug, thiserror::Error)]
#[error("{0}: {1}")]
struct Unexpected(StatusCode, String);

/// Runs until `stop`, and then for as long as some write is due.
pub async fn run(shared: Arc<SharedEngine>, client: Client, settings: Settings, stop: CancellationToken) {
    let writes = RateLimiter::direct(Quota::per_second(settings.qps).allow_burst(settings.burst));
    let recounts = RateLimiter::direct(RECOUNTS);
    let outage = Outage::new("writing status");
    let mut in_flight = FuturesUnordered::new();
    let mut has_token = false;
    let mut slow_from = VecDeque::new();
    loop {
        let now = Instant::now();
        slow_from.retain(|at| now < *at);
        let mut wake_at = slow_from.front().copied().filter(|_| slow_from.len() >= QUICK_WRITES);
        let has_room = wake_at.is_none() && in_flight.len() < settings.max_workers.get() as usize;
        if has_room && has_token {
            let (write, due) = shared.update(|engine, now| {
                let time = clock::wall_time();
                // The clock task recomputes the verdicts, but it ends at the stop.
                if stop.is_cancelled() {
                    engine.publish(now, &time);
                }
                let write = engine.next_queued_write(now, &time, || recounts.check().is_ok());
                (
                    write,
                    engine
                        .writes()
                        .and_then(crate::rollout::writes::Queue::deadline)
                        .map(|due| if due > now { due } else { now + RECOUNT_POLL }),
                )
            });
            if let Some(write) = write {
                has_token = false;
                slow_from.push_back(now + SLOW_WRITE);
                in_flight.push(deliver(&shared, &client, &outage, write));
                continue;
            }
            if stop.is_cancelled() && in_flight.is_empty() {
                return;
            }
            wake_at = due;
        }
        tokio::select! {
            () = writes.until_ready(), if !has_token => has_token = true,
            Some(()) = in_flight.next() => {
                slow_from.pop_front();
            }
            () = shared.writes_changed.notified(), if has_token => {}
            () = clock::sleep_until(wake_at) => {}
            () = stop.cancelled(), if !stop.is_cancelled() => {}
        }
    }
}

async fn deliver(shared: &SharedEngine, client: &Client, outage: &Outage, write: Write) {
    let sent = tokio::time::timeout(REQUEST_TIMEOUT, send(client, &write))
        .await
        .context("no answer in time")
        .flatten();
    let failure = match sent.as_ref().err().and_then(anyhow::Error::downcast_ref) {
        Some(Unexpected(StatusCode::UNPROCESSABLE_ENTITY, _)) => Outcome::Refused,
        _ => Outcome::Failed,
    };
    let outcome = outage.note(sent.with_context(|| write.name.to_string())).unwrap_or(failure);
    let result = match outcome {
        Outcome::Written { .. } => "ok",
        Outcome::Conflict => "conflict",
        Outcome::Throttled { .. } => "throttled",
        Outcome::Refused | Outcome::Failed => "error",
    };
    shared.metrics.count_write(result);
    let written = matches!(outcome, Outcome::Written { .. });
    shared.update(|engine, now: Instant| engine.finish_write(&write, outcome, now));
    if let Some((reason, message)) = write.event.as_ref().filter(|_| written) {
        // Kubernetes keeps the Events of cluster-scoped objects in the default namespace.
        let events: Api<Event> = Api::namespaced(client.clone(), namespace(&write).unwrap_or("default"));
        let created =
            kubernetes::in_time(events.create(&PostParams::default(), &event(&write, *reason, message)))
                .await;
        if let Err(error) = created
            && kubernetes::status_code(&error) != Some(StatusCode::CONFLICT)
        {
            tracing::warn!(object = %write.name, error = format!("{error:#}"), "cannot record an Event");
        }
    }
}

fn namespace(write: &Write) -> Option<&str> {
    write.name.kind.namespaced.then_some(&write.name.namespace)
}

/// Goes below kube's `Api`, which does not show `Retry-After`.
async fn send(client: &Client, write: &Write) -> anyhow::Result<Outcome> {
    #[derive(Deserialize)]
    struct Patched {
        #[serde(deserialize_with = "kubernetes::unparsed::slim_metadata")]
        metadata: ObjectMeta,
        #[serde(default)]
        status: Value,
    }

    let path = DynamicObject::url_path(&write.name.kind.api_resource(), namespace(write));
    let params = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
    let request = kube::core::Request::new(path).patch_subresource(
        "status",
        &write.name.name,
        &params,
        &Patch::Merge(&write.patch),
    )?;
    let (head, body) = client.send(request.map(Into::into)).await?.into_parts();
    let body = body.collect().await?.to_bytes();
    let retry_after = head
        .headers
        .get(RETRY_AFTER)
        .and_then(|value| value.to_str().ok()?.parse().ok())
        .map(Duration::from_secs);
    Ok(match head.status {
        status if status.is_success() => {
            let Patched { metadata, status } = serde_json::from_slice(&body)?;
            Outcome::Written {
                resource_version: metadata.resource_version.unwrap_or_default(),
                status: write.name.kind.status_layout.read(status),
            }
        }
        StatusCode::CONFLICT | StatusCode::NOT_FOUND => Outcome::Conflict,
        status if status == StatusCode::TOO_MANY_REQUESTS || retry_after.is_some() => Outcome::Throttled {
            retry_after: retry_after.unwrap_or(Duration::from_secs(1)).min(MAX_RETRY_AFTER),
        },
        status => anyhow::bail!(Unexpected(status, text::line(&String::from_utf8_lossy(&body), 500))),
    })
}

fn event(write: &Write, reason: Reason, message: &str) -> Event {
    let (name, now) = (&write.name, Some(Time(Timestamp::now())));
    // The name depends only on the object, its generation and the reason, so that no replica or restart makes a second
    // Event.
    let digest = Digest::of(format!("{}/{}", write.uid, write.generation).as_bytes());
    let event_name = format!("rollcall-{}.{digest}", reason.as_str().to_lowercase());
    Event {
        metadata: ObjectMeta { name: Some(event_name), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            api_version: Some(name.kind.api_resource().api_version),
            kind: Some(name.kind.name.to_owned()),
            namespace: namespace(write).map(str::to_owned),
            name: Some(name.name.clone()),
            uid: Some(write.uid.clone()),
            ..ObjectReference::default()
        },
        type_: Some("Warning".to_owned()),
        reason: Some(reason.to_string()),
        message: Some(text::both_ends(&format!("Generation {}: {message}", write.generation), 1024)),
        source: Some(EventSource { component: Some(MANAGER.to_owned()), host: None }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    }
}
