//! Every version of each object that may still be in effect on some proxy.
//!
//! Versions come from two places. Our watch shows each edit. istiod's listings show what it really reads, which
//! includes the routes that it derives from Gateway API and leaves out what its discovery selectors hide.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use super::Spec;
use crate::model::object::Name;

/// An object with more versions than this gets one unknown version in place of the oldest.
const MAX_VERSIONS: usize = 64;
/// How long old versions are kept of an object that gets no verdict, such as a derived route.
const UNTRACKED_MEMORY: Duration = Duration::from_mins(5);

/// The specs that one istiod lists.
pub type Specs = HashMap<Name, Arc<Spec>>;

#[derive(Default)]
pub(super) struct Versions {
    pub(super) specs: Vec<Arc<Spec>>,
    /// Some proxy may have config from a time or an istiod that did not have the object.
    pub(super) may_be_absent: bool,
    watched: Option<Arc<Spec>>,
    /// When it last changed, unless its old versions have been dropped since.
    changed: Option<Instant>,
}

/// The versions of all objects whose specs the rule reads.
#[derive(Default)]
pub struct Index {
    pub(super) objects: HashMap<Name, Versions>,
    /// By istiod.
    listed: BTreeMap<Arc<str>, Specs>,
    /// Goes up with every change that may alter what an object reaches.
    pub(in crate::sources::istio) revision: u64,
    /// Whether an unknown version has been added since this was last reset.
    pub(in crate::sources::istio) has_new_unknown: bool,
}

impl Index {
    /// Takes what our watch shows. `None` is a deletion.
    pub fn watch(&mut self, name: &Name, spec: Option<Spec>, now: Instant) {
        let spec = spec.map(Arc::new);
        if self.objects.get(name).is_none_or(|versions| versions.watched != spec) {
            self.add(name, spec.as_ref(), now).watched.clone_from(&spec);
        }
    }

    /// Notes that the object may have had versions that were never seen.
    pub(in crate::sources::istio) fn add_unknown(&mut self, name: &Name, now: Instant) {
        self.add(name, Some(&Arc::new(Spec::unknown())), now);
    }

    /// Takes all that one istiod lists.
    pub fn list(&mut self, istiod: &Arc<str>, specs: Specs, now: Instant) {
        let before = self.listed.get(istiod);
        let new = specs.iter().filter(|(name, spec)| before.and_then(|it| it.get(*name)) != Some(spec));
        let gone = self.objects.iter().filter(|(name, versions)| {
            !specs.contains_key(*name)
                && (!versions.may_be_absent || before.is_some_and(|it| it.contains_key(*name)))
        });
        let changes: Vec<_> = (new.map(|(name, spec)| (name.clone(), Some(spec.clone()))))
            .chain(gone.map(|(name, _)| (name.clone(), None)))
            .collect();
        for (name, spec) in changes {
            self.add(&name, spec.as_ref(), now);
        }
        self.listed.insert(istiod.clone(), specs);
    }

    pub(in crate::sources::istio) fn remove_istiod(&mut self, istiod: &str, now: Instant) {
        self.listed.remove(istiod);
        self.objects.values_mut().for_each(|versions| versions.changed = Some(now));
    }

    fn add(&mut self, name: &Name, spec: Option<&Arc<Spec>>, now: Instant) -> &mut Versions {
        let is_absent = spec.is_none() || self.listed.values().any(|specs| !specs.contains_key(name));
        let versions = self.objects.entry(name.clone()).or_default();
        let new = spec.filter(|spec| !versions.specs.contains(spec));
        self.revision += u64::from(new.is_some() || (is_absent && !versions.may_be_absent));
        versions.specs.extend(new.cloned());
        self.has_new_unknown |=
            spec.is_some_and(|spec| spec.is_unknown) || versions.specs.len() > MAX_VERSIONS;
        if versions.specs.len() > MAX_VERSIONS {
            versions.specs.splice(..2, [Arc::new(Spec::unknown())]);
        }
        versions.may_be_absent |= is_absent;
        versions.changed = Some(now);
        versions
    }

    /// The hosts of all of an object's versions. A Service's name ends in `.svc.`.
    pub(in crate::sources::istio) fn hosts(&self, name: &Name) -> impl Iterator<Item = &str> {
        let specs = self.objects.get(name).into_iter().flat_map(|versions| &versions.specs);
        specs.flat_map(|spec| &spec.hosts).map(|host| &*host.0)
    }

    /// Drops the object's old versions, since no proxy has them any more.
    pub fn settle(&mut self, name: &Name) {
        let Some(versions) = self.objects.get_mut(name) else { return };
        let listed: Vec<_> = self.listed.values().map(|specs| specs.get(name)).collect();
        let before = (versions.specs.len(), versions.may_be_absent);
        versions.specs.retain(|spec| versions.watched.as_ref() == Some(spec) || listed.contains(&Some(spec)));
        (versions.may_be_absent, versions.changed) = (listed.contains(&None), None);
        self.revision += u64::from(before != (versions.specs.len(), versions.may_be_absent));
        if versions.specs.is_empty() {
            self.objects.remove(name);
        }
    }

    /// Settles the objects that have not changed for a long time and are not pending.
    pub(in crate::sources::istio) fn expire(&mut self, is_pending: impl Fn(&Name) -> bool, now: Instant) {
        let is_old = |versions: &Versions| versions.changed.is_some_and(|at| now >= at + UNTRACKED_MEMORY);
        let old = self.objects.iter().filter(|(name, versions)| is_old(versions) && !is_pending(name));
        for name in old.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.settle(&name);
        }
    }
}
