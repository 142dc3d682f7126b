//! Watches and writes the Leases for the election, and tells the rest of the server what comes of it.

mod format;
mod writer;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, FusedFuture},
    stream::{BoxStream, FuturesUnordered},
};
use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::{Api, Client, ResourceExt, runtime::watcher};
use tokio_util::sync::CancellationToken;

pub use self::format::LABEL;
use self::{format::record, writer::Writer};
use super::Settings;
use crate::{
    kubernetes,
    kubernetes::relist::{Change, keyed_by},
    replication::{
        LeaseView, Presence,
        election::{Election, STALE_AFTER},
        name_of,
    },
    server::{leadership::Role, shared_engine::SharedEngine},
};

/// No event marks a Lease's expiry, or a link's opening and closing. They are noticed within this time.
const TICK: Duration = Duration::from_millis(250);
/// How long a stopping leader waits for its last revisions to be stored.
const FINAL_WRITES_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a new member waits for a leader's call before it serves proxies all the same.
const FIRST_CALL: Duration = Duration::from_secs(2);

pub struct Leases {
    shared: Arc<SharedEngine>,
    writer: Arc<Writer>,
    election: Election,
    is_listing: bool,
    joined: Option<Instant>,
}

impl Leases {
    pub fn new(
        shared: Arc<SharedEngine>,
        client: Client,
        namespace: &str,
        settings: Settings,
        patience: Duration,
    ) -> Self {
        let election = Election::new(settings.id.clone(), settings.lease(), patience * 10, Instant::now());
        let writer = Writer::new(Api::namespaced(client, namespace), settings);
        Self { shared, writer: Arc::new(writer), election, is_listing: true, joined: None }
    }

    fn watch(&self) -> BoxStream<'static, Change<Lease, String>> {
        let watch = kubernetes::watch(self.writer.api.clone(), watcher::Config::default().labels(LABEL));
        keyed_by(kubernetes::log_failures(watch, "watching the Leases", anyhow::Error::from), Lease::name_any)
            .boxed()
    }

    /// Gives up the leadership at `leave`, and the membership at `stop`. It ends sooner only if another process takes
    /// this one's name.
    pub async fn run(mut self, leave: CancellationToken, stop: CancellationToken) {
        let (mut events, mut watch_started) = (self.watch(), Instant::now());
        let mut in_flight: FuturesUnordered<BoxFuture<'static, bool>> = FuturesUnordered::new();
        let (shared, writer) = (self.shared.clone(), self.writer.clone());
        let mut retirement = Box::pin(
            leave
                .cancelled()
                .then(|()| tokio::time::timeout(FINAL_WRITES_TIMEOUT, shared.leadership.final_writes_done()))
                .fuse(),
        );
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let is_retired = retirement.is_terminated();
            tokio::select! {
                Some(event) = events.next() => self.take(event),
                Some(is_written) = in_flight.next() => {
                    // Our writes succeed and the watch does not show them, so the watch is dead without having failed.
                    if is_written && self.election.is_stale(Instant::now()) && watch_started.elapsed() > STALE_AFTER {
                        (events, watch_started) = (self.watch(), Instant::now());
                    }
                }
                _ = &mut retirement => self.election.retire(Instant::now()),
                () = stop.cancelled(), if is_retired => break,
                _ = ticks.tick() => {}
            }
            self.announce();
            if self.election.is_name_taken() {
                return tracing::error!(
                    name = writer.settings.name,
                    "another process has taken this replica's name; each needs its own --advertise-addr and --pod-name"
                );
            }
            let stamp = Timestamp::now().as_microsecond();
            while let Some(due) =
                (!self.is_listing).then(|| self.election.poll(Instant::now(), stamp)).flatten()
            {
                let writer = writer.clone();
                in_flight.push(async move { writer.send(due, stamp).await }.boxed());
            }
        }
        // A renewal that is still on its way would bring the Lease back.
        _ = tokio::time::timeout(FINAL_WRITES_TIMEOUT, in_flight.count()).await;
        writer.resign().await;
    }

    fn take(&mut self, change: Change<Lease, String>) {
        let now = Instant::now();
        match change {
            Change::ListStarted => self.is_listing = true,
            Change::Applied(lease) => self.election.observe(&lease.name_any(), record(&lease), now),
            Change::Deleted(lease) => self.election.forget(&lease.name_any(), now),
            Change::ListEnded(listed) => {
                self.is_listing = false;
                for lease in self.election.known_leases().iter().filter(|lease| !listed.contains(*lease)) {
                    self.election.forget(lease, now);
                }
            }
        }
    }

    /// The engine leads from before the term is announced until after it has ended.
    fn announce(&mut self) {
        let (now, leadership) = (Instant::now(), &self.shared.leadership);
        let mut lease_view = self.election.lease_view(now);
        // A list comes in order of name, so half of one says nothing of who is a member.
        lease_view.term_end.take_if(|_| self.is_listing && leadership.term().is_none());
        let LeaseView { term_end, members, .. } = &lease_view;
        if term_end.is_none() {
            let leader = self.election.leader(now);
            if leadership.set_role(Role::Follower(leader.clone())) {
                tracing::info!(
                    leader = leader.as_ref().map_or("nobody", |peer| name_of(&peer.id)),
                    "following"
                );
            }
        }
        let (linked, has_leader) = self.shared.update(|engine, now| {
            engine.follow_leases(&lease_view, now);
            engine.replicas().map(|replicas| (replicas.linked(), replicas.has_leader())).unwrap_or_default()
        });
        self.election.note_linked(&linked, now);
        let may_serve = |id: &Arc<str>| linked.contains(id) || members[id].presence != Presence::Abandoned;
        leadership.set_others(self.election.peers().filter(|peer| may_serve(&peer.id)).collect());
        if term_end.is_some() && leadership.term().is_none() {
            leadership.set_role(Role::Leader(CancellationToken::new()));
            tracing::info!(others = members.len(), "leading");
        }
        // A proxy that came before the leader knew of us would be left out of the count.
        if self.election.has_joined() && (has_leader || now > *self.joined.get_or_insert(now) + FIRST_CALL) {
            leadership.admit();
        }
    }
}
