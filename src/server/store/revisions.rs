//! The generations that a restart needs, kept as `ControllerRevision`s in the root namespace.

mod client;
pub mod follower;
pub mod format;
mod inventory;
mod queue;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use kube::api::{ListParams, ObjectMeta};
use tokio_util::sync::CancellationToken;

pub use self::client::Client;
use self::{
    inventory::{Entries, Inventory},
    queue::{Job, Queue},
};
use super::Stored;
use crate::{
    kubernetes,
    logging::Outage,
    model::object::XDS_CONFIG,
    server::{clock, shared_engine::SharedEngine},
    validation::envoy::Schema,
};

/// How long the watch is given to show an object that another replica has stored.
pub const REVIEW_DELAY: Duration = Duration::from_secs(30);
/// How often to look for revisions that somebody has deleted. The server's role may not watch them.
const CHECK_EVERY: Duration = Duration::from_secs(15);

/// A job, what is stored under its UID afterwards, and how it went.
type Outcome = (Job, Entries, anyhow::Result<()>);

pub struct Revisions {
    cluster: kube::Client,
    client: Client,
    schema: Arc<Schema>,
    /// It lacks the UIDs whose jobs are in flight.
    inventory: Inventory,
    queue: Queue,
    /// When to read what is stored again: after an outage, or if some were of objects that the watch had not shown.
    review_at: Option<Instant>,
    writing: Outage,
}

impl Revisions {
    pub fn new(client: kube::Client, root_namespace: &str, schema: Arc<Schema>) -> Self {
        Self {
            schema,
            cluster: client.clone(),
            client: Client::new(client, root_namespace),
            inventory: Inventory::default(),
            queue: Queue::default(),
            review_at: None,
            writing: Outage::new("storing generations"),
        }
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The stored generations of each object, by UID.
    pub async fn load(&mut self) -> anyhow::Result<HashMap<String, Stored>> {
        let stored;
        (stored, self.inventory) = self.client.read(&self.schema, format::UID_LABEL).await?;
        // A crash can leave parts with no revision, under a UID that the engine may never hear of.
        self.review_at = self.inventory.kept().values().any(Vec::is_empty).then(Instant::now);
        Ok(stored)
    }

    /// Carries on from what other replicas have stored, or a restore or a deletion has left.
    pub async fn take_over(&mut self, shared: &SharedEngine) -> anyhow::Result<()> {
        // The engine would otherwise have them deleted.
        self.inventory = self.client.recall_missed(shared, &self.schema).await?;
        let stored = self.inventory.kept();
        let mut unknown = shared.update(|engine, _| engine.resume_keeping(&stored));
        // Objects that inherit content have to be in the queue before the deletions that wait for them.
        shared.read(|_, _| ());
        self.queue.reset(shared.update(|engine, _| engine.take_last_good_updates()), Instant::now());
        shared.metrics.set_unstored(self.queue.failing());
        let strangers = unknown.len();
        if !unknown.is_empty() {
            // Either the last leader did not get to delete these, or our watch has yet to show their objects.
            let configs = kubernetes::api(&self.cluster, &XDS_CONFIG, None);
            let mut present = HashSet::new();
            let take = |object: ObjectMeta| present.extend(object.uid);
            kubernetes::visit_metadata(&self.cluster, configs.resource_url(), &ListParams::default(), take)
                .await?;
            unknown.retain(|uid| !present.contains(uid));
        }
        self.review_at = (unknown.len() < strangers).then(|| Instant::now() + REVIEW_DELAY);
        for uid in unknown {
            self.queue.put(uid, None, Instant::now());
        }
        Ok(())
    }

    /// Follows the engine until `stop`, and then stores what is left.
    pub async fn keep(&mut self, shared: &SharedEngine, stop: &CancellationToken) {
        let listing = Outage::new("listing the stored generations");
        let mut writes = FuturesUnordered::new();
        let mut check_at = Instant::now() + CHECK_EVERY;
        while !stop.is_cancelled() {
            self.take_news(shared);
            let now = Instant::now();
            if self.review_at.is_some_and(|at| at <= now) {
                while let Some(outcome) = writes.next().await {
                    self.finish(shared, outcome);
                }
                self.review_at = Some(now + CHECK_EVERY);
                listing.note(stop.run_until_cancelled(self.take_over(shared)).await.unwrap_or(Ok(())));
                continue;
            }
            if check_at <= now {
                let missing = stop.run_until_cancelled(self.is_any_missing()).await;
                if missing.and_then(|missing| listing.note(missing)) == Some(true) {
                    tracing::info!(
                        "stored generations have been deleted; writing those that are needed again"
                    );
                    self.review_at = Some(now);
                }
                check_at = Instant::now() + CHECK_EVERY;
                continue;
            }
            while let Some(job) = self.queue.start(now) {
                writes.push(self.run(job));
            }
            let deadline =
                [self.queue.deadline(), self.review_at, Some(check_at)].into_iter().flatten().min();
            tokio::select! {
                Some(outcome) = writes.next() => self.finish(shared, outcome),
                () = shared.last_good_changed.notified() => {}
                () = clock::sleep_until(deadline) => {}
                () = stop.cancelled() => {}
            }
        }

        while let Some(outcome) = writes.next().await {
            self.finish(shared, outcome);
        }
        shared.read(|_, _| ());
        self.take_news(shared);
        for job in self.queue.drain() {
            let outcome = self.run(job).await;
            self.finish(shared, outcome);
        }
    }

    fn take_news(&mut self, shared: &SharedEngine) {
        let (is_relisted, last_good_updates) =
            shared.update(|engine, _| (engine.take_relisted(), engine.take_last_good_updates()));
        let now = Instant::now();
        if is_relisted {
            self.review_at = Some(now);
        }
        for (uid, last_good) in last_good_updates {
            self.queue.put(uid, Some(last_good), now);
        }
    }

    fn run(&mut self, job: Job) -> impl Future<Output = Outcome> + use<> {
        let (client, mut entries) = (self.client.clone(), self.inventory.take(&job.uid));
        async move {
            let result = client.store(&job.uid, job.last_good.as_ref(), &mut entries).await;
            (job, entries, result)
        }
    }

    fn finish(&mut self, shared: &SharedEngine, (job, entries, result): Outcome) {
        self.inventory.put(job.uid.clone(), entries);
        self.queue.finish(job, result.is_ok(), Instant::now());
        shared.metrics.set_unstored(self.queue.failing());
        if result.is_err() || self.queue.failing() == 0 {
            self.writing.note(result);
        }
    }

    async fn is_any_missing(&self) -> anyhow::Result<bool> {
        // The API server's cache costs etcd nothing, but may lag behind our own writes.
        for params in [ListParams::default().match_any(), ListParams::default()] {
            if self.inventory.is_empty() || !self.inventory.has_more_than(&self.client.list(params).await?) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
