//! Finds istiod's replicas behind a Service.

use std::collections::BTreeMap;

use futures::{Stream, StreamExt};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{
    Api, Client, ResourceExt,
    runtime::watcher::{self, Event},
};

use super::settings::Service;
use crate::{cluster, logging::describe};

const MONITORING: (&str, i32) = ("http-monitoring", 15014);
const SECURE_XDS: (&str, i32) = ("https-dns", 15012);

/// Where one replica listens, each as `host:port`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub(super) monitoring: String,
    /// `None` to read the debug pages from the monitoring port.
    pub(super) secure_xds: Option<String>,
    pub(super) pod: Option<String>,
}

/// By name.
pub(super) type Replicas = BTreeMap<String, Address>;

pub(super) fn follow(
    client: Client,
    service: &Service,
) -> impl Stream<Item = Result<Replicas, String>> + Send + use<> {
    let config = watcher::Config::default().labels(&format!("kubernetes.io/service-name={}", service.name));
    let mut slices = BTreeMap::new();
    let events = cluster::watch(Api::<EndpointSlice>::namespaced(client, &service.namespace), config);
    let found = events.map(move |event| {
        match event {
            Ok(Event::Init) => {
                slices.clear();
                return None;
            }
            Ok(Event::InitApply(slice)) => {
                slices.insert(slice.name_any(), slice);
                return None;
            }
            Ok(Event::InitDone) => {}
            Ok(Event::Apply(slice)) => _ = slices.insert(slice.name_any(), slice),
            Ok(Event::Delete(slice)) => _ = slices.remove(&slice.name_any()),
            Err(error @ watcher::Error::InitialListFailed(_)) => {
                return Some(Err(format!("cannot list its EndpointSlices: {}", describe(&error.into()))));
            }
            // A watch that resumes says nothing if nothing changed, so a fault noted here would never clear.
            Err(_) => return None,
        }
        Some(Ok(replicas(slices.values())))
    });
    found.filter_map(std::future::ready)
}

/// Unready and terminating ones too: they may still hold streams.
fn replicas<'a>(slices: impl Iterator<Item = &'a EndpointSlice>) -> Replicas {
    let mut found = Replicas::new();
    for slice in slices {
        let port = |(name, usual): (&str, i32)| {
            let named = slice.ports.iter().flatten().find(|port| port.name.as_deref() == Some(name));
            named.and_then(|port| port.port).unwrap_or(usual)
        };
        for endpoint in &slice.endpoints {
            let Some(host) = endpoint.addresses.first() else { continue };
            let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
            let pod = endpoint.target_ref.as_ref().and_then(|target| target.name.clone());
            let monitoring = format!("{host}:{}", port(MONITORING));
            let address =
                Address { monitoring, secure_xds: Some(format!("{host}:{}", port(SECURE_XDS))), pod };
            // A dual-stack Pod is in two slices.
            found.entry(address.pod.clone().unwrap_or_else(|| address.monitoring.clone())).or_insert(address);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn slice(endpoints: &serde_json::Value) -> EndpointSlice {
        let ports = json!([{"name": "http-monitoring", "port": 9000}]);
        serde_json::from_value(json!({"addressType": "IPv6", "endpoints": endpoints, "ports": ports}))
            .unwrap()
    }

    #[test]
    fn a_terminating_replica_counts_and_a_dual_stack_one_counts_once() {
        let slices = [
            slice(&json!([{"addresses": ["fd00::1"], "targetRef": {"name": "a"}}])),
            slice(&json!([
                {"addresses": ["10.0.0.1"], "targetRef": {"name": "a"}},
                {"addresses": ["10.0.0.2"], "conditions": {"ready": false, "terminating": true}},
            ])),
        ];
        let found = replicas(slices.iter());
        assert_eq!(found.keys().collect::<Vec<_>>(), ["10.0.0.2:9000", "a"]);
        assert_eq!(found["a"].secure_xds.as_deref(), Some("[fd00::1]:15012"));
    }
}
