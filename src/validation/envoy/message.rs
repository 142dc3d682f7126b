//! A protobuf message as it was read from JSON, which remembers where each value was written.

use std::{collections::BTreeMap, fmt};

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde_json::Value as Json;

use crate::model::finding::quote;

pub(super) const NANOS_PER_SECOND: i128 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub(super) enum Scalar {
    Bool(bool),
    /// Any integer type, or an enum's number.
    Int(i128),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    /// In nanoseconds. Only field rules see this; on the wire a duration is a message.
    Duration(i128),
}

pub(super) enum Value<'a> {
    Scalar(Scalar),
    Message(Message<'a>),
    /// A value that could not be read. No rule applies to it.
    Invalid,
}

pub(super) struct Message<'a> {
    pub descriptor: MessageDescriptor,
    /// By field number.
    pub fields: BTreeMap<u32, Field<'a>>,
}

pub(super) struct Field<'a> {
    pub descriptor: FieldDescriptor,
    pub path: String,
    /// Exactly one, unless the field is a list or a map. A map's are sorted by key.
    pub items: Vec<Item<'a>>,
}

pub(super) struct Item<'a> {
    pub path: String,
    /// Present in a map.
    pub key: Option<Scalar>,
    pub value: Value<'a>,
    pub source: &'a Json,
}

impl Scalar {
    /// The value of a field that is not set. Messages have none.
    pub(super) fn zero(kind: &Kind) -> Option<Self> {
        Some(match kind {
            Kind::Message(_) => return None,
            Kind::Bool => Self::Bool(false),
            Kind::Float | Kind::Double => Self::Float(0.0),
            Kind::String => Self::Text(String::new()),
            Kind::Bytes => Self::Bytes(Vec::new()),
            _ => Self::Int(0),
        })
    }

    pub(super) fn is_zero(&self) -> bool {
        match self {
            Self::Bool(value) => !value,
            Self::Int(value) | Self::Duration(value) => *value == 0,
            Self::Float(value) => *value == 0.0,
            Self::Text(value) => value.is_empty(),
            Self::Bytes(value) => value.is_empty(),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Text(value) => f.write_str(&quote(value)),
            Self::Bytes(value) => write!(f, "{} bytes", value.len()),
            Self::Duration(nanos) => {
                let sign = if *nanos < 0 { "-" } else { "" };
                let exact =
                    format!("{}.{:09}", nanos.abs() / NANOS_PER_SECOND, nanos.abs() % NANOS_PER_SECOND);
                write!(f, "{sign}{}s", exact.trim_end_matches('0').trim_end_matches('.'))
            }
        }
    }
}

impl<'a> Message<'a> {
    pub(super) fn new(descriptor: &MessageDescriptor) -> Self {
        Self { descriptor: descriptor.clone(), fields: BTreeMap::new() }
    }

    /// Sets a singular field of a well-known type, whose field numbers are fixed.
    pub(super) fn with(mut self, number: u32, value: Value<'a>, source: &'a Json, path: &str) -> Self {
        if let Some(descriptor) = self.descriptor.get_field(number) {
            let item = Item { path: path.to_owned(), key: None, value, source };
            self.fields.insert(number, Field { descriptor, path: path.to_owned(), items: vec![item] });
        }
        self
    }

    pub(super) fn item(&self, name: &str) -> Option<&Item<'a>> {
        self.fields.values().find(|field| field.descriptor.name() == name)?.items.first()
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &Value<'a>> {
        let field = self.fields.values().find(|field| field.descriptor.name() == name);
        field.into_iter().flat_map(|field| &field.items).map(|item| &item.value)
    }

    /// The messages in a field, whether it is a list or not.
    pub(super) fn children(&self, name: &str) -> impl Iterator<Item = &Self> {
        self.values(name).filter_map(|value| match value {
            Value::Message(message) => Some(message),
            _ => None,
        })
    }

    /// The strings in a field, whether it is a list or not.
    pub(super) fn texts(&self, name: &str) -> impl Iterator<Item = &str> {
        self.values(name).filter_map(|value| match value {
            Value::Scalar(Scalar::Text(text)) => Some(text.as_str()),
            _ => None,
        })
    }

    /// A string field, which is empty if it is not set.
    pub(super) fn text(&self, name: &str) -> &str {
        self.texts(name).next().unwrap_or_default()
    }

    pub(super) fn scalar(&self, name: &str) -> Option<&Scalar> {
        match &self.item(name)?.value {
            Value::Scalar(scalar) => Some(scalar),
            _ => None,
        }
    }
}

/// The kind of a field's items: for a map, that of its values.
pub(super) fn item_kind(field: &FieldDescriptor) -> Kind {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => entry.map_entry_value_field().kind(),
        kind => kind,
    }
}
