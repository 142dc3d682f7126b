//! An entry from the side of its proxies. An invalid generation goes to nobody, so nobody lacks it.

use super::Entry;
use crate::ledger::{
    Phase, Standing,
    query::State,
    roll::Excerpt,
    roster::{ProxyIndex, Roster},
};

impl Entry {
    /// Whether the source cannot say just now who has this generation.
    pub(in crate::ledger) fn is_unsettled(&self) -> bool {
        !self.is_invalid() && (!self.processed || self.doubt.is_some())
    }

    /// `None` if every proxy is known to have it.
    pub(in crate::ledger) fn excerpt(&self) -> Option<Excerpt> {
        let proxies = &self.proxies;
        let is_whole = proxies.acked.len() == proxies.all.len() && self.newcomers.is_empty();
        if self.is_invalid() || (is_whole && !self.is_unsettled()) {
            return None;
        }
        let is_refusal =
            |(proxy, problem): (&u32, &Standing)| (*proxy, matches!(problem, Standing::Rejected(_)));
        Some(Excerpt {
            all: proxies.all.clone(),
            acked: proxies.acked.clone(),
            problems: proxies.problems.iter().map(is_refusal).collect(),
            newcomers: self.newcomers.clone(),
            is_unsettled: self.is_unsettled(),
        })
    }

    /// `None` if the object does not concern the proxy.
    pub(in crate::ledger) fn holding(&self, proxy: ProxyIndex, roster: &Roster) -> Option<(State, Standing)> {
        if self.is_invalid() {
            return None;
        }
        let standing = if self.frozen.is_some() {
            self.proxies.get(proxy)
        } else {
            self.worst(proxy, roster, |_| true)
        }?;
        let is_unsure = standing == Standing::Acked && self.is_unsettled();
        Some((if is_unsure { State::Unknown } else { State::from(&standing) }, standing))
    }

    /// The proxies that count and are not up to date.
    pub(in crate::ledger) fn laggards(&self) -> impl Iterator<Item = (ProxyIndex, Standing)> {
        let behind = (!self.is_invalid()).then(|| &self.proxies.all - &self.proxies.acked);
        behind.into_iter().flatten().filter_map(|proxy| Some((proxy, self.proxies.get(proxy)?)))
    }

    fn is_invalid(&self) -> bool {
        matches!(self.phase, Phase::Invalid { .. })
    }
}
