//! The valid generations of an object that a proxy may run or be given, and whether proxies accepted each.

mod entry;

use std::{collections::BTreeSet, mem, sync::Arc, time::Instant};

use ahash::HashSet;

pub(super) use self::entry::Entry;
use super::{
    catalog::Latest,
    discarded::Discarded,
    item::{Item, Revision},
    kept::{KeptGeneration, Marks},
};
use crate::model::resource::{Key, ResourceType};

/// This many of the newest generations are always kept, because a proxy may be about to ACK any of them.
const RECENT: usize = 8;
/// The most generations that are stored.
const MAX_KEPT: usize = 16;

/// A generation older than the last converged one. It is kept because its listeners may be draining, or because a
/// draining listener or a proxy that was away may use its clusters.
#[derive(Debug)]
struct Retired {
    revision: Arc<Revision>,
    /// If not, proxies may still have taken its clusters.
    may_be_running: bool,
    until: Option<Instant>,
}

impl Retired {
    fn into_discarded(self) -> Discarded {
        Discarded { revision: self.revision, accepted: self.may_be_running }
    }
}

#[derive(Debug, Default)]
pub(super) struct History {
    /// Oldest first. Only the first can have converged.
    entries: Vec<Entry>,
    retired: Vec<Retired>,
    /// What was dropped early, until the catalog takes it.
    discarded: Vec<Discarded>,
    /// A listener has changed around the time that one of `entries` was replaced.
    pub(super) may_drain: bool,
}

impl History {
    /// Adds a generation that was stored or inherited.
    pub(super) fn recall(&mut self, revision: Arc<Revision>, marks: Marks) {
        self.push(Entry::new(revision, marks));
        if marks.converged {
            // Earlier ones were stored because they drain, or else were about to be deleted.
            let older = self.entries.len() - 1;
            for entry in self.entries.iter_mut().filter(|_| self.may_drain).take(older) {
                entry.drains = true;
            }
            self.converge(older);
        }
        self.may_drain |= marks.draining;
    }

    /// Adds the object's newest generation. `allow_empty` says that it need not select any proxy.
    pub(super) fn add(&mut self, revision: Arc<Revision>, allow_empty: bool) {
        if let Some(stored) =
            self.entries.last_mut().filter(|it| it.revision.identity() == revision.identity())
        {
            stored.revision = revision;
            return;
        }
        let applied = self.entries.iter().rfind(|entry| !entry.selects_nobody);
        let selects_nobody =
            !allow_empty && applied.is_some_and(|applied| applied.revision.selector != revision.selector);
        let mut entry = Entry::new(revision, Marks::default());
        entry.selects_nobody = selects_nobody;
        self.push(entry);
    }

    /// Adds a stored generation that is older than the object's present one. With `is_last_present`, the present one is
    /// the last entry.
    pub(super) fn insert(&mut self, revision: Arc<Revision>, marks: Marks, is_last_present: bool) {
        let entries = self.entries.iter().map(|entry| &entry.revision);
        if self.retired().chain(entries).any(|known| known.identity() == revision.identity()) {
            return;
        }
        let older = self.entries.iter().take_while(|entry| entry.revision.generation < revision.generation);
        let at = older.count().min(self.entries.len().saturating_sub(is_last_present.into()));
        if marks.draining || (at == 0 && self.entries.first().is_some_and(|first| first.converged)) {
            let at =
                self.retired.partition_point(|retired| retired.revision.generation < revision.generation);
            self.retired.insert(
                at,
                Retired { revision, may_be_running: marks.accepted || !marks.held_up, until: None },
            );
            return self.limit_retired();
        }
        self.entries.insert(at, Entry::new(revision, marks));
        self.note_successor(at);
        self.note_successor(at.saturating_sub(1));
        if marks.converged {
            self.converge(at);
        }
    }

    /// Notes what the entry after that position changed.
    fn note_successor(&mut self, at: usize) {
        let Some([before, next]) = self.entries.get_mut(at..=at + 1) else { return };
        let (old, new) = (&before.revision, &next.revision);
        before.drains = replaces_listener(old, new);
        before.has_dropped = before.drains
            || old.selector != new.selector
            || old.dropped_by(new).any(|item| item.key().ty.can_be_named());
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

    fn push(&mut self, entry: Entry) {
        self.entries.push(entry);
        self.note_successor(self.entries.len().saturating_sub(2));
        let kept = self.to_keep();
        let (recent, mut at) = (self.entries.len().saturating_sub(RECENT), 0..);
        // An extra reference means that some session's proxy has that generation or was sent it.
        let dropped = self.entries.extract_if(.., |entry| {
            let at = at.next().unwrap_or_default();
            at < recent && !kept.contains(&at) && Arc::strong_count(&entry.revision) == 1
        });
        self.discarded.extend(dropped.filter(|entry| entry.has_dropped).map(Entry::into_discarded));
    }

    /// Makes the entry at that position the oldest that a proxy can be given.
    pub(super) fn converge(&mut self, at: usize) {
        let older: Vec<_> = self.entries.drain(..at).collect();
        let entry = &mut self.entries[0];
        // Proxies that rejected it may only be away.
        let mut is_left_behind = entry.is_held_up();
        (entry.converged, entry.accepted, entry.selects_nobody) = (true, true, false);
        let converged = entry.revision.clone();
        // Proxies skip generations, so each version of a dropped cluster may be the one that some proxy was left with.
        let mut lost = HashSet::default();
        let mut has_lost_cluster = |old: &Revision| {
            let is_lost = |key: &Key| old.selector != converged.selector || converged.get(key).is_none();
            let clusters =
                old.items.iter().filter(|it| it.key().ty == ResourceType::Cluster && is_lost(it.key()));
            clusters.filter(|cluster| lost.insert(cluster.digest)).count() > 0
        };
        let (first, mut was_refused) = (self.retired.len(), false);
        for old in older.into_iter().rev().filter(|old| !old.selects_nobody) {
            let is_used = has_lost_cluster(&old.revision) || old.drains;
            // The proxies that rejected a generation have the one before it.
            let is_left = was_refused && replaces_listener(&old.revision, &converged);
            was_refused = old.is_held_up();
            if is_used || is_left || is_left_behind {
                is_left_behind &= old.is_held_up();
                let may_be_running = old.may_be_running();
                self.retired.insert(first, Retired { revision: old.revision, may_be_running, until: None });
            }
        }
        self.limit_retired();
        self.may_drain &= self.entries.len() > 1;
    }

    /// Notes that a restore of etcd has lost these generations. Proxies still run them, so they are kept as a last
    /// resort.
    pub(super) fn rewind(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.converged = false);
    }

    /// Whether some generation since the last that converged has no entry.
    pub(super) fn skips_generations(&self) -> bool {
        let numbers = self.entries.iter().map(|entry| entry.revision.generation);
        let start =
            self.entries.first().filter(|first| first.converged).map_or(0, |first| first.revision.generation);
        [start].into_iter().chain(numbers.clone()).zip(numbers).any(|(before, next)| next > before + 1)
    }

    pub(super) fn has_expired(&self, now: Instant) -> bool {
        self.retired.iter().any(|retired| retired.until.is_some_and(|until| until <= now))
    }

    pub(super) fn take_discarded(&mut self) -> Vec<Discarded> {
        mem::take(&mut self.discarded)
    }

    /// All of its generations, oldest first.
    pub(super) fn into_discarded(self) -> impl Iterator<Item = Discarded> {
        let retired = self.retired.into_iter().map(Retired::into_discarded);
        retired.chain(self.entries.into_iter().map(Entry::into_discarded))
    }

    /// Sets the expiry of newly retired generations to `end`, and drops expired ones. Those with a serial in `needed`
    /// start anew instead. Returns the next expiry.
    pub(super) fn expire_retired(&mut self, now: Instant, end: Instant, needed: &[u64]) -> Option<Instant> {
        self.retired.retain_mut(|retired| {
            retired.until.take_if(|until| *until <= now && needed.contains(&retired.revision.serial));
            now < *retired.until.get_or_insert(end)
        });
        self.retired.iter().filter_map(|retired| retired.until).min()
    }

    pub(super) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub(super) fn entries_mut(&mut self) -> &mut [Entry] {
        &mut self.entries
    }

    pub(super) fn retired(&self) -> impl DoubleEndedIterator<Item = &Arc<Revision>> {
        self.retired.iter().map(|retired| &retired.revision)
    }

    /// Each with whether a proxy may have had all of it.
    pub(super) fn retired_with_marks(&self) -> impl Iterator<Item = (&Arc<Revision>, bool)> {
        self.retired.iter().map(|retired| (&retired.revision, retired.may_be_running))
    }

    /// `None` once a later generation has converged.
    pub(super) fn position(&self, revision: &Revision) -> Option<usize> {
        self.entries.iter().rposition(|entry| entry.revision.serial == revision.serial)
    }

    /// The entries before that generation, or all for none.
    pub(super) fn before(&self, revision: Option<&Arc<Revision>>) -> &[Entry] {
        let end = revision.map_or(self.entries.len(), |revision| self.position(revision).unwrap_or(0));
        &self.entries[..end]
    }

    /// The last good generation, which a new proxy gets if it cannot have the latest. It is the newest that some
    /// proxy accepted and none rejected, else the newest that none rejected, else the newest that some accepted.
    pub(super) fn good(&self) -> Option<&Arc<Revision>> {
        self.good_position().map(|at| &self.entries[at].revision)
    }

    fn good_position(&self) -> Option<usize> {
        let rank = |entry: &Entry| (entry.is_proven(), !entry.is_held_up());
        let entries = self.entries.iter().enumerate().filter(|(_, entry)| entry.may_be_running());
        entries.max_by_key(|(_, entry)| rank(entry)).map(|(at, _)| at)
    }

    /// The newest that a proxy which arrives with config may have.
    pub(super) fn newest_running(&self) -> Option<&Arc<Revision>> {
        self.entries.iter().rfind(|entry| entry.may_be_running()).map(|entry| &entry.revision)
    }

    /// Every version of a resource that any entry has. Some come more than once.
    pub(super) fn items(&self) -> impl Iterator<Item = &Arc<Item>> {
        let next = self.entries.iter().skip(1).map(|entry| Some(&*entry.revision)).chain([None]);
        self.entries.iter().zip(next).flat_map(|(entry, next)| entry.revision.beyond(next))
    }

    /// The positions of the entries that a restart needs: the last good one and the one before it, the converged one, later ones that some
    /// proxy runs, and any with dropped or added resources that others may refer to.
    fn to_keep(&self) -> BTreeSet<usize> {
        let Some(good) = self.good_position() else { return BTreeSet::new() };
        // Proxies that rejected a generation still have the resources of the one before it.
        let has_dropped = |at: usize| {
            let mut rejected = self.entries[at + 1..].iter().take_while(|next| next.is_held_up());
            self.entries[at].has_dropped || rejected.any(|next| next.has_dropped)
        };
        // Proxies take the clusters of a generation before they are held up by its listeners or routes.
        let adds_cluster = |entry: &Entry| {
            let mut added = entry.revision.dropped_by(&self.entries[good].revision);
            entry.is_held_up() && added.any(|item| item.key().ty == ResourceType::Cluster)
        };
        // A proxy that is away may yet reject the last good one.
        let before_good = self.entries[..good].iter().rposition(|entry| entry.accepted);
        let is_needed = |(at, entry): &(usize, &Entry)| {
            (*at > good && entry.accepted)
                || Some(*at) == before_good
                || (*at != good
                    && if entry.may_be_running() { has_dropped(*at) } else { adds_cluster(entry) })
        };
        let others = self.entries.iter().enumerate().rev().filter(is_needed).map(|(at, _)| at);
        let room = MAX_KEPT - 3 - self.retired.len();
        others.take(room).chain([good]).chain(self.entries[0].converged.then_some(0)).collect()
    }

    /// What to store, oldest first. A deleted object's clusters may be draining too.
    pub(super) fn kept(&self, latest: &Latest) -> Vec<KeptGeneration> {
        let is_deleted = matches!(latest, Latest::Deleted);
        // Proxies may be about to ACK the last entry, which the object itself no longer has.
        let last =
            self.entries.iter().rposition(Entry::may_be_running).filter(|_| !matches!(latest, Latest::Valid));
        let mut positions = self.to_keep();
        positions.extend(last);
        let retired =
            self.retired.iter().map(|&Retired { ref revision, may_be_running: accepted, .. }| {
                let marks = Marks { accepted, held_up: !accepted, draining: true, converged: false };
                KeptGeneration { revision: revision.clone(), marks }
            });
        let entries = positions.into_iter().map(|at| &self.entries[at]).map(|entry| KeptGeneration {
            revision: entry.revision.clone(),
            marks: Marks { draining: is_deleted && self.may_drain, ..entry.marks() },
        });
        retired.chain(entries).collect()
    }
}

fn replaces_listener(before: &Revision, next: &Revision) -> bool {
    // A changed selector can take every listener from a proxy.
    let next = Some(next).filter(|next| next.selector == before.selector);
    before.beyond(next).filter(|item| item.key().ty.drains()).any(|old| {
        let new = next.and_then(|next| next.get(old.key()));
        old.references().iter().any(|key| !new.is_some_and(|new| new.refers_to(key)))
    })
}
