//! Works out which proxies follow a rule of a `VirtualService`. What a route can reach depends on their namespace.

use std::collections::BTreeSet;

use super::gateway_bindings;
use crate::{
    model::finding::quote,
    validation::analysis::{
        istio::{Gateway, MESH, Match, Rule, VirtualService},
        object::{Object, Spec},
        view::View,
        workloads::Selector,
    },
};

/// Some proxies that follow a rule.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Clients<'a> {
    In(&'a str),
    /// Their namespace is unknown. It may be one of these, or any that an `exportTo` names.
    Unknown(Vec<&'a str>),
}

impl<'a> Clients<'a> {
    /// The namespaces that they may be in, given those that the objects in question are exported to.
    pub(super) fn namespaces(&self, exported_to: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
        match self {
            Self::In(namespace) => vec![namespace],
            Self::Unknown(likely) => likely.iter().copied().chain(exported_to).collect(),
        }
    }

    /// Names the place for a finding.
    pub(super) fn describe(&self) -> String {
        match self {
            Self::In(namespace) => quote(namespace),
            Self::Unknown(_) => "the namespace of the proxies that use this route".to_owned(),
        }
    }
}

/// The sidecars or one Gateway, and those matches of a rule that apply there. No match means all traffic.
pub(super) struct Binding<'a> {
    /// `None` for the sidecars.
    pub(super) gateway: Option<(&'a str, &'a Gateway)>,
    pub(super) matches: Vec<&'a Match>,
}

/// Where a rule applies. A Gateway that does not exist is left out, since it has a finding of its own.
pub(super) fn bindings<'a>(
    view: &View<'a>,
    routes: &'a VirtualService,
    home: &str,
    rule: &'a Rule,
) -> Vec<Binding<'a>> {
    let find = |name: &str| gateway_bindings::find(view, name, home);
    let names = routes.gateways.iter().map(String::as_str).chain(routes.gateways.is_empty().then_some(MESH));
    let bind = |name: &str| {
        let object = if name == MESH { None } else { Some(find(name)?) };
        let is_named = |other: &String| match object {
            Some(object) => find(other).is_some_and(|other| other.id == object.id),
            None => other == MESH,
        };
        let applies =
            |conditions: &&Match| conditions.gateways.is_empty() || conditions.gateways.iter().any(is_named);
        let matches: Vec<_> = rule.matches.iter().filter(applies).collect();
        let gateway = match object {
            Some(Object { id, spec: Spec::Gateway(gateway), .. }) => Some((&*id.namespace, &**gateway)),
            Some(_) => return None,
            None => None,
        };
        (rule.matches.is_empty() || !matches.is_empty()).then_some(Binding { gateway, matches })
    };
    names.filter_map(bind).collect()
}

/// The proxies that follow a rule. A route that is exported everywhere is judged for the sidecars of its own namespace.
pub(super) fn of<'a>(
    view: &View<'a>,
    routes: &'a VirtualService,
    home: &'a str,
    rule: &'a Rule,
) -> BTreeSet<Clients<'a>> {
    // A delegate applies wherever the VirtualService that uses it does.
    if routes.hosts.is_empty() {
        let likely = [routes.export_to.audience(home), vec![home, view.istio_namespace()]].concat();
        return [Clients::Unknown(likely)].into();
    }
    let mut clients = Vec::new();
    for Binding { gateway, matches } in bindings(view, routes, home, rule) {
        let sources = matches.iter().map(|conditions| conditions.source_namespace.as_str());
        match gateway {
            Some((namespace, gateway)) => clients.extend(of_gateway(view, namespace, gateway)),
            None if !matches.is_empty() && sources.clone().all(|source| !source.is_empty()) => {
                clients.extend(sources.map(Clients::In));
            }
            None => clients.extend(routes.export_to.audience(home).into_iter().map(Clients::In)),
        }
    }
    let sees_route = |clients: &Clients<'_>| match clients {
        Clients::In(namespace) => routes.export_to.reaches(home, &[namespace]),
        Clients::Unknown(_) => true,
    };
    clients.into_iter().filter(sees_route).collect()
}

/// A Gateway's proxies are the Pods that it selects, in whichever namespace they run.
pub(super) fn of_gateway<'a>(
    view: &View<'a>,
    namespace: &'a str,
    gateway: &Gateway,
) -> BTreeSet<Clients<'a>> {
    let (selector, mut clients) = (Selector::anywhere(&gateway.selector), BTreeSet::new());
    if !gateway.selector.is_empty() {
        clients.extend(view.workloads(&selector).map(|pod| {
            if pod.is_assumed { Clients::Unknown(vec![&pod.namespace]) } else { Clients::In(&pod.namespace) }
        }));
    }
    if clients.is_empty() {
        clients.insert(Clients::Unknown(vec![namespace, view.istio_namespace()]));
    }
    clients
}
