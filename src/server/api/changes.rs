//! A stream of the names of objects as they change, so that `rollcall wait --server` need not poll.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{Path, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::{MethodRouter, get},
};
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::Value;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::{Api, Failure, kind, objects::inside, unavailable};
use crate::model::object::Name;

const MAX_STREAMS: usize = 1000;
/// A stream ends after this long, so that the caller's rights are checked again.
const LIFETIME: Duration = Duration::from_secs(20);
/// An empty line is sent this often, so that the caller notices a frozen server.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// The least time between two batches. The caller reads each object that it is told of.
const GAP: Duration = Duration::from_millis(25);

#[derive(Deserialize)]
struct Scope {
    plural: String,
    namespace: String,
    name: Option<String>,
}

pub(super) fn route() -> MethodRouter<Api> {
    let streams = Arc::new(Semaphore::new(MAX_STREAMS));
    get(async move |State(api): State<Api>, Path(Scope { plural, namespace, name }): Path<Scope>| {
        let permit = streams.clone().try_acquire_owned().map_err(|_| {
            let message = format!("{MAX_STREAMS} streams of changes are open already");
            Failure(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message)
        })?;
        api.check_loaded()?;
        let term = api
            .shared
            .leadership
            .term()
            .ok_or_else(|| unavailable("this replica is no longer the leader"))?;
        let (kind, namespace) = (kind(&plural)?, inside(namespace));
        let is_wanted = move |object: &Name| {
            object.kind == kind
                && object.namespace == namespace
                && name.as_ref().is_none_or(|name| *name == object.name)
        };
        let state = (api.shared.changes.subscribe(), is_wanted, permit);
        let batches = stream::unfold(state, async |(mut changes, is_wanted, permit)| {
            // If changes were missed, the end of the stream tells the caller to read everything again.
            let lines = match timeout(HEARTBEAT, changes.matching(&is_wanted)).await {
                Ok(names) => names?.into_iter().map(|name| Value::from(name).to_string() + "\n").collect(),
                Err(_) => "\n".to_owned(),
            };
            Some((lines, (changes, is_wanted, permit)))
        });
        let end = async move {
            tokio::select! {
                () = sleep(LIFETIME) => {}
                () = term.cancelled() => {}
                () = api.stop.cancelled() => {}
            }
        };
        let lines = tokio_stream::StreamExt::throttle(batches, GAP).take_until(end);
        let body = Body::from_stream(lines.map(Ok::<_, Infallible>));
        Ok::<_, Failure>(([(CONTENT_TYPE, "application/jsonl")], body).into_response())
    })
}
