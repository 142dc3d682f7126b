//! The objects that the server has, indexed by the names that they have and refer to.

mod dropped;

use std::{collections::BTreeSet, hash::Hash, sync::Arc, time::Instant};

use ahash::HashMap;
use kube::core::Selector;

use super::{
    Settings,
    discarded::{Discarded, DiscardedGenerations},
    history::{Entry, History},
    item::{Item, Revision},
    resolver::{Change, Resolver},
    sharing::Selectors,
    superseded::Superseded,
};
use crate::{
    model::{object::Meta, resource::Key},
    rollout::ledger::ObjectId,
};

/// Breaks the tie when objects of one namespace start to define the same resource name at once. The lowest wins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Precedence {
    /// Seconds, on any scale that all objects share.
    pub created: i64,
    pub name: Arc<str>,
}

impl Precedence {
    pub fn of(meta: &Meta) -> Self {
        Self { created: meta.created, name: meta.name.name.as_str().into() }
    }
}

#[derive(Debug)]
pub(super) enum Latest {
    /// The generation is the last entry of the history.
    Valid,
    Invalid(Selector),
    Deleted,
}

#[derive(Debug, Default)]
pub(super) struct Gap {
    /// One drain time after a later generation has converged.
    pub(super) until: Option<Instant>,
}

#[derive(Debug)]
pub(super) struct CatalogEntry {
    pub(super) namespace: Arc<str>,
    pub(super) precedence: Precedence,
    pub(super) generation: i64,
    pub(super) latest: Latest,
    pub(super) history: History,
    /// `None` if no generation since the last that converged has been replaced.
    pub(super) superseded: Option<Superseded>,
    /// The object existed before this server started, and there is no record of what proxies were given then.
    pub(super) past_unknown: bool,
    /// Set if proxies may run or drain generations that this server has no record of.
    pub(super) gap: Option<Gap>,
    /// Its selector need not match any proxy.
    pub(super) allow_empty: bool,
    /// The object that was created under this deleted object's name. Users see this object's remaining resources as
    /// that one's.
    pub(super) replacement: Option<ObjectId>,
}

impl CatalogEntry {
    fn latest_entry(&self) -> Option<&Entry> {
        self.history.entries().last().filter(|_| matches!(self.latest, Latest::Valid))
    }

    pub(super) fn valid(&self) -> Option<&Arc<Revision>> {
        self.latest_entry().map(|entry| &entry.revision)
    }

    /// The latest generation, if proxies are to get it.
    pub(super) fn applied(&self) -> Option<&Arc<Revision>> {
        self.latest_entry().filter(|entry| !entry.selects_nobody).map(|entry| &entry.revision)
    }

    pub(super) fn selects_nobody(&self) -> bool {
        self.latest_entry().is_some_and(|entry| entry.selects_nobody)
    }

    pub(super) fn is_held_up(&self) -> bool {
        self.latest_entry().is_some_and(Entry::is_held_up)
    }

    pub(super) fn is_deleted(&self) -> bool {
        matches!(self.latest, Latest::Deleted)
    }

    /// The generation that a new proxy ends up with.
    pub(super) fn serving(&self) -> Option<&Arc<Revision>> {
        self.applied().or_else(|| self.history.good()).filter(|_| !self.is_deleted())
    }

    /// Every selector that a stream may try on its labels.
    fn selectors(&self) -> impl Iterator<Item = &Selector> {
        let invalid = if let Latest::Invalid(selector) = &self.latest { Some(selector) } else { None };
        self.history.revisions().flat_map(|revision| revision.selectors()).chain(invalid)
    }

    /// The placeholders of every generation that a proxy may have. Some come more than once.
    fn placeholders(&self) -> impl Iterator<Item = &Arc<Item>> {
        let retired = self.history.retired().flat_map(|revision| &revision.items);
        self.history.items().chain(retired).filter(|item| item.is_placeholder())
    }

    /// Whether it has something that expires after a drain time.
    pub(super) fn has_timers(&self) -> bool {
        self.gap.is_some() || self.history.retired().next().is_some()
    }

    pub(super) fn has_converged(&self) -> bool {
        self.latest_entry().is_some_and(|entry| entry.converged)
    }
}

/// One namespace's objects, indexed over every generation that a proxy may be given.
#[derive(Default)]
struct Scope {
    /// The value of `Catalog::changes` at this namespace's last change.
    version: u64,
    objects: BTreeSet<ObjectId>,
    /// Those that are not deleted, by name. One that is replaced has its name until its grace period ends.
    names: BTreeSet<(Arc<str>, ObjectId)>,
    /// Those that have retired generations, which are not in the indexes below.
    with_retired: BTreeSet<ObjectId>,
    claims: HashMap<Key, Vec<(Precedence, ObjectId)>>,
    /// How many of `claims` are not the first on their key.
    competing_claims: usize,
    /// For each key, the resources that refer to it.
    referrers: HashMap<Key, BTreeSet<(ObjectId, Key)>>,
    selectors: Selectors,
}

pub(super) struct Catalog {
    pub(super) root: Arc<str>,
    objects: HashMap<ObjectId, CatalogEntry>,
    scopes: HashMap<Arc<str>, Scope>,
    changes: u64,
    /// If set, why proxies may be running config that this server cannot reproduce.
    pub(super) incomplete: Option<Arc<str>>,
    pub(super) resolver: Resolver,
    pub(super) discarded: DiscardedGenerations,
}

impl Catalog {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            root: settings.root_namespace.as_str().into(),
            objects: HashMap::default(),
            scopes: HashMap::default(),
            changes: 0,
            incomplete: None,
            resolver: Resolver::new(settings),
            discarded: DiscardedGenerations::default(),
        }
    }

    /// Brings the content of placeholders up to date, and returns what that changed.
    pub(super) fn resolve(&mut self, now: Instant) -> Vec<Change> {
        let changes = self.resolver.resolve(now);
        for change in &changes {
            if let Some(scope) = self.scopes.get_mut(&change.namespace) {
                self.changes += 1;
                scope.version = self.changes;
            }
        }
        changes
    }

    pub(super) fn get(&self, id: ObjectId) -> Option<&CatalogEntry> {
        self.objects.get(&id)
    }

    /// The object of that namespace and name, unless it is deleted.
    pub(super) fn find(&self, [namespace, name]: &[Arc<str>; 2]) -> Option<ObjectId> {
        let (first, id) = self.scopes.get(namespace)?.names.range((name.clone(), ObjectId::MIN)..).next()?;
        (first == name).then_some(*id)
    }

    pub(super) fn replacement_of(&self, id: ObjectId) -> Option<ObjectId> {
        self.get(id)?.replacement
    }

    /// Like `replacement_of`, but also for an object whose deletion has finished, and that reached this namespace.
    pub(super) fn replacement_in(&self, namespace: &str, id: ObjectId) -> Option<ObjectId> {
        if let Some(object) = self.get(id) {
            return object.replacement;
        }
        let is_its = |it: &&Discarded| it.revision.items.first().is_some_and(|item| item.owner == Some(id));
        self.find(self.discarded_for(namespace).filter(is_its).find_map(|it| it.object.as_ref())?)
    }

    /// Whether the object is deleted, and no other has its name.
    pub(super) fn is_deleted(&self, id: ObjectId) -> bool {
        self.get(self.replacement_of(id).unwrap_or(id)).is_none_or(CatalogEntry::is_deleted)
    }

    pub(super) fn is_root(&self, id: ObjectId) -> bool {
        self.get(id).is_some_and(|object| object.namespace == self.root)
    }

    /// A value that changes whenever anything visible to the namespace's streams changes.
    pub(super) fn version_for(&self, namespace: &str) -> impl Hash + use<'_> {
        (
            [&*self.root, namespace].map(|name| self.scopes.get(name).map(|scope| scope.version)),
            &self.incomplete,
        )
    }

    /// Changes the marks on an object's generations. `change` must not add or remove generations, and returns whether
    /// it changed anything.
    pub(super) fn mark(&mut self, id: ObjectId, change: impl FnOnce(&mut CatalogEntry) -> bool) -> bool {
        let Some(object) = self.objects.get_mut(&id) else { return false };
        // The first ACK of a healthy edit does not affect any stream's steps. Keep the version, so that cached steps
        // stay valid.
        let is_sound = |object: &CatalogEntry| {
            object.applied().is_some() && !object.history.entries().iter().any(Entry::is_held_up)
        };
        let accepted_before = |object: &CatalogEntry| {
            object.history.entries().iter().rev().skip(1).filter(|it| it.accepted).count()
        };
        let (was_sound, accepted) = (is_sound(object), accepted_before(object));
        let is_changed = change(object);
        if is_changed
            && !(was_sound && is_sound(object) && accepted_before(object) == accepted)
            && let Some(scope) = self.scopes.get_mut(&object.namespace)
        {
            self.changes += 1;
            scope.version = self.changes;
        }
        is_changed
    }

    pub(super) fn insert(&mut self, id: ObjectId, mut object: CatalogEntry) {
        self.discarded.add(&object.namespace, object.history.take_discarded());
        let scope = self.scopes.entry(object.namespace.clone()).or_default();
        self.changes += 1;
        scope.version = self.changes;
        scope.objects.insert(id);
        scope.names.extend((!object.is_deleted()).then(|| (object.precedence.name.clone(), id)));
        scope.with_retired.extend(object.history.retired().next().map(|_| id));
        object.selectors().for_each(|selector| scope.selectors.add(selector));
        for item in object.history.items() {
            let claims = scope.claims.entry(item.key().clone()).or_insert_with(|| Vec::with_capacity(1));
            let claim = (object.precedence.clone(), id);
            if let Err(at) = claims.binary_search(&claim) {
                scope.competing_claims += usize::from(!claims.is_empty());
                claims.insert(at, claim);
            }
            for target in item.references() {
                scope.referrers.entry(target.clone()).or_default().insert((id, item.key().clone()));
            }
        }
        self.resolver.add_object(id, &object.namespace, object.placeholders());
        self.objects.insert(id, object);
    }

    /// Drops an object for good.
    pub(super) fn forget(&mut self, id: ObjectId) {
        if let Some(object) = self.remove(id) {
            let name = [object.namespace.clone(), object.precedence.name];
            let named = |it| Discarded { object: Some(name.clone()), ..it };
            self.discarded.add(&object.namespace, object.history.into_discarded().map(named));
        }
    }

    fn remove(&mut self, id: ObjectId) -> Option<CatalogEntry> {
        let object = self.objects.remove(&id)?;
        self.resolver.remove_object(id, object.placeholders());
        let scope = self.scopes.get_mut(&object.namespace)?;
        self.changes += 1;
        scope.version = self.changes;
        scope.objects.remove(&id);
        scope.names.remove(&(object.precedence.name.clone(), id));
        scope.with_retired.remove(&id);
        object.selectors().for_each(|selector| scope.selectors.remove(selector));
        for item in object.history.items() {
            if let Some(claims) = scope.claims.get_mut(item.key()) {
                let competitors = claims.len() - 1;
                claims.retain(|(_, claimant)| *claimant != id);
                scope.competing_claims -= competitors - claims.len().saturating_sub(1);
                if claims.is_empty() {
                    scope.claims.remove(item.key());
                }
            }
            for target in item.references() {
                if let Some(referrers) = scope.referrers.get_mut(target) {
                    referrers.remove(&(id, item.key().clone()));
                    if referrers.is_empty() {
                        scope.referrers.remove(target);
                    }
                }
            }
        }
        if scope.objects.is_empty() {
            self.scopes.remove(&object.namespace);
        }
        Some(object)
    }

    pub(super) fn update(&mut self, id: ObjectId, change: impl FnOnce(&mut CatalogEntry)) {
        if let Some(mut object) = self.remove(id) {
            change(&mut object);
            self.insert(id, object);
        }
    }

    /// The scopes that reach a namespace's proxies. The root namespace comes first, because it wins.
    fn scopes_for(&self, namespace: &str) -> impl Iterator<Item = &Scope> + use<'_> {
        let own = (namespace != &*self.root).then(|| self.scopes.get(namespace)).flatten();
        self.scopes.get(&self.root).into_iter().chain(own)
    }

    pub(super) fn selectors_for(&self, namespace: &str) -> impl Iterator<Item = &Selectors> + use<'_> {
        self.scopes_for(namespace).map(|scope| &scope.selectors)
    }

    pub(super) fn objects_for(&self, namespace: &str) -> impl Iterator<Item = ObjectId> + use<'_> {
        self.scopes_for(namespace).flat_map(|scope| scope.objects.iter().copied())
    }

    pub(super) fn discarded_for(&self, namespace: &str) -> impl Iterator<Item = &Discarded> + use<'_> {
        let own = (namespace != &*self.root).then(|| self.discarded.of(namespace));
        self.discarded.of(&self.root).chain(own.into_iter().flatten())
    }

    pub(super) fn count_for(&self, namespace: &str) -> usize {
        self.scopes_for(namespace).map(|scope| scope.objects.len()).sum()
    }

    /// The objects that may give a namespace's proxies this key: those of the root namespace first, then in order of
    /// precedence.
    pub(super) fn claimants<'a>(
        &'a self,
        namespace: &str,
        key: &'a Key,
    ) -> impl Iterator<Item = ObjectId> + use<'a> {
        self.scopes_for(namespace).filter_map(|scope| scope.claims.get(key)).flatten().map(|(_, id)| *id)
    }

    /// Returns a test for whether an object other than `id` may give a key to the namespace's proxies.
    pub(super) fn competitor_test(&self, namespace: &str, id: ObjectId) -> impl Fn(&Key) -> bool + use<'_> {
        let mut scopes = self
            .scopes_for(namespace)
            .filter(|scope| scope.competing_claims > 0 || !scope.objects.contains(&id));
        let scopes = [scopes.next(), scopes.next()];
        move |key| {
            let mut claims = scopes.into_iter().filter_map(|scope| scope?.claims.get(key)).flatten();
            claims.any(|(_, claimant)| *claimant != id)
        }
    }

    pub(super) fn referrers<'a>(
        &'a self,
        namespace: &str,
        key: &'a Key,
    ) -> impl Iterator<Item = &'a (ObjectId, Key)> + use<'a> {
        self.scopes_for(namespace).filter_map(|scope| scope.referrers.get(key)).flatten()
    }

    /// The objects whose references to `key` an object in `namespace` could satisfy.
    pub(super) fn dependants(&self, namespace: &str, key: &Key) -> Vec<ObjectId> {
        let scopes = self.reached_scopes(namespace);
        scopes.filter_map(|scope| scope.referrers.get(key)).flatten().map(|(id, _)| *id).collect()
    }

    /// The scopes whose proxies all get this namespace's objects.
    fn reached_scopes(&self, namespace: &str) -> impl Iterator<Item = &Scope> + use<'_> {
        let is_root = namespace == &*self.root;
        let all = is_root.then(|| self.scopes.values()).into_iter().flatten();
        all.chain(self.scopes.get(namespace).filter(|_| !is_root))
    }

    /// Whether some object that is served to the namespace has the key.
    pub(super) fn supplies(&self, namespace: &str, key: &Key) -> bool {
        self.claimants(namespace, key)
            .any(|id| self.objects[&id].serving().is_some_and(|r| r.get(key).is_some()))
    }

    /// `namespace/name`, for messages.
    pub(super) fn describe(&self, id: ObjectId) -> String {
        self.get(id)
            .map(|object| format!("{}/{}", object.namespace, object.precedence.name))
            .unwrap_or_default()
    }
}
