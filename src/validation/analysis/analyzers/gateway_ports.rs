//! A Gateway must select some Pods, and a Service should lead to each port that it opens on them.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{Code, Found, NOT_FOUND, listed};
use crate::{
    model::finding::Level,
    validation::analysis::{
        key::Key,
        kubernetes::{ServicePort, Workload},
        object::{Object, Spec},
        view::View,
        workloads::Selector,
    },
};

const PORT_NOT_EXPOSED: Code = Code("IST0162", Level::Warning);

pub(super) fn analyze(object: &Object, view: &View) -> Vec<Found> {
    let Spec::Gateway(gateway) = &object.spec else { return Vec::new() };
    // With no selector it applies to whichever gateways there are.
    if gateway.selector.is_empty() {
        return Vec::new();
    }
    let selector = Selector::anywhere(&gateway.selector);
    let workloads: Vec<_> = view.workloads(&selector).collect();
    if workloads.is_empty() {
        let cause =
            format!("no Pod is labelled {}; deploy the gateway, or correct the selector", gateway.selector);
        return vec![NOT_FOUND.at("spec.selector", cause).resting_on_pods()];
    }
    let exposed: BTreeSet<u32> =
        workloads.iter().flat_map(|workload| exposed_ports(view, workload)).collect();
    let closed = gateway.servers.iter().enumerate().filter_map(|(index, server)| {
        let port = server.port.as_ref().map(|port| port.number).filter(|port| !exposed.contains(port))?;
        let choice =
            if exposed.is_empty() { String::new() } else { format!(", or use one of {}", listed(&exposed)) };
        let cause = format!(
            "no Service of the Pods labelled {} has port {port}; add it to one{choice}",
            gateway.selector
        );
        Some(PORT_NOT_EXPOSED.at(format!("spec.servers[{index}].port"), cause).resting_on_pods())
    });
    closed.collect()
}

/// A server may name a Service's port or its target, since istiod translates the one to the other.
fn exposed_ports(view: &View, workload: &Workload) -> Vec<u32> {
    let mut exposed = Vec::new();
    for object in view.objects(Key::ServicesIn(workload.namespace.clone())) {
        let Spec::Service(service) = &object.spec else { continue };
        if service.selector.is_empty() || !service.selector.selects(&workload.labels) {
            continue;
        }
        for port in
            service.ports.iter().filter(|port| port.protocol.as_ref().is_none_or(|name| name == "TCP"))
        {
            exposed.push(port.port);
            exposed.extend(target(port, workload));
        }
    }
    exposed
}

fn target(port: &ServicePort, workload: &Workload) -> Option<u32> {
    match port.target_port.as_ref()? {
        IntOrString::Int(number) => u32::try_from(*number).ok(),
        IntOrString::String(name) => {
            workload.ports.iter().find(|port| port.name == *name).map(|port| port.container_port)
        }
    }
}
