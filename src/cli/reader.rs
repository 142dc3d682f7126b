//! Reads rollouts, from objects' status or from a server's HTTP API.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use kube::{
    api::{DynamicObject, ListParams, WatchEvent, WatchParams},
    runtime::watcher::{self, Event},
};

use super::remote::{Credentials, Remote};
use crate::{
    cluster::{self, Access},
    object::{Kind, Meta, Name},
    view::View,
};

const POLL: Duration = Duration::from_millis(100);
/// The pause before asking the API server again, and between polls of a whole list.
const SLOW_POLL: Duration = Duration::from_millis(500);
/// As kubectl's.
const PAGE_SIZE: u32 = 500;

#[derive(clap::Args)]
pub(super) struct Source {
    /// Ask this rollcall server, such as 127.0.0.1:18002, rather than the cluster
    #[arg(long, value_name = "URL")]
    pub(super) server: Option<String>,
    #[command(flatten)]
    credentials: Credentials,
    #[command(flatten)]
    access: Access,
}

impl Source {
    pub(super) async fn reader(&self) -> anyhow::Result<Reader> {
        if self.server.is_some() {
            return Ok(Reader::Server(Box::new(self.remote()?)));
        }
        let client = self.access.client().await;
        Ok(Reader::Cluster(
            client.context(
                "no cluster to ask (to ask a rollcall server instead, add --server 127.0.0.1:18002)",
            )?,
        ))
    }

    /// For what only a server knows. Without `--server`, it is the one that `rollcall serve` starts here.
    pub(super) fn remote(&self) -> anyhow::Result<Remote> {
        ensure!(
            self.server.is_some() || (self.access.context.is_none() && self.access.kubeconfig.is_none()),
            "only that cluster's rollcall server knows this: forward its port 18002 with `kubectl port-forward`, \
             and add --server 127.0.0.1:18002"
        );
        Remote::new(self.server.as_deref().unwrap_or("127.0.0.1:18002"), &self.credentials)
    }
}

pub(super) enum Reader {
    Cluster(kube::Client),
    Server(Box<Remote>),
}

/// Objects of one kind, which may or may not have changed.
pub(super) struct News {
    pub(super) kind: &'static Kind,
    pub(super) views: Vec<View>,
    /// Any other has been deleted.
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

impl Reader {
    pub(super) fn default_namespace(&self) -> &str {
        match self {
            Self::Cluster(client) => client.default_namespace(),
            Self::Server(_) => "default",
        }
    }

    /// With `fresh`, a server first makes sure that it has seen the latest edit.
    pub(super) async fn get(
        &self,
        name: &Name,
        fresh: bool,
        proxy: Option<&str>,
    ) -> anyhow::Result<Option<View>> {
        match self {
            Self::Cluster(client) => {
                match cluster::in_time(cluster::api(client, name.kind, Some(&name.namespace)).get(&name.name))
                    .await
                {
                    Ok(object) => Ok(Some(view(name.kind, &object))),
                    Err(error) if cluster::is_missing_object(&error) => Ok(None),
                    Err(error) => Err(cluster::explain(name.kind, error)),
                }
            }
            Self::Server(remote) => remote.object(name, fresh, proxy).await,
        }
    }

    pub(super) async fn list(
        &self,
        kind: &'static Kind,
        namespace: Option<&str>,
    ) -> anyhow::Result<Vec<View>> {
        match self {
            Self::Cluster(client) => {
                let (api, params) =
                    (cluster::api(client, kind, namespace), ListParams::default().limit(PAGE_SIZE));
                cluster::list(api, params).map_ok(|object| view(kind, &object)).try_collect().await
            }
            Self::Server(remote) => remote.objects(kind, namespace).await,
        }
    }

    /// The object now and whenever it may have changed, for ever. It needs no right to list.
    pub(super) fn follow<'a>(
        &'a self,
        name: &'a Name,
        proxy: Option<&'a str>,
    ) -> BoxStream<'a, anyhow::Result<Option<View>>> {
        let pause = if matches!(self, Self::Cluster(_)) { SLOW_POLL } else { POLL };
        let reads = stream::unfold((true, true), move |(first, fresh)| async move {
            if !first {
                tokio::time::sleep(pause).await;
            }
            let read = self.get(name, fresh, proxy).await;
            let fresh = fresh && read.is_err();
            Some((read, (false, fresh)))
        });
        let Self::Cluster(client) = self else { return reads.boxed() };
        let changes = move || async move {
            let params = WatchParams::default().fields(&format!("metadata.name={}", name.name));
            // With no version to start from, the watch opens with the object as it is now.
            let events = cluster::api(client, name.kind, Some(&name.namespace)).watch(&params, "").await;
            let events = stream::iter(events).flatten().take_while(|event| std::future::ready(event.is_ok()));
            events.filter_map(async move |event| match event.ok()? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    Some(Ok(Some(view(name.kind, &object))))
                }
                WatchEvent::Deleted(_) => Some(Ok(None)),
                WatchEvent::Bookmark(_) | WatchEvent::Error(_) => None,
            })
        };
        reads.flat_map(move |read| stream::iter([read]).chain(stream::once(changes()).flatten())).boxed()
    }

    /// Objects as they change. A server's come whole each time.
    pub(super) fn follow_all<'a>(
        &'a self,
        kind: &'static Kind,
        namespace: Option<&'a str>,
    ) -> BoxStream<'a, anyhow::Result<News>> {
        let Self::Cluster(client) = self else {
            let poll = move |()| async move {
                tokio::time::sleep(SLOW_POLL).await;
                Ok(News::whole(kind, self.list(kind, namespace).await?))
            };
            return stream::repeat(()).then(poll).boxed();
        };
        let mut listed = Vec::new();
        let events = cluster::watch(cluster::api(client, kind, namespace), watcher::Config::default());
        let news = events.map_ok(move |event| {
            let mut views = Vec::new();
            match event {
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
