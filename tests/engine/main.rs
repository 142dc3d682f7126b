//! The engine and simulated proxies, stepped together on a fake clock.

#[path = "../support/mod.rs"]
mod support;

mod blame;
mod counting;
mod model;
mod ordering;
mod protocol;
mod world;
mod writes;
