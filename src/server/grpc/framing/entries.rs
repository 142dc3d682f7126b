//! Counts the entries of an encoded message's lists and maps, which are what takes memory once it is decoded.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost_reflect::{Cardinality, Kind, MessageDescriptor};

/// As prost's.
const MAX_DEPTH: usize = 100;

/// `None` if it is malformed. prost would find that a field overruns its message only after decoding it.
pub(super) fn count(ty: &MessageDescriptor, mut message: &[u8], depth: usize) -> Option<usize> {
    let mut entries = 0;
    while !message.is_empty() {
        let (number, wire_type) = decode_key(&mut message).ok()?;
        let field = ty.get_field(number);
        entries += usize::from(field.as_ref().is_some_and(|f| f.cardinality() == Cardinality::Repeated));
        match field.map(|field| field.kind()) {
            Some(Kind::Message(inner)) if wire_type == WireType::LengthDelimited => {
                let length = decode_varint(&mut message).ok()?.try_into().ok()?;
                let value = message.split_off(..length).filter(|_| depth < MAX_DEPTH)?;
                entries += count(&inner, value, depth + 1)?;
            }
            _ => skip_field(wire_type, number, &mut message, DecodeContext::default()).ok()?,
        }
    }
    Some(entries)
}
