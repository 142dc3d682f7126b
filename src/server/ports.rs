//! The server's ports, and what each of them serves.

use std::{convert::Infallible, future::ready, io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context as _;
use futures::{FutureExt, Stream, TryStreamExt};
use http::{Request, Response};
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;
use tonic::{body::Body, service::Routes, transport::Server};
use tonic_health::ServingStatus;
use tower::{Service, ServiceExt, service_fn};

use super::App;
use crate::{
    model::proto::report::reporting_server,
    server::{
        ads::{Ads, REQUEST_WINDOW, accept_pace::paced},
        api::Api,
        auth,
        auth::{Connection, ConnectionInfo, Guards, Listener, Permission, Port},
        csds::Csds,
        gateway,
        grpc::{batching::Batching, framing::MAX_QUERY, reflection},
        replica::{forward::Forwarder, link},
        report,
    },
    validation::envoy::Schema,
};

/// A half-open stream is ended after these two together.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(10);
const STREAMS_PER_CONNECTION: u32 = 10_000;
/// A whole fleet reconnects at once after a restart.
const BACKLOG: u32 = 4096;
/// Health's name for the server as a whole.
const WHOLE_SERVER: &str = "";

#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub xds: SocketAddr,
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    pub metrics: Option<SocketAddr>,
}

pub(super) struct Ports {
    xds: Listener,
    grpc: Listener,
    http: Listener,
    metrics: Option<Listener>,
}

impl Ports {
    /// Changes the addresses to those that it got.
    pub(super) fn bind(addresses: &mut Addresses, guards: &Guards) -> anyhow::Result<Self> {
        let Addresses { xds, grpc, http, metrics } = addresses;
        Ok(Self {
            xds: guards.listen(Port::Xds, bind(xds, "--xds-addr")?),
            grpc: guards.listen(Port::Grpc, bind(grpc, "--grpc-addr")?),
            http: guards.listen(Port::Http, bind(http, "--http-addr")?),
            metrics: metrics
                .as_mut()
                .map(|at| bind(at, "--metrics-addr").map(Listener::plain))
                .transpose()?,
        })
    }
}

pub(crate) fn bind(address: &mut SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(*address)?;
        socket.listen(BACKLOG)
    };
    let listener = listen()
        .with_context(|| format!("cannot listen on {address}; choose another address with {flag}"))?;
    *address = listener.local_addr()?;
    Ok(listener)
}

impl App {
    pub(super) async fn serve(&mut self, ports: Ports, guards: &Guards, api: &Api, schema: &Arc<Schema>) {
        if let Some(metrics) = ports.metrics {
            self.serve_http(metrics, api.probes());
        }
        self.serve_xds(ports.xds, schema).await;

        let (shared, stop) = (self.shared.clone(), self.stop.clone());
        let services = report::routes(shared.clone(), guards.grpc.clone(), stop.clone());
        let services = gateway::link::add_to(services, shared.clone(), guards.grpc.clone(), stop.clone());
        let services = reflection::add_to(services);
        // Unlike the xDS port, this one may do without `XdsConfig` objects.
        let (probe, names) = (api.clone(), &[WHOLE_SERVER, reporting_server::SERVICE_NAME]);
        let services = self.add_health(services, names, async move { probe.ready().await }).await;
        let mut services =
            services.add_service(Csds::service(shared.clone(), schema.clone(), guards, stop.clone()));
        let mut router = api.router();
        if !shared.leadership.is_alone() {
            let forwarder = Forwarder::new(shared.clone(), guards.dialer.clone());
            let link = guards.grpc.protect(link::Service::server(shared, stop.clone()), Permission::Replica);
            services = forwarder.grpc(services.add_service(link), router.clone(), &guards.grpc);
            router = forwarder.api(router);
        }
        self.tasks.spawn(serve_grpc(
            Server::builder(),
            ports.grpc.incoming(),
            counted(guards.grpc.admit(services)),
            stop,
        ));
        self.serve_http(ports.http, guards.guard_api(router));
    }

    async fn serve_xds(&mut self, listener: Listener, schema: &Schema) {
        let shared = self.shared.clone();
        let ads = Ads::new(shared.clone(), self.shedding.clone(), schema);
        let health = counted(
            self.add_health(Routes::default(), &[WHOLE_SERVER], async move { shared.may_serve().await })
                .await,
        );
        let routes = service_fn(move |request: Request<Body>| match Ads::protocol_at(request.uri().path()) {
            Some(protocol) => ready(Ok(ads.answer(request, protocol))).left_future(),
            None => health.clone().oneshot(request).right_future(),
        });
        let server = Server::builder().initial_stream_window_size(REQUEST_WINDOW);
        let server = self.shedding.max_age.into_iter().fold(server, Server::max_connection_age);
        self.tasks.spawn_on(
            serve_grpc(server, paced(listener.incoming()), routes, self.leave.clone()),
            &self.xds_workers.handle,
        );
    }

    /// The services are healthy from the end of `loading` until the server leaves.
    async fn add_health(
        &mut self,
        routes: Routes,
        names: &'static [&'static str],
        loading: impl Future<Output = ()> + Send + 'static,
    ) -> Routes {
        let ((health, service), leave) = (tonic_health::server::health_reporter(), self.leave.clone());
        let set = async move |status| {
            for name in names {
                health.set_service_status(*name, status).await;
            }
        };
        set(ServingStatus::NotServing).await;
        self.spawn_until_stop(async move {
            loading.await;
            set(ServingStatus::Serving).await;
            leave.cancelled().await;
            set(ServingStatus::NotServing).await;
            std::future::pending::<()>().await;
        });
        routes.add_service(service.max_decoding_message_size(MAX_QUERY))
    }

    fn serve_http(&mut self, listener: Listener, router: axum::Router) {
        let server = axum::serve(
            listener,
            auth::count_calls(router).into_make_service_with_connect_info::<ConnectionInfo>(),
        )
        .with_graceful_shutdown(self.stop.clone().cancelled_owned());
        self.tasks.spawn(async move {
            _ = server.await.inspect_err(|error| tracing::error!(%error, "the HTTP server failed"));
        });
    }
}

fn counted(routes: Routes) -> Routes {
    auth::count_calls(routes.into_axum_router()).into()
}

async fn serve_grpc<S>(
    server: Server,
    connections: impl Stream<Item = io::Result<Connection>>,
    routes: S,
    end: CancellationToken,
) where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + 'static,
{
    let server = server
        .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL))
        .http2_keepalive_timeout(Some(KEEPALIVE_TIMEOUT))
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .serve_with_incoming_shutdown(routes, connections.map_ok(Batching::new), end.cancelled_owned());
    _ = server.await.inspect_err(|error| tracing::error!(%error, "the gRPC server failed"));
}
