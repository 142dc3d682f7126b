//! Finds unknown fields, wrong types and values out of bounds, as the API server does with Istio's CRDs.

mod table;

use serde_json::Value as Json;

use self::table::{Bounds, Record, Shape, TABLE};
use super::{Faults, Field, rules};
use crate::model::{
    finding::{Finding, describe, nearest, quote},
    istio_kinds::KINDS,
};

const TOP_LEVEL_KEYS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];

pub(super) fn check(object: &Json) -> Vec<Finding> {
    let (object, mut faults) = (Field::new(object, ""), Faults::default());
    let name = object.get("kind").text();
    let (Some(kind), Some(known)) = (TABLE.kinds.get(name), KINDS.iter().find(|kind| kind.name == name))
    else {
        return Vec::new();
    };
    let served: Vec<_> = kind.versions.iter().map(|version| format!("{}/{version}", known.group)).collect();
    let version = object.get("apiVersion");
    if !served.iter().any(|served| served == version.text()) {
        faults.add(
            &version,
            format!("{name} is served as {}, not {}", served.join(" or "), quote(version.text())),
        );
    }
    for (key, field) in object.entries() {
        match key {
            "metadata" => record("Metadata", &field, &mut faults),
            "spec" => record(name, &field, &mut faults),
            _ if TOP_LEVEL_KEYS.contains(&key) => {}
            _ => {
                let parents = [("spec", name), ("metadata", "Metadata")];
                let parent = parents.iter().find(|(_, ty)| TABLE.types[*ty].fields.contains_key(key));
                let hint = parent.map(|(parent, _)| format!("; it belongs under {parent}"));
                let hint = hint.unwrap_or_else(|| suggestion(nearest(key, TOP_LEVEL_KEYS)));
                faults.add(&field, format!("an object has no field {}{hint}", quote(key)));
            }
        }
    }
    if kind.needs_spec && !object.has("spec") {
        faults.add(&object.get("spec"), format!("{name} needs a spec"));
    }
    faults.0
}

fn suggestion(meant: Option<&str>) -> String {
    meant.map(|meant| format!("; did you mean {meant:?}?")).unwrap_or_default()
}

fn record(name: &str, value: &Field<'_>, faults: &mut Faults) {
    if !value.json.is_object() {
        return mismatch(value, "a mapping", faults);
    }
    let Record { fields, exclusive } = &TABLE.types[name];
    let (before, mut misspelt) = (faults.0.len(), Vec::new());
    for (key, field) in value.entries() {
        if faults.is_full() {
            return;
        }
        if let Some((shape, _)) = fields.get(key) {
            check_shape(shape, &field, faults);
        } else {
            let meant = nearest(key, fields.keys().map(String::as_str));
            misspelt.extend(meant);
            faults.add(&field, format!("{name} has no field {}{}", quote(key), suggestion(meant)));
        }
    }
    for (key, (_, is_required)) in fields {
        if *is_required && !value.has(key) && !misspelt.contains(&key.as_str()) {
            faults.add(&value.get(key), format!("{name} needs {key}"));
        }
    }
    for group in exclusive {
        rules::at_most_one(value, group, faults);
    }
    if faults.0.len() == before {
        rules::check(name, value, faults);
    }
}

fn mismatch(value: &Field<'_>, wanted: &str, faults: &mut Faults) {
    faults.add(value, format!("must be {wanted}, found {}", describe(value.json)));
}

fn check_shape(shape: &Shape, value: &Field<'_>, faults: &mut Faults) {
    match (shape, value.json) {
        (Shape::Any, _) | (Shape::Bool, Json::Bool(_)) => {}
        (Shape::Bool, _) => mismatch(value, "true or false", faults),
        (Shape::Record(name), _) => record(name, value, faults),
        (Shape::Number { is_whole, bounds }, json) => {
            let fits = |number: f64| bounds.admit(number) && (!is_whole || number.fract() == 0.0);
            if !json.as_f64().is_some_and(fits) {
                let whole = if *is_whole { "whole " } else { "" };
                let bounds = if json.is_number() { bounds.to_string() } else { String::new() };
                mismatch(value, format!("a {whole}number {bounds}").trim_end(), faults);
            }
        }
        (Shape::Text(format, bounds), Json::String(text)) if (format.admits)(text) => {
            check_size(text.chars().count(), *bounds, "characters", value, faults);
        }
        (Shape::Text(format, _), Json::Number(_) | Json::Bool(_))
            if (format.admits)(&value.json.to_string()) =>
        {
            faults.add(value, format!("must be text, found {}; put it in quotes", describe(value.json)));
        }
        (Shape::Text(format, _), _) => mismatch(value, format.wanted, faults),
        (Shape::Word(words), _) if words.iter().any(|word| word == value.text()) => {}
        (Shape::Word(words), _) => mismatch(value, &format!("one of {}", words.join(", ")), faults),
        (Shape::List(item, bounds), Json::Array(items)) => {
            check_size(items.len(), *bounds, "items", value, faults);
            value.items().for_each(|field| check_shape(item, &field, faults));
        }
        (Shape::List(..), _) => mismatch(value, "a list", faults),
        (Shape::Map(keys, item, bounds), Json::Object(_)) => {
            check_size(value.entries().count(), *bounds, "entries", value, faults);
            for (key, field) in value.entries() {
                if !(keys.admits)(key) {
                    faults.add(&field, format!("the key must be {}", keys.wanted));
                }
                check_shape(item, &field, faults);
            }
        }
        (Shape::Map(..), _) => mismatch(value, "a mapping", faults),
    }
}

fn check_size(size: usize, bounds: Bounds, unit: &str, value: &Field<'_>, faults: &mut Faults) {
    if bounds.admit(u32::try_from(size).unwrap_or(u32::MAX).into()) {
        return;
    }
    let cause = if size == 0 {
        "must not be empty".to_owned()
    } else {
        format!("must have {bounds} {unit}, found {size}")
    };
    faults.add(value, cause);
}
