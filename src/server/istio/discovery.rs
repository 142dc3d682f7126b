//! Finds the istiods behind some Services, and behind the Services of the other revisions in their namespaces.

use std::collections::{BTreeMap, BTreeSet};

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{
    Api, Client, ResourceExt,
    runtime::watcher::{self, Event},
};

use super::{DEFAULT_REVISION, REVISION_LABEL, Service, Settings};
use crate::{kubernetes, logging::describe, sources::istio::observer::Revisions};

const MONITORING: (&str, i32) = ("http-monitoring", 15014);
const SECURE_XDS: (&str, i32) = ("https-dns", 15012);
const SERVICE_LABEL: &str = "kubernetes.io/service-name";

/// Where one istiod listens, and what it reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Address {
    /// As `host:port`.
    pub(super) monitoring: String,
    /// `None` to read the debug pages from the monitoring port.
    pub(super) secure: Option<Secure>,
    pub(super) revisions: Revisions,
}

/// The TLS port of an istiod that was found through a Service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Secure {
    /// As `host:port`.
    pub(super) address: String,
    pub(super) namespace: String,
    pub(super) service: String,
    pub(super) pod: Option<String>,
}

/// By name.
pub(super) type Found = BTreeMap<String, Address>;

/// What an istiod is taken to read if it does not say.
fn assumed(revisions: &[String]) -> Revisions {
    if revisions.is_empty() { [DEFAULT_REVISION.to_owned()].into() } else { revisions.into() }
}

/// The istiods that were named by their addresses.
pub(super) fn named(settings: &Settings) -> Found {
    let revisions = assumed(&settings.revisions);
    let address =
        |url: &String| Address { monitoring: url.clone(), secure: None, revisions: revisions.clone() };
    settings.addresses.iter().map(|url| (url.clone(), address(url))).collect()
}

/// Yields every istiod whenever that may have changed, from when all namespaces have been listed.
pub(super) fn follow(
    client: &Client,
    settings: &Settings,
) -> impl Stream<Item = Result<Found, String>> + Send + use<> {
    let (services, revisions) = (settings.services.clone(), settings.revisions.clone());
    let namespaces: BTreeSet<_> = services.iter().map(|service| service.namespace.clone()).collect();
    let watches = namespaces.iter().cloned().map(|namespace| {
        slices_in(Api::namespaced(client.clone(), &namespace))
            .map(move |slices| (namespace.clone(), slices))
            .boxed()
    });
    let mut latest = BTreeMap::new();
    stream::select_all(watches).filter_map(move |(namespace, slices)| {
        latest.insert(namespace, slices);
        let lists: Result<Vec<_>, _> =
            latest.values().map(|slices| slices.as_ref().map_err(String::clone)).collect();
        let is_whole = lists.is_err() || latest.len() == namespaces.len();
        let found = lists.map(|lists| istiods(lists.into_iter().flatten(), &services, &revisions));
        std::future::ready(is_whole.then_some(found))
    })
}

fn slices_in(api: Api<EndpointSlice>) -> impl Stream<Item = Result<Vec<EndpointSlice>, String>> + Send {
    let mut slices = BTreeMap::new();
    let found = kubernetes::watch(api, watcher::Config::default().labels(SERVICE_LABEL)).map(move |event| {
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
        Some(Ok(slices.values().cloned().collect()))
    });
    found.filter_map(std::future::ready)
}

/// Includes unready and terminating ones, which may still hold streams. A slice has the labels of its Service.
fn istiods<'a>(
    slices: impl Iterator<Item = &'a EndpointSlice>,
    services: &[Service],
    only: &[String],
) -> Found {
    let mut found = Found::new();
    for slice in slices {
        let (namespace, labels) = (slice.namespace().unwrap_or_default(), slice.labels());
        let service = labels.get(SERVICE_LABEL).cloned().unwrap_or_default();
        let revision =
            labels.get(REVISION_LABEL).filter(|revision| only.is_empty() || only.contains(revision));
        let is_named = services.iter().any(|named| named.namespace == namespace && named.name == service);
        // The Service of a revision tag has the same Pods as its revision's.
        let is_sibling = revision.is_some()
            && labels.get("app").is_some_and(|app| app == "istiod")
            && !labels.contains_key("istio.io/tag");
        let port = |(name, usual): (&str, i32)| {
            let named = slice.ports.iter().flatten().find(|port| port.name.as_deref() == Some(name));
            named.and_then(|port| port.port).unwrap_or(usual)
        };
        for endpoint in slice.endpoints.iter().filter(|_| is_named || is_sibling) {
            let Some(host) = endpoint.addresses.first() else { continue };
            let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
            let pod = endpoint.target_ref.as_ref().and_then(|target| target.name.clone());
            let monitoring = format!("{host}:{}", port(MONITORING));
            let name = match &pod {
                Some(pod) if services.iter().all(|named| named.namespace == namespace) => pod.clone(),
                Some(pod) => format!("{namespace}/{pod}"),
                None => monitoring.clone(),
            };
            let address = format!("{host}:{}", port(SECURE_XDS));
            let secure =
                Some(Secure { address, namespace: namespace.clone(), service: service.clone(), pod });
            let revisions = revision.map_or_else(|| assumed(only), |revision| [revision.clone()].into());
            // A dual-stack Pod is in two slices.
            found.entry(name).or_insert(Address { monitoring, secure, revisions });
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn slice(service: &str, mut labels: Value, endpoints: &Value) -> EndpointSlice {
        labels[SERVICE_LABEL] = service.into();
        let (metadata, ports) = (
            json!({"namespace": "mesh", "labels": labels}),
            json!([{"name": "http-monitoring", "port": 9000}]),
        );
        let slice =
            json!({"metadata": metadata, "addressType": "IPv6", "endpoints": endpoints, "ports": ports});
        serde_json::from_value(slice).unwrap()
    }

    fn find(slices: &[EndpointSlice], only: &[String]) -> Found {
        istiods(slices.iter(), &[Service { namespace: "mesh".to_owned(), name: "istiod".to_owned() }], only)
    }

    #[test]
    fn a_terminating_istiod_counts_and_a_dual_stack_one_counts_once() {
        let second = json!([
            {"addresses": ["10.0.0.1"], "targetRef": {"name": "a"}},
            {"addresses": ["10.0.0.2"], "conditions": {"ready": false, "terminating": true}},
        ]);
        let first = json!([{"addresses": ["fd00::1"], "targetRef": {"name": "a"}}]);
        let found = find(&[slice("istiod", json!({}), &first), slice("istiod", json!({}), &second)], &[]);
        assert_eq!(found.keys().collect::<Vec<_>>(), ["10.0.0.2:9000", "a"]);
        assert_eq!(found["a"].secure.as_ref().unwrap().address, "[fd00::1]:15012");
    }

    #[test]
    fn other_revisions_are_found_unless_only_some_are_followed() {
        let slices =
            [("istiod", "istiod", "default"), ("istiod-new", "istiod", "new"), ("gateway", "edge", "new")];
        let slices = slices.map(|(service, app, revision)| {
            let endpoints = json!([{"addresses": ["10.0.0.1"], "targetRef": {"name": service}}]);
            slice(service, json!({"app": app, REVISION_LABEL: revision}), &endpoints)
        });
        let revisions =
            |only| find(&slices, only).values().map(|it| it.revisions.join(",")).collect::<Vec<_>>();
        assert_eq!(revisions(&[]), ["default", "new"]);
        assert_eq!(revisions(&["default".to_owned()]), ["default"]);
    }
}
