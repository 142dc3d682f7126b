//! Gives an unquoted YAML scalar the type that kubectl gives it, which follows YAML 1.1.
//!
//! A bare `y` or `n` stays text. Most YAML writers leave those unquoted, and a boolean field takes them anyway.

use serde_json::{Number, Value as Json};

pub(super) fn resolve(text: &str) -> Json {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Json::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => true.into(),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => false.into(),
        _ => number(text).map_or_else(|| text.into(), Json::Number),
    }
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    let bare = text.replace('_', "");
    let Some(whole) = integer(&bare).and_then(Number::from_i128) else {
        return Number::from_f64(bare.parse().ok()?);
    };
    // Envoy reads `1_000`, `0o17` and `0b11` as text. A float is accepted as either text or a number.
    if text.contains(['_', 'o', 'O']) || text.trim_start_matches(['+', '-']).starts_with("0b") {
        return Number::from_f64(whole.as_f64()?);
    }
    Some(whole)
}

fn integer(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned.as_str()),
        _ => (10, unsigned.as_str()),
    };
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn plain_scalars_get_the_types_that_kubectl_gives_them() {
        let texts =
            ["off", "Yes", "~", "0644", "0x1F", "-7", "089", "1e3", ".5", "1_000", "18446744073709551615"];
        let values = json!([false, true, null, 420, 31, -7, 89.0, 1000.0, 0.5, 1000.0, u64::MAX]);
        assert_eq!(Json::from_iter(texts.map(resolve)), values);
    }

    #[test]
    fn what_only_resembles_a_number_stays_text() {
        for text in [
            "1.2.3",
            "10.0.0.1",
            "5s",
            "12:30",
            "2030-01-31",
            "-",
            ".",
            "-inf",
            "+nan",
            "0x",
            "oN",
            "y",
            "1é",
        ] {
            assert_eq!(resolve(text), text);
        }
    }
}
