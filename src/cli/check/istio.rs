//! Judges the Istio objects among the files, alone or laid over a cluster's.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value as Json;

use super::{
    DryRun,
    review::{Entry, Placed, Report, Setting},
    stand_ins,
};
use crate::{
    model::{
        finding::{Finding, nearest, quote},
        istio_kinds::KINDS,
    },
    validation::{
        analysis::{Analysis, Id, Object, Unreadable},
        istio,
    },
};

const CLUSTER: &str = "<cluster>";
/// Skipping a misspelt one of these in silence would make the findings that follow hard to understand.
const COMMON_KINDS: [&str; 6] = ["Service", "Namespace", "Pod", "Deployment", "StatefulSet", "DaemonSet"];

pub(super) fn review(
    documents: &[Placed],
    live: Option<Vec<Object>>,
    dry_runs: &HashMap<Id, DryRun>,
    setting: Setting,
    report: &mut Report,
) {
    let (mut objects, mut places) = (Vec::new(), BTreeMap::new());
    for (id, (placed, json)) in definitions(documents, setting.namespace, report) {
        let Ok(Some(object)) = Object::read(&json, setting.namespace) else { continue };
        if !object.is_istio() {
            objects.push(object);
            continue;
        }
        // The cluster's schema overrules ours, which may be older.
        let is_admitted = dry_runs.get(&id) == Some(&DryRun::Accepted);
        objects.push(object.with_faults(if is_admitted {
            istio::check_admitted(&json)
        } else {
            istio::check(&json)
        }));
        report.unchecked_types.extend(istio::unchecked_types(&json).into_iter().map(str::to_owned));
        places.insert(id, placed);
    }

    let mut analysis = Analysis::new(setting.istio_namespace, setting.cluster_domain);
    let is_offline = live.is_none();
    for object in live.unwrap_or_else(|| stand_ins::gateways(setting.istio_namespace, &objects)) {
        analysis.apply(object);
    }
    let before: HashMap<Id, Vec<Finding>> =
        analysis.examine().changed.into_iter().map(|id| (id.clone(), analysis.findings(&id))).collect();
    if is_offline {
        let used = documents.iter().filter_map(|placed| placed.document.namespace.as_deref());
        let names: BTreeSet<_> = used.chain([setting.namespace, setting.istio_namespace]).collect();
        // They go first, so that a Namespace in the files replaces its stand-in.
        objects.splice(..0, names.into_iter().filter_map(stand_ins::namespace));
    }
    for object in objects {
        analysis.apply(object);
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

/// Each object that analysis reads, with the place of its last definition.
fn definitions<'a>(
    documents: &[Placed<'a>],
    namespace: &str,
    report: &mut Report,
) -> BTreeMap<Id, (Placed<'a>, Json)> {
    let mut all: BTreeMap<Id, (Placed, Json)> = BTreeMap::new();
    for placed in documents {
        let Some(object) = read(placed, namespace, report) else { continue };
        let mut json = placed.document.value.clone();
        if let Some((earlier, old)) = all.remove(&object.id) {
            let is_repeated = old == json;
            let outcome = if object.is_istio() {
                // Folders often hold alternatives, of which kubectl too would leave the last.
                "only the last is checked"
            } else {
                json = patched(old, json);
                "that is merged into this as a patch"
            };
            if object.is_istio() || !is_repeated {
                let cause =
                    format!("defined again at {}:{}, and {outcome}", placed.file, placed.document.line);
                let finding = Finding::warning("DuplicateObject", "metadata.name", cause);
                report.entries.push(earlier.entry(&object.id, &finding));
            }
        }
        all.insert(object.id, (*placed, json));
    }
    all
}

/// Merges much as kustomize does: mappings by key, and lists by their items' names if each item has one.
fn patched(base: Json, patch: Json) -> Json {
    match (base, patch) {
        (Json::Object(mut fields), Json::Object(changes)) => {
            for (key, change) in changes {
                let old = fields.remove(&key).unwrap_or_default();
                fields.insert(key, patched(old, change));
            }
            fields.into()
        }
        (Json::Array(mut items), Json::Array(changes))
            if items.iter().chain(&changes).all(|item| item["name"].is_string()) =>
        {
            for change in changes {
                match items.iter_mut().find(|item| item["name"] == change["name"]) {
                    Some(item) => *item = patched(item.take(), change),
                    None => items.push(change),
                }
            }
            items.into()
        }
        (_, patch) => patch,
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
            let kind = &placed.document.kind;
            let letters = kind.trim_matches(|c: char| !c.is_alphabetic());
            let meant =
                COMMON_KINDS.iter().find(|known| *known != kind && known.eq_ignore_ascii_case(letters))?;
            Finding::warning(
                "UnknownKind",
                "kind",
                format!("{} is skipped; did you mean {meant}?", quote(kind)),
            )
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
