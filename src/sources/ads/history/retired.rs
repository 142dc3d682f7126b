//! The generations that are older than the last converged one, and are kept for one drain time.

use std::{mem, sync::Arc, time::Instant};

use ahash::HashSet;

use super::{Entry, History, MAX_KEPT, replaces_listener};
use crate::{
    model::resource::{Key, ResourceType},
    sources::ads::{KeptGeneration, Marks, Revision, discarded::Discarded},
};

/// A generation older than the last converged one. It is kept because its listeners may be draining, or because a
/// draining listener or a proxy that was away may use its clusters.
#[derive(Debug)]
pub(super) struct Retired {
    revision: Arc<Revision>,
    /// If not, proxies may still have taken its clusters.
    may_be_running: bool,
    until: Option<Instant>,
}

impl Retired {
    fn new(entry: Entry) -> Self {
        Self { may_be_running: entry.may_be_running(), revision: entry.revision, until: None }
    }

    pub(super) fn to_kept(&self) -> KeptGeneration {
        let accepted = self.may_be_running;
        let marks = Marks { accepted, held_up: !accepted, draining: true, ..Marks::default() };
        KeptGeneration { revision: self.revision.clone(), marks }
    }

    fn into_discarded(self) -> Discarded {
        Discarded { revision: self.revision, accepted: self.may_be_running, object: None }
    }
}

impl History {
    pub(super) fn insert_retired(&mut self, entry: Entry) {
        let at =
            self.retired.partition_point(|retired| retired.revision.generation < entry.revision.generation);
        self.retired.insert(at, Retired::new(entry));
        self.limit_retired();
    }

    /// Makes the entry at that position the oldest that a proxy can be given.
    pub(in crate::sources::ads) fn converge(&mut self, at: usize) {
        let older: Vec<_> = self.entries.drain(..at).collect();
        let entry = &mut self.entries[0];
        // Proxies that rejected it may only be away.
        let mut is_left_behind = entry.is_held_up();
        (entry.converged, entry.accepted, entry.selects_nobody) = (true, true, false);
        let converged = entry.revision.clone();
        // Proxies skip generations, so each version of a dropped cluster may be the one that some proxy was left with.
        let mut lost = HashSet::default();
        let mut has_lost_cluster = |Entry { revision: old, has_dropped, .. }: &Entry| {
            let is_lost = |key: &Key| old.selector != converged.selector || converged.get(key).is_none();
            let clusters =
                old.items.iter().filter(|it| it.key().ty == ResourceType::Cluster && is_lost(it.key()));
            clusters.filter(|cluster| lost.insert(cluster.digest) || *has_dropped).count() > 0
        };
        let (first, mut was_refused) = (self.retired.len(), false);
        for old in older.into_iter().rev().filter(|old| !old.selects_nobody) {
            let is_used = has_lost_cluster(&old) || old.drains;
            // The proxies that rejected a generation have the one before it.
            let is_left = was_refused && replaces_listener(&old.revision, Some(&converged));
            was_refused = old.is_held_up();
            if is_used || is_left || is_left_behind {
                is_left_behind &= old.is_held_up();
                self.retired.insert(first, Retired::new(old));
            }
        }
        self.limit_retired();
        self.may_drain &= self.entries.len() > 1;
    }

    /// Drops the oldest, but those with listeners last. Nothing else shows what a draining listener uses.
    fn limit_retired(&mut self) {
        while self.retired.len() > MAX_KEPT / 2 {
            let has_none = |it: &Retired| !it.revision.items.iter().any(|item| item.key().ty.drains());
            let oldest =
                self.retired.remove(self.retired[..MAX_KEPT / 4].iter().position(has_none).unwrap_or(0));
            self.discarded.push(oldest.into_discarded());
        }
    }

    pub(in crate::sources::ads) fn has_expired(&self, now: Instant) -> bool {
        self.retired.iter().any(|retired| retired.until.is_some_and(|until| until <= now))
    }

    /// Sets the expiry of newly retired generations to `end`, and drops expired ones. Those with a serial in `needed`
    /// start anew instead. Returns the next expiry.
    pub(in crate::sources::ads) fn expire_retired(
        &mut self,
        now: Instant,
        end: Instant,
        needed: &[u64],
    ) -> Option<Instant> {
        self.retired.retain_mut(|retired| {
            retired.until.take_if(|until| *until <= now && needed.contains(&retired.revision.serial));
            now < *retired.until.get_or_insert(end)
        });
        self.retired.iter().filter_map(|retired| retired.until).min()
    }

    pub(in crate::sources::ads) fn take_discarded(&mut self) -> Vec<Discarded> {
        mem::take(&mut self.discarded)
    }

    /// All of its generations, oldest first.
    pub(in crate::sources::ads) fn into_discarded(self) -> impl Iterator<Item = Discarded> {
        let retired = self.retired.into_iter().map(Retired::into_discarded);
        retired.chain(self.entries.into_iter().map(Entry::into_discarded))
    }

    pub(in crate::sources::ads) fn retired(&self) -> impl DoubleEndedIterator<Item = &Arc<Revision>> {
        self.retired.iter().map(|retired| &retired.revision)
    }

    /// Each with whether a proxy may have had all of it.
    pub(in crate::sources::ads) fn retired_with_marks(&self) -> impl Iterator<Item = (&Arc<Revision>, bool)> {
        self.retired.iter().map(|retired| (&retired.revision, retired.may_be_running))
    }
}
