//! Reads JSON into a message as Envoy's loader does, reporting every fault instead of the first.

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde_json::{Map, Value as Json};

use super::{
    Schema, hints, istiod,
    message::{Field, Item, Message, Scalar, Value, item_kind},
    scalar,
    scalar::ScalarError,
};
use crate::model::finding::{Finding, path};

/// Suggestions cost time, so reading stops after this many faults.
const MAX_ERRORS: usize = 60;

/// Whose JSON parser to imitate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    Envoy,
    Istiod,
}

pub(super) struct Reader<'s> {
    pub schema: &'s Schema,
    pub dialect: Dialect,
    pub findings: Vec<Finding>,
    errors: usize,
}

impl<'s> Reader<'s> {
    pub(super) fn new(schema: &'s Schema) -> Self {
        Self { schema, dialect: Dialect::Envoy, findings: Vec::new(), errors: 0 }
    }

    pub(super) fn fail<T>(&mut self, error: Finding) -> Option<T> {
        self.errors += 1;
        self.findings.push(error);
        None
    }

    pub(super) fn refuse<T>(&mut self, refusal: ScalarError, path: &str) -> Option<T> {
        self.fail(Finding::error(refusal.code, path, refusal.cause))
    }

    /// Reads a message whose fields stand beside the `@type` that names it.
    pub(super) fn packed<'a>(
        &mut self,
        descriptor: &MessageDescriptor,
        json: &'a Json,
        path: &str,
    ) -> Option<Message<'a>> {
        let entries = self.mapping(json, path)?.iter().filter(|(key, _)| *key != "@type");
        Some(self.fields(descriptor, entries, path))
    }

    pub(super) fn plain<'a>(
        &mut self,
        descriptor: &MessageDescriptor,
        json: &'a Json,
        path: &str,
    ) -> Option<Message<'a>> {
        let entries = self.mapping(json, path)?.iter();
        Some(self.fields(descriptor, entries, path))
    }

    pub(super) fn mapping<'a>(&mut self, json: &'a Json, path: &str) -> Option<&'a Map<String, Json>> {
        json.as_object().or_else(|| self.refuse(scalar::expected("a mapping", json), path))
    }

    fn fields<'a>(
        &mut self,
        descriptor: &MessageDescriptor,
        entries: impl Iterator<Item = (&'a String, &'a Json)>,
        parent: &str,
    ) -> Message<'a> {
        let mut message = Message::new(descriptor);
        let mut misspelt = Vec::new();
        for (key, json) in entries {
            let path = path::key(parent, key);
            match descriptor.get_field_by_name(key).or_else(|| descriptor.get_field_by_json_name(key)) {
                Some(field) if json.is_null() && !holds_null(&field) => {}
                Some(field) => {
                    let field = self.field(field, json, path);
                    self.insert(&mut message, field, key);
                }
                None if self.errors >= MAX_ERRORS => {}
                None => {
                    let (cause, meant) = hints::unknown_field(descriptor, key);
                    misspelt.extend(meant.map(|field| (field.number(), json, path.clone())));
                    self.fail::<()>(Finding::error("UnknownField", path, cause));
                }
            }
        }
        // A misspelling gets one finding: the field that was meant is not also reported as missing.
        for (number, json, path) in misspelt {
            if !message.fields.contains_key(&number) {
                message = message.with(number, Value::Invalid, json, &path);
            }
        }
        message
    }

    fn insert<'a>(&mut self, message: &mut Message<'a>, field: Field<'a>, key: &str) {
        let descriptor = &field.descriptor;
        if message.fields.contains_key(&descriptor.number()) {
            let (used, ignored) = (descriptor.name(), descriptor.json_name());
            let cause = format!("{used} and {ignored} are the same field; {ignored} is ignored");
            self.findings.push(Finding::warning("DuplicateField", &field.path, cause));
            if key != used {
                return;
            }
        } else if let Some(oneof) = descriptor.containing_oneof()
            && let Some(rival) = oneof.fields().find(|rival| message.fields.contains_key(&rival.number()))
        {
            let cause = format!("only one of {} and {} may be set", rival.name(), descriptor.name());
            self.fail::<()>(Finding::error("ConflictingFields", &field.path, cause));
        }
        message.fields.insert(descriptor.number(), field);
    }

    pub(super) fn field<'a>(
        &mut self,
        descriptor: FieldDescriptor,
        json: &'a Json,
        path: String,
    ) -> Field<'a> {
        let kind = item_kind(&descriptor);
        let mut items = Vec::new();
        match descriptor.kind() {
            Kind::Message(entry) if descriptor.is_map() => {
                items = self.map(&entry.map_entry_key_field().kind(), &kind, json, &path);
            }
            _ if descriptor.is_list() => self.list(&kind, json, &path, &mut items),
            _ => items.push(self.item(&kind, json, path.clone())),
        }
        Field { descriptor, path, items }
    }

    /// Envoy takes a lone item for a list, and flattens a list of lists.
    fn list<'a>(&mut self, kind: &Kind, json: &'a Json, path: &str, items: &mut Vec<Item<'a>>) {
        let is_lenient = self.dialect == Dialect::Envoy;
        let Some(elements) = json.as_array() else {
            if !is_lenient {
                self.refuse::<()>(scalar::expected("a list", json), path);
            }
            return items.push(self.item(kind, json, path.to_owned()));
        };
        for (index, element) in elements.iter().enumerate() {
            let path = path::index(path, index);
            if is_lenient && element.is_array() && !is_message(kind, "google.protobuf.Value") {
                self.list(kind, element, &path, items);
            } else {
                items.push(self.item(kind, element, path));
            }
        }
    }

    fn map<'a>(&mut self, keys: &Kind, values: &Kind, json: &'a Json, path: &str) -> Vec<Item<'a>> {
        let Some(entries) = self.mapping(json, path) else {
            return vec![Item { path: path.to_owned(), key: None, value: Value::Invalid, source: json }];
        };
        let mut items = Vec::new();
        for (key, json) in entries {
            let path = path::key(path, key);
            let key = self.scalar(keys, &Json::from(key.as_str()), &path);
            items.push(Item { key, ..self.item(values, json, path) });
        }
        items.sort_by(|a, b| a.key.partial_cmp(&b.key).expect("a map's keys are never floats"));
        items
    }

    pub(super) fn item<'a>(&mut self, kind: &Kind, json: &'a Json, path: String) -> Item<'a> {
        let value = match kind {
            _ if self.errors >= MAX_ERRORS => None,
            Kind::Message(descriptor) => self.message(descriptor, json, &path).map(Value::Message),
            _ if json.is_null() => Scalar::zero(kind).map(Value::Scalar),
            _ => self.scalar(kind, json, &path).map(Value::Scalar),
        };
        Item { path, key: None, value: value.unwrap_or(Value::Invalid), source: json }
    }

    fn scalar(&mut self, kind: &Kind, json: &Json, path: &str) -> Option<Scalar> {
        let spelling =
            if self.dialect == Dialect::Istiod { istiod::check_spelling(kind, json) } else { Ok(()) };
        match spelling.and_then(|()| scalar::read(kind, json)) {
            Ok(scalar) => {
                if *kind == Kind::String && json.is_f64() {
                    let cause =
                        format!("this number is taken as the text {scalar}; quote it to keep its spelling");
                    self.findings.push(Finding::warning("UnquotedText", path, cause));
                }
                Some(scalar)
            }
            Err(refusal) => self.refuse(refusal, path),
        }
    }
}

fn is_message(kind: &Kind, name: &str) -> bool {
    kind.as_message().is_some_and(|message| message.full_name() == name)
}

/// Anywhere else, null means that the field is not set.
fn holds_null(field: &FieldDescriptor) -> bool {
    let kind = field.kind();
    !field.is_list()
        && (is_message(&kind, "google.protobuf.Value")
            || kind.as_enum().is_some_and(|values| values.full_name() == "google.protobuf.NullValue"))
}
