//! Checks one Istio object on its own. `analysis` checks objects against each other.

mod formats;
mod patches;
mod re2;
mod routes;
mod rules;
mod schema;

use serde_json::Value as Json;

pub use self::patches::unchecked_types;
use super::limits;
use crate::model::finding::{Finding, path};

/// Istio's code for an object that its schema or its webhook refuses.
pub(super) const INVALID: &str = "IST0106";

/// Checks an object from a file.
pub fn check(object: &Json) -> Vec<Finding> {
    if let Err(refusal) = limits::check(&object["spec"]) {
        return vec![refusal];
    }
    let faults = schema::check(object);
    // The other checks would only repeat a misspelt or mistyped field as a missing one.
    if faults.is_empty() { check_admitted(object) } else { faults }
}

/// Checks an object that an API server has accepted. That server's schema may be newer than ours, so ours is not used.
pub fn check_admitted(object: &Json) -> Vec<Finding> {
    let spec = &object["spec"];
    if let Err(refusal) = limits::check(spec) {
        return vec![refusal];
    }
    let mut faults = Faults::default();
    match object["kind"].as_str() {
        Some("VirtualService") => routes::check(&Field::new(spec, "spec"), &mut faults),
        Some("EnvoyFilter") => patches::check(&Field::new(spec, "spec"), &mut faults),
        _ => {}
    }
    faults.0
}

#[derive(Default)]
struct Faults(Vec<Finding>);

impl Faults {
    /// More than an object's status or `check` shows.
    const MAX: usize = 100;

    fn is_full(&self) -> bool {
        self.0.iter().filter(|finding| finding.is_error()).count() >= Self::MAX
    }

    fn add(&mut self, field: &Field<'_>, cause: impl Into<String>) {
        if !self.is_full() {
            self.0.push(Finding::error(INVALID, &field.path, cause));
        }
    }
}

/// A value and its path. A field that is absent reads as null, and a value of the wrong type as empty.
#[derive(Clone)]
struct Field<'a> {
    json: &'a Json,
    path: String,
}

impl<'a> Field<'a> {
    fn new(json: &'a Json, path: &str) -> Self {
        Self { json, path: path.to_owned() }
    }

    fn get(&self, key: &str) -> Self {
        Self { json: &self.json[key], path: path::key(&self.path, key) }
    }

    fn is_set(&self) -> bool {
        !self.json.is_null()
    }

    fn has(&self, key: &str) -> bool {
        !self.json[key].is_null()
    }

    /// Whether the field is set and not empty. Protobuf does not tell an empty list or text from an absent one.
    fn has_content(&self, key: &str) -> bool {
        self.has(key) && self.json[key] != "" && !self.json[key].as_array().is_some_and(Vec::is_empty)
    }

    fn text(&self) -> &'a str {
        self.json.as_str().unwrap_or_default()
    }

    fn items(&self) -> impl Iterator<Item = Self> + use<'a> {
        let parent = self.path.clone();
        let items = self.json.as_array().into_iter().flatten().enumerate();
        items.map(move |(index, json)| Self { json, path: path::index(&parent, index) })
    }

    /// The entries of a mapping, without the null ones, which the API server drops.
    fn entries(&self) -> impl Iterator<Item = (&'a str, Self)> + use<'a> {
        let parent = self.clone();
        let entries = self.json.as_object().into_iter().flatten().filter(|(_, json)| !json.is_null());
        entries.map(move |(key, _)| (key.as_str(), parent.get(key)))
    }
}
