//! Two Gateways must not claim the same host, port and address on the same Pods.

use super::{Code, Found, full_name, listed};
use crate::{
    model::finding::{Level, quote},
    validation::analysis::{
        istio::{Gateway, Server},
        key::Key,
        labels::Labels,
        object::{Object, Spec},
        view::View,
        workloads::Selector,
    },
};

const CONFLICT: Code = Code("IST0145", Level::Error);

pub(super) fn analyze(object: &Object, view: &View) -> Vec<Found> {
    let Spec::Gateway(gateway) = &object.spec else { return Vec::new() };
    let mut found = Vec::new();
    for (index, server) in gateway.servers.iter().enumerate() {
        let Some(port) = &server.port else { continue };
        let (mut hosts, mut rivals, mut rests_on_pods) = (Vec::new(), Vec::new(), true);
        for host in &server.hosts {
            for other in view.objects(Key::Server(port.number, host.clone())) {
                let Spec::Gateway(theirs) = &other.spec else { continue };
                if other.id != object.id
                    && claims(theirs, server, host)
                    && share_pods(view, &gateway.selector, &theirs.selector)
                {
                    hosts.push(quote(host));
                    rivals.push(full_name(&other.id));
                    rests_on_pods &= gateway.selector != theirs.selector;
                }
            }
        }
        if !rivals.is_empty() {
            let cause = format!(
                "{} on port {} is also served on the same Pods by {}; keep it in one Gateway",
                listed(hosts),
                port.number,
                listed(rivals),
            );
            found.push(Found { rests_on_pods, ..CONFLICT.at(format!("spec.servers[{index}]"), cause) });
        }
    }
    found
}

fn claims(gateway: &Gateway, like: &Server, host: &String) -> bool {
    let number = |server: &Server| server.port.as_ref().map(|port| port.number);
    gateway.servers.iter().any(|server| {
        number(server) == number(like) && server.bind == like.bind && server.hosts.contains(host)
    })
}

/// As in Istio, selectors are compared only if one includes the other.
fn share_pods(view: &View, a: &Labels, b: &Labels) -> bool {
    let narrows = |wide: &Labels, narrow: &Labels| {
        wide.selects(narrow) && view.has_workload(Selector::anywhere(narrow))
    };
    a == b || narrows(a, b) || narrows(b, a)
}
