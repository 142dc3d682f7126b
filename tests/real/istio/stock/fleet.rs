//! Simulated sidecars that note when they accept what, and a simulated ztunnel.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use envoy_types::pb::{
    envoy::{
        config::core::v3::Node,
        service::discovery::v3::{
            DeltaDiscoveryRequest, aggregated_discovery_service_client::AggregatedDiscoveryServiceClient,
        },
    },
    google::protobuf::{Value, value::Kind},
};
use parking_lot::Mutex;
use regex::bytes::Regex;
use rollcall::{
    ads::Protocol,
    resource::ResourceType,
    sim::{
        self, Fault, Proxy,
        client::{Client, Pace},
    },
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::{Istiod, Kube};

pub(super) const SIZE: u32 = 12;
/// The others are in a namespace that sees none of the edits, so istiod skips them.
const CONCERNED: usize = 9;
/// The first proxy refuses any resource with this in it.
pub(super) const POISON: &str = "poison";

/// Each edit has a mark of its own, which shows in the resources that it turns into.
static MARK: LazyLock<Regex> = LazyLock::new(|| Regex::new("mk-[0-9]+-x").unwrap());

/// When each mark was first accepted, by type.
type Record = Arc<Mutex<HashMap<(String, ResourceType), Instant>>>;

pub(super) struct Fleet {
    pub(super) clients: Vec<Client>,
    records: Vec<Record>,
}

fn marks(body: &[u8]) -> impl Iterator<Item = String> {
    MARK.find_iter(body).map(|mark| String::from_utf8_lossy(mark.as_bytes()).into_owned())
}

fn node(sort: &str, namespace: &str, index: usize) -> Node {
    let id = format!(
        "{sort}~127.1.{}.{}~{sort}-{index}.{namespace}~{namespace}.svc.cluster.local",
        index / 200,
        index % 200 + 1
    );
    let mut node = sim::node(namespace, &id, &[("app", sort)]);
    for (key, text) in [("CLUSTER_ID", "Kubernetes"), ("ISTIO_VERSION", "1.30.3")] {
        let value = Value { kind: Some(Kind::StringValue(text.to_owned())) };
        node.metadata.get_or_insert_default().fields.insert(key.to_owned(), value);
    }
    node
}

impl Fleet {
    /// Both protocols, spread over the replicas, taking up to 80 ms over each response.
    pub(super) fn start(kube: &Kube, istiods: &[Istiod]) -> Self {
        let _runtime = kube.runtime.enter();
        let records: Vec<Record> = (0..SIZE).map(|_| Record::default()).collect();
        let start = |(index, record): (usize, &Record)| {
            let mut proxy =
                Proxy::new(if index % 3 == 2 { Protocol::StateOfTheWorld } else { Protocol::Delta });
            let record = record.clone();
            proxy.set_judge(Arc::new(move |key, loaded| {
                if index == 0 && String::from_utf8_lossy(&loaded.body).contains(POISON) {
                    return Some(Fault::Unnamed("no poison for me".to_owned()));
                }
                for mark in marks(&loaded.body) {
                    record.lock().entry((mark, key.ty)).or_insert_with(Instant::now);
                }
                None
            }));
            let server = SocketAddr::from(([127, 0, 0, 1], istiods[index % istiods.len()].xds));
            let client = Client::start(
                server,
                node("sidecar", if index < CONCERNED { "default" } else { "apart" }, index),
                proxy,
            );
            client.set_pace(Pace::After(Duration::from_millis(index as u64 % 5 * 20)));
            client
        };
        Self { clients: records.iter().enumerate().map(start).collect(), records }
    }

    /// When the last concerned proxy accepted the mark; `None` if some proxy has not.
    pub(super) fn accepted(&self, mark: &str, ty: ResourceType) -> Option<Instant> {
        let times =
            self.records[..CONCERNED].iter().map(|record| record.lock().get(&(mark.to_owned(), ty)).copied());
        times.collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    /// How many proxies run a resource with the mark in it now.
    pub(super) fn running(&self, mark: &str) -> usize {
        let runs = |client: &&Client| {
            client.proxy().all_running().any(|(_, loaded)| marks(&loaded.body).any(|found| found == mark))
        };
        self.clients.iter().filter(runs).count()
    }
}

/// More sidecars, which answer at once and note nothing.
pub(super) fn crowd(kube: &Kube, istiod: &Istiod, size: u32) -> Vec<Client> {
    let _runtime = kube.runtime.enter();
    let server = SocketAddr::from(([127, 0, 0, 1], istiod.xds));
    let start = |index| {
        Client::start(server, node("sidecar", "default", 100 + index as usize), Proxy::new(Protocol::Delta))
    };
    (0..size).map(start).collect()
}

/// When a ztunnel first accepted each mark. It takes `delay` over each response.
pub(super) fn ztunnel(kube: &Kube, istiod: &Istiod, delay: Duration) -> Arc<Mutex<HashMap<String, Instant>>> {
    let record = Arc::<Mutex<HashMap<_, _>>>::default();
    let (url, notes) = (format!("http://127.0.0.1:{}", istiod.xds), record.clone());
    kube.runtime.spawn(async move {
        let (requests, outbox) = mpsc::channel(16);
        for ty in ["istio.workload.Address", "istio.security.Authorization"] {
            let (type_url, node) =
                (format!("type.googleapis.com/{ty}"), Some(node("ztunnel", "istio-system", 50)));
            requests.send(DeltaDiscoveryRequest { type_url, node, ..Default::default() }).await?;
        }
        let mut client = AggregatedDiscoveryServiceClient::connect(url).await?;
        let mut responses =
            client.delta_aggregated_resources(ReceiverStream::new(outbox)).await?.into_inner();
        while let Some(response) = responses.message().await? {
            tokio::time::sleep(delay).await;
            for body in response.resources.into_iter().filter_map(|resource| resource.resource) {
                for mark in marks(&body.value) {
                    notes.lock().entry(mark).or_insert_with(Instant::now);
                }
            }
            let (type_url, response_nonce) = (response.type_url, response.nonce);
            requests.send(DeltaDiscoveryRequest { type_url, response_nonce, ..Default::default() }).await?;
        }
        anyhow::Ok(())
    });
    record
}
