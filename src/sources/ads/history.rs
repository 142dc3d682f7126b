//! The valid generations of an object that a proxy may run or be given, and whether proxies accepted each.

mod entry;
mod retired;

use std::{collections::BTreeSet, sync::Arc};

pub(super) use self::entry::Entry;
use self::retired::Retired;
use super::{
    catalog::Latest,
    discarded::Discarded,
    item::{Item, Revision},
    kept::{KeptGeneration, Marks},
};
use crate::model::resource::ResourceType;

/// This many of the newest generations are always kept, because a proxy may be about to ACK any of them.
const RECENT: usize = 8;
/// The most generations that are stored.
const MAX_KEPT: usize = 16;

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
        if self.revisions().any(|known| known.identity() == revision.identity()) {
            return;
        }
        let older = self.entries.iter().take_while(|entry| entry.revision.generation < revision.generation);
        let at = older.count().min(self.entries.len().saturating_sub(is_last_present.into()));
        if marks.draining || (at == 0 && self.converged().is_some()) {
            return self.insert_retired(Entry::new(revision, marks));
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
        before.drains = replaces_listener(old, Some(new));
        before.has_dropped = before.drains
            || old.selector != new.selector
            || old.dropped_by(new).any(|item| item.key().ty.can_be_named());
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

    /// Notes that a restore of etcd has lost these generations. Proxies still run them, so they are kept as a last
    /// resort.
    pub(super) fn rewind(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.converged = false);
    }

    /// Whether some generation since the last that converged has no entry.
    pub(super) fn skips_generations(&self) -> bool {
        let numbers = self.entries.iter().map(|entry| entry.revision.generation);
        let start = self.converged().map_or(0, |converged| converged.generation);
        [start].into_iter().chain(numbers.clone()).zip(numbers).any(|(before, next)| next > before + 1)
    }

    /// The last generation that converged.
    pub(super) fn converged(&self) -> Option<&Arc<Revision>> {
        self.entries.first().filter(|first| first.converged).map(|first| &first.revision)
    }

    pub(super) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub(super) fn entries_mut(&mut self) -> &mut [Entry] {
        &mut self.entries
    }

    /// The retired generations and then the entries, oldest first.
    pub(super) fn revisions(&self) -> impl Iterator<Item = &Arc<Revision>> {
        self.retired().chain(self.entries.iter().map(|entry| &entry.revision))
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

    /// The last good generation, if proxies have accepted it and the leader may never have seen it.
    pub(super) fn good_unknown_to_leader(&self) -> Option<KeptGeneration> {
        let good = &self.entries[self.good_position()?];
        (good.accepted && !good.converged && !good.is_known_to_leader)
            .then(|| KeptGeneration { revision: good.revision.clone(), marks: good.marks() })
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

    /// The positions of the entries that a restart needs: the last good one and the one before it, the converged one,
    /// later ones that some proxy runs, and any with dropped or added resources that others may refer to.
    fn to_keep(&self) -> BTreeSet<usize> {
        let good = self.good_position();
        // Proxies that rejected a generation still have the resources of the one before it.
        let has_dropped = |at: usize| {
            let mut rejected = self.entries[at + 1..].iter().take_while(|next| next.is_held_up());
            self.entries[at].has_dropped || rejected.any(|next| next.has_dropped)
        };
        // Proxies take the clusters and listeners of a generation before something else in it holds them up.
        let is_taken_in_part = |entry: &Entry| {
            let (own, good) = (&entry.revision, good.map(|good| &*self.entries[good].revision));
            let is_added = |item: &Arc<Item>| good.is_none_or(|good| good.get(item.key()).is_none());
            entry.is_held_up()
                && (own.items.iter().any(|item| item.key().ty == ResourceType::Cluster && is_added(item))
                    || replaces_listener(own, good))
        };
        // A proxy that is away may yet reject the last good one.
        let before_good = self.entries[..good.unwrap_or(0)].iter().rposition(|entry| entry.accepted);
        let is_needed = |(at, entry): &(usize, &Entry)| {
            (Some(*at) > good && entry.accepted)
                || Some(*at) == before_good
                || (Some(*at) != good
                    && if entry.may_be_running() { has_dropped(*at) } else { is_taken_in_part(entry) })
        };
        let others = self.entries.iter().enumerate().rev().filter(is_needed).map(|(at, _)| at);
        let converged = self.converged().map(|_| 0);
        others.take(MAX_KEPT - 3 - self.retired.len()).chain(good).chain(converged).collect()
    }

    /// What to store, oldest first. All generations of a deleted object count as draining.
    pub(super) fn kept(&self, latest: &Latest) -> Vec<KeptGeneration> {
        let is_deleted = matches!(latest, Latest::Deleted);
        // Proxies may be about to ACK the last entry, which the object itself no longer has.
        let last =
            self.entries.iter().rposition(Entry::may_be_running).filter(|_| !matches!(latest, Latest::Valid));
        let mut positions = self.to_keep();
        positions.extend(last);
        let retired = self.retired.iter().map(Retired::to_kept);
        let entries = positions.into_iter().map(|at| &self.entries[at]).map(|entry| KeptGeneration {
            revision: entry.revision.clone(),
            marks: Marks { draining: is_deleted, ..entry.marks() },
        });
        retired.chain(entries).collect()
    }
}

fn replaces_listener(before: &Revision, next: Option<&Revision>) -> bool {
    // A changed selector can take every listener from a proxy.
    let next = next.filter(|next| next.selector == before.selector);
    before.beyond(next).filter(|item| item.key().ty.drains()).any(|old| {
        let new = next.and_then(|next| next.get(old.key()));
        old.references().iter().any(|key| !new.is_some_and(|new| new.refers_to(key)))
    })
}
