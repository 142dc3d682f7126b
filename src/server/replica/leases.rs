//! Watches and writes the Leases for the election, and tells the rest of the server what comes of it.

mod format;
mod writer;

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, FusedFuture},
    stream::{BoxStream, FuturesUnordered},
};
use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::{
    Api, Client, ResourceExt,
    runtime::watcher::{self, Event},
};
use tokio_util::sync::CancellationToken;

pub use self::format::LABEL;
use self::{format::record, writer::Writer};
use super::{
    Outlook, Presence, Settings,
    election::{BLIND_AFTER, Election},
    name_of,
};
use crate::{cluster, hub::Hub, leadership::Role};

/// No event marks a Lease's expiry, or a link's coming and going. What follows from those is at most this late.
const TICK: Duration = Duration::from_millis(250);
/// How long a stopping leader waits for its last revisions to be stored.
const LAST_DUTIES: Duration = Duration::from_secs(1);
/// How long a new member waits for a leader's call before it serves proxies all the same.
const FIRST_CALL: Duration = Duration::from_secs(2);

pub struct Leases {
    hub: Arc<Hub>,
    writer: Arc<Writer>,
    election: Election,
    /// The Leases seen so far in a list that is under way.
    listed: Option<HashSet<String>>,
    joined: Option<Instant>,
}

impl Leases {
    pub fn new(
        hub: Arc<Hub>,
        client: Client,
        namespace: &str,
        settings: Settings,
        patience: Duration,
    ) -> Self {
        let election = Election::new(settings.id.clone(), settings.lease(), patience * 10, Instant::now());
        let writer = Writer::new(Api::namespaced(client, namespace), settings);
        Self { hub, writer: Arc::new(writer), election, listed: Some(HashSet::new()), joined: None }
    }

    fn watch(&self) -> BoxStream<'static, Event<Lease>> {
        let watch = cluster::watch(self.writer.api.clone(), watcher::Config::default().labels(LABEL));
        cluster::log_failures(watch, "watching the Leases", anyhow::Error::from).boxed()
    }

    /// Gives up the lead at `leave`, and its membership at `stop`. It ends sooner only if another process
    /// takes this one's name.
    pub async fn run(mut self, leave: CancellationToken, stop: CancellationToken) {
        let (mut events, mut watch_started) = (self.watch(), Instant::now());
        let mut in_flight: FuturesUnordered<BoxFuture<'static, bool>> = FuturesUnordered::new();
        let (hub, writer) = (self.hub.clone(), self.writer.clone());
        let mut retirement = Box::pin(
            leave
                .cancelled()
                .then(|()| tokio::time::timeout(LAST_DUTIES, hub.leadership.duties_done()))
                .fuse(),
        );
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let is_retired = retirement.is_terminated();
            tokio::select! {
                Some(event) = events.next() => self.take(event),
                Some(is_written) = in_flight.next() => {
                    // Our writes get through and do not come back, so the watch is dead without knowing it.
                    if is_written && self.election.is_blind(Instant::now()) && watch_started.elapsed() > BLIND_AFTER {
                        (events, watch_started) = (self.watch(), Instant::now());
                    }
                }
                _ = &mut retirement => self.election.retire(Instant::now()),
                () = stop.cancelled(), if is_retired => break,
                _ = ticks.tick() => {}
            }
            self.announce();
            if self.election.is_usurped() {
                return tracing::error!(
                    name = writer.settings.name,
                    "another process has taken this replica's name; each needs its own --advertise-addr and --pod-name"
                );
            }
            let stamp = Timestamp::now().as_microsecond();
            while let Some(due) =
                self.listed.is_none().then(|| self.election.poll(Instant::now(), stamp)).flatten()
            {
                let writer = writer.clone();
                in_flight.push(async move { writer.send(due, stamp).await }.boxed());
            }
        }
        // A renewal that is still on its way would bring the Lease back.
        _ = tokio::time::timeout(LAST_DUTIES, in_flight.count()).await;
        writer.resign().await;
    }

    fn take(&mut self, event: Event<Lease>) {
        let now = Instant::now();
        match event {
            Event::Init => self.listed = Some(HashSet::new()),
            Event::InitApply(lease) | Event::Apply(lease) => {
                self.listed.as_mut().map(|listed| listed.insert(lease.name_any()));
                self.election.observe(
                    &lease.name_any(),
                    record(&lease),
                    now,
                    Timestamp::now().as_microsecond(),
                );
            }
            Event::Delete(lease) => self.election.forget(&lease.name_any(), now),
            Event::InitDone => {
                let listed = self.listed.take().unwrap_or_default();
                for lease in self.election.known_leases().iter().filter(|lease| !listed.contains(*lease)) {
                    self.election.forget(lease, now);
                }
            }
        }
    }

    /// The engine leads from before the term is announced until after it has ended.
    fn announce(&mut self) {
        let (now, leadership) = (Instant::now(), &self.hub.leadership);
        let mut outlook = self.election.outlook(now);
        // A list comes in order of name, so half of one says nothing of who is a member.
        outlook.term_end.take_if(|_| self.listed.is_some() && leadership.term().is_none());
        let Outlook { term_end, members, .. } = &outlook;
        if term_end.is_none() {
            let leader = self.election.leader(now);
            if leadership.set_role(Role::Follower(leader.clone())) {
                tracing::info!(
                    leader = leader.as_ref().map_or("nobody", |peer| name_of(&peer.id)),
                    "following"
                );
            }
        }
        let (linked, has_leader) = self.hub.update(|engine, now| {
            engine.follow_leases(&outlook, now);
            engine
                .replicas
                .as_ref()
                .map(|replicas| (replicas.linked(), replicas.has_leader()))
                .unwrap_or_default()
        });
        self.election.vouch_for(&linked, now);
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
