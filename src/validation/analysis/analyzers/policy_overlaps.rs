//! A workload gets one Sidecar and one Telemetry: the one that selects it, or its namespace's default.

use super::{Code, Found, NOT_FOUND, full_name, listed};
use crate::{
    model::finding::{Level, quote},
    validation::analysis::{
        key::Key,
        kubernetes::{Dataplane, Workload},
        object::{Id, Object, Spec},
        view::View,
        workloads::Selector,
    },
};

const SIDECARS_OVERLAP: Code = Code("IST0110", Level::Error);
const SEVERAL_DEFAULT_SIDECARS: Code = Code("IST0111", Level::Error);
const TELEMETRIES_OVERLAP: Code = Code("IST0159", Level::Error);
const SEVERAL_DEFAULT_TELEMETRIES: Code = Code("IST0160", Level::Error);

pub(super) fn analyze(Object { id, spec, .. }: &Object, view: &View) -> Vec<Found> {
    let Spec::Policy(policy) = spec else { return Vec::new() };
    let (path, labels) = policy.selector();
    if labels.is_empty() {
        return policy
            .is_namespace_default()
            .then(|| other_defaults(id, view))
            .flatten()
            .into_iter()
            .collect();
    }
    let selector = Selector::within(&id.namespace, labels);
    let workloads: Vec<_> = view.workloads(&selector).collect();
    if workloads.is_empty() {
        let cause = format!(
            "no Pod in namespace {} is labelled {labels}; deploy one, or correct the selector",
            quote(&id.namespace),
        );
        return vec![NOT_FOUND.at(path, cause).resting_on_pods()];
    }
    let rivals: Vec<_> = workloads.iter().flat_map(|workload| rivals(id, workload, view)).collect();
    if rivals.is_empty() {
        return Vec::new();
    }
    let code = if is_sidecar(id) { SIDECARS_OVERLAP } else { TELEMETRIES_OVERLAP };
    let cause = format!(
        "some of these Pods are also selected by {}, and only one {} applies; merge them, or narrow a selector",
        listed(rivals),
        id.kind,
    );
    vec![code.at(path, cause).resting_on_pods()]
}

fn is_sidecar(id: &Id) -> bool {
    id.kind == "Sidecar"
}

fn rivals(id: &Id, workload: &Workload, view: &View) -> Vec<String> {
    // An ambient workload has no sidecar to configure.
    if is_sidecar(id) && view.dataplane_of(workload) == Dataplane::Ambient {
        return Vec::new();
    }
    (workload.labels.iter().flat_map(|label| view.objects(Key::policy(id, Some(label)))))
        .filter(|other| other.id != *id)
        .filter(|other| matches!(&other.spec, Spec::Policy(policy) if policy.selector().1.selects(&workload.labels)))
        .map(|other| full_name(&other.id))
        .collect()
}

fn other_defaults(id: &Id, view: &View) -> Option<Found> {
    let others = view.objects(Key::policy(id, None)).filter(|other| other.id != *id);
    let others: Vec<_> = others.map(|other| full_name(&other.id)).collect();
    if others.is_empty() || (is_sidecar(id) && view.dataplane_in(&id.namespace) == Dataplane::Ambient) {
        return None;
    }
    let code = if is_sidecar(id) { SEVERAL_DEFAULT_SIDECARS } else { SEVERAL_DEFAULT_TELEMETRIES };
    let cause = format!(
        "a namespace may have one {} without a selector, and this one also has {}; merge them, or add a selector",
        id.kind,
        listed(others),
    );
    Some(code.at("spec", cause))
}
