//! Everything behind `PassedValidation` and `rollcall check`.

pub mod analysis;
pub mod envoy;
mod go_duration;
pub mod istio;
mod limits;
pub mod manifest;
pub mod xdsconfig;
