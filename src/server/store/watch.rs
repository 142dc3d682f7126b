//! Follows the `XdsConfig` objects of a cluster.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, Client, core::Selector, runtime::watcher};

use super::{Stored, revisions};
use crate::{
    kubernetes,
    kubernetes::{
        relist::{Change, keyed_by},
        unparsed::Unparsed,
    },
    logging::Outage,
    model::{
        generation::Generation,
        object::{Meta, Name, XDS_CONFIG},
        resource::Digest,
        view::View,
    },
    server::{clock, shared_engine::SharedEngine},
    sources::ads::Past,
    validation::{envoy::Schema, xdsconfig::Validated},
};

const CRD: &str = "xdsconfigs.rollcall.dev";
const FROZEN: &str = "the XdsConfig CRD was deleted, so the config that was last served stays";
const RETRY: Duration = Duration::from_secs(1);
/// Edits wait for so many tries to read missed generations, and then go on without them.
const RECALL_TRIES: u32 = 3;
const MAX_BATCH: usize = 256;
/// Specs of this many bytes take a few milliseconds to validate, which other tasks can wait.
const SMALL_BATCH: usize = 32 << 10;
/// After an edit, further edits are gathered for about as long as its push takes: this many times as long as the engine
/// spent on it, within the bounds below. A burst would otherwise be pushed one object at a time.
const GATHER: u32 = 8;
const GATHER_BOUNDS: (Duration, Duration) = (Duration::from_millis(25), Duration::from_millis(500));

/// What the last run stored.
pub struct PersistedState {
    pub revisions: HashMap<String, Stored>,
    pub proxies: u64,
}

struct Known {
    name: Name,
    generation: i64,
    spec_digest: Digest,
    created: i64,
}

impl From<&Meta> for Known {
    fn from(meta: &Meta) -> Self {
        let Meta { generation, spec_digest, created, .. } = *meta;
        Self { name: meta.name.clone(), generation, spec_digest, created }
    }
}

enum Edit {
    Generation(Meta, Box<Validated>, Past),
    Metadata(Meta),
    Delete(String),
    /// An object that the last run had stopped serving.
    Recall(Stored),
    /// What follows is from a new list.
    List,
}

pub struct Watch {
    shared: Arc<SharedEngine>,
    client: Client,
    revisions: revisions::Client,
    schema: Arc<Schema>,
    patience: Duration,
    /// `None` once the first list is in.
    persisted: Option<PersistedState>,
    known: HashMap<String, Known>,
    is_listing: bool,
    /// Objects that are no longer in the API server, for a reason that is yet to be found out.
    vanished: HashSet<String>,
    /// Objects that went with their CRD, by name. They are served until they are applied again.
    frozen: HashMap<Name, String>,
    /// When those that have not been applied again are dropped.
    drop_frozen_at: Option<Instant>,
    /// Objects of which other replicas may have stored valid generations that this watch missed.
    missed: Vec<String>,
    edits: Vec<Edit>,
}

impl Watch {
    pub fn new(
        shared: Arc<SharedEngine>,
        client: Client,
        revisions: revisions::Client,
        schema: Arc<Schema>,
        patience: Duration,
        persisted: PersistedState,
    ) -> Self {
        Self {
            shared,
            client,
            revisions,
            schema,
            patience,
            persisted: Some(persisted),
            known: HashMap::new(),
            is_listing: false,
            vanished: HashSet::new(),
            frozen: HashMap::new(),
            drop_frozen_at: None,
            missed: Vec::new(),
            edits: Vec::new(),
        }
    }

    pub async fn run(mut self) {
        let checking = Outage::new("reading the XdsConfig CRD");
        let api = Api::<Unparsed>::all_with(self.client.clone(), &XDS_CONFIG.api_resource());
        let watch = kubernetes::watch(api, watcher::Config::default().page_size(100));
        let events = kubernetes::log_failures(watch, "watching XdsConfig objects", explain);
        let mut batches = pin!(keyed_by(events, Unparsed::uid).ready_chunks(MAX_BATCH));
        let (mut has_listed, mut retry_at, mut gather_until) = (false, None, Instant::now());
        loop {
            let batch = tokio::select! {
                Some(batch) = batches.next() => batch,
                () = clock::sleep_until(self.drop_frozen_at.into_iter().chain(retry_at).min()) => Vec::new(),
            };
            let size: usize = batch.iter().map(spec_size).sum();
            let take_all = || {
                for event in batch {
                    has_listed |= matches!(event, Change::ListEnded(_));
                    self.take(event);
                }
            };
            if size > SMALL_BATCH {
                tokio::task::block_in_place(take_all);
            } else {
                take_all();
            }
            retry_at = None;
            if self.is_listing || !has_listed {
                self.drop_frozen_at = self.drop_frozen_at.map(|_| Instant::now() + self.patience);
                continue;
            }
            let has_edits = self.edits.iter().any(|change| matches!(change, Edit::Generation(..)));
            if has_edits && Instant::now() < gather_until {
                retry_at = Some(gather_until);
                // An earlier time would wake the loop without a pause.
                self.drop_frozen_at = self.drop_frozen_at.map(|at| at.max(gather_until));
                continue;
            }
            if self.drop_frozen_at.take_if(|at| *at <= Instant::now()).is_some() {
                self.edits.extend(self.frozen.drain().map(|(_, uid)| Edit::Delete(uid)));
            }
            let starting = self.persisted.is_some();
            if (starting || !self.vanished.is_empty())
                && checking.note(self.explain_absences().await).is_none()
            {
                retry_at = Some(Instant::now() + RETRY);
                if starting {
                    continue;
                }
            }
            self.attach_missed().await;
            let began = self.commit();
            if has_edits && !starting {
                gather_until =
                    Instant::now() + (began.elapsed() * GATHER).clamp(GATHER_BOUNDS.0, GATHER_BOUNDS.1);
            }
        }
    }

    fn take(&mut self, change: Change<Unparsed, String>) {
        match change {
            Change::ListStarted => {
                self.is_listing = true;
                self.edits.push(Edit::List);
            }
            Change::Applied(object) => self.take_object(object),
            Change::Deleted(object) => self.vanished.extend(object.metadata.uid),
            Change::ListEnded(listed) => {
                self.is_listing = false;
                // What is stored and not listed was deleted while this server was down. Proxies may still hold it.
                let stored = self.persisted.iter_mut().flat_map(|persisted| persisted.revisions.drain());
                let mut stored: Vec<_> = stored.map(|(_, stored)| stored).collect();
                stored.sort_by_key(|stored| stored.created);
                let deleted: Vec<_> =
                    stored.extract_if(.., |it| it.was_deleted()).map(Edit::Recall).collect();
                let gone: Vec<_> = stored.into_iter().map(Stored::into_object).collect();
                self.known.extend(gone.iter().map(|(meta, ..)| (meta.uid.clone(), Known::from(meta))));
                // They go first, since the last object to arrive under a name is the one that has it.
                let gone =
                    gone.into_iter().map(|(meta, it, past)| Edit::Generation(meta, Box::new(it), past));
                self.edits.splice(..0, deleted.into_iter().chain(gone));
                self.vanished.extend(self.known.keys().filter(|uid| !listed.contains(*uid)).cloned());
            }
        }
    }

    fn take_object(&mut self, object: Unparsed) {
        let (mut meta, parse_spec) = object.split(&XDS_CONFIG);
        self.vanished.remove(&meta.uid);
        let known = self.known.get(&meta.uid).filter(|known| known.generation == meta.generation);
        let known_digest = known.map(|known| known.spec_digest);
        // Within one watch, a generation's spec cannot change. Across an outage it can.
        if let Some(spec_digest) = known_digest.filter(|_| !self.is_listing) {
            return self.edits.push(Edit::Metadata(Meta { spec_digest, ..meta }));
        }
        let spec = parse_spec();
        meta.spec_digest = spec.as_ref().map(Digest::of_json).unwrap_or_default();
        if known_digest == Some(meta.spec_digest) {
            return self.edits.push(Edit::Metadata(meta));
        }
        let before = self.known.insert(meta.uid.clone(), Known::from(&meta));
        if before.is_none() && !self.frozen.is_empty() {
            self.drop_frozen_at = Some(Instant::now() + self.patience);
        }
        let mut stored = self.persisted.as_mut().and_then(|persisted| persisted.revisions.remove(&meta.uid));
        let validate = || match &spec {
            Ok(spec) => Validated::new(&self.schema, meta.generation, spec),
            Err(error) => Validated {
                generation: Generation::Invalid { selector: Selector::default() },
                errors: vec![format!("The spec cannot be read: {error}")],
            },
        };
        let validated = match &mut stored {
            Some(stored) => stored.reuse_or(&meta, validate),
            None => validate(),
        };
        validated.log(&meta, None);
        if validated.errors.is_empty() {
            self.edits.extend(self.frozen.remove(&meta.name).map(Edit::Delete));
        }
        if self.is_listing
            && self.persisted.is_none()
            && meta.generation > before.map_or(0, |before| before.generation) + 1
        {
            self.missed.push(meta.uid.clone());
        }
        let past = stored.map(Stored::into_past).unwrap_or_default();
        self.edits.push(Edit::Generation(meta, Box::new(validated), past));
    }

    /// Call it before the objects are given to the engine. After that, a leader would delete the revisions that it does
    /// not know.
    async fn attach_missed(&mut self) {
        let missed = std::mem::take(&mut self.missed);
        let reading = Outage::new("reading the generations that were stored during the outage");
        for _ in 0..RECALL_TRIES {
            let Some(mut stored) = reading.note(self.revisions.read_of(&self.schema, &missed).await) else {
                tokio::time::sleep(RETRY).await;
                continue;
            };
            for change in &mut self.edits {
                if let Edit::Generation(meta, _, past) = change
                    && let Some(mut stored) = stored.remove(&meta.uid)
                {
                    // The leader may be further on than this list.
                    stored.generations.retain(|(content, _)| content.generation < meta.generation);
                    *past = stored.into_past();
                }
            }
            return;
        }
    }

    /// Deleting a CRD deletes all its objects, and nobody means that to empty every proxy. Its watch
    /// could lag behind theirs, so the CRD is read afresh.
    async fn explain_absences(&mut self) -> anyhow::Result<()> {
        let crds: Api<CustomResourceDefinition> = Api::all(self.client.clone());
        let crd = kubernetes::in_time(crds.get_metadata_opt(CRD)).await?.map(|crd| crd.metadata);
        let installed_at =
            crd.filter(|crd| crd.deletion_timestamp.is_none()).and_then(|crd| crd.creation_timestamp);
        anyhow::ensure!(installed_at.is_some() || self.persisted.is_none(), "it is being deleted");
        let was_frozen = !self.frozen.is_empty();
        for uid in std::mem::take(&mut self.vanished) {
            let Some(Known { name, created, .. }) = self.known.remove(&uid) else { continue };
            let outlived_by_crd = installed_at.as_ref().is_some_and(|since| since.0.as_second() <= created);
            if outlived_by_crd || self.known.values().any(|other| other.name == name) {
                self.edits.push(Edit::Delete(uid));
            } else {
                self.edits.extend(self.frozen.insert(name, uid).map(Edit::Delete));
                let reinstalled = installed_at.is_some() && !self.known.is_empty();
                self.drop_frozen_at = reinstalled.then(|| Instant::now() + self.patience);
            }
        }
        if !was_frozen && !self.frozen.is_empty() {
            tracing::warn!("{FROZEN}");
        }
        Ok(())
    }

    /// Returns when the engine started on the edits, which is after any wait for its lock.
    fn commit(&mut self) -> Instant {
        let persisted = self.persisted.take();
        let began = self.shared.update(|engine, now| {
            // The census may be a few seconds old, so a larger total in a stored status wins.
            let mut proxies = persisted.as_ref().map_or(0, |persisted| persisted.proxies);
            for change in self.edits.drain(..) {
                match change {
                    Edit::Generation(meta, validated, past) => {
                        if persisted.is_some() && engine.writes().is_some() {
                            proxies = proxies.max(
                                View::new(&meta, &meta.status).progress.map_or(0, |progress| progress.total),
                            );
                        }
                        engine.put_config(meta, *validated, past, now);
                    }
                    Edit::Metadata(meta) => _ = engine.observe(meta, now),
                    Edit::Delete(uid) => engine.delete_config(&uid),
                    Edit::Recall(stored) => stored.recall(engine, now),
                    Edit::List => engine.start_listing(&XDS_CONFIG),
                }
            }
            for uid in self.frozen.values() {
                engine.freeze_config(uid, FROZEN);
            }
            if persisted.is_some() {
                engine.ledger_mut().expect_proxies(proxies, now);
                tracing::info!(
                    objects = self.known.len(),
                    expected_proxies = proxies,
                    "loaded the cluster's objects"
                );
            }
            now
        });
        if persisted.is_some() {
            self.shared.set_synced();
        }
        began
    }
}

fn spec_size(change: &Change<Unparsed, String>) -> usize {
    if let Change::Applied(object) = change { object.spec_size() } else { 0 }
}

fn explain(error: watcher::Error) -> anyhow::Error {
    match error {
        watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error) => {
            kubernetes::explain(&XDS_CONFIG, error.into())
        }
        watcher::Error::WatchError(status) => {
            kubernetes::explain(&XDS_CONFIG, kube::Error::Api(status).into())
        }
        error => error.into(),
    }
}
