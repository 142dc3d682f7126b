//! Advice on unknown fields and types, and on a bootstrap that was given instead of resources.

use prost_reflect::{FieldDescriptor, MessageDescriptor};
use serde_json::Value as Json;

use super::Schema;
use crate::model::finding::{Finding, MAX_QUOTED_CHARS, nearest, quote};

/// The most edits between a mistyped type name and the one that is suggested.
const MAX_TYPE_SLIP: usize = 3;

pub(crate) const BOOTSTRAP_ADVICE: &str = "this is an Envoy bootstrap; list each of its listeners and \
    clusters under spec.resources of an XdsConfig, with an \"@type\" such as \
    type.googleapis.com/envoy.config.listener.v3.Listener";

pub(crate) fn is_bootstrap(json: &Json) -> bool {
    ["static_resources", "staticResources", "dynamic_resources", "dynamicResources", "admin", "node"]
        .iter()
        .any(|key| json.get(key).is_some())
}

/// Explains a key that `message` does not have, and gives the field that was probably meant.
pub(super) fn unknown_field(message: &MessageDescriptor, key: &str) -> (String, Option<FieldDescriptor>) {
    let names: Vec<_> = message.fields().map(|field| field.name().to_owned()).collect();
    let meant = nearest(key, &names).and_then(|name| message.get_field_by_name(name));
    let is_camel_case = !key.contains('_') && key.chars().skip(1).any(|c| c.is_ascii_uppercase());
    let hint = match &meant {
        Some(field) if is_camel_case => format!("; did you mean {:?}?", field.json_name()),
        Some(field) => format!("; did you mean {:?}?", field.name()),
        None if key == "config" && names.iter().any(|name| name == "typed_config") => {
            "; the v3 API has \"typed_config\", with an \"@type\"".to_owned()
        }
        None if (1..=8).contains(&names.len()) => format!("; it has {}", names.join(", ")),
        None => String::new(),
    };
    (format!("{} has no field {}{hint}", message.name(), quote(key)), meant)
}

pub(super) fn is_v2(type_name: &str) -> bool {
    type_name.starts_with("envoy.") && type_name.split('.').any(|part| part.starts_with("v2"))
}

impl Schema {
    /// The known type whose name is only a few edits from `name`.
    pub(super) fn mistyped_name(&self, name: &str) -> Option<String> {
        let similar = self.pool().all_messages().filter_map(|known| {
            let known =
                Some(known.full_name()).filter(|known| known.len().abs_diff(name.len()) <= MAX_TYPE_SLIP)?;
            Some((strsim::osa_distance(name, known), known.to_owned()))
        });
        similar.min().and_then(|(distance, known)| (distance <= MAX_TYPE_SLIP).then_some(known))
    }

    /// Explains a type URL that names no known message.
    pub(crate) fn unknown_type(&self, url: &str, path: String) -> Finding {
        let name = url.rsplit('/').next().unwrap_or_default();
        let last_word = |name: &str| name.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
        let short = last_word(name);
        let known: Vec<_> =
            self.pool().all_messages().map(|message| message.full_name().to_owned()).collect();
        // A name that many extensions share, such as `Config`, says nothing about which was meant.
        let same_name = || {
            let namesakes: Vec<_> = known.iter().filter(|known| last_word(known) == short).collect();
            let is_telling = namesakes.len() <= 4;
            namesakes.into_iter().filter(|_| is_telling).min_by_key(|known| strsim::levenshtein(name, known))
        };
        let suggest = |near: Option<&String>| {
            near.map_or_else(|| ".".to_owned(), |near| format!("; did you mean type.googleapis.com/{near}?"))
        };
        if name.len() > MAX_QUOTED_CHARS {
            return Finding::error("UnknownType", path, format!("unknown type {}", quote(name)));
        }
        if is_v2(name) {
            let cause = format!("{} is from the v2 API, which Envoy has removed", quote(name));
            return Finding::error("V2Type", path, cause + &suggest(same_name()));
        }
        let slip = self.mistyped_name(name);
        let cause = format!(
            "unknown type {}{} For a custom or contrib extension, pass its descriptors with --descriptors \
             or wrap its config in a TypedStruct",
            quote(name),
            suggest(slip.as_ref().or_else(same_name)),
        );
        Finding::error("UnknownType", path, cause)
    }
}
