//! Reads rollouts, from objects' status or from a server's HTTP API.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use kube::{
    api::{DynamicObject, ListParams},
    core::Selector,
    runtime::watcher::{self, Event},
};

use super::{
    kubeconfig::KubeconfigArgs,
    remote::{Credentials, Remote},
    retry,
};
use crate::{
    kubernetes,
    model::{
        beacon::is_beacon,
        object::{Kind, Meta, Name, SECRET},
        view::View,
    },
    rollout::goal::{Missing, Seen},
};

/// The pause between polls of a whole list.
const POLL: Duration = Duration::from_millis(500);
/// As kubectl's.
const PAGE_SIZE: u32 = 500;

#[derive(clap::Args)]
pub(super) struct ReaderArgs {
    /// Ask this rollcall server, such as 127.0.0.1:18002, rather than the cluster
    #[arg(long, value_name = "URL")]
    pub(super) server: Option<String>,
    #[command(flatten)]
    credentials: Credentials,
    #[command(flatten)]
    kube: KubeconfigArgs,
}

impl ReaderArgs {
    pub(super) async fn reader(&self) -> anyhow::Result<Reader> {
        if self.server.is_some() {
            return Ok(Reader::Server(Box::new(self.remote()?)));
        }
        let client = retry::client(&self.kube.access()).await;
        Ok(Reader::Cluster(
            client.context(
                "no cluster to ask (to ask a rollcall server instead, add --server 127.0.0.1:18002)",
            )?,
        ))
    }

    /// The namespace that `-n` gives, or else the kubeconfig's.
    pub(super) fn namespace(&self, given: Option<&str>) -> anyhow::Result<String> {
        match given {
            Some(namespace) => Ok(namespace.to_owned()),
            None => self.kube.access().namespace().context("cannot tell the namespace (name one with -n)"),
        }
    }

    /// The server to ask for what no status shows. Without `--server`, it is the default address of `rollcall serve`.
    pub(super) fn remote(&self) -> anyhow::Result<Remote> {
        ensure!(
            self.server.is_some() || (self.kube.context.is_none() && self.kube.kubeconfig.is_none()),
            "only that cluster's rollcall server knows this: forward its port 18002 with `kubectl port-forward`, \
             and add --server 127.0.0.1:18002"
        );
        Remote::new(self.server.as_deref().unwrap_or("127.0.0.1:18002"), &self.credentials)
    }
}

#[derive(Clone)]
pub(super) enum Reader {
    Cluster(kube::Client),
    Server(Box<Remote>),
}

/// Which objects of a kind to list.
#[derive(Clone, Copy, Default)]
pub(super) struct Scope<'a> {
    /// `None` for all.
    pub(super) namespace: Option<&'a str>,
    pub(super) selector: Option<&'a Selector>,
    /// A server first makes sure that it has seen every new object.
    pub(super) fresh: bool,
}

/// Objects of one kind, which may or may not have changed.
pub(super) struct News {
    pub(super) kind: &'static Kind,
    pub(super) views: Vec<View>,
    /// Whether `views` has all objects of the kind, so that any other has been deleted.
    pub(super) is_whole: bool,
}

impl News {
    pub(super) fn whole(kind: &'static Kind, views: Vec<View>) -> Self {
        Self { kind, views, is_whole: true }
    }
}

fn view(kind: &'static Kind, object: &DynamicObject) -> View {
    let meta = Meta::of(kind, object);
    View::new(&meta, &meta.status)
}

/// One object as it was read.
#[derive(Clone)]
pub(super) struct Read {
    pub(super) seen: Seen,
    /// Its `resourceVersion`, if it came from an API server.
    pub(super) version: Option<u64>,
}

impl Read {
    pub(super) const MISSING: Self =
        Self { seen: Seen::Missing(Missing { deleted: false, proxy_known: false }), version: None };

    pub(super) fn of(kind: &'static Kind, object: &DynamicObject) -> Self {
        let version = object.metadata.resource_version.as_ref().and_then(|version| version.parse().ok());
        Self { seen: Some(view(kind, object)).into(), version }
    }
}

impl Reader {
    /// Fails for a kind whose rollout this reader cannot see.
    pub(super) fn check_kind(&self, kind: &Kind) -> anyhow::Result<()> {
        ensure!(
            *kind != SECRET || matches!(self, Self::Server(_)),
            "a Secret has no status, so only the server knows which proxies have it: add --server, such as \
             --server 127.0.0.1:18002"
        );
        Ok(())
    }

    /// With `fresh`, a server first makes sure that it has seen the latest edit.
    pub(super) async fn get(&self, name: &Name, fresh: bool, proxy: Option<&str>) -> anyhow::Result<Read> {
        self.check_kind(name.kind)?;
        match self {
            Self::Cluster(client) => {
                match kubernetes::in_time(
                    kubernetes::api(client, name.kind, Some(&name.namespace)).get(&name.name),
                )
                .await
                {
                    Ok(object) => Ok(Read::of(name.kind, &object)),
                    Err(error) if kubernetes::is_missing_object(&error) => Ok(Read::MISSING),
                    Err(error) => Err(kubernetes::explain(name.kind, error)),
                }
            }
            Self::Server(remote) => {
                Ok(Read { seen: remote.object(name, fresh, proxy).await?, version: None })
            }
        }
    }

    pub(super) async fn list(&self, kind: &'static Kind, scope: Scope<'_>) -> anyhow::Result<Vec<View>> {
        self.check_kind(kind)?;
        match self {
            Self::Cluster(client) => {
                let api = kubernetes::api(client, kind, scope.namespace);
                let label_selector = scope.selector.map(Selector::to_string);
                let params = ListParams { label_selector, ..ListParams::default() }.limit(PAGE_SIZE);
                let objects =
                    kubernetes::list(api, params).try_filter(|object| std::future::ready(!is_beacon(object)));
                objects.map_ok(|object| view(kind, &object)).try_collect().await
            }
            Self::Server(remote) => remote.objects(kind, scope).await,
        }
    }

    /// Objects as they change. A server sends the whole list each time.
    pub(super) fn follow_all<'a>(
        &'a self,
        kind: &'static Kind,
        scope: Scope<'a>,
    ) -> BoxStream<'a, anyhow::Result<News>> {
        let Self::Cluster(client) = self else {
            let poll = move |()| async move {
                tokio::time::sleep(POLL).await;
                Ok(News::whole(kind, self.list(kind, scope).await?))
            };
            return stream::repeat(()).then(poll).boxed();
        };
        let mut listed = Vec::new();
        let label_selector = scope.selector.map(Selector::to_string);
        let config = watcher::Config { label_selector, ..watcher::Config::default() };
        let events = kubernetes::watch(kubernetes::api(client, kind, scope.namespace), config);
        let news = events.map_ok(move |event| {
            let mut views = Vec::new();
            match event {
                Event::Apply(object) | Event::InitApply(object) | Event::Delete(object)
                    if is_beacon(&object) => {}
                Event::Apply(object) => views.push(view(kind, &object)),
                Event::Delete(object) => views.push(View { deleted: true, ..view(kind, &object) }),
                Event::Init => listed.clear(),
                Event::InitApply(object) => listed.push(view(kind, &object)),
                Event::InitDone => return News::whole(kind, std::mem::take(&mut listed)),
            }
            News { kind, views, is_whole: false }
        });
        news.err_into().boxed()
    }
}
