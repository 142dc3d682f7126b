//! Objects as `rollcall status` and `rollcall wait` read them.

use std::time::Duration;

use anyhow::Context as _;
use axum::{
    Json,
    extract::{Path, Query, State, rejection::QueryRejection},
    http::StatusCode,
};
use serde::Deserialize;
use tokio::sync::oneshot;

use super::{Api, Failure, NO_SUCH_OBJECT, Origin, kind, unavailable};
use crate::{
    cluster,
    logging::describe,
    object::{Meta, NO_NAMESPACE, Name},
    verdict::NAMED_PROXIES,
    view::View,
};

/// How long a fresh read waits for the server to catch up with its store.
const CATCH_UP: Duration = Duration::from_secs(3);

/// The `{plural}/{namespace}/{name}` of a route.
pub(super) type Address = Path<(String, String, String)>;

pub(super) fn missing(name: &Name) -> Failure {
    Failure(StatusCode::NOT_FOUND, NO_SUCH_OBJECT, format!("there is no {name}"))
}

fn inside(namespace: String) -> String {
    if namespace == NO_NAMESPACE { String::new() } else { namespace }
}

impl Api {
    /// The object that a route names, if this server can speak of it.
    pub(super) fn resolve(&self, Path((plural, namespace, name)): Address) -> Result<Name, Failure> {
        self.check_loaded()?;
        let name = Name { kind: kind(&plural)?, namespace: inside(namespace), name };
        if !self.tracks(name.kind) {
            return Err(Failure(
                StatusCode::NOT_FOUND,
                "NoSuchKind",
                format!("this server does not track {}", name.kind.plural),
            ));
        }
        self.check_listed(Some(name.kind))?;
        if name.kind.namespaced == name.namespace.is_empty() {
            let hint = if name.kind.namespaced {
                "need a namespace"
            } else {
                "are cluster-scoped: give - as the namespace"
            };
            return Err(super::bad_request(format!("{} {hint}", name.kind.plural)));
        }
        // These go into a request to the API server, made with our rights.
        if [&name.namespace, &name.name]
            .iter()
            .any(|part| part.contains(['/', '?', '#', '%']) || part.starts_with('.'))
        {
            return Err(missing(&name));
        }
        Ok(name)
    }

    /// Makes sure that the engine has seen the object's latest edit.
    pub(super) async fn refresh(&self, name: &Name) -> Result<(), Failure> {
        let caught_up = tokio::time::timeout(CATCH_UP, self.catch_up(name)).await;
        caught_up.context("it is still changing").flatten().map_err(|error| {
            unavailable(format!("cannot confirm the present generation: {}", describe(&error)))
        })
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
                    let seen = self.hub.read(|engine, _| engine.brief(name));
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

#[derive(Deserialize)]
pub(super) struct Scope {
    plural: Option<String>,
    namespace: Option<String>,
}

pub(super) async fn list(
    State(api): State<Api>,
    Path(scope): Path<Scope>,
) -> Result<Json<Vec<View>>, Failure> {
    api.check_loaded()?;
    let kind = scope.plural.as_deref().map(kind).transpose()?;
    api.check_listed(kind)?;
    let namespace = scope.namespace.map(inside);
    let in_scope = |name: &Name| {
        kind.is_none_or(|kind| kind == name.kind) && namespace.as_ref().is_none_or(|ns| *ns == name.namespace)
    };
    Ok(Json(api.hub.read(|engine, _| {
        let found = engine.records().filter(|(_, record)| in_scope(&record.meta.name));
        found.filter_map(|(id, _)| engine.view(id, NAMED_PROXIES, None)).collect()
    })))
}

#[derive(Deserialize)]
pub(super) struct Options {
    #[serde(default)]
    fresh: bool,
    proxy: Option<String>,
}

pub(super) async fn one(
    State(api): State<Api>,
    address: Address,
    options: Result<Query<Options>, QueryRejection>,
) -> Result<Json<View>, Failure> {
    let Query(options) = options?;
    let name = api.resolve(address)?;
    if options.fresh {
        api.refresh(&name).await?;
    }
    let view =
        api.hub.read(|engine, _| engine.view(engine.find(&name)?, usize::MAX, options.proxy.as_deref()));
    // The term may have ended meanwhile, and taken its objects along.
    api.check_listed(Some(name.kind))?;
    view.map(Json).ok_or_else(|| missing(&name))
}
