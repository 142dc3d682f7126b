//! Infers which proxies have an Istio object, from the metrics and debug pages of an unmodified istiod.

pub mod labels;
pub mod observer;
pub mod reach;
pub mod reply;
