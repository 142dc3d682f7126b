//! An API server with Istio's CRDs, and manifests for it.

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
    runtime::watcher,
};
use rollcall::{
    kubernetes,
    kubernetes::Access,
    model::{istio_kinds::KINDS, object::Kind},
};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::{
    cluster::Cluster,
    support::{eventually, process::verdict, until},
};

/// The server runs with just the rights that this page says it needs.
const RIGHTS: &str = include_str!("../../../docs/reference/istio.md");

/// A cluster with Istio's CRDs and without ours, and a client that is quicker than kubectl.
pub(crate) struct Kube {
    pub(crate) runtime: Runtime,
    pub(crate) client: kube::Client,
    pub(crate) cluster: Cluster,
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

/// Splits `KIND/NAME.NAMESPACE`, or `KIND/NAME` in the default namespace.
pub(crate) fn parse(what: &str) -> (&'static Kind, &str, &str) {
    let (kind, name) = what.split_once('/').unwrap();
    let (name, namespace) = name.split_once('.').unwrap_or((name, "default"));
    (Kind::find(kind).unwrap(), name, namespace)
}

pub(crate) fn object(what: &str, spec: Value) -> Value {
    let (kind, name, namespace) = parse(what);
    let mut object = json!({
        "apiVersion": kind.api_resource().api_version,
        "kind": kind.name,
        "metadata": {"name": name, "namespace": namespace},
    });
    object["spec"] = spec;
    object
}

pub(crate) fn service_entry(name: &str, host: &str) -> Value {
    let ports = json!([{"number": 80, "name": "http", "protocol": "HTTP"}]);
    let endpoints = json!([{"address": "127.2.0.1"}]);
    object(
        &format!("se/{name}"),
        json!({"hosts": [host], "ports": ports, "resolution": "STATIC", "endpoints": endpoints}),
    )
}

/// A route for the host `NAME.test`.
pub(crate) fn route(name: &str, mark: &str) -> Value {
    let host = format!("{name}.test");
    object(
        &format!("vs/{name}"),
        json!({"hosts": [host], "http": [{"name": mark, "route": [{"destination": {"host": host}}]}]}),
    )
}

/// A Pod that Istio has injected.
pub(crate) fn pod(namespace: &str, name: &str, app: &str) -> Value {
    let annotations = json!({"sidecar.istio.io/status": "{}"});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": {"app": app}, "annotations": annotations},
        "spec": {"containers": [{"name": "app", "image": "none"}]},
    })
}

/// A Service with one HTTP port, for the Pods whose `app` is its name.
pub(crate) fn service(namespace: &str, name: &str, port: u16) -> Value {
    let spec = json!({"selector": {"app": name}, "ports": [{"name": "http", "port": port}]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

/// What happens to the objects of all of Istio's kinds.
pub(crate) fn events(
    client: &kube::Client,
    namespace: Option<&str>,
) -> BoxStream<'static, (&'static Kind, watcher::Result<watcher::Event<DynamicObject>>)> {
    let watch = |kind: &'static Kind| {
        let events = kubernetes::watch(kubernetes::api(client, kind, namespace), watcher::Config::default());
        events.map(move |event| (kind, event)).boxed()
    };
    stream::select_all(KINDS.iter().map(watch)).boxed()
}

impl Kube {
    /// With CRDs that take any spec.
    pub(crate) fn start() -> Self {
        let cluster = Cluster::start_bare();
        cluster.apply(
            json!({"apiVersion": "v1", "kind": "List", "items": KINDS.iter().map(crd).collect::<Value>()}),
        );
        Self::new(cluster)
    }

    /// With Istio's own CRDs.
    pub(crate) fn start_for_istiod() -> Self {
        let cluster = Cluster::start_bare();
        let file = std::env::var("ISTIO_CRDS").expect("ISTIO_CRDS is not set: run tests/real.sh");
        cluster.kubectl(&format!("create -f {file}"));
        Self::new(cluster)
    }

    pub(crate) fn without_istio(cluster: Cluster) -> Self {
        let runtime = Runtime::new().unwrap();
        let access = Access { kubeconfig: Some(cluster.kubeconfig("admin")), context: None };
        Self { client: runtime.block_on(access.client()).unwrap(), runtime, cluster }
    }

    fn new(cluster: Cluster) -> Self {
        cluster.kubectl("create namespace istio-system");
        cluster.apply_roles(RIGHTS);
        let kube = Self::without_istio(cluster);
        for kind in &KINDS {
            let api = kubernetes::api(&kube.client, kind, None);
            eventually(kind.name, || kube.runtime.block_on(api.list(&ListParams::default())).is_ok());
        }
        kube
    }

    /// The API of the manifest's kind and namespace, and its name.
    fn locate<'a>(&self, manifest: &'a Value) -> (Api<DynamicObject>, &'a str) {
        let text = |pointer| manifest.pointer(pointer).and_then(Value::as_str);
        let api_version = text("/apiVersion").unwrap();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, text("/kind").unwrap()));
        let api = match text("/metadata/namespace") {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        };
        (api, text("/metadata/name").unwrap())
    }

    /// Returns the generation that the object then has.
    pub(crate) fn apply(&self, manifest: &Value) -> i64 {
        let ((api, name), params) = (self.locate(manifest), PatchParams::apply("test").force());
        let applied = self.runtime.block_on(api.patch(name, &params, &Patch::Apply(manifest)));
        applied.unwrap_or_else(|error| panic!("{manifest}: {error}")).metadata.generation.unwrap_or(0)
    }

    pub(crate) fn delete(&self, manifest: &Value) {
        let (api, name) = self.locate(manifest);
        self.runtime.block_on(api.delete(name, &DeleteParams::default())).unwrap();
    }

    pub(crate) fn create_namespace(&self, name: &str) {
        self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    }

    /// Gives a Pod the status that a kubelet would.
    pub(crate) fn set_phase(&self, pod: &Value, phase: &str, ip: &str) {
        let (is_ready, now) = (if phase == "Running" { "True" } else { "False" }, Time(Timestamp::now()));
        let ready = json!({"type": "Ready", "status": is_ready, "lastTransitionTime": now});
        let status =
            json!({"status": {"phase": phase, "podIP": ip, "podIPs": [{"ip": ip}], "conditions": [ready]}});
        let (api, name) = self.locate(pod);
        self.runtime
            .block_on(api.patch_status(name, &PatchParams::default(), &Patch::Merge(status)))
            .unwrap();
    }

    pub(crate) fn get(&self, what: &str) -> Value {
        let (kind, name, namespace) = parse(what);
        let api = kubernetes::api(&self.client, kind, Some(namespace));
        json!(self.runtime.block_on(api.get_opt(name)).unwrap())
    }

    pub(crate) fn status(&self, what: &str) -> Value {
        self.get(what)["status"].take()
    }

    pub(crate) fn set_status(&self, what: &str, status: &Value) {
        let patch = json!({"status": status});
        let words = format!("patch {what} --subresource=status --type=merge --patch-file=/dev/stdin");
        self.cluster.try_kubectl(&words, &patch.to_string()).ok();
    }

    /// Waits for the stored verdict to start with `expected`, and returns all of it.
    #[track_caller]
    pub(crate) fn await_verdict(&self, what: &str, expected: &str) -> String {
        until(expected, || verdict(&self.status(what)["conditions"]), |said| said.starts_with(expected))
    }

    /// Puts an istiod behind a Service with these labels. Only a slice of host names may hold a loopback address.
    pub(crate) fn publish(
        &self,
        name: &str,
        (service, mut labels): (&str, Value),
        secure: u16,
        monitoring: u16,
    ) {
        labels["kubernetes.io/service-name"] = service.into();
        self.cluster.apply(json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": name, "namespace": "istio-system", "labels": labels},
            "addressType": "FQDN",
            "endpoints": [{"addresses": ["127.0.0.1"], "targetRef": {"kind": "Pod", "name": name}}],
            "ports": [{"name": "https-dns", "port": secure}, {"name": "http-monitoring", "port": monitoring}],
        }));
    }

    /// The namespaces that have a beacon of this kind, each with how often it has been written.
    pub(crate) fn beacons_by_namespace(&self, kind: &str) -> Vec<(String, i64)> {
        let api = kubernetes::api(&self.client, Kind::find(kind).unwrap(), None);
        let named = ListParams::default().fields("metadata.name=rollcall-beacon");
        let beacons = self.runtime.block_on(api.list(&named)).unwrap().into_iter();
        beacons.map(|beacon| (beacon.namespace().unwrap(), beacon.metadata.generation.unwrap())).collect()
    }

    /// How often beacons of this kind have been written.
    pub(crate) fn beacons(&self, kind: &str) -> i64 {
        self.beacons_by_namespace(kind).iter().map(|(_, writes)| writes).sum()
    }

    /// All that the server has asked for that is not a read.
    pub(crate) fn writes(&self) -> usize {
        self.cluster
            .audit()
            .iter()
            .filter(|request| !["get", "list", "watch"].contains(&request.verb.as_str()))
            .count()
    }
}
