//! An `AuthorizationPolicy` protects nothing unless it applies to a workload in the mesh.

use super::{Code, Found};
use crate::{
    model::finding::{Level, quote},
    validation::analysis::{
        kubernetes::Dataplane,
        object::{Object, Spec},
        view::View,
        workloads::Selector,
    },
};

const NO_WORKLOAD: Code = Code("IST0127", Level::Warning);

pub(super) fn analyze(Object { id, spec, .. }: &Object, view: &View) -> Vec<Found> {
    let Spec::Policy(policy) = spec else { return Vec::new() };
    let (path, labels) = policy.selector();
    let is_mesh_wide = id.namespace == view.istio_namespace();
    if policy.has_targets() || (is_mesh_wide && labels.is_empty()) {
        return Vec::new();
    }
    let selector =
        if is_mesh_wide { Selector::anywhere(labels) } else { Selector::within(&id.namespace, labels) };
    let mut workloads = view.workloads(&selector).peekable();
    let has_pods = workloads.peek().is_some();
    if workloads.any(|workload| view.dataplane_of(workload) != Dataplane::Outside) {
        return Vec::new();
    }
    let place =
        if is_mesh_wide { "any namespace".to_owned() } else { format!("namespace {}", quote(&id.namespace)) };
    let (path, labelled) =
        if labels.is_empty() { ("spec", String::new()) } else { (path, format!(" labelled {labels}")) };
    let cause = if has_pods {
        format!(
            "no Pod{labelled} in {place} is in the mesh, so this is not enforced; enable injection or ambient mode"
        )
    } else {
        format!(
            "there is no Pod{labelled} in {place}, so this protects nothing; check its namespace and selector"
        )
    };
    vec![NO_WORKLOAD.at(path, cause).resting_on_pods()]
}
