//! Which failures a command tries again, and when.

use std::{error::Error, io, time::Duration};

use axum::body::{self, Body};
use http::{HeaderMap, Response, StatusCode, header::RETRY_AFTER};
use k8s_openapi::jiff::{Timestamp, fmt::rfc2822};
use kube::{
    Client,
    client::DynBody,
    core::{Status, response::StatusDetails},
};
use tokio::time::{Instant, error::Elapsed, sleep_until};
use tokio_rustls::rustls;
use tower::{BoxError, util::AndThenLayer};

use crate::{kubernetes, kubernetes::Access, logging::describe, model::backoff};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(1);
const MAX_RETRY_AFTER: Duration = Duration::from_hours(24);
const MAX_ERROR_BODY: usize = 64 << 10;

/// A rollcall server, or something in front of it, cannot answer for now.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Busy {
    pub(super) message: String,
    pub(super) pause: Duration,
}

/// How long requests are tried again.
#[derive(Clone, Copy)]
pub(super) enum Retry {
    /// For this long, counted from the start of each request.
    Each(Duration),
    Until(Instant),
}

impl Retry {
    /// The first attempt is made however late it is. When time runs out, the error is the last attempt's.
    pub(super) async fn run<T, F>(self, attempt: impl Fn() -> F) -> anyhow::Result<T>
    where
        F: Future<Output = anyhow::Result<T>>,
    {
        let deadline = match self {
            Self::Each(timeout) => Instant::now() + timeout,
            Self::Until(deadline) => deadline,
        };
        let mut failures = 0;
        loop {
            let error = match attempt().await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let Some(asked) = pause_after(&error).filter(|_| Instant::now() < deadline) else {
                return Err(error);
            };
            if failures == 0 {
                eprintln!("{}; trying again", describe(&error));
            }
            let next = Instant::now() + asked.max(backoff(failures));
            sleep_until(next.min(deadline)).await;
            if next > deadline {
                return Err(error);
            }
            failures += 1;
        }
    }
}

/// The pause after a failure, given how many failures came before it.
pub(super) fn backoff(failures: u32) -> Duration {
    backoff::doubled(FIRST_PAUSE, failures, MAX_PAUSE)
}

/// The pause that a reply asks for, which may be zero. `None` if asking again would not help.
pub(super) fn asked_by(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let parse = |text: &str| {
        text.parse().ok().map(Duration::from_secs).or_else(|| {
            rfc2822::parse(text).ok()?.timestamp().duration_since(Timestamp::now()).try_into().ok()
        })
    };
    let asked = headers.get(RETRY_AFTER).and_then(|value| parse(value.to_str().ok()?));
    is_busy(status).then(|| asked.unwrap_or_default().min(MAX_RETRY_AFTER))
}

fn is_busy(status: StatusCode) -> bool {
    status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error()
}

/// Like [`asked_by`], for a request that failed.
pub(super) fn pause_after(error: &anyhow::Error) -> Option<Duration> {
    if let Some(Busy { pause, .. }) = error.downcast_ref() {
        return Some(*pause);
    }
    if let Some(kube::Error::Api(status)) = error.downcast_ref() {
        let seconds = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
        return kubernetes::status_code(error)
            .is_some_and(is_busy)
            .then(|| Duration::from_secs(seconds.into()));
    }
    (error.chain().any(is_outage) && !error.chain().any(is_refusal)).then_some(Duration::ZERO)
}

pub(super) fn is_busy_with_no_pause(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Busy>().is_some_and(|busy| busy.pause.is_zero())
}

/// A connection that could not be made, broke or stayed silent.
fn is_outage(cause: &(dyn Error + 'static)) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, TimedOut, UnexpectedEof};
    let kind = cause.downcast_ref().map(io::Error::kind);
    cause.is::<Elapsed>()
        || cause.is::<hyper_util::client::legacy::Error>()
        || matches!(kind, Some(BrokenPipe | ConnectionAborted | ConnectionReset | TimedOut | UnexpectedEof))
}

/// One end does not accept the other's certificate, or a proxy does not accept our password.
fn is_refusal(cause: &(dyn Error + 'static)) -> bool {
    // An I/O error leaves the error that it wraps out of the chain.
    match cause.downcast_ref().and_then(io::Error::get_ref) {
        Some(wrapped) => is_refusal(wrapped),
        // hyper-util does not export the type of a tunnel's errors.
        None => cause.is::<rustls::Error>() || cause.to_string().ends_with("proxy authorization required"),
    }
}

/// A client whose errors keep the `Retry-After` header, which kube drops.
pub(super) async fn client(access: &Access) -> anyhow::Result<Client> {
    Ok(access.builder().await?.with_layer(&AndThenLayer::new(keep_retry_after)).build())
}

async fn keep_retry_after(response: Response<Box<DynBody>>) -> Result<Response<Box<DynBody>>, BoxError> {
    let code = response.status();
    let Some(pause) = asked_by(code, response.headers()) else { return Ok(response) };
    let body = body::to_bytes(Body::new(response.into_body()), MAX_ERROR_BODY).await;
    let status = body.ok().and_then(|body| serde_json::from_slice::<Status>(&body).ok());
    let message = status.map(|status| format!(": {}", status.message)).unwrap_or_default();
    let mut status =
        Status::failure(&format!("the API server answered {code}{message}"), "").with_code(code.as_u16());
    let seconds = pause.as_secs() + u64::from(pause.subsec_nanos() > 0);
    status.details = Some(StatusDetails {
        retry_after_seconds: seconds.try_into()?,
        name: String::new(),
        group: String::new(),
        kind: String::new(),
        uid: String::new(),
        causes: Vec::new(),
    });
    Err(kube::Error::Api(status.boxed()).into())
}
