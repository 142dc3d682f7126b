//! A delta client of any types, for those that the simulated Envoy does not know.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use envoy_types::pb::{
    envoy::{
        config::core::v3::Node,
        service::discovery::v3::{
            DeltaDiscoveryRequest, aggregated_discovery_service_client::AggregatedDiscoveryServiceClient,
        },
    },
    google::rpc::Status,
};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::istio::{
    Kube,
    istiod::Istiod,
    sidecar::{is_poisoned, marks},
};

pub(super) const ADDRESSES: &str = "istio.workload.Address";

pub(super) struct Scripted {
    requests: mpsc::UnboundedSender<DeltaDiscoveryRequest>,
    /// How long it takes over each response. With `None` it answers nothing.
    pub(super) delay: watch::Sender<Option<Duration>>,
    /// When each mark was first accepted.
    record: Arc<Mutex<HashMap<String, Instant>>>,
}

fn request(ty: &str) -> DeltaDiscoveryRequest {
    DeltaDiscoveryRequest { type_url: format!("type.googleapis.com/{ty}"), ..Default::default() }
}

fn error(message: &str) -> Status {
    Status { code: tonic::Code::Internal.into(), message: message.to_owned(), details: Vec::new() }
}

impl Scripted {
    /// It subscribes to all resources of these types, and refuses a response with poison in it.
    pub(super) fn start(kube: &Kube, istiod: &Istiod, node: &Node, types: &[&str]) -> Self {
        let ((requests, outbox), (delay, mut delays)) =
            (mpsc::unbounded_channel(), watch::channel(Some(Duration::ZERO)));
        for ty in types {
            requests.send(DeltaDiscoveryRequest { node: Some(node.clone()), ..request(ty) }).unwrap();
        }
        let scripted = Self { requests: requests.clone(), delay, record: Arc::default() };
        let (url, record) = (format!("http://127.0.0.1:{}", istiod.xds), scripted.record.clone());
        kube.runtime.spawn(async move {
            let mut client = AggregatedDiscoveryServiceClient::connect(url).await?;
            let call = client.delta_aggregated_resources(UnboundedReceiverStream::new(outbox));
            let mut responses = call.await?.into_inner();
            while let Some(response) = responses.message().await? {
                let delay = delays.wait_for(Option::is_some).await?.unwrap_or_default();
                tokio::time::sleep(delay).await;
                let bodies: Vec<_> = response.resources.into_iter().filter_map(|it| it.resource).collect();
                let is_refused = bodies.iter().any(|body| is_poisoned(&body.value));
                for mark in bodies.iter().filter(|_| !is_refused).flat_map(|body| marks(&body.value)) {
                    record.lock().entry(mark).or_insert_with(Instant::now);
                }
                requests.send(DeltaDiscoveryRequest {
                    type_url: response.type_url,
                    response_nonce: response.nonce,
                    error_detail: is_refused.then(|| error("no poison for me")),
                    ..Default::default()
                })?;
            }
            anyhow::Ok(())
        });
        scripted
    }

    /// Subscribes to one resource, and sends a NACK for it.
    pub(super) fn refuse(&self, ty: &str, name: &str) {
        let subscription =
            DeltaDiscoveryRequest { resource_names_subscribe: vec![name.to_owned()], ..request(ty) };
        self.requests.send(subscription).unwrap();
        let error_detail = Some(error(&format!("cannot load {name}")));
        self.requests.send(DeltaDiscoveryRequest { error_detail, ..request(ty) }).unwrap();
    }

    pub(super) fn accepted(&self, mark: &str) -> Option<Instant> {
        self.record.lock().get(mark).copied()
    }
}
