//! The objects that the server has, and which generation of each is safe to fall back to.

use std::{collections::BTreeSet, hash::Hash, sync::Arc};

use ahash::HashMap;
use kube::core::Selector;

use super::item::{Content, Revision};
use crate::{ledger::ObjectId, resource::Key};

/// Among objects that give a proxy the same name, the lowest of these wins within a namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seniority {
    /// Seconds, on any scale that all objects share.
    pub created: i64,
    pub name: Arc<str>,
}

/// A generation as validation left it.
#[derive(Debug)]
pub enum Generation {
    Valid(Content),
    Invalid { selector: Selector },
}

/// A generation to fall back to.
#[derive(Clone, Debug)]
pub struct LastGood {
    pub revision: Arc<Revision>,
    /// It reached True, and so only another that does can take its place.
    pub converged: bool,
}

#[derive(Debug)]
pub(super) enum Latest {
    Valid(Arc<Revision>),
    Invalid(Selector),
    Deleted,
}

#[derive(Debug)]
pub(super) struct Object {
    pub(super) namespace: Arc<str>,
    pub(super) seniority: Seniority,
    pub(super) generation: i64,
    pub(super) latest: Latest,
    pub(super) good: Option<LastGood>,
    /// The valid generation before the latest, if it may yet turn out to have converged. It is not served.
    pub(super) earlier: Option<Arc<Revision>>,
    /// Some proxy has refused the latest generation.
    pub(super) refused: bool,
    /// Some proxy has accepted all of the latest generation.
    pub(super) accepted: bool,
    /// It was there before the start, and nothing records what proxies were given then.
    pub(super) past_unknown: bool,
    /// The object that has taken its name. To a user, what is left of this one is left of that one.
    pub(super) heir: Option<ObjectId>,
}

impl Object {
    pub(super) fn valid(&self) -> Option<&Arc<Revision>> {
        match &self.latest {
            Latest::Valid(revision) => Some(revision),
            Latest::Invalid(_) | Latest::Deleted => None,
        }
    }

    pub(super) fn good(&self) -> Option<&Arc<Revision>> {
        self.good.as_ref().map(|good| &good.revision)
    }

    pub(super) fn serving(&self) -> Option<&Arc<Revision>> {
        match &self.latest {
            Latest::Valid(revision) => Some(revision),
            Latest::Invalid(_) => self.good(),
            Latest::Deleted => None,
        }
    }

    /// What a proxy gets after refusing what is served. With no good generation that is nothing,
    /// unless the proxy may be running this one already.
    pub(super) fn fallback(&self, resumed: bool) -> Option<&Arc<Revision>> {
        let serving = self.serving()?;
        self.good().or((self.accepted || (self.past_unknown && resumed)).then_some(serving))
    }

    pub(super) fn has_converged(&self) -> bool {
        self.good.as_ref().is_some_and(|good| good.converged && good.revision.generation == self.generation)
            && self.valid().is_some()
    }

    /// The last generation to reach True, else the last valid one that nobody refused, else one
    /// that some proxies run: taking that away from them would be worse than serving it.
    pub(super) fn last_good(&self) -> Option<LastGood> {
        let latest = self.valid().map(|revision| LastGood { revision: revision.clone(), converged: false });
        match &self.good {
            Some(good) if good.converged || self.refused || latest.is_none() => Some(good.clone()),
            _ => latest.filter(|_| !self.refused || self.accepted),
        }
    }

    fn revisions(&self) -> impl Iterator<Item = &Arc<Revision>> {
        self.valid().into_iter().chain(self.good())
    }
}

/// One namespace's objects, indexed over both their latest and their last good generations.
#[derive(Default)]
struct Scope {
    /// The catalog's count of changes at the last one here.
    version: u64,
    objects: BTreeSet<ObjectId>,
    claims: HashMap<Key, Vec<(Seniority, ObjectId)>>,
    /// How many of `claims` are not the first on their key.
    rival_claims: usize,
    /// The resources that name a key.
    referrers: HashMap<Key, BTreeSet<(ObjectId, Key)>>,
}

pub(super) struct Catalog {
    pub(super) root: Arc<str>,
    objects: HashMap<ObjectId, Object>,
    scopes: HashMap<Arc<str>, Scope>,
    changes: u64,
    /// Why proxies may be running config that we cannot reproduce, if they may.
    pub(super) incomplete: Option<Arc<str>>,
}

impl Catalog {
    pub(super) fn new(root: Arc<str>) -> Self {
        Self { root, objects: HashMap::default(), scopes: HashMap::default(), changes: 0, incomplete: None }
    }

    pub(super) fn get(&self, id: ObjectId) -> Option<&Object> {
        self.objects.get(&id)
    }

    pub(super) fn heir_of(&self, id: ObjectId) -> Option<ObjectId> {
        self.get(id)?.heir
    }

    /// Changes with anything that the namespace's streams can see, but for what [`Catalog::marks`] sets.
    pub(super) fn version_for(&self, namespace: &str) -> impl Hash + use<'_> {
        (
            [&*self.root, namespace].map(|name| self.scopes.get(name).map(|scope| scope.version)),
            &self.incomplete,
        )
    }

    /// For `accepted` and `refused`, which matter only to a stream that keeps something back.
    pub(super) fn marks(&mut self, id: ObjectId) -> Option<&mut Object> {
        self.objects.get_mut(&id)
    }

    pub(super) fn insert(&mut self, id: ObjectId, object: Object) {
        let scope = self.scopes.entry(object.namespace.clone()).or_default();
        self.changes += 1;
        scope.version = self.changes;
        scope.objects.insert(id);
        for item in object.revisions().flat_map(|revision| &revision.items) {
            let claims = scope.claims.entry(item.key().clone()).or_insert_with(|| Vec::with_capacity(1));
            let claim = (object.seniority.clone(), id);
            if let Err(at) = claims.binary_search(&claim) {
                scope.rival_claims += usize::from(!claims.is_empty());
                claims.insert(at, claim);
            }
            for target in item.references() {
                scope.referrers.entry(target.clone()).or_default().insert((id, item.key().clone()));
            }
        }
        self.objects.insert(id, object);
    }

    pub(super) fn remove(&mut self, id: ObjectId) -> Option<Object> {
        let object = self.objects.remove(&id)?;
        let scope = self.scopes.get_mut(&object.namespace)?;
        self.changes += 1;
        scope.version = self.changes;
        scope.objects.remove(&id);
        for item in object.revisions().flat_map(|revision| &revision.items) {
            if let Some(claims) = scope.claims.get_mut(item.key()) {
                let rivals = claims.len() - 1;
                claims.retain(|(_, claimant)| *claimant != id);
                scope.rival_claims -= rivals - claims.len().saturating_sub(1);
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

    pub(super) fn update(&mut self, id: ObjectId, change: impl FnOnce(&mut Object)) {
        if let Some(mut object) = self.remove(id) {
            change(&mut object);
            self.insert(id, object);
        }
    }

    /// The scopes that reach a namespace's proxies, the one that wins first.
    fn scopes_for(&self, namespace: &str) -> impl Iterator<Item = &Scope> + use<'_> {
        let own = (namespace != &*self.root).then(|| self.scopes.get(namespace)).flatten();
        self.scopes.get(&self.root).into_iter().chain(own)
    }

    pub(super) fn objects_for(&self, namespace: &str) -> impl Iterator<Item = ObjectId> + use<'_> {
        self.scopes_for(namespace).flat_map(|scope| scope.objects.iter().copied())
    }

    /// The objects that may give a namespace's proxies this key, the one that wins first.
    pub(super) fn claimants<'a>(
        &'a self,
        namespace: &str,
        key: &'a Key,
    ) -> impl Iterator<Item = ObjectId> + use<'a> {
        self.scopes_for(namespace).filter_map(|scope| scope.claims.get(key)).flatten().map(|(_, id)| *id)
    }

    /// Says of a key whether some object other than `id` may give it to the namespace's proxies.
    pub(super) fn rivalry(&self, namespace: &str, id: ObjectId) -> impl Fn(&Key) -> bool + use<'_> {
        let mut scopes =
            self.scopes_for(namespace).filter(|scope| scope.rival_claims > 0 || !scope.objects.contains(&id));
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
        let scopes: Vec<_> = if namespace == &*self.root {
            self.scopes.values().collect()
        } else {
            self.scopes.get(namespace).into_iter().collect()
        };
        scopes.into_iter().filter_map(|scope| scope.referrers.get(key)).flatten().map(|(id, _)| *id).collect()
    }

    /// Whether some object that is served to the namespace has the key.
    pub(super) fn supplies(&self, namespace: &str, key: &Key) -> bool {
        self.claimants(namespace, key)
            .any(|id| self.objects[&id].serving().is_some_and(|r| r.get(key).is_some()))
    }

    /// `namespace/name`, for messages.
    pub(super) fn describe(&self, id: ObjectId) -> String {
        self.get(id)
            .map(|object| format!("{}/{}", object.namespace, object.seniority.name))
            .unwrap_or_default()
    }
}
