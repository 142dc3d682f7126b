//! Bounds on a spec, checked before any other work is spent on it.

use serde_json::Value as Json;

use crate::model::finding::Finding;

/// Envoy's own parsers stop at 100 nested messages. This must stay below the depth at which `kubernetes::nesting`
/// cuts an object, so that a spec which was cut is never valid.
const MAX_DEPTH: usize = 100;
/// More than the API server stores in one object, so only files can reach it.
const MAX_BYTES: usize = 16 << 20;

pub(super) fn check(spec: &Json) -> Result<(), Finding> {
    match size(spec, 0) {
        None => Err(Finding::error("TooDeep", "spec", format!("nested more than {MAX_DEPTH} levels deep"))),
        Some(size) if size > MAX_BYTES => {
            let cause = format!("larger than {} MiB; split it into several objects", MAX_BYTES >> 20);
            Err(Finding::error("TooLarge", "spec", cause))
        }
        Some(_) => Ok(()),
    }
}

/// Roughly the length as JSON, or `None` if it is nested too deep.
fn size(json: &Json, depth: usize) -> Option<usize> {
    const PUNCTUATION: usize = 3;
    let content = match json {
        _ if depth > MAX_DEPTH => None,
        Json::String(text) => Some(text.len()),
        Json::Array(items) => items.iter().map(|item| size(item, depth + 1)).sum(),
        Json::Object(entries) => {
            entries.iter().map(|(key, value)| Some(key.len() + size(value, depth + 1)?)).sum()
        }
        _ => Some(1),
    };
    Some(content? + PUNCTUATION)
}
