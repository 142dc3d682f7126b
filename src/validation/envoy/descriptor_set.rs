//! Merges a user's `FileDescriptorSet` with the types that are already known.

use prost::Message as _;
use prost_reflect::{DescriptorError, DescriptorPool};
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto, FileDescriptorSet};

/// A set made with `--include_imports` repeats Envoy's files, from whichever release it was built
/// against. The known ones are kept, unless that release is the newer.
pub(super) fn merge(mut known: DescriptorPool, set: &[u8]) -> Result<DescriptorPool, DescriptorError> {
    if !is_newer(set, &known) {
        known.decode_file_descriptor_set(set)?;
        return Ok(known);
    }
    let mut merged = DescriptorPool::decode(set)?;
    // A file can be added only after its imports. One that the newer release has renamed is never added.
    let mut waiting: Vec<_> = known.files().map(|file| file.encode_to_vec()).collect();
    loop {
        let before = waiting.len();
        waiting.retain(|file| merged.decode_file_descriptor_proto(file.as_slice()).is_err());
        if waiting.len() == before {
            return Ok(merged);
        }
    }
}

/// Envoy's stable API only grows, so a file that declares more is from a later release.
fn is_newer(set: &[u8], known: &DescriptorPool) -> bool {
    let size = |file: &FileDescriptorProto| declarations(&file.message_type, &file.enum_type);
    let files = FileDescriptorSet::decode(set).unwrap_or_default().file;
    files.iter().filter(|file| file.name().starts_with("envoy/")).any(|file| {
        known.get_file_by_name(file.name()).is_some_and(|old| size(file) > size(old.file_descriptor_proto()))
    })
}

fn declarations(messages: &[DescriptorProto], enums: &[EnumDescriptorProto]) -> usize {
    let of_message = |message: &DescriptorProto| {
        1 + message.field.len() + declarations(&message.nested_type, &message.enum_type)
    };
    messages.iter().map(of_message).chain(enums.iter().map(|values| values.value.len())).sum()
}
