//! The stream between the leader and each other member, on gRPC.

use std::{
    collections::HashSet,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context as _;
use futures::{
    StreamExt,
    stream::{BoxStream, FuturesUnordered},
};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    logging::{Outage, describe},
    model::{
        backoff::doubled,
        proto::replica::{
            LeaderUpdate, Update,
            replica_client::ReplicaClient,
            replica_server::{Replica, ReplicaServer},
        },
    },
    replication::{Replicas, election::Peer, name_of},
    rollout::ledger::Ledger,
    server::{auth::Dialer, shared_engine::SharedEngine},
};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// Shorter than the default grace period, so that a proxy which has moved to a silent member still counts on its old
/// replica.
const SILENCE: Duration = Duration::from_secs(5);
/// The first answer holds everything, and so may take longer.
const FIRST_ANSWER: Duration = Duration::from_secs(20);
/// A storm of ACKs becomes at most one message in this time.
const GAP: Duration = Duration::from_millis(2);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const MAX_RETRY: Duration = Duration::from_secs(1);
const MAX_MESSAGE: usize = 256 << 20;

fn with_replicas<T>(
    shared: &SharedEngine,
    change: impl FnOnce(&mut Replicas, &mut Ledger, Instant) -> T,
) -> Option<T> {
    shared.update(|engine, now| engine.replicas_mut().map(|(replicas, ledger)| change(replicas, ledger, now)))
}

/// Sends each update, and at least a heartbeat, until either end is gone.
async fn send_updates<T>(
    shared: &SharedEngine,
    member: Option<&str>,
    outgoing: &mpsc::Sender<T>,
    poll: impl Fn() -> Option<T>,
) {
    // A message is made only when it can go, so nothing queues up behind a slow reader.
    while let Some((room, message)) = outgoing.reserve().await.ok().and_then(|room| Some((room, poll()?))) {
        room.send(message);
        sleep(GAP).await;
        _ = timeout(HEARTBEAT, shared.replica_news(member)).await;
    }
}

async fn hear<T>(incoming: &mut Streaming<T>, patience: Duration) -> anyhow::Result<T> {
    timeout(patience, incoming.message()).await.context("it has gone silent")??.context("it has hung up")
}

/// Keeps a link to every other member, for ever. Dropping it ends them all.
pub async fn call_members(shared: &SharedEngine, dialer: &Dialer) {
    let mut others = shared.leadership.watch_others();
    let (mut calls, mut called) = (FuturesUnordered::new(), HashSet::new());
    loop {
        for peer in others.borrow_and_update().iter().filter(|peer| called.insert(peer.id.clone())) {
            calls.push(keep_calling(shared, dialer, peer.clone()));
        }
        tokio::select! {
            _ = others.changed() => {}
            Some(id) = calls.next() => { called.remove(&id); }
        }
    }
}

async fn keep_calling(shared: &SharedEngine, dialer: &Dialer, peer: Peer) -> Arc<str> {
    let outage = Outage::new("reaching a replica");
    let mut failures = 0;
    while with_replicas(shared, |replicas, _, _| replicas.call(&peer.id)) == Some(true) {
        let on_answer = || _ = outage.note(Ok(()));
        let started = Instant::now();
        let ended = call(shared, dialer, &peer, on_answer).await;
        with_replicas(shared, |replicas, ledger, now| replicas.end_call(ledger, &peer.id, now));
        failures = if started.elapsed() > SILENCE { 0 } else { failures + 1 };
        sleep(doubled(FIRST_RETRY, failures, MAX_RETRY)).await;
        // A member that has left meanwhile is no outage.
        if shared.leadership.others().contains(&peer) {
            outage.note(ended.with_context(|| format!("{} at {}", name_of(&peer.id), peer.address)));
        }
    }
    sleep(FIRST_RETRY).await;
    peer.id
}

async fn call(
    shared: &SharedEngine,
    dialer: &Dialer,
    peer: &Peer,
    on_answer: impl FnOnce(),
) -> anyhow::Result<()> {
    let (outgoing, outbox) = mpsc::channel(1);
    let request = dialer.request(ReceiverStream::new(outbox))?;
    let mut client =
        ReplicaClient::new(dialer.channel(&peer.address)?).max_decoding_message_size(MAX_MESSAGE);
    let listen = async {
        let mut incoming =
            timeout(FIRST_ANSWER, client.link(request)).await.context("it does not answer")??.into_inner();
        let mut update = hear(&mut incoming, FIRST_ANSWER).await?;
        on_answer();
        loop {
            with_replicas(shared, |replicas, ledger, now| {
                replicas.handle_update(ledger, &peer.id, update, now)
            })
            .transpose()?;
            update = hear(&mut incoming, SILENCE).await?;
        }
    };
    let poll = || {
        with_replicas(shared, |replicas, ledger, _| replicas.poll_leader_update(ledger, &peer.id)).flatten()
    };
    let mut listen = pin!(listen);
    tokio::select! {
        ended = &mut listen => ended,
        // If the call has failed, the receiving half has the error.
        () = send_updates(shared, Some(&peer.id), &outgoing, poll) => timeout(HEARTBEAT, listen).await.unwrap_or(Ok(())),
    }
}

/// A member's end.
pub struct Service {
    shared: Arc<SharedEngine>,
    stop: CancellationToken,
}

impl Service {
    pub fn server(shared: Arc<SharedEngine>, stop: CancellationToken) -> ReplicaServer<Self> {
        ReplicaServer::new(Self { shared, stop }).max_decoding_message_size(MAX_MESSAGE)
    }
}

#[tonic::async_trait]
impl Replica for Service {
    type LinkStream = BoxStream<'static, Result<Update, Status>>;

    async fn link(
        &self,
        request: Request<Streaming<LeaderUpdate>>,
    ) -> Result<Response<Self::LinkStream>, Status> {
        let mut incoming = request.into_inner();
        let first =
            hear(&mut incoming, FIRST_ANSWER).await.map_err(|error| Status::aborted(describe(&error)))?;
        // In one step, or this replica could begin to lead with the old tables gone and no new ones.
        let link = self.shared.update(|engine, now| {
            let (replicas, ledger) = engine.replicas_mut()?;
            let link = replicas.answer(ledger, &first, now)?;
            engine.handle_leader_update(link, first, now).then_some(link)
        });
        let link = link.ok_or_else(|| Status::failed_precondition("this is not that member, or it leads"))?;
        let (outgoing, outbox) = mpsc::channel(1);
        let (shared, stop) = (self.shared.clone(), self.stop.clone());
        tokio::spawn(async move {
            let take = |leader_update| {
                shared.update(|engine, now| engine.handle_leader_update(link, leader_update, now))
            };
            let listen = async { while hear(&mut incoming, SILENCE).await.is_ok_and(&take) {} };
            let poll = || {
                with_replicas(&shared, |replicas, ledger, now| replicas.poll_update(ledger, link, now))
                    .flatten()
            };
            tokio::select! {
                () = listen => {}
                () = send_updates(&shared, None, &outgoing, poll) => {}
                () = stop.cancelled() => {}
            }
            with_replicas(&shared, |replicas, _, _| replicas.end_follower_link(link));
        });
        Ok(Response::new(ReceiverStream::new(outbox).map(Ok).boxed()))
    }
}
