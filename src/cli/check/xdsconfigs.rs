//! Judges the `XdsConfigs` among the files.

use std::collections::{HashMap, HashSet};

use serde_json::Value as Json;

use super::review::{Placed, Report, Setting};
use crate::{analysis::Id, envoy::Schema, finding::Finding, resource::Key, xdsconfig};

pub(super) fn review(
    schema: &Schema,
    configs: &[Placed],
    live: &[Json],
    setting: Setting,
    report: &mut Report,
) {
    report.xdsconfigs = configs.len();
    let compile = |id, object: &Json| (id, xdsconfig::compile(schema, &object["spec"]));
    let compiled: Vec<_> =
        configs.iter().map(|placed| compile(placed.id(setting.namespace), &placed.document.value)).collect();
    let kept: Vec<_> = (live.iter().map(|object| (identify(object), object)))
        .filter(|(id, _)| compiled.iter().all(|(other, _)| other != id))
        .map(|(id, object)| compile(id, object))
        .collect();

    let mut suppliers: HashMap<&Key, HashSet<&str>> = HashMap::new();
    for (id, config) in compiled.iter().chain(&kept) {
        for resource in &config.resources {
            suppliers.entry(&resource.key).or_default().insert(&id.namespace);
        }
    }
    let mut first_definitions = HashMap::new();
    for (placed, (id, config)) in configs.iter().zip(&compiled) {
        let mut findings = config.findings.clone();
        let first = *first_definitions.entry(id).or_insert(placed);
        if !std::ptr::eq(first, placed) {
            let cause = format!("this object is already defined at {}:{}", first.file, first.document.line);
            findings.push(Finding::error("DuplicateObject", "metadata.name", cause));
        }
        // An invalid object may lack a resource only because of its errors.
        if config.is_valid() {
            findings.extend(xdsconfig::missing_references(&config.resources, |key| {
                suppliers
                    .get(key)
                    .is_some_and(|all| all.contains(&*id.namespace) || all.contains(setting.root_namespace))
            }));
        }
        report.entries.extend(findings.iter().map(|finding| placed.entry(id, finding)));
    }
}

fn identify(object: &Json) -> Id {
    let field = |key: &str| object["metadata"][key].as_str().unwrap_or_default();
    Id::new("XdsConfig", field("namespace"), field("name"))
}
