//! The model API server: versioned objects with a log to watch, Leases, and what leaders store.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use rollcall::{
    ads::Content,
    engine::Keepsake,
    object::Meta,
    replica::election::{self, LEADER_LEASE, Record},
    store::revisions::format::Stored,
};
use serde_json::{Value, json};

use super::{
    OBJECTS,
    specs::{NAMES, Spec},
};
use crate::world::name;

const FIELDS: [&str; 6] =
    ["conditions", "observedGeneration", "progress", "proxies", "waitingFor", "rejections"];

#[derive(Clone)]
pub(super) struct Object {
    pub(super) meta: Meta,
    pub(super) spec: Option<&'static Spec>,
    pub(super) edited: Instant,
    /// The condition that another controller last wrote.
    pub(super) foreign: Option<Value>,
}

#[derive(Clone)]
pub(super) enum Change {
    Apply(Box<Object>),
    Delete(String),
}

pub(super) struct Api {
    pub(super) objects: [Option<Object>; OBJECTS],
    pub(super) log: Vec<Change>,
    pub(super) leases: BTreeMap<String, Record>,
    /// When the Lease of each deleted Pod goes.
    pub(super) garbage: Vec<(Instant, String)>,
    pub(super) revisions: BTreeMap<String, Stored>,
    pub(super) census: u64,
    pub(super) down_until: Instant,
    pub(super) throttled_until: Instant,
    pub(super) status_writes: usize,
    version: i64,
}

impl Api {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            objects: Default::default(),
            log: Vec::new(),
            leases: BTreeMap::new(),
            garbage: Vec::new(),
            revisions: BTreeMap::new(),
            census: 0,
            down_until: now,
            throttled_until: now,
            status_writes: 0,
            version: 0,
        }
    }

    pub(super) fn next_number(&mut self) -> i64 {
        self.version += 1;
        self.version
    }

    fn store(&mut self, index: usize, mut object: Object) {
        object.meta.resource_version = Some(self.next_number().to_string());
        self.log.push(Change::Apply(Box::new(object.clone())));
        self.objects[index] = Some(object);
    }

    pub(super) fn edit(&mut self, index: usize, spec: Option<&'static Spec>, now: Instant) {
        let number = self.next_number();
        let new = || (Meta::new(name(NAMES[index]), format!("uid-{number}"), 0, number), None);
        let (mut meta, foreign) =
            self.objects[index].take().map_or_else(new, |object| (object.meta, object.foreign));
        meta.generation += 1;
        self.store(index, Object { meta, spec, edited: now, foreign });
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
        }
    }

    pub(super) fn keep(&mut self, uid: String, Keepsake { name, created, good }: Keepsake) {
        self.revisions.remove(&uid);
        let Some(good) = good else { return };
        let content = Content {
            generation: good.revision.generation,
            selector: good.revision.selector.clone(),
            resources: good.revision.items.iter().map(|item| item.resource.clone()).collect(),
            warnings: Vec::new(),
        };
        self.revisions.insert(uid.clone(), Stored { name, uid, created, content, converged: good.converged });
    }
}
