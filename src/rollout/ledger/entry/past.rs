//! What is known of an object's earlier generations.

use std::{cmp::Reverse, ops::RangeInclusive};

use crate::rollout::ledger::{AckState, Tally};

#[derive(Default)]
pub(in crate::rollout::ledger) struct EarlierGenerations {
    /// The last generation that every proxy had.
    converged: Option<i64>,
    /// Every proxy has had this generation or a later one.
    reached: Option<i64>,
    /// Generation numbers under which a source may still report content that a restore of etcd has lost.
    lost: Option<RangeInclusive<i64>>,
    /// Numbers up to this one may have been given to other content during an outage.
    distrusted: Option<i64>,
}

impl EarlierGenerations {
    pub(in crate::rollout::ledger) fn reached(&self) -> Option<i64> {
        self.reached
    }

    pub(in crate::rollout::ledger) fn is_ambiguous(&self, generation: i64) -> bool {
        self.lost.as_ref().is_some_and(|lost| lost.contains(&generation))
    }

    pub(in crate::rollout::ledger) fn converge(&mut self, generation: i64) {
        *self = Self { converged: Some(generation), reached: Some(generation), ..Self::default() };
    }

    pub(in crate::rollout::ledger) fn is_after_lost_range(&self, generation: i64) -> bool {
        Some(generation) > self.distrusted && self.lost.as_ref().is_none_or(|lost| generation > *lost.end())
    }

    pub(in crate::rollout::ledger) fn reach(&mut self, generation: i64) {
        if self.is_after_lost_range(generation) {
            self.reached = self.reached.max(Some(generation));
        }
    }

    /// Notes that some proxies may be given an earlier generation again.
    pub(in crate::rollout::ledger) fn fall_back(&mut self) {
        self.reached = self.converged;
    }

    /// Forgets everything, since a restore has made the numbers up to `latest` available again. `by_number` is for a
    /// source that knows generations only by their numbers.
    pub(in crate::rollout::ledger) fn rewind(&mut self, latest: i64, by_number: bool) {
        let lost = self.lost.take().unwrap_or(latest..=latest);
        let oldest = self.reached.unwrap_or(1).min(*lost.start());
        *self = Self { lost: by_number.then(|| oldest..=latest.max(*lost.end())), ..Self::default() };
    }

    pub(in crate::rollout::ledger) fn distrust(&mut self, latest: i64) {
        *self = Self { lost: self.lost.take(), distrusted: Some(latest), ..Self::default() };
    }

    /// Takes the oldest generation that any proxy has, if that is known of all of them.
    pub(in crate::rollout::ledger) fn review(&mut self, proxies: &Tally) {
        if proxies.acked.len() + proxies.problems.len() as u64 != proxies.all.len() {
            return;
        }
        let oldest =
            proxies.problems.values().try_fold(None, |oldest: Option<i64>, ack_state| match ack_state {
                AckState::Earlier(Reverse(has)) if Some(*has) > self.reached => {
                    Some(Some(oldest.map_or(*has, |oldest| oldest.min(*has))))
                }
                _ => None,
            });
        if let Some(generation) = oldest.flatten() {
            self.reach(generation);
        }
    }
}
