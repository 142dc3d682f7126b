//! Conditions on Istio's own objects, worked out by watching a stock istiod from outside.
//!
//! [`observer`] and [`reply`] hold the logic. The rest reads istiod and the cluster for them.

mod access;
pub mod beacon;
mod discovery;
mod driver;
pub(crate) mod kinds;
mod objects;
pub mod observer;
mod pods;
pub mod reply;
mod scope;
mod settings;

pub use self::{
    driver::run,
    kinds::KINDS,
    settings::{Args, Settings},
};

/// What every message ends in when no beacon backs it.
const BEST_EFFORT: &str = "(best effort)";
