//! The `XdsConfig` object: its schema, and how one becomes resources to serve.

mod compile;
pub mod crd;
mod entry;
mod from;
mod selector;
mod undeliverable;
mod validated;

pub use self::{
    compile::{Compiled, compile, compile_against, missing_references, missing_references_against},
    from::{path_of, placeholders},
    validated::Validated,
};
