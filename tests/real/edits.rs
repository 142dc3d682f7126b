//! No edit or accident takes working config from an Envoy. Requests run throughout each test.

mod accidents;
mod drains;
mod mistakes;
mod rig;
mod traffic;

use serde_json::Value;

use crate::{
    envoy::backend,
    support::config::{cluster, endpoints, listener, routes, with},
};

/// The name of a route table, and of the object that has it.
const FRONT: &str = "storefront";

/// A cluster whose backend answers with `answer`.
fn backed_cluster(name: &str, answer: &'static str) -> Value {
    let mut assignment = endpoints(name, backend(answer));
    assignment.as_object_mut().unwrap().remove("@type");
    with(cluster(name, 1), "load_assignment", assignment)
}

/// A listener, its route table to the cluster `to`, and other resources.
fn front(to: &str, others: &[&Value]) -> Vec<Value> {
    [listener("web", 0, FRONT), routes(FRONT, to)]
        .into_iter()
        .chain(others.iter().copied().cloned())
        .collect()
}
