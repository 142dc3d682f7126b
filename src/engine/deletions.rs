//! Recent deletions. Without a record of one, a missing object may be a typo, or something that proxies still hold.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use kube::core::Selector;

use super::Engine;
use crate::{
    model::{
        generation::Generation,
        object::{Kind, Meta, Name, XDS_CONFIG},
    },
    rollout::ledger::ObjectId,
    sources::ads::Past,
    validation::xdsconfig::Validated,
};

/// How long a deletion is remembered after it is no longer followed.
pub const MEMORY: Duration = Duration::from_hours(1);
/// Beyond this, the oldest tenth is forgotten.
const MAX_DELETIONS: usize = 10_000;

/// What is known about a name for which there is no object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    /// Its object was deleted, and no proxy holds that object any more.
    Deleted,
    NeverSeen,
    /// The stored deletions have yet to be read, or to be followed again.
    Loading,
}

/// A deletion as it is handed over for storing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredDeletion {
    /// As `plural.group`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub generation: i64,
    /// How long ago the last proxy dropped the object, if that has happened.
    pub finished: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// It was stored unfinished, and its source has not started to follow it again.
    Recalled,
    Followed,
    Finished,
}

struct Deletion {
    generation: i64,
    stage: Stage,
    /// When it reached that stage.
    since: Instant,
}

/// The resource, the namespace, the name and the UID.
type Id = [String; 4];

fn id_of(name: &Name, uid: &str) -> Id {
    [name.kind.resource(), name.namespace.clone(), name.name.clone(), uid.to_owned()]
}

#[derive(Default)]
pub(super) struct Deletions {
    all: BTreeMap<Id, Deletion>,
    /// The kinds, as `plural.group`, that have deletions in the stage `Recalled`.
    recalled: BTreeSet<String>,
    /// Objects that have been deleted since the engine last settled.
    pub(super) started: Vec<ObjectId>,
    awaits_recall: bool,
    /// Counts the changes, so that a store can tell when to write.
    version: u64,
}

impl Deletions {
    fn with_name(&self, name: &Name) -> impl Iterator<Item = (&Id, &Deletion)> {
        let first = id_of(name, "");
        self.all.range(first.clone()..).take_while(move |(id, _)| id[..3] == first[..3])
    }

    fn set(&mut self, id: Id, deletion: Deletion) {
        self.version += 1;
        self.all.insert(id, deletion);
        if self.all.len() > MAX_DELETIONS {
            let mut by_age: Vec<_> =
                self.all.iter().map(|(id, deletion)| (deletion.since, id.clone())).collect();
            by_age.sort_unstable();
            for (_, id) in &by_age[..MAX_DELETIONS / 10] {
                self.all.remove(id);
            }
        }
    }

    pub(super) fn start(&mut self, meta: &Meta, now: Instant) {
        let deletion = Deletion { generation: meta.generation, stage: Stage::Followed, since: now };
        self.set(id_of(&meta.name, &meta.uid), deletion);
    }

    /// Notes that the ledger is done with a deleted object. `is_gone` says whether every proxy has dropped it.
    pub(super) fn end(&mut self, meta: &Meta, is_gone: bool, is_name_taken: bool, now: Instant) {
        let id = id_of(&meta.name, &meta.uid);
        if is_gone && is_name_taken {
            self.version += u64::from(self.all.remove(&id).is_some());
        } else if is_gone {
            self.set(id, Deletion { generation: meta.generation, stage: Stage::Finished, since: now });
        }
    }

    /// Forgets an earlier deletion of this name, which must not be mistaken for the next one.
    pub(super) fn note_created(&mut self, meta: &Meta) {
        let outdated =
            self.with_name(&meta.name).filter(|(id, it)| it.stage == Stage::Finished || id[3] == meta.uid);
        for id in outdated.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.version += 1;
            self.all.remove(&id);
        }
    }
}

impl Engine {
    /// Why [`Engine::find`] does not find this name.
    pub fn absence(&self, name: &Name, now: Instant) -> Absence {
        let recent = self.deletions.with_name(name).filter(|(_, deletion)| now < deletion.since + MEMORY);
        let stages: Vec<_> = recent.map(|(_, deletion)| deletion.stage).collect();
        if self.deletions.awaits_recall || stages.contains(&Stage::Recalled) {
            Absence::Loading
        } else if !stages.is_empty() && stages.iter().all(|stage| *stage == Stage::Finished) {
            Absence::Deleted
        } else {
            Absence::NeverSeen
        }
    }

    /// Forgets the deletions that only a leader follows, and knows of none until [`Engine::recall_deletions`].
    pub fn await_stored_deletions(&mut self) {
        let configs = XDS_CONFIG.resource();
        self.deletions.all.retain(|id, _| id[0] == configs);
        self.deletions.awaits_recall = true;
    }

    /// Takes in what an earlier run or leader stored.
    pub fn recall_deletions(&mut self, stored: Vec<StoredDeletion>, now: Instant) {
        self.deletions.awaits_recall = false;
        for StoredDeletion { resource, namespace, name, uid, generation, finished } in stored {
            let is_live = || {
                let named = Kind::find(&resource).map(|kind| Name {
                    kind,
                    namespace: namespace.clone(),
                    name: name.clone(),
                });
                named.is_some_and(|name| self.objects.find(&name).is_some())
            };
            if self.objects.id_of(&uid).is_some() || (finished.is_some() && is_live()) {
                continue;
            }
            let (stage, since) = match finished {
                Some(ago) if ago >= MEMORY => continue,
                Some(ago) => (Stage::Finished, now.checked_sub(ago).unwrap_or(now)),
                None => (Stage::Recalled, now),
            };
            self.deletions.recalled.extend((stage == Stage::Recalled).then(|| resource.clone()));
            let id = [resource, namespace, name, uid];
            if !self.deletions.all.contains_key(&id) {
                self.deletions.set(id, Deletion { generation, stage, since });
            }
        }
    }

    /// A number that changes whenever the result of [`Engine::stored_deletions`] does, except through time passing.
    pub fn deletions_version(&self) -> u64 {
        self.deletions.version
    }

    /// What to store: the unfinished ones first, and then the newest.
    pub fn stored_deletions(&self, now: Instant) -> Vec<StoredDeletion> {
        let is_kept = |(id, deletion): &(&Id, &Deletion)| {
            now < deletion.since + MEMORY || self.objects.id_of(&id[3]).is_some()
        };
        let stored = |(id, deletion): (&Id, &Deletion)| {
            let [resource, namespace, name, uid] = id.clone();
            let finished = (deletion.stage == Stage::Finished).then(|| now - deletion.since);
            StoredDeletion { resource, namespace, name, uid, generation: deletion.generation, finished }
        };
        let mut all: Vec<_> = self.deletions.all.iter().filter(is_kept).map(stored).collect();
        all.sort_by_key(|deletion| deletion.finished);
        all
    }

    /// The objects whose stored deletions have to be followed again. Call it once the kind has been listed.
    pub fn take_recalled_deletions(&mut self, kind: &'static Kind) -> Vec<Meta> {
        if self.deletions.recalled.is_empty() || !self.deletions.recalled.remove(&kind.resource()) {
            return Vec::new();
        }
        let resource = kind.resource();
        let recalled =
            self.deletions.all.extract_if(.., |id, it| id[0] == resource && it.stage == Stage::Recalled);
        let meta = |([_, namespace, name, uid], deletion): (Id, Deletion)| {
            Meta::new(Name { kind, namespace, name }, uid, deletion.generation, 0)
        };
        recalled.map(meta).collect()
    }

    pub(super) fn review_deletions(&mut self, now: Instant) {
        self.follow_recalled_deletions(now);
        for id in std::mem::take(&mut self.deletions.started) {
            if let Some(record) = self.objects.get(id).filter(|record| record.deleted) {
                self.deletions.start(&record.meta, now);
            }
        }
    }

    fn follow_recalled_deletions(&mut self, now: Instant) {
        if self.deletions.recalled.is_empty() {
            return;
        }
        self.follow_recalled_gateway_deletions(now);
        let listed = self
            .reports
            .kinds()
            .filter(|(kind, is_listed)| *is_listed && self.deletions.recalled.contains(*kind));
        for resource in listed.map(|(kind, _)| kind.to_owned()).collect::<Vec<_>>() {
            let Some(kind) = Kind::find(&resource) else {
                // Its CRD is gone too, so nobody can ask about these deletions.
                self.deletions.recalled.remove(&resource);
                continue;
            };
            for meta in self.take_recalled_deletions(kind) {
                let uid = meta.uid.clone();
                self.put_tracked(meta, now);
                self.delete_tracked(&uid);
            }
        }
        if self.are_configs_loaded {
            // No revision of these is stored, so any proxy that connects with config may hold them.
            for meta in self.take_recalled_deletions(&XDS_CONFIG) {
                let (uid, selector) = (meta.uid.clone(), Selector::default());
                let unknown = Validated { generation: Generation::Invalid { selector }, errors: Vec::new() };
                self.put_config(meta, unknown, Past { generations: Vec::new(), unknown: true }, now);
                self.delete_config(&uid);
            }
        }
    }
}
