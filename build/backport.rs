//! Puts the fields of `proto/backports/fields.proto` into the messages that they belong to.

use prost_reflect::{
    DescriptorPool, DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, ReflectMessage as _, Value,
};

use crate::Result;

/// `pool` describes the files of `set` as they were before any change.
pub(crate) fn apply(pool: &DescriptorPool, set: &mut DynamicMessage) -> Result<()> {
    let option = pool.get_extension_by_name("rollcall.backports.target").ok_or("no target option")?;
    for source in option.parent_file().messages() {
        let name = source.options().get_extension(&option).as_str().unwrap_or_default().to_owned();
        let target =
            pool.get_message_by_name(&name).ok_or_else(|| format!("no message {name:?} to add to"))?;
        for field in source.fields() {
            add(set, &target, &field).ok_or_else(|| format!("cannot add {} to {name}", field.name()))?;
        }
    }
    list(set, "file")
        .ok_or("no files")?
        .retain(|file| file.as_message().is_none_or(|file| !is_named(file, option.parent_file().name())));
    Ok(())
}

fn add(set: &mut DynamicMessage, target: &MessageDescriptor, field: &FieldDescriptor) -> Option<()> {
    let mut added = DynamicMessage::new(
        set.descriptor().parent_pool().get_message_by_name("google.protobuf.FieldDescriptorProto")?,
    );
    added.transcode_from(field.field_descriptor_proto()).ok()?;

    let file = messages(set, "file").find(|file| is_named(file, target.parent_file().name()))?;
    let import = match field.kind() {
        Kind::Message(message) => Some(message.parent_file()),
        Kind::Enum(values) => Some(values.parent_file()),
        _ => None,
    };
    let imports = list(file, "dependency")?;
    imports.extend(
        import.map(|file| Value::String(file.name().to_owned())).filter(|name| !imports.contains(name)),
    );

    let fields = list(definition(file, target)?, "field")?;
    let number = added.get_field_by_name("number");
    fields.retain(|old| old.as_message().is_none_or(|old| old.get_field_by_name("number") != number));
    fields.push(Value::Message(added));
    Some(())
}

fn definition<'f>(
    file: &'f mut DynamicMessage,
    message: &MessageDescriptor,
) -> Option<&'f mut DynamicMessage> {
    let (holder, field) = match message.parent_message() {
        Some(parent) => (definition(file, &parent)?, "nested_type"),
        None => (file, "message_type"),
    };
    messages(holder, field).find(|candidate| is_named(candidate, message.name()))
}

fn is_named(message: &DynamicMessage, name: &str) -> bool {
    message.get_field_by_name("name").is_some_and(|value| value.as_str() == Some(name))
}

fn list<'m>(message: &'m mut DynamicMessage, field: &str) -> Option<&'m mut Vec<Value>> {
    message.get_field_by_name_mut(field)?.as_list_mut()
}

pub(crate) fn messages<'m>(
    message: &'m mut DynamicMessage,
    field: &str,
) -> impl Iterator<Item = &'m mut DynamicMessage> + use<'m> {
    list(message, field).into_iter().flatten().filter_map(Value::as_message_mut)
}
