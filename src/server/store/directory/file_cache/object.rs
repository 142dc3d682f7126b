//! One object's identity and generations, within a run and from the last one.

use std::{
    collections::BTreeMap,
    mem,
    path::{Path, PathBuf},
};

use kube::core::Selector;
use serde_json::Value;

use crate::{
    model::{
        generation::{Content, Generation},
        object::{Meta, Name},
        resource::Digest,
    },
    server::store::Stored,
    sources::ads::{Marks, Past},
    validation::{envoy::Schema, xdsconfig::Validated},
};

/// A generation on its way to the engine.
pub(super) type Put = (Meta, Validated, Past);

pub(super) struct FileObject {
    pub(super) meta: Meta,
    /// `None` until a file has shown it in this run.
    spec: Option<Value>,
    pub(super) file: Option<PathBuf>,
    /// The file that it had in the last run, until that file or another turns up.
    pub(super) missing_file: Option<PathBuf>,
    /// What the last run stored, until a file has shown it.
    stored: Vec<(Content, Marks)>,
    /// Proxies may have generations of it that we lack, and it has not been valid since the start.
    pub(super) unknown: bool,
    pub(super) duplicated: bool,
}

impl FileObject {
    pub(super) fn new(name: Name, created: i64, unknown: bool) -> Self {
        // A name may come back, and must not then be taken for the object that had it.
        let meta = Meta::new(name, format!("{:032x}", fastrand::u128(..)), 0, created);
        Self {
            meta,
            spec: None,
            file: None,
            missing_file: None,
            stored: Vec::new(),
            unknown,
            duplicated: false,
        }
    }

    fn stored(meta: Meta, stored: Vec<(Content, Marks)>) -> Self {
        Self {
            meta,
            spec: None,
            file: None,
            missing_file: None,
            unknown: stored.is_empty(),
            stored,
            duplicated: false,
        }
    }

    /// The last run's objects, and those that it had deleted and was still following.
    pub(super) fn recall(
        root: &Path,
        index: Option<Vec<(Meta, Option<PathBuf>)>>,
        revisions: Vec<Stored>,
    ) -> (BTreeMap<Name, Self>, Vec<Self>) {
        let mut revisions: BTreeMap<_, _> =
            revisions.into_iter().map(|stored| (stored.uid.clone(), stored)).collect();
        let (mut live, mut deleted, has_index) = (BTreeMap::new(), Vec::new(), index.is_some());
        for (meta, file) in index.into_iter().flatten() {
            let mut stored = revisions.remove(&meta.uid).map(|it| it.generations).unwrap_or_default();
            stored.retain(|(content, _)| content.generation <= meta.generation);
            live.insert(
                meta.name.clone(),
                Self { missing_file: file.map(|file| root.join(file)), ..Self::stored(meta, stored) },
            );
        }
        let mut others: Vec<_> = revisions.into_values().collect();
        others.sort_by_key(|stored| stored.created);
        for Stored { name, uid, created, generations } in others {
            // It has no digest, so any spec starts a new generation. Proxies may have had later generations than the
            // stored ones.
            let newest = generations.iter().map(|(content, _)| content.generation).fold(1, i64::max);
            let object = Self::stored(Meta::new(name.clone(), uid, newest, created), generations);
            deleted.extend(if has_index { Some(object) } else { live.insert(name, object) });
        }
        (live, deleted)
    }

    /// The object as it was stored, for when no file has it.
    pub(super) fn as_stored(&self) -> Put {
        let validated = self.stored_generation().unwrap_or_else(|| Validated {
            generation: Generation::Invalid { selector: Selector::default() },
            errors: vec!["Its spec has not been read since the server started".to_owned()],
        });
        (self.meta.clone(), validated, Past { generations: self.stored.clone(), unknown: self.unknown })
    }

    /// Takes the spec that a file has now. Returns a generation unless the engine has that already.
    pub(super) fn take(&mut self, schema: &Schema, spec: &Value) -> Option<Put> {
        if self.spec.as_ref() == Some(spec) {
            return None;
        }
        let spec_digest = Digest::of_json(spec);
        if self.spec.replace(spec.clone()).is_some() || self.meta.spec_digest != spec_digest {
            (self.meta.generation, self.meta.spec_digest) = (self.meta.generation + 1, spec_digest);
        }
        let validated =
            self.stored_generation().unwrap_or_else(|| Validated::new(schema, self.meta.generation, spec));
        let past = Past { generations: mem::take(&mut self.stored), unknown: self.unknown };
        self.unknown &= !validated.errors.is_empty();
        Some((self.meta.clone(), validated, past))
    }

    /// It is not validated again: a stricter release must not take away what proxies run.
    fn stored_generation(&self) -> Option<Validated> {
        let (content, _) =
            self.stored.iter().find(|(content, _)| content.generation == self.meta.generation)?;
        Some(content.clone().into())
    }
}
