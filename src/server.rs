//! Wires the server together, and takes it apart again.

pub mod ads;
pub mod api;
pub mod auth;
mod changes;
pub mod clock;
mod cluster_tasks;
pub mod csds;
mod gateway;
pub mod grpc;
pub mod istio;
pub mod leadership;
pub mod metrics;
pub(crate) mod plain_http;
pub(crate) mod ports;
pub mod replica;
pub mod report;
pub mod shared_engine;
pub(crate) mod signal;
pub mod sources;
pub mod status_writer;
pub mod store;
pub mod track;
mod workers;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context as _;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

pub use self::ports::Addresses;
use self::{
    ads::shedding::Shedding,
    api::{Api, Origin},
    auth::Guards,
    cluster_tasks::Cluster,
    ports::Ports,
    shared_engine::SharedEngine,
    sources::Sources,
    store::{
        deletions,
        directory::{Directory, Location, Persistence},
        servers::OtherServers,
    },
    track::Tracker,
    workers::Workers,
};
use crate::{
    engine::Engine, model::source::Source, rollout::writes, sources::ads::Settings as AdsSettings,
    validation::envoy::Schema,
};

/// How long a stop waits for the last writes and for clients to disconnect.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the leader is given to hear that the last streams have closed.
const FINAL_UPDATE_DELAY: Duration = Duration::from_millis(200);
/// How long the streams stay open for other servers to be told how many there are.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

pub enum Store {
    Cluster(kube::Client),
    Directory(PathBuf),
}

pub struct Config {
    pub store: Store,
    /// Only for a directory. With `None`, nothing is stored and no earlier run is waited for.
    pub state: Option<Location>,
    pub ads: AdsSettings,
    /// `None` with status off.
    pub status: Option<writes::Settings>,
    pub descriptors: Vec<PathBuf>,
    /// `None` if no istiod is watched.
    pub istio: Option<istio::Settings>,
    pub gateway_api: bool,
    /// `None` if it runs alone.
    pub replica: Option<replica::Settings>,
    pub max_connection_age: Option<Duration>,
    pub track: track::Settings,
    pub addresses: Addresses,
    pub access: auth::Settings,
}

impl Config {
    /// Serves a directory on whatever loopback ports are free.
    pub fn for_directory(directory: PathBuf) -> Self {
        let any = SocketAddr::from(([127, 0, 0, 1], 0));
        Self {
            store: Store::Directory(directory),
            state: None,
            ads: AdsSettings::default(),
            status: None,
            descriptors: Vec::new(),
            istio: None,
            gateway_api: false,
            track: track::Settings::default(),
            replica: None,
            max_connection_age: None,
            addresses: Addresses { xds: any, grpc: any, http: any, metrics: None },
            access: auth::Settings::default(),
        }
    }
}

/// A running server. Dropping it stops it at once, as a crash would.
pub struct App {
    /// As bound.
    pub addresses: Addresses,
    shared: Arc<SharedEngine>,
    shedding: Shedding,
    drain_time: Duration,
    other_servers: watch::Receiver<OtherServers>,
    /// Cancelled when the server starts to shut down. From then on it takes no new proxy and does not lead.
    leave: CancellationToken,
    /// Cancelled once its proxies have gone.
    stop: CancellationToken,
    /// Each ends by itself after `leave`, and never before.
    tasks: JoinSet<()>,
    xds_workers: Workers,
}

impl App {
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let Config {
            store,
            state,
            ads,
            status,
            descriptors,
            istio,
            gateway_api,
            replica,
            max_connection_age,
            track,
            mut addresses,
            access,
        } = config;
        let schema = Arc::new(Schema::load(&descriptors)?);
        let client = if let Store::Cluster(client) = &store { Some(client.clone()) } else { None };
        let sources = Sources::new(istio.is_some(), gateway_api, track.kinds.clone());
        let guards = Guards::new(access, client.clone(), &ads.root_namespace, sources.kinds())?;
        let ports = Ports::bind(&mut addresses, &guards)?;

        let persistence = match (&store, state) {
            (Store::Directory(root), Some(location)) => Persistence::open(&location, root, &schema)?,
            _ => Persistence::default(),
        };
        let engine = Engine::new(ads.clone(), status.as_ref(), client.is_some() || persistence.is_kept());
        let engine = match &replica {
            Some(replica) => engine.into_replica(replica.id.clone(), ads.clone()),
            None => engine,
        };
        let shared = SharedEngine::with_sources(engine, sources);
        let (leave, stop) = (CancellationToken::new(), CancellationToken::new());
        let other_servers = watch::Sender::default();
        let mut app = Self {
            other_servers: other_servers.subscribe(),
            addresses,
            shared: shared.clone(),
            shedding: Shedding::new(max_connection_age),
            drain_time: replica.as_ref().map_or(Duration::ZERO, |replica| replica.drain_time),
            leave: leave.clone(),
            stop: stop.clone(),
            tasks: JoinSet::new(),
            xds_workers: Workers::start()?,
        };
        let origin = match store {
            Store::Directory(root) => app.follow_directory(&root, persistence, &schema, ads.patience).await?,
            Store::Cluster(client) => {
                let cluster = Cluster {
                    shared: shared.clone(),
                    client: client.clone(),
                    leave: leave.clone(),
                    stop: stop.clone(),
                    other_servers,
                };
                let identity = cluster_tasks::identity(addresses.xds, replica.as_ref(), ads.patience);
                if let Some(settings) = status {
                    app.tasks.spawn(status_writer::run(
                        shared.clone(),
                        client.clone(),
                        settings,
                        stop.clone(),
                    ));
                }
                if let Some(settings) = replica {
                    guards.dialer.check()?;
                    app.tasks.spawn(cluster.clone().join_replicas(
                        settings,
                        ads.clone(),
                        guards.dialer.clone(),
                    ));
                }
                if gateway_api {
                    app.spawn_until_stop(gateway::start(&shared, &client, istio.as_ref(), ads.patience)?);
                }
                if let Some(settings) = istio {
                    app.spawn_until_stop(cluster.clone().follow_istio(settings));
                }
                let announced =
                    [Source::Report, Source::GatewayApi].map(|it| shared.sources.kinds_of(it)).concat();
                app.spawn_until_stop(track::announce(client.clone(), ads.root_namespace.clone(), announced));
                if let Some(tracker) = Tracker::new(&shared, &client, track) {
                    app.spawn_until_stop(tracker.run());
                }
                app.spawn_until_stop(deletions::keep(
                    shared.clone(),
                    client.clone(),
                    ads.root_namespace.clone(),
                ));
                app.tasks.spawn(cluster.follow_configs(schema.clone(), ads, identity));
                Origin::Cluster(client)
            }
        };

        app.serve(ports, &guards, &Api { shared: shared.clone(), origin, leave, stop }, &schema).await;
        app.spawn_until_stop(guards.reload());
        app.spawn_until_stop(async move { shared.run_clock().await });
        Ok(app)
    }

    async fn follow_directory(
        &mut self,
        root: &Path,
        persistence: Persistence,
        schema: &Arc<Schema>,
        patience: Duration,
    ) -> anyhow::Result<Origin> {
        let (rescans, requests) = mpsc::channel(64);
        let (directory, state_writer) =
            Directory::open(self.shared.clone(), schema.clone(), root, persistence, patience).await?;
        self.spawn_until_stop(directory.run(requests));
        if let Some(state_writer) = state_writer {
            self.tasks.spawn(state_writer.run(self.leave.clone(), self.stop.clone()));
        }
        Ok(Origin::Directory(rescans))
    }

    pub fn shared(&self) -> &Arc<SharedEngine> {
        &self.shared
    }

    /// Serves until `signal`, then ends the streams and finishes the writes that are due.
    pub async fn run_until(mut self, signal: impl Future<Output = ()>) -> anyhow::Result<()> {
        tokio::select! {
            () = signal => {}
            // With a task missing, the server could leave a True standing that nobody maintains.
            Some(ended) = self.tasks.join_next() => {
                ended.context("a task of the server failed")?;
                anyhow::bail!("a task of the server ended by itself");
            }
        }
        self.leave.cancel();
        // A proxy that reached another server before our last count did would be counted twice, and awaited in vain.
        _ = tokio::time::timeout(
            LEAVE_TIMEOUT,
            self.other_servers.wait_for(|other_servers| !other_servers.has_uncounted),
        )
        .await;
        let proxies = self.shared.read(|engine, _| engine.ledger().connected(crate::sources::ads::SOURCE));
        if self.shared.leadership.others().is_empty() {
            self.shedding.start(proxies, Duration::ZERO);
        } else {
            tokio::time::sleep(self.shedding.start(proxies, self.drain_time) + FINAL_UPDATE_DELAY).await;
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
