//! A route's destination must be a host that the route's proxies can see, on a port that it has.

use super::{Code, Found, NOT_FOUND, called_ports, clients, listed, services};
use crate::{
    model::finding::{Level, quote},
    validation::analysis::{
        istio::{Destination, Routed, VirtualService},
        object::{Object, Spec},
        view::View,
    },
};

const PORT_REQUIRED: Code = Code("IST0112", Level::Error);

pub(super) fn analyze(object: &Object, view: &View) -> Vec<Found> {
    let Spec::VirtualService(routes) = &object.spec else { return Vec::new() };
    let home = &object.id.namespace;
    let judge = |target: Routed<'_>| {
        let clients = || clients::of(view, routes, home, target.rule);
        match services::of_destination(view, &target.destination.host, home, clients) {
            Ok(services) => judge_port(view, routes, home, &target, &services),
            Err(cause) => Some(NOT_FOUND.at(format!("{}.host", target.path), cause)),
        }
    };
    routes.destinations().into_iter().filter_map(judge).collect()
}

fn judge_port(
    view: &View,
    routes: &VirtualService,
    home: &str,
    target: &Routed,
    services: &[&Object],
) -> Option<Found> {
    let (path, Destination { host, port, .. }) = (&target.path, target.destination);
    let offered: Vec<_> = services.iter().map(|service| services::ports(service)).collect();
    let all = offered.concat();
    if let Some(port) = port {
        let choice =
            if all.is_empty() { "declare it there".to_owned() } else { format!("it has {}", listed(&all)) };
        let cause = format!("{} has no port {}; {choice}", quote(host), port.number);
        return (!all.contains(&port.number)).then(|| NOT_FOUND.at(format!("{path}.port"), cause));
    }
    if all.is_empty() {
        return None;
    }
    let has_one_port = offered.iter().any(|ports| ports.len() == 1);
    let advice = format!("set port.number to {}{}", if all.len() > 1 { "one of " } else { "" }, listed(&all));
    // The ports that a delegate is called on are those of the VirtualService that uses it.
    if routes.hosts.is_empty() {
        let cause = format!(
            "{} has several ports, so a request keeps the port that it was sent to; {advice}",
            quote(host)
        );
        return (!has_one_port).then(|| PORT_REQUIRED.as_warning().at(path, cause));
    }
    let called = called_ports::of(view, routes, home, target, has_one_port);
    let lacking: Vec<_> = called.iter().filter(|port| !all.contains(port)).collect();
    // Sidecars may never make the calls that would fail: to a port for metrics, or to a host that is meant for a gateway.
    let is_registered =
        routes.hosts.iter().any(|name| !services::covered_by(view, &view.qualify(name, home)).is_empty());
    let may_be_unused = has_one_port && (lacking.len() < called.len() || !is_registered);
    let code = if may_be_unused { PORT_REQUIRED.as_warning() } else { PORT_REQUIRED };
    (!lacking.is_empty()).then(|| {
        let cause = format!(
            "traffic to port {} keeps that port, which {} lacks; {advice}",
            listed(lacking),
            quote(host)
        );
        code.at(path, cause)
    })
}
