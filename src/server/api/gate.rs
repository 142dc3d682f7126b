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
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    Api, Failure, bad_request,
    objects::{Address, missing},
    unavailable,
};
use crate::{
    goal::{self, Goal, Step, Waiter},
    object::Name,
    text,
    view::View,
};

const MAX_WAITERS: usize = 500;
const MAX_TIMEOUT: Duration = Duration::from_mins(10);
/// How often a waiter looks at the engine. Waking it at each change would cost more in a storm of ACKs.
const GLANCE: Duration = Duration::from_millis(100);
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
                // As a template leaves a parameter that it was not given.
                "threshold" | "timeout" if value.is_empty() => {}
                "threshold" => terms.goal.threshold = goal::share(&value).map_err(wrong)?,
                "timeout" => {
                    let timeout = humantime::parse_duration(&value).ok().filter(|time| *time <= MAX_TIMEOUT);
                    terms.timeout = timeout.ok_or_else(|| {
                        wrong("it must be a duration with its unit, such as 30s, of at most 10m")
                    })?;
                }
                _ => return Err(wrong("the parameters are threshold and timeout")),
            }
        }
        Ok(terms)
    }

    /// `None` while waiting could help. Each look has a waiter of its own, so only the present generation counts.
    fn judge(&self, view: Option<&View>) -> Option<StatusCode> {
        match Waiter::new(self.goal.clone()).judge(view) {
            Step::Done(_) => Some(StatusCode::OK),
            Step::Failed(_) => Some(StatusCode::CONFLICT),
            Step::Waiting(_) => None,
        }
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
            // Behind an unread body, a caller that hangs up would go unnoticed and keep its place.
            _ = timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_BODY)).await;
            let terms = Terms::parse(&query.unwrap_or_default())?;
            answer(&api, &api.resolve(address)?, &terms).await
        };
    on(MethodFilter::GET.or(MethodFilter::POST), gate)
}

async fn answer(api: &Api, name: &Name, terms: &Terms) -> Answer {
    let deposed = || unavailable("this replica is no longer the leader");
    let term = api.hub.leadership.term().ok_or_else(deposed)?;
    let answer = tokio::select! {
        () = api.stop.cancelled() => return Err(unavailable("the server is stopping")),
        () = term.cancelled() => return Err(deposed()),
        answer = wait(api, name, terms) => answer,
    };
    // A process that was frozen may get here before it learns that its Lease has run out.
    let leads = api.hub.update(|engine, now| engine.replicas.as_ref().is_none_or(|all| all.may_write(now)));
    if leads && !term.is_cancelled() { answer } else { Err(deposed()) }
}

async fn wait(api: &Api, name: &Name, terms: &Terms) -> Answer {
    let deadline = Instant::now() + terms.timeout;
    loop {
        // Only a look straight after this decides: the watch may not have shown an edit yet.
        api.refresh(name).await?;
        let view = api.hub.read(|engine, _| engine.view(engine.find(name)?, usize::MAX, None));
        let status = terms.judge(view.as_ref());
        if status.is_some() || Instant::now() >= deadline {
            let view = view.ok_or_else(|| missing(name))?;
            return Ok((status.unwrap_or(StatusCode::GATEWAY_TIMEOUT), Json(view)));
        }
        drop(view);
        let news = async {
            loop {
                sleep(GLANCE).await;
                if terms.judge(api.hub.read(|engine, _| engine.brief(name)).as_ref()).is_some() {
                    break;
                }
            }
        };
        _ = timeout_at(deadline, news).await;
    }
}
