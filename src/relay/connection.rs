//! Gives each proxy's connection one of its own to Envoy Gateway, and ends the two together.

use std::{net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use anyhow::Context as _;
use governor::{DefaultDirectRateLimiter, RateLimiter};
use http::Request;
use hyper::{body::Incoming, client, server, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};

use super::{
    body::{self, Relayed},
    certs::Certs,
    shared::Shared,
};
use crate::{
    logging::{COMPLAINTS, describe},
    sources::relay::Peer,
};

const DELTA_ADS: &str = "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources";
const MAX_CONNECTIONS: usize = 10_000;
/// Envoy uses one.
const STREAMS_PER_CONNECTION: u32 = 16;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A proxy that has vanished is dropped after these two together.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(20);
/// How much one direction of a stream may send ahead of the other side. It is HTTP/2's default.
const WINDOW: u32 = 65_535;
const SEND_BUFFER: usize = 16 << 10;
/// How long the last frames from Envoy Gateway get to reach the proxy.
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Acceptor {
    pub(super) shared: Arc<Shared>,
    pub(super) certs: Certs,
    pub(super) upstream: String,
}

impl Acceptor {
    /// It never returns.
    pub(super) async fn run(self, mut listener: TcpListener) {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let (acceptor, complaints) = (Arc::new(self), Arc::new(RateLimiter::direct(COMPLAINTS)));
        loop {
            let (tcp, address) = axum::serve::Listener::accept(&mut listener).await;
            let (acceptor, complaints, place) =
                (acceptor.clone(), complaints.clone(), places.clone().try_acquire_owned());
            tokio::spawn(async move {
                let relayed = match place {
                    Ok(_place) => acceptor.relay(tcp, address).await,
                    Err(_) => Err(anyhow::anyhow!("over the limit of {MAX_CONNECTIONS} connections")),
                };
                relayed.unwrap_or_else(|error| complain(&complaints, address, &error));
            });
        }
    }

    /// It fails only if the connection could not be set up.
    async fn relay(&self, tcp: TcpStream, address: SocketAddr) -> anyhow::Result<()> {
        let handshakes =
            timeout(HANDSHAKE_TIMEOUT, Box::pin(self.certs.shake_hands(tcp, &self.upstream))).await;
        let Some(mut pair) = handshakes.context("the handshakes took too long")?? else { return Ok(()) };
        pair.proxy.get_mut().1.set_buffer_limit(Some(SEND_BUFFER));
        let peer =
            Peer { address: address.ip().to_canonical().to_string(), has_certificate: pair.has_certificate };
        let (sender, upstream) = client::conn::http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(WINDOW)
            .max_send_buf_size(SEND_BUFFER)
            .handshake(TokioIo::new(pair.upstream))
            .await
            .context("Envoy Gateway does not speak HTTP/2")?;

        let shared = self.shared.clone();
        let forward = service_fn(move |request: Request<Incoming>| {
            let (requests, responses) =
                (request.uri().path() == DELTA_ADS).then(|| body::follow(&shared, peer.clone())).unzip();
            let response = sender.clone().send_request(request.map(|body| Relayed::new(body, requests)));
            async move { hyper::Result::Ok(response.await?.map(|body| Relayed::new(body, responses))) }
        });
        let proxy = server::conn::http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .auto_date_header(false)
            .initial_stream_window_size(WINDOW)
            .max_send_buf_size(SEND_BUFFER)
            .max_concurrent_streams(STREAMS_PER_CONNECTION)
            .keep_alive_interval(KEEPALIVE_INTERVAL)
            .keep_alive_timeout(KEEPALIVE_TIMEOUT)
            .serve_connection(TokioIo::new(pair.proxy), forward);
        let mut proxy = pin!(proxy);
        tokio::select! {
            _ = &mut proxy => {}
            _ = upstream => {
                proxy.as_mut().graceful_shutdown();
                _ = timeout(LINGER, proxy).await;
            }
        }
        Ok(())
    }
}

fn complain(complaints: &DefaultDirectRateLimiter, peer: SocketAddr, error: &anyhow::Error) {
    if complaints.check().is_ok() {
        tracing::warn!(%peer, error = describe(error), "cannot relay a connection");
    }
}
