//! Judges the `XdsConfigs` among the files.

use std::collections::{HashMap, HashSet};

use serde_json::Value as Json;

use super::{
    clashes::Clashes,
    referents,
    review::{Placed, Report, Setting},
};
use crate::{
    model::{finding::Finding, resource::Key},
    validation::{
        analysis::Id,
        envoy::{Bootstrap, Schema},
        xdsconfig,
    },
};

pub(super) fn review(
    schema: &Schema,
    configs: &[Placed],
    live: &[Json],
    known: &referents::Known,
    setting: Setting,
    bootstrap: Option<&Bootstrap>,
    report: &mut Report,
) {
    report.xdsconfigs = configs.len();
    let unknown = Bootstrap::default();
    let compile = |id, object: &Json| {
        (id, xdsconfig::compile_against(schema, &object["spec"], bootstrap.unwrap_or(&unknown)))
    };
    let compiled: Vec<_> =
        configs.iter().map(|placed| compile(placed.id(setting.namespace), &placed.document.value)).collect();
    let kept: Vec<_> = (live.iter().map(|object| (Id::of(object, ""), object)))
        .filter(|(id, _)| compiled.iter().all(|(other, _)| other != id))
        .map(|(id, object)| compile(id, object))
        .collect();

    let mut suppliers: HashMap<&Key, HashSet<&str>> = HashMap::new();
    for (id, config) in compiled.iter().chain(&kept) {
        for resource in &config.resources {
            suppliers.entry(&resource.key).or_default().insert(&id.namespace);
        }
    }
    let mut clashes = Clashes::new(setting.root_namespace);
    for (id, config) in kept.iter().filter(|(_, config)| config.is_valid()) {
        // A clash between two objects of the cluster is not caused by the files, so it is not reported.
        clashes.add(id, config);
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
            let exists = |key: &Key| {
                suppliers
                    .get(key)
                    .is_some_and(|all| all.contains(&*id.namespace) || all.contains(setting.root_namespace))
            };
            findings.extend(xdsconfig::missing_references_against(&config.resources, exists, bootstrap));
            findings.extend(referents::review(&config.resources, &id.namespace, known, setting));
            findings.extend(clashes.add(id, config));
        }
        report.entries.extend(findings.iter().map(|finding| placed.entry(id, finding)));
    }
}
