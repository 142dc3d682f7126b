//! Conditions on Istio's objects: against the model over HTTP, and against a real istiod.

mod charted;
#[path = "../istio/model.rs"]
mod model;
mod modelled;
mod replicated;
mod served;
mod stock;

use std::time::Duration;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    api::{DynamicObject, Patch, PatchParams},
    runtime::watcher,
};
use rollcall::{
    cluster::{self, Access},
    istio::KINDS,
    object::Kind,
};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::{
    cluster::Cluster,
    support::{eventually, process::verdict, until},
};

/// The server runs with just the rights that this page says it needs.
const RIGHTS: &str = include_str!("../../docs/istio.md");
/// Any write or round that was going to follow has had its turn.
const IDLE: Duration = Duration::from_secs(12);

/// A cluster with Istio's CRDs and without ours, and a client that is quicker than kubectl.
struct Kube {
    runtime: Runtime,
    client: kube::Client,
    cluster: Cluster,
}

/// It takes any spec and any status.
fn crd(kind: &Kind) -> Value {
    let version = |name: &str| {
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        json!({"name": name, "served": true, "storage": name == kind.version, "schema": schema, "subresources": {"status": {}}})
    };
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{}", kind.plural, kind.group)},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced",
            "names": {"kind": kind.name, "plural": kind.plural, "shortNames": kind.short_names},
            "versions": [version(kind.version)],
        },
    })
}

/// `what` is `KIND/NAME`, in the default namespace.
fn object(what: &str, spec: Value) -> Value {
    let (kind, name) = what.split_once('/').unwrap();
    let kind = Kind::find(kind).unwrap();
    let mut object = json!({
        "apiVersion": kind.api_resource().api_version,
        "kind": kind.name,
        "metadata": {"name": name, "namespace": "default"},
    });
    object["spec"] = spec;
    object
}

fn service_entry(name: &str, host: &str) -> Value {
    let ports = json!([{"number": 80, "name": "http", "protocol": "HTTP"}]);
    let endpoints = json!([{"address": "127.2.0.1"}]);
    object(
        &format!("se/{name}"),
        json!({"hosts": [host], "ports": ports, "resolution": "STATIC", "endpoints": endpoints}),
    )
}

/// A route for the host `NAME.test`.
fn route(name: &str, mark: &str) -> Value {
    let host = format!("{name}.test");
    object(
        &format!("vs/{name}"),
        json!({"hosts": [host], "http": [{"name": mark, "route": [{"destination": {"host": host}}]}]}),
    )
}

/// What happens to the objects of all of Istio's kinds.
fn events(
    client: &kube::Client,
    namespace: Option<&str>,
) -> BoxStream<'static, (&'static Kind, watcher::Result<watcher::Event<DynamicObject>>)> {
    let watch = |kind: &'static Kind| {
        let events = cluster::watch(cluster::api(client, kind, namespace), watcher::Config::default());
        events.map(move |event| (kind, event)).boxed()
    };
    stream::select_all(KINDS.iter().map(watch)).boxed()
}

impl Kube {
    /// `ISTIO_CRDS` may name a file with Istio's own CRDs.
    fn start() -> Self {
        let cluster = Cluster::start_bare();
        match std::env::var("ISTIO_CRDS") {
            Ok(file) => _ = cluster.kubectl(&format!("create -f {file}")),
            Err(_) => cluster.apply(json!({"apiVersion": "v1", "kind": "List", "items": KINDS.iter().map(crd).collect::<Value>()})),
        }
        cluster.kubectl("create namespace istio-system");
        cluster.apply_roles(RIGHTS);
        let runtime = Runtime::new().unwrap();
        let access = Access { kubeconfig: Some(cluster.kubeconfig("admin")), context: None };
        let kube = Self { client: runtime.block_on(access.client()).unwrap(), runtime, cluster };
        for kind in &KINDS {
            let api = cluster::api(&kube.client, kind, None);
            eventually(kind.name, || {
                kube.runtime.block_on(api.list(&kube::api::ListParams::default())).is_ok()
            });
        }
        kube
    }

    /// Returns the generation that the object then has.
    fn apply(&self, object: &Value) -> i64 {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap();
        let api =
            cluster::api(&self.client, Kind::find(text("/kind")).unwrap(), Some(text("/metadata/namespace")));
        let (params, patch) = (PatchParams::apply("test").force(), Patch::Apply(object));
        self.runtime
            .block_on(api.patch(text("/metadata/name"), &params, &patch))
            .unwrap()
            .metadata
            .generation
            .unwrap()
    }

    fn get(&self, namespace: &str, what: &str) -> Value {
        let (kind, name) = what.split_once('/').unwrap();
        let api = cluster::api(&self.client, Kind::find(kind).unwrap(), Some(namespace));
        json!(self.runtime.block_on(api.get_opt(name)).unwrap())
    }

    fn status(&self, what: &str) -> Value {
        self.get("default", what)["status"].clone()
    }

    fn set_status(&self, what: &str, status: &Value) {
        let patch = json!({"status": status});
        let words = format!("patch {what} --subresource=status --type=merge --patch-file=/dev/stdin");
        self.cluster.try_kubectl(&words, &patch.to_string()).ok();
    }

    /// Waits for the stored verdict to start with `expected`, and returns all of it.
    #[track_caller]
    fn await_verdict(&self, what: &str, expected: &str) -> String {
        until(expected, || verdict(&self.status(what)["conditions"]), |said| said.starts_with(expected))
    }

    /// Puts a replica behind the Service `istiod`. Only a slice of host names may hold a loopback address.
    fn publish(&self, name: &str, secure: u16, monitoring: u16) {
        self.cluster.apply(json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": name, "namespace": "istio-system", "labels": {"kubernetes.io/service-name": "istiod"}},
            "addressType": "FQDN",
            "endpoints": [{"addresses": ["127.0.0.1"], "targetRef": {"kind": "Pod", "name": name}}],
            "ports": [{"name": "https-dns", "port": secure}, {"name": "http-monitoring", "port": monitoring}],
        }));
    }

    /// How often the beacon of this kind has been written.
    fn beacons(&self, kind: &str) -> i64 {
        self.get("istio-system", &format!("{kind}/rollcall-beacon"))["metadata"]["generation"]
            .as_i64()
            .unwrap_or(0)
    }

    /// All that the server has asked for that is not a read.
    fn writes(&self) -> usize {
        self.cluster
            .audit()
            .iter()
            .filter(|request| !["get", "list", "watch"].contains(&request.verb.as_str()))
            .count()
    }
}
