//! Wires the server together, and takes it apart again.

mod cluster;
mod ports;
mod workers;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context as _;
use tokio::{sync::mpsc, task::JoinSet};
use tokio_util::sync::CancellationToken;

pub use self::ports::Addresses;
use self::{cluster::Cluster, ports::Ports, workers::Workers};
use crate::{
    access::{self, Doors},
    ads::{self, shedding::Shedding},
    api::{Api, Foreign, Origin},
    engine::Engine,
    envoy::Schema,
    hub::Hub,
    istio,
    object::{Kind, XDS_CONFIG},
    replica, status,
    store::directory::Directory,
    track::{self, Tracker},
};

/// How long a stop waits for the last writes and for clients to hang up.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the leader is given to hear that the last streams have closed.
const LAST_WORD: Duration = Duration::from_millis(200);

pub enum Store {
    Cluster(kube::Client),
    Directory(PathBuf),
}

pub struct Config {
    pub store: Store,
    pub ads: ads::Settings,
    /// `None` with status off.
    pub status: Option<status::Settings>,
    pub descriptors: Vec<PathBuf>,
    /// `None` if no istiod is watched.
    pub istio: Option<istio::Settings>,
    /// `None` if it runs alone.
    pub replica: Option<replica::Settings>,
    pub max_connection_age: Option<Duration>,
    pub track: track::Settings,
    pub addresses: Addresses,
    pub access: access::Settings,
}

impl Config {
    /// Serves a directory on whatever loopback ports are free.
    pub fn for_directory(directory: PathBuf) -> Self {
        let any = SocketAddr::from(([127, 0, 0, 1], 0));
        Self {
            store: Store::Directory(directory),
            ads: ads::Settings::default(),
            status: None,
            descriptors: Vec::new(),
            istio: None,
            track: track::Settings::default(),
            replica: None,
            max_connection_age: None,
            addresses: Addresses { xds: any, grpc: any, http: any, metrics: None },
            access: access::Settings::default(),
        }
    }
}

/// A running server. Dropping it stops it at once, as a crash would.
pub struct App {
    /// As bound.
    pub addresses: Addresses,
    hub: Arc<Hub>,
    shedding: Shedding,
    drain_time: Duration,
    /// From this on it takes no new proxy and does not lead.
    leave: CancellationToken,
    /// Its proxies have gone.
    stop: CancellationToken,
    /// Each ends by itself after `leave`, and never before.
    tasks: JoinSet<()>,
    xds_workers: Workers,
}

impl App {
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let Config {
            store,
            ads,
            status,
            descriptors,
            istio,
            replica,
            max_connection_age,
            track,
            mut addresses,
            access,
        } = config;
        let schema = Arc::new(Schema::load(&descriptors)?);
        let client = if let Store::Cluster(client) = &store { Some(client.clone()) } else { None };
        let kinds = [&XDS_CONFIG].into_iter().chain(istio.iter().flat_map(|_| &istio::KINDS));
        let resources = kinds.map(Kind::resource).chain(track.kinds.clone()).collect();
        let doors = Doors::new(access, client.clone(), &ads.root_namespace, resources)?;
        let ports = Ports::bind(&mut addresses, &doors)?;

        let engine = Engine::new(ads.clone(), status.as_ref(), matches!(store, Store::Cluster(_)));
        let hub = Hub::new(match &replica {
            Some(replica) => engine.into_replica(replica.id.clone(), ads.clone()),
            None => engine,
        });
        let (leave, stop) = (CancellationToken::new(), CancellationToken::new());
        let mut app = Self {
            addresses,
            hub: hub.clone(),
            shedding: Shedding::new(max_connection_age),
            drain_time: replica.as_ref().map_or(Duration::ZERO, |replica| replica.drain_time),
            leave: leave.clone(),
            stop: stop.clone(),
            tasks: JoinSet::new(),
            xds_workers: Workers::start()?,
        };
        let tracker = client.and_then(|client| Tracker::new(&hub, &client, track));
        if let Some(tracker) = &tracker {
            app.spawn_until_stop(tracker.clone().discover());
            app.spawn_until_stop(tracker.clone().watch_objects());
        }
        let foreign = (istio.is_some() || tracker.is_some())
            .then(|| Arc::new(Foreign { has_istio: istio.is_some(), tracker, ..Foreign::default() }));
        let origin = match store {
            Store::Directory(root) => {
                let (rescans, requests) = mpsc::channel(64);
                app.spawn_until_stop(
                    Directory::open(hub.clone(), schema.clone(), &root).await?.run(requests),
                );
                Origin::Directory(rescans)
            }
            Store::Cluster(client) => {
                let cluster = Cluster {
                    hub: hub.clone(),
                    client: client.clone(),
                    leave: leave.clone(),
                    stop: stop.clone(),
                };
                if let Some(settings) = status {
                    app.tasks.spawn(status::writer::run(hub.clone(), client.clone(), settings, stop.clone()));
                }
                if let Some(settings) = replica {
                    doors.dialer.check()?;
                    app.tasks.spawn(cluster.clone().take_part(
                        settings,
                        ads.clone(),
                        doors.dialer.clone(),
                        foreign.clone(),
                    ));
                }
                if let Some((settings, foreign)) = istio.zip(foreign.clone()) {
                    app.spawn_until_stop(cluster.clone().observe_istio(settings, foreign));
                }
                app.tasks.spawn(cluster.follow_configs(schema.clone(), ads, foreign.clone()));
                Origin::Cluster(client)
            }
        };

        app.serve(ports, &doors, &Api { hub: hub.clone(), origin, foreign, leave, stop }, &schema).await;
        app.spawn_until_stop(doors.reload());
        app.spawn_until_stop(async move { hub.run_clock().await });
        Ok(app)
    }

    pub fn hub(&self) -> &Arc<Hub> {
        &self.hub
    }

    /// Serves until `signal`, then ends the streams and finishes the writes that are due.
    pub async fn run_until(mut self, signal: impl Future<Output = ()>) -> anyhow::Result<()> {
        tokio::select! {
            () = signal => {}
            // Half a server could leave a True standing that nobody maintains.
            Some(ended) = self.tasks.join_next() => {
                ended.context("a task of the server failed")?;
                anyhow::bail!("a task of the server ended by itself");
            }
        }
        self.leave.cancel();
        let proxies = self.hub.read(|engine, _| engine.ledger.connected(ads::SOURCE));
        if self.hub.leadership.others().is_empty() {
            self.shedding.start(proxies, Duration::ZERO);
        } else {
            tokio::time::sleep(self.shedding.start(proxies, self.drain_time) + LAST_WORD).await;
        }
        self.stop.cancel();
        _ = tokio::time::timeout(STOP_TIMEOUT, async { while self.tasks.join_next().await.is_some() {} })
            .await;
        Ok(())
    }

    fn spawn_until_stop(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        let stop = self.stop.clone();
        self.tasks.spawn(async move { _ = stop.run_until_cancelled(task).await });
    }
}

impl Drop for App {
    fn drop(&mut self) {
        self.shedding.start(0, Duration::ZERO);
        self.leave.cancel();
        self.stop.cancel();
    }
}
