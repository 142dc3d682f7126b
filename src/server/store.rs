//! Where `XdsConfig` objects come from: a cluster, or a directory of files.

pub mod census;
pub mod directory;
pub mod revisions;
pub mod watch;
