//! The counts and NACKs in a status.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How many of the proxies that count for an object are up to date.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Progress {
    /// Proxies that have acknowledged all of this generation.
    pub acked: u64,
    /// Proxies that should hold some of the object, or have yet to drop some of it.
    pub total: u64,
    /// Proxies that refused this generation.
    pub rejected: u64,
}

/// A proxy's refusal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rejection {
    /// The proxy, as `namespace/node-id`.
    pub proxy: String,
    /// The proxy's own words.
    pub error: String,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.acked, self.total)
    }
}
