//! The relay's end of its link to a rollcall server.

use std::time::Duration;

use anyhow::Context as _;
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;

use super::shared::Shared;
use crate::{
    logging::Outage,
    model::proto::relay::{Beacon, relays_client::RelaysClient},
    server::auth::Dialer,
};

const RETRY: Duration = Duration::from_millis(500);
/// A storm of ACKs becomes at most one update in this time for each stream, within the bounds.
const GAP: Duration = Duration::from_micros(100);
const GAP_BOUNDS: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(20));
const MAX_MESSAGE: usize = 64 << 20;

/// It never returns. `placed` gets every beacon that the server wants.
pub(super) async fn run(
    shared: &Shared,
    dialer: &Dialer,
    channel: Channel,
    placed: &watch::Sender<Option<Vec<Beacon>>>,
) {
    let outage = Outage::new("reporting to rollcall");
    let mut client = RelaysClient::new(channel).max_decoding_message_size(MAX_MESSAGE);
    loop {
        let (updates, outbox) = mpsc::channel(1);
        let listen = async {
            let mut orders = client.link(dialer.request(ReceiverStream::new(outbox))?).await?.into_inner();
            outage.note(Ok(()));
            loop {
                let orders = orders.message().await?.context("the server has hung up")?;
                if let Some(beacons) = &orders.beacons {
                    placed.send_replace(Some(beacons.all.clone()));
                }
                shared.update(|relay, now| relay.handle_orders(orders, now));
            }
        };
        // An update is made only when it can go, so nothing queues up behind a slow server.
        let send = async {
            while let Ok(room) = updates.reserve().await {
                match shared.update(|relay, _| relay.next_update()) {
                    Some(update) => {
                        room.send(update);
                        let streams = u32::try_from(shared.streams()).unwrap_or(u32::MAX);
                        sleep((GAP * streams).clamp(GAP_BOUNDS.0, GAP_BOUNDS.1)).await;
                    }
                    None => shared.has_update.notified().await,
                }
            }
            // The other half has the cause.
            std::future::pending().await
        };
        let ended: anyhow::Result<()> = tokio::select! {
            ended = listen => ended,
            never = send => never,
        };
        outage.note(ended);
        shared.update(|relay, _| relay.reset_link());
        sleep(RETRY.mul_f64(0.5 + fastrand::f64())).await;
    }
}
