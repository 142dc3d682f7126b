//! The rollout gate: `rollcall wait` for tools that can only call a URL.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    body::Body,
    extract::{RawQuery, State},
    http::StatusCode,
    routing::{MethodFilter, MethodRouter, on},
};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout, timeout_at},
};

use super::{
    Api, Failure, bad_request,
    objects::{Address, missing},
    unavailable,
};
use crate::{
    model::{
        object::{Name, go_bool},
        text,
        view::View,
    },
    rollout::{
        goal,
        goal::{Goal, Step, Waiter},
    },
};

const MAX_WAITERS: usize = 500;
const MAX_TIMEOUT: Duration = Duration::from_mins(10);
const MAX_BODY: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(1);

type Answer = Result<(StatusCode, Json<View>), Failure>;

#[derive(Default)]
struct Terms {
    goal: Goal,
    timeout: Duration,
}

impl Terms {
    fn parse(query: &str) -> Result<Self, Failure> {
        let mut terms = Self::default();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            let wrong = |why| bad_request(text::line(&format!("{name}={value}: {why}"), 400));
            match &*name {
                // A template leaves a parameter empty if it was given no value.
                "threshold" | "timeout" if value.is_empty() => {}
                "threshold" => terms.goal.threshold = goal::share(&value).map_err(wrong)?,
                "strict" => {
                    let is_strict = if value.is_empty() { Some(true) } else { go_bool(&value) };
                    terms.goal.strict = is_strict.ok_or_else(|| wrong("it must be true or false"))?;
                }
                "timeout" => {
                    let timeout = humantime::parse_duration(&value).ok().filter(|time| *time <= MAX_TIMEOUT);
                    terms.timeout = timeout.ok_or_else(|| {
                        wrong("it must be a duration with its unit, such as 30s, of at most 10m")
                    })?;
                }
                _ => return Err(wrong("the parameters are strict, threshold and timeout")),
            }
        }
        Ok(terms)
    }
}

/// `None` while waiting could help.
fn judge(waiter: &mut Waiter, view: Option<&View>) -> Option<StatusCode> {
    match waiter.judge(view) {
        Step::Done(_) => Some(StatusCode::OK),
        Step::Failed(_) | Step::NeverSeen(_) => Some(StatusCode::CONFLICT),
        Step::Waiting(_) => None,
    }
}

pub(super) fn route() -> MethodRouter<Api> {
    let places = Arc::new(Semaphore::new(MAX_WAITERS));
    let gate =
        async move |State(api): State<Api>, address: Address, RawQuery(query): RawQuery, body: Body| {
            let _place = places.try_acquire().map_err(|_| {
                let message = format!("{MAX_WAITERS} gates are waiting already");
                Failure(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message)
            })?;
            // With its body unread, a caller that disconnects would go unnoticed and keep its slot.
            _ = timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_BODY)).await;
            let terms = Terms::parse(&query.unwrap_or_default())?;
            answer(&api, &api.resolve(address)?, &terms).await
        };
    on(MethodFilter::GET.or(MethodFilter::POST), gate)
}

async fn answer(api: &Api, name: &Name, terms: &Terms) -> Answer {
    let not_leader = || unavailable("this replica is no longer the leader");
    let term = api.shared.leadership.term().ok_or_else(not_leader)?;
    let answer = tokio::select! {
        () = api.stop.cancelled() => return Err(unavailable("the server is stopping")),
        () = term.cancelled() => return Err(not_leader()),
        answer = wait(api, name, terms) => answer,
    };
    // A process that was frozen may get here before it learns that its Lease has run out.
    let leads = api.shared.update(|engine, now| engine.replicas().is_none_or(|all| all.may_write(now)));
    if leads && !term.is_cancelled() { answer } else { Err(not_leader()) }
}

async fn wait(api: &Api, name: &Name, terms: &Terms) -> Answer {
    let deadline = Instant::now() + terms.timeout;
    let mut waiter = Waiter::new(terms.goal.clone());
    loop {
        // Only a verdict that is read straight after a refresh decides, since the watch may not have shown an edit yet.
        api.refresh(name).await?;
        let mut changes = api.shared.changes.subscribe();
        let view = api.shared.read(|engine, _| engine.view(engine.find(name)?, usize::MAX, None));
        let status = judge(&mut waiter, view.as_ref());
        if status.is_some() || Instant::now() >= deadline {
            let view = view.ok_or_else(|| missing(name))?;
            return Ok((status.unwrap_or(StatusCode::GATEWAY_TIMEOUT), Json(view)));
        }
        drop(view);
        let may_be_over = async {
            let mut trial = waiter.clone();
            loop {
                changes.of(name).await;
                // A `read` would publish each ACK, and so wake this loop again.
                let view = api.shared.update(|engine, _| engine.brief(name));
                if judge(&mut trial, view.as_ref()).is_some() {
                    break;
                }
            }
        };
        _ = timeout_at(deadline, may_be_over).await;
    }
}
