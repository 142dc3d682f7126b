//! Istio's objects on their way from the watches to the engine, the observer and the analysis.

use std::{
    collections::{HashMap, HashSet},
    time::Instant,
};

use kube::{ResourceExt, api::DynamicObject, runtime::watcher::Event};

use super::{
    Args, BEST_EFFORT, KINDS,
    observer::{Edit, Observer},
    scope::{self, Scope},
};
use crate::{
    analysis::watch::Input,
    engine::Engine,
    ledger::{ObjectId, Phase},
    object::{Kind, Meta, Name},
    verdict::Reason,
    view::View,
};

const RECHECK_ANNOTATION: &str = "rollcall.dev/recheck";

struct Known {
    uid: String,
    /// `None` if it gets no status.
    id: Option<ObjectId>,
    generation: i64,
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
    flags: Args,
    known: HashMap<Name, Known>,
    /// For each kind whose list is under way, what it has shown so far.
    listing: HashMap<&'static Kind, HashSet<Name>>,
    /// Kinds that have yet to be listed once.
    unloaded: HashSet<&'static Kind>,
}

impl Objects {
    pub(super) fn new(flags: Args) -> Self {
        Self { flags, known: HashMap::new(), listing: HashMap::new(), unloaded: KINDS.iter().collect() }
    }

    pub(super) fn are_loaded(&self) -> bool {
        self.unloaded.is_empty()
    }

    pub(super) fn take(&mut self, kind: &'static Kind, event: Event<DynamicObject>, sinks: &mut Sinks<'_>) {
        match event {
            Event::Init => _ = self.listing.insert(kind, HashSet::new()),
            Event::InitApply(object) | Event::Apply(object) => self.apply(kind, &object, sinks),
            Event::Delete(object) => self.remove(&Meta::of(kind, &object).name, true, sinks),
            Event::InitDone => {
                let listed = self.listing.remove(kind).unwrap_or_default();
                let missing = self.known.keys().filter(|name| name.kind == kind && !listed.contains(name));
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
        let (kstatus, scope) = (self.flags.kstatus, Scope::of(object, &self.flags));
        let mut meta = Meta::of(kind, object);
        (meta.kstatus, meta.pace) = (kstatus && kind.pushed, scope::pace(object, kstatus));
        meta.caveat = self.flags.istio_read_only.then_some(BEST_EFFORT);
        let (name, uid, generation) = (meta.name.clone(), meta.uid.clone(), meta.generation);
        if let Some(listed) = self.listing.get_mut(kind) {
            listed.insert(name.clone());
        }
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

        let recheck = object.annotations().get(RECHECK_ANNOTATION).cloned();
        let id = (scope == Scope::Tracked).then(|| {
            let known = self.known.get(&name);
            let stored = self.unloaded.contains(kind).then(|| self.stored(&meta)).flatten();
            let id = sinks.engine.observe(meta, sinks.now);
            let ledger = &mut sinks.engine.ledger;
            if known.is_some_and(|known| known.generation == generation) {
                if known.is_some_and(|known| recheck.is_some() && known.recheck != recheck) {
                    sinks.observer.handle_recheck(id, sinks.now);
                }
            } else if !kind.pushed {
                ledger.observe(id, generation, Phase::Served);
            } else if let Some((Reason::UpToDate, total)) = stored {
                ledger.observe(id, generation, Phase::Served);
                ledger.restore_converged(id);
                ledger.freeze(id, total);
            } else {
                let was_rejected = matches!(stored, Some((Reason::Rejected, _)));
                let edit = Edit { uid: uid.clone(), generation, deleted: false, was_rejected };
                sinks.observer.handle_edit(ledger, id, edit, sinks.now);
            }
            id
        });
        self.known.insert(name, Known { uid, id, generation, recheck });
    }

    /// What an earlier run in the same mode concluded about this generation, and over how many proxies.
    fn stored(&self, meta: &Meta) -> Option<(Reason, u64)> {
        let view = View::new(meta, &meta.status);
        let is_same_mode = view.reconciled()?.message.ends_with(BEST_EFFORT) == self.flags.istio_read_only;
        let total =
            view.progress.map(|progress| progress.total).filter(|total| is_same_mode && *total > 0)?;
        Some((meta.status.reason_at(meta.generation)?, total))
    }

    fn remove(&mut self, name: &Name, deleted: bool, sinks: &mut Sinks<'_>) {
        let Some(Known { uid, id, generation, .. }) = self.known.remove(name) else { return };
        let Name { kind, namespace, name } = name.clone();
        sinks.analysis.push(Input::Delete { kind: kind.name.to_owned(), namespace, name });
        let Some(id) = id else { return };
        sinks.engine.mark_deleted(id);
        if deleted && kind.pushed {
            let edit = Edit { uid, generation, deleted, was_rejected: false };
            sinks.observer.handle_edit(&mut sinks.engine.ledger, id, edit, sinks.now);
        } else {
            sinks.observer.forget(id);
            sinks.engine.forget(id);
        }
    }
}
