//! `/debug/configz`: the objects in an istiod's store.

use std::{collections::HashMap, sync::Arc};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Error;
use crate::{
    model::{istio_kinds::KINDS, object::Name},
    sources::istio::reach::{Spec, Specs},
};

/// The kinds whose objects change how far other objects reach.
const CONSULTED: [&str; 3] = ["ServiceEntry", "Sidecar", "VirtualService"];

/// The version of an object that an istiod has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listed {
    /// Its `metadata.generation`.
    pub generation: i64,
    /// `None` if it is not a number.
    pub resource_version: Option<u64>,
}

/// An istiod's store.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// By UID.
    pub versions: HashMap<String, Listed>,
    /// The objects that change how far others reach, including those that istiod derives from Gateway API.
    pub specs: Specs,
}

#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(default)]
    kind: String,
    metadata: Metadata,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
}

/// Objects that istiod derives from others have neither a UID nor a generation.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    #[serde(default)]
    namespace: String,
    uid: Option<String>,
    #[serde(default)]
    generation: i64,
    #[serde(default)]
    resource_version: String,
}

impl Listing {
    /// Parses a whole reply.
    pub fn parse(reply: &[u8]) -> Result<Self, Error> {
        let entries: Vec<Entry<'_>> = serde_json::from_slice(reply)?;
        let has_entries = !entries.is_empty();
        let mut listing = Self::default();
        for Entry { kind, metadata, spec } in entries {
            let Metadata { name, namespace, uid, generation, resource_version } = metadata;
            if let Some(uid) = uid {
                let listed = Listed { generation, resource_version: resource_version.parse().ok() };
                // Of two copies, the older generation is the one to wait for. A derived copy may skip other changes.
                let known = listing.versions.entry(uid).or_insert(listed);
                known.generation = known.generation.min(generation);
                known.resource_version = known.resource_version.max(listed.resource_version);
            }
            if let Some(kind) =
                KINDS.iter().find(|known| known.name == kind && CONSULTED.contains(&known.name))
            {
                let name = Name { kind, namespace, name };
                let spec = spec.and_then(|spec| serde_json::from_str(spec.get()).ok());
                let spec = spec.and_then(|spec| Spec::parse(&name, &spec)).unwrap_or_else(Spec::unknown);
                listing.specs.insert(name, Arc::new(spec));
            }
        }
        // Such a list would otherwise mean that everything has been deleted.
        if has_entries && listing.versions.is_empty() {
            return Err(Error::Shape("no object has a uid; is this Istio 1.26 or later?".to_owned()));
        }
        Ok(listing)
    }
}
