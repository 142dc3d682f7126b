//! Reads the types that have a JSON form of their own: `Any`, `Struct`, durations and wrappers.

use prost_reflect::{Kind, MessageDescriptor};
use serde_json::Value as Json;

use super::{
    istiod,
    message::{Message, NANOS_PER_SECOND, Scalar, Value},
    read::{Dialect, Reader},
    scalar,
};
use crate::model::finding::{Finding, path, quote};

/// Above this, a `Struct`'s floating-point number would lose digits.
const MAX_EXACT_INTEGER: u128 = 1 << 53;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Plain,
    Any,
    Duration,
    Timestamp,
    FieldMask,
    Wrapper,
    /// `Struct` and `ListValue`, which are written as their only field.
    Collection,
    Value,
}

impl Form {
    pub(super) fn of(descriptor: &MessageDescriptor) -> Self {
        match descriptor.full_name().strip_prefix("google.protobuf.") {
            Some("Any") => Self::Any,
            Some("Duration") => Self::Duration,
            Some("Timestamp") => Self::Timestamp,
            Some("FieldMask") => Self::FieldMask,
            Some("Struct" | "ListValue") => Self::Collection,
            Some("Value") => Self::Value,
            Some(name) if name.ends_with("Value") => Self::Wrapper,
            _ => Self::Plain,
        }
    }
}

pub(super) fn is_typed_struct(descriptor: &MessageDescriptor) -> bool {
    matches!(descriptor.full_name(), "xds.type.v3.TypedStruct" | "udpa.type.v1.TypedStruct")
}

impl Reader<'_> {
    pub(super) fn message<'a>(
        &mut self,
        descriptor: &MessageDescriptor,
        json: &'a Json,
        path: &str,
    ) -> Option<Message<'a>> {
        match Form::of(descriptor) {
            Form::Value => self.only_field(descriptor, value_field(json), json, path),
            _ if json.is_null() => Some(Message::new(descriptor)),
            Form::Collection => self.only_field(descriptor, 1, json, path),
            Form::Any => self.any(descriptor, json, path),
            Form::Plain => self.plain(descriptor, json, path),
            // Envoy also takes the rest field by field, as in `{seconds: 5}`.
            _ if json.is_object() && self.dialect == Dialect::Envoy => self.plain(descriptor, json, path),
            Form::Wrapper => self.only_field(descriptor, 1, json, path),
            Form::Duration => {
                let read = if self.dialect == Dialect::Istiod { istiod::duration } else { scalar::duration };
                let nanos = read(json).map_or_else(|refusal| self.refuse(refusal, path), Some)?;
                Some(time(descriptor, nanos / NANOS_PER_SECOND, nanos % NANOS_PER_SECOND, json, path))
            }
            Form::Timestamp => match json.as_str().map(str::parse::<prost_types::Timestamp>) {
                Some(Ok(at)) => Some(time(descriptor, at.seconds.into(), at.nanos.into(), json, path)),
                _ => self.refuse(scalar::expected("a time such as 2030-01-31T12:00:00Z", json), path),
            },
            Form::FieldMask if self.dialect == Dialect::Istiod => self.plain(descriptor, json, path),
            Form::FieldMask => self.field_mask(descriptor, json, path),
        }
    }

    fn only_field<'a>(
        &mut self,
        descriptor: &MessageDescriptor,
        number: u32,
        json: &'a Json,
        path: &str,
    ) -> Option<Message<'a>> {
        let mut message = Message::new(descriptor);
        message.fields.insert(number, self.field(descriptor.get_field(number)?, json, path.to_owned()));
        Some(message)
    }

    fn field_mask<'a>(
        &mut self,
        descriptor: &MessageDescriptor,
        json: &'a Json,
        path: &str,
    ) -> Option<Message<'a>> {
        let text = json.as_str().or_else(|| self.refuse(scalar::expected("field names", json), path))?;
        let mut message = self.only_field(descriptor, 1, json, path)?;
        let names = text.split(',').filter(|name| !name.is_empty()).map(|name| {
            let mut item = self.item(&Kind::String, json, path.to_owned());
            item.value = Value::Scalar(Scalar::Text(snake_case(name)));
            item
        });
        message.fields.get_mut(&1)?.items = names.collect();
        Some(message)
    }

    fn any<'a>(&mut self, descriptor: &MessageDescriptor, json: &'a Json, path: &str) -> Option<Message<'a>> {
        let entries = self.mapping(json, path)?;
        if entries.is_empty() && self.dialect == Dialect::Envoy {
            return Some(Message::new(descriptor));
        }
        let Some(url) = entries.get("@type") else {
            let cause = "needs an \"@type\" that names its message, such as type.googleapis.com/envoy.…";
            return self.fail(Finding::error("MissingType", path, cause));
        };
        let type_path = path::key(path, "@type");
        let url = url.as_str().or_else(|| self.refuse(scalar::expected("a type URL", url), &type_path))?;
        let Some(payload_type) = self.schema.by_url(url) else {
            return self.fail(match self.dialect {
                Dialect::Envoy => self.schema.unknown_type(url, type_path),
                Dialect::Istiod => self.schema.unknown_to_istiod(url, type_path)?,
            });
        };
        if url.rfind('/').is_none_or(|slash| slash == 0) {
            let cause = format!(
                "{} is not a URL; write type.googleapis.com/{}",
                quote(url),
                payload_type.full_name()
            );
            return self.fail(Finding::error("UnknownType", type_path, cause));
        }
        let payload = if Form::of(&payload_type) == Form::Plain {
            self.packed(&payload_type, json, path)?
        } else if let Some(stray) = entries.keys().find(|key| *key != "@type" && *key != "value") {
            let cause = format!("the content of a {} goes under \"value\"", payload_type.name());
            return self.fail(Finding::error("UnknownField", path::key(path, stray), cause));
        } else {
            self.message(&payload_type, &json["value"], &path::key(path, "value"))?
        };
        let url = Value::Scalar(Scalar::Text(url.to_owned()));
        Some(Message::new(descriptor).with(1, url, json, &type_path).with(
            2,
            Value::Message(payload),
            json,
            path,
        ))
    }
}

/// The number of the field of `google.protobuf.Value` that holds this JSON.
fn value_field(json: &Json) -> u32 {
    match json {
        Json::Null => 1,
        Json::Number(number) if number.as_i128().is_none_or(|n| n.unsigned_abs() <= MAX_EXACT_INTEGER) => 2,
        Json::Number(_) | Json::String(_) => 3,
        Json::Bool(_) => 4,
        Json::Object(_) => 5,
        Json::Array(_) => 6,
    }
}

fn time<'a>(
    descriptor: &MessageDescriptor,
    seconds: i128,
    nanos: i128,
    json: &'a Json,
    path: &str,
) -> Message<'a> {
    let whole = |number| Value::Scalar(Scalar::Int(number));
    Message::new(descriptor).with(1, whole(seconds), json, path).with(2, whole(nanos), json, path)
}

fn snake_case(name: &str) -> String {
    let letters =
        name.chars().flat_map(|c| [c.is_ascii_uppercase().then_some('_'), Some(c.to_ascii_lowercase())]);
    letters.flatten().collect()
}
