//! The layers of logic, called directly and on a fake clock.

#[path = "../support/mod.rs"]
mod support;

mod analysis;
mod engine;
mod fuzz;
mod gateway;
mod istio;
mod layers;
mod relay;
