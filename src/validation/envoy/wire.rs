//! Encodes a message so that equal configs give equal bytes: fields by number, map entries by key,
//! and no field that holds its default.

use prost::encoding::{WireType, encode_key, encode_varint};
use prost_reflect::Kind;

use super::message::{Field, Message, Scalar, Value};

pub(super) fn encode(message: &Message<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    for field in message.fields.values() {
        write_field(field, &mut out);
    }
    out
}

fn write_field(field: &Field<'_>, out: &mut Vec<u8>) {
    let (descriptor, kind) = (&field.descriptor, field.descriptor.kind());
    let number = descriptor.number();
    if let Some(entry) = kind.as_message().filter(|_| descriptor.is_map()) {
        for item in &field.items {
            let mut pair = Vec::new();
            if let Some(key) = &item.key {
                write_scalar(1, &entry.map_entry_key_field().kind(), key, &mut pair);
            }
            write_value(2, &entry.map_entry_value_field().kind(), &item.value, &mut pair);
            write_delimited(number, &pair, out);
        }
    } else if descriptor.is_packed() {
        let mut run = Vec::new();
        for item in &field.items {
            if let Value::Scalar(scalar) = &item.value {
                write_payload(&kind, scalar, &mut run);
            }
        }
        if !run.is_empty() {
            write_delimited(number, &run, out);
        }
    } else {
        let keeps_default = descriptor.is_list() || descriptor.supports_presence();
        for item in &field.items {
            match &item.value {
                Value::Scalar(scalar) if !keeps_default && scalar.is_zero() => {}
                // The payload of an `Any` is a message in a bytes field.
                Value::Message(payload) if !keeps_default => {
                    let payload = encode(payload);
                    if !payload.is_empty() {
                        write_delimited(number, &payload, out);
                    }
                }
                value => write_value(number, &kind, value, out),
            }
        }
    }
}

fn write_value(number: u32, kind: &Kind, value: &Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Scalar(scalar) => write_scalar(number, kind, scalar, out),
        Value::Message(message) => write_delimited(number, &encode(message), out),
        Value::Invalid => {}
    }
}

fn write_scalar(number: u32, kind: &Kind, scalar: &Scalar, out: &mut Vec<u8>) {
    encode_key(number, kind.wire_type(), out);
    write_payload(kind, scalar, out);
}

fn write_delimited(number: u32, bytes: &[u8], out: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, out);
    write_with_length(bytes, out);
}

fn write_with_length(bytes: &[u8], out: &mut Vec<u8>) {
    encode_varint(bytes.len() as u64, out);
    out.extend(bytes);
}

#[allow(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "reading checked the range, and the wire holds two's complement"
)]
fn write_payload(kind: &Kind, scalar: &Scalar, out: &mut Vec<u8>) {
    match scalar {
        Scalar::Bool(value) => out.push(u8::from(*value)),
        Scalar::Text(text) => write_with_length(text.as_bytes(), out),
        Scalar::Bytes(bytes) => write_with_length(bytes, out),
        Scalar::Float(value) if *kind == Kind::Float => out.extend((*value as f32).to_le_bytes()),
        Scalar::Float(value) => out.extend(value.to_le_bytes()),
        Scalar::Int(value) | Scalar::Duration(value) => match kind {
            Kind::Fixed32 | Kind::Sfixed32 => out.extend((*value as u32).to_le_bytes()),
            Kind::Fixed64 | Kind::Sfixed64 => out.extend((*value as u64).to_le_bytes()),
            Kind::Sint32 | Kind::Sint64 => encode_varint(((value << 1) ^ (value >> 127)) as u64, out),
            _ => encode_varint(*value as u64, out),
        },
    }
}
