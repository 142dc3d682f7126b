//! The engine and simulated proxies, stepped together on a fake clock.

mod blame;
mod counting;
mod cut_off;
mod deletions;
mod earlier;
mod fleet;
mod history;
mod keeping;
mod model;
mod ordering;
mod protocol;
mod referents;
mod reports;
mod restores;
mod shared_ids;
mod sharing;
mod simulation;
mod wait;
mod world;
mod writes;
