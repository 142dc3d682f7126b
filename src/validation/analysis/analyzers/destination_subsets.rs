//! A route's subset must be defined by the `DestinationRule` that istiod picks for the route's proxies.

use super::{
    Found, NOT_FOUND,
    clients::{self, Clients},
    full_name, listed, services,
};
use crate::{
    model::finding::quote,
    validation::analysis::{
        host,
        istio::{Destination, DestinationRule},
        key::Table,
        object::{Id, Object, Spec},
        view::View,
    },
};

/// A `DestinationRule` whose host covers the destination.
struct Candidate<'a> {
    id: &'a Id,
    rule: &'a DestinationRule,
    /// A longer wildcard is more specific, and a plain host is the most specific.
    specificity: usize,
}

impl Candidate<'_> {
    fn defines(&self, subset: &str) -> bool {
        self.rule.subsets.iter().any(|defined| defined.name == subset)
    }

    fn is_private(&self) -> bool {
        !self.rule.export_to.is_global() && self.rule.export_to.others(&self.id.namespace).next().is_none()
    }

    fn is_exported_to(&self, namespace: &str) -> bool {
        self.rule.export_to.reaches(&self.id.namespace, &[namespace])
    }
}

pub(super) fn analyze(object: &Object, view: &View) -> Vec<Found> {
    let Spec::VirtualService(routes) = &object.spec else { return Vec::new() };
    let home = &object.id.namespace;
    let with_subset =
        routes.destinations().into_iter().filter(|routed| !routed.destination.subset.is_empty());
    with_subset
        .filter_map(|routed| {
            // Otherwise each rollout of a gateway would run this again for all of its routes.
            if is_defined_for_all(view, routed.destination, home) {
                return None;
            }
            let clients = clients::of(view, routes, home, routed.rule);
            let cause = clients.iter().find_map(|clients| fault(view, routed.destination, home, clients))?;
            Some(NOT_FOUND.at(format!("{}.subset", routed.path), cause))
        })
        .collect()
}

/// The usual case, in which the proxies' namespace makes no difference: every rule for the host is in the service's
/// own namespace and exported everywhere, and istiod's choice among them defines the subset.
fn is_defined_for_all(view: &View, to: &Destination, home: &str) -> bool {
    let name = view.qualify(&to.host, home);
    let all = candidates(view, &name);
    let Some(owner) = all.first().map(|it| &it.id.namespace) else { return false };
    let is_usual = |it: &Candidate| {
        it.id.namespace == *owner && it.rule.export_to.is_global() && it.rule.workload_selector.is_none()
    };
    all.iter().all(is_usual)
        && services::named(view, &name).all(|service| service.id.namespace == *owner)
        && chosen(&all, owner, owner, view.istio_namespace()).iter().any(|it| it.defines(&to.subset))
}

fn candidates<'a>(view: &View<'a>, name: &str) -> Vec<Candidate<'a>> {
    let candidate = |Object { id, spec, .. }: &'a Object| {
        let Spec::DestinationRule(rule) = spec else { return None };
        let pattern = view.qualify(&rule.host, &id.namespace);
        let specificity = if host::is_wildcard(&pattern) { pattern.len() } else { usize::MAX };
        host::covers(&pattern, name).then_some(Candidate { id, rule, specificity })
    };
    view.covering(Table::DestinationRules, name).filter_map(candidate).collect()
}

/// The rules that istiod merges for a proxy in `client`. It looks in that namespace, then in the service's, then in
/// the root namespace. In the first that has a rule for the host, it takes those with the most specific host.
fn chosen<'c>(all: &'c [Candidate<'c>], client: &str, service: &str, root: &str) -> Vec<&'c Candidate<'c>> {
    let most_specific = |namespace: &str, counts: &dyn Fn(&Candidate) -> bool| {
        let found = all
            .iter()
            .filter(|it| it.id.namespace == namespace && it.rule.workload_selector.is_none() && counts(it));
        let best = found.clone().map(|it| it.specificity).max();
        found.filter(|it| Some(it.specificity) == best && it.is_exported_to(client)).collect::<Vec<_>>()
    };
    let own = most_specific(client, &|it| it.is_exported_to(client) && (client != root || it.is_private()));
    let exported = [service, root].map(|namespace| most_specific(namespace, &|it| !it.is_private()));
    let mut chosen = [own].into_iter().chain(exported).find(|rules| !rules.is_empty()).unwrap_or_default();
    // These apply to only some of the namespace's Pods, which may be the ones that use the route.
    chosen.extend(all.iter().filter(|it| it.id.namespace == client && it.rule.workload_selector.is_some()));
    chosen
}

fn fault(view: &View, to: &Destination, home: &str, clients: &Clients) -> Option<String> {
    let (name, root) = (view.qualify(&to.host, home), view.istio_namespace());
    let all = candidates(view, &name);
    let rule_namespaces = || all.iter().map(|it| it.id.namespace.as_str());
    let mut owners: Vec<_> = services::named(view, &name).map(|service| &*service.id.namespace).collect();
    // An unknown host has a finding of its own.
    if owners.is_empty() {
        owners.extend(rule_namespaces());
    }
    let exported_to = all.iter().flat_map(|it| it.rule.export_to.others(&it.id.namespace));
    let namespaces =
        clients.namespaces(exported_to.chain(rule_namespaces().filter(|it| !owners.contains(it))));
    let pairs = namespaces.iter().flat_map(|client| owners.iter().map(move |owner| (client, owner)));
    let used: Vec<_> = pairs.flat_map(|(client, owner)| chosen(&all, client, owner, root)).collect();
    if used.iter().any(|it| it.defines(&to.subset)) {
        return None;
    }
    let advice = match (all.iter().find(|it| it.defines(&to.subset)), used.first()) {
        (Some(unused), _) if !namespaces.iter().any(|client| unused.is_exported_to(client)) => {
            format!("{} does, but its exportTo leaves out {}", full_name(unused.id), clients.describe())
        }
        (Some(unused), Some(used)) => format!(
            "{} does, but {} takes its place for proxies in {}",
            full_name(unused.id),
            full_name(used.id),
            clients.describe()
        ),
        (Some(unused), None) => format!(
            "{} does, but istiod looks only in the namespaces of the client and the service, and in {}",
            full_name(unused.id),
            quote(root)
        ),
        (None, _) if used.iter().all(|it| it.rule.subsets.is_empty()) => "add one that does".to_owned(),
        (None, _) => {
            let defined = used.iter().flat_map(|it| &it.rule.subsets).map(|subset| quote(&subset.name));
            format!("add it, or use one of {}", listed(defined))
        }
    };
    Some(format!(
        "no DestinationRule defines the subset {} of {}; {advice}",
        quote(&to.subset),
        quote(&to.host)
    ))
}
