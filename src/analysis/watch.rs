//! Keeps analysis in step with a cluster.

use std::{collections::BTreeSet, time::Duration};

use futures::{StreamExt as _, future, stream, stream::BoxStream};
use k8s_openapi::api::core::v1::{Namespace, Pod, Service};
use kube::{Api, Client, runtime::watcher};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

pub use super::Outcome;
use super::{
    Id, Object, Publisher,
    slim::{Kind, PAGE_SIZE, Slim},
};
use crate::{cluster, logging::describe};

#[derive(Clone, Debug)]
pub struct Settings {
    /// The mesh's root namespace.
    pub istio_namespace: String,
    /// How long a finding that rests on Pods must last before it is published.
    pub patience: Duration,
}

/// News of Istio's own objects, from a caller that watches them.
#[derive(Clone, Debug)]
pub enum Input {
    /// The whole object, with its `kind`. Its `status` tells what was published before a restart.
    Apply(serde_json::Value),
    Delete {
        kind: String,
        namespace: String,
        name: String,
    },
    /// Every object of every kind has been applied once.
    Synced,
}

/// Watches Services, Pods and Namespaces until `istio_objects` closes. Once those and the caller
/// have synced, it publishes an outcome for each Istio object, and another whenever the object has
/// a new generation or other findings.
pub async fn run(
    client: Client,
    settings: Settings,
    mut istio_objects: mpsc::Receiver<Input>,
    mut publish: impl FnMut(Outcome) + Send,
) {
    let mut publisher = Publisher::new(&settings.istio_namespace, settings.patience);
    let (mut feeds, streams): (Vec<_>, Vec<_>) =
        [follow::<Service>(&client), follow::<Pod>(&client), follow::<Namespace>(&client)]
            .into_iter()
            .unzip();
    let numbered =
        streams.into_iter().enumerate().map(|(feed, events)| events.map(move |event| (feed, event)));
    let mut events = stream::select_all(numbered);
    let mut is_caller_synced = false;
    loop {
        let wake = publisher.next_wake();
        tokio::select! {
            input = istio_objects.recv() => match input {
                Some(Input::Apply(json)) => publisher.apply(Object::istio(&json, "default")),
                Some(Input::Delete { kind, namespace, name }) => publisher.remove(&Id { kind, namespace, name }),
                Some(Input::Synced) => is_caller_synced = true,
                None => return,
            },
            Some((feed, event)) = events.next() => feeds[feed].handle(event, &mut publisher),
            () = sleep_until_some(wake) => {}
        }
        if is_caller_synced && feeds.iter().all(|feed| feed.has_listed) {
            publisher.poll(Instant::now().into_std()).into_iter().for_each(&mut publish);
        }
    }
}

async fn sleep_until_some(wake: Option<std::time::Instant>) {
    match wake {
        Some(wake) => sleep_until(wake.into()).await,
        None => future::pending().await,
    }
}

type Event = watcher::Result<watcher::Event<Object>>;

/// The state of one kind's watch.
#[derive(Default)]
struct Feed {
    kind: String,
    /// What the list under way has shown so far.
    listed: BTreeSet<Id>,
    has_listed: bool,
    /// Whether the present outage has been logged.
    has_warned: bool,
}

fn follow<K: Kind>(client: &Client) -> (Feed, BoxStream<'static, Event>) {
    use watcher::Event::{Apply, Delete, Init, InitApply, InitDone};

    let config = watcher::Config::default().page_size(PAGE_SIZE);
    let events = cluster::watch(Api::<Slim<K>>::all(client.clone()), config).map(|event| {
        Ok(match event? {
            Init => Init,
            InitApply(slim) => InitApply(slim.into_object()),
            InitDone => InitDone,
            Apply(slim) => Apply(slim.into_object()),
            Delete(slim) => Delete(slim.into_object()),
        })
    });
    (Feed { kind: K::kind(&()).into_owned(), ..Feed::default() }, events.boxed())
}

impl Feed {
    fn handle(&mut self, event: Event, publisher: &mut Publisher) {
        match event {
            Ok(watcher::Event::Init) => self.listed.clear(),
            Ok(watcher::Event::InitApply(object)) => {
                self.listed.insert(object.id.clone());
                publisher.apply(object);
            }
            Ok(watcher::Event::InitDone) => {
                publisher.keep_only(&self.kind, &std::mem::take(&mut self.listed));
                (self.has_listed, self.has_warned) = (true, false);
            }
            Ok(watcher::Event::Apply(object)) => {
                self.has_warned = false;
                publisher.apply(object);
            }
            Ok(watcher::Event::Delete(object)) => publisher.remove(&object.id),
            // The server ends a watch that has fallen behind, and a new list follows.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
            Err(error) if self.has_warned => tracing::debug!(kind = self.kind, %error, "still cannot watch"),
            Err(error) => {
                self.has_warned = true;
                let error = describe(&error.into());
                tracing::warn!(kind = self.kind, %error, "cannot watch; PassedValidation may be absent or stale meanwhile");
            }
        }
    }
}
