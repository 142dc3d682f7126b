//! Puts together each Service and Secret from the files that have a part of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use super::File;
use crate::{
    engine::Engine,
    model::{resource::ObjectRef, secret::Secret, service::Backends},
    sources::ads::Lookup,
    validation::manifest::Referent,
};

/// What the files now have under one name.
pub(super) struct Referents {
    object: ObjectRef,
    service: Option<Lookup>,
    /// With what is wrong with its file.
    secret: Option<(Arc<Secret>, Option<String>)>,
}

impl Referents {
    pub(super) fn apply(self, engine: &mut Engine, now: Instant) {
        let Self { object, service, secret } = self;
        engine.ads_mut().set_service(&object, service);
        let Some((secret, problem)) = secret else { return engine.delete_secret(&object) };
        let version = format!("{object}/{}", secret.digest());
        engine.put_secret(&object, &version, secret, now);
        engine.set_source_error(&version, problem);
    }
}

#[derive(Default)]
pub(super) struct ReferentIndex {
    files: BTreeMap<ObjectRef, BTreeSet<PathBuf>>,
    changed: BTreeSet<ObjectRef>,
}

impl ReferentIndex {
    pub(super) fn add(&mut self, path: &Path, file: &File) {
        for (object, _) in &file.referents {
            self.files.entry(object.clone()).or_default().insert(path.to_owned());
            self.changed.insert(object.clone());
        }
    }

    pub(super) fn remove(&mut self, path: &Path, file: &File) {
        for (object, _) in &file.referents {
            if self.files.get_mut(object).is_some_and(|paths| paths.remove(path) && paths.is_empty()) {
                self.files.remove(object);
            }
            self.changed.insert(object.clone());
        }
    }

    pub(super) fn take_changed(&mut self, files: &BTreeMap<PathBuf, File>) -> Vec<Referents> {
        let changed = mem::take(&mut self.changed);
        let mut parts: BTreeMap<_, Vec<_>> = changed.iter().map(|object| (object, Vec::new())).collect();
        let paths: BTreeSet<_> =
            changed.iter().filter_map(|object| self.files.get(object)).flatten().collect();
        for (path, file) in paths.into_iter().filter_map(|path| files.get_key_value(path)) {
            for (object, referent) in &file.referents {
                parts.entry(object).and_modify(|parts| parts.push((&**path, file, referent)));
            }
        }
        parts.into_iter().map(|(object, parts)| assemble(object, parts)).collect()
    }
}

fn assemble(object: &ObjectRef, mut parts: Vec<(&Path, &File, &Referent)>) -> Referents {
    // A file that has just gone counts only until its contents turn up in another.
    parts.sort_by_key(|(_, file, _)| file.missing_since.is_some());
    let (mut services, mut slices, mut secrets) = (Vec::new(), Vec::new(), Vec::new());
    for (path, file, referent) in parts {
        match referent {
            Referent::Service(service) => services.push(service.clone()),
            Referent::Slice(slice) => slices.push(slice.clone()),
            Referent::Secret(secret) => secrets.push((path, file, secret)),
            Referent::UnlabelledSecret => {}
        }
    }
    let service = services.into_iter().next().map(|service| {
        let backends = service.and_then(|service| {
            Ok(Backends { service, slices: slices.into_iter().collect::<Result<_, _>>()? })
        });
        backends.map_or_else(Lookup::Unreadable, Lookup::Found)
    });
    let secret = secrets.first().map(|(path, file, secret)| {
        let other = secrets.iter().find(|(_, _, other)| other != secret).map(|(other, ..)| {
            format!(
                "Secret {object} is in both {} and {}; the first is served",
                path.display(),
                other.display()
            )
        });
        (Arc::clone(secret), file.problem.clone().or(other))
    });
    Referents { object: object.clone(), service, secret }
}
