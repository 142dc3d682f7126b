//! Where `XdsConfig` objects come from: a cluster, or a directory of files.

pub mod census;
pub mod deletions;
pub mod directory;
pub mod freshness;
pub mod revisions;
pub mod secrets;
pub mod servers;
pub mod services;
mod stored;
pub mod watch;

pub use self::stored::Stored;
