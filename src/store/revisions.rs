//! Last good generations, kept as `ControllerRevision`s in the root namespace.

pub mod format;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::{Duration, Instant},
};

use anyhow::Context as _;
use futures::TryStreamExt;
use http::StatusCode;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use self::format::{CONVERGED_LABEL, Stored, UID_LABEL};
use crate::{
    cluster::{self, MANAGER},
    engine::Keepsake,
    envoy::Schema,
    hub::{self, Hub},
    logging::{Outage, describe},
    object::XDS_CONFIG,
};

/// A generation that has not converged waits this long, so that a quick rollout is stored once.
const UNCONVERGED_DELAY: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const MAX_RETRY: Duration = Duration::from_secs(10);
/// How long the watch is given to show an object that another replica has stored.
pub const REVIEW_DELAY: Duration = Duration::from_secs(30);

/// The latest of what is to be stored for each UID, at the earliest time that any of it was due.
#[derive(Default)]
struct Pending {
    by_uid: HashMap<String, (Instant, Keepsake)>,
    order: BTreeSet<(Instant, String)>,
}

impl Pending {
    fn put(&mut self, uid: String, keepsake: Keepsake, mut due: Instant) {
        if let Some((earlier, _)) = self.by_uid.remove(&uid) {
            self.order.remove(&(earlier, uid.clone()));
            due = due.min(earlier);
        }
        self.order.insert((due, uid.clone()));
        self.by_uid.insert(uid, (due, keepsake));
    }

    fn pop(&mut self) -> Option<(String, Keepsake)> {
        let (_, uid) = self.order.pop_first()?;
        self.by_uid.remove_entry(&uid).map(|(uid, (_, keepsake))| (uid, keepsake))
    }
}

pub struct Revisions {
    api: Api<ControllerRevision>,
    namespace: String,
    /// The generations that are stored, by UID.
    stored: HashMap<String, BTreeSet<i64>>,
    /// Set if some were of objects that the watch had not shown. It may never, if they are deleted first.
    review_at: Option<Instant>,
}

impl Revisions {
    pub fn new(client: Client, root_namespace: &str) -> Self {
        Self {
            api: Api::namespaced(client, root_namespace),
            namespace: root_namespace.to_owned(),
            stored: HashMap::new(),
            review_at: None,
        }
    }

    /// The newest stored generation of each object, by UID.
    pub async fn load(&mut self, schema: &Schema) -> anyhow::Result<HashMap<String, Stored>> {
        let mut newest: HashMap<String, Stored> = HashMap::new();
        let mut revisions =
            cluster::list(self.api.clone(), ListParams::default().labels(UID_LABEL).limit(200));
        while let Some(revision) = revisions.try_next().await? {
            match format::decode(schema, &revision) {
                Ok(stored) => {
                    self.stored.entry(stored.uid.clone()).or_default().insert(stored.content.generation);
                    if newest
                        .get(&stored.uid)
                        .is_none_or(|other| other.content.generation < stored.content.generation)
                    {
                        newest.insert(stored.uid.clone(), stored);
                    }
                }
                Err(error) => tracing::warn!(
                    revision = revision.name_any(),
                    error = describe(&error),
                    "ignoring a stored generation"
                ),
            }
        }
        Ok(newest)
    }

    /// Carries on from what other replicas have stored.
    pub async fn take_over(&mut self, hub: &Hub) -> anyhow::Result<()> {
        let listed =
            cluster::in_time(self.api.list_metadata(&ListParams::default().labels(UID_LABEL))).await?;
        let mut newest = HashMap::new();
        self.stored.clear();
        for (uid, generation, converged) in
            listed.iter().filter_map(|revision| format::outline(&revision.metadata))
        {
            self.stored.entry(uid.clone()).or_default().insert(generation);
            let entry = newest.entry(uid).or_insert((generation, converged));
            *entry = (generation, converged).max(*entry);
        }
        let mut unknown = hub.update(|engine, _| engine.resume_keeping(&newest));
        let strangers = unknown.len();
        if !unknown.is_empty() {
            // Either the last leader did not get to delete these, or our watch has yet to show their objects.
            let configs = cluster::api(&self.api.clone().into_client(), &XDS_CONFIG, None);
            let present = cluster::in_time(configs.list_metadata(&ListParams::default())).await?;
            let present: HashSet<_> = present.into_iter().filter_map(|object| object.metadata.uid).collect();
            unknown.retain(|uid| !present.contains(uid));
        }
        for uid in &unknown {
            self.prune(uid, None).await?;
        }
        self.review_at = (unknown.len() < strangers).then(|| Instant::now() + REVIEW_DELAY);
        Ok(())
    }

    /// Follows the engine until `stop`, and then stores what is left.
    pub async fn keep(&mut self, hub: &Hub, stop: &CancellationToken) {
        let outage = Outage::new("storing last good generations");
        let mut pending = Pending::default();
        let mut retry = FIRST_RETRY;
        loop {
            let now = Instant::now();
            if stop.is_cancelled() {
                hub.read(|_, _| ());
            }
            for (uid, keepsake) in hub.update(|engine, _| engine.take_keepsakes()) {
                let unconverged = keepsake.good.as_ref().is_some_and(|good| !good.converged);
                pending.put(uid, keepsake, if unconverged { now + UNCONVERGED_DELAY } else { now });
            }
            match pending.order.first().map(|(due, _)| *due) {
                Some(due) if due <= now || stop.is_cancelled() => {
                    let Some((uid, keepsake)) = pending.pop() else { continue };
                    if outage.note(self.store(&uid, &keepsake).await).is_some() {
                        retry = FIRST_RETRY;
                    } else if stop.run_until_cancelled(tokio::time::sleep(retry)).await.is_some() {
                        // To the back, so that one which can never be stored holds up no other.
                        pending.put(uid, keepsake, Instant::now());
                        retry = (retry * 2).min(MAX_RETRY);
                    }
                }
                None if stop.is_cancelled() => return,
                None if self.review_at.is_some_and(|at| at <= now) => {
                    self.review_at = Some(now + REVIEW_DELAY);
                    outage.note(self.take_over(hub).await);
                }
                due => tokio::select! {
                    () = hub.keepsakes_changed.notified() => {}
                    () = hub::sleep_until(due.or(self.review_at)) => {}
                    () = stop.cancelled() => {}
                },
            }
        }
    }

    /// Writes the new one before it deletes the old, so that a crash in between loses nothing.
    async fn store(&mut self, uid: &str, keepsake: &Keepsake) -> anyhow::Result<()> {
        let stored = self.stored.entry(uid.to_owned()).or_default();
        let keep = keepsake.good.as_ref().map(|good| good.revision.generation);
        if let Some(good) = &keepsake.good {
            let name = format::name(uid, good.revision.generation);
            // A revision's data cannot be changed, so one that exists only gets its label.
            let (params, patch) = if stored.contains(&good.revision.generation) {
                (
                    PatchParams::default(),
                    Patch::Merge(
                        json!({"metadata": {"labels": {CONVERGED_LABEL: good.converged.to_string()}}}),
                    ),
                )
            } else {
                (
                    PatchParams::apply(MANAGER).force(),
                    Patch::Apply(json!(format::encode(uid, keepsake, good))),
                )
            };
            stored.remove(&good.revision.generation);
            let written = cluster::in_time(self.api.patch(&name, &params, &patch)).await;
            written.with_context(|| format!("{}, in namespace {}", keepsake.name, self.namespace))?;
            stored.insert(good.revision.generation);
        }
        self.prune(uid, keep).await
    }

    async fn prune(&mut self, uid: &str, keep: Option<i64>) -> anyhow::Result<()> {
        let stored = self.stored.entry(uid.to_owned()).or_default();
        for old in stored.clone().into_iter().filter(|generation| Some(*generation) != keep) {
            match cluster::in_time(self.api.delete(&format::name(uid, old), &DeleteParams::default())).await {
                Err(error) if cluster::status_code(&error) != Some(StatusCode::NOT_FOUND) => {
                    return Err(error);
                }
                _ => stored.remove(&old),
            };
        }
        if stored.is_empty() {
            self.stored.remove(uid);
        }
        Ok(())
    }
}
