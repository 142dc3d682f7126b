//! The Pods of Envoy Gateway's proxies. They show a proxy that no relay has.

use std::time::Instant;

use futures::Stream;
use k8s_openapi::api::core::v1;
use kube::{Api, Client, ResourceExt, runtime::watcher};

use crate::{
    kubernetes::{
        self,
        relist::{Change, keyed_by},
    },
    sources::gateway::{GatewayApi, Pod},
};

const PROXIES: &str = "app.kubernetes.io/managed-by=envoy-gateway";
const OWNER: &str = "gateway.envoyproxy.io/owning-";

pub(super) fn follow(
    client: &Client,
    config: watcher::Config,
) -> impl Stream<Item = Change<v1::Pod, String>> + Send + use<> {
    let config = config.labels(PROXIES).fields(kubernetes::UNFINISHED_PODS);
    let watch = kubernetes::watch(Api::<v1::Pod>::all(client.clone()), config);
    let events =
        kubernetes::log_failures(watch, "watching the Pods of Envoy Gateway's proxies", anyhow::Error::from);
    keyed_by(events, |pod| pod.uid().unwrap_or_default())
}

pub(super) fn take(change: Change<v1::Pod, String>, source: &mut GatewayApi, now: Instant) {
    match change {
        Change::ListStarted => {}
        Change::Applied(pod) => {
            if let Some(fleet) = fleet_of(&pod) {
                source.put_pod(pod.uid().unwrap_or_default(), (&fleet, &pod.name_any()), read(&pod), now);
            }
        }
        Change::Deleted(pod) => source.remove_pods(|uid| Some(uid) == pod.metadata.uid.as_ref()),
        Change::ListEnded(listed) => source.remove_pods(|uid| !listed.contains(uid)),
    }
}

/// `None` for another of Envoy Gateway's Pods, such as the rate limit service.
fn fleet_of(pod: &v1::Pod) -> Option<String> {
    let owner = |suffix: &str| pod.labels().get(&format!("{OWNER}{suffix}"));
    let gateway = owner("gateway-namespace").zip(owner("gateway-name"));
    gateway.map(|(namespace, name)| format!("{namespace}/{name}")).or_else(|| owner("gatewayclass").cloned())
}

fn read(pod: &v1::Pod) -> Pod {
    let status = pod.status.clone().unwrap_or_default();
    let is_unready = status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "False");
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers).filter(|it| it.name == "envoy");
    let mut ports = containers.flat_map(|container| container.ports.iter().flatten());
    let stats_port = ports.find(|port| port.name.as_deref() == Some("metrics"));
    Pod {
        namespace: pod.namespace().unwrap_or_default(),
        ip: status.pod_ip.and_then(|ip| ip.parse().ok()),
        stats_port: stats_port.and_then(|port| port.container_port.try_into().ok()),
        is_serving: status.phase.as_deref() == Some("Running") && !is_unready,
        is_terminating: pod.metadata.deletion_timestamp.is_some(),
    }
}
