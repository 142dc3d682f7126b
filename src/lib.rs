//! rollcall says on a Kubernetes object's status whether its config has reached the proxies.
//!
//! The modules below are layers, and each imports only from those before it. `docs/architecture.md` follows
//! an edit through them, and `tests/logic/layers.rs` enforces the order.
//!
//! The product is the `rollcall` binary. The modules are public only so that the binary and the tests can
//! reach them, and any release may change them.
#![doc(hidden)]
#![allow(missing_docs, reason = "the library is hidden from the API docs")]

// Logic. It uses no tokio, socket or clock: the time is an argument.
pub mod model;

pub mod rollout;
pub mod validation;

pub mod sources;

pub mod replication;

pub mod engine;

// I/O.
pub mod logging;

pub mod kubernetes;

pub mod server;

pub mod relay;
pub mod sim;

pub mod cli;
