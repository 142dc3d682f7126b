//! Judges the Istio objects among the files, alone or laid over a cluster's.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Value as Json, json};

use super::review::{Entry, Placed, Report, Setting};
use crate::{
    analysis::{Analysis, Id, Object, Unreadable},
    finding::{Finding, nearest, quote},
    istio::KINDS,
};

const CLUSTER: &str = "<cluster>";

pub(super) fn review(documents: &[Placed], live: Option<Vec<Object>>, setting: Setting, report: &mut Report) {
    let mut analysis = Analysis::new(setting.istio_namespace);
    let is_offline = live.is_none();
    for object in live.unwrap_or_else(|| default_gateway(setting.istio_namespace)) {
        analysis.apply(object);
    }
    let before: HashMap<Id, Vec<Finding>> =
        analysis.examine().changed.into_iter().map(|id| (id.clone(), analysis.findings(&id))).collect();

    let mut places = BTreeMap::new();
    let mut namespaces = BTreeSet::from([setting.namespace, setting.istio_namespace]);
    for placed in documents {
        namespaces.extend(placed.document.namespace.as_deref());
        let Some(object) = read(placed, setting.namespace, report) else { continue };
        if object.is_istio()
            && let Some(earlier) = places.insert(object.id.clone(), placed)
        {
            // Folders often hold alternatives, of which kubectl too would leave the last.
            let cause = format!(
                "defined again at {}:{}, and only the last is checked",
                placed.file, placed.document.line
            );
            report.entries.push(
                earlier.entry(&object.id, &Finding::warning("DuplicateObject", "metadata.name", cause)),
            );
        }
        analysis.apply(object);
    }
    if is_offline {
        for namespace in namespaces.into_iter().filter_map(implied_namespace) {
            if !analysis.contains(&namespace.id) {
                analysis.apply(namespace);
            }
        }
    }

    report.istio_objects = places.len();
    for id in analysis.examine().changed {
        for finding in analysis.findings(&id) {
            let is_known = |old: &Finding| (old.code, &old.path) == (finding.code, &finding.path);
            if let Some(placed) = places.get(&id) {
                report.entries.push(placed.entry(&id, &finding));
            } else if !before.get(&id).is_some_and(|old| old.iter().any(is_known)) {
                report.entries.push(Entry::new(&id, &finding, CLUSTER, 0));
            }
        }
    }
}

fn read(placed: &Placed, namespace: &str, report: &mut Report) -> Option<Object> {
    let known = || KINDS.iter().map(|kind| kind.name);
    let finding = match Object::read(&placed.document.value, namespace) {
        Ok(Some(object)) if object.is_istio() && known().all(|kind| kind != object.id.kind) => {
            report.skipped += 1;
            let hint = nearest(&object.id.kind, known()).map(|kind| format!("; did you mean {kind}?"));
            let cause = format!("{} is not a known Istio kind, and is skipped", quote(&object.id.kind));
            Finding::warning("UnknownKind", "kind", cause + &hint.unwrap_or_default())
        }
        Ok(Some(object)) if object.id.name.is_empty() => {
            Finding::error("InvalidObject", "metadata.name", "must be a name")
        }
        Ok(Some(object)) => return Some(object),
        Ok(None) => {
            report.skipped += 1;
            return None;
        }
        Err(Unreadable { path, cause }) => Finding::warning(
            "UnreadableObject",
            path,
            format!("{cause}; the object is left out of the analysis"),
        ),
    };
    report.entries.push(placed.entry(&placed.id(namespace), &finding));
    None
}

/// Manifests seldom hold their Namespaces. One that they use is taken to exist, and to be in the mesh.
fn implied_namespace(name: &str) -> Option<Object> {
    let metadata = json!({"name": name, "labels": {"istio-injection": "enabled"}});
    stand_in(&json!({"kind": "Namespace", "metadata": metadata}), "")
}

/// The ingress gateway that `istioctl analyze` assumes when it has no cluster to look at.
fn default_gateway(istio_namespace: &str) -> Vec<Object> {
    let labels = json!({"istio": "ingressgateway"});
    let metadata = json!({"name": "istio-ingressgateway", "labels": labels});
    let ports = [80, 443, 15443, 31400].map(|port| json!({"port": port}));
    let pod = json!({"kind": "Pod", "metadata": metadata, "spec": {"containers": [{"name": "istio-proxy"}]}});
    let service =
        json!({"kind": "Service", "metadata": metadata, "spec": {"selector": labels, "ports": ports}});
    [pod, service].iter().filter_map(|json| stand_in(json, istio_namespace)).collect()
}

fn stand_in(json: &Json, namespace: &str) -> Option<Object> {
    Object::read(json, namespace).expect("a stand-in is well formed")
}
