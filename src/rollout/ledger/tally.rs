//! ACK states by index. The three common states cost one bit each.

use std::collections::BTreeMap;

use ahash::HashMap;
use roaring::RoaringBitmap;

use super::AckState;

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub(super) all: RoaringBitmap,
    pub(super) acked: RoaringBitmap,
    /// Part of `acked`.
    pub(super) draining: RoaringBitmap,
    /// Every other state but `Pending`.
    pub(super) problems: HashMap<u32, AckState>,
}

impl Tally {
    /// The indexes that have any state.
    pub fn all(&self) -> &RoaringBitmap {
        &self.all
    }

    pub fn get(&self, index: u32) -> Option<AckState> {
        if self.acked.contains(index) {
            return Some(if self.draining.contains(index) { AckState::Draining } else { AckState::Acked });
        }
        self.all.contains(index).then(|| self.problems.get(&index).cloned().unwrap_or(AckState::Pending))
    }

    pub fn set(&mut self, index: u32, ack_state: Option<AckState>) {
        self.acked.remove(index);
        self.draining.remove(index);
        self.problems.remove(&index);
        let Some(ack_state) = ack_state else {
            self.all.remove(index);
            return;
        };
        self.all.insert(index);
        match ack_state {
            AckState::Acked => _ = self.acked.insert(index),
            AckState::Draining => {
                self.acked.insert(index);
                self.draining.insert(index);
            }
            AckState::Pending => {}
            problem => _ = self.problems.insert(index, problem),
        }
    }

    pub(super) fn set_all_pending(&mut self) {
        self.acked.clear();
        self.draining.clear();
        self.problems.clear();
    }

    /// Makes this equal to `newer`, and returns the indexes that changed, grouped by their new state.
    pub fn catch_up(&mut self, newer: &Self) -> BTreeMap<Option<AckState>, RoaringBitmap> {
        let mut changed =
            (&self.all ^ &newer.all) | (&self.acked ^ &newer.acked) | (&self.draining ^ &newer.draining);
        let with_problems = self.problems.keys().chain(newer.problems.keys());
        changed.extend(with_problems.filter(|index| self.problems.get(index) != newer.problems.get(index)));
        let mut groups: BTreeMap<_, RoaringBitmap> = BTreeMap::new();
        for index in changed {
            let ack_state = newer.get(index);
            self.set(index, ack_state.clone());
            groups.entry(ack_state).or_default().insert(index);
        }
        groups
    }
}
