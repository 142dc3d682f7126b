//! The types that every other layer uses: objects, kinds, statuses, findings and xDS resources.

pub(crate) mod backoff;
pub mod beacon;
pub mod finding;
pub mod gateway_kinds;
pub mod generation;
pub mod istio_kinds;
pub mod label_selector;
pub mod object;
pub mod pem;
pub mod proto;
pub mod resource;
pub mod secret;
pub mod service;
pub mod source;
pub mod status;
pub mod text;
pub(crate) mod timers;
pub mod view;
