//! Keeps analysis in step with a cluster.

use std::time::Duration;

use futures::{StreamExt as _, stream, stream::BoxStream};
use k8s_openapi::api::core::v1::{Namespace, Pod, Service};
use kube::{
    Api, Client,
    runtime::watcher::{self, Event},
};
use tokio::{sync::mpsc, time::Instant};

pub use crate::validation::analysis::Outcome;
use crate::{
    kubernetes,
    kubernetes::relist::{Change, keyed_by},
    server::clock::sleep_until,
    validation::{
        analysis::{
            Id, Object, Publisher,
            slim::{Kind, PAGE_SIZE, Slim},
        },
        istio,
    },
};

#[derive(Clone, Debug)]
pub struct Settings {
    /// The mesh's root namespace.
    pub istio_namespace: String,
    /// The domain that the full names of Services end in.
    pub cluster_domain: String,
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
    let mut publisher =
        Publisher::new(&settings.istio_namespace, &settings.cluster_domain, settings.patience);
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
                Some(Input::Apply(json)) => {
                    publisher.apply(Object::istio(&json, "default").with_faults(istio::check_admitted(&json)));
                }
                Some(Input::Delete { kind, namespace, name }) => publisher.remove(&Id { kind, namespace, name }),
                Some(Input::Synced) => is_caller_synced = true,
                None => return,
            },
            Some((feed, event)) = events.next() => feeds[feed].handle(event, &mut publisher),
            () = sleep_until(wake) => {}
        }
        if is_caller_synced && feeds.iter().all(|feed| feed.has_listed) {
            publisher.poll(Instant::now().into_std()).into_iter().for_each(&mut publish);
        }
    }
}

/// The state of one kind's watch.
#[derive(Default)]
struct Feed {
    kind: String,
    has_listed: bool,
}

fn follow<K: Kind>(client: &Client) -> (Feed, BoxStream<'static, Change<Object, Id>>) {
    let config = watcher::Config::default().page_size(PAGE_SIZE);
    let watch = kubernetes::watch(Api::<Slim<K>>::all(client.clone()), config);
    let explain = |error| anyhow::Error::from(error).context(K::kind(&()));
    let events = kubernetes::log_failures(watch, "watching a kind that PassedValidation needs", explain);
    let events = events.map(|event| match event {
        Event::Init => Event::Init,
        Event::InitApply(slim) => Event::InitApply(slim.into_object()),
        Event::InitDone => Event::InitDone,
        Event::Apply(slim) => Event::Apply(slim.into_object()),
        Event::Delete(slim) => Event::Delete(slim.into_object()),
    });
    (
        Feed { kind: K::kind(&()).into_owned(), ..Feed::default() },
        keyed_by(events, |object| object.id.clone()).boxed(),
    )
}

impl Feed {
    fn handle(&mut self, change: Change<Object, Id>, publisher: &mut Publisher) {
        match change {
            Change::ListStarted => {}
            Change::Applied(object) => publisher.apply(object),
            Change::Deleted(object) => publisher.remove(&object.id),
            Change::ListEnded(listed) => {
                publisher.keep_only(&self.kind, &listed);
                self.has_listed = true;
            }
        }
    }
}
