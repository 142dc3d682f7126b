//! Istio's objects on their way from the watches to the engine, the observer and the analysis.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::Instant,
};

use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;

use super::{REVISION_LABEL, Settings, scope, scope::Scope};
use crate::{
    engine::Engine,
    kubernetes::relist::Change,
    model::{
        istio_kinds::KINDS,
        object::{Kind, Meta, Name},
        status::Reason,
        view::View,
    },
    rollout::ledger::{ObjectId, Phase},
    server::istio::analysis::Input,
    sources::istio::{
        observer::{BEST_EFFORT, Edit, Observer},
        reach::{self, Spec},
    },
};

const RECHECK_ANNOTATION: &str = "rollcall.dev/recheck";

struct Known {
    uid: String,
    /// `None` if it gets no status.
    id: Option<ObjectId>,
    generation: i64,
    metadata_hash: Option<String>,
    revision: Option<String>,
    recheck: Option<String>,
}

/// Everything that an event may change.
pub(super) struct Sinks<'a> {
    pub(super) engine: &'a mut Engine,
    pub(super) observer: &'a mut Observer,
    pub(super) analysis: &'a mut Vec<Input>,
    pub(super) now: Instant,
}

pub(super) struct Objects {
    settings: Settings,
    known: HashMap<Name, Known>,
    /// Kinds that have yet to be listed once.
    unloaded: HashSet<&'static Kind>,
}

impl Objects {
    pub(super) fn new(settings: Settings) -> Self {
        Self { settings, known: HashMap::new(), unloaded: KINDS.iter().collect() }
    }

    pub(super) fn are_loaded(&self) -> bool {
        self.unloaded.is_empty()
    }

    pub(super) fn take(
        &mut self,
        kind: &'static Kind,
        change: Change<DynamicObject, (String, String)>,
        sinks: &mut Sinks<'_>,
    ) {
        match change {
            Change::ListStarted => sinks.engine.start_listing(kind),
            Change::Applied(object) => self.apply(kind, &object, sinks),
            Change::Deleted(object) => self.remove(&Meta::of(kind, &object).name, true, sinks),
            Change::ListEnded(listed) => {
                let is_listed = |name: &Name| listed.contains(&(name.namespace.clone(), name.name.clone()));
                let missing = self.known.keys().filter(|name| name.kind == kind && !is_listed(name));
                for name in missing.cloned().collect::<Vec<_>>() {
                    self.remove(&name, true, sinks);
                }
                if self.unloaded.remove(kind) && self.are_loaded() {
                    sinks.analysis.push(Input::Synced);
                }
            }
        }
    }

    fn apply(&mut self, kind: &'static Kind, object: &DynamicObject, sinks: &mut Sinks<'_>) {
        let (kstatus, scope) = (self.settings.kstatus, Scope::of(object, &self.settings));
        let mut meta = Meta::of(kind, object);
        (meta.kstatus, meta.pace) = (kstatus && kind.pushed, scope::pace(object, kstatus));
        meta.caveat = self.settings.observer.read_only.then_some(BEST_EFFORT);
        let (name, uid, generation) = (meta.name.clone(), meta.uid.clone(), meta.generation);
        if let Some(known) = self.known.get(&name)
            && (known.uid != uid
                || scope == Scope::Ignored
                || known.id.is_some() != (scope == Scope::Tracked))
        {
            self.remove(&name, known.uid != uid, sinks);
        }
        if scope == Scope::Ignored {
            return;
        }
        let mut json = serde_json::to_value(object).unwrap_or_default();
        // The items of a list need not say what they are.
        (json["kind"], json["apiVersion"]) = (kind.name.into(), kind.api_resource().api_version.into());
        sinks.analysis.push(Input::Apply(json));

        let now_known = Known {
            id: None,
            metadata_hash: meta.metadata_hash.clone(),
            revision: object.labels().get(REVISION_LABEL).cloned(),
            recheck: object.annotations().get(RECHECK_ANNOTATION).cloned(),
            uid,
            generation,
        };
        let id = (scope == Scope::Tracked).then(|| self.track(meta, &now_known, &object.data["spec"], sinks));
        self.known.insert(name, Known { id, ..now_known });
    }

    /// Takes a version of an object that gets a status, and starts a rollout if istiod reads what has changed.
    fn track(&self, meta: Meta, now_known: &Known, spec: &Value, sinks: &mut Sinks<'_>) -> ObjectId {
        let (name, generation, is_starting) =
            (meta.name.clone(), meta.generation, self.unloaded.contains(meta.name.kind));
        let known = self.known.get(&name).filter(|_| !sinks.engine.is_rewound(&meta));
        let stored = is_starting.then(|| self.stored(&meta)).flatten();
        let is_settled = matches!(stored, Some((Reason::UpToDate, _)));
        let is_same_generation = known.is_some_and(|known| known.generation == generation);
        let is_relabelled = if is_starting {
            View::new(&meta, &meta.status).reconciled().is_some_and(|stored| stored.generation == 0)
        } else {
            is_same_generation && known.is_some_and(|known| known.metadata_hash != now_known.metadata_hash)
        };
        let resource_version = meta.resource_version.as_ref().and_then(|version| version.parse().ok());
        if !is_same_generation && let Some(spec) = Spec::parse(&name, spec) {
            // Before a Sidecar existed, its proxies had a wider scope. Other kinds reach nothing before they exist.
            let has_unseen_versions = !is_settled
                && (generation > known.map_or(0, |known| known.generation) + 1
                    || (is_starting && name.kind.name == "Sidecar"));
            if has_unseen_versions {
                sinks.observer.handle_unseen_versions(&name, sinks.now);
            }
            sinks.observer.handle_spec(&name, Some(spec), sinks.now);
        }

        let id = sinks.engine.observe(meta, sinks.now);
        let ledger = sinks.engine.ledger_mut();
        if is_same_generation && !is_relabelled {
            if now_known.recheck.is_some() && known.is_some_and(|known| known.recheck != now_known.recheck) {
                sinks.observer.handle_recheck(id, sinks.now);
            }
        } else if !name.kind.pushed {
            ledger.observe(id, generation, Phase::Served);
        } else if let Some((Reason::UpToDate, total)) = stored {
            ledger.observe(id, generation, Phase::Served);
            ledger.restore_converged(id);
            ledger.freeze(id, total);
        } else {
            if is_relabelled {
                // That every proxy has had this generation no longer says that it has these labels.
                ledger.distrust_earlier_generations(id);
            }
            let edit = Edit {
                name,
                uid: now_known.uid.clone(),
                generation,
                resource_version: resource_version.filter(|_| is_relabelled),
                deleted: false,
                was_rejected: matches!(stored, Some((Reason::Rejected, _))),
                revision: now_known.revision.clone(),
                secrets: reach::secrets(spec),
                needs_proxy: false,
            };
            sinks.observer.handle_edit(ledger, id, edit, sinks.now);
        }
        id
    }

    /// What an earlier run in the same mode concluded about this generation, and over how many proxies.
    fn stored(&self, meta: &Meta) -> Option<(Reason, u64)> {
        let view = View::new(meta, &meta.status);
        let is_same_mode =
            view.reconciled()?.message.ends_with(BEST_EFFORT) == self.settings.observer.read_only;
        let total = view.progress.map(|progress| progress.total).filter(|_| is_same_mode)?;
        Some((meta.status.reason_at(meta.generation)?, total))
    }

    fn remove(&mut self, name: &Name, deleted: bool, sinks: &mut Sinks<'_>) {
        let Some(Known { uid, id, generation, revision, .. }) = self.known.remove(name) else { return };
        let (kind, namespace) = (name.kind.name.to_owned(), name.namespace.clone());
        sinks.analysis.push(Input::Delete { kind, namespace, name: name.name.clone() });
        let Some(id) = id else { return };
        if has_spec(name) {
            sinks.observer.handle_spec(name, None, sinks.now);
        }
        if deleted {
            sinks.follow_deletion(id, name.clone(), (uid, generation), revision);
        } else {
            sinks.observer.forget(id);
            sinks.engine.forget(id);
        }
    }

    /// Follows again the deletions that an earlier run or leader did not see to their end.
    pub(super) fn follow_recalled_deletions(&self, sinks: &mut Sinks<'_>) {
        for kind in KINDS.iter().filter(|_| self.are_loaded()) {
            for meta in sinks.engine.take_recalled_deletions(kind) {
                let (name, version) = (meta.name.clone(), (meta.uid.clone(), meta.generation));
                if has_spec(&name) {
                    sinks.observer.handle_unseen_versions(&name, sinks.now);
                }
                let id = sinks.engine.observe(meta, sinks.now);
                sinks.follow_deletion(id, name, version, None);
            }
        }
    }
}

/// Whether its spec decides what it reaches.
fn has_spec(name: &Name) -> bool {
    Spec::parse(name, &Value::Null).is_some()
}

impl Sinks<'_> {
    fn follow_deletion(
        &mut self,
        id: ObjectId,
        name: Name,
        (uid, generation): (String, i64),
        revision: Option<String>,
    ) {
        self.engine.mark_deleted(id);
        let ledger = self.engine.ledger_mut();
        if name.kind.pushed {
            let edit = Edit {
                name,
                uid,
                generation,
                resource_version: None,
                deleted: true,
                was_rejected: false,
                revision,
                secrets: BTreeSet::new(),
                needs_proxy: false,
            };
            self.observer.handle_edit(ledger, id, edit, self.now);
        } else {
            ledger.observe(id, generation, Phase::Deleted);
            ledger.confirm(id, generation);
        }
    }
}
