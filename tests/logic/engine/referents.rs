//! `endpointsFrom` and `secretsFrom`.

mod endpoints;
mod secrets;

use std::sync::Arc;

use envoy_types::pb::envoy::config::{
    core::v3::{Address, address, socket_address::PortSpecifier},
    endpoint::v3::{ClusterLoadAssignment, lb_endpoint::HostIdentifier},
};
use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use prost::Message as _;
use rollcall::{
    model::{
        object::{Meta, Name, SECRET},
        resource::{Digest, Key, ObjectRef, Protocol, ResourceType},
        service::Backends,
    },
    sources::ads::{Lookup, Past},
    validation::xdsconfig::Validated,
};
use serde_json::{Value, from_value};

use super::world::{SCHEMA, SECOND, World, name};
use crate::support::{
    pki::{Ca, Pair},
    process::verdict,
    referents::{edge, excerpt, ready, service, slice, tls_secret},
};

fn backends(service: &Value, slices: &[Value]) -> Backends {
    let slice = |slice: &Value| Arc::new(from_value::<EndpointSlice>(slice.clone()).unwrap().into());
    let service = from_value::<core::Service>(service.clone()).unwrap().into();
    Backends { service, slices: slices.iter().map(slice).collect() }
}

/// A line for each endpoint, such as `a/2 HEALTHY 10.0.0.1:80`, with its zone and the weight of that.
fn describe(assignment: &[u8]) -> Vec<String> {
    let show = |address: &Address| {
        let Some(address::Address::SocketAddress(socket)) = &address.address else { panic!("{address:?}") };
        let Some(PortSpecifier::PortValue(port)) = socket.port_specifier else { panic!("{socket:?}") };
        format!("{}:{port}", socket.address)
    };
    let mut lines = Vec::new();
    for zone in ClusterLoadAssignment::decode(assignment).unwrap().endpoints {
        let place = format!("{}/{}", zone.locality.unwrap().zone, zone.load_balancing_weight.unwrap().value);
        for host in zone.lb_endpoints {
            let Some(HostIdentifier::Endpoint(endpoint)) = &host.host_identifier else { panic!("{host:?}") };
            let others = endpoint.additional_addresses.iter().flat_map(|other| &other.address);
            let addresses: Vec<_> = endpoint.address.iter().chain(others).map(show).collect();
            lines.push(format!("{place} {} {}", host.health_status().as_str_name(), addresses.join(" ")));
        }
    }
    lines
}

impl World {
    /// The edge, True on one proxy, with the certificate that it returns.
    fn with_edge(protocol: Protocol) -> (Self, Pair) {
        let (mut world, pair) = (Self::audited(), Ca::generate().server());
        world.engine.finish_listing_secrets("default", |_| false);
        world.set_secret(&tls_secret("tls", &pair));
        world.set_pods("checkout", &["10.0.0.1"]);
        world.apply(&edge("checkout", "tls"));
        world.join_trusted("a", protocol, &[]);
        world.expect("edge", "1 UpToDate: 1/1");
        (world, pair)
    }

    fn apply(&mut self, object: &Value) {
        let [namespace, name] = ["namespace", "name"].map(|part| object["metadata"][part].as_str().unwrap());
        let spec_digest = Digest::of_json(&object["spec"]);
        let meta = Meta { spec_digest, ..self.next_meta(&format!("{namespace}/{name}")) };
        let validated = Validated::new(&SCHEMA, meta.generation, &object["spec"]);
        assert_eq!(validated.errors, [""; 0]);
        self.engine.put_config(meta, validated, Past::default(), self.now);
        self.settle();
    }

    fn join_trusted(&mut self, id: &str, protocol: Protocol, labels: &[(&str, &str)]) -> usize {
        let peer = self.add(id, protocol, labels);
        self.peers[peer].is_trusted = true;
        self.connect(peer);
        self.pass(2 * SECOND);
        peer
    }

    fn set_service(&mut self, name: &str, lookup: Lookup) {
        self.engine.ads_mut().set_service(&ObjectRef::new("default", name), Some(lookup));
        self.settle();
    }

    fn set_pods(&mut self, name: &str, addresses: &[&str]) {
        let endpoints: Vec<_> = addresses.iter().copied().map(ready).collect();
        self.set_service(name, Lookup::Found(backends(&service(name), &[slice(name, 80, &endpoints)])));
    }

    fn set_secret(&mut self, manifest: &Value) {
        let [namespace, name] =
            ["namespace", "name"].map(|part| manifest["metadata"][part].as_str().unwrap());
        let secret = Arc::new(from_value::<core::Secret>(manifest.clone()).unwrap().into());
        let version = Digest::of_json(manifest).to_string();
        self.engine.put_secret(&ObjectRef::new(namespace, name), &version, secret, self.now);
        self.settle();
    }

    /// The addresses that the proxy has for the edge's cluster.
    fn addresses(&self, peer: usize) -> Vec<String> {
        let running = self.peers[peer].proxy.running(&Key::new(ResourceType::Endpoints, "checkout")).unwrap();
        let address = |line: &String| line.rsplit([' ', ':']).nth(1).unwrap().to_owned();
        describe(&running.body).iter().map(address).collect()
    }

    fn has_certificate(&self, peer: usize, pair: &Pair) -> bool {
        let running = self.peers[peer].proxy.running(&Key::new(ResourceType::Secret, "edge-cert"));
        running.is_some_and(|it| String::from_utf8_lossy(&it.body).contains(excerpt(&pair.cert)))
    }

    fn secret_verdict(&mut self) -> String {
        self.engine.publish(self.now, &self.time());
        let id = self.engine.find(&Name { kind: &SECRET, ..name("tls") });
        id.and_then(|id| self.engine.view(id, 3, None))
            .map_or("gone".to_owned(), |it| verdict(&it.conditions.into()))
    }
}

#[test]
fn under_any_churn_the_object_stays_true_and_a_secret_is_true_only_on_every_proxy() {
    let ca = Ca::generate();
    let pairs = [(); 4].map(|()| ca.server());
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut world, mut pair) = World::with_edge(Protocol::Delta);
        world.join_trusted("b", Protocol::StateOfTheWorld, &[]);
        world.pass(60 * SECOND);
        let mut address = "10.0.0.1".to_owned();
        for _ in 0..200 {
            let peer = rng.usize(..2);
            match rng.u8(..20) {
                0..3 => {
                    address = format!("10.0.0.{}", rng.u8(1..4));
                    world.set_pods("checkout", &[&address]);
                }
                3 => {
                    pair = rng.choice(&pairs).unwrap().clone();
                    world.set_secret(&tls_secret("tls", &pair));
                }
                4 => world.advance(world.now + SECOND / 2),
                5..12 => _ = world.deliver_response(peer),
                _ => _ = world.deliver_request(peer),
            }
            world.expect("edge", "1 UpToDate: 2/2");
            let is_true = world.secret_verdict().starts_with("1 UpToDate");
            assert!(!is_true || [0, 1].iter().all(|peer| world.has_certificate(*peer, &pair)), "seed {seed}");
        }
        world.pass(60 * SECOND);
        assert_eq!([0, 1].map(|peer| world.addresses(peer)), [[address.clone()], [address]], "seed {seed}");
        assert_eq!(world.secret_verdict(), "1 UpToDate: 2/2 proxies up to date.", "seed {seed}");
    }
}
