//! Questions about one entry's proxies. An invalid generation is sent to no proxy, so no proxy lacks it.

use super::Entry;
use crate::rollout::ledger::{
    AckState, Phase,
    fleet::Excerpt,
    query::State,
    registry::{ProxyIndex, ProxyRegistry},
};

impl Entry {
    /// Whether the source cannot say just now who has this generation.
    pub(in crate::rollout::ledger) fn is_unsettled(&self) -> bool {
        !self.is_invalid() && (!self.processed || self.uncertainty().is_some())
    }

    /// `None` if every proxy is known to have it, and none drains.
    pub(in crate::rollout::ledger) fn excerpt(&self) -> Option<Excerpt> {
        let proxies = &self.proxies;
        let is_whole = proxies.acked.len() == proxies.all.len()
            && proxies.draining.is_empty()
            && self.newcomers.is_empty();
        if self.is_invalid() || (is_whole && !self.is_unsettled()) {
            return None;
        }
        let is_refusal =
            |(proxy, problem): (&u32, &AckState)| (*proxy, matches!(problem, AckState::Rejected(_)));
        Some(Excerpt {
            all: proxies.all.clone(),
            acked: self.up_to_date().into_owned(),
            draining: proxies.draining.clone(),
            problems: proxies
                .problems
                .iter()
                .filter(|(_, it)| **it > AckState::Pending)
                .map(is_refusal)
                .collect(),
            newcomers: self.newcomers.clone(),
            is_unsettled: self.is_unsettled(),
        })
    }

    /// `None` if the object does not concern the proxy.
    pub(in crate::rollout::ledger) fn holding(
        &self,
        proxy: ProxyIndex,
        registry: &ProxyRegistry,
    ) -> Option<(State, AckState)> {
        let ack_state = if self.frozen.is_some() {
            self.proxies.get(proxy)
        } else {
            self.worst(&registry.proxy_streams(proxy), |_| true)
        }?;
        let state = if self.is_invalid() {
            State::Invalid
        } else if ack_state == AckState::Draining && self.phase == Phase::Deleted {
            State::Pending
        } else if ack_state.is_acked() && self.is_unsettled() {
            State::Unknown
        } else {
            State::from(&ack_state)
        };
        Some((state, ack_state))
    }

    /// The proxies that count and are not up to date.
    pub(in crate::rollout::ledger) fn laggards(&self) -> Vec<(ProxyIndex, AckState)> {
        if self.is_invalid() {
            return Vec::new();
        }
        let behind = &self.proxies.all - &*self.up_to_date();
        behind.iter().filter_map(|proxy| Some((proxy, self.proxies.get(proxy)?))).collect()
    }

    fn is_invalid(&self) -> bool {
        matches!(self.phase, Phase::Invalid { .. })
    }
}
