//! The selectors in use in a namespace. Proxies that match the same ones differ in nothing that their labels decide.

use std::collections::{BTreeMap, hash_map::Entry};

use ahash::HashMap;
use kube::core::{Selector, SelectorExt};

use super::Fingerprint;

#[derive(Default)]
pub(in crate::sources::ads) struct Selectors {
    /// Each with the number of its uses. One that selects every proxy is left out.
    all: HashMap<Fingerprint, (Selector, usize)>,
    version: Fingerprint,
}

/// `None` for one that tells no proxies apart.
fn identify(selector: &Selector) -> Option<Fingerprint> {
    (!selector.selects_all()).then(|| Fingerprint::of(&format!("{selector:?}")))
}

impl Selectors {
    pub(in crate::sources::ads) fn add(&mut self, selector: &Selector) {
        let Some(id) = identify(selector) else { return };
        let (_, uses) = self.all.entry(id).or_insert_with(|| {
            self.version = self.version.plus(id);
            (selector.clone(), 0)
        });
        *uses += 1;
    }

    pub(in crate::sources::ads) fn remove(&mut self, selector: &Selector) {
        let Some(Entry::Occupied(mut entry)) = identify(selector).map(|id| self.all.entry(id)) else {
            return;
        };
        entry.get_mut().1 -= 1;
        if entry.get().1 == 0 {
            self.version = self.version.minus(entry.remove_entry().0);
        }
    }

    /// It is the same whenever the set is, so an edit that keeps its selector does not change it.
    pub(in crate::sources::ads) fn version(&self) -> Fingerprint {
        self.version
    }

    /// Identifies those that match.
    pub(in crate::sources::ads) fn matching(&self, labels: &BTreeMap<String, String>) -> Fingerprint {
        self.all.iter().filter(|(_, (selector, _))| selector.matches(labels)).map(|(id, _)| *id).sum()
    }
}
