//! Carries out what the observer asks for, and brings it the answers.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Client, ResourceExt,
    api::DynamicObject,
    runtime::watcher::{self, Event},
};
use tokio::{sync::mpsc, task::JoinSet};

use super::{
    Settings, analysis,
    beacon::Beacons,
    client::{Credentials, Istiod},
    discovery::{self, Found},
    objects::{Objects, Sinks},
    pods::{self, SlimPod},
};
use crate::{
    engine::Engine,
    kubernetes,
    kubernetes::relist::{Change, keyed_by},
    logging::{Outage, describe},
    model::{istio_kinds::KINDS, object::Kind, status::Validation},
    server::{
        clock,
        istio::analysis::{Input, Outcome},
        shared_engine::SharedEngine,
    },
    sources::istio::{
        observer::{Action, Census, Observer, Target, WriteError},
        reply::Reading,
    },
};

const MAX_BATCH: usize = 256;
const RETRY: Duration = Duration::from_secs(1);

enum News {
    Object(&'static Kind, Box<Change<DynamicObject, (String, String)>>),
    Istiods(Result<Found, String>),
    Pod(Box<Change<SlimPod, String>>),
    Reading(Arc<str>, Arc<Istiod>, Box<Result<Reading, String>>),
    Written(Result<(String, i64), WriteError>),
}

struct Driver {
    observer: Observer,
    objects: Objects,
    istiods: BTreeMap<Arc<str>, (Arc<Istiod>, Arc<Outage>)>,
    credentials: Credentials,
    beacons: Beacons,
    writing: Arc<Outage>,
    /// At most one reading per istiod, and one write.
    tasks: JoinSet<News>,
}

/// Runs for ever. It calls `on_loaded` whenever the engine has every object.
pub async fn run(shared: Arc<SharedEngine>, client: Client, settings: Settings, on_loaded: impl Fn() + Send) {
    let observer = settings.observer;
    let (to_analysis, inputs) = mpsc::channel(MAX_BATCH);
    let mut analysis = JoinSet::new();
    let analysis_settings = analysis::Settings {
        istio_namespace: settings.root_namespace.clone(),
        cluster_domain: settings.cluster_domain.clone(),
        patience: observer.patience,
    };
    analysis.spawn(analysis::run(client.clone(), analysis_settings, inputs, publisher(shared.clone())));

    let mut news = sources(&client, &settings).ready_chunks(MAX_BATCH);
    let mut driver = Driver {
        observer: Observer::new(
            observer,
            &settings.root_namespace,
            settings.ignored_proxies.clone(),
            Instant::now(),
        ),
        istiods: BTreeMap::new(),
        credentials: Credentials { client: client.clone(), access: settings.access.clone() },
        beacons: Beacons { client, root_namespace: settings.root_namespace.clone() },
        writing: Arc::new(Outage::new("writing the beacon")),
        objects: Objects::new(settings),
        tasks: JoinSet::new(),
    };
    if !observer.read_only {
        driver.recall_census().await;
    }
    loop {
        let deadline = driver.observer.deadline(Instant::now());
        let batch = tokio::select! {
            Some(batch) = news.next() => batch,
            Some(done) = driver.tasks.join_next() => vec![done.expect("a task of the observer panicked")],
            () = clock::sleep_until(deadline) => Vec::new(),
            () = shared.istio_requested.notified() => Vec::new(),
            _ = analysis.join_next() => return,
        };
        let mut inputs = Vec::new();
        let actions = shared.update(|engine, now| {
            for news in batch {
                driver.take(news, engine, &mut inputs, now);
            }
            let (observer, analysis) = (&mut driver.observer, &mut inputs);
            driver.objects.follow_recalled_deletions(&mut Sinks { engine, observer, analysis, now });
            engine.advance_istio(&mut driver.observer, now)
        });
        for action in actions {
            driver.start(action);
        }
        if driver.objects.are_loaded() {
            on_loaded();
        }
        for input in inputs {
            _ = to_analysis.send(input).await;
        }
    }
}

fn publisher(shared: Arc<SharedEngine>) -> impl FnMut(Outcome) + Send {
    move |Outcome { uid, generation, findings }| {
        let (errors, warnings) = Validation::split(&findings);
        shared
            .update(|engine, _| engine.set_validation(&uid, generation, Validation::new(&errors, &warnings)));
    }
}

fn sources(client: &Client, settings: &Settings) -> BoxStream<'static, News> {
    let istiods = if settings.services.is_empty() {
        stream::iter([Ok(discovery::named(settings))]).boxed()
    } else {
        discovery::follow(client, settings).boxed()
    };
    let pods = pods::follow(client.clone()).map(|change| News::Pod(Box::new(change)));
    let others = [istiods.map(News::Istiods).boxed(), pods.boxed()];
    stream::select_all(KINDS.iter().map(|kind| objects_of(client, kind)).chain(others)).boxed()
}

fn objects_of(client: &Client, kind: &'static Kind) -> BoxStream<'static, News> {
    let watch =
        kubernetes::watch(kubernetes::api(client, kind, None), watcher::Config::default().page_size(200));
    let watch = watch.map(|event| match event {
        // Older releases lack some kinds. With no CRD, there are no objects.
        Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 404 => {
            Ok(Event::InitDone)
        }
        event => event,
    });
    let explain = move |error| anyhow::Error::from(error).context(kind.name);
    let events = kubernetes::log_failures(watch, "watching a kind of Istio's", explain);
    keyed_by(events, |object| (object.namespace().unwrap_or_default(), object.name_any()))
        .map(move |event| News::Object(kind, Box::new(event)))
        .boxed()
}

impl Driver {
    async fn recall_census(&mut self) {
        let outage = Outage::new("reading the beacon");
        loop {
            if let Some(census) = outage.note(self.beacons.last_census().await) {
                return self.observer.expect_proxies(census, Instant::now());
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    fn take(&mut self, news: News, engine: &mut Engine, analysis: &mut Vec<Input>, now: Instant) {
        let observer = &mut self.observer;
        match news {
            News::Object(kind, event) => {
                self.objects.take(kind, *event, &mut Sinks { engine, observer, analysis, now });
            }
            News::Istiods(Ok(found)) => self.set_istiods(found, now),
            News::Istiods(Err(cause)) => observer.handle_istiods(Err(cause), now),
            News::Pod(change) => match *change {
                Change::ListStarted => {}
                Change::Applied(slim) => observer.handle_pod(&slim.name(), Some(slim.pod), now),
                Change::Deleted(slim) => observer.handle_pod(&slim.name(), None, now),
                Change::ListEnded(listed) => observer.handle_pods_listed(&listed, now),
            },
            News::Reading(name, from, reading) => {
                if self.istiods.get(&name).is_some_and(|(istiod, _)| Arc::ptr_eq(istiod, &from)) {
                    observer.handle_reading(&name, *reading, now);
                }
            }
            News::Written(written) => observer.handle_written(written, now),
        }
    }

    fn set_istiods(&mut self, found: Found, now: Instant) {
        // An istiod that has moved is a new one, so the observer must first see it go.
        self.istiods.retain(|name, (istiod, _)| found.get(&**name) == Some(&istiod.address));
        self.announce_istiods(now);
        for (name, address) in found {
            self.istiods.entry(name.into()).or_insert_with_key(|name| {
                tracing::info!(istiod = &**name, revisions = address.revisions.join(","), "watching istiod");
                (
                    Arc::new(Istiod::new(address, self.credentials.clone())),
                    Arc::new(Outage::new("reading istiod")),
                )
            });
        }
        self.announce_istiods(now);
    }

    fn announce_istiods(&mut self, now: Instant) {
        let istiods =
            self.istiods.iter().map(|(name, (istiod, _))| (name.clone(), istiod.address.revisions.clone()));
        self.observer.handle_istiods(Ok(istiods.collect()), now);
    }

    fn start(&mut self, action: Action) {
        match action {
            Action::Read { istiod: name, connections, listing } => {
                let Some((istiod, outage)) = self.istiods.get(&name).cloned() else { return };
                self.tasks.spawn(async move {
                    let reading = noted(&outage, &name, istiod.read(connections, listing).await);
                    News::Reading(name, istiod, Box::new(reading))
                });
            }
            Action::Write { target, census } => {
                tracing::debug!(round = self.observer.rounds(), ?target, "writing the beacon");
                let (beacons, outage) = (self.beacons.clone(), self.writing.clone());
                self.tasks
                    .spawn(async move { News::Written(write(&beacons, &target, census, &outage).await) });
            }
        }
    }
}

async fn write(
    beacons: &Beacons,
    target: &Target,
    census: Census,
    outage: &Outage,
) -> Result<(String, i64), WriteError> {
    let written = beacons.write(target, census).await;
    let status = written.as_ref().err().and_then(kubernetes::status_code);
    let is_denied = status.is_some_and(|status| [400, 403, 422].contains(&status.as_u16()));
    let written = match &target.namespace {
        None => noted(outage, &beacons.root_namespace, written),
        // The observer writes to the root namespace instead, so this is no outage.
        Some(namespace) => written.map_err(|error| describe(&error)).inspect_err(|cause| {
            tracing::info!(
                namespace = &**namespace,
                cause,
                "cannot write a beacon here; using the root namespace"
            );
        }),
    };
    written.map_err(|cause| WriteError { cause, is_denied })
}

/// Logs the start of a failure, and keeps its cause for the condition's message.
fn noted<T>(outage: &Outage, subject: &str, result: anyhow::Result<T>) -> Result<T, String> {
    let cause = result.as_ref().err().map(describe);
    outage
        .note(result.map_err(|error| error.context(subject.to_owned())))
        .ok_or_else(|| cause.unwrap_or_default())
}
