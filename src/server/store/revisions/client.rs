//! The requests that read and write revisions. They use only the verbs list, create, patch and delete.

use std::collections::{BTreeSet, HashMap};

use anyhow::Context as _;
use futures::TryStreamExt;
use http::StatusCode;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};

use super::{
    format,
    format::{Outline, UID_LABEL},
    inventory,
    inventory::{Entries, Inventory},
};
use crate::{
    engine::{Kept, LastGoodUpdate},
    kubernetes,
    kubernetes::MANAGER,
    logging::describe,
    server::{shared_engine::SharedEngine, store::Stored},
    sources::ads::KeptGeneration,
    validation::envoy::Schema,
};

const PAGE: u32 = 200;
/// So many UIDs keep a URL short.
const UIDS_PER_SELECTOR: usize = 50;

#[derive(Clone)]
pub struct Client {
    api: Api<ControllerRevision>,
    namespace: String,
}

impl Client {
    pub fn new(client: kube::Client, root_namespace: &str) -> Self {
        Self { api: Api::namespaced(client, root_namespace), namespace: root_namespace.to_owned() }
    }

    /// The stored generations of these objects, by UID.
    pub async fn read_of(&self, schema: &Schema, uids: &[String]) -> anyhow::Result<HashMap<String, Stored>> {
        let mut all = HashMap::new();
        for uids in uids.chunks(UIDS_PER_SELECTOR) {
            all.extend(self.read(schema, &format!("{UID_LABEL} in ({})", uids.join(","))).await?.0);
        }
        Ok(all)
    }

    /// Lists what is stored, and gives the engine the generations among it that it has missed.
    pub(in crate::server::store) async fn recall_missed(
        &self,
        shared: &SharedEngine,
        schema: &Schema,
    ) -> anyhow::Result<Inventory> {
        let inventory = self.list(ListParams::default()).await?;
        let stored = inventory.kept();
        let missed = shared.update(|engine, _| engine.missed(&stored));
        let stored = self.read_of(schema, &missed).await?;
        shared.update(|engine, now| stored.into_values().for_each(|stored| stored.recall(engine, now)));
        Ok(inventory)
    }

    /// The inventory leaves out revisions that cannot be read, so that they are written again.
    pub(super) async fn read(
        &self,
        schema: &Schema,
        selector: &str,
    ) -> anyhow::Result<(HashMap<String, Stored>, Inventory)> {
        let (mut inventory, mut parts) = (Inventory::default(), Vec::new());
        let (mut decoded, mut split) = (Vec::new(), Vec::new());
        let mut decode =
            |revision: ControllerRevision, order, parts: &[_]| match format::decode(schema, &revision, parts)
            {
                Ok(stored) => decoded.push((order, stored, revision.metadata)),
                Err(error) => tracing::warn!(
                    revision = revision.name_any(),
                    error = describe(&error),
                    "ignoring a stored generation"
                ),
            };
        let mut listed =
            kubernetes::list(self.api.clone(), ListParams::default().labels(selector).limit(PAGE));
        while let Some(object) = listed.try_next().await? {
            match format::outline(&object.metadata) {
                Some(outline) if outline.parts.is_empty() => decode(object, outline.order, &parts),
                Some(outline) => split.push((object, outline.order)),
                None => {
                    inventory.note(&object.metadata);
                    parts.push(object);
                }
            }
        }
        for (revision, order) in split {
            decode(revision, order, &parts);
        }

        decoded.sort_by_key(|(order, ..)| *order);
        let mut all: HashMap<String, Stored> = HashMap::new();
        for (_, stored, metadata) in decoded {
            inventory.note(&metadata);
            match all.get_mut(&stored.uid) {
                Some(earlier) => earlier.generations.extend(stored.generations),
                None => _ = all.insert(stored.uid.clone(), stored),
            }
        }
        Ok((all, inventory))
    }

    pub(super) async fn list(&self, params: ListParams) -> anyhow::Result<Inventory> {
        self.list_by(params.labels(UID_LABEL)).await
    }

    async fn list_by(&self, params: ListParams) -> anyhow::Result<Inventory> {
        let client = self.api.clone().into_client();
        let mut inventory = Inventory::default();
        kubernetes::visit_metadata(&client, self.api.resource_url(), &params, |it| inventory.note(&it))
            .await?;
        Ok(inventory)
    }

    /// Writes the new before it deletes the old, so that a crash in between loses nothing.
    pub(super) async fn store(
        &self,
        uid: &str,
        last_good: Option<&LastGoodUpdate>,
        entries: &mut Entries,
    ) -> anyhow::Result<()> {
        let mut wanted = BTreeSet::new();
        if let Some(last_good) = last_good {
            let mut order = -1;
            for kept in &last_good.generations {
                order = kept.revision.generation.max(order + 1);
                let name = format::name(uid, kept.revision.generation);
                (self.store_generation(uid, last_good, kept, order, entries).await)
                    .with_context(|| format!("{}, in namespace {}", last_good.name, self.namespace))?;
                wanted.extend(entries.get(&name).into_iter().flatten().flat_map(|it| it.parts.clone()));
                wanted.insert(name);
            }
        }
        // A revision's name sorts before those of its parts.
        for name in entries.keys().filter(|name| !wanted.contains(*name)).cloned().collect::<Vec<_>>() {
            self.delete(&name).await?;
            entries.remove(&name);
        }
        Ok(())
    }

    /// Writes those of the generations that are not stored, and changes nothing else.
    pub(super) async fn add(&self, uid: &str, last_good: &LastGoodUpdate) -> anyhow::Result<()> {
        let mut entries =
            self.list_by(ListParams::default().labels(&format!("{UID_LABEL}={uid}"))).await?.take(uid);
        for kept in &last_good.generations {
            let number = kept.revision.generation;
            if inventory::whole(&entries).all(|stored| stored.kept.generation != number) {
                self.store_generation(uid, last_good, kept, number, &mut entries).await?;
            }
        }
        Ok(())
    }

    async fn store_generation(
        &self,
        uid: &str,
        last_good: &LastGoodUpdate,
        generation: &KeptGeneration,
        order: i64,
        entries: &mut Entries,
    ) -> anyhow::Result<()> {
        let (kept, identity) = (Kept::from(generation), generation.revision.identity());
        let stored =
            inventory::whole(entries).find(|it| (it.kept.generation, it.kept.spec_digest) == identity);
        if let Some(stored) = stored.cloned() {
            if (stored.kept, stored.order) == (kept, order) {
                return Ok(());
            }
            let (name, patch) =
                (format::name(uid, kept.generation), Patch::Merge(format::relabel(kept, order)));
            match kubernetes::in_time(self.api.patch_metadata(&name, &PatchParams::default(), &patch)).await {
                Ok(_) => {
                    entries.insert(name, Some(Outline { kept, order, ..stored }));
                    return Ok(());
                }
                Err(error) if kubernetes::status_code(&error) == Some(StatusCode::NOT_FOUND) => {}
                Err(error) => return Err(error),
            }
        }

        let (uid, last_good, generation) = (uid.to_owned(), last_good.clone(), generation.clone());
        let encode = move || format::encode_for_cluster(&uid, &last_good, &generation, order);
        for object in tokio::task::spawn_blocking(encode).await? {
            // A write that times out may still land, and then has to be deleted one day.
            entries.insert(object.name_any(), None);
            self.write(&object).await?;
            entries.insert(object.name_any(), format::outline(&object.metadata));
        }
        Ok(())
    }

    async fn write(&self, object: &ControllerRevision) -> anyhow::Result<()> {
        let (name, params, patch) =
            (object.name_any(), PatchParams::apply(MANAGER).force(), Patch::Apply(object));
        let write = || kubernetes::in_time(self.api.patch_metadata(&name, &params, &patch));
        match write().await {
            // `data` cannot be changed, and after a restore of etcd other content can have this number.
            Err(error) if is_immutable(&error) => {
                self.delete(&name).await?;
                write().await.map(drop)
            }
            written => written.map(drop),
        }
    }

    async fn delete(&self, name: &str) -> anyhow::Result<()> {
        match kubernetes::in_time(self.api.delete(name, &DeleteParams::default())).await {
            Err(error) if kubernetes::status_code(&error) != Some(StatusCode::NOT_FOUND) => Err(error),
            _ => Ok(()),
        }
    }
}

/// An admission policy also answers 422, and what is stored must then stay.
fn is_immutable(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status))
        if status.code == StatusCode::UNPROCESSABLE_ENTITY && status.message.contains("immutable"))
}
