//! Finds the Services and `ServiceEntries` that a host refers to.

use std::collections::BTreeSet;

use super::{clients::Clients, full_name, listed};
use crate::{
    model::finding::quote,
    validation::analysis::{
        host::{self, Exports},
        key::{Key, Table},
        object::{Object, Spec},
        view::View,
    },
};

/// The services that a route in `home` sends to. istiod makes a cluster only for a host exactly as it is declared, so
/// a wildcard does not cover the names below it. The error says what to fix.
pub(super) fn of_destination<'a>(
    view: &View<'a>,
    name: &str,
    home: &str,
    clients: impl FnOnce() -> BTreeSet<Clients<'a>>,
) -> Result<Vec<&'a Object>, String> {
    let declared: Vec<_> = named(view, &view.qualify(name, home)).collect();
    let Some(first) = declared.first() else { return Err(unknown(view, name, home)) };
    // The clients are looked up only if needed, so that the result does not depend on a gateway's Pods.
    if declared.iter().all(|service| exports(service).is_global()) {
        return Ok(declared);
    }
    let mut visible = Vec::new();
    for clients in clients() {
        let exported_to = declared.iter().flat_map(|service| exports(service).others(&service.id.namespace));
        let namespaces = clients.namespaces(exported_to);
        let before = visible.len();
        visible.extend(declared.iter().filter(|service| is_visible(service, &namespaces)));
        if visible.len() == before {
            return Err(hidden(first, name, &clients.describe()));
        }
    }
    Ok(if visible.is_empty() { declared } else { visible })
}

/// The services that a `DestinationRule` in `home` applies to. The error says what to fix.
pub(super) fn of_rule<'a>(
    view: &View<'a>,
    name: &str,
    home: &str,
    export_to: &Exports,
) -> Result<Vec<&'a Object>, String> {
    let (covered, audience) = (covered_by(view, &view.qualify(name, home)), export_to.audience(home));
    // A rule that is exported everywhere applies wherever the service is visible.
    let applies = |service: &&Object| export_to.is_global() || is_visible(service, &audience);
    match (covered.first(), covered.iter().copied().filter(applies).collect::<Vec<_>>()) {
        (None, _) => Err(unknown(view, name, home)),
        (Some(first), visible) if visible.is_empty() => {
            Err(hidden(first, name, &listed(audience.iter().map(|namespace| quote(namespace)))))
        }
        (_, visible) => Ok(visible),
    }
}

/// The services that declare exactly this full name.
pub(super) fn named<'a>(view: &View<'a>, name: &str) -> impl Iterator<Item = &'a Object> {
    let filed = view.objects(Key::host(Table::Services, name));
    filed.filter(move |service| hosts(view, service).any(|declared| declared == name))
}

/// The services with a host that this full name or wildcard covers.
pub(super) fn covered_by<'a>(view: &View<'a>, pattern: &str) -> Vec<&'a Object> {
    let Some(domain) = host::parents(pattern).next().filter(|_| host::is_wildcard(pattern)) else {
        return named(view, pattern).collect();
    };
    let below = view.objects(Key::ServicesBelow(domain.to_owned()));
    below.filter(|service| hosts(view, service).any(|declared| host::covers(pattern, &declared))).collect()
}

fn hidden(Object { id, .. }: &Object, name: &str, place: &str) -> String {
    format!(
        "{} {} has the host {}, but is not exported to {place}; widen its exportTo",
        id.kind,
        full_name(id),
        quote(name)
    )
}

fn unknown(view: &View, name: &str, home: &str) -> String {
    if name.is_empty() {
        return "no host is given; name a Service, or a host of a ServiceEntry".to_owned();
    }
    format!("no Service or ServiceEntry has the host {}; {}", quote(name), advice(view, name, home))
}

fn advice(view: &View, name: &str, home: &str) -> String {
    if !name.contains('.') && !host::is_wildcard(name) {
        return format!(
            "a short name means a Service in namespace {}, so create it there or give its full name",
            quote(home)
        );
    }
    let (service, domain) = name.split_once(".svc").unwrap_or((name, ""));
    let completed = format!("{service}.svc.{}", view.cluster_domain());
    if named(view, &completed).next().is_some() {
        return match domain.strip_prefix('.') {
            Some(domain) => {
                format!("write {}, or pass --cluster-domain {}", quote(&completed), quote(domain))
            }
            None => format!("Istio does not complete a name that has a dot, so write {}", quote(&completed)),
        };
    }
    let mut wider = view.covering(Table::Services, name).flat_map(|service| hosts(view, service));
    match wider.find(|declared| host::covers(declared, name)) {
        Some(wildcard) => format!(
            "istiod makes one cluster for all of {}, so use that host or declare this one",
            quote(&wildcard)
        ),
        None => "correct the name, or declare it in a ServiceEntry".to_owned(),
    }
}

fn hosts(view: &View, service: &Object) -> impl Iterator<Item = String> {
    let names = match &service.spec {
        Spec::ServiceEntry(entry) => entry.hosts.as_slice(),
        _ => std::slice::from_ref(&service.id.name),
    };
    names.iter().map(|name| view.qualify(name, &service.id.namespace))
}

fn exports(service: &Object) -> &Exports {
    static EVERYWHERE: Exports = Exports(Vec::new());
    match &service.spec {
        Spec::Service(spec) => &spec.export_to,
        Spec::ServiceEntry(spec) => &spec.export_to,
        _ => &EVERYWHERE,
    }
}

fn is_visible(service: &Object, namespaces: &[&str]) -> bool {
    exports(service).reaches(&service.id.namespace, namespaces)
}

pub(super) fn ports(service: &Object) -> Vec<u32> {
    match &service.spec {
        Spec::Service(spec) => spec.ports.iter().map(|port| port.port).collect(),
        Spec::ServiceEntry(spec) => spec.ports.iter().map(|port| port.number).collect(),
        _ => Vec::new(),
    }
}
