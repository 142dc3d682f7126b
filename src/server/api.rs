//! The HTTP port: the JSON API, the live page, metrics and health.

pub mod changes;
mod gate;
pub mod listing;
mod objects;
mod page;
pub mod proxies;
mod rollouts;
mod secrets;
#[cfg(test)]
mod tests;

use std::sync::Arc;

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
    model::{
        object::{Definition, Kind},
        source::Source,
    },
    server::{shared_engine::SharedEngine, sources::Readiness, store::directory::Rescan},
};

/// The `reason` of a 404 that means that there is no such object, rather than no such route.
pub const NO_SUCH_OBJECT: &str = "NoSuchObject";

/// Where to ask what an object's present generation really is.
#[derive(Clone)]
pub enum Origin {
    Cluster(kube::Client),
    Directory(mpsc::Sender<Rescan>),
}

#[derive(Clone)]
pub struct Api {
    pub shared: Arc<SharedEngine>,
    pub origin: Origin,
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
        let changes = changes::route();
        let objects = Router::new()
            .route("/api/v1/kinds", get(kinds))
            .route("/api/v1/objects", get(objects::list))
            .route("/api/v1/objects/{plural}", get(objects::list))
            .route("/api/v1/objects/{plural}/{namespace}", get(objects::list))
            .route("/api/v1/objects/{plural}/{namespace}/{name}", get(objects::one))
            .route("/api/v1/gate/{plural}/{namespace}/{name}", gate::route())
            .route("/api/v1/changes/{plural}/{namespace}", changes.clone())
            .route("/api/v1/changes/{plural}/{namespace}/{name}", changes)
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

    /// For a kind that is not tracked, "no such object" would be taken to mean that no proxy holds it.
    fn tracks(&self, kind: &Kind) -> bool {
        self.shared.sources.readiness(kind.source).is_some_and(|readiness| readiness != Readiness::Absent)
    }

    /// Fails until this term has listed the objects of that tracked kind, or with `None` of them all.
    fn check_listed(&self, kind: Option<&Kind>) -> Result<(), Failure> {
        let wanted = kind.map(Kind::resource);
        self.shared.update(|engine, _| {
            let mut kinds = engine
                .reports()
                .kinds()
                .filter(|(kind, _)| wanted.as_ref().is_none_or(|wanted| wanted == kind));
            let unlisted = kinds.find(|(_, is_listed)| !is_listed);
            unlisted
                .map_or(Ok(()), |(kind, _)| Err(unavailable(format!("the server has not loaded {kind} yet"))))
        })
    }

    /// Returns once the readiness probe would pass.
    pub async fn ready(&self) {
        let (leadership, sources) = (&self.shared.leadership, &self.shared.sources);
        if leadership.is_alone() {
            sources.reach(None, Readiness::Absent).await;
        }
        leadership.admitted().await;
        if self.leave.is_cancelled() {
            std::future::pending::<()>().await;
        }
    }

    /// A replica that has just become the leader may still be loading other kinds, and takes proxies all the same.
    fn check_ready(&self) -> Result<(), Failure> {
        if self.leave.is_cancelled() {
            Err(unavailable("the server is stopping"))
        } else if self.shared.leadership.is_alone() {
            self.check_loaded().and_then(|()| self.check_listed(None))?;
            let unknown = || unavailable("the server has not made itself known to other servers yet");
            self.shared.leadership.is_admitted().then_some(()).ok_or_else(unknown)
        } else if self.shared.leadership.is_admitted() {
            Ok(())
        } else {
            Err(unavailable("this replica has not loaded its objects and joined the others yet"))
        }
    }

    fn check_loaded(&self) -> Result<(), Failure> {
        if self.stop.is_cancelled() {
            Err(unavailable("the server is stopping"))
        } else if self.shared.sources.are_all(Readiness::KindsKnown) {
            Ok(())
        } else {
            Err(unavailable("the server has not loaded its objects yet"))
        }
    }
}

async fn metrics(State(api): State<Api>) -> impl IntoResponse {
    let text = api.shared.render_metrics();
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}

/// The kinds that `--track` names, once their CRDs have been seen, and those of `--gateway-api`. A command puts these
/// before Istio's, so Gateway API's Gateway is left out where `gateway` means Istio's.
async fn kinds(State(api): State<Api>) -> Result<Json<Vec<Definition>>, Failure> {
    if api.shared.sources.readiness(Source::Report) == Some(Readiness::Loading) {
        return Err(unavailable("the server has not read the CRDs of its kinds yet"));
    }
    let is_listed = |kind: &&Kind| match kind.source {
        Source::Report => true,
        Source::GatewayApi => api.tracks(kind) && Kind::find(kind.plural) == Some(kind),
        Source::Ads | Source::Istio => false,
    };
    Ok(Json(Kind::all().filter(is_listed).map(Kind::definition).collect()))
}

fn kind(name: &str) -> Result<&'static Kind, Failure> {
    Kind::find(name).ok_or_else(|| {
        Failure(StatusCode::NOT_FOUND, "NoSuchKind", format!("the kind {name:?} is not tracked"))
    })
}
