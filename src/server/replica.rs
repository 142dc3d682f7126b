//! The I/O of replication: the Leases, the links between replicas, and requests that a follower forwards.

pub mod forward;
pub mod leases;
pub mod link;

use std::{sync::Arc, time::Duration};

use crate::replication::election::MEMBER_PREFIX;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The name, and a suffix that tells this run from every other.
    pub id: Arc<str>,
    pub name: String,
    pub address: String,
    pub pod_uid: Option<String>,
    pub drain_time: Duration,
}

impl Settings {
    pub fn lease(&self) -> String {
        format!("{MEMBER_PREFIX}{}", self.name)
    }
}
