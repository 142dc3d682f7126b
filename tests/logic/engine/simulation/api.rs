//! The model API server: versioned objects with a log to watch, Leases, and what leaders store.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use rollcall::{
    engine::{Kept, LastGoodUpdate, other_servers::Reading},
    model::{generation::Content, object::Meta, status::Reason},
    replication::{
        election,
        election::{LEADER_LEASE, Record},
    },
    server::store::Stored,
    sources::ads::{KeptGeneration, Marks},
};
use serde_json::{Value, json};

use super::{
    OBJECTS,
    specs::{NAMES, Spec, digest},
};
use crate::engine::world::name;

const FIELDS: [&str; 6] =
    ["conditions", "observedGeneration", "progress", "proxies", "waitingFor", "rejections"];

#[derive(Clone)]
pub(super) struct Object {
    pub(super) meta: Meta,
    pub(super) spec: Option<&'static Spec>,
    pub(super) edited: Instant,
    /// Each generation so far, and when it was made.
    pub(super) history: Vec<(Option<&'static Spec>, Instant)>,
    /// The condition that another controller last wrote.
    pub(super) foreign: Option<Value>,
    /// This generation came back from a backup of etcd, and was True in that.
    pub(super) is_restored_true: bool,
}

#[derive(Clone)]
pub(super) enum Change {
    Apply(Box<Object>),
    Delete(String),
}

/// A backup of etcd.
pub(super) struct Snapshot {
    objects: [Option<Object>; OBJECTS],
    leases: BTreeMap<String, Record>,
    servers: Reading,
    revisions: BTreeMap<String, Stored>,
    census: u64,
}

pub(super) struct Api {
    pub(super) objects: [Option<Object>; OBJECTS],
    pub(super) log: Vec<Change>,
    pub(super) leases: BTreeMap<String, Record>,
    pub(super) servers: Reading,
    /// When the Lease of each deleted Pod goes.
    pub(super) garbage: Vec<(Instant, String)>,
    collected: Vec<String>,
    pub(super) revisions: BTreeMap<String, Stored>,
    pub(super) census: u64,
    pub(super) down_until: Instant,
    pub(super) throttled_until: Instant,
    pub(super) status_writes: usize,
    pub(super) snapshot: Option<Snapshot>,
    pub(super) has_been_restored: bool,
    counter: i64,
}

impl Api {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            objects: Default::default(),
            log: Vec::new(),
            leases: BTreeMap::new(),
            servers: Reading::new(),
            garbage: Vec::new(),
            collected: Vec::new(),
            revisions: BTreeMap::new(),
            census: 0,
            down_until: now,
            throttled_until: now,
            status_writes: 0,
            snapshot: None,
            has_been_restored: false,
            counter: 0,
        }
    }

    pub(super) fn next_number(&mut self) -> i64 {
        self.counter += 1;
        self.counter
    }

    pub(super) fn back_up(&mut self) {
        let (objects, leases, revisions) =
            (self.objects.clone(), self.leases.clone(), self.revisions.clone());
        self.snapshot =
            Some(Snapshot { objects, leases, revisions, servers: self.servers.clone(), census: self.census });
    }

    /// Generation numbers are then used again, and nothing announces any of it. New versions are new, as the docs assume.
    pub(super) fn restore(&mut self, snapshot: Snapshot, now: Instant) {
        let Snapshot { mut objects, leases, servers, revisions, census } = snapshot;
        for (restored, lost) in objects.iter_mut().zip(&self.objects) {
            let Some(restored) = restored else { continue };
            if lost.as_ref().is_none_or(|lost| lost.edited != restored.edited) {
                restored.edited = now;
                restored.is_restored_true =
                    restored.meta.status.reason_at(restored.meta.generation) == Some(Reason::UpToDate);
            }
        }
        (self.objects, self.leases, self.revisions) = (objects, leases, revisions);
        (self.servers, self.census) = (servers, census);
        self.has_been_restored = true;
        // Pods that are gone are still gone.
        self.garbage.extend(self.collected.iter().map(|lease| (now, lease.clone())));
    }

    fn store(&mut self, index: usize, mut object: Object) {
        object.meta.resource_version = Some(self.next_number().to_string());
        self.log.push(Change::Apply(Box::new(object.clone())));
        self.objects[index] = Some(object);
    }

    pub(super) fn edit(&mut self, index: usize, spec: Option<&'static Spec>, now: Instant) {
        let number = self.next_number();
        let new = || (Meta::new(name(NAMES[index]), format!("uid-{number}"), 0, number), None);
        let mut history = self.objects[index].as_ref().map_or_else(Vec::new, |object| object.history.clone());
        history.push((spec, now));
        let (mut meta, foreign) =
            self.objects[index].take().map_or_else(new, |object| (object.meta, object.foreign));
        meta.generation += 1;
        meta.spec_digest = digest(spec);
        self.store(index, Object { meta, spec, edited: now, history, foreign, is_restored_true: false });
    }

    pub(super) fn delete(&mut self, index: usize) {
        self.log.extend(self.objects[index].take().map(|object| Change::Delete(object.meta.uid)));
    }

    pub(super) fn patch_status(&mut self, index: usize, patch: &Value) {
        let Some(mut object) = self.objects[index].take() else { return };
        let merged =
            FIELDS.map(|field| (field, patch.get(field).unwrap_or(object.meta.status.field(field)).clone()));
        object.meta.status =
            merged.into_iter().filter(|(_, value)| !value.is_null()).collect::<Value>().into();
        self.store(index, object);
    }

    /// Another controller sets its condition, and if it is careless drops ours.
    pub(super) fn tamper(&mut self, index: usize, is_careless: bool) {
        let condition = json!({"type": "Other", "status": "True", "message": self.next_number()});
        let Some(object) = &mut self.objects[index] else { return };
        let ours =
            object.meta.status.conditions().iter().filter(|other| !is_careless && other["type"] != "Other");
        let conditions: Vec<_> = [&condition].into_iter().chain(ours).cloned().collect();
        object.foreign = Some(condition);
        self.patch_status(index, &json!({"conditions": conditions}));
    }

    pub(super) fn write_lease(&mut self, holder: &Arc<str>, own: &str, write: election::Write, stamp: i64) {
        let record = Record {
            version: self.next_number().to_string(),
            holder: holder.clone(),
            stamp,
            ..Record::default()
        };
        let version_of = |lease: &str| self.leases.get(lease).map(|stored| stored.version.clone());
        match write {
            election::Write::Member => _ = self.leases.insert(own.to_owned(), record),
            election::Write::Leader { version, transitions, is_held }
                if version == version_of(LEADER_LEASE) =>
            {
                let holder = if is_held { record.holder.clone() } else { "".into() };
                self.leases.insert(LEADER_LEASE.to_owned(), Record { holder, transitions, ..record });
            }
            election::Write::Delete { lease, version } if version_of(&lease).as_ref() == Some(&version) => {
                self.leases.remove(&lease);
            }
            election::Write::Leader { .. } | election::Write::Delete { .. } => {}
        }
    }

    pub(super) fn collect_garbage(&mut self, now: Instant) {
        for (_, lease) in self.garbage.extract_if(.., |(at, _)| now >= self.down_until.max(*at)) {
            self.leases.remove(&lease);
            // A slot's first name may be given to a later Pod.
            self.collected.extend(
                lease.rsplit_once('-').is_some_and(|(_, end)| !end.starts_with('r')).then_some(lease),
            );
        }
    }

    pub(super) fn kept(&self) -> HashMap<String, Vec<Kept>> {
        let kept =
            |stored: &Stored| stored.generations.iter().map(|(it, marks)| Kept::of(it, *marks)).collect();
        self.revisions.iter().map(|(uid, stored)| (uid.clone(), kept(stored))).collect()
    }

    pub(super) fn describe_stored(&self) -> String {
        let generation = |(content, marks): &(Content, Marks)| {
            let Marks { converged, accepted, held_up, draining, after_gap, discarded } = *marks;
            let marks = [
                (converged, "T"),
                (accepted, "a"),
                (held_up, "h"),
                (draining, "d"),
                (after_gap, "g"),
                (discarded, "x"),
            ];
            format!(
                " {}{}",
                content.generation,
                marks.map(|(is_set, it)| if is_set { it } else { "" }).concat()
            )
        };
        let object = |stored: &Stored| {
            let generations: String = stored.generations.iter().map(generation).collect();
            format!("{} {}:{generations}; ", stored.name.name, stored.uid)
        };
        format!("{}census {}", self.revisions.values().map(object).collect::<String>(), self.census)
    }

    /// Adds those of the generations that are not stored.
    pub(super) fn add(
        &mut self,
        uid: String,
        LastGoodUpdate { name, created, generations, .. }: LastGoodUpdate,
    ) {
        let new = Stored { name, uid: uid.clone(), created, generations: Vec::new() };
        let stored = &mut self.revisions.entry(uid).or_insert(new).generations;
        for kept in &generations {
            if let Err(at) = stored.binary_search_by_key(&kept.revision.generation, |(it, _)| it.generation) {
                stored.insert(at, kept.to_past());
            }
        }
    }

    pub(super) fn keep(
        &mut self,
        uid: String,
        LastGoodUpdate { name, created, generations, .. }: LastGoodUpdate,
    ) {
        self.revisions.remove(&uid);
        if !generations.is_empty() {
            let generations = generations.iter().map(KeptGeneration::to_past).collect();
            self.revisions.insert(uid.clone(), Stored { name, uid, created, generations });
        }
    }
}
