//! Gives each proxy's connection one of its own to Envoy Gateway.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context as _;
use governor::{DefaultDirectRateLimiter, RateLimiter};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};

use super::{certs::Certs, pump, shared::Shared};
use crate::{
    logging::{COMPLAINTS, describe},
    sources::relay::Peer,
};

const MAX_CONNECTIONS: usize = 10_000;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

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

    async fn relay(&self, tcp: TcpStream, address: SocketAddr) -> anyhow::Result<()> {
        let handshakes =
            timeout(HANDSHAKE_TIMEOUT, Box::pin(self.certs.shake_hands(tcp, &self.upstream))).await;
        let Some(pair) = handshakes.context("the handshakes took too long")?? else { return Ok(()) };
        let peer =
            Peer { address: address.ip().to_canonical().to_string(), has_certificate: pair.has_certificate };
        Ok(pump::run(&self.shared, peer, pair).await?)
    }
}

fn complain(complaints: &DefaultDirectRateLimiter, peer: SocketAddr, error: &anyhow::Error) {
    if complaints.check().is_ok() {
        tracing::warn!(%peer, error = describe(error), "cannot relay a connection");
    }
}
