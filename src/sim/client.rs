//! A simulated proxy on a real gRPC stream.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use envoy_types::pb::envoy::{
    config::core::v3::Node,
    service::discovery::v3::aggregated_discovery_service_client::AggregatedDiscoveryServiceClient,
};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
};
use tokio_stream::wrappers::ReceiverStream;

use super::{Ask, Proxy, Update};
use crate::model::resource::Protocol;

const RECONNECT: Duration = Duration::from_millis(100);

/// How soon a proxy handles a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    After(Duration),
    /// The proxy handles nothing until its pace is changed.
    Held,
}

impl Pace {
    pub const PROMPT: Self = Self::After(Duration::ZERO);
}

/// A running proxy. It reconnects by itself, and disconnects when dropped.
pub struct Client {
    proxy: Arc<Mutex<Proxy>>,
    pace: watch::Sender<Pace>,
    task: JoinHandle<()>,
}

impl Client {
    pub fn start(server: SocketAddr, node: Node, proxy: Proxy) -> Self {
        Self::start_among(vec![server], node, proxy)
    }

    /// The proxy tries the servers in turn, taking the next one for each connection.
    pub fn start_among(servers: Vec<SocketAddr>, node: Node, proxy: Proxy) -> Self {
        let proxy = Arc::new(Mutex::new(proxy));
        let (pace, mut paces) = watch::channel(Pace::PROMPT);
        let task = tokio::spawn({
            let proxy = proxy.clone();
            async move {
                for &server in servers.iter().cycle() {
                    if let Err(error) = converse(server, node.clone(), &proxy, &mut paces).await {
                        tracing::debug!(node.id, %error, "a simulated proxy lost its stream");
                    }
                    tokio::time::sleep(RECONNECT).await;
                }
            }
        });
        Self { proxy, pace, task }
    }

    pub fn set_pace(&self, pace: Pace) {
        self.pace.send_replace(pace);
    }

    pub fn proxy(&self) -> MutexGuard<'_, Proxy> {
        self.proxy.lock()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Opens a stream that sends `asks`.
pub async fn open(
    server: SocketAddr,
    protocol: Protocol,
    asks: mpsc::Receiver<Ask>,
) -> anyhow::Result<BoxStream<'static, anyhow::Result<Update>>> {
    fn updates<R>(
        responses: tonic::Response<tonic::Streaming<R>>,
    ) -> BoxStream<'static, anyhow::Result<Update>>
    where
        R: TryInto<Update, Error = String> + Send + 'static,
    {
        responses.into_inner().map(|response| response?.try_into().map_err(anyhow::Error::msg)).boxed()
    }

    let client = AggregatedDiscoveryServiceClient::connect(format!("http://{server}")).await?;
    let (mut client, asks) = (client.max_decoding_message_size(usize::MAX), ReceiverStream::new(asks));
    Ok(match protocol {
        Protocol::StateOfTheWorld => updates(client.stream_aggregated_resources(asks.map(Ask::into)).await?),
        Protocol::Delta => updates(client.delta_aggregated_resources(asks.map(Ask::into)).await?),
    })
}

async fn converse(
    server: SocketAddr,
    node: Node,
    proxy: &Mutex<Proxy>,
    paces: &mut watch::Receiver<Pace>,
) -> anyhow::Result<()> {
    let (requests, outbox) = mpsc::channel(16);
    let protocol = proxy.lock().protocol();
    let mut node = Some(node);
    // Some servers answer the call only once they have been asked something.
    let opening = proxy.lock().connect();
    for ask in opening {
        requests.send(Ask { node: node.take(), ..ask }).await?;
    }
    let mut updates = open(server, protocol, outbox).await?;
    loop {
        let Some(update) = updates.try_next().await? else { return Ok(()) };
        let pace = *paces.wait_for(|pace| *pace != Pace::Held).await?;
        if let Pace::After(delay) = pace
            && !delay.is_zero()
        {
            tokio::time::sleep(delay).await;
        }
        let asks = proxy.lock().handle(update);
        for ask in asks {
            requests.send(ask).await?;
        }
    }
}
