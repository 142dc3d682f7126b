//! ACK states by index. The three common states cost one bit each.

use std::collections::BTreeMap;

use ahash::HashMap;
use roaring::RoaringBitmap;

use super::{AckState, BitSet};

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub(super) all: BitSet,
    pub(super) acked: BitSet,
    /// Part of `acked`.
    pub(super) draining: BitSet,
    /// Every other state but `Pending`.
    pub(super) problems: HashMap<u32, AckState>,
}

impl Tally {
    /// The indexes that have any state.
    pub fn all(&self) -> &BitSet {
        &self.all
    }

    pub fn get(&self, index: u32) -> Option<AckState> {
        if self.acked.contains(index) {
            return Some(if self.draining.contains(index) { AckState::Draining } else { AckState::Acked });
        }
        self.all.contains(index).then(|| self.problems.get(&index).cloned().unwrap_or(AckState::Pending))
    }

    /// Whether every index is `Acked`. Unlike [`Tally::get`], this reads no word of a set.
    pub(super) fn is_all_acked(&self) -> bool {
        self.acked.len() == self.all.len() && self.draining.is_empty()
    }

    pub fn set(&mut self, index: u32, ack_state: Option<AckState>) {
        self.all.set(index, ack_state.is_some());
        self.acked.set(index, ack_state.as_ref().is_some_and(AckState::is_acked));
        self.draining.set(index, matches!(ack_state, Some(AckState::Draining)));
        match ack_state {
            Some(problem @ (AckState::Earlier(_) | AckState::Blocked(_) | AckState::Rejected(_))) => {
                self.problems.insert(index, problem);
            }
            _ if self.problems.is_empty() => {}
            _ => _ = self.problems.remove(&index),
        }
    }

    pub(super) fn set_all_pending(&mut self) {
        self.acked.clear();
        self.draining.clear();
        self.problems.clear();
    }

    /// Makes this equal to `newer`, and returns the indexes that changed, grouped by their new state.
    pub fn catch_up(&mut self, newer: &Self) -> BTreeMap<Option<AckState>, RoaringBitmap> {
        let mut changed = BitSet::default();
        for (old, new) in
            [(&self.all, &newer.all), (&self.acked, &newer.acked), (&self.draining, &newer.draining)]
        {
            changed |= &(old - new);
            changed |= &(new - old);
        }
        let with_problems = self.problems.keys().chain(newer.problems.keys()).copied();
        changed.extend(with_problems.filter(|index| self.problems.get(index) != newer.problems.get(index)));
        let mut groups: BTreeMap<_, RoaringBitmap> = BTreeMap::new();
        for index in changed.iter() {
            let ack_state = newer.get(index);
            self.set(index, ack_state.clone());
            groups.entry(ack_state).or_default().insert(index);
        }
        groups
    }
}
