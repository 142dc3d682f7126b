//! Whether another rollcall server may have proxies that this engine does not count.

use std::{sync::Arc, time::Instant};

use super::Engine;
use crate::{
    model::source::Source,
    rollout::ledger::{Hold, UnknownReason},
};

const UNCHECKED: &str = "Waiting for the API server, to check that no other rollcall server has proxies.";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Exclusivity {
    #[default]
    Always,
    /// No other server takes a proxy before this time.
    Until(Instant),
    /// Another server may have proxies. The text is the message for the status.
    Shared(Arc<str>),
}

impl Engine {
    pub fn set_exclusivity(&mut self, exclusivity: Exclusivity) {
        self.exclusivity = exclusivity;
    }

    /// Puts a hold on the verdicts of all `XdsConfig` objects, or lifts it.
    pub(super) fn review_exclusivity(&mut self, now: Instant) {
        let hold = match &self.exclusivity {
            Exclusivity::Until(until) if now >= *until => Some(Hold {
                unknown_reason: UnknownReason::Awaiting(UNCHECKED.into()),
                spares_converged: true,
            }),
            Exclusivity::Shared(why) => {
                Some(Hold { unknown_reason: UnknownReason::Shared(why.clone()), spares_converged: false })
            }
            Exclusivity::Always | Exclusivity::Until(_) => None,
        };
        if self.hold != hold {
            for id in self.objects.ids_from(Source::Ads) {
                self.ledger.hold(id, hold.clone());
            }
            self.hold = hold;
        }
    }
}
