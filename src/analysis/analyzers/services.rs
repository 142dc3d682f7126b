//! Resolves a host to the Services and `ServiceEntries` that declare it, for the analyzers that need to.

use super::full_name;
use crate::{
    analysis::{
        host::{self, CLUSTER_SUFFIX, Exports},
        key::{Key, Table},
        object::{Object, Spec},
        view::View,
    },
    finding::quote,
};

/// What `name` means to an object in `home` with these exports. The error says what to fix.
pub(super) fn resolve<'a>(
    view: &View<'a>,
    name: &str,
    home: &str,
    exports: &Exports,
) -> Result<Vec<&'a Object>, String> {
    if name.is_empty() {
        return Err("no host is given; name a Service, or a host of a ServiceEntry".to_owned());
    }
    let (qualified, audience) = (host::qualify(name, home), exports.audience(home));
    let exact = view.objects(Key::host(Table::Services, &qualified));
    let visible: Vec<_> =
        exact.filter(|service| declares(service, &qualified) && is_visible(service, &audience)).collect();
    if !visible.is_empty() {
        return Ok(visible);
    }
    let mut hidden = None;
    for service in view.covering(Table::Services, &qualified).filter(|service| declares(service, &qualified))
    {
        let is_wildcard_at_home = !declares_exactly(service, &qualified) && is_visible(service, &[home]);
        if is_wildcard_at_home || is_visible(service, &audience) {
            return Ok(vec![service]);
        }
        hidden = hidden.or(declares_exactly(service, &qualified).then_some(service));
    }
    Err(match hidden {
        Some(Object { id, .. }) => format!(
            "{} {} has the host {}, but is not exported to {}; widen its exportTo",
            id.kind,
            full_name(id),
            quote(name),
            super::listed(audience.iter().map(|namespace| quote(namespace))),
        ),
        None => {
            format!("no Service or ServiceEntry has the host {}; {}", quote(name), advice(view, name, home))
        }
    })
}

fn advice(view: &View, name: &str, home: &str) -> String {
    if !name.contains('.') {
        return format!(
            "a short name means a Service in namespace {}, so create it there or give its full name",
            quote(home)
        );
    }
    let completed = [name.strip_suffix(".svc").unwrap_or(name), CLUSTER_SUFFIX].concat();
    if view.objects(Key::Host(Table::Services, completed.clone())).next().is_some() {
        return format!("Istio does not complete a name that has a dot, so write {}", quote(&completed));
    }
    "correct the name, or declare it in a ServiceEntry".to_owned()
}

fn hosts(service: &Object) -> impl Iterator<Item = String> {
    let names = match &service.spec {
        Spec::ServiceEntry(entry) => entry.hosts.as_slice(),
        _ => std::slice::from_ref(&service.id.name),
    };
    names.iter().map(|name| host::qualify(name, &service.id.namespace))
}

fn declares(service: &Object, name: &str) -> bool {
    hosts(service).any(|pattern| host::covers(&pattern, name))
}

fn declares_exactly(service: &Object, name: &str) -> bool {
    hosts(service).any(|declared| declared == name)
}

fn is_visible(service: &Object, namespaces: &[&str]) -> bool {
    match &service.spec {
        Spec::Service(spec) => spec.export_to.reaches(&service.id.namespace, namespaces),
        Spec::ServiceEntry(spec) => spec.export_to.reaches(&service.id.namespace, namespaces),
        _ => false,
    }
}

pub(super) fn ports(service: &Object) -> Vec<u32> {
    match &service.spec {
        Spec::Service(spec) => spec.ports.iter().map(|port| port.port).collect(),
        Spec::ServiceEntry(spec) => spec.ports.iter().map(|port| port.number).collect(),
        _ => Vec::new(),
    }
}
