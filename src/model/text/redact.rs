//! Takes secrets out of a proxy's error, which may quote config as protobuf text or as JSON.
//!
//! The text may be cut anywhere and be of any Envoy, so this goes by the names of fields and not by a schema.
//! `sdk/go/internal/link/text.go` does the same.

use std::sync::LazyLock;

use regex::{NoExpand, Regex};

/// What Envoy's `config_dump` shows in place of a secret.
pub const REDACTED: &str = "[redacted]";

/// The fields that hold the text of whatever Envoy marks as sensitive.
const FIELDS: &str =
    "inline_?string|inline_?bytes|string_value|backend_?token|secret_?access_?key|session_?token";
/// More such fields. They count only in a text with braces, since elsewhere they are ordinary words.
const DUMP_FIELDS: &str = "key|value|client";

static IN_PROSE: LazyLock<Regex> = LazyLock::new(|| with_quoted_value(FIELDS));
static IN_DUMP: LazyLock<Regex> = LazyLock::new(|| with_quoted_value(&format!("{FIELDS}|{DUMP_FIELDS}")));
static PEM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$)")
        .expect("the pattern is valid")
});

fn with_quoted_value(fields: &str) -> Regex {
    Regex::new(&format!(r#"(?i-u:\b(?:{fields}))"?: ?"(?s:[^"\\]|\\.)*"?"#)).expect("the pattern is valid")
}

pub(super) fn secrets(text: &str) -> String {
    let text = values(if text.contains('{') { &IN_DUMP } else { &IN_PROSE }, text);
    PEM.replace_all(&text, NoExpand(REDACTED)).into_owned()
}

/// It uses no capture groups, which would make a long text slow.
fn values(fields: &Regex, text: &str) -> String {
    let (mut out, mut done) = (String::new(), 0);
    for found in fields.find_iter(text) {
        let name = found.as_str().split(':').next().unwrap_or_default();
        out.extend([&text[done..found.start()], name, ": \"", REDACTED, "\""]);
        done = found.end();
    }
    out + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_in_every_form_that_a_proxy_quotes_it() {
        for text in [
            r#"private_key { inline_string: "a\"SECRET\\" } cause"#,
            r#"{"privateKey":{"inlineBytes":"SECRET"}} cause"#,
            r#"fields { key: "password" value { string_value: "SECRET" } } cause"#,
            r#"typed_config { type_url: "a/b" value: "\n\003SECRET" } cause"#,
            r#"credentials { key: "SECRET" client: "SECRET" } cause"#,
            r#"backend_token: "a{SECRET" cause"#,
            "no file -----BEGIN EC PRIVATE KEY-----\nSECRET\n-----END EC PRIVATE KEY----- cause",
        ] {
            let redacted = secrets(text);
            assert!(!redacted.contains("SECRET") && redacted.ends_with(" cause"), "{redacted}");
            assert_eq!(secrets(&redacted), redacted);
            let cut = &text[..text.find("SECRET").unwrap() + 3];
            assert!(!secrets(cut).contains("SEC"), "{cut}");
        }
    }

    #[test]
    fn names_and_ordinary_errors_stay() {
        for text in [r#"invalid value: "fast""#, r#"name: "web" rds { route_config_name: "r" }"#] {
            assert_eq!(secrets(text), text);
        }
    }
}
