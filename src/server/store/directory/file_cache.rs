//! Turns readings of files into objects with generations, and keeps what a bad reading would lose.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use serde::Deserialize;
use serde_json::Value;

use crate::{
    ads::Past,
    engine::Engine,
    envoy::Schema,
    manifest::{Document, ReadError},
    object::{Meta, Name, XDS_CONFIG},
    text,
    xdsconfig::Validated,
};

/// Some editors save by moving the file away and writing a new one.
const ABSENCE_PATIENCE: Duration = Duration::from_millis(300);

pub(super) enum Reading {
    Unchanged,
    Read(Result<Vec<Document>, ReadError>),
}

#[derive(Default)]
struct File {
    /// Its last good contents.
    documents: BTreeMap<Name, Document>,
    problem: Option<String>,
    /// It has not parsed since the start.
    unknown: bool,
    missing_since: Option<Instant>,
}

struct Object {
    meta: Meta,
    spec: Value,
    file: PathBuf,
    /// It has been invalid since the start.
    unknown: bool,
    duplicated: bool,
}

/// What one scan changed.
#[derive(Default)]
pub(super) struct Update {
    generations: Vec<(Meta, Validated)>,
    /// Each object that is there, with what is wrong with its file.
    present: Vec<(Meta, Option<String>)>,
    deleted: Vec<String>,
    at_start: bool,
    /// `None` if nothing was read; else why proxies may be running config that we do not have.
    gap: Option<Gap>,
}

struct Gap(Option<String>);

impl Update {
    pub(super) fn apply(self, engine: &mut Engine, now: Instant) {
        for uid in self.deleted {
            engine.delete_config(&uid);
        }
        for (meta, validated) in self.generations {
            engine.put_config(meta, validated, Past { good: None, unknown: self.at_start }, now);
        }
        for (meta, problem) in self.present {
            engine.set_source_error(&meta.uid, problem);
            engine.observe(meta, now);
        }
        if let Some(Gap(gap)) = self.gap {
            engine.ads.set_incomplete(gap);
        }
    }
}

pub(super) struct Shelf {
    schema: Arc<Schema>,
    files: BTreeMap<PathBuf, File>,
    objects: BTreeMap<Name, Object>,
    /// Counts the scans that changed something. It stands in for creation times.
    changes: i64,
}

impl Shelf {
    pub(super) fn new(schema: Arc<Schema>) -> Self {
        Self { schema, files: BTreeMap::new(), objects: BTreeMap::new(), changes: 0 }
    }

    pub(super) fn awaits_files(&self) -> bool {
        self.files.values().any(|file| file.missing_since.is_some())
    }

    pub(super) fn take(&mut self, readings: BTreeMap<PathBuf, Reading>, now: Instant) -> Update {
        let at_start = self.changes == 0;
        let before = self.files.len();
        self.files.retain(|path, file| {
            file.missing_since = (!readings.contains_key(path)).then(|| file.missing_since.unwrap_or(now));
            file.missing_since.is_none_or(|since| now - since < ABSENCE_PATIENCE)
        });
        let mut changed = at_start || self.files.len() < before;
        for (path, reading) in readings {
            if let Reading::Read(result) = reading {
                self.files
                    .entry(path.clone())
                    .or_insert(File { unknown: at_start, ..File::default() })
                    .take(&path, result);
                changed = true;
            }
        }
        if changed { self.reconcile(at_start) } else { Update::default() }
    }

    fn reconcile(&mut self, at_start: bool) -> Update {
        self.changes += 1;
        let mut update = Update { at_start, ..Update::default() };
        let mut homes: BTreeMap<&Name, BTreeSet<&PathBuf>> = BTreeMap::new();
        for (path, file) in &self.files {
            for name in file.documents.keys() {
                homes.entry(name).or_default().insert(path);
            }
        }
        update.deleted = self
            .objects
            .extract_if(.., |name, _| !homes.contains_key(name))
            .map(|(_, gone)| gone.meta.uid)
            .collect();
        for (name, mut paths) in homes {
            if paths.iter().any(|path| self.files[*path].missing_since.is_none()) {
                paths.retain(|path| self.files[*path].missing_since.is_none());
            }
            let stays = self.objects.get(name).and_then(|object| paths.get(&object.file));
            let Some(&path) = stays.or(paths.first()) else { continue };
            let (file, document) = (&self.files[path], &self.files[path].documents[name]);
            let object = self.objects.entry(name.clone()).or_insert_with(|| {
                // A name may come back, and must not then be taken for the object that had it.
                let meta = Meta::new(name.clone(), format!("{:032x}", fastrand::u128(..)), 0, self.changes);
                Object { meta, spec: Value::Null, file: path.clone(), unknown: at_start, duplicated: false }
            });
            let annotations =
                BTreeMap::deserialize(&document.value["metadata"]["annotations"]).unwrap_or_default();
            object.meta = object.meta.clone().annotated(&annotations);
            object.file.clone_from(path);
            if object.meta.generation == 0 || object.spec != document.value["spec"] {
                object.meta.generation += 1;
                object.spec = document.value["spec"].clone();
                let validated = Validated::new(&self.schema, object.meta.generation, &object.spec);
                object.unknown &= !validated.errors.is_empty();
                validated.log(&object.meta, Some(&format!("{}:{}", path.display(), document.line)));
                update.generations.push((object.meta.clone(), validated));
            }
            let other = paths.iter().find(|other| **other != path);
            let duplicate = other.map(|other| {
                format!("{name} is in both {} and {}; the first is served", path.display(), other.display())
            });
            if let Some(duplicate) = duplicate.as_ref().filter(|_| !object.duplicated) {
                tracing::warn!("{}", text::line(duplicate, 1000));
            }
            object.duplicated = duplicate.is_some();
            update.present.push((object.meta.clone(), file.problem.clone().or(duplicate)));
        }
        let unparsed = self
            .files
            .iter()
            .find(|(_, file)| file.unknown)
            .map(|(path, _)| format!("{} has not parsed", path.display()));
        let invalid = || {
            self.objects
                .iter()
                .find(|(_, object)| object.unknown)
                .map(|(name, _)| format!("{name} has not been valid"))
        };
        update.gap =
            Some(Gap(unparsed.or_else(invalid).map(|what| format!("{what} since the server started"))));
        update
    }
}

impl File {
    fn take(&mut self, path: &Path, result: Result<Vec<Document>, ReadError>) {
        let problem =
            match result.map_err(|error| error.to_string()).and_then(|documents| self.index(path, documents))
            {
                Ok(documents) => {
                    (self.documents, self.unknown) = (documents, false);
                    None
                }
                Err(problem) => Some(text::line(&problem, 1000)),
            };
        match &problem {
            Some(error) if self.problem != problem => {
                tracing::warn!(error, "keeping the file's last good contents");
            }
            None if self.problem.is_some() => tracing::info!(file = ?path, "the file parses again"),
            _ => {}
        }
        self.problem = problem;
    }

    fn index(&self, path: &Path, documents: Vec<Document>) -> Result<BTreeMap<Name, Document>, String> {
        if documents.is_empty() && !self.documents.is_empty() {
            return Err(format!(
                "{} is empty, as if half-written; delete the file to delete its objects",
                path.display()
            ));
        }
        let mut indexed = BTreeMap::new();
        for document in documents.into_iter().filter(Document::is_xdsconfig) {
            let namespace = document.namespace.clone().unwrap_or_else(|| "default".to_owned());
            let (name, line) =
                (Name { kind: &XDS_CONFIG, namespace, name: document.name.clone() }, document.line);
            if let Some(first) = indexed.insert(name.clone(), document) {
                return Err(format!(
                    "{}:{line}: {name} is already defined at line {}",
                    path.display(),
                    first.line
                ));
            }
        }
        Ok(indexed)
    }
}
