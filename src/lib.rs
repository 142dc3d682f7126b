//! rollcall says on a Kubernetes object's status whether its config has reached the proxies.
//!
//! The product is the `rollcall` binary. These modules are public only so that the binary and the
//! tests can reach them, and any release may change them.
#![allow(missing_docs, reason = "every module is hidden from the API docs")]

#[doc(hidden)]
pub mod check;
#[doc(hidden)]
pub mod envoy;
#[doc(hidden)]
pub mod finding;
#[doc(hidden)]
pub mod manifest;
#[doc(hidden)]
pub mod resource;
#[doc(hidden)]
pub mod xdsconfig;
