//! Checks a message against Envoy's field rules, including the content of each `Any` and `TypedStruct`.

use std::collections::HashSet;

use prost_reflect::{FieldDescriptor, Kind};

use super::{
    Schema,
    message::{Field, Item, Message, NANOS_PER_SECOND, Scalar, Value, item_kind},
    read::Reader,
    rules::{Constraint, MessageRules, Rules},
    sensitive, strictness,
    well_known::{Form, is_typed_struct},
};
use crate::model::finding::{Finding, Level, path};

/// Envoy counts a duration in nanoseconds, in 64 bits.
const TOO_LONG: i128 = i64::MAX as i128 / NANOS_PER_SECOND * NANOS_PER_SECOND;

/// Adds to the `findings` that reading the message gave.
pub(super) fn check(
    schema: &Schema,
    message: &Message<'_>,
    path: &str,
    findings: Vec<Finding>,
) -> Vec<Finding> {
    let mut enforcer = Enforcer { schema, findings, level: Level::Error, sensitive_paths: Vec::new() };
    enforcer.message(message, path, None);
    sensitive::unquote(&mut enforcer.findings, &enforcer.sensitive_paths);
    enforcer.findings
}

struct Enforcer<'s> {
    schema: &'s Schema,
    findings: Vec<Finding>,
    /// The level that a broken rule gets in the part that is being checked.
    level: Level,
    sensitive_paths: Vec<String>,
}

impl Enforcer<'_> {
    fn report(&mut self, code: &'static str, path: &str, cause: String) {
        self.findings.push(Finding { code, level: self.level, path: path.to_owned(), cause });
    }

    /// Runs `check` with errors turned into warnings, unless Envoy is sure to enforce them.
    fn scoped(&mut self, is_enforced: bool, check: impl FnOnce(&mut Self)) {
        let outer = self.level;
        if !is_enforced {
            self.level = Level::Warning;
        }
        check(self);
        self.level = outer;
    }

    /// `holder` is the field that the message is in.
    fn message(&mut self, message: &Message<'_>, path: &str, holder: Option<&FieldDescriptor>) {
        let rules = self.schema.rules(&message.descriptor);
        if let Some(rules) = rules {
            self.unset_fields(message, rules, path);
        }
        if let Some(cause) = strictness::lack_of_type(message) {
            self.findings.push(Finding::warning("MissingConfig", path, cause));
        }
        let is_optional = message.scalar("is_optional") == Some(&Scalar::Bool(true));
        for (number, field) in &message.fields {
            let rules = rules.and_then(|rules| rules.fields.get(number)).map(|(_, rules)| rules);
            let slot = holder.filter(|_| strictness::is_envelope(&message.descriptor));
            let is_payload = field.descriptor.name().ends_with("config");
            if self.schema.is_sensitive(&field.descriptor) {
                self.sensitive_paths.push(field.path.clone());
                self.findings.extend(sensitive::inline_secret(field));
            }
            let is_ignored = (is_optional && is_payload) || strictness::is_unread(message, &field.descriptor);
            self.scoped(!is_ignored, |this| {
                this.field(field, rules, slot.unwrap_or(&field.descriptor));
            });
        }
    }

    fn unset_fields(&mut self, message: &Message<'_>, rules: &MessageRules, path: &str) {
        let is_set = |field: &FieldDescriptor| message.fields.contains_key(&field.number());
        let owner = message.descriptor.name();
        for oneof in rules.required_oneofs.iter().filter(|oneof| !oneof.fields().any(|field| is_set(&field)))
        {
            let names: Vec<_> = oneof.fields().map(|field| field.name().to_owned()).collect();
            let choice = if names.len() == 1 { "" } else { "one of " };
            self.report("MissingField", path, format!("{owner} needs {choice}{}", names.join(", ")));
        }
        for (field, rules) in rules.fields.values() {
            if is_set(field) || field.containing_oneof().is_some() || rules.ignore_empty {
                continue;
            }
            let kind = field.kind();
            let refuses_default = |constraint: &Constraint| match Scalar::zero(&kind) {
                _ if field.is_list() || field.is_map() => constraint.broken_by_size(0).is_some(),
                Some(zero) => constraint.broken_by(&zero, &kind).is_some(),
                None => false,
            };
            if rules.required || rules.constraints.iter().any(refuses_default) {
                let cause = format!("{owner} needs {}", field.name());
                self.report("MissingField", &path::key(path, field.name()), cause);
            }
        }
    }

    fn field(&mut self, field: &Field<'_>, mut rules: Option<&Rules>, slot: &FieldDescriptor) {
        let kind = item_kind(&field.descriptor);
        if let Some(whole) = rules.filter(|_| field.descriptor.is_list() || field.descriptor.is_map()) {
            self.collection(field, whole);
            rules = whole.items.as_deref();
        }
        for item in &field.items {
            if let Some(rules) = rules
                && let Some(value) = comparable(&item.value)
            {
                self.scalar(&value, &kind, rules, &item.path);
            }
            if let Value::Message(message) = &item.value
                && !rules.is_some_and(|rules| rules.skip)
            {
                self.nested(message, item, slot);
            }
        }
    }

    fn collection(&mut self, field: &Field<'_>, rules: &Rules) {
        if rules.ignore_empty && field.items.is_empty() {
            return;
        }
        for constraint in &rules.constraints {
            if let Some(cause) = constraint.broken_by_size(field.items.len()) {
                self.report("FieldRule", &field.path, cause);
            }
            if matches!(constraint, Constraint::Unique) {
                let mut seen = HashSet::new();
                for item in &field.items {
                    if let Some(value) =
                        comparable(&item.value).filter(|value| !seen.insert(format!("{value:?}")))
                    {
                        self.report("FieldRule", &item.path, format!("must not repeat {value}"));
                    }
                }
            }
        }
        for item in &field.items {
            if let (Some(key), Some(rules)) = (&item.key, &rules.keys) {
                self.scalar(key, &Kind::String, rules, &item.path);
            }
        }
    }

    fn scalar(&mut self, value: &Scalar, kind: &Kind, rules: &Rules, path: &str) {
        if !(rules.ignore_empty && value.is_zero())
            && let Some(cause) =
                rules.constraints.iter().find_map(|constraint| constraint.broken_by(value, kind))
        {
            self.report("FieldRule", path, cause);
        }
    }

    fn nested(&mut self, message: &Message<'_>, item: &Item<'_>, slot: &FieldDescriptor) {
        match Form::of(&message.descriptor) {
            Form::Plain => self.message(message, &item.path, Some(slot)),
            Form::Any => {
                if let Some(Value::Message(payload)) = message.item("value").map(|item| &item.value) {
                    self.payload(payload, &item.path, slot);
                }
            }
            // Envoy bounds every duration, whether or not the field has a rule.
            Form::Duration if self.findings.last().is_none_or(|last| last.path != item.path) => {
                let cause = match comparable(&item.value) {
                    Some(value @ Scalar::Duration(..0)) => format!("must not be negative, found {value}"),
                    Some(value @ Scalar::Duration(TOO_LONG..)) => {
                        format!("must be less than {}, found {value}", Scalar::Duration(TOO_LONG))
                    }
                    _ => return,
                };
                self.report("FieldRule", &item.path, cause);
            }
            _ => {}
        }
    }

    fn payload(&mut self, payload: &Message<'_>, path: &str, slot: &FieldDescriptor) {
        if is_typed_struct(&payload.descriptor) {
            return self.typed_struct(payload, path, slot);
        }
        if let Some(cause) = strictness::misplacement(slot, &payload.descriptor) {
            self.report("MisplacedExtension", &path::key(path, "@type"), cause);
        }
        let is_checked = strictness::is_checked(slot, &payload.descriptor);
        self.scoped(is_checked, |this| this.message(payload, path, None));
    }

    /// The proxy converts a `TypedStruct` itself, so a type that is unknown here is no fault.
    fn typed_struct(&mut self, wrapper: &Message<'_>, path: &str, slot: &FieldDescriptor) {
        let Some(Scalar::Text(url)) = wrapper.scalar("type_url") else { return };
        let Some(descriptor) = self.schema.by_url(url) else { return };
        let content = match wrapper.item("value").map(|item| item.source) {
            Some(content) if !content.is_object() => return,
            content => content.unwrap_or(&serde_json::Value::Null),
        };
        let path = path::key(path, "value");
        let mut reader = Reader::new(self.schema);
        let payload = reader.message(&descriptor, content, &path);
        self.scoped(strictness::is_checked(slot, &descriptor), |this| {
            for finding in reader.findings {
                let floor = if finding.code == "UnknownType" { Level::Warning } else { this.level };
                this.findings.push(Finding { level: finding.level.max(floor), ..finding });
            }
            if let Some(payload) = payload {
                this.message(&payload, &path, None);
            }
        });
    }
}

/// What rules compare: a scalar, the content of a wrapper, or the length of a duration.
fn comparable(value: &Value<'_>) -> Option<Scalar> {
    let message = match value {
        Value::Scalar(scalar) => return Some(scalar.clone()),
        Value::Message(message) => message,
        Value::Invalid => return None,
    };
    let part = |name| match message.item(name) {
        Some(item) => comparable(&item.value),
        None => Scalar::zero(&message.descriptor.get_field_by_name(name)?.kind()),
    };
    match Form::of(&message.descriptor) {
        Form::Wrapper => part("value"),
        Form::Duration => match (part("seconds")?, part("nanos")?) {
            (Scalar::Int(seconds), Scalar::Int(nanos)) => {
                Some(Scalar::Duration(seconds * NANOS_PER_SECOND + nanos))
            }
            _ => None,
        },
        _ => None,
    }
}
