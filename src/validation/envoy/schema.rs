//! The message types that rollcall knows, and their field rules.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use prost_reflect::{DescriptorError, DescriptorPool, FieldDescriptor, MessageDescriptor};

use super::{descriptor_set, rules::MessageRules, sensitive};
use crate::model::resource::ResourceType;

/// Envoy's API as an encoded `FileDescriptorSet`.
pub const BUILT_IN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
const MAX_SET: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read descriptors from {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error(
        "{} is not a complete FileDescriptorSet ({cause}); make one with \
         `protoc --include_imports --descriptor_set_out=FILE`",
        path.display()
    )]
    Decode { path: PathBuf, cause: DescriptorError },
    #[error("{} redefines Envoy's API in a way that leaves no {ty}", path.display())]
    Incompatible { path: PathBuf, ty: ResourceType },
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut set = Vec::new();
    File::open(path)?.take(MAX_SET + 1).read_to_end(&mut set)?;
    if set.len() as u64 > MAX_SET {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_SET >> 20)));
    }
    Ok(set)
}

/// Envoy's API and any custom extension types. Load it once and share it.
pub struct Schema {
    pool: DescriptorPool,
    /// By the message's full name, for those that have any.
    rules: HashMap<String, MessageRules>,
    /// The full names of the fields that hold secrets.
    sensitive: HashSet<String>,
    requests: [MessageDescriptor; 2],
}

impl Schema {
    /// Adds each `FileDescriptorSet` to the built-in types.
    pub fn load(extra_descriptor_files: &[PathBuf]) -> Result<Self, LoadError> {
        // Schemas with no custom types share one copy of the built-in ones.
        static SHARED: OnceLock<DescriptorPool> = OnceLock::new();
        let decode = || DescriptorPool::decode(BUILT_IN).expect("the build script wrote a complete set");
        let mut pool =
            if extra_descriptor_files.is_empty() { SHARED.get_or_init(decode).clone() } else { decode() };
        let requests = ["DiscoveryRequest", "DeltaDiscoveryRequest"].map(|name| {
            pool.get_message_by_name(&format!("envoy.service.discovery.v3.{name}")).expect("it is built in")
        });
        for path in extra_descriptor_files {
            let set = read(path).map_err(|cause| LoadError::Read { path: path.clone(), cause })?;
            pool = descriptor_set::merge(pool, &set)
                .map_err(|cause| LoadError::Decode { path: path.clone(), cause })?;
            if let Some(ty) = ResourceType::ALL.into_iter().find(|ty| by_url(&pool, ty.url()).is_none()) {
                return Err(LoadError::Incompatible { path: path.clone(), ty });
            }
        }
        let rules = pool
            .all_messages()
            .filter_map(|message| Some((message.full_name().to_owned(), MessageRules::of(&message)?)))
            .collect();
        let sensitive = sensitive::fields(&pool);
        Ok(Self { pool, rules, sensitive, requests })
    }

    /// The requests of state-of-the-world and of delta.
    pub fn discovery_requests(&self) -> [MessageDescriptor; 2] {
        self.requests.clone()
    }

    pub(super) fn pool(&self) -> &DescriptorPool {
        &self.pool
    }

    pub(crate) fn by_url(&self, url: &str) -> Option<MessageDescriptor> {
        by_url(&self.pool, url)
    }

    pub(super) fn resource(&self, ty: ResourceType) -> MessageDescriptor {
        self.by_url(ty.url()).expect("loading checked for every resource type")
    }

    pub(super) fn is_sensitive(&self, field: &FieldDescriptor) -> bool {
        self.sensitive.contains(field.full_name())
    }

    pub(super) fn rules(&self, message: &MessageDescriptor) -> Option<&MessageRules> {
        self.rules.get(message.full_name())
    }
}

/// Protobuf ignores all of a type URL up to its last slash.
fn by_url(pool: &DescriptorPool, url: &str) -> Option<MessageDescriptor> {
    pool.get_message_by_name(url.rsplit('/').next()?)
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Schema").field("files", &self.pool.files().len()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rule_in_envoys_api_is_implemented() {
        let schema = Schema::load(&[]).unwrap();
        assert!(schema.rules.len() > 500, "only {} messages have rules", schema.rules.len());
        let lacking: Vec<_> = schema
            .rules
            .iter()
            .flat_map(|(message, rules)| {
                rules.unsupported.iter().map(move |rule| format!("{message}: {rule}"))
            })
            .collect();
        assert_eq!(lacking, [""; 0]);
    }
}
