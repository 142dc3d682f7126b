//! Makes up JSON for any of Envoy's types from its descriptor, to reach the types that no fixture has.

use std::sync::LazyLock;

use fastrand::Rng;
use prost_reflect::{DescriptorPool, FieldDescriptor, Kind, MessageDescriptor};
use serde_json::{Map, Value as Json, json};

use crate::fuzz::mangle;

static TYPES: LazyLock<Vec<MessageDescriptor>> = LazyLock::new(|| {
    DescriptorPool::decode(rollcall::validation::envoy::BUILT_IN).unwrap().all_messages().collect()
});

/// A message of a random type, with its `@type`.
pub(crate) fn any(depth: u8, rng: &mut Rng) -> Json {
    let ty = &TYPES[rng.usize(..TYPES.len())];
    let mut json = fields(ty, depth, rng);
    json.insert("@type".to_owned(), format!("type.googleapis.com/{}", ty.full_name()).into());
    json.into()
}

fn fields(ty: &MessageDescriptor, depth: u8, rng: &mut Rng) -> Map<String, Json> {
    let mut json = Map::new();
    for field in ty.fields().filter(|_| depth > 0) {
        if rng.usize(..ty.fields().len()) < 3 {
            json.insert(field.name().to_owned(), entries(&field, depth - 1, rng));
        }
    }
    json
}

fn entries(field: &FieldDescriptor, depth: u8, rng: &mut Rng) -> Json {
    let count = 0..rng.u8(..3);
    match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            let kind = entry.map_entry_value_field().kind();
            count.map(|_| (text(rng), value(&kind, depth, rng))).collect()
        }
        kind if field.is_list() => count.map(|_| value(&kind, depth, rng)).collect(),
        kind => value(&kind, depth, rng),
    }
}

fn text(rng: &mut Rng) -> String {
    let usual = ["a", "1", "true", "10.0.0.1", "x-header", "/path", "example.com", "YQ==", "a(b"];
    let usual = usual[rng.usize(..usual.len())];
    if rng.u8(..4) == 0 { mangle::text(usual, rng) } else { usual.to_owned() }
}

fn value(kind: &Kind, depth: u8, rng: &mut Rng) -> Json {
    match kind {
        _ if rng.u8(..40) == 0 => mangle::word(rng).into(),
        Kind::Message(ty) => match ty.full_name().strip_prefix("google.protobuf.") {
            Some("Any" | "Struct" | "Value") => any(depth, rng),
            Some("Duration") if rng.bool() => {
                format!("{}.{}s", mangle::number(rng), mangle::number(rng)).into()
            }
            Some("Duration") => {
                json!({"seconds": mangle::number(rng).cast_signed(), "nanos": mangle::number(rng)})
            }
            Some("Timestamp") => mangle::text("2026-01-02T03:04:05.678+01:00", rng).into(),

            Some(name) if name.ends_with("Value") && name != "ListValue" => {
                ty.get_field(1).map_or(Json::Null, |inner| value(&inner.kind(), depth, rng))
            }
            _ => fields(ty, depth, rng).into(),
        },
        Kind::Enum(ty) if rng.u8(..4) > 0 => {
            ty.values().nth(rng.usize(..ty.values().len())).unwrap().name().into()
        }
        Kind::Bool => rng.bool().into(),
        Kind::String | Kind::Bytes => text(rng).into(),
        Kind::Double | Kind::Float => [0.0, 0.5, -1.0, 100.0, 1e300][rng.usize(..5)].into(),
        _ => mangle::number(rng).cast_signed().into(),
    }
}
