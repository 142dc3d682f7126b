//! Random changes to bytes, to JSON and to protobuf.

use fastrand::Rng;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
use serde_json::{Value as Json, json};

use crate::fuzz::mutate;

const NUMBERS: [u64; 12] =
    [0, 1, 2, 3, 7, 255, 65_536, (1 << 31) - 1, (1 << 32) - 1, (1 << 63) - 1, 1 << 63, u64::MAX];
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "", "*", "/", ".", "-", "é", "😀", "\u{202e}", "\u{1b}[2J", "\0", "\r", "\n", "\t", " ", "\"", "'", "\\", "%", "{", "}",
    "[", "]", ",", ": ", "- ", "? ", "# ", "|\n", ">-\n", "&a ", "*a", "<<: ", "!!binary ", "!!int ", "!x ", "\n---\n", "\n...\n",
    "\u{feff}", "~", "null", "0x", "0o7", "1_0", ".inf", "NaN", "1e999", "9e14", "-0", "1:30", "s", "=", "::", "*.", "*/*",
    "9223372036854775807", "18446744073709551615", "-9223372036854775808", "170141183460469231731687303715884105727",
    "315576000000.999999999s", "9999-12-31T23:59:59Z", "type.googleapis.com/", "xdstp://",
];

pub(crate) fn word(rng: &mut Rng) -> String {
    let word = WORDS[rng.usize(..WORDS.len())];
    word.repeat(if rng.u8(..20) == 0 { rng.usize(..1200) } else { 1 })
}

pub(crate) fn number(rng: &mut Rng) -> u64 {
    NUMBERS[rng.usize(..NUMBERS.len())]
}

pub(crate) fn bytes(original: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut span = || {
        let start = rng.usize(..=original.len());
        let longest = [0, 1, 8, 200][rng.usize(..4)];
        start..original.len().min(start + rng.usize(..=longest))
    };
    let (place, other) = (span(), span());
    let new = match rng.u8(..12) {
        0 => return original[..place.start].to_vec(),
        1 | 2 => Vec::new(),
        3 => vec![rng.u8(..)],
        4..=6 => original[other].to_vec(),
        _ => word(rng).into_bytes(),
    };
    [&original[..place.start], &new, &original[place.end..]].concat()
}

pub(crate) fn text(original: &str, rng: &mut Rng) -> String {
    String::from_utf8_lossy(&bytes(original.as_bytes(), rng)).into_owned()
}

pub(crate) fn json(original: &Json, rng: &mut Rng) -> Json {
    let mut places = Vec::new();
    mutate::below(original, "", &mut places);
    let (Some(place), Some(other)) = (rng.choice(&places), rng.choice(&places)) else { return json!([[]]) };
    let new = match (rng.u8(..5), original.pointer(place).unwrap()) {
        (0, _) => original.pointer(other).unwrap().clone(),
        (1 | 2, Json::String(old)) => text(old, rng).into(),
        (1, Json::Number(_)) => number(rng).into(),
        (2, Json::Number(_)) => number(rng).cast_signed().into(),
        _ => return mutate::change(original, place, rng).0,
    };
    let mut changed = original.clone();
    *changed.pointer_mut(place).unwrap() = new;
    changed
}

#[derive(Clone)]
enum Value {
    Number(u64),
    Bytes(Vec<u8>),
}

/// `None` for what does not look like a message.
fn fields(mut message: &[u8]) -> Option<Vec<(u32, Value)>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let ((key, wire_type), number) = (decode_key(&mut message).ok()?, decode_varint(&mut message).ok()?);
        fields.push(match wire_type {
            WireType::Varint => (key, Value::Number(number)),
            WireType::LengthDelimited => {
                (key, Value::Bytes(message.split_off(..number.try_into().ok()?)?.to_vec()))
            }
            _ => return None,
        });
    }
    Some(fields)
}

/// Changes one field at any depth, and keeps the lengths around it right. `known` are strings that mean
/// something to the reader, such as names and nonces.
pub(crate) fn protobuf(original: &[u8], known: &[String], rng: &mut Rng) -> Vec<u8> {
    let Some(mut fields) = fields(original).filter(|_| rng.u8(..30) > 0) else { return bytes(original, rng) };
    let string = |rng: &mut Rng| {
        Value::Bytes(
            rng.choice(known).filter(|_| rng.u8(..4) > 0).cloned().unwrap_or_else(|| word(rng)).into(),
        )
    };
    let at = rng.usize(..fields.len().max(1));
    match (rng.u8(..10), fields.get(at).cloned()) {
        (0, _) | (_, None) => {
            let value = if rng.u8(..3) == 0 { Value::Number(number(rng)) } else { string(rng) };
            fields.push((rng.u32(1..9), value));
        }
        (1, _) => _ = fields.remove(at),
        (2, Some(field)) => fields.push(field),
        (_, Some((_, Value::Number(_)))) => fields[at].1 = Value::Number(number(rng)),
        (choice, Some((_, Value::Bytes(old)))) => {
            let is_text = !old.iter().any(u8::is_ascii_control);
            fields[at].1 =
                if is_text && choice < 8 { string(rng) } else { Value::Bytes(protobuf(&old, known, rng)) };
        }
    }
    let mut message = Vec::new();
    for (key, value) in fields {
        let (wire_type, number, rest) = match value {
            Value::Number(number) => (WireType::Varint, number, Vec::new()),
            Value::Bytes(bytes) => (WireType::LengthDelimited, bytes.len() as u64, bytes),
        };
        encode_key(key, wire_type, &mut message);
        encode_varint(number, &mut message);
        message.extend(rest);
    }
    message
}

/// Up to three changes on the wire.
pub(crate) fn encoded(original: Vec<u8>, known: &[String], rng: &mut Rng) -> Vec<u8> {
    (0..rng.u8(1..=3)).fold(original, |bytes, _| protobuf(&bytes, known, rng))
}

/// `None` if the changed message cannot be decoded.
pub(crate) fn message<M: prost::Message + Default>(
    original: &M,
    known: &[String],
    rng: &mut Rng,
) -> Option<M> {
    M::decode(encoded(original.encode_to_vec(), known, rng).as_slice()).ok()
}
