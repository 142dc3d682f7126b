//! Clients that come and go, never read, or never stop talking. Each starts again when its stream ends.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use envoy_types::pb::envoy::{config::core::v3::Node, service::discovery::v3::DiscoveryRequest};
use futures::{StreamExt, stream::BoxStream};
use prost::Message;
use rollcall::{
    model::resource::{Protocol, ResourceType},
    sim,
    sim::{Ask, Proxy, Update, client::Client},
};
use tokio::{io::AsyncWriteExt, net::TcpSocket, sync::mpsc, time::sleep};

use crate::{http2::Connection, trouble::Tally};

const NAMES_PER_REQUEST: u64 = 200;
/// Longer than the server's keepalive lets a silent connection live.
const DEAFNESS: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Clients {
    pub(crate) server: SocketAddr,
    pub(crate) tally: Arc<Tally>,
}

impl Clients {
    fn node(&self, sort: &str) -> Node {
        sim::node("default", &format!("{sort}-{}", self.tally.names.next()), &[])
    }

    fn first_request(&self, sort: &str) -> Ask {
        Ask { node: Some(self.node(sort)), ..Ask::new(ResourceType::Cluster) }
    }

    async fn open(
        &self,
        sort: &str,
        protocol: Protocol,
    ) -> (mpsc::Sender<Ask>, BoxStream<'static, anyhow::Result<Update>>) {
        let (asks, outbox) = mpsc::channel(16);
        asks.try_send(self.first_request(sort)).unwrap();
        (asks, sim::client::open(self.server, protocol, outbox).await.unwrap())
    }

    /// A simulated Envoy that lives for up to two seconds.
    pub(crate) async fn pass_by(self, protocol: Protocol) {
        loop {
            let _proxy = Client::start(self.server, self.node("passing"), Proxy::new(protocol));
            self.tally.proxies.next();
            sleep(Duration::from_millis(fastrand::u64(..2000))).await;
        }
    }

    /// Its HTTP/2 library answers pings, so the stream stays.
    pub(crate) async fn read_no_response(self, protocol: Protocol) {
        let _stream = self.open("deaf", protocol).await;
        self.tally.deaf_clients.next();
        std::future::pending::<()>().await;
    }

    /// Its socket is full after the first response.
    pub(crate) async fn read_no_byte(self) {
        loop {
            let mut connection = Connection::open(
                "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources",
            );
            connection.send(&[&DiscoveryRequest::from(self.first_request("frozen")).encode_to_vec()]);
            let socket = TcpSocket::new_v4().unwrap();
            socket.set_recv_buffer_size(1).unwrap();
            let mut socket = socket.connect(self.server).await.unwrap();
            socket.write_all(&connection.output).await.unwrap();
            self.tally.deaf_clients.next();
            sleep(DEAFNESS).await;
        }
    }

    /// Refuses the last response over and over, in new words each time.
    pub(crate) async fn flood_nacks(self, protocol: Protocol) {
        self.flood("refuser", protocol, |nonce| {
            let error = format!("{}: {}", self.tally.nacks.next(), "no ".repeat(100));
            Ask { nonce: nonce.to_owned(), error: Some(error), ..Ask::new(ResourceType::Cluster) }
        })
        .await;
    }

    /// Asks for names that nobody has asked for. In delta they add up, until the server ends the stream.
    pub(crate) async fn flood_subscriptions(self, protocol: Protocol) {
        self.flood("subscriber", protocol, |_| {
            let request = self.tally.subscriptions.next();
            let names: Vec<_> =
                (0..NAMES_PER_REQUEST).map(|index| format!("absent-{request}-{index}")).collect();
            Ask { subscribe: names.clone(), names, ..Ask::new(ResourceType::Endpoints) }
        })
        .await;
    }

    /// Sends as fast as the server reads. `next` gets the nonce of the last response with clusters.
    async fn flood(&self, sort: &str, protocol: Protocol, next: impl Fn(&str) -> Ask) {
        loop {
            let ((asks, mut updates), mut nonce) = (self.open(sort, protocol).await, String::new());
            loop {
                tokio::select! {
                    biased;
                    update = updates.next() => match update {
                        Some(Ok(update)) if update.ty == ResourceType::Cluster => nonce = update.nonce,
                        Some(Ok(_)) => {}
                        Some(Err(_)) | None => break,
                    },
                    Ok(room) = asks.reserve() => room.send(next(&nonce)),
                }
            }
        }
    }
}
