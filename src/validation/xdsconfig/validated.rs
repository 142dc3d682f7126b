//! The result of validating one generation of an `XdsConfig` on the server.

use serde_json::Value;

use super::{compile, undeliverable};
use crate::{
    model::{
        generation::{Content, Generation},
        object::Meta,
        resource::Digest,
        status::Validation,
        text,
    },
    validation::envoy::Schema,
};

#[derive(Debug)]
pub struct Validated {
    pub generation: Generation,
    pub errors: Vec<String>,
}

impl Validated {
    pub fn new(schema: &Schema, generation: i64, spec: &Value) -> Self {
        let compiled = compile(schema, spec);
        let (errors, warnings) = Validation::split(&compiled.findings);
        let (selector, resources) = (compiled.selector, compiled.resources);
        if errors.is_empty() {
            Content { generation, spec_digest: Digest::of_json(spec), selector, resources, warnings }.into()
        } else {
            Self { generation: Generation::Invalid { selector }, errors }
        }
    }

    /// Whether a proxy would ACK some of it and never put that into effect.
    pub fn is_undeliverable(&self) -> bool {
        self.errors.iter().any(|error| undeliverable::is_about_delivery(error))
    }

    /// `origin` is the file and line, if there are any.
    pub fn log(&self, meta: &Meta, origin: Option<&str>) {
        let (object, generation) = (text::line(&meta.name.to_string(), 400), meta.generation);
        if self.errors.is_empty() {
            tracing::debug!(object, generation, origin, "new generation");
        } else {
            tracing::warn!(
                object,
                generation,
                origin,
                errors = text::line(&self.errors.join("; "), 1000),
                "invalid, and not served"
            );
        }
    }
}

impl From<Content> for Validated {
    fn from(content: Content) -> Self {
        Self { generation: Generation::Valid(content), errors: Vec::new() }
    }
}
