//! Wires the server together, and takes it apart again.

mod cluster;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context as _;
use futures::TryStreamExt;
use tokio::{net::TcpListener, sync::mpsc, task::JoinSet};
use tokio_util::sync::CancellationToken;
use tonic::{service::Routes, transport::Server};
use tonic_health::ServingStatus;

use self::cluster::Cluster;
use crate::{
    access::{self, Door, Doors, Listener, Need, Peer},
    ads::{self, batching::Batching, csds::Csds, service::Ads, shedding::Shedding},
    api::{Api, Foreign, Origin},
    engine::Engine,
    envoy::Schema,
    hub::Hub,
    intake::MAX_QUERY,
    istio,
    object::{Kind, XDS_CONFIG},
    proto::report::reporting_server,
    reflection,
    replica::{self, forward::Forwarder, link},
    report, status,
    store::directory::Directory,
    track::{self, Tracker},
};

/// A half-open stream is ended after these two together.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(10);
const STREAMS_PER_CONNECTION: u32 = 10_000;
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

#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub xds: SocketAddr,
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    pub metrics: Option<SocketAddr>,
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
}

fn bind(address: &mut SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() {
            tokio::net::TcpSocket::new_v4()
        } else {
            tokio::net::TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(*address)?;
        // A whole fleet reconnects at once after a restart.
        socket.listen(4096)
    };
    let listener = listen()
        .with_context(|| format!("cannot listen on {address}; choose another address with {flag}"))?;
    *address = listener.local_addr()?;
    Ok(listener)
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
        let xds = doors.listen(Door::Xds, bind(&mut addresses.xds, "--xds-addr")?);
        let grpc = doors.listen(Door::Grpc, bind(&mut addresses.grpc, "--grpc-addr")?);
        let http = doors.listen(Door::Http, bind(&mut addresses.http, "--http-addr")?);
        let metrics =
            addresses.metrics.as_mut().map(|address| bind(address, "--metrics-addr")).transpose()?;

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

        let api = Api { hub, origin, foreign, leave, stop };
        if let Some(listener) = metrics {
            app.serve_http(Listener::plain(listener), api.probes());
        }
        app.open_doors(doors, [xds, grpc, http], &api, &schema).await;
        Ok(app)
    }

    async fn open_doors(
        &mut self,
        doors: Doors,
        [xds, grpc, http]: [Listener; 3],
        api: &Api,
        schema: &Schema,
    ) {
        let (hub, leave, stop) = (self.hub.clone(), self.leave.clone(), self.stop.clone());
        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_service_status("", ServingStatus::NotServing).await;
        let ads = Routes::new(Ads::new(hub.clone(), self.shedding.clone(), schema))
            .add_service(health_service.max_decoding_message_size(MAX_QUERY));
        let server = Server::builder().initial_stream_window_size(ads::service::REQUEST_WINDOW);
        let server = self.shedding.max_age.into_iter().fold(server, Server::max_connection_age);
        self.serve_grpc(server, xds, ads, leave.clone());
        let reporting = report::service::routes(hub.clone(), doors.grpc.clone(), stop.clone());
        let reporting = reflection::add_to(reporting);
        let (mut services, mut router) = (self.add_health(reporting, api.clone()).await, api.router());
        services = services.add_service(Csds::service(hub.clone(), &doors, stop.clone()));
        if !hub.leadership.is_alone() {
            let forwarder = Forwarder::new(hub.clone(), doors.dialer.clone());
            let link = doors.grpc.protect(link::Service::server(hub.clone(), stop.clone()), Need::Replica);
            services = forwarder.grpc(services.add_service(link), router.clone(), &doors.grpc);
            router = forwarder.api(router);
        }
        self.serve_grpc(Server::builder(), grpc, doors.grpc.admit(services), stop);
        self.serve_http(http, doors.guard_api(router));
        self.spawn_until_stop(doors.reload());
        self.spawn_until_stop(async move {
            let announce = async {
                hub.synced().await;
                hub.leadership.admitted().await;
                health.set_service_status("", ServingStatus::Serving).await;
                leave.cancelled().await;
                health.set_service_status("", ServingStatus::NotServing).await;
            };
            tokio::join!(hub.run_clock(), announce, async {
                loop {
                    tokio::time::sleep(Duration::from_secs(5)).await;
                    hub.metrics.upkeep();
                }
            });
        });
    }

    /// The health of the gRPC port, which unlike the xDS port's may do without `XdsConfig` objects.
    async fn add_health(&mut self, routes: Routes, api: Api) -> Routes {
        let (health, service) = tonic_health::server::health_reporter();
        let set = async move |status| {
            health.set_service_status("", status).await;
            health.set_service_status(reporting_server::SERVICE_NAME, status).await;
        };
        set(ServingStatus::NotServing).await;
        self.spawn_until_stop(async move {
            api.ready().await;
            set(ServingStatus::Serving).await;
            api.leave.cancelled().await;
            set(ServingStatus::NotServing).await;
            std::future::pending::<()>().await;
        });
        routes.add_service(service.max_decoding_message_size(MAX_QUERY))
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

    fn serve_grpc(&mut self, server: Server, listener: Listener, routes: Routes, end: CancellationToken) {
        let server = server
            .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL))
            .http2_keepalive_timeout(Some(KEEPALIVE_TIMEOUT))
            .max_concurrent_streams(STREAMS_PER_CONNECTION)
            .add_routes(access::count_calls(routes.into_axum_router()).into())
            .serve_with_incoming_shutdown(listener.incoming().map_ok(Batching::new), end.cancelled_owned());
        self.tasks.spawn(async move {
            _ = server.await.inspect_err(|error| tracing::error!(%error, "the gRPC server failed"));
        });
    }

    fn serve_http(&mut self, listener: Listener, router: axum::Router) {
        let server =
            axum::serve(listener, access::count_calls(router).into_make_service_with_connect_info::<Peer>())
                .with_graceful_shutdown(self.stop.clone().cancelled_owned());
        self.tasks.spawn(async move {
            _ = server.await.inspect_err(|error| tracing::error!(%error, "the HTTP server failed"));
        });
    }
}

impl Drop for App {
    fn drop(&mut self) {
        self.shedding.start(0, Duration::ZERO);
        self.leave.cancel();
        self.stop.cancel();
    }
}
