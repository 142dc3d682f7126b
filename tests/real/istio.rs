//! Conditions on Istio's objects: against the model over HTTP, and against a real istiod.

mod charted;
pub(crate) mod harness;
pub(crate) mod istiod;
#[path = "../logic/istio/model.rs"]
mod model;
mod modelled;
mod replicated;
mod served;
pub(crate) mod sidecar;
mod stock;
mod teams;

use std::time::Duration;

use self::harness::{Kube, events, object, route, service_entry};
pub(crate) use self::stock::router::router;

/// Any write or round that was going to follow has had its turn.
const IDLE: Duration = Duration::from_secs(12);
