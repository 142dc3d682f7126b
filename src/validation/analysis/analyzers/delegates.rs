//! A rule's delegate must exist, have no hosts, and be visible. istiod drops the rule otherwise.

use super::{Found, NOT_FOUND, full_name};
use crate::{
    model::finding::quote,
    validation::analysis::{
        istio::Delegate,
        object::{Id, Object, Spec},
        view::View,
    },
};

pub(super) fn analyze(object: &Object, view: &View) -> Vec<Found> {
    let Spec::VirtualService(routes) = &object.spec else { return Vec::new() };
    let faults = routes.http.iter().enumerate().filter_map(|(index, rule)| {
        let cause = fault(view, rule.delegate.as_ref()?, &object.id.namespace)?;
        Some(NOT_FOUND.at(format!("spec.http[{index}].delegate"), cause))
    });
    faults.collect()
}

fn fault(view: &View, delegate: &Delegate, home: &str) -> Option<String> {
    let namespace = if delegate.namespace.is_empty() { home } else { &delegate.namespace };
    let problem = match view.named("VirtualService", namespace, &delegate.name).map(|target| &target.spec) {
        None => "does not exist; create it, or correct the name".to_owned(),
        Some(Spec::VirtualService(target)) if !target.hosts.is_empty() => {
            "has hosts, so it is not a delegate; remove them".to_owned()
        }
        Some(Spec::VirtualService(target)) if !target.export_to.reaches(namespace, &[home]) => {
            format!("is not exported to {}; widen its exportTo", quote(home))
        }
        Some(_) => return None,
    };
    Some(format!(
        "VirtualService {} {problem}",
        full_name(&Id::new("VirtualService", namespace, &delegate.name))
    ))
}
