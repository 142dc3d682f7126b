//! A server that has lost the API server. Its config may be out of date, and others may soon reach verdicts without
//! it, so its proxies have to go elsewhere. It still serves new pods, since every other server may be cut off too.

use std::time::{Duration, Instant};

use super::Server;
use crate::{
    model::timers::Timers,
    rollout::ledger::{Ledger, StreamId},
};

/// Streams are ended in this many batches, so that the proxies do not all reach the other replicas at once.
const STEPS: u32 = 16;

/// How a server has lost the API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ApiServerOutage {
    /// Other servers may not know of a stream that was opened after this.
    pub last_contact: Instant,
    /// The other streams are ended in the second half of this time.
    pub shed_within: Duration,
}

pub(super) struct CutOff {
    pub(super) since: Instant,
    /// Nobody else may know of a stream that was opened after this. It is ended as soon as its proxy has config.
    pub(super) last_contact: Instant,
    /// When each open stream is ended.
    pub(super) evictions: Timers<StreamId>,
}

impl Server {
    /// Pass `None` while the server can reach the API server.
    pub fn set_cut_off(&mut self, outage: Option<ApiServerOutage>, now: Instant) {
        match (outage, &self.cut_off) {
            (Some(ApiServerOutage { last_contact, shed_within }), None) => {
                let eviction = |id: StreamId| {
                    let wait = shed_within / 2 + shed_within / 2 * (id.index() % STEPS) / STEPS;
                    (if self.streams.is_recent_with_config(id, last_contact) { now } else { now + wait }, id)
                };
                let evictions = self.live_streams().into_iter().map(eviction).collect();
                self.cut_off = Some(CutOff { since: now, last_contact, evictions });
            }
            (None, Some(_)) => {
                self.cut_off = None;
                // The proxies that were sent away may have found no other server.
                self.streams.extend_grace_until(now + self.settings.patience);
            }
            _ => {}
        }
    }

    pub fn is_cut_off(&self) -> bool {
        self.cut_off.is_some()
    }

    pub(super) fn evict(&mut self, ledger: &mut Ledger, now: Instant) {
        while let Some(cut_off) = &mut self.cut_off
            && let Some((_, id)) = cut_off.evictions.pop_due(now)
        {
            self.streams.evicted.extend(self.is_open(id).then_some(id));
            self.close(ledger, id, now);
        }
    }
}
