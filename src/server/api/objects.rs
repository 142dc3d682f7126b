//! Objects as `rollcall status` and `rollcall wait` read them.

use std::{cmp::Ordering, time::Duration};

use anyhow::Context as _;
use axum::{
    Json,
    extract::{Path, Query, State, rejection::QueryRejection},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use futures::TryStreamExt;
use kube::{
    api::{DynamicObject, ListParams},
    core::{Selector, SelectorExt},
};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use super::{
    Api, Failure, NO_SUCH_OBJECT, Origin, bad_request, kind,
    secrets::{NOT_SERVED, NotLabelled},
    unavailable,
};
use crate::{
    engine::{Engine, deletions::Absence},
    kubernetes,
    logging::describe,
    model::{
        beacon::is_beacon,
        label_selector,
        object::{Kind, Meta, NO_NAMESPACE, Name, SECRET},
        resource::Digest,
        status::Status,
        view::View,
    },
    rollout::verdict::NAMED_PROXIES,
    server::store::directory::Rescan,
};

/// How long a fresh read waits for the server to catch up with its store.
const CATCH_UP: Duration = Duration::from_secs(3);
const PAGE_SIZE: u32 = 100;

/// The `{plural}/{namespace}/{name}` of a route.
pub(super) type Address = Path<(String, String, String)>;

pub(super) fn missing(name: &Name) -> Failure {
    Failure(StatusCode::NOT_FOUND, NO_SUCH_OBJECT, format!("there is no {name}"))
}

fn untracked(kind: &Kind) -> Failure {
    Failure(StatusCode::NOT_FOUND, "NoSuchKind", format!("this server does not track {}", kind.plural))
}

pub(super) fn inside(namespace: String) -> String {
    if namespace == NO_NAMESPACE { String::new() } else { namespace }
}

/// A name goes into a request to the API server, made with our rights.
fn is_unsafe(name: &str) -> bool {
    name.contains(['/', '?', '#', '%']) || name.starts_with('.')
}

async fn rescan(rescans: &mpsc::Sender<Rescan>) -> anyhow::Result<()> {
    let (rescan, done) = oneshot::channel();
    rescans.send(rescan).await?;
    Ok(done.await?)
}

struct Version {
    uid: String,
    generation: i64,
    spec_digest: Digest,
    metadata_hash: Option<String>,
}

impl From<&Meta> for Version {
    fn from(meta: &Meta) -> Self {
        Self {
            uid: meta.uid.clone(),
            generation: meta.generation,
            spec_digest: meta.spec_digest,
            metadata_hash: meta.metadata_hash.clone(),
        }
    }
}

/// Whether what the engine has `seen` is at least what the API server had `stored`. `before` is what the engine had
/// before the API server was asked. If that is later than `stored`, etcd was restored and the engine has yet to learn
/// of it.
fn has_caught_up(before: Option<&Version>, stored: Option<&Version>, seen: Option<&Version>) -> bool {
    let Some((stored, seen)) = stored.zip(seen) else { return stored.is_none() && seen.is_none() };
    let was_ahead =
        before.is_some_and(|before| before.uid == stored.uid && before.generation > stored.generation);
    stored.uid == seen.uid
        && match seen.generation.cmp(&stored.generation) {
            Ordering::Less => false,
            Ordering::Equal => {
                !seen.spec_digest.contradicts(stored.spec_digest)
                    && seen.metadata_hash == stored.metadata_hash
            }
            Ordering::Greater => !was_ahead,
        }
}

impl Api {
    /// The object that a route names, if this server tracks its kind.
    pub(super) fn resolve(&self, Path((plural, namespace, name)): Address) -> Result<Name, Failure> {
        self.check_loaded()?;
        let name = Name { kind: kind(&plural)?, namespace: inside(namespace), name };
        if !self.tracks(name.kind) {
            return Err(untracked(name.kind));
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
        if is_unsafe(&name.namespace) || is_unsafe(&name.name) {
            return Err(missing(&name));
        }
        if *name.kind == SECRET {
            self.check_secret_namespace(&name.namespace)?;
        }
        Ok(name)
    }

    /// Makes sure that the engine has seen the object's latest edit.
    pub(super) async fn refresh(&self, name: &Name) -> Result<(), Failure> {
        let caught_up = tokio::time::timeout(CATCH_UP, self.catch_up(name)).await;
        if let Ok(Err(error)) = &caught_up
            && error.is::<NotLabelled>()
        {
            return Err(Failure(StatusCode::NOT_FOUND, NOT_SERVED, format!("{name} {error}")));
        }
        caught_up.context("it is still changing").flatten().map_err(|error| {
            unavailable(format!("cannot confirm the present generation: {}", describe(&error)))
        })
    }

    /// The objects that the API server has now. One that the engine has yet to see has no verdict.
    async fn list_stored(
        &self,
        stored: kube::Api<DynamicObject>,
        kind: &'static Kind,
        selector: &Selector,
    ) -> anyhow::Result<Vec<View>> {
        let listed = kubernetes::list(stored, ListParams::default().labels_from(selector).limit(PAGE_SIZE));
        let listed = listed.try_filter(|object| std::future::ready(!is_beacon(object)));
        let metas = listed.map_ok(|object| Meta { status: Status::default(), ..Meta::of(kind, &object) });
        let metas: Vec<_> = metas.try_collect().await?;
        Ok(self.shared.read(|engine, _| {
            let view = |meta: &Meta| {
                let known = engine.find(&meta.name).and_then(|id| engine.view(id, NAMED_PROXIES, None));
                let known = known.filter(|view| view.uid == meta.uid && view.generation >= meta.generation);
                known.unwrap_or_else(|| View::new(meta, &meta.status).current())
            };
            metas.iter().map(view).collect()
        }))
    }

    /// Returns once the engine has seen whatever the store said of the object when this was called.
    async fn catch_up(&self, name: &Name) -> anyhow::Result<()> {
        match &self.origin {
            Origin::Directory(rescans) => rescan(rescans).await,
            Origin::Cluster(client) if *name.kind == SECRET => self.catch_up_with_secret(client, name).await,
            Origin::Cluster(client) => {
                let seen = || {
                    self.shared.update(|engine, _| {
                        let record =
                            engine.record(engine.find(name)?).filter(|record| record.is_in_store())?;
                        Some(Version::from(&record.meta))
                    })
                };
                let before = seen();
                let stored =
                    kubernetes::api(client, name.kind, Some(&name.namespace)).get_opt(&name.name).await?;
                let stored = stored.map(|object| Version::from(&Meta::of(name.kind, &object)));
                let mut changes = self.shared.changes.subscribe();
                while !has_caught_up(before.as_ref(), stored.as_ref(), seen().as_ref()) {
                    changes.of(name).await;
                }
                Ok(())
            }
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Scope {
    plural: Option<String>,
    namespace: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListOptions {
    #[serde(default)]
    fresh: bool,
    label_selector: Option<String>,
}

pub(super) async fn list(
    State(api): State<Api>,
    Path(scope): Path<Scope>,
    options: Result<Query<ListOptions>, QueryRejection>,
) -> Result<Json<Vec<View>>, Failure> {
    api.check_loaded()?;
    let Query(options) = options?;
    let selector = options.label_selector.as_deref().map(label_selector::parse).transpose();
    let selector = selector.map_err(|why| bad_request(format!("labelSelector: {why}")))?;
    let kind = scope.plural.as_deref().map(kind).transpose()?;
    api.check_listed(kind)?;
    let namespace = scope.namespace.map(inside);
    let (is_fresh, selector) = (options.fresh || selector.is_some(), selector.unwrap_or_default());
    let unconfirmed =
        |error| unavailable(format!("cannot confirm which objects there are: {}", describe(&error)));
    match (&api.origin, kind) {
        _ if !is_fresh => {}
        (_, None) => return Err(bad_request("fresh and labelSelector need a kind")),
        (_, Some(kind)) if *kind == SECRET => {
            return Err(bad_request("name each Secret: they cannot be selected"));
        }
        // `wait` would take an empty list to mean that there is nothing of this kind to wait for.
        (_, Some(kind)) if options.fresh && !api.tracks(kind) => return Err(untracked(kind)),
        (_, Some(kind)) if !api.tracks(kind) || namespace.as_deref().is_some_and(is_unsafe) => {
            return Ok(Json(Vec::new()));
        }
        (Origin::Cluster(client), Some(kind)) => {
            let stored = kubernetes::api(client, kind, namespace.as_deref());
            return api.list_stored(stored, kind, &selector).await.map(Json).map_err(unconfirmed);
        }
        (Origin::Directory(rescans), _) => {
            let read = tokio::time::timeout(CATCH_UP, rescan(rescans)).await;
            read.context("the files are still changing").flatten().map_err(unconfirmed)?;
        }
    }
    let in_scope = |Meta { name, labels, .. }: &Meta| {
        kind.is_none_or(|kind| kind == name.kind)
            && namespace.as_ref().is_none_or(|ns| *ns == name.namespace)
            && selector.matches(labels)
    };
    Ok(Json(api.shared.read(|engine, _| {
        let found = engine.records().filter(|(_, record)| in_scope(&record.meta));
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
) -> Result<Response, Failure> {
    let Query(options) = options?;
    let (name, proxy) = (api.resolve(address)?, options.proxy.as_deref());
    if options.fresh {
        api.refresh(&name).await?;
    }
    let found = api.shared.read(|engine, now| {
        let view = engine.find(&name).and_then(|id| engine.view(id, usize::MAX, proxy));
        view.ok_or_else(|| explain_absence(engine, &name, engine.absence(&name, now), proxy))
    });
    // The term may have ended meanwhile, and taken its objects along.
    api.check_listed(Some(name.kind))?;
    found.map_or_else(|absence| absence, |view| Ok(Json(view).into_response()))
}

fn explain_absence(
    engine: &Engine,
    name: &Name,
    absence: Absence,
    proxy: Option<&str>,
) -> Result<Response, Failure> {
    let is_known = proxy.map(|proxy| engine.knows_proxy(name, proxy));
    match absence {
        Absence::NeverSeen => Err(missing(name)),
        Absence::Loading => Err(unavailable("the server has not loaded its record of deletions yet")),
        Absence::Deleted
            if is_known == Some(false) && engine.ledger().awaits_reconnects(name.kind.source) =>
        {
            Err(unavailable("the server is waiting for its proxies to reconnect"))
        }
        Absence::Deleted => {
            let message = format!("there is no {name}: it was deleted, and no proxy holds it");
            let mut body = json!({"reason": NO_SUCH_OBJECT, "message": message, "deleted": true});
            if let Some(is_known) = is_known {
                body["proxy"] = json!({"known": is_known});
            }
            Ok((StatusCode::NOT_FOUND, Json(body)).into_response())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_that_has_what_a_restore_lost_has_not_caught_up() {
        let at = |generation, spec| Version {
            uid: "u".into(),
            generation,
            spec_digest: Digest(spec),
            metadata_hash: None,
        };
        for (before, stored, seen, expected) in [
            (at(3, 3), at(3, 3), at(3, 3), true),
            (at(2, 2), at(3, 3), at(2, 2), false),
            (at(2, 2), at(3, 3), at(4, 4), true),
            (at(5, 5), at(3, 3), at(5, 5), false),
            (at(5, 5), at(3, 3), at(3, 3), true),
            (at(5, 5), at(5, 9), at(5, 5), false),
        ] {
            assert_eq!(has_caught_up(Some(&before), Some(&stored), Some(&seen)), expected);
        }
    }
}
