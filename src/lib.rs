//! rollcall says on a Kubernetes object's status whether its config has reached the proxies.
//!
//! The product is the `rollcall` binary. These modules are public only so that the binary and the
//! tests can reach them, and any release may change them.
#![allow(missing_docs, reason = "every module is hidden from the API docs")]

#[doc(hidden)]
pub mod access;
#[doc(hidden)]
pub mod ads;
#[doc(hidden)]
pub mod analysis;
#[doc(hidden)]
pub mod api;
#[doc(hidden)]
pub mod app;
mod backoff;
#[doc(hidden)]
pub mod check;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod cluster;
#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod envoy;
#[doc(hidden)]
pub mod finding;
#[doc(hidden)]
pub mod goal;
#[doc(hidden)]
pub mod hub;
#[doc(hidden)]
pub mod intake;
#[doc(hidden)]
pub mod istio;
#[doc(hidden)]
pub mod leadership;
#[doc(hidden)]
pub mod ledger;
#[doc(hidden)]
pub mod logging;
#[doc(hidden)]
pub mod manifest;
#[doc(hidden)]
pub mod metrics;
#[doc(hidden)]
pub mod object;
#[doc(hidden)]
pub mod proto;
mod reflection;
#[doc(hidden)]
pub mod replica;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod resource;
mod signal;
#[doc(hidden)]
pub mod sim;
#[doc(hidden)]
pub mod status;
#[doc(hidden)]
pub mod store;
#[doc(hidden)]
pub mod text;
#[doc(hidden)]
pub mod track;
#[doc(hidden)]
pub mod verdict;
#[doc(hidden)]
pub mod view;
#[doc(hidden)]
pub mod xdsconfig;
