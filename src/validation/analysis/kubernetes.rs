//! The little that analysis keeps of Kubernetes' own kinds. Other fields are skipped while parsing.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;

use super::{host::Exports, labels::Labels, object::Spec};

const INJECT: &str = "sidecar.istio.io/inject";
const REVISION: &str = "istio.io/rev";
const DATAPLANE_MODE: &str = "istio.io/dataplane-mode";

/// A Pod, Pod template, Service, Namespace or Node.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Manifest {
    pub(super) metadata: Metadata,
    spec: Fields,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub(super) name: Option<String>,
    pub(super) namespace: Option<String>,
    pub(super) resource_version: Option<String>,
    labels: Labels,
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "networking.istio.io/exportTo")]
    export_to: Option<String>,
    #[serde(rename = "sidecar.istio.io/inject")]
    inject: Option<String>,
    #[serde(rename = "ambient.istio.io/redirection")]
    redirection: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Fields {
    containers: Option<Vec<Container>>,
    init_containers: Vec<Container>,
    selector: Labels,
    ports: Vec<ServicePort>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    ports: Vec<ContainerPort>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerPort {
    pub(super) name: String,
    pub(super) container_port: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Service {
    pub(super) selector: Labels,
    pub(super) ports: Vec<ServicePort>,
    pub(super) export_to: Exports,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ServicePort {
    pub(super) port: u32,
    pub(super) name: Box<str>,
    pub(super) app_protocol: Option<Box<str>>,
    pub(super) target_port: Option<IntOrString>,
    pub(super) protocol: Option<String>,
}

/// What the replicas of an application have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Workload {
    pub(super) namespace: String,
    pub(super) labels: Labels,
    /// Only those with a name, since a Service refers to the others by number.
    pub(super) ports: Box<[ContainerPort]>,
    /// `None` if the labels of its namespace decide.
    pub(super) dataplane: Option<Dataplane>,
    /// Whether it stands for a gateway that the files do not hold.
    pub(super) is_assumed: bool,
}

/// How a workload joins the mesh.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Dataplane {
    Sidecar,
    Ambient,
    Outside,
}

impl Manifest {
    pub(super) fn pod(self, namespace: &str) -> Spec {
        let Metadata { labels, annotations, .. } = self.metadata;
        let containers: Vec<_> =
            self.spec.containers.into_iter().flatten().chain(self.spec.init_containers).collect();
        let inject = labels.get(INJECT).or(annotations.inject.as_deref());
        let dataplane = if annotations.redirection.as_deref() == Some("enabled") {
            Some(Dataplane::Ambient)
        } else if inject == Some("true") || containers.iter().any(|container| container.name == "istio-proxy")
        {
            Some(Dataplane::Sidecar)
        } else {
            asked_for(&labels).or(inject.map(|_| Dataplane::Outside))
        };
        let ports = containers.into_iter().flat_map(|container| container.ports);
        let ports = ports.filter(|port| !port.name.is_empty()).collect();
        Spec::Workload(Arc::new(Workload {
            namespace: namespace.to_owned(),
            labels,
            ports,
            dataplane,
            is_assumed: false,
        }))
    }

    pub(super) fn service(self) -> Spec {
        let exports = self.metadata.annotations.export_to.unwrap_or_default();
        let exports = exports.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        let export_to = Exports(exports.map(str::to_owned).collect());
        Spec::Service(Box::new(Service { selector: self.spec.selector, ports: self.spec.ports, export_to }))
    }

    pub(super) fn namespace(self) -> Spec {
        let labels = self.metadata.labels;
        Spec::Namespace(if labels.get("istio-injection") == Some("enabled") {
            Dataplane::Sidecar
        } else {
            asked_for(&labels).unwrap_or(Dataplane::Outside)
        })
    }

    pub(super) fn node(self) -> Spec {
        Spec::Node(self.metadata.labels)
    }
}

/// Reads the labels that mean the same on a Pod and on a Namespace.
fn asked_for(labels: &Labels) -> Option<Dataplane> {
    if labels.get(REVISION).is_some() && labels.get(INJECT) != Some("false") {
        return Some(Dataplane::Sidecar);
    }
    (labels.get(DATAPLANE_MODE) == Some("ambient")).then_some(Dataplane::Ambient)
}
