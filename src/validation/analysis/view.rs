//! The indexed objects, and the view of them that analyzers share.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{
    dependents::Topic,
    host,
    key::{Key, Table, keys},
    kubernetes::{Dataplane, Workload},
    object::{Id, Object, Spec},
    workloads::{Selector, Workloads},
};

pub(super) struct Store {
    istio_namespace: String,
    cluster_domain: String,
    objects: HashMap<Arc<Id>, Arc<Object>>,
    /// Holds no empty map. Each is sorted, so that findings do not depend on the order of events.
    filed: HashMap<Key, BTreeMap<Arc<Id>, Arc<Object>>>,
    pub(super) workloads: Workloads,
}

/// The index entries that a change affected.
#[derive(Default)]
pub(super) struct Touched {
    pub(super) keys: Vec<Key>,
    /// The workloads that got their first replica or lost their last.
    pub(super) workloads: Vec<Arc<Workload>>,
}

impl Store {
    pub(super) fn new(istio_namespace: &str, cluster_domain: &str) -> Self {
        let (objects, filed, workloads) = Default::default();
        Self {
            istio_namespace: istio_namespace.to_owned(),
            cluster_domain: cluster_domain.to_owned(),
            objects,
            filed,
            workloads,
        }
    }

    pub(super) fn get(&self, id: &Id) -> Option<&Object> {
        self.objects.get(id).map(Arc::as_ref)
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = &Id> {
        self.objects.keys().map(Arc::as_ref)
    }

    /// Adds or replaces an object.
    pub(super) fn insert(&mut self, mut object: Object) -> (Arc<Object>, Touched) {
        // The new replica is counted first, so that replacing a workload's only Pod with an identical one changes nothing.
        let mut appeared = None;
        if let Spec::Workload(workload) = &mut object.spec {
            let is_first;
            (*workload, is_first) = self.workloads.add(workload);
            appeared = is_first.then(|| Arc::clone(workload));
        }
        let mut touched = self.remove(&object.id);
        touched.workloads.extend(appeared);
        let (id, object) = (Arc::new(object.id.clone()), Arc::new(object));
        for key in keys(&object, &self.cluster_domain) {
            self.filed.entry(key.clone()).or_default().insert(Arc::clone(&id), Arc::clone(&object));
            touched.keys.push(key);
        }
        self.objects.insert(id, Arc::clone(&object));
        (object, touched)
    }

    pub(super) fn remove(&mut self, id: &Id) -> Touched {
        let Some(object) = self.objects.remove(id) else { return Touched::default() };
        let mut touched = Touched { keys: keys(&object, &self.cluster_domain), workloads: Vec::new() };
        for key in &touched.keys {
            let Some(filed) = self.filed.get_mut(key) else { continue };
            filed.remove(id);
            if filed.is_empty() {
                self.filed.remove(key);
            }
        }
        if let Spec::Workload(workload) = &object.spec
            && self.workloads.remove(workload)
        {
            touched.workloads.push(Arc::clone(workload));
        }
        touched
    }
}

/// Looks up objects for an analyzer, and records each lookup so that a later change can run that analyzer again.
pub(super) struct View<'a> {
    store: &'a Store,
    read: RefCell<Vec<Topic>>,
}

impl<'a> View<'a> {
    pub(super) fn new(store: &'a Store) -> Self {
        Self { store, read: RefCell::default() }
    }

    pub(super) fn into_topics(self) -> Vec<Topic> {
        let mut read = self.read.into_inner();
        read.dedup();
        read.shrink_to_fit();
        read
    }

    pub(super) fn istio_namespace(&self) -> &'a str {
        &self.store.istio_namespace
    }

    pub(super) fn cluster_domain(&self) -> &'a str {
        &self.store.cluster_domain
    }

    /// The full form of a host that an object in `namespace` names.
    pub(super) fn qualify(&self, name: &str, namespace: &str) -> String {
        host::qualify(name, namespace, self.cluster_domain())
    }

    pub(super) fn objects(&self, key: Key) -> impl Iterator<Item = &'a Object> + use<'a> {
        let filed = self.store.filed.get(&key);
        self.read.borrow_mut().push(Topic::Objects(key));
        filed.into_iter().flat_map(BTreeMap::values).map(Arc::as_ref)
    }

    /// A `VirtualService`, Gateway or Namespace.
    pub(super) fn named(&self, kind: &str, namespace: &str, name: &str) -> Option<&'a Object> {
        self.objects(Key::Named(Id::new(kind, namespace, name))).next()
    }

    /// The objects whose hosts may cover `name`, nearest first. Wider wildcards are looked up only
    /// as the iterator reaches them, so that a run which stops early does not depend on them.
    pub(super) fn covering(&self, table: Table, name: &str) -> impl Iterator<Item = &'a Object> {
        let exact = (!host::is_wildcard(name)).then(|| Key::host(table, name));
        let wildcards = host::parents(name).map(move |domain| Key::WildcardIn(table, domain.to_owned()));
        exact.into_iter().chain(wildcards).flat_map(|key| self.objects(key))
    }

    pub(super) fn workloads(&self, selector: &Selector) -> impl Iterator<Item = &'a Workload> {
        self.read.borrow_mut().push(Topic::Workloads(selector.clone()));
        self.store.workloads.select(selector)
    }

    pub(super) fn has_workload(&self, selector: Selector) -> bool {
        let has_one = self.store.workloads.select(&selector).next().is_some();
        self.read.borrow_mut().push(Topic::AnyWorkload(selector));
        has_one
    }

    pub(super) fn dataplane_of(&self, workload: &Workload) -> Dataplane {
        workload.dataplane.unwrap_or_else(|| self.dataplane_in(&workload.namespace))
    }

    pub(super) fn dataplane_in(&self, namespace: &str) -> Dataplane {
        match self.named("Namespace", "", namespace).map(|object| &object.spec) {
            Some(Spec::Namespace(dataplane)) => *dataplane,
            _ => Dataplane::Outside,
        }
    }
}
