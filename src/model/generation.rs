//! One generation of an `XdsConfig`, as validation hands it to the ADS server.

use kube::core::Selector;

use super::resource::{Digest, Resource};

/// A generation as validation left it.
#[derive(Debug)]
pub enum Generation {
    Valid(Content),
    Invalid { selector: Selector },
}

/// A valid generation of an object, as it is given to the server.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    pub generation: i64,
    /// Of the spec that it was compiled from.
    pub spec_digest: Digest,
    pub selector: Selector,
    pub resources: Vec<Resource>,
    /// What validation said. It is kept because a stored generation is never validated again.
    pub warnings: Vec<String>,
}
