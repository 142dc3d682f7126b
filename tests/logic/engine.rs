//! The engine and simulated proxies, stepped together on a fake clock.

#[path = "../support/mod.rs"]
mod support;

mod blame;
mod counting;
mod history;
mod model;
mod ordering;
mod protocol;
mod reports;
mod roll;
mod sharing;
mod simulation;
mod world;
mod writes;
