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
    Client,
    api::DynamicObject,
    runtime::watcher::{self, Event},
};
use tokio::{sync::mpsc, task::JoinSet};

use super::{
    KINDS, Settings,
    access::{Credentials, Istiod},
    beacon::Beacons,
    discovery::{self, Address, Replicas},
    objects::{Objects, Sinks},
    observer::{Action, Observer},
    pods,
    reply::Reading,
};
use crate::{
    analysis::{
        self,
        watch::{Input, Outcome},
    },
    cluster,
    engine::Engine,
    hub::{self, Hub},
    logging::{Outage, describe},
    object::Kind,
    verdict::Validation,
};

const MAX_BATCH: usize = 256;
const RETRY: Duration = Duration::from_secs(1);

enum News {
    Object(&'static Kind, Box<Event<DynamicObject>>),
    Replicas(Result<Replicas, String>),
    PodDeleted(String),
    Reading(Arc<str>, Arc<Istiod>, Result<Reading, String>),
    Written(Result<(String, i64), String>),
}

struct Driver {
    observer: Observer,
    objects: Objects,
    replicas: BTreeMap<Arc<str>, (Arc<Istiod>, Arc<Outage>)>,
    credentials: Option<Credentials>,
    beacons: Beacons,
    writing: Arc<Outage>,
    /// At most one reading per replica, and one write.
    tasks: JoinSet<News>,
}

/// Runs for ever. It calls `on_loaded` whenever the engine has every object.
pub async fn run(hub: Arc<Hub>, client: Client, settings: Settings, on_loaded: impl Fn() + Send) {
    let Settings { flags, observer } = settings;
    let (to_analysis, inputs) = mpsc::channel(MAX_BATCH);
    let mut analysis = JoinSet::new();
    let analysis_settings = analysis::watch::Settings {
        istio_namespace: flags.istio_namespace.clone(),
        patience: observer.patience,
    };
    analysis.spawn(analysis::watch::run(client.clone(), analysis_settings, inputs, publisher(hub.clone())));

    let mut news = sources(&client, &flags).ready_chunks(MAX_BATCH);
    let mut driver = Driver {
        observer: Observer::new(observer, Instant::now()),
        replicas: BTreeMap::new(),
        credentials: flags.istiod_service.as_ref().map(|service| Credentials {
            client: client.clone(),
            namespace: service.namespace.clone(),
            service_account: flags.istiod_service_account.clone(),
            token_file: flags.istiod_token_file.clone(),
        }),
        beacons: Beacons { client, namespace: flags.istio_namespace.clone() },
        writing: Arc::new(Outage::new("writing the beacon")),
        objects: Objects::new(flags),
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
            () = hub::sleep_until(deadline) => Vec::new(),
            _ = analysis.join_next() => return,
        };
        let mut inputs = Vec::new();
        let actions = hub.update(|engine, now| {
            for news in batch {
                driver.take(news, engine, &mut inputs, now);
            }
            driver.observer.advance(&mut engine.ledger, now)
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

fn publisher(hub: Arc<Hub>) -> impl FnMut(Outcome) + Send {
    move |Outcome { uid, generation, findings }| {
        let (errors, warnings) = Validation::split(&findings);
        hub.update(|engine, _| engine.set_validation(&uid, generation, Validation::new(&errors, &warnings)));
    }
}

fn sources(client: &Client, flags: &super::Args) -> BoxStream<'static, News> {
    let replicas = if let Some(service) = &flags.istiod_service {
        discovery::follow(client.clone(), service).boxed()
    } else {
        let replica =
            |url: &String| (url.clone(), Address { monitoring: url.clone(), secure_xds: None, pod: None });
        stream::iter([Ok(flags.istiod.iter().map(replica).collect())]).boxed()
    };
    let others =
        [replicas.map(News::Replicas).boxed(), pods::deletions(client.clone()).map(News::PodDeleted).boxed()];
    stream::select_all(KINDS.iter().map(|kind| objects_of(client, kind)).chain(others)).boxed()
}

fn objects_of(client: &Client, kind: &'static Kind) -> BoxStream<'static, News> {
    let watch = cluster::watch(cluster::api(client, kind, None), watcher::Config::default().page_size(200));
    let watch = watch.map(|event| match event {
        // Older releases lack some kinds. With no CRD, there are no objects.
        Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 404 => {
            Ok(Event::InitDone)
        }
        event => event,
    });
    let explain = move |error| anyhow::Error::from(error).context(kind.name);
    cluster::log_failures(watch, "watching a kind of Istio's", explain)
        .map(move |event| News::Object(kind, Box::new(event)))
        .boxed()
}

impl Driver {
    async fn recall_census(&mut self) {
        let outage = Outage::new("reading the beacon");
        loop {
            if let Some(proxies) = outage.note(self.beacons.last_census().await) {
                return self.observer.expect_proxies(proxies, Instant::now());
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
            News::Replicas(Ok(found)) => self.set_replicas(found, now),
            News::Replicas(Err(cause)) => observer.handle_replicas(Err(cause), now),
            News::PodDeleted(name) => observer.handle_pod_deleted(&name, now),
            News::Reading(name, from, reading) => {
                if self.replicas.get(&name).is_some_and(|(istiod, _)| Arc::ptr_eq(istiod, &from)) {
                    observer.handle_reading(&name, reading, now);
                }
            }
            News::Written(written) => observer.handle_written(written, now),
        }
    }

    fn set_replicas(&mut self, found: Replicas, now: Instant) {
        // One that has moved is a new one, so the observer must first see it go.
        self.replicas.retain(|name, (istiod, _)| found.get(&**name) == Some(&istiod.address));
        self.observer.handle_replicas(Ok(self.replicas.keys().cloned().collect()), now);
        for (name, address) in found {
            self.replicas.entry(name.into()).or_insert_with_key(|name| {
                tracing::info!(replica = &**name, "watching istiod");
                (
                    Arc::new(Istiod::new(address, self.credentials.clone())),
                    Arc::new(Outage::new("reading istiod")),
                )
            });
        }
        self.observer.handle_replicas(Ok(self.replicas.keys().cloned().collect()), now);
    }

    fn start(&mut self, action: Action) {
        match action {
            Action::Read { replica, connections, listing } => {
                let Some((istiod, outage)) = self.replicas.get(&replica).cloned() else { return };
                self.tasks.spawn(async move {
                    let reading = noted(&outage, &replica, istiod.read(connections, listing).await);
                    News::Reading(replica, istiod, reading)
                });
            }
            Action::Write { beacon, proxies } => {
                tracing::debug!(round = self.observer.rounds(), ?beacon, "writing the beacon");
                let (beacons, outage) = (self.beacons.clone(), self.writing.clone());
                self.tasks.spawn(async move {
                    News::Written(noted(&outage, &beacons.namespace, beacons.write(beacon, proxies).await))
                });
            }
        }
    }
}

/// Logs the start of a failure, and keeps its cause for the condition's message.
fn noted<T>(outage: &Outage, subject: &str, result: anyhow::Result<T>) -> Result<T, String> {
    let cause = result.as_ref().err().map(describe);
    outage
        .note(result.map_err(|error| error.context(subject.to_owned())))
        .ok_or_else(|| cause.unwrap_or_default())
}
