//! An API server of the run's own, as its administrator uses it.

use std::{
    collections::HashMap,
    pin::pin,
    sync::mpsc::{self, Receiver},
    time::Instant,
};

use futures::{StreamExt, stream};
use http::{Method, Request, header::CONTENT_TYPE};
use kube::{Client, runtime::watcher};
use rollcall::{kubernetes::Access, model::object::XDS_CONFIG};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::{
    cluster::Cluster,
    support::{PATIENCE, process::condition},
    workload::{Target, World},
};

const CREATES_AT_ONCE: usize = 16;

pub(crate) struct Api {
    client: Client,
    runtime: Runtime,
    pub(crate) cluster: Cluster,
}

/// An object's generation turning True, and when a watcher saw it.
type Seen = (String, i64, Instant);

pub(crate) struct Watcher {
    events: Receiver<Seen>,
    seen: HashMap<(String, i64), Instant>,
}

impl Watcher {
    pub(crate) fn await_true(&mut self, target: &Target, generation: i64) -> Instant {
        loop {
            if let Some(at) = self.seen.get(&(target.name.clone(), generation)) {
                return *at;
            }
            let event = self.events.recv_timeout(PATIENCE);
            let (name, generation, at) =
                event.unwrap_or_else(|_| panic!("{} never turned True", target.name));
            self.seen.entry((name, generation)).or_insert(at);
        }
    }

    /// When the last of them turned True for the first time.
    pub(crate) fn await_all_true(&mut self, world: World) -> Instant {
        world.targets().iter().map(|target| self.await_true(target, 1)).max().unwrap()
    }
}

fn collection(namespace: &str) -> String {
    format!("/apis/rollcall.dev/v1alpha1/namespaces/{namespace}/xdsconfigs")
}

fn request(method: Method, path: String, content_type: &str, body: &Value) -> Request<Vec<u8>> {
    let builder = Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type);
    builder.body(body.to_string().into()).unwrap()
}

impl Api {
    /// With the world's namespaces, and no objects yet.
    pub(crate) fn start(world: World) -> Self {
        let cluster = Cluster::start();
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let access = Access { kubeconfig: Some(cluster.kubeconfig("admin")), context: None };
        let api = Self { client: runtime.block_on(access.client()).unwrap(), runtime, cluster };
        api.create_namespaces(world);
        api
    }

    pub(crate) fn create_namespaces(&self, world: World) {
        let namespaces = (0..world.namespaces).map(|index| {
            let namespace = json!({"metadata": {"name": world.namespace(index)}});
            request(Method::POST, "/api/v1/namespaces".to_owned(), "application/json", &namespace)
        });
        self.send_all(namespaces, CREATES_AT_ONCE);
    }

    pub(crate) fn populated(world: World) -> Self {
        let api = Self::start(world);
        api.create_objects(world);
        api
    }

    fn send_all(&self, requests: impl Iterator<Item = Request<Vec<u8>>>, at_once: usize) {
        let send = async |request| _ = self.client.request::<IgnoredAny>(request).await.unwrap();
        self.runtime.block_on(stream::iter(requests).for_each_concurrent(at_once, send));
    }

    pub(crate) fn create_objects(&self, world: World) {
        let create = |target: Target| {
            request(Method::POST, collection(&target.namespace), "application/json", &world.manifest(&target))
        };
        self.send_all(world.targets().into_iter().map(create), CREATES_AT_ONCE);
    }

    /// Returns the new generation.
    pub(crate) fn edit(&self, target: &Target, change: &Value) -> i64 {
        let path = format!("{}/{}", collection(&target.namespace), target.name);
        let sent = self.client.request(request(Method::PATCH, path, "application/json-patch+json", change));
        let edited: Value = self.runtime.block_on(sent).unwrap();
        edited["metadata"]["generation"].as_i64().unwrap()
    }

    pub(crate) fn status_of(&self, target: &Target) -> Value {
        self.cluster.get(&format!("xds/{} -n {}", target.name, target.namespace))["status"].take()
    }

    pub(crate) fn patch_statuses(&self, targets: &[Target], status: &Value, at_once: usize) {
        let patch = |target: &Target| {
            let path =
                format!("{}/{}/status?fieldManager=rollcall", collection(&target.namespace), target.name);
            request(Method::PATCH, path, "application/merge-patch+json", &json!({"status": status}))
        };
        self.send_all(targets.iter().map(patch), at_once);
    }

    /// Watches until the watcher is dropped.
    pub(crate) fn watch(&self) -> Watcher {
        let (sender, events) = mpsc::channel();
        let objects = rollcall::kubernetes::api(&self.client, &XDS_CONFIG, None);
        self.runtime.spawn(async move {
            let mut changes = pin!(rollcall::kubernetes::watch(objects, watcher::Config::default()));
            while let Some(change) = changes.next().await {
                let Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) = change else {
                    continue;
                };
                let reconciled = condition(&object.data["status"]["conditions"], "Reconciled");
                let generation =
                    reconciled["observedGeneration"].as_i64().filter(|_| reconciled["status"] == "True");
                let seen = (object.metadata.name.unwrap(), generation.unwrap_or(0), Instant::now());
                if sender.send(seen).is_err() {
                    return;
                }
            }
        });
        Watcher { events, seen: HashMap::new() }
    }
}
