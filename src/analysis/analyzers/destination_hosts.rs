//! A route's destination must be a known host, on a port that it has.

use super::{Code, Found, NOT_FOUND, listed, services};
use crate::{
    analysis::{
        istio::Destination,
        object::{Object, Spec},
        view::View,
    },
    finding::{Level, quote},
};

const PORT_REQUIRED: Code = Code("IST0112", Level::Error);

pub(super) fn analyze(object: &Object, view: &View) -> Vec<Found> {
    let Spec::VirtualService(routes) = &object.spec else { return Vec::new() };
    let judge = |(path, destination): (String, &Destination)| match services::resolve(
        view,
        &destination.host,
        &object.id.namespace,
        &routes.export_to,
    ) {
        Ok(services) => judge_port(&path, destination, &services),
        Err(cause) => Some(NOT_FOUND.at(format!("{path}.host"), cause)),
    };
    routes.destinations().into_iter().filter_map(judge).collect()
}

fn judge_port(
    path: &str,
    Destination { host, port, .. }: &Destination,
    services: &[&Object],
) -> Option<Found> {
    let offered: Vec<_> = services.iter().map(|service| services::ports(service)).collect();
    let all = offered.concat();
    match port {
        None if offered.iter().all(|ports| ports.len() > 1) => {
            let cause =
                format!("{} has several ports; set port.number to one of {}", quote(host), listed(all));
            Some(PORT_REQUIRED.at(path, cause))
        }
        Some(port) if !all.contains(&port.number) => {
            let choice = if all.is_empty() {
                "declare it there".to_owned()
            } else {
                format!("it has {}", listed(all))
            };
            Some(
                NOT_FOUND.at(
                    format!("{path}.port"),
                    format!("{} has no port {}; {choice}", quote(host), port.number),
                ),
            )
        }
        _ => None,
    }
}
