//! Works out the ports on which a rule's traffic arrives. A destination with no port of its own keeps that port.

use std::collections::BTreeSet;

use super::{
    clients::{self, Binding},
    gateway_bindings, services,
};
use crate::validation::analysis::{
    istio::{Routed, Server, VirtualService},
    kubernetes::ServicePort,
    object::{Object, Spec},
    view::View,
};

/// Istio treats these as TCP whatever they are named: SMTP, DNS, `MySQL` and `MongoDB`.
const TCP_PORTS: [u32; 4] = [25, 53, 3306, 27017];

/// If the destination `has_one_port`, istiod mostly uses that port instead, and such traffic is left out.
pub(super) fn of<'a>(
    view: &View<'a>,
    routes: &'a VirtualService,
    home: &'a str,
    target: &Routed<'a>,
    has_one_port: bool,
) -> BTreeSet<u32> {
    let mut called = BTreeSet::new();
    for Binding { gateway, matches } in clients::bindings(view, routes, home, target.rule) {
        let ports = match gateway {
            // A sidecar's HTTP routes keep the called port even then.
            _ if has_one_port && (gateway.is_some() || target.protocol != "http") => continue,
            Some((namespace, gateway)) => (gateway.servers.iter())
                .filter(|server| rules_of_server(server) == Some(target.protocol))
                .filter(|server| gateway_bindings::admits(server, namespace, &routes.hosts, home))
                .filter_map(|server| Some(server.port.as_ref()?.number))
                .collect(),
            None => on_sidecars(view, routes, home, target.protocol),
        };
        let is_matched =
            |port: &u32| matches.is_empty() || matches.iter().any(|only| [0, *port].contains(&only.port));
        called.extend(ports.into_iter().filter(is_matched));
    }
    called
}

fn on_sidecars(view: &View, routes: &VirtualService, home: &str, rules: &str) -> Vec<u32> {
    let (mut ports, mut is_registered) = (Vec::new(), false);
    for name in &routes.hosts {
        for service in services::covered_by(view, &view.qualify(name, home)) {
            is_registered = true;
            let taken = protocols(service).into_iter().filter(|(_, protocol)| takes(protocol, rules));
            ports.extend(taken.map(|(port, _)| port));
        }
    }
    // Sidecars route HTTP for a host that no service has, but only on port 80.
    if !is_registered && rules == "http" { vec![80] } else { ports }
}

/// Whether a service's port of this protocol follows `http`, `tls` or `tcp` rules.
fn takes(protocol: &str, rules: &str) -> bool {
    match protocol {
        "http" | "http2" | "h2c" | "grpc" | "grpc-web" | "http_proxy" => rules == "http",
        "https" | "tls" => rules != "http",
        "tcp" | "mongo" | "mysql" | "redis" => rules == "tcp",
        "udp" => false,
        // The sidecar detects whether each connection is HTTP.
        _ => rules != "tls",
    }
}

fn protocols(service: &Object) -> Vec<(u32, String)> {
    let declared = |port: &ServicePort| {
        let protocol = match (port.protocol.as_deref(), &port.app_protocol) {
            (Some("UDP"), _) => "udp",
            (_, Some(protocol)) => protocol.trim_start_matches("kubernetes.io/"),
            _ => port.name.split('-').next().unwrap_or_default(),
        };
        let is_undeclared = takes(protocol, "http") && takes(protocol, "tcp");
        (
            port.port,
            if is_undeclared && TCP_PORTS.contains(&port.port) { "tcp" } else { protocol }.to_lowercase(),
        )
    };
    match &service.spec {
        Spec::Service(spec) => spec.ports.iter().map(declared).collect(),
        Spec::ServiceEntry(spec) => {
            spec.ports.iter().map(|port| (port.number, port.protocol.to_lowercase())).collect()
        }
        _ => Vec::new(),
    }
}

/// Which rules a Gateway's server follows. One that only redirects to HTTPS follows none.
fn rules_of_server(server: &Server) -> Option<&'static str> {
    let protocol = server.port.as_ref()?.protocol.to_lowercase();
    let is_passed_through = ["", "PASSTHROUGH", "AUTO_PASSTHROUGH"].contains(&&*server.tls.mode);
    match &*protocol {
        "https" | "tls" if is_passed_through => Some("tls"),
        "https" => Some("http"),
        _ if takes(&protocol, "tcp") => Some("tcp"),
        _ => (!server.tls.https_redirect).then_some("http"),
    }
}
