//! The objects, the fleet's size, and the edits.

use rollcall::model::resource::{Protocol, ResourceType};
use serde_json::{Value, json};

use crate::support::config::{eds_cluster, listener, object, with};

/// An edit writes this and its number into a resource, where the proxies find it.
pub(crate) const EDIT_MARK: &str = "Edit#";
pub(crate) const EDIT_DIGITS: usize = 6;
/// The name of a mesh's listener, of its route table, and of their object.
pub(crate) const EDGE: &str = "edge";
/// The team whose edits are timed while a mesh reconnects.
pub(crate) const NEIGHBOUR: &str = "neighbour";
const ROOT_NAMESPACE: &str = "rollcall-system";

#[derive(Clone, Copy, Debug)]
pub(crate) struct World {
    pub(crate) protocol: Protocol,
    /// Like the objects, they are spread evenly over the namespaces.
    pub(crate) proxies: usize,
    pub(crate) objects: usize,
    pub(crate) clusters_per_object: usize,
    pub(crate) namespaces: usize,
    /// Each object is a service, with an EDS cluster and its endpoints. One more has a listener and a route to each.
    /// Each proxy has a label that no other has.
    pub(crate) is_mesh: bool,
    /// It names the namespaces.
    pub(crate) team: &'static str,
}

/// An object, and how many proxies it reaches.
pub(crate) struct Target {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) reach: usize,
}

impl World {
    pub(crate) const fn standard(protocol: Protocol) -> Self {
        Self {
            protocol,
            proxies: 1000,
            objects: 100,
            clusters_per_object: 10,
            namespaces: 1,
            is_mesh: false,
            team: "team",
        }
    }

    pub(crate) const fn mesh(protocol: Protocol) -> Self {
        Self {
            proxies: 300,
            objects: 1000,
            clusters_per_object: 1,
            is_mesh: true,
            ..Self::standard(protocol)
        }
    }

    pub(crate) fn namespace(self, index: usize) -> String {
        format!("{}-{}", self.team, index % self.namespaces)
    }

    pub(crate) fn target(self, index: usize) -> Target {
        let name = format!("service-{:04}", index % self.objects);
        Target { namespace: self.namespace(index), name, reach: self.proxies / self.namespaces }
    }

    /// With several namespaces there is one more object, which reaches them all.
    pub(crate) fn root_target(self) -> Option<Target> {
        let (namespace, name) = (ROOT_NAMESPACE.to_owned(), "service-root".to_owned());
        (self.namespaces > 1).then_some(Target { namespace, name, reach: self.proxies })
    }

    pub(crate) fn targets(self) -> Vec<Target> {
        let edge = self.is_mesh.then(|| Target { name: EDGE.to_owned(), ..self.target(0) });
        (0..self.objects).map(|index| self.target(index)).chain(self.root_target()).chain(edge).collect()
    }

    pub(crate) fn clusters_per_proxy(self) -> usize {
        (self.objects / self.namespaces + self.root_target().iter().len()) * self.clusters_per_object
    }

    pub(crate) fn manifest(self, target: &Target) -> Value {
        let name = |index| format!("{}-port-{index}", target.name);
        let resources = match &*target.name {
            EDGE => vec![listener(EDGE, 8080, EDGE), self.route_table()],
            service if self.is_mesh => vec![eds_cluster(service, 1), endpoints(service)],
            _ => (0..self.clusters_per_object).map(|index| cluster(&name(index))).collect(),
        };
        with(object(&target.name, &resources), "metadata.namespace", target.namespace.clone())
    }

    fn route_table(self) -> Value {
        let route = |index| {
            let name = self.target(index).name;
            json!({"match": {"prefix": format!("/{name}/")}, "route": {"cluster": name}})
        };
        let host = json!({"name": "all", "domains": ["*"], "routes": (0..self.objects).map(route).collect::<Vec<_>>()});
        json!({"@type": ResourceType::Routes.url(), "name": EDGE, "virtual_hosts": [host]})
    }

    /// A JSON patch that changes one cluster, or in a mesh one endpoint.
    pub(crate) fn edit(self, number: u32) -> Value {
        let path = if self.is_mesh {
            "/spec/resources/1/endpoints/0/lb_endpoints/0/endpoint/hostname".to_owned()
        } else {
            format!("/spec/resources/{}/alt_stat_name", number as usize % self.clusters_per_object)
        };
        json!([{"op": "add", "path": path, "value": format!("{EDIT_MARK}{number:0EDIT_DIGITS$}")}])
    }
}

fn endpoints(name: &str) -> Value {
    let endpoint = |index| {
        let address = json!({"address": format!("10.0.{index}.10"), "port_value": 8080});
        json!({"endpoint": {"address": {"socket_address": address}}})
    };
    let locality =
        json!({"locality": {"zone": "a"}, "lb_endpoints": (0..10).map(endpoint).collect::<Vec<_>>()});
    json!({"@type": ResourceType::Endpoints.url(), "cluster_name": name, "endpoints": [locality]})
}

/// 503 bytes of protobuf.
fn cluster(name: &str) -> Value {
    let endpoint = |index| {
        let address = format!("{name}-{index}.backends.svc.cluster.local");
        json!({"endpoint": {"address": {"socket_address": {"address": address, "port_value": 8080}}}})
    };
    json!({
        "@type": ResourceType::Cluster.url(),
        "name": name,
        "alt_stat_name": "not_changed",
        "type": "STRICT_DNS",
        "connect_timeout": "1s",
        "lb_policy": "LEAST_REQUEST",
        "load_assignment": {
            "cluster_name": name,
            "endpoints": [{"lb_endpoints": (0..6).map(endpoint).collect::<Vec<_>>()}],
        },
        "health_checks": [{
            "timeout": "1s",
            "interval": "5s",
            "unhealthy_threshold": 3,
            "healthy_threshold": 1,
            "http_health_check": {"path": "/healthz"},
        }],
        "circuit_breakers": {"thresholds": [{"max_connections": 1024, "max_requests": 1024}]},
    })
}
