//! The HTTP port: the JSON API, the live page, metrics and health.

mod gate;
pub mod listing;
mod objects;
mod page;
pub mod proxies;
mod rollouts;
#[cfg(test)]
mod tests;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::{
    Json, Router,
    extract::{State, rejection::QueryRejection},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{
    hub::Hub,
    object::{Definition, Kind},
    store::directory::Rescan,
    track::Tracker,
};

/// The `reason` of a 404 that means that there is no such object, rather than no such route.
pub const NO_SUCH_OBJECT: &str = "NoSuchObject";
const LOAD_POLL: Duration = Duration::from_millis(20);

/// Where to ask what an object's present generation really is.
#[derive(Clone)]
pub enum Origin {
    Cluster(kube::Client),
    Directory(mpsc::Sender<Rescan>),
}

/// How far the loading of other kinds than our own has got.
#[derive(Default)]
pub struct Foreign {
    pub has_istio: bool,
    pub is_istio_loaded: AtomicBool,
    pub tracker: Option<Tracker>,
    /// There are no `XdsConfig` objects to wait for, since their CRD is not there to be read.
    pub lacks_own_crd: AtomicBool,
}

#[derive(Clone)]
pub struct Api {
    pub hub: Arc<Hub>,
    pub origin: Origin,
    /// `None` if only `XdsConfig` objects are tracked.
    pub foreign: Option<Arc<Foreign>>,
    pub leave: CancellationToken,
    pub stop: CancellationToken,
}

pub(crate) struct Failure(StatusCode, &'static str, String);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"reason": self.1, "message": self.2}))).into_response()
    }
}

impl From<QueryRejection> for Failure {
    fn from(rejection: QueryRejection) -> Self {
        bad_request(rejection.body_text())
    }
}

pub(crate) fn unavailable(message: impl Into<String>) -> Failure {
    Failure(StatusCode::SERVICE_UNAVAILABLE, "Unavailable", message.into())
}

fn bad_request(message: impl Into<String>) -> Failure {
    Failure(StatusCode::BAD_REQUEST, "BadRequest", message.into())
}

impl Api {
    /// The routes that are open to anybody.
    pub fn probes(&self) -> Router {
        Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(async |State(api): State<Self>| api.check_ready().map(|()| "ok\n")))
            .route("/metrics", get(metrics))
            .with_state(self.clone())
    }

    pub fn router(&self) -> Router {
        let objects = Router::new()
            .route("/api/v1/kinds", get(kinds))
            .route("/api/v1/objects", get(objects::list))
            .route("/api/v1/objects/{plural}", get(objects::list))
            .route("/api/v1/objects/{plural}/{namespace}", get(objects::list))
            .route("/api/v1/objects/{plural}/{namespace}/{name}", get(objects::one))
            .route("/api/v1/gate/{plural}/{namespace}/{name}", gate::route())
            .route("/api/v1/proxies", get(proxies::list))
            .route("/api/v1/proxies/{*id}", get(proxies::one))
            .route("/api/v1/rollouts/{plural}/{namespace}/{name}", get(rollouts::one))
            .route("/api/internal/objects", get(rollouts::list))
            .merge(page::routes())
            .with_state(self.clone());
        let hint = "no such route; try /api/v1/objects, /metrics, /healthz or /readyz";
        objects
            .merge(self.probes())
            .fallback(async move || Failure(StatusCode::NOT_FOUND, "NoSuchRoute", hint.to_owned()))
    }

    fn is_loaded(&self) -> bool {
        self.foreign.as_ref().map_or(self.hub.is_synced(), |foreign| {
            (!foreign.has_istio || foreign.is_istio_loaded.load(Ordering::Relaxed))
                && foreign.tracker.as_ref().is_none_or(Tracker::has_discovered)
                && (self.hub.is_synced() || foreign.lacks_own_crd.load(Ordering::Relaxed))
        })
    }

    /// Of any other kind, "no such object" would be taken to mean that no proxy holds it.
    fn tracks(&self, kind: &Kind) -> bool {
        if kind.owned {
            self.hub.is_synced()
        } else {
            kind.reported || self.foreign.as_ref().is_some_and(|foreign| foreign.has_istio)
        }
    }

    /// Fails until this term has listed the objects of that tracked kind, or with `None` of them all.
    fn check_listed(&self, kind: Option<&Kind>) -> Result<(), Failure> {
        let wanted = kind.map(Kind::resource);
        self.hub.update(|engine, _| {
            let mut kinds = engine
                .reports
                .kinds()
                .filter(|(kind, _)| wanted.as_ref().is_none_or(|wanted| wanted == kind));
            let unlisted = kinds.find(|(_, is_listed)| !is_listed);
            unlisted
                .map_or(Ok(()), |(kind, _)| Err(unavailable(format!("the server has not loaded {kind} yet"))))
        })
    }

    /// Returns once the readiness probe would pass.
    pub async fn ready(&self) {
        self.hub.leadership.admitted().await;
        if self.foreign.is_none() {
            self.hub.synced().await;
        }
        // A server that runs alone also waits for other kinds, whose loading gives no signal.
        while self.check_ready().is_err() {
            tokio::time::sleep(LOAD_POLL).await;
        }
    }

    /// A replica that has just begun to lead may still be loading other kinds, and takes proxies all the same.
    fn check_ready(&self) -> Result<(), Failure> {
        if self.leave.is_cancelled() {
            Err(unavailable("the server is stopping"))
        } else if self.hub.leadership.is_alone() {
            self.check_loaded().and_then(|()| self.check_listed(None))
        } else if self.hub.leadership.is_admitted() {
            Ok(())
        } else {
            Err(unavailable("this replica has not loaded its objects and joined the others yet"))
        }
    }

    fn check_loaded(&self) -> Result<(), Failure> {
        if self.stop.is_cancelled() {
            Err(unavailable("the server is stopping"))
        } else if self.is_loaded() {
            Ok(())
        } else {
            Err(unavailable("the server has not loaded its objects yet"))
        }
    }
}

async fn metrics(State(api): State<Api>) -> impl IntoResponse {
    let text = api.hub.read(|engine, now| api.hub.metrics.render(engine, now));
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}

/// The kinds that `--track` names, once their CRDs have been seen.
async fn kinds(State(api): State<Api>) -> Result<Json<Vec<Definition>>, Failure> {
    let tracker = api.foreign.as_ref().and_then(|foreign| foreign.tracker.as_ref());
    if !tracker.is_none_or(Tracker::has_discovered) {
        return Err(unavailable("the server has not read the CRDs of its kinds yet"));
    }
    Ok(Json(Kind::all().filter(|kind| kind.reported).map(Kind::definition).collect()))
}

fn kind(name: &str) -> Result<&'static Kind, Failure> {
    Kind::find(name).ok_or_else(|| {
        Failure(StatusCode::NOT_FOUND, "NoSuchKind", format!("the kind {name:?} is not tracked"))
    })
}
