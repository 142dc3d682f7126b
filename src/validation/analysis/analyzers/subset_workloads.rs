//! A `DestinationRule`'s host must be known, and each of its subsets must have a workload.

use super::{Code, Found, services};
use crate::{
    model::finding::{Level, quote},
    validation::analysis::{
        key::Key,
        labels,
        labels::Labels,
        object::{Object, Spec},
        view::View,
        workloads::Selector,
    },
};

const EMPTY_SUBSET: Code = Code("IST0173", Level::Error);
const UNKNOWN_HOST: Code = Code("IST0174", Level::Warning);

/// istiod adds these to a Pod's own labels, from its Node.
const NODE_LABELS: [&str; 4] = [
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
    "topology.istio.io/subzone",
    "kubernetes.io/hostname",
];
/// istiod adds these from its own settings.
const CLUSTER_LABELS: [&str; 2] = ["topology.istio.io/cluster", "topology.istio.io/network"];

pub(super) fn analyze(object: &Object, view: &View) -> Vec<Found> {
    let Spec::DestinationRule(rule) = &object.spec else { return Vec::new() };
    let mut services = match services::of_rule(view, &rule.host, &object.id.namespace, &rule.export_to) {
        Ok(services) => services,
        Err(cause) => return vec![UNKNOWN_HOST.at("spec.host", cause)],
    };
    // A wildcard may cover thousands of Services, and `has_endpoint` treats them all alike.
    services.dedup_by(|a, b| a.id.kind == "Service" && b.id.kind == "Service");
    let empty = (rule.subsets.iter().enumerate())
        .filter(|(_, subset)| !services.iter().any(|service| has_endpoint(view, service, &subset.labels)));
    empty
        .map(|(index, subset)| {
            let labelled = if subset.labels.is_empty() { String::new() } else { format!(" labelled {}", subset.labels) };
            let cause = format!(
                "subset {} has no Pod{labelled}, so requests to it get 503; deploy one, or correct the labels",
                quote(&subset.name),
            );
            EMPTY_SUBSET.at(format!("spec.subsets[{index}]"), cause).resting_on_pods()
        })
        .collect()
}

/// As in Istio, a Pod of any Service or namespace will do.
fn has_endpoint(view: &View, service: &Object, subset: &Labels) -> bool {
    let wanted = match &service.spec {
        Spec::ServiceEntry(entry)
            if entry.endpoints.iter().any(|endpoint| subset.selects(&endpoint.labels)) =>
        {
            return true;
        }
        Spec::ServiceEntry(entry) => entry.workload_selector.labels.overlaid(subset),
        _ => subset.clone(),
    };
    // istiod never adds a label with no value.
    let is_among = |keys: &[&str], label: &str| matches!(labels::split(label), (key, value) if keys.contains(&key) && !value.is_empty());
    let on_node: Labels = wanted.iter().filter(|label| is_among(&NODE_LABELS, label)).collect();
    let on_pod =
        wanted.iter().filter(|label| !is_among(&NODE_LABELS, label) && !is_among(&CLUSTER_LABELS, label));
    (may_have_node(view, &on_node) && view.has_workload(Selector::anywhere(&on_pod.collect())))
        || view.has_workload(Selector::anywhere(&wanted))
}

/// Nodes are known only if the files hold some. Without any, every label is assumed to match.
fn may_have_node(view: &View, wanted: &Labels) -> bool {
    if wanted.is_empty() {
        return true;
    }
    let mut nodes = view.objects(Key::All("Node")).peekable();
    nodes.peek().is_none()
        || nodes.any(|node| matches!(&node.spec, Spec::Node(labels) if wanted.selects(labels)))
}
