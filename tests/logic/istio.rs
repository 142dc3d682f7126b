//! The observer against a model of istiod, on a simulated clock.

pub(crate) mod bench;
pub(crate) mod model;
mod promise;
mod rounds;
mod superseded;
mod teams;
