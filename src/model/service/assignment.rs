//! A Service's endpoints as a `ClusterLoadAssignment`. The same endpoints always give the same bytes.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
};

use bytes::Bytes;
use envoy_types::pb::{
    envoy::config::{
        core::v3::{Address, HealthStatus, Locality, SocketAddress, address, socket_address::PortSpecifier},
        endpoint::v3::{
            self as eds, ClusterLoadAssignment, LbEndpoint, LocalityLbEndpoints, endpoint::AdditionalAddress,
            lb_endpoint::HostIdentifier,
        },
    },
    google::protobuf::UInt32Value,
};
use prost::Message as _;

use super::{Backends, Endpoint};

/// One backend, with its address of the other IP family if it has one.
struct Host<'a> {
    endpoint: &'a Endpoint,
    address: SocketAddr,
    other_address: Option<SocketAddr>,
}

impl Backends {
    pub fn load_assignment(&self, cluster_name: &str, port_name: &str) -> Bytes {
        let mut zones: BTreeMap<&str, Vec<Host<'_>>> = BTreeMap::new();
        for host in self.hosts(port_name) {
            zones.entry(&host.endpoint.zone).or_default().push(host);
        }
        let locality = |(zone, hosts): (&str, Vec<Host<'_>>)| {
            let ready = hosts.iter().filter(|host| !host.endpoint.is_draining).count();
            LocalityLbEndpoints {
                // gRPC refuses endpoints without a locality, and ignores those without a weight.
                locality: Some(Locality { zone: zone.to_owned(), ..Locality::default() }),
                load_balancing_weight: Some(UInt32Value {
                    value: ready.max(1).try_into().unwrap_or(u32::MAX),
                }),
                lb_endpoints: hosts.iter().map(Host::to_lb_endpoint).collect(),
                ..LocalityLbEndpoints::default()
            }
        };
        let assignment = ClusterLoadAssignment {
            cluster_name: cluster_name.to_owned(),
            endpoints: zones.into_iter().map(locality).collect(),
            ..ClusterLoadAssignment::default()
        };
        assignment.encode_to_vec().into()
    }

    fn hosts(&self, port_name: &str) -> Vec<Host<'_>> {
        let mut all = Vec::new();
        for (slice, port) in self.slices.iter().filter_map(|slice| Some((slice, slice.port(port_name)?))) {
            all.extend(
                slice.endpoints.iter().map(|endpoint| (SocketAddr::new(endpoint.address, port), endpoint)),
            );
        }
        // An endpoint is in two slices while it moves between them. The copy that is ready counts.
        all.sort_by_key(|(address, it)| {
            (address.is_ipv6() != self.service.prefers_ipv6, *address, it.is_draining, &it.zone, &it.pod)
        });
        all.dedup_by_key(|(address, _)| *address);

        let (mut hosts, mut by_pod) = (Vec::<Host<'_>>::new(), HashMap::new());
        for (address, endpoint) in all {
            let first = endpoint.pod.as_ref().map(|pod| *by_pod.entry(pod).or_insert(hosts.len()));
            match first.and_then(|at| hosts.get_mut(at)) {
                Some(host) if host.address.is_ipv6() != address.is_ipv6() => {
                    host.other_address = Some(address);
                }
                _ => hosts.push(Host { endpoint, address, other_address: None }),
            }
        }
        hosts
    }
}

impl Host<'_> {
    fn to_lb_endpoint(&self) -> LbEndpoint {
        let other = self.other_address.map(|it| AdditionalAddress { address: Some(to_address(it)) });
        let health = if self.endpoint.is_draining { HealthStatus::Draining } else { HealthStatus::Healthy };
        LbEndpoint {
            host_identifier: Some(HostIdentifier::Endpoint(eds::Endpoint {
                address: Some(to_address(self.address)),
                additional_addresses: other.into_iter().collect(),
                ..eds::Endpoint::default()
            })),
            health_status: health.into(),
            ..LbEndpoint::default()
        }
    }
}

fn to_address(socket: SocketAddr) -> Address {
    Address {
        address: Some(address::Address::SocketAddress(SocketAddress {
            address: socket.ip().to_string(),
            port_specifier: Some(PortSpecifier::PortValue(socket.port().into())),
            ..SocketAddress::default()
        })),
    }
}
