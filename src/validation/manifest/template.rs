//! Recognises Helm templates, which must be rendered before they can be checked.

use std::sync::LazyLock;

use regex::Regex;

use super::ParseError;

pub(crate) const RENDER_ADVICE: &str = "render it first, as in: helm template CHART | rollcall check -";

/// The start of a template action, such as `{{ .Values.host }}` or `{{- if`.
static ACTION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{-?\s*[.$(/a-z]").expect("the pattern is valid"));

pub(crate) fn has_action(text: &str) -> bool {
    ACTION.is_match(text)
}

/// Adds advice to an error if the file looks like a template.
pub(super) fn explain(mut error: ParseError, bytes: &[u8]) -> ParseError {
    let is_template = |line: &str| !line.trim_start().starts_with('#') && has_action(line);
    if error.code != "TooLarge"
        && let Some(index) = String::from_utf8_lossy(bytes).lines().position(is_template)
    {
        error.cause =
            format!("{}; line {} looks like a Helm template, so {RENDER_ADVICE}", error.cause, index + 1);
    }
    error
}
