//! The `XdsConfig` object: its schema, and how one becomes resources to serve.

mod compile;
mod entry;
mod limits;
mod selector;

pub use self::compile::{Compiled, compile, missing_references};
