//! The observer against a model of istiod, on a simulated clock.

#[path = "istio/bench.rs"]
mod bench;
#[path = "istio/model.rs"]
mod model;
#[path = "istio/promise.rs"]
mod promise;
#[path = "istio/rounds.rs"]
mod rounds;
