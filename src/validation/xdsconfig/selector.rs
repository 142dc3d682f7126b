//! Reads `spec.selector` strictly: ignoring a misspelt field would make it select more proxies.

use std::collections::BTreeSet;

use kube::core::{Expression, Selector};
use serde_json::Value as Json;

use super::compile::{expected, unknown_keys};
use crate::model::finding::{Finding, path};

const CODE: &str = "InvalidSelector";

pub(super) fn read(json: &Json, findings: &mut Vec<Finding>) -> Selector {
    const PATH: &str = "spec.selector";
    if !json.is_null() && !json.is_object() {
        findings.push(expected(CODE, PATH, "a mapping with matchLabels or matchExpressions", json));
    }
    findings.extend(unknown_keys(json, PATH, &["matchLabels", "matchExpressions"]));
    let mut terms = Vec::new();

    let at = path::key(PATH, "matchLabels");
    match &json["matchLabels"] {
        Json::Null => {}
        Json::Object(labels) => terms.extend(labels.iter().map(|(key, value)| {
            Ok(Expression::Equal(key.clone(), label_value(value, &path::key(&at, key))?))
        })),
        other => findings.push(expected(CODE, &at, "a mapping of labels", other)),
    }

    let at = path::key(PATH, "matchExpressions");
    match &json["matchExpressions"] {
        Json::Null => {}
        Json::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                let at = path::index(&at, index);
                findings.extend(unknown_keys(item, &at, &["key", "operator", "values"]));
                terms.push(expression(item, &at));
            }
        }
        other => findings.push(expected(CODE, &at, "a list", other)),
    }
    terms.into_iter().filter_map(|term| term.map_err(|finding| findings.push(finding)).ok()).collect()
}

fn label_value(json: &Json, at: &str) -> Result<String, Finding> {
    json.as_str().map(str::to_owned).ok_or_else(|| expected(CODE, at, "text in quotes", json))
}

fn expression(json: &Json, at: &str) -> Result<Expression, Finding> {
    if !json.is_object() {
        return Err(expected(CODE, at, "a mapping with key, operator and values", json));
    }
    let Some(key) = json["key"].as_str().filter(|key| !key.is_empty()).map(str::to_owned) else {
        return Err(expected(CODE, &path::key(at, "key"), "a label's name", &json["key"]));
    };
    let values_at = path::key(at, "values");
    let values: BTreeSet<_> = match &json["values"] {
        Json::Null => BTreeSet::new(),
        Json::Array(values) => (values.iter().enumerate())
            .map(|(index, value)| label_value(value, &path::index(&values_at, index)))
            .collect::<Result<_, _>>()?,
        other => return Err(expected(CODE, &values_at, "a list", other)),
    };
    match (json["operator"].as_str().unwrap_or_default(), values.is_empty()) {
        ("In", false) => Ok(Expression::In(key, values)),
        ("NotIn", false) => Ok(Expression::NotIn(key, values)),
        ("Exists", true) => Ok(Expression::Exists(key)),
        ("DoesNotExist", true) => Ok(Expression::DoesNotExist(key)),
        (operator @ ("In" | "NotIn"), true) => {
            Err(Finding::error(CODE, values_at, format!("{operator} needs at least one value")))
        }
        (operator @ ("Exists" | "DoesNotExist"), false) => {
            Err(Finding::error(CODE, values_at, format!("{operator} takes no values")))
        }
        _ => Err(expected(
            CODE,
            &path::key(at, "operator"),
            "In, NotIn, Exists or DoesNotExist",
            &json["operator"],
        )),
    }
}
