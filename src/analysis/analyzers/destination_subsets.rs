//! A route's subset must be defined by a `DestinationRule` that the route's users can see.

use super::{Found, NOT_FOUND, full_name, listed};
use crate::{
    analysis::{
        host,
        istio::{Destination, MESH, VirtualService},
        key::Table,
        object::{Object, Spec},
        view::View,
    },
    finding::quote,
};

pub(super) fn analyze(object: &Object, view: &View) -> Vec<Found> {
    let Spec::VirtualService(routes) = &object.spec else { return Vec::new() };
    let home = &object.id.namespace;
    let users = users(routes, home, view.istio_namespace());
    let with_subset = routes.destinations().into_iter().filter(|(_, to)| !to.subset.is_empty());
    with_subset
        .filter_map(|(path, to)| Some(NOT_FOUND.at(format!("{path}.subset"), fault(view, to, home, &users)?)))
        .collect()
}

/// The namespaces whose proxies may follow the routes. A gateway's Pods are taken to run beside its
/// Gateway or in the root namespace.
fn users<'a>(routes: &'a VirtualService, home: &'a str, istio_namespace: &'a str) -> Vec<&'a str> {
    let mut users = routes.export_to.audience(home);
    users.push(home);
    for gateway in routes.gateways.iter().filter(|gateway| *gateway != MESH) {
        users.push(istio_namespace);
        users.extend(gateway.split_once('/').map(|(namespace, _)| namespace));
    }
    users
}

fn fault(view: &View, to: &Destination, home: &str, users: &[&str]) -> Option<String> {
    let name = host::qualify(&to.host, home);
    let (mut hidden, mut defined) = (None, Vec::new());
    for Object { id, spec, .. } in view.covering(Table::DestinationRules, &name) {
        let Spec::DestinationRule(rule) = spec else { continue };
        if !host::covers(&host::qualify(&rule.host, &id.namespace), &name) {
            continue;
        }
        let has_it = rule.subsets.iter().any(|subset| subset.name == to.subset);
        match (has_it, rule.export_to.reaches(&id.namespace, users)) {
            (true, true) => return None,
            (true, false) => hidden = hidden.or(Some(id)),
            (false, true) => defined.extend(rule.subsets.iter().map(|subset| quote(&subset.name))),
            (false, false) => {}
        }
    }
    let advice = match hidden {
        Some(id) => format!("{} does, but its exportTo leaves out {}", full_name(id), quote(home)),
        None if defined.is_empty() => "add one that does".to_owned(),
        None => format!("add it, or use one of {}", listed(defined)),
    };
    Some(format!(
        "no DestinationRule defines the subset {} of {}; {advice}",
        quote(&to.subset),
        quote(&to.host)
    ))
}
