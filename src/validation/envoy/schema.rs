//! The message types that rollcall knows, and their field rules.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use prost_reflect::{DescriptorError, DescriptorPool, FieldDescriptor, MessageDescriptor};

use super::{descriptor_set, rules::MessageRules, sensitive, usual_files};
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

/// Some message types, and what their options say.
struct Types {
    pool: DescriptorPool,
    /// By the message's full name, for those that have any.
    rules: HashMap<String, MessageRules>,
    /// The full names of the fields that hold secrets.
    sensitive: HashSet<String>,
}

impl Types {
    fn new(pool: DescriptorPool) -> Self {
        let rules = pool
            .all_messages()
            .filter_map(|message| Some((message.full_name().to_owned(), MessageRules::of(&message)?)))
            .collect();
        Self { sensitive: sensitive::fields(&pool), pool, rules }
    }
}

fn decode(set: &[u8]) -> DescriptorPool {
    DescriptorPool::decode(set).expect("the build script wrote a complete set")
}

/// Types are looked for here first, so most processes never decode `ALL`.
static USUAL: LazyLock<Types> =
    LazyLock::new(|| Types::new(decode(&usual_files::select(BUILT_IN).expect("the build script wrote it"))));
static ALL: LazyLock<Types> = LazyLock::new(|| Types::new(decode(BUILT_IN)));

/// Envoy's API and any custom extension types. Load it once and share it.
pub struct Schema {
    /// Envoy's types merged with the custom ones, if there are any.
    merged: Option<Types>,
    requests: [MessageDescriptor; 2],
}

impl Schema {
    /// Adds each `FileDescriptorSet` to the built-in types.
    pub fn load(extra_descriptor_files: &[PathBuf]) -> Result<Self, LoadError> {
        let requests = ["DiscoveryRequest", "DeltaDiscoveryRequest"].map(|name| {
            by_url(&USUAL.pool, &format!("envoy.service.discovery.v3.{name}")).expect("it is built in")
        });
        let mut merged = None;
        for path in extra_descriptor_files {
            let set = read(path).map_err(|cause| LoadError::Read { path: path.clone(), cause })?;
            let pool = descriptor_set::merge(merged.unwrap_or_else(|| decode(BUILT_IN)), &set)
                .map_err(|cause| LoadError::Decode { path: path.clone(), cause })?;
            if let Some(ty) = ResourceType::ALL.into_iter().find(|ty| by_url(&pool, ty.url()).is_none()) {
                return Err(LoadError::Incompatible { path: path.clone(), ty });
            }
            merged = Some(pool);
        }
        Ok(Self { merged: merged.map(Types::new), requests })
    }

    /// The requests of state-of-the-world and of delta.
    pub fn discovery_requests(&self) -> [MessageDescriptor; 2] {
        self.requests.clone()
    }

    /// Every type.
    pub(super) fn pool(&self) -> &DescriptorPool {
        &self.merged.as_ref().unwrap_or_else(|| &ALL).pool
    }

    pub(crate) fn by_url(&self, url: &str) -> Option<MessageDescriptor> {
        let usual = self.merged.is_none().then(|| by_url(&USUAL.pool, url)).flatten();
        usual.or_else(|| by_url(self.pool(), url))
    }

    pub(super) fn resource(&self, ty: ResourceType) -> MessageDescriptor {
        self.by_url(ty.url()).expect("loading checked for every resource type")
    }

    pub(super) fn is_sensitive(&self, field: &FieldDescriptor) -> bool {
        self.types_in(field.parent_pool()).sensitive.contains(field.full_name())
    }

    pub(super) fn rules(&self, message: &MessageDescriptor) -> Option<&MessageRules> {
        self.types_in(message.parent_pool()).rules.get(message.full_name())
    }

    fn types_in(&self, pool: &DescriptorPool) -> &Types {
        self.merged.as_ref().unwrap_or_else(|| if *pool == USUAL.pool { &USUAL } else { &ALL })
    }
}

/// Protobuf ignores all of a type URL up to its last slash.
fn by_url(pool: &DescriptorPool, url: &str) -> Option<MessageDescriptor> {
    pool.get_message_by_name(url.rsplit('/').next()?)
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Schema").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_types_are_few_and_have_the_same_rules_as_among_all() {
        assert!(ResourceType::ALL.iter().all(|ty| by_url(&USUAL.pool, ty.url()).is_some()));
        assert!(USUAL.pool.all_messages().len() * 3 < ALL.pool.all_messages().len());
        let options = |types: &Types, message: &MessageDescriptor| {
            let rules = types.rules.get(message.full_name());
            let sensitive = message.fields().map(|field| types.sensitive.contains(field.full_name()));
            (
                rules.map(|rules| (rules.fields.len(), rules.required_oneofs.len())),
                sensitive.collect::<Vec<_>>(),
            )
        };
        for message in USUAL.pool.all_messages() {
            assert_eq!(options(&USUAL, &message), options(&ALL, &message), "{}", message.full_name());
        }
    }

    #[test]
    fn every_rule_in_envoys_api_is_implemented() {
        let schema = &*ALL;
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
