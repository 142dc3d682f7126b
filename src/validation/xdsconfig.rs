//! The `XdsConfig` object: its schema, and how one becomes resources to serve.

mod compile;
pub mod crd;
mod entry;
mod limits;
mod selector;
mod validated;

pub use self::{
    compile::{Compiled, compile, missing_references},
    validated::Validated,
};
