//! Turns readings of files into objects with generations, and keeps what a bad reading would lose.

mod file;
mod object;
mod referents;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use serde::Deserialize;
use serde_json::Value;

use self::{
    file::File,
    object::{FileObject, Put},
    referents::{ReferentIndex, Referents},
};
use super::state::Index;
use crate::{
    engine::Engine,
    model::{
        object::{Meta, Name},
        text,
    },
    rollout::ledger::UnknownReason,
    server::store::Stored,
    validation::{
        envoy::Schema,
        manifest::{Document, ReadError},
    },
};

/// Some editors save by moving the file away and writing a new one.
const ABSENCE_PATIENCE: Duration = Duration::from_millis(300);

pub(super) enum Reading {
    Unchanged,
    Read(Result<Vec<Document>, ReadError>),
}

/// What one scan changed.
#[derive(Default)]
pub(super) struct Update {
    /// Stored objects that no file shows.
    recalled: Vec<Put>,
    deleted: Vec<Meta>,
    generations: Vec<Put>,
    /// Stored objects that stay although no file shows them, each with the reason.
    kept: Vec<(Meta, String)>,
    /// Each object that is there, with what is wrong with its file.
    present: Vec<(Meta, Option<String>)>,
    referents: Vec<Referents>,
    /// Why proxies may be running config that we do not have. `None` unless every object was reviewed.
    gap: Option<Gap>,
    /// The errors of the files that have no object to show them on.
    unreadable: Vec<String>,
}

struct Gap(Option<String>);

impl Update {
    /// Whether objects may have come, gone or moved. Otherwise only [`Update::edited`] have changed.
    pub(super) fn is_whole(&self) -> bool {
        self.gap.is_some()
    }

    pub(super) fn edited(&self) -> impl Iterator<Item = &Meta> {
        self.generations.iter().map(|(meta, ..)| meta)
    }

    pub(super) fn apply(self, engine: &mut Engine, now: Instant) {
        for referents in self.referents {
            referents.apply(engine, now);
        }
        for (meta, validated, past) in self.recalled {
            engine.put_config(meta, validated, past, now);
        }
        for meta in self.deleted {
            if let Some(id) = engine.find(&meta.name) {
                engine.ledger_mut().set_unknown(id, None);
            }
            engine.delete_config(&meta.uid);
        }
        for (meta, validated, past) in self.generations {
            engine.put_config(meta, validated, past, now);
        }
        for (meta, problem) in self.present {
            engine.set_source_error(&meta.uid, problem);
            let id = engine.observe(meta, now);
            engine.ledger_mut().set_unknown(id, None);
        }
        for (meta, reason) in self.kept {
            let why = format!("it is kept from the last run, because {reason}");
            engine.set_source_error(&meta.uid, Some(why.clone()));
            let id = engine.observe(meta, now);
            engine.ledger_mut().set_unknown(
                id,
                Some(UnknownReason::SourceUnavailable(format!("No file has this object, and {why}.").into())),
            );
        }
        if let Some(Gap(gap)) = self.gap {
            engine.ads_mut().set_incomplete(gap);
            engine.set_unreadable_files(self.unreadable);
        }
    }
}

/// A value that was typed without quotes, such as `version: 2`, counts as its text.
fn labels(labels: &Value) -> BTreeMap<String, String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    labels.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value))).collect()
}

pub(super) struct FileCache {
    schema: Arc<Schema>,
    root: PathBuf,
    files: BTreeMap<PathBuf, File>,
    /// How many of `files` have just gone.
    missing: usize,
    referents: ReferentIndex,
    objects: BTreeMap<Name, FileObject>,
    /// Until the first scan: objects that the last run had deleted, and that proxies may still hold.
    deleted: Option<Vec<FileObject>>,
    /// The stored objects are all that proxies can have been given.
    knows_the_past: bool,
    /// No file has had an `XdsConfig` since the start, as when a volume is not filled yet.
    is_empty: bool,
    /// Before this scan, proxies may have had objects of which nothing was read or stored.
    was_incomplete: bool,
    /// The last warning about what is kept.
    warned: Option<String>,
    /// Counts the scans that changed something. It stands in for creation times.
    changes: i64,
}

impl FileCache {
    pub(super) fn new(
        schema: Arc<Schema>,
        root: PathBuf,
        index: Option<Index>,
        revisions: Vec<Stored>,
    ) -> Self {
        let knows_the_past = index.as_ref().is_some_and(|index| index.is_complete);
        let (objects, deleted) = FileObject::recall(&root, index.map(|index| index.objects), revisions);
        let changes = objects.values().chain(&deleted).map(|object| object.meta.created).max().unwrap_or(0);
        Self {
            schema,
            root,
            files: BTreeMap::new(),
            missing: 0,
            referents: ReferentIndex::default(),
            objects,
            deleted: Some(deleted),
            knows_the_past,
            is_empty: true,
            was_incomplete: !knows_the_past,
            warned: None,
            changes,
        }
    }

    pub(super) fn awaits_files(&self) -> bool {
        self.missing > 0
    }

    pub(super) fn index(&self) -> Index {
        let entry = |object: &FileObject| {
            let file = object.file.as_ref().or(object.missing_file.as_ref());
            (object.meta.clone(), file.and_then(|file| Some(file.strip_prefix(&self.root).ok()?.to_owned())))
        };
        Index { objects: self.objects.values().map(entry).collect(), is_complete: self.unread().is_none() }
    }

    /// With `are_all`, a file that has no reading has gone.
    pub(super) fn take(
        &mut self,
        readings: BTreeMap<PathBuf, Reading>,
        are_all: bool,
        now: Instant,
    ) -> Update {
        let at_start = self.deleted.is_some();
        let mut needs_review = (are_all && self.drop_missing(&readings, now)) || at_start;
        let mut edited = Vec::new();
        for (path, reading) in readings {
            match reading {
                Reading::Read(result) => {
                    needs_review |= !self.take_file(&path, result);
                    edited.push(path);
                }
                // It is being written.
                Reading::Unchanged if self.is_empty => {
                    _ = self.files.entry(path).or_insert_with(|| File::new(true));
                }
                Reading::Unchanged => {}
            }
        }
        let mut update = if needs_review { self.reconcile(at_start) } else { Update::default() };
        for path in edited.iter().filter(|_| !needs_review) {
            for name in self.files[path].documents.keys().cloned().collect::<Vec<_>>() {
                self.take_object(&name, path, None, &mut update);
            }
        }
        Update { referents: self.referents.take_changed(&self.files), ..update }
    }

    /// Returns whether any file has been gone for long enough.
    fn drop_missing(&mut self, readings: &BTreeMap<PathBuf, Reading>, now: Instant) -> bool {
        let before = self.files.len();
        self.files.retain(|path, file| {
            file.missing_since = (!readings.contains_key(path)).then(|| file.missing_since.unwrap_or(now));
            let stays = file.missing_since.is_none_or(|since| now - since < ABSENCE_PATIENCE);
            if !stays {
                self.referents.remove(path, file);
            }
            stays
        });
        self.missing = self.files.values().filter(|file| file.missing_since.is_some()).count();
        self.files.len() < before
    }

    /// Returns whether that was a plain edit, which concerns no object outside the file.
    fn take_file(&mut self, path: &Path, result: Result<Vec<Document>, ReadError>) -> bool {
        let is_known = self.files.contains_key(path);
        let file = self.files.entry(path.to_owned()).or_insert_with(|| File::new(self.is_empty));
        let is_sound = |file: &File| file.problem.is_none() && !file.is_blank;
        let (was_sound, names) = (is_sound(file), file.documents.keys().cloned().collect::<Vec<_>>());
        self.referents.remove(path, file);
        file.take(path, result);
        self.referents.add(path, file);
        let is_plain = |name| {
            self.objects
                .get(name)
                .is_some_and(|it| !it.duplicated && !it.unknown && it.file.as_deref() == Some(path))
        };
        is_known
            && was_sound
            && is_sound(file)
            && file.documents.keys().eq(&names)
            && names.iter().all(is_plain)
    }

    /// `other` is another file that has the object.
    fn take_object(&mut self, name: &Name, path: &Path, other: Option<&Path>, update: &mut Update) {
        let (file, document) = (&self.files[path], &self.files[path].documents[name]);
        let new = || FileObject::new(name.clone(), self.changes, self.was_incomplete);
        let object = self.objects.entry(name.clone()).or_insert_with(new);
        let annotations =
            BTreeMap::deserialize(&document.value["metadata"]["annotations"]).unwrap_or_default();
        object.meta = object.meta.clone().annotated(&annotations);
        object.meta.labels = labels(&document.value["metadata"]["labels"]);
        (object.file, object.missing_file) = (Some(path.to_owned()), None);
        if let Some((meta, validated, past)) = object.take(&self.schema, &document.value["spec"]) {
            validated.log(&meta, Some(&format!("{}:{}", path.display(), document.line)));
            update.generations.push((meta, validated, past));
        }
        let duplicate = other.map(|other| {
            format!("{name} is in both {} and {}; the first is served", path.display(), other.display())
        });
        let was_duplicated = mem::replace(&mut object.duplicated, duplicate.is_some());
        if let Some(duplicate) = duplicate.as_ref().filter(|_| !was_duplicated) {
            tracing::warn!("{}", text::line(duplicate, 1000));
        }
        update.present.push((object.meta.clone(), file.problem.clone().or(duplicate)));
    }

    fn reconcile(&mut self, at_start: bool) -> Update {
        self.changes += 1;
        self.is_empty &= self.files.values().all(|file| file.documents.is_empty());
        let mut update = self.review_absent(at_start);
        let mut homes: BTreeMap<Name, BTreeSet<PathBuf>> = BTreeMap::new();
        for (path, file) in &self.files {
            for name in file.documents.keys() {
                homes.entry(name.clone()).or_default().insert(path.clone());
            }
        }
        for (name, mut paths) in homes {
            if paths.iter().any(|path| self.files[path].missing_since.is_none()) {
                paths.retain(|path| self.files[path].missing_since.is_none());
            }
            let stays = self.objects.get(&name).and_then(|object| paths.get(object.file.as_ref()?));
            let Some(path) = stays.or(paths.first()) else { continue };
            let other = paths.iter().find(|other| *other != path);
            self.take_object(&name, path, other.map(PathBuf::as_path), &mut update);
        }
        self.was_incomplete = self.unread().is_some();
        update.gap = Some(Gap(self.gap()));
        let without_objects = self.files.values().filter(|file| file.documents.is_empty());
        update.unreadable = without_objects.filter_map(|file| file.problem.clone()).collect();
        update
    }

    /// Keeps or deletes each object that no file has.
    fn review_absent(&mut self, at_start: bool) -> Update {
        for object in self.objects.values_mut() {
            if let Some(path) = object.missing_file.take_if(|path| self.files.contains_key(path)) {
                object.file = Some(path);
            }
        }
        let shown: BTreeSet<_> = self.files.values().flat_map(|file| file.documents.keys()).collect();
        let absent = self.objects.iter().filter(|(name, _)| !shown.contains(name));
        let absent: Vec<_> =
            absent.map(|(name, object)| (name.clone(), self.reason_to_keep(object))).collect();

        let mut gone = self.deleted.take().unwrap_or_default();
        let (mut recalled, mut kept) = (Vec::new(), Vec::new());
        for (name, reason) in absent {
            let Some(reason) = reason else {
                gone.extend(self.objects.remove(&name));
                continue;
            };
            let object = &self.objects[&name];
            recalled.extend(at_start.then(|| object.as_stored()));
            kept.push((object.meta.clone(), reason));
        }
        let warning = match kept.first() {
            Some((_, reason)) => Some(format!("keeping objects of the last run, because {reason}")),
            None => self
                .unread()
                .map(|it| format!("taking nothing from proxies that come with config, because {it}")),
        };
        if let Some(warning) = warning.as_ref().filter(|_| warning != self.warned) {
            tracing::warn!("{}", text::line(warning, 1000));
        }
        self.warned = warning;
        Update {
            recalled: gone.iter().filter(|_| at_start).map(FileObject::as_stored).chain(recalled).collect(),
            deleted: gone.into_iter().map(|object| object.meta).collect(),
            kept,
            ..Update::default()
        }
    }

    /// Why an object that no file has is kept rather than deleted.
    fn reason_to_keep(&self, object: &FileObject) -> Option<String> {
        let describe = |(path, file): (&PathBuf, &File)| file.is_blank.then(|| file.describe_blank(path));
        match (&object.file, &object.missing_file) {
            (Some(path), _) => self.files.get_key_value(path).and_then(describe),
            (None, Some(_)) => self.describe_empty(),
            // Its file is not known, so any may be the one.
            (None, None) => self.files.iter().find_map(describe).or_else(|| self.describe_empty()),
        }
    }

    fn describe_empty(&self) -> Option<String> {
        self.is_empty
            .then(|| format!("{} has had no XdsConfig since the server started", self.root.display()))
    }

    /// Why there may be objects of which nothing is read or stored.
    fn unread(&self) -> Option<String> {
        if self.knows_the_past {
            return None;
        }
        let blank = self.files.iter().find(|(_, file)| file.is_blank).map(|(path, file)| {
            let state = if file.problem.is_some() { "not parsed" } else { "been empty" };
            format!("{} has {state} since the server started", path.display())
        });
        blank.or_else(|| self.describe_empty())
    }

    fn gap(&self) -> Option<String> {
        self.unread().or_else(|| {
            let (name, _) = self.objects.iter().find(|(_, object)| object.unknown)?;
            Some(format!("{name} has not been valid since the server started"))
        })
    }
}
