//! `/debug/configz`: the objects in a replica's store.

use std::collections::HashMap;

use serde::{Deserialize, de::IgnoredAny};

use super::Error;

/// Generations by UID.
#[derive(Clone, Debug, Default)]
pub struct Listing(pub HashMap<String, i64>);

#[derive(Deserialize)]
struct Entry {
    metadata: Metadata,
}

/// Objects that istiod derives from others have neither a UID nor a generation.
#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "name")]
    _name: IgnoredAny,
    uid: Option<String>,
    #[serde(default)]
    generation: i64,
}

impl Listing {
    pub fn parse(reply: &[u8]) -> Result<Self, Error> {
        let entries: Vec<Entry> = serde_json::from_slice(reply)?;
        let has_entries = !entries.is_empty();
        let mut generations = HashMap::new();
        for Metadata { uid, generation, .. } in entries.into_iter().map(|entry| entry.metadata) {
            if let Some(uid) = uid {
                // Of two copies, the older is the one to wait for.
                let known = generations.entry(uid).or_insert(generation);
                *known = generation.min(*known);
            }
        }
        // Taken at its word, such a list would say that everything has been deleted.
        if has_entries && generations.is_empty() {
            return Err(Error::Shape("no object has a uid".to_owned()));
        }
        Ok(Self(generations))
    }
}
