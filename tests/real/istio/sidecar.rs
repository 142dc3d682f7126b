//! A simulated Envoy that notes when it accepts what.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    time::Instant,
};

use envoy_types::pb::{
    envoy::config::core::v3::Node,
    google::protobuf::{Value, value::Kind},
};
use memchr::memmem;
use parking_lot::Mutex;
use regex::bytes::Regex;
use rollcall::{
    model::resource::{Protocol, ResourceType},
    sim,
    sim::{
        Fault, Proxy,
        client::{Client, Pace},
    },
};

use super::{harness::Kube, istiod::Istiod};

/// A picky proxy refuses any resource with this in it.
pub(crate) const POISON: &str = "poison";

/// Each edit has a mark of its own, which shows in the resources that it turns into.
static MARK: LazyLock<Regex> = LazyLock::new(|| Regex::new("mk-[0-9]+-x").unwrap());
/// How istiod names an object in a resource's metadata.
static PATH: LazyLock<Regex> = LazyLock::new(|| Regex::new("/apis/[a-z0-9./-]+").unwrap());

pub(crate) fn new_mark() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("mk-{}-x", NEXT.fetch_add(1, Ordering::Relaxed))
}

fn find(pattern: &'static Regex, body: &[u8]) -> impl Iterator<Item = String> {
    pattern.find_iter(body).map(|found| String::from_utf8_lossy(found.as_bytes()).into_owned())
}

pub(crate) fn marks(body: &[u8]) -> impl Iterator<Item = String> {
    find(&MARK, body)
}

pub(crate) fn is_poisoned(body: &[u8]) -> bool {
    memmem::find(body, POISON.as_bytes()).is_some()
}

/// An address for a Pod, from the range that is kept for benchmarks. Nothing connects to it.
pub(crate) fn new_ip() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    format!("198.18.{}.{}", number / 250, number % 250 + 1)
}

/// `sort` is istiod's word for the type of proxy.
pub(crate) fn node(sort: &str, (namespace, name, ip): (&str, &str, &str), labels: &[(&str, &str)]) -> Node {
    let id = format!("{sort}~{ip}~{name}.{namespace}~{namespace}.svc.cluster.local");
    let mut node = sim::node(namespace, &id, labels);
    for (key, text) in [("CLUSTER_ID", "Kubernetes"), ("ISTIO_VERSION", "1.30.3")] {
        let value = Value { kind: Some(Kind::StringValue(text.to_owned())) };
        node.metadata.get_or_insert_default().fields.insert(key.to_owned(), value);
    }
    node
}

/// Envoy names a cluster that it refuses. For a route table it dumps the whole table, which names every object in it.
fn refusal(ty: ResourceType, body: &[u8]) -> Fault {
    if ty == ResourceType::Cluster {
        return Fault::Named("no poison for me".to_owned());
    }
    Fault::Unnamed(format!("{}: no poison for me", find(&PATH, body).collect::<Vec<_>>().join(" ")))
}

pub(crate) struct Sidecar {
    pub(crate) client: Client,
    /// When each mark was first accepted, by type.
    record: Arc<Mutex<HashMap<(String, ResourceType), Instant>>>,
}

impl Sidecar {
    pub(crate) fn start(
        kube: &Kube,
        istiod: &Istiod,
        node: Node,
        protocol: Protocol,
        is_picky: bool,
    ) -> Self {
        let (mut proxy, record) = (Proxy::new(protocol), Arc::<Mutex<HashMap<_, _>>>::default());
        let notes = record.clone();
        proxy.set_judge(Arc::new(move |key, loaded| {
            if is_picky && is_poisoned(&loaded.body) {
                return Some(refusal(key.ty, &loaded.body));
            }
            for mark in marks(&loaded.body) {
                notes.lock().entry((mark, key.ty)).or_insert_with(Instant::now);
            }
            None
        }));
        let _runtime = kube.runtime.enter();
        Self { client: Client::start(SocketAddr::from(([127, 0, 0, 1], istiod.xds)), node, proxy), record }
    }

    pub(crate) fn accepted(&self, mark: &str, ty: ResourceType) -> Option<Instant> {
        self.record.lock().get(&(mark.to_owned(), ty)).copied()
    }

    /// Whether it runs a resource with the mark in it now.
    pub(crate) fn runs(&self, mark: &str) -> bool {
        self.client.proxy().all_running().any(|(_, it)| memmem::find(&it.body, mark.as_bytes()).is_some())
    }

    /// It answers nothing until it is released.
    pub(crate) fn hold(&self) {
        self.client.set_pace(Pace::Held);
    }

    pub(crate) fn release(&self) {
        self.client.set_pace(Pace::PROMPT);
    }
}
