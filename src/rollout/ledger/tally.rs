//! Standings by index. The two common ones cost a bit each.

use std::collections::BTreeMap;

use ahash::HashMap;
use roaring::RoaringBitmap;

use super::Standing;

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub(super) all: RoaringBitmap,
    pub(super) acked: RoaringBitmap,
    pub(super) problems: HashMap<u32, Standing>,
}

impl Tally {
    /// The indexes that have any standing.
    pub fn all(&self) -> &RoaringBitmap {
        &self.all
    }

    pub fn get(&self, index: u32) -> Option<Standing> {
        if self.acked.contains(index) {
            return Some(Standing::Acked);
        }
        self.all.contains(index).then(|| self.problems.get(&index).cloned().unwrap_or(Standing::Pending))
    }

    pub fn set(&mut self, index: u32, standing: Option<Standing>) {
        self.acked.remove(index);
        self.problems.remove(&index);
        let Some(standing) = standing else {
            self.all.remove(index);
            return;
        };
        self.all.insert(index);
        match standing {
            Standing::Acked => _ = self.acked.insert(index),
            Standing::Pending => {}
            problem => _ = self.problems.insert(index, problem),
        }
    }

    pub(super) fn set_all_pending(&mut self) {
        self.acked.clear();
        self.problems.clear();
    }

    /// Makes this equal to `newer`, and returns the indexes that changed, by their new standing.
    pub fn catch_up(&mut self, newer: &Self) -> BTreeMap<Option<Standing>, RoaringBitmap> {
        let mut changed = (&self.all ^ &newer.all) | (&self.acked ^ &newer.acked);
        let with_problems = self.problems.keys().chain(newer.problems.keys());
        changed.extend(with_problems.filter(|index| self.problems.get(index) != newer.problems.get(index)));
        let mut groups: BTreeMap<_, RoaringBitmap> = BTreeMap::new();
        for index in changed {
            let standing = newer.get(index);
            self.set(index, standing.clone());
            groups.entry(standing).or_default().insert(index);
        }
        groups
    }
}
