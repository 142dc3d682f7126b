//! Reads single values in every spelling that Envoy's loader takes.

use std::ops::RangeInclusive;

use base64::{
    Engine as _, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use prost_reflect::{EnumDescriptor, Kind};
use serde_json::Value as Json;

use super::message::{NANOS_PER_SECOND, Scalar};
use crate::model::finding::{describe, nearest};

/// Ten thousand years, protobuf's limit.
const MAX_DURATION_SECONDS: i128 = 315_576_000_000;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Why a value cannot be read.
pub(super) struct ScalarError {
    pub code: &'static str,
    pub cause: String,
}

pub(super) fn expected(what: &str, json: &Json) -> ScalarError {
    ScalarError { code: "InvalidValue", cause: format!("expected {what}, found {}", describe(json)) }
}

pub(super) fn read(kind: &Kind, json: &Json) -> Result<Scalar, ScalarError> {
    match kind {
        Kind::Bool => boolean(json).map(Scalar::Bool).ok_or_else(|| expected("true or false", json)),
        Kind::String => text(json).map(Scalar::Text),
        Kind::Bytes => bytes(json).map(Scalar::Bytes).ok_or_else(|| expected("base64 text", json)),
        Kind::Float | Kind::Double => float(json)
            .filter(|value| *kind == Kind::Double || !value.is_finite() || value.abs() <= f32::MAX.into())
            .map(Scalar::Float)
            .ok_or_else(|| expected("a number", json)),
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => within(json, i32::MIN.into()..=i32::MAX.into()),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => within(json, i64::MIN.into()..=i64::MAX.into()),
        Kind::Uint32 | Kind::Fixed32 => within(json, 0..=u32::MAX.into()),
        Kind::Uint64 | Kind::Fixed64 => within(json, 0..=u64::MAX.into()),
        Kind::Enum(values) => enumerated(values, json).map(|number| Scalar::Int(number.into())),
        Kind::Message(_) => Err(expected("a mapping", json)),
    }
}

fn boolean(json: &Json) -> Option<bool> {
    let Some(text) = json.as_str() else { return json.as_bool() };
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "1" => Some(true),
        "false" | "f" | "no" | "n" | "0" => Some(false),
        _ => None,
    }
}

fn text(json: &Json) -> Result<String, ScalarError> {
    match json {
        Json::String(text) => Ok(text.clone()),
        // Envoy's YAML loader makes text of every number but a 32-bit integer.
        Json::Number(number) if number.as_i64().is_none_or(|whole| i32::try_from(whole).is_err()) => {
            Ok(number.to_string())
        }
        Json::Number(_) | Json::Bool(_) => {
            let mut refusal = expected("text", json);
            refusal.cause.push_str("; put it in quotes");
            Err(refusal)
        }
        _ => Err(expected("text", json)),
    }
}

fn bytes(json: &Json) -> Option<Vec<u8>> {
    let standard = text(json).ok()?.replace('-', "+").replace('_', "/");
    BASE64.decode(standard.split_ascii_whitespace().collect::<String>().trim_end_matches('=')).ok()
}

fn float(json: &Json) -> Option<f64> {
    let Some(text) = json.as_str() else { return json.as_f64() };
    let hexadecimal = || u32::from_str_radix(text.strip_prefix("0x").or(text.strip_prefix("0X"))?, 16).ok();
    text.trim().parse().ok().or_else(|| hexadecimal().map(f64::from))
}

#[allow(clippy::cast_possible_truncation, reason = "the cast saturates, and callers check the range")]
fn integer(json: &Json) -> Option<i128> {
    let exact = match json {
        Json::Number(number) => number.as_i128(),
        Json::String(text) => text.parse().ok(),
        _ => None,
    };
    exact.or_else(|| float(json).filter(|value| value.fract() == 0.0).map(|value| value as i128))
}

fn within(json: &Json, range: RangeInclusive<i128>) -> Result<Scalar, ScalarError> {
    match integer(json) {
        Some(value) if range.contains(&value) => Ok(Scalar::Int(value)),
        Some(_) => Err(expected(&format!("a whole number from {} to {}", range.start(), range.end()), json)),
        None => Err(expected("a whole number", json)),
    }
}

fn enumerated(values: &EnumDescriptor, json: &Json) -> Result<i32, ScalarError> {
    let name = json.as_str().unwrap_or_default();
    let by_name = values
        .get_value_by_name(name)
        .or_else(|| values.values().find(|value| value.name().eq_ignore_ascii_case(name)));
    by_name.map(|value| value.number()).or_else(|| integer(json)?.try_into().ok()).ok_or_else(|| {
        let names: Vec<_> = values.values().map(|value| value.name().to_owned()).collect();
        let hint = match nearest(name, &names) {
            _ if json.is_boolean() => " (YAML reads a bare on, off, yes or no that way: quote it)".to_owned(),
            Some(near) => format!(" (did you mean {near}?)"),
            None => String::new(),
        };
        let cause = format!("found {}{hint}, expected one of {}", describe(json), names.join(", "));
        ScalarError { code: "InvalidEnum", cause }
    })
}

/// Reads `1.5s` as nanoseconds.
pub(super) fn duration(json: &Json) -> Result<i128, ScalarError> {
    let text = json.as_str().map_or_else(|| json.to_string(), str::to_owned);
    seconds(&text).ok_or_else(|| {
        let meant = humantime::parse_duration(&text)
            .ok()
            .and_then(|duration| duration.as_nanos().try_into().ok())
            .or_else(|| seconds(&format!("{text}s")))
            .filter(|nanos| nanos / NANOS_PER_SECOND <= MAX_DURATION_SECONDS);
        let cause = match meant.map(Scalar::Duration) {
            Some(meant) => format!("a duration is seconds followed by \"s\": write {meant}, not {text}"),
            None => expected("a duration in seconds, such as 5s or 0.25s", json).cause,
        };
        ScalarError { code: "InvalidDuration", cause }
    })
}

fn seconds(text: &str) -> Option<i128> {
    let number = text.strip_suffix('s')?;
    let (sign, number) = number.strip_prefix('-').map_or((1, number), |rest| (-1, rest));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    if !is_digits(whole) || !is_digits(fraction) || fraction.len() > 9 {
        return None;
    }
    let whole = whole.parse().ok().filter(|whole: &i128| *whole <= MAX_DURATION_SECONDS)?;
    Some(sign * (whole * NANOS_PER_SECOND + format!("{fraction:0<9}").parse::<i128>().ok()?))
}
