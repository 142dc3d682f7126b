//! A Service and its `EndpointSlice`s, cut down to what a proxy is told.

mod assignment;

use std::{net::IpAddr, sync::Arc};

use k8s_openapi::api::{core::v1 as core, discovery::v1 as discovery};

use super::{resource::PortRef, text};

/// The label by which an `EndpointSlice` names its Service.
pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";
/// How many of a Service's ports a message lists.
const LISTED_PORTS: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
struct Port {
    /// Empty if it is the only one, and has none.
    name: Box<str>,
    number: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    /// TCP ports come first.
    ports: Box<[Port]>,
    prefers_ipv6: bool,
    is_external_name: bool,
}

impl From<core::Service> for Service {
    fn from(service: core::Service) -> Self {
        let spec = service.spec.unwrap_or_default();
        let mut ports = spec.ports.unwrap_or_default();
        ports.sort_by_key(|port| port.protocol.as_ref().is_some_and(|protocol| protocol != "TCP"));
        let port = |port: core::ServicePort| {
            Some(Port { name: port.name.unwrap_or_default().into(), number: port.port.try_into().ok()? })
        };
        Self {
            ports: ports.into_iter().filter_map(port).collect(),
            prefers_ipv6: spec.ip_families.iter().flatten().next().is_some_and(|family| family == "IPv6"),
            is_external_name: spec.type_.is_some_and(|ty| ty == "ExternalName"),
        }
    }
}

impl Service {
    /// The name by which its slices know this port. The error continues a sentence that starts with the Service.
    pub fn port_name(&self, wanted: Option<&PortRef>) -> Result<&str, String> {
        if self.is_external_name {
            return Err("is of type ExternalName, and has no endpoints; use a DNS cluster".to_owned());
        }
        let found = self.ports.iter().find(|port| match wanted {
            Some(PortRef::Name(name)) => *port.name == **name,
            Some(PortRef::Number(number)) => port.number == *number,
            None => self.ports.len() == 1,
        });
        found.map(|port| &*port.name).ok_or_else(|| {
            let describe = |port: &Port| format!("{} {}", text::line(&port.name, 63), port.number);
            let all: Vec<_> = self.ports.iter().take(LISTED_PORTS).map(describe).collect();
            let all = all.iter().map(|port| port.trim()).collect::<Vec<_>>().join(", ");
            match wanted {
                _ if all.is_empty() => "has no ports".to_owned(),
                Some(port) => format!("has no port {port}, only {all}"),
                None => format!("has several ports, so name one of {all}"),
            }
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
struct Endpoint {
    address: IpAddr,
    /// The name of its Pod, by which the addresses of the two IP families are paired.
    pod: Option<Box<str>>,
    zone: Box<str>,
    is_draining: bool,
}

/// The endpoints of one slice that are ready, or that still serve while they terminate.
#[derive(Debug, PartialEq, Eq)]
pub struct Slice {
    /// The name of its Service.
    pub service: Arc<str>,
    ports: Box<[Port]>,
    endpoints: Box<[Endpoint]>,
}

impl From<discovery::EndpointSlice> for Slice {
    fn from(slice: discovery::EndpointSlice) -> Self {
        let port = |port: discovery::EndpointPort| {
            Some(Port { name: port.name.unwrap_or_default().into(), number: port.port?.try_into().ok()? })
        };
        let endpoint = |endpoint: discovery::Endpoint| {
            let conditions = endpoint.conditions.unwrap_or_default();
            // An endpoint that is not ready is left out. Envoy's panic mode would send it traffic if it were listed.
            let is_draining = conditions.ready == Some(false);
            if is_draining && (conditions.serving == Some(false) || conditions.terminating != Some(true)) {
                return None;
            }
            Some(Endpoint {
                // As in kube-proxy, only the first address counts. A host name is not an address.
                address: endpoint.addresses.first()?.parse().ok()?,
                pod: endpoint.target_ref.and_then(|target| target.name).map(String::into),
                zone: endpoint.zone.unwrap_or_default().into(),
                is_draining,
            })
        };
        let service = slice.metadata.labels.as_ref().and_then(|labels| labels.get(SERVICE_LABEL));
        Self {
            service: service.map_or("", String::as_str).into(),
            ports: slice.ports.into_iter().flatten().filter_map(port).collect(),
            endpoints: slice.endpoints.into_iter().filter_map(endpoint).collect(),
        }
    }
}

impl Slice {
    fn port(&self, name: &str) -> Option<u16> {
        self.ports.iter().find(|port| &*port.name == name).map(|port| port.number)
    }
}

/// A Service with all of its slices.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backends {
    pub service: Service,
    pub slices: Vec<Arc<Slice>>,
}

impl Backends {
    /// Whether the slices have caught up with the Service. They lag when it is created, and when a port is renamed.
    pub fn are_listed_for(&self, port_name: &str) -> bool {
        let has_port = self.slices.iter().any(|slice| slice.port(port_name).is_some());
        has_port || (!self.slices.is_empty() && self.slices.iter().all(|slice| slice.endpoints.is_empty()))
    }
}
