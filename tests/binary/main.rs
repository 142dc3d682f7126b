//! The `rollcall` binary as users run it, with no cluster.

#[path = "../support/mod.rs"]
mod support;

mod check;
mod serve;
