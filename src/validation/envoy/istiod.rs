//! Reads the value of an `EnvoyFilter`'s patch as istiod does.
//!
//! istiod parses it with Go's `jsonpb`, which is stricter than Envoy's loader, except that it takes Go's durations.

use prost_reflect::Kind;
use serde_json::Value as Json;

use super::{
    Schema, enforce, hints,
    read::{Dialect, Reader},
    scalar::{self, ScalarError},
};
use crate::{
    model::finding::{Finding, describe, quote},
    validation::go_duration,
};

/// The packages of Istio's own extensions, and of Envoy's contrib extensions, which Istio's proxy also has.
const PROXY_PACKAGES: [&str; 4] = ["envoy.", "istio.", "io.istio.", "stats."];

impl Schema {
    /// Checks the value at `path` as the named message. Unless it `is_whole`, it will be merged into one.
    pub(crate) fn check_patch(&self, message: &str, json: &Json, path: &str, is_whole: bool) -> Vec<Finding> {
        let Some(descriptor) = self.by_url(message) else { return Vec::new() };
        let mut reader = Reader::new(self);
        reader.dialect = Dialect::Istiod;
        let message = reader.plain(&descriptor, json, path);
        let mut findings = reader.findings;
        for finding in findings.iter_mut().filter(|finding| finding.is_error()) {
            let outcome = match finding.code {
                "UnknownField" => "istiod ignores this field",
                "ConflictingFields" => "istiod ignores one of these fields",
                _ => "istiod drops this patch",
            };
            finding.cause = format!("{outcome}: {}", finding.cause);
        }
        let Some(message) = message else { return findings };
        let mut findings = enforce::check(self, &message, path, findings);
        findings.retain(|finding| match finding.code {
            // Istio's agent fetches a remote Wasm module itself, and gives Envoy a local file instead.
            "MissingField" if finding.path.contains(".code.remote") => false,
            "MissingField" | "MissingConfig" => is_whole,
            // These two describe how an XdsConfig is read and stored.
            "DuplicateField" | "InlineSecret" => false,
            _ => true,
        });
        findings
    }

    /// Judges an `@type` that Envoy's schema lacks. `None` if Istio's proxy may well have it.
    pub(super) fn unknown_to_istiod(&self, url: &str, path: String) -> Option<Finding> {
        let name = url.rsplit('/').next().unwrap_or_default();
        let package = name.rsplit_once('.').map(|(package, _)| package);
        let cause = format!("unknown type {}", quote(name));
        if hints::is_v2(name) {
            Some(self.unknown_type(url, path))
        } else if let Some(meant) = self.mistyped_name(name) {
            Some(Finding::error(
                "UnknownType",
                path,
                format!("{cause}; did you mean type.googleapis.com/{meant}?"),
            ))
        } else if self.pool().files().any(|file| Some(file.package_name()) == package) {
            Some(Finding::error("UnknownType", path, cause))
        } else if PROXY_PACKAGES.iter().any(|package| name.starts_with(package)) {
            None
        } else {
            let cause = format!(
                "{cause}; istiod drops the patch unless it knows the type, so wrap it in a TypedStruct"
            );
            Some(Finding::warning("UnknownType", path, cause))
        }
    }
}

/// Refuses the spellings of a single value that Envoy takes and istiod does not.
pub(super) fn check_spelling(kind: &Kind, json: &Json) -> Result<(), ScalarError> {
    match (kind, json) {
        (Kind::Bool, Json::String(_)) => Err(scalar::expected("true or false without quotes", json)),
        (Kind::String | Kind::Bytes, Json::Number(_)) => Err(scalar::expected("text in quotes", json)),
        (Kind::Enum(values), Json::String(name)) if values.get_value_by_name(name).is_none() => {
            let names: Vec<_> = values.values().map(|value| value.name().to_owned()).collect();
            let cause = format!("found {}, expected one of {}", describe(json), names.join(", "));
            Err(ScalarError { code: "InvalidEnum", cause })
        }
        _ => Ok(()),
    }
}

/// Reads `1m30s` as nanoseconds.
pub(super) fn duration(json: &Json) -> Result<i128, ScalarError> {
    json.as_str().and_then(go_duration::parse).ok_or_else(|| ScalarError {
        code: "InvalidDuration",
        ..scalar::expected("a duration with a unit, such as 30s", json)
    })
}
