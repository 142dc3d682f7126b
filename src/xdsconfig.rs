//! The `XdsConfig` object: its schema, and how one becomes resources to serve.
