//! The fields that Envoy's API marks as sensitive, such as private keys.

use std::collections::HashSet;

use bytes::Bytes;
use prost::Message as _;
use prost_reflect::{DescriptorPool, DynamicMessage, Kind, MessageDescriptor, ReflectMessage as _, Value};
use prost_types::{Struct, value::Kind as Json};

use super::{
    Schema,
    dynamic::{child, get, text},
    message,
    message::{Field, item_kind},
    references::MAX_DEPTH,
    well_known::is_typed_struct,
};
use crate::model::{finding::Finding, resource::Resource, text::REDACTED};

/// The full names of the sensitive fields.
pub(super) fn fields(pool: &DescriptorPool) -> HashSet<String> {
    let Some(mark) = pool.get_extension_by_name("udpa.annotations.sensitive") else { return HashSet::new() };
    let mut marked = HashSet::new();
    for message in pool.all_messages() {
        let fields =
            message.fields().filter(|field| *field.options().get_extension(&mark) == Value::Bool(true));
        marked.extend(fields.map(|field| field.full_name().to_owned()));
    }
    marked
}

/// Warns if a sensitive field holds the secret itself, and not the name of a file or a variable.
pub(super) fn inline_secret(field: &Field<'_>) -> Option<Finding> {
    // Maps of text and user names are marked too, but are seldom secret.
    let is_secret = |value: &message::Value<'_>| match value {
        message::Value::Scalar(scalar) => !scalar.is_zero() && !field.descriptor.is_map(),
        message::Value::Message(source) => {
            ["inline_string", "inline_bytes", "key"].iter().any(|name| source.item(name).is_some())
        }
        message::Value::Invalid => false,
    };
    let item = field.items.iter().find(|item| is_secret(&item.value))?;
    let cause = "whoever can read this object or connect as one of its proxies can read this secret; give it to \
                 the proxy through secretsFrom, as a file or from an SDS server";
    (!field.descriptor.name().ends_with("username"))
        .then(|| Finding::warning("InlineSecret", &item.path, cause))
}

/// Takes the value out of each finding that quotes one at or below these paths.
pub(super) fn unquote(findings: &mut [Finding], paths: &[String]) {
    let paths: HashSet<_> = paths.iter().map(String::as_str).collect();
    for Finding { path, cause, .. } in findings {
        let mut parents = path.match_indices(['.', '[']).map(|(at, _)| &path[..at]);
        if (paths.contains(path.as_str()) || parents.any(|parent| paths.contains(parent)))
            && let Some(at) = cause.find("found \"")
        {
            cause.replace_range(at.., &format!("found {REDACTED}"));
        }
    }
}

impl Schema {
    /// The resource's body as Envoy's `config_dump` shows it: in a sensitive field, all text is replaced and
    /// other values are left out.
    pub fn redact(&self, resource: &Resource) -> Bytes {
        self.redact_encoded(self.resource(resource.key.ty), &resource.body, false, 0)
    }

    /// A body that cannot be decoded is left out, since it may hold a secret.
    fn redact_encoded(&self, ty: MessageDescriptor, body: &Bytes, is_secret: bool, depth: usize) -> Bytes {
        match DynamicMessage::decode(ty, body.clone()) {
            Ok(mut message) if depth <= MAX_DEPTH => {
                let has_changed = self.redact_message(&mut message, is_secret, depth);
                if has_changed { message.encode_to_vec().into() } else { body.clone() }
            }
            _ => Bytes::new(),
        }
    }

    /// Returns whether the message may have changed. The functions below do the same.
    fn redact_message(&self, message: &mut DynamicMessage, is_secret: bool, depth: usize) -> bool {
        let descriptor = message.descriptor();
        if descriptor.full_name() == "google.protobuf.Any" {
            return self.redact_any(message, is_secret, depth + 1);
        }
        if is_typed_struct(&descriptor) {
            return self.redact_typed_struct(message, is_secret);
        }
        let mut has_changed = false;
        for (field, value) in message.fields_mut() {
            let is_secret = is_secret || self.is_sensitive(&field);
            has_changed |= self.redact_value(value, &item_kind(&field), is_secret, depth + 1);
        }
        has_changed
    }

    fn redact_value(&self, value: &mut Value, kind: &Kind, is_secret: bool, depth: usize) -> bool {
        let each = |has_changed, item| self.redact_value(item, kind, is_secret, depth) || has_changed;
        match value {
            Value::Message(message) => return self.redact_message(message, is_secret, depth),
            Value::List(items) => return items.iter_mut().fold(false, each),
            Value::Map(entries) => return entries.values_mut().fold(false, each),
            _ if !is_secret => {}
            Value::String(text) => REDACTED.clone_into(text),
            Value::Bytes(bytes) => *bytes = Bytes::from_static(REDACTED.as_bytes()),
            other => *other = Value::default_value(kind),
        }
        is_secret
    }

    fn redact_any(&self, any: &mut DynamicMessage, is_secret: bool, depth: usize) -> bool {
        let Some(payload) = get(any, "value").and_then(Value::as_bytes) else { return false };
        let ty = self.by_url(text(any, "type_url"));
        let redacted = ty.map(|ty| self.redact_encoded(ty, payload, is_secret, depth)).unwrap_or_default();
        let has_changed = redacted != payload;
        any.set_field_by_name("value", Value::Bytes(redacted));
        has_changed
    }

    fn redact_typed_struct(&self, wrapper: &mut DynamicMessage, is_secret: bool) -> bool {
        let ty = self.by_url(text(wrapper, "type_url"));
        let Some(value) = child(wrapper, "value") else { return false };
        let original: Struct = value.transcode_to().unwrap_or_default();
        let mut content = original.clone();
        self.redact_object(&mut content, ty, is_secret);
        let mut redacted = DynamicMessage::new(value.descriptor());
        // If this fails, the content is left out.
        _ = redacted.transcode_from(&content);
        wrapper.set_field_by_name("value", Value::Message(redacted));
        content != original
    }

    /// Redacts JSON that represents a message. `ty` is its type, if that is known.
    fn redact_object(&self, object: &mut Struct, ty: Option<MessageDescriptor>, is_secret: bool) {
        let named = |key| match object.fields.get(key)?.kind.as_ref()? {
            Json::StringValue(url) => self.by_url(url),
            _ => None,
        };
        let ty = named("@type").or(ty);
        let wrapped =
            ty.as_ref().filter(|ty| is_typed_struct(ty)).and_then(|_| named("type_url").or(named("typeUrl")));
        for (key, value) in object.fields.iter_mut().filter(|(key, _)| *key != "@type") {
            let field =
                ty.as_ref().and_then(|ty| ty.get_field_by_name(key).or(ty.get_field_by_json_name(key)));
            let is_secret = is_secret || field.as_ref().is_some_and(|field| self.is_sensitive(field));
            let inner = wrapped.clone().or_else(|| item_kind(field.as_ref()?).as_message().cloned());
            match &mut value.kind {
                Some(Json::StructValue(map)) if field.is_some_and(|field| field.is_map()) => {
                    for entry in map.fields.values_mut() {
                        self.redact_json(&mut entry.kind, inner.as_ref(), is_secret);
                    }
                }
                json => self.redact_json(json, inner.as_ref(), is_secret),
            }
        }
    }

    fn redact_json(&self, json: &mut Option<Json>, ty: Option<&MessageDescriptor>, is_secret: bool) {
        match json {
            Some(Json::StructValue(object)) => self.redact_object(object, ty.cloned(), is_secret),
            Some(Json::ListValue(list)) => {
                for item in &mut list.values {
                    self.redact_json(&mut item.kind, ty, is_secret);
                }
            }
            _ if is_secret => *json = Some(Json::StringValue(REDACTED.to_owned())),
            _ => {}
        }
    }

    /// The names of the string and bytes fields that are sensitive, or are inside one that is.
    #[cfg(test)]
    fn sensitive_leaves(&self) -> std::collections::BTreeSet<String> {
        let all = self.pool().all_messages().flat_map(|message| message.fields().collect::<Vec<_>>());
        let mut next: Vec<_> = all.filter(|field| self.is_sensitive(field)).collect();
        let mut leaves = std::collections::BTreeSet::new();
        while let Some(field) = next.pop() {
            match field.kind() {
                Kind::Message(message) => next.extend(message.fields()),
                Kind::String | Kind::Bytes => _ = leaves.insert(field.name().to_owned()),
                _ => {}
            }
        }
        leaves
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::text::nack;

    #[test]
    fn every_sensitive_string_of_envoys_api_is_redacted_in_a_nack() {
        let leaves = Schema::load(&[]).unwrap().sensitive_leaves();
        assert!(leaves.contains("inline_string"), "{leaves:?}");
        let is_shown = |name: &&String| nack(&format!(r#"{{ {name}: "SECRET" }}"#), 1000).contains("SECRET");
        let shown: Vec<_> = leaves.iter().filter(is_shown).collect();
        // These only say where the secret is.
        assert_eq!(shown, ["environment_variable", "filename", "path", "type_url"]);
    }
}
