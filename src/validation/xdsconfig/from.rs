//! Reads `spec.endpointsFrom` and `spec.secretsFrom` into placeholders.

use serde_json::Value as Json;

use super::compile::{expected, unknown_keys};
use crate::{
    model::{
        finding::{Finding, path},
        resource::{PortRef, Resource, ResourceFrom, ResourceType},
    },
    validation::manifest::is_dns_label,
};

pub(super) const ENDPOINTS: &str = "endpointsFrom";
pub(super) const SECRETS: &str = "secretsFrom";
const CODE: &str = "InvalidValue";
/// Each Service is watched, so one object must not name any number of them.
const MAX_ENTRIES: usize = 5000;

/// Each with the path of its entry.
pub(super) fn read(spec: &Json, findings: &mut Vec<Finding>) -> Vec<(Resource, String)> {
    let mut placeholders = Vec::new();
    for field in [ENDPOINTS, SECRETS] {
        let at = path::key("spec", field);
        let entries = match &spec[field] {
            Json::Null => continue,
            Json::Array(entries) if entries.len() <= MAX_ENTRIES => entries,
            Json::Array(_) => {
                findings.push(Finding::error("TooLarge", at, format!("more than {MAX_ENTRIES} entries")));
                continue;
            }
            other => {
                findings.push(expected(CODE, &at, "a list, with a dash before each entry", other));
                continue;
            }
        };
        for (index, entry) in entries.iter().enumerate() {
            let at = path::index(&at, index);
            let keys = if field == ENDPOINTS {
                ["clusterName", "service", "port"]
            } else {
                ["name", "secret", "key"]
            };
            findings.extend(unknown_keys(entry, &at, &keys));
            let read = match field {
                _ if !entry.is_object() => {
                    Err(expected(CODE, &at, &format!("a mapping with {}", keys.join(", ")), entry))
                }
                ENDPOINTS => endpoints(entry, &at),
                _ => secret(entry, &at),
            };
            match read {
                Ok(placeholder) => placeholders.push((placeholder, at)),
                Err(finding) => findings.push(finding),
            }
        }
    }
    placeholders
}

/// Those of a spec's entries that have no fault.
pub fn placeholders(spec: &Json) -> Vec<Resource> {
    read(spec, &mut Vec::new()).into_iter().map(|(placeholder, _)| placeholder).collect()
}

/// Where the resource at this index of a valid object was written.
pub fn path_of(resources: &[Resource], index: usize) -> String {
    let Resource { key, from: Some(_), .. } = &resources[index] else {
        return path::index("spec.resources", index);
    };
    let first = resources
        .partition_point(|it| it.from.is_none() || (key.ty == ResourceType::Secret && it.key.ty != key.ty));
    let field = if key.ty == ResourceType::Secret { SECRETS } else { ENDPOINTS };
    path::index(&path::key("spec", field), index - first)
}

fn endpoints(entry: &Json, at: &str) -> Result<Resource, Finding> {
    let cluster_name = resource_name(entry, at, "clusterName")?;
    let name =
        text(entry, at, "service", "the name of a Service in this namespace", is_short_name)?.to_owned();
    let wrong_port =
        || expected(CODE, &path::key(at, "port"), "the name or number of a port", &entry["port"]);
    let number =
        |number: Option<u16>| number.filter(|it| *it > 0).map(PortRef::Number).ok_or_else(wrong_port);
    let port = match &entry["port"] {
        Json::Null => None,
        Json::Number(it) => Some(number(it.as_u64().and_then(|it| it.try_into().ok()))?),
        Json::String(it) if it.bytes().all(|byte| byte.is_ascii_digit()) => Some(number(it.parse().ok())?),
        Json::String(it) if is_short_name(it) => Some(PortRef::Name(it.clone())),
        _ => return Err(wrong_port()),
    };
    Ok(Resource::placeholder(cluster_name, ResourceFrom::Service { name, port }))
}

fn secret(entry: &Json, at: &str) -> Result<Resource, Finding> {
    let sds_name = resource_name(entry, at, "name")?;
    let is_name = |name: &str| name.len() <= 253 && name.split('.').all(is_dns_label);
    let name = text(entry, at, "secret", "the name of a Secret in this namespace", is_name)?.to_owned();
    let is_key = |key: &str| {
        (1..=253).contains(&key.len()) && key.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    };
    let key = (!entry["key"].is_null())
        .then(|| text(entry, at, "key", "a key of the Secret, such as ca.crt", is_key));
    Ok(Resource::placeholder(
        sds_name,
        ResourceFrom::Secret { name, key: key.transpose()?.map(str::to_owned) },
    ))
}

fn is_short_name(name: &str) -> bool {
    name.len() <= 63 && is_dns_label(name)
}

fn resource_name<'a>(entry: &'a Json, at: &str, field: &str) -> Result<&'a str, Finding> {
    text(entry, at, field, "the name by which proxies ask for it", |name| !["", "*"].contains(&name))
}

fn text<'a>(
    entry: &'a Json,
    at: &str,
    field: &str,
    what: &str,
    is_valid: impl Fn(&str) -> bool,
) -> Result<&'a str, Finding> {
    let found = &entry[field];
    found
        .as_str()
        .filter(|text| is_valid(text))
        .ok_or_else(|| expected(CODE, &path::key(at, field), what, found))
}
