//! Looks up the fields of a decoded message by name.

use prost_reflect::{DynamicMessage, Value};

/// The field's value, if it is set.
pub(super) fn get<'m>(message: &'m DynamicMessage, name: &str) -> Option<&'m Value> {
    message.fields().find(|(field, _)| field.name() == name).map(|(_, value)| value)
}

pub(super) fn text<'m>(message: &'m DynamicMessage, name: &str) -> &'m str {
    get(message, name).and_then(Value::as_str).unwrap_or_default()
}

pub(super) fn child<'m>(message: &'m DynamicMessage, name: &str) -> Option<&'m DynamicMessage> {
    get(message, name)?.as_message()
}

/// The messages in a list field.
pub(super) fn children<'m>(
    message: &'m DynamicMessage,
    name: &str,
) -> impl Iterator<Item = &'m DynamicMessage> {
    get(message, name).and_then(Value::as_list).unwrap_or_default().iter().filter_map(Value::as_message)
}
