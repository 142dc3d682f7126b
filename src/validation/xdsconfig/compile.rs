//! Turns an object's `spec` into the resources to serve, or says why it cannot be served.

use std::collections::{HashMap, HashSet};

use kube::core::Selector;
use serde_json::Value as Json;

use super::{entry, limits, selector};
use crate::{
    envoy::{self, BOOTSTRAP_ADVICE, Schema},
    finding::{Finding, describe, nearest, path, quote},
    resource::{Key, Resource},
};

/// The most findings that one object gets from each of `compile` and `missing_references`.
const MAX_FINDINGS: usize = 50;

#[derive(Clone, Debug, Default)]
pub struct Compiled {
    pub selector: Selector,
    /// In the order written. Not to be served if any finding is an error.
    pub resources: Vec<Resource>,
    /// Errors come first.
    pub findings: Vec<Finding>,
}

impl Compiled {
    pub fn is_valid(&self) -> bool {
        !self.findings.iter().any(Finding::is_error)
    }
}

/// Compiles a raw `spec`, which may be null or malformed.
pub fn compile(schema: &Schema, spec: &Json) -> Compiled {
    if let Err(refusal) = limits::check(spec) {
        return Compiled { findings: vec![refusal], ..Compiled::default() };
    }
    let mut findings = Vec::new();
    if envoy::is_bootstrap(spec) {
        findings.push(Finding::error("Bootstrap", "spec", BOOTSTRAP_ADVICE));
    } else if spec.is_object() || spec.is_null() {
        findings.extend(unknown_keys(spec, "spec", &["selector", "resources"]));
    } else {
        findings.push(expected("InvalidValue", "spec", "a mapping with selector and resources", spec));
    }
    let selector = selector::read(&spec["selector"], &mut findings);
    let resources = resources(schema, &spec["resources"], &mut findings);
    Compiled { selector, resources, findings: capped(findings) }
}

fn resources(schema: &Schema, json: &Json, findings: &mut Vec<Finding>) -> Vec<Resource> {
    const PATH: &str = "spec.resources";
    let entries = match json {
        Json::Array(entries) => entries.as_slice(),
        Json::Null => &[],
        _ if envoy::is_bootstrap(json) => {
            findings.push(Finding::error("Bootstrap", PATH, BOOTSTRAP_ADVICE));
            &[]
        }
        _ => {
            findings.push(expected("InvalidValue", PATH, "a list, with a dash before each resource", json));
            &[]
        }
    };
    let mut resources = Vec::new();
    let mut first_use = HashMap::new();
    let mut errors = 0;
    for (index, json) in entries.iter().enumerate() {
        let (at, known) = (path::index(PATH, index), findings.len());
        if let Some(resource) = entry::read(schema, json, &at, findings) {
            let first = *first_use.entry(resource.key.clone()).or_insert(index);
            if first == index {
                resources.push(resource);
            } else {
                let at = path::key(&at, entry::name_key(resource.key.ty, json));
                let cause = format!("{} is already defined at {}", resource.key, path::index(PATH, first));
                findings.push(Finding::error("DuplicateName", at, cause));
            }
        }
        errors += findings[known..].iter().filter(|finding| finding.is_error()).count();
        if errors > MAX_FINDINGS {
            break;
        }
    }
    resources
}

/// Warns of each reference that neither the object's own `resources` nor `exists` supplies.
///
/// Paths index `resources`, which for a valid object is the order of `spec.resources`.
pub fn missing_references<'a>(
    resources: impl IntoIterator<Item = &'a Resource> + Clone,
    exists: impl Fn(&Key) -> bool,
) -> Vec<Finding> {
    let own: HashSet<_> = resources.clone().into_iter().map(|resource| &resource.key).collect();
    let mut findings = Vec::new();
    for (index, resource) in resources.into_iter().enumerate() {
        for missing in resource.references.iter().filter(|key| !own.contains(key) && !exists(key)) {
            let cause = format!(
                "{} refers to {missing}, which no object defines; it may be in the bootstrap or on its way",
                resource.key
            );
            findings.push(Finding::warning("MissingReference", path::index("spec.resources", index), cause));
        }
    }
    capped(findings)
}

fn capped(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_key(|finding| finding.level);
    if let Some(level) = findings.get(MAX_FINDINGS).map(|first_cut| first_cut.level) {
        findings.truncate(MAX_FINDINGS);
        let cause = format!("only the first {MAX_FINDINGS} findings are shown");
        findings.push(Finding { code: "TooManyFindings", level, path: String::new(), cause });
    }
    findings
}

pub(super) fn expected(code: &'static str, at: &str, what: &str, found: &Json) -> Finding {
    Finding::error(code, at, format!("expected {what}, found {}", describe(found)))
}

pub(super) fn unknown_keys(json: &Json, at: &str, known: &[&str]) -> Vec<Finding> {
    let keys = json.as_object().into_iter().flat_map(|entries| entries.keys());
    keys.filter(|key| !known.contains(&key.as_str()))
        .map(|key| {
            let hint = match nearest(key, known) {
                Some(near) => format!("did you mean {near:?}?"),
                None => format!("the fields here are {}", known.join(", ")),
            };
            Finding::error(
                "UnknownField",
                path::key(at, key),
                format!("unknown field {}; {hint}", quote(key)),
            )
        })
        .collect()
}
