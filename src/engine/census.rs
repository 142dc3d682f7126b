//! The number of proxies that the next start has to wait for.

use super::Engine;
use crate::{replication::Replicas, sources::ads};

/// All that the stored census depends on. The census needs storing again only when this changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CensusInputs {
    counted: Option<u64>,
    awaited: u64,
    connected: u64,
    has_all_replicas: bool,
    relistings: u64,
}

impl Engine {
    /// While some proxies may be missing from the count, the result is no less than `stored`.
    pub fn census(&self, stored: u64) -> u64 {
        let CensusInputs { counted, awaited, has_all_replicas, .. } = self.census_inputs();
        let count = counted.unwrap_or(stored.max(awaited));
        if has_all_replicas { count } else { count.max(stored) }
    }

    pub fn census_inputs(&self) -> CensusInputs {
        CensusInputs {
            counted: self.ledger.census(),
            awaited: self.ledger.awaited_census(),
            connected: self.ledger.connected(ads::SOURCE),
            has_all_replicas: self.replicas.as_ref().is_none_or(Replicas::is_whole),
            relistings: self.relistings,
        }
    }
}
