//! The formats of text that `schema.yaml` names.

use base64::{Engine as _, engine::general_purpose::STANDARD};

use crate::validation::go_duration;

const MILLISECOND: i128 = 1_000_000;

pub(super) struct Format {
    name: &'static str,
    /// Completes "must be ...".
    pub(super) wanted: &'static str,
    pub(super) admits: fn(&str) -> bool,
}

const fn format(name: &'static str, wanted: &'static str, admits: fn(&str) -> bool) -> Format {
    Format { name, wanted, admits }
}

static FORMATS: [Format; 20] = [
    format("text", "text", |_| true),
    format("address", "an address, or unix:// and a socket's absolute path or @name", |text| {
        text.strip_prefix("unix://").is_none_or(|path| path.starts_with(['/', '@']) && !path.ends_with('/'))
    }),
    format("anyDuration", "a duration with a unit, such as 30s", |text| go_duration::parse(text).is_some()),
    format("base64", "base64 text", |text| STANDARD.decode(text.replace(['\r', '\n'], "")).is_ok()),
    format("duration", "a duration of at least 1ms with a unit, such as 30s", |text| {
        go_duration::parse(text).is_some_and(|nanos| nanos >= MILLISECOND)
    }),
    format("groupName", "an API group, or empty", is_domain_or_empty),
    format("headerName", "a header's name", |text| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    }),
    format("httpUrl", "an http:// or https:// URL", |text| {
        has_scheme(text, &["http", "https"]) == Some(true)
    }),
    format("kindName", "the name of a kind", |text| {
        is_label(text) && text.starts_with(|c: char| c.is_ascii_alphabetic())
    }),
    format("labelKey", "a label's key, with no wildcard", |text| !text.is_empty() && !text.contains('*')),
    format("labelValue", "text with no wildcard", |text| !text.contains('*')),
    format("moduleUrl", "an image, or an oci://, http://, https:// or file:// URL", |text| {
        has_scheme(text, &["oci", "http", "https", "file"]).unwrap_or(!text.starts_with(['#', '%', ' ']))
    }),
    format("namespaceName", "a name of lower-case letters, digits and \"-\"", |text| {
        is_domain_or_empty(text) && !text.contains('.')
    }),
    format("objectName", "a name of lower-case letters, digits, \"-\" and \".\"", is_domain_or_empty),
    format("ownNamespace", "left out, since a policy can target only its own namespace", str::is_empty),
    format("portName", "a name of up to 62 letters, digits and \"-\"", |text| {
        text.len() < 63 && is_label(text)
    }),
    format("portText", "a port number from 1 to 65535", |text| {
        text.parse::<u16>().is_ok_and(|port| port > 0)
    }),
    format("probeScheme", "HTTP or HTTPS", |text| ["", "HTTP", "HTTPS"].contains(&text)),
    format("serviceHost", "a host name, and not \"*\" alone", |text| text != "*"),
    format("sha256", "64 lower-case hexadecimal digits", |text| {
        [0, 64].contains(&text.len()) && text.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'))
    }),
];

pub(super) fn named(name: &str) -> Option<&'static Format> {
    FORMATS.iter().find(|format| format.name == name)
}

fn is_domain_or_empty(text: &str) -> bool {
    text.is_empty() || (text.split('.').all(is_label) && text == text.to_ascii_lowercase())
}

fn is_label(text: &str) -> bool {
    !text.is_empty()
        && text.trim_matches('-') == text
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

/// `None` if the text has no scheme at all.
fn has_scheme(text: &str, schemes: &[&str]) -> Option<bool> {
    let (scheme, _) = text.split_once("://")?;
    Some(schemes.iter().any(|known| known.eq_ignore_ascii_case(scheme)))
}
