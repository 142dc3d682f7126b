//! Follows the Services that objects refer to, and their `EndpointSlice`s. It watches nothing until one does.

mod cache;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{
    FutureExt, StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use kube::{Api, Client, runtime::watcher};

use self::cache::{Cache, Event};
use crate::{
    kubernetes::{self, Watchable},
    logging::Outage,
    model::{
        resource::ObjectRef,
        service::{Backends, SERVICE_LABEL, Service, Slice},
    },
    server::shared_engine::SharedEngine,
    sources::ads::Lookup,
};

/// How many Services share one watch of slices. Their names are in its URL, which some proxies cut off at 8 kB.
const GROUP_SIZE: usize = 64;
const MAX_BATCH: usize = 1024;
/// After a change, further ones are gathered for this many times as long as the engine spent on it, within the bounds.
const GATHER: u32 = 8;
const GATHER_BOUNDS: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(500));

/// Each with its namespace. A slice's event also has the number of its group.
enum Watched {
    Service(Arc<str>, Event<Service>),
    Slice(Arc<str>, u64, Event<Arc<Slice>>),
}

struct Namespace {
    /// The API server cannot select several Services by name, so this has the ports of all.
    services: Cache<Service>,
    groups: BTreeMap<u64, Group>,
}

struct Group {
    names: BTreeSet<Arc<str>>,
    slices: Cache<Arc<Slice>>,
}

struct Watches {
    client: Client,
    outage: Outage,
    events: SelectAll<BoxStream<'static, Watched>>,
    namespaces: HashMap<Arc<str>, Namespace>,
    /// The number of each wanted Service's group.
    wanted: BTreeMap<ObjectRef, u64>,
    last_group: u64,
    /// The Services of which the engine has to be told.
    changed: BTreeSet<ObjectRef>,
}

/// It never returns.
pub async fn run(shared: Arc<SharedEngine>, client: Client) {
    let mut watches = Watches {
        client,
        outage: Outage::new("watching Services and their EndpointSlices"),
        events: SelectAll::new(),
        namespaces: HashMap::new(),
        wanted: BTreeMap::new(),
        last_group: 0,
        changed: BTreeSet::new(),
    };
    loop {
        tokio::select! {
            () = shared.services_wanted.notified() => {
                watches.want(&shared.update(|engine, _| engine.ads().wanted_services()));
            }
            Some(event) = watches.events.next() => watches.take(event),
        }
        for _ in 0..MAX_BATCH {
            let Some(Some(event)) = watches.events.next().now_or_never() else { break };
            watches.take(event);
        }
        let changed = mem::take(&mut watches.changed);
        if changed.is_empty() {
            continue;
        }
        let (lookups, began) =
            (changed.iter().map(|it| (it, watches.look_up(it))).collect::<Vec<_>>(), Instant::now());
        shared.update(|engine, _| {
            for (object, lookup) in lookups {
                engine.ads_mut().set_service(object, lookup);
            }
        });
        tokio::time::sleep((began.elapsed() * GATHER).clamp(GATHER_BOUNDS.0, GATHER_BOUNDS.1)).await;
    }
}

impl Watches {
    fn want(&mut self, wanted: &BTreeSet<ObjectRef>) {
        // The names that each changed group is to have. Its watch starts again under a new number.
        let mut regrouped: BTreeMap<(Arc<str>, u64), BTreeSet<Arc<str>>> = BTreeMap::new();
        let names_of = |namespace: &Arc<str>, number: u64| {
            let group = self.namespaces.get(namespace).and_then(|it| it.groups.get(&number));
            group.map(|group| group.names.clone()).unwrap_or_default()
        };
        for (object, number) in self.wanted.extract_if(.., |object, _| !wanted.contains(object)) {
            let names = regrouped.entry((object.namespace.clone(), number));
            names.or_insert_with(|| names_of(&object.namespace, number)).remove(&object.name);
            self.changed.insert(object);
        }
        let mut open: HashMap<&Arc<str>, u64> = HashMap::new();
        for object in wanted.iter().filter(|object| !self.wanted.contains_key(object)) {
            let ObjectRef { namespace, name } = object;
            let smallest =
                || self.namespaces.get(namespace)?.groups.iter().min_by_key(|(_, it)| it.names.len());
            let number = open.entry(namespace).or_insert_with(|| smallest().map_or(0, |(number, _)| *number));
            let size = regrouped.get(&(namespace.clone(), *number)).map(BTreeSet::len);
            if size.unwrap_or_else(|| names_of(namespace, *number).len()) >= GROUP_SIZE {
                self.last_group += 1;
                *number = self.last_group;
            }
            let names = regrouped.entry((namespace.clone(), *number));
            names.or_insert_with(|| names_of(namespace, *number)).insert(name.clone());
        }
        for ((namespace, number), names) in regrouped {
            self.restart_group(&namespace, number, names);
        }
        self.namespaces.retain(|_, namespace| !namespace.groups.is_empty());
    }

    fn restart_group(&mut self, namespace: &Arc<str>, old_number: u64, names: BTreeSet<Arc<str>>) {
        if !self.namespaces.contains_key(namespace) {
            let name = namespace.clone();
            let label = move |event| Watched::Service(name.clone(), event);
            let services =
                self.start::<core::Service, _>(namespace, watcher::Config::default(), Service::from, label);
            self.namespaces.insert(namespace.clone(), Namespace { services, groups: BTreeMap::new() });
        }
        self.last_group += 1;
        let (name, number) = (namespace.clone(), self.last_group);
        let group = (!names.is_empty()).then(|| {
            let selector = format!(
                "{SERVICE_LABEL} in ({})",
                names.iter().map(|it| &**it).collect::<Vec<_>>().join(",")
            );
            let config = watcher::Config::default().labels(&selector);
            let label = move |event| Watched::Slice(name.clone(), number, event);
            let slices =
                self.start::<EndpointSlice, _>(namespace, config, |slice| Arc::new(slice.into()), label);
            let object = |name: &Arc<str>| ObjectRef { namespace: namespace.clone(), name: name.clone() };
            self.wanted.extend(names.iter().map(|name| (object(name), number)));
            (number, Group { names, slices })
        });
        if let Some(Namespace { groups, .. }) = self.namespaces.get_mut(namespace) {
            groups.remove(&old_number);
            groups.extend(group);
        }
    }

    /// The watch ends when its cache is dropped.
    fn start<K, T>(
        &mut self,
        namespace: &str,
        config: watcher::Config,
        reduce: fn(K) -> T,
        label: impl Fn(Event<T>) -> Watched + Send + 'static,
    ) -> Cache<T>
    where
        K: Watchable + kube::Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>,
        T: 'static,
    {
        let watch = kubernetes::watch(Api::<K>::namespaced(self.client.clone(), namespace), config);
        let (events, handle) = stream::abortable(watch.map(move |event| label(Event::new(event, reduce))));
        self.events.push(events.boxed());
        Cache::new(handle)
    }

    fn take(&mut self, watched: Watched) {
        let (Watched::Service(namespace, _) | Watched::Slice(namespace, ..)) = &watched;
        let namespace = namespace.clone();
        let Some(Namespace { services, groups }) = self.namespaces.get_mut(&namespace) else { return };
        let names: Vec<Arc<str>> = match watched {
            Watched::Service(_, event) => match services.take(event, &self.outage) {
                Some(changed) => changed.into_iter().map(|(name, _)| name.into()).collect(),
                None => groups.values().flat_map(|group| &group.names).cloned().collect(),
            },
            Watched::Slice(_, number, event) => {
                let Some(Group { names, slices }) = groups.get_mut(&number) else { return };
                match slices.take(event, &self.outage) {
                    Some(changed) => changed.into_iter().map(|(_, slice)| slice.service.clone()).collect(),
                    None => names.iter().cloned().collect(),
                }
            }
        };
        let objects = names.into_iter().map(|name| ObjectRef { namespace: namespace.clone(), name });
        self.changed.extend(objects.filter(|object| self.wanted.contains_key(object)));
    }

    /// `None` if it is not wanted, or not known yet. The engine then leaves its endpoints as they are.
    fn look_up(&self, object: &ObjectRef) -> Option<Lookup> {
        let Namespace { services, groups } = self.namespaces.get(&object.namespace)?;
        let slices = &groups.get(self.wanted.get(object)?)?.slices;
        if let Some(why) = services.failure().or(slices.failure()) {
            return Some(Lookup::Unreadable(format!("cannot be read: {why}")));
        }
        let (services, slices) = (services.objects()?, slices.objects()?);
        let Some(service) = services.get(&*object.name) else { return Some(Lookup::Missing) };
        let slices = slices.values().filter(|slice| slice.service == object.name).cloned().collect();
        Some(Lookup::Found(Backends { service: service.clone(), slices }))
    }
}
