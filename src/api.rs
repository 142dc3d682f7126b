//! The HTTP port: the JSON API, metrics and health.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Context as _;
use axum::{
    Json, Router,
    extract::{Path, Query, Request, State},
    http::{StatusCode, header, uri::Authority},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::{
    cluster,
    hub::Hub,
    logging::describe,
    object::{Kind, Meta, Name},
    store::directory::Rescan,
    verdict::NAMED_PROXIES,
    view::View,
};

/// The `reason` of a 404 that means that there is no such object, rather than no such route.
pub const NO_SUCH_OBJECT: &str = "NoSuchObject";
/// How long a fresh read waits for the server to catch up with its store.
const CATCH_UP: Duration = Duration::from_secs(3);

/// Where to ask what an object's present generation really is.
#[derive(Clone)]
pub enum Origin {
    Cluster(kube::Client),
    Directory(mpsc::Sender<Rescan>),
}

/// How far the loading of other kinds than our own has got.
#[derive(Default)]
pub struct Foreign {
    pub are_loaded: AtomicBool,
    /// There are no `XdsConfig` objects to wait for, since their CRD is not there to be read.
    pub are_all: AtomicBool,
}

#[derive(Clone)]
pub struct Api {
    pub hub: Arc<Hub>,
    pub origin: Origin,
    /// `None` if only `XdsConfig` objects are tracked.
    pub foreign: Option<Arc<Foreign>>,
    pub stop: CancellationToken,
}

struct Failure(StatusCode, &'static str, String);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"reason": self.1, "message": self.2}))).into_response()
    }
}

fn unavailable(message: impl Into<String>) -> Failure {
    Failure(StatusCode::SERVICE_UNAVAILABLE, "Unavailable", message.into())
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

    pub fn router(&self, loopback_only: bool) -> Router {
        let objects = Router::new()
            .route("/api/v1/objects", get(list))
            .route("/api/v1/objects/{plural}", get(list))
            .route("/api/v1/objects/{plural}/{namespace}", get(list))
            .route("/api/v1/objects/{plural}/{namespace}/{name}", get(object))
            .with_state(self.clone());
        let objects = if loopback_only {
            objects.route_layer(middleware::from_fn(require_loopback_host))
        } else {
            objects
        };
        let hint = "no such route; try /api/v1/objects, /metrics, /healthz or /readyz";
        objects
            .merge(self.probes())
            .fallback(async move || Failure(StatusCode::NOT_FOUND, "NoSuchRoute", hint.to_owned()))
    }

    fn is_loaded(&self) -> bool {
        self.foreign.as_ref().map_or(self.hub.is_synced(), |foreign| {
            foreign.are_loaded.load(Ordering::Relaxed)
                && (self.hub.is_synced() || foreign.are_all.load(Ordering::Relaxed))
        })
    }

    /// Of any other kind, "no such object" would be taken to mean that no proxy holds it.
    fn tracks(&self, kind: &Kind) -> bool {
        if kind.owned { self.hub.is_synced() } else { self.foreign.is_some() }
    }

    fn check_ready(&self) -> Result<(), Failure> {
        if self.stop.is_cancelled() {
            Err(unavailable("the server is stopping"))
        } else if self.is_loaded() {
            Ok(())
        } else {
            Err(unavailable("the server has not loaded its objects yet"))
        }
    }

    /// Returns once the engine has seen whatever the store said of the object when this was called.
    async fn catch_up(&self, name: &Name) -> anyhow::Result<()> {
        match &self.origin {
            Origin::Directory(rescans) => {
                let (rescan, done) = oneshot::channel();
                rescans.send(rescan).await?;
                Ok(done.await?)
            }
            Origin::Cluster(client) => {
                let stored =
                    cluster::api(client, name.kind, Some(&name.namespace)).get_opt(&name.name).await?;
                let stored = stored.map(|object| Meta::of(name.kind, &object));
                loop {
                    let seen = self.hub.read(|engine, _| engine.view(engine.find(name)?, 0, None));
                    match (&stored, seen.filter(|seen| !seen.deleted && seen.source_error.is_none())) {
                        (None, None) => return Ok(()),
                        (Some(stored), Some(seen))
                            if stored.uid == seen.uid && stored.generation <= seen.generation =>
                        {
                            return Ok(());
                        }
                        _ => tokio::time::sleep(Duration::from_millis(10)).await,
                    }
                }
            }
        }
    }
}

/// A web page could otherwise read the API by pointing a name of its own at 127.0.0.1.
async fn require_loopback_host(request: Request, next: Next) -> Response {
    let authority =
        request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_loopback = |host: &str| {
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    };
    if authority.is_some_and(|authority| is_loopback(authority.host())) {
        return next.run(request).await;
    }
    Failure(
        StatusCode::FORBIDDEN,
        "Forbidden",
        "the Host header must be localhost or a loopback address".to_owned(),
    )
    .into_response()
}

async fn metrics(State(api): State<Api>) -> impl IntoResponse {
    let text = api.hub.read(|engine, now| api.hub.metrics.render(engine, now));
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}

fn kind(name: &str) -> Result<&'static Kind, Failure> {
    Kind::find(name).ok_or_else(|| {
        Failure(StatusCode::NOT_FOUND, "NoSuchKind", format!("the kind {name:?} is not tracked"))
    })
}

#[derive(Deserialize)]
struct Scope {
    plural: Option<String>,
    namespace: Option<String>,
}

async fn list(State(api): State<Api>, Path(scope): Path<Scope>) -> Result<Json<Vec<View>>, Failure> {
    api.check_ready()?;
    let kind = scope.plural.as_deref().map(kind).transpose()?;
    let in_scope = |name: &Name| {
        kind.is_none_or(|kind| kind == name.kind)
            && scope.namespace.as_ref().is_none_or(|ns| *ns == name.namespace)
    };
    Ok(Json(api.hub.read(|engine, _| {
        let found = engine.records().filter(|(_, record)| in_scope(&record.meta.name));
        found.filter_map(|(id, _)| engine.view(id, NAMED_PROXIES, None)).collect()
    })))
}

#[derive(Deserialize)]
struct Options {
    #[serde(default)]
    fresh: bool,
    proxy: Option<String>,
}

async fn object(
    State(api): State<Api>,
    Path((plural, namespace, name)): Path<(String, String, String)>,
    Query(options): Query<Options>,
) -> Result<Json<View>, Failure> {
    api.check_ready()?;
    let name = Name { kind: kind(&plural)?, namespace, name };
    if !api.tracks(name.kind) {
        return Err(Failure(
            StatusCode::NOT_FOUND,
            "NoSuchKind",
            format!("this server does not track {}", name.kind.plural),
        ));
    }
    let missing = || Failure(StatusCode::NOT_FOUND, NO_SUCH_OBJECT, format!("there is no {name}"));
    // These go into a request to the API server, made with our rights.
    if [&name.namespace, &name.name]
        .iter()
        .any(|part| part.contains(['/', '?', '#', '%']) || part.starts_with('.'))
    {
        return Err(missing());
    }
    if options.fresh {
        let caught_up = tokio::time::timeout(CATCH_UP, api.catch_up(&name))
            .await
            .context("it is still changing")
            .flatten();
        caught_up.map_err(|error| {
            unavailable(format!("cannot confirm the present generation: {}", describe(&error)))
        })?;
    }
    api.hub.read(|engine, _| {
        match engine.find(&name).and_then(|id| engine.view(id, usize::MAX, options.proxy.as_deref())) {
            Some(view) => Ok(Json(view)),
            None => Err(missing()),
        }
    })
}
