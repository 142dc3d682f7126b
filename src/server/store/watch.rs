//! Follows the `XdsConfig` objects of a cluster.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client,
    core::Selector,
    runtime::watcher::{self, Event},
};

use super::revisions::format::Stored;
use crate::{
    ads::{Generation, Past},
    cluster::{self, unparsed::Unparsed},
    envoy::Schema,
    hub::{self, Hub},
    logging::Outage,
    object::{Meta, Name, XDS_CONFIG},
    view::View,
    xdsconfig::Validated,
};

const CRD: &str = "xdsconfigs.rollcall.dev";
const FROZEN: &str = "the XdsConfig CRD was deleted, so the config that was last served stays";
const RETRY: Duration = Duration::from_secs(1);
const MAX_BATCH: usize = 256;
/// Specs of this many bytes take a few milliseconds to validate, which other tasks can wait.
const SMALL_BATCH: usize = 32 << 10;
/// Edits that closely follow one are gathered for about as long as its push takes: this many times as long
/// as the engine took over it, within these bounds. A burst would otherwise be pushed an object at a time.
const GATHER: u32 = 8;
const GATHER_BOUNDS: (Duration, Duration) = (Duration::from_millis(25), Duration::from_millis(500));

/// What the last run left behind.
pub struct Legacy {
    pub revisions: HashMap<String, Stored>,
    pub proxies: u64,
}

struct Known {
    name: Name,
    generation: i64,
    created: i64,
}

enum Change {
    Generation(Meta, Box<Validated>, Past),
    Metadata(Meta),
    Delete(String),
}

pub struct Watch {
    hub: Arc<Hub>,
    client: Client,
    schema: Arc<Schema>,
    patience: Duration,
    /// `None` once the first list is in.
    legacy: Option<Legacy>,
    known: HashMap<String, Known>,
    /// The UIDs seen so far in a list that is under way.
    listed: Option<HashSet<String>>,
    /// Objects that are no longer in the API server, for a reason that is yet to be found out.
    vanished: HashSet<String>,
    /// Objects that went with their CRD, by name. They are served until they are applied again.
    frozen: HashMap<Name, String>,
    /// When those that have not been applied again are dropped.
    thaw_at: Option<Instant>,
    changes: Vec<Change>,
}

impl Watch {
    pub fn new(
        hub: Arc<Hub>,
        client: Client,
        schema: Arc<Schema>,
        patience: Duration,
        legacy: Legacy,
    ) -> Self {
        Self {
            hub,
            client,
            schema,
            patience,
            legacy: Some(legacy),
            known: HashMap::new(),
            listed: None,
            vanished: HashSet::new(),
            frozen: HashMap::new(),
            thaw_at: None,
            changes: Vec::new(),
        }
    }

    pub async fn run(mut self) {
        let checking = Outage::new("reading the XdsConfig CRD");
        let api = Api::<Unparsed>::all_with(self.client.clone(), &XDS_CONFIG.api_resource());
        let watch = cluster::watch(api, watcher::Config::default().page_size(100));
        let mut batches =
            pin!(cluster::log_failures(watch, "watching XdsConfig objects", explain).ready_chunks(MAX_BATCH));
        let (mut has_listed, mut retry_at, mut gather_until) = (false, None, Instant::now());
        loop {
            let batch = tokio::select! {
                Some(batch) = batches.next() => batch,
                () = hub::sleep_until(self.thaw_at.into_iter().chain(retry_at).min()) => Vec::new(),
            };
            let size: usize = batch.iter().map(spec_size).sum();
            let take_all = || {
                for event in batch {
                    has_listed |= matches!(event, Event::InitDone);
                    self.take(event);
                }
            };
            if size > SMALL_BATCH {
                tokio::task::block_in_place(take_all);
            } else {
                take_all();
            }
            retry_at = None;
            if self.listed.is_some() || !has_listed {
                self.thaw_at = self.thaw_at.map(|_| Instant::now() + self.patience);
                continue;
            }
            let has_edits = self.changes.iter().any(|change| matches!(change, Change::Generation(..)));
            if has_edits && Instant::now() < gather_until {
                retry_at = Some(gather_until);
                // An earlier time would wake the loop without a pause.
                self.thaw_at = self.thaw_at.map(|at| at.max(gather_until));
                continue;
            }
            if self.thaw_at.take_if(|at| *at <= Instant::now()).is_some() {
                self.changes.extend(self.frozen.drain().map(|(_, uid)| Change::Delete(uid)));
            }
            let starting = self.legacy.is_some();
            if (starting || !self.vanished.is_empty())
                && checking.note(self.explain_absences().await).is_none()
            {
                retry_at = Some(Instant::now() + RETRY);
                if starting {
                    continue;
                }
            }
            let began = Instant::now();
            self.commit();
            if has_edits && !starting {
                gather_until =
                    Instant::now() + (began.elapsed() * GATHER).clamp(GATHER_BOUNDS.0, GATHER_BOUNDS.1);
            }
        }
    }

    fn take(&mut self, event: Event<Unparsed>) {
        match event {
            Event::Init => self.listed = Some(HashSet::new()),
            Event::InitApply(object) | Event::Apply(object) => self.take_object(object),
            Event::Delete(object) => self.vanished.extend(object.metadata.uid),
            Event::InitDone => {
                let listed = self.listed.take().unwrap_or_default();
                // What is stored and not listed was deleted while we were away. Proxies may still hold it.
                for (uid, stored) in self.legacy.iter_mut().flat_map(|legacy| legacy.revisions.drain()) {
                    let Stored { name, created, content, converged, .. } = stored;
                    self.known.insert(
                        uid.clone(),
                        Known { name: name.clone(), generation: content.generation, created },
                    );
                    let meta = Meta::new(name, uid, content.generation, created);
                    let past = Past { good: Some((content.clone(), converged)), unknown: false };
                    self.changes.push(Change::Generation(meta, Box::new(content.into()), past));
                }
                self.vanished.extend(self.known.keys().filter(|uid| !listed.contains(*uid)).cloned());
            }
        }
    }

    fn take_object(&mut self, object: Unparsed) {
        let (meta, spec) = object.split(&XDS_CONFIG);
        if let Some(listed) = &mut self.listed {
            listed.insert(meta.uid.clone());
        }
        self.vanished.remove(&meta.uid);
        let known = Known { name: meta.name.clone(), generation: meta.generation, created: meta.created };
        match self.known.insert(meta.uid.clone(), known) {
            Some(known) if known.generation == meta.generation => {
                return self.changes.push(Change::Metadata(meta));
            }
            None if !self.frozen.is_empty() => self.thaw_at = Some(Instant::now() + self.patience),
            _ => {}
        }
        let stored = self.legacy.as_mut().and_then(|legacy| legacy.revisions.remove(&meta.uid));
        let validated = match &stored {
            Some(stored) if stored.content.generation == meta.generation => stored.content.clone().into(),
            _ => match serde_json::from_str(spec.as_ref().map_or("null", |spec| spec.get())) {
                Ok(spec) => Validated::new(&self.schema, meta.generation, &spec),
                Err(error) => Validated {
                    generation: Generation::Invalid { selector: Selector::default() },
                    errors: vec![format!("The spec cannot be read: {error}")],
                },
            },
        };
        validated.log(&meta, None);
        if validated.errors.is_empty() {
            self.changes.extend(self.frozen.remove(&meta.name).map(Change::Delete));
        }
        let past = Past { good: stored.map(|stored| (stored.content, stored.converged)), unknown: false };
        self.changes.push(Change::Generation(meta, Box::new(validated), past));
    }

    /// Deleting a CRD deletes all its objects, and nobody means that to empty every proxy. Its watch
    /// could lag behind theirs, so the CRD is read afresh.
    async fn explain_absences(&mut self) -> anyhow::Result<()> {
        let crds: Api<CustomResourceDefinition> = Api::all(self.client.clone());
        let crd = cluster::in_time(crds.get_metadata_opt(CRD)).await?.map(|crd| crd.metadata);
        let standing_since =
            crd.filter(|crd| crd.deletion_timestamp.is_none()).and_then(|crd| crd.creation_timestamp);
        anyhow::ensure!(standing_since.is_some() || self.legacy.is_none(), "it is being deleted");
        let was_frozen = !self.frozen.is_empty();
        for uid in std::mem::take(&mut self.vanished) {
            let Some(Known { name, created, .. }) = self.known.remove(&uid) else { continue };
            let outlived_by_crd = standing_since.as_ref().is_some_and(|since| since.0.as_second() <= created);
            if outlived_by_crd || self.known.values().any(|other| other.name == name) {
                self.changes.push(Change::Delete(uid));
            } else {
                self.changes.extend(self.frozen.insert(name, uid).map(Change::Delete));
                let reinstalled = standing_since.is_some() && !self.known.is_empty();
                self.thaw_at = reinstalled.then(|| Instant::now() + self.patience);
            }
        }
        if !was_frozen && !self.frozen.is_empty() {
            tracing::warn!("{FROZEN}");
        }
        Ok(())
    }

    fn commit(&mut self) {
        let legacy = self.legacy.take();
        self.hub.update(|engine, now| {
            // The census may be a few seconds old, so a stored total can know better.
            let mut proxies = legacy.as_ref().map_or(0, |legacy| legacy.proxies);
            for change in self.changes.drain(..) {
                match change {
                    Change::Generation(meta, validated, past) => {
                        if legacy.is_some() && engine.writes().is_some() {
                            proxies = proxies.max(
                                View::new(&meta, &meta.status).progress.map_or(0, |progress| progress.total),
                            );
                        }
                        engine.put_config(meta, *validated, past, now);
                    }
                    Change::Metadata(meta) => _ = engine.observe(meta, now),
                    Change::Delete(uid) => engine.delete_config(&uid),
                }
            }
            for uid in self.frozen.values() {
                engine.freeze_config(uid, FROZEN);
            }
            if legacy.is_some() {
                engine.ledger.expect_proxies(proxies, now);
                tracing::info!(
                    objects = self.known.len(),
                    expected_proxies = proxies,
                    "loaded the cluster's objects"
                );
            }
        });
        self.hub.set_synced();
    }
}

fn spec_size(event: &Event<Unparsed>) -> usize {
    if let Event::Apply(object) | Event::InitApply(object) = event { object.spec_size() } else { 0 }
}

fn explain(error: watcher::Error) -> anyhow::Error {
    match error {
        watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error) => {
            cluster::explain(&XDS_CONFIG, error.into())
        }
        watcher::Error::WatchError(status) => cluster::explain(&XDS_CONFIG, kube::Error::Api(status).into()),
        error => error.into(),
    }
}
