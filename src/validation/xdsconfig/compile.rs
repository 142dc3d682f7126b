//! Turns an object's `spec` into the resources to serve, or says why it cannot be served.

use std::collections::{HashMap, HashSet};

use kube::core::Selector;
use serde_json::Value as Json;

use super::{entry, from, selector, undeliverable};
use crate::{
    model::{
        finding::{Finding, describe, nearest, path, quote},
        resource::{Key, Resource, ResourceType},
    },
    validation::{
        envoy,
        envoy::{BOOTSTRAP_ADVICE, Bootstrap, Schema},
        limits,
    },
};

/// The most findings that one object gets from each of `compile` and `missing_references`.
const MAX_FINDINGS: usize = 50;
const OPTIONAL_FILTER: &str =
    "a filter works without one only if it has both default_config and apply_default_config_without_warming";

#[derive(Clone, Debug, Default)]
pub struct Compiled {
    pub selector: Selector,
    /// In the order written, and then the placeholders. Not to be served if any finding is an error.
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
    compile_against(schema, spec, &Bootstrap::default())
}

/// Compiles a `spec` for proxies that are known to have this bootstrap.
pub fn compile_against(schema: &Schema, spec: &Json, bootstrap: &Bootstrap) -> Compiled {
    if let Err(refusal) = limits::check(spec) {
        return Compiled { findings: vec![refusal], ..Compiled::default() };
    }
    let mut findings = Vec::new();
    if envoy::is_bootstrap(spec) {
        findings.push(Finding::error("Bootstrap", "spec", BOOTSTRAP_ADVICE));
    } else if spec.is_object() || spec.is_null() {
        findings.extend(unknown_keys(
            spec,
            "spec",
            &["selector", "resources", from::ENDPOINTS, from::SECRETS],
        ));
    } else {
        findings.push(expected("InvalidValue", "spec", "a mapping with selector and resources", spec));
    }
    let selector = selector::read(&spec["selector"], &mut findings);
    let resources = resources(schema, spec, bootstrap, &mut findings);
    Compiled { selector, resources, findings: capped(findings) }
}

fn resources(
    schema: &Schema,
    spec: &Json,
    bootstrap: &Bootstrap,
    findings: &mut Vec<Finding>,
) -> Vec<Resource> {
    const PATH: &str = "spec.resources";
    let json = &spec["resources"];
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
    let mut add = |resource: Resource, at: &str, name_at: String| {
        if let Some(first) = first_use.get(&resource.key) {
            let cause = format!("{} is already defined at {first}", resource.key);
            return Some(Finding::error("DuplicateName", name_at, cause));
        }
        first_use.insert(resource.key.clone(), at.to_owned());
        resources.push(resource);
        None
    };
    let mut sources = Vec::new();
    let mut errors = 0;
    for (index, json) in entries.iter().enumerate() {
        let (at, known) = (path::index(PATH, index), findings.len());
        if let Some((resource, its_sources)) = entry::read(schema, json, &at, findings) {
            let name_at = path::key(&at, entry::name_key(resource.key.ty, json));
            findings.extend(undeliverable::name(&resource.key, &name_at, bootstrap));
            sources.extend(its_sources);
            findings.extend(add(resource, &at, name_at));
        }
        errors += findings[known..].iter().filter(|finding| finding.is_error()).count();
        if errors > MAX_FINDINGS {
            break;
        }
    }
    for (resource, at) in from::read(spec, findings) {
        findings.extend(add(resource, &at, at.clone()));
    }
    findings.extend(sources.iter().filter_map(|source| undeliverable::source(source, &first_use, bootstrap)));
    resources
}

/// Warns of each reference that neither the object's own `resources` nor `exists` supplies.
///
/// Paths index `resources`, which for a valid object is the order of `spec.resources`.
pub fn missing_references<'a>(
    resources: impl IntoIterator<Item = &'a Resource> + Clone,
    exists: impl Fn(&Key) -> bool,
) -> Vec<Finding> {
    missing_references_against(resources, exists, None)
}

/// Like `missing_references`, but the static clusters of `bootstrap` also count.
pub fn missing_references_against<'a>(
    resources: impl IntoIterator<Item = &'a Resource> + Clone,
    exists: impl Fn(&Key) -> bool,
    bootstrap: Option<&Bootstrap>,
) -> Vec<Finding> {
    let exists =
        |key: &Key| exists(key) || bootstrap.is_some_and(|bootstrap| bootstrap.statics.contains(key));
    let hint = match bootstrap {
        Some(_) => "the bootstrap lacks it too",
        None => "it may be in the bootstrap or on its way",
    };
    let own: HashSet<_> = resources.clone().into_iter().map(|resource| &resource.key).collect();
    let mut findings = Vec::new();
    for (index, resource) in resources.into_iter().enumerate() {
        let needed = resource.references.iter().filter(|key| !resource.works_without(key));
        for missing in needed.filter(|key| !own.contains(key) && !exists(key)) {
            let hint = match missing.ty {
                ResourceType::Extension => OPTIONAL_FILTER,
                ResourceType::Secret => "name it in secretsFrom",
                _ => hint,
            };
            let cause = format!("{} refers to {missing}, which no object defines; {hint}", resource.key);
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
