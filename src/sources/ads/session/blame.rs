//! Finds the object that caused a NACK, holds it back from the proxy, and retries it later.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Instant,
};

use super::{
    Session, backoff,
    nack_match::{NackMatch, nack_match},
    rejections::{Cause, Fallback},
};
use crate::{
    model::resource::{Key, ResourceType},
    rollout::ledger::ObjectId,
    sources::ads::{
        catalog::Catalog,
        history::Entry,
        item::{Item, same},
    },
};

/// How often an object may be tried as a suspect before further tries back off.
const FREE_TURNS: u32 = 2;
/// After this many NACKs that name no resource, which takes five minutes, the versions that the proxy was only
/// guessed to have are no longer sent.
const MAX_GUESSES: u32 = 6;

/// Objects, each with those of its resources that may have caused the NACK.
type Suspects = BTreeMap<ObjectId, Vec<Arc<Item>>>;

fn by_owner<'a>(items: impl IntoIterator<Item = &'a Arc<Item>>) -> Suspects {
    let mut suspects = Suspects::new();
    for item in items {
        if let Some(owner) = item.owner {
            suspects.entry(owner).or_default().push(item.clone());
        }
    }
    suspects
}

/// A response that the proxy has rejected.
pub(super) struct Nack<'a> {
    pub(super) ty: ResourceType,
    /// What it would have changed.
    pub(super) offered: Vec<(Key, Option<Arc<Item>>)>,
    /// Those of `offered` that an earlier response had too. The proxy may have taken them from that.
    pub(super) repeated: ahash::HashSet<Key>,
    pub(super) error: &'a Arc<str>,
}

/// Which of the suspects are at fault.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AtFault {
    All,
    AtLeastOne,
    /// Others have been spared for now.
    MaybeNone,
}

impl Session {
    pub(super) fn blame(&mut self, catalog: &Catalog, nack: &Nack<'_>, now: Instant) {
        let &Nack { ty, ref offered, error, .. } = nack;
        let (suspects, at_fault) = self.find_suspects(catalog, nack);
        if suspects.is_empty() {
            return self.drop_rejected_guesses(catalog, ty, offered, error);
        }
        let interdependent =
            suspects.keys().filter(|id| self.rejections.interdependent.remove(id)).count() > 0;
        let certain = match at_fault {
            AtFault::All => true,
            AtFault::AtLeastOne => interdependent || suspects.len() == 1,
            AtFault::MaybeNone => false,
        };
        let (objects, mut items) = (suspects.keys().copied().collect(), Vec::new());
        for (id, refused) in suspects {
            for item in &refused {
                let (channel, name) = (self.channel_mut(ty), &item.key().name);
                channel.open(name).doubtful = true;
                if channel.is_guessed && same(channel.held(name), Some(item)) {
                    channel.disprove(name);
                }
            }
            let offered = self.offered(catalog, id);
            let generation = offered.map(|offered| offered.identity());
            // A NACK of what a suspect fell back to says nothing of the generation on offer.
            let is_fallback = self.rejections.is_suspect(id)
                && offered.is_some_and(|offered| !refused.iter().any(|item| offered.contains(item)))
                && !refused.is_empty();
            let wasted = self.rejections.turns.get(&id).and_then(|turns| turns.checked_sub(FREE_TURNS));
            let cause = Cause::Suspect {
                ty,
                error: error.clone(),
                retry_at: wasted.map(|wasted| now + backoff(wasted + 1)),
            };
            let hold = self.rejections.holds.entry(id).or_insert(Fallback {
                generation,
                cause,
                refused: Vec::new(),
                is_inherited: false,
            });
            hold.is_inherited = false;
            let attempts = match hold.cause {
                Cause::Rejected { retry_at: None, attempts, .. } => {
                    // Secrets are tried again one at a time, so the others still stand refused.
                    hold.refused.retain(|item| ty == ResourceType::Secret && item.key().ty == ty);
                    Some(attempts.saturating_add(1))
                }
                // The fallback generation was rejected too. Keep showing the first error.
                Cause::Rejected { .. } => None,
                Cause::Suspect { .. } => (certain && !is_fallback).then_some(1),
            };
            if let Some(attempts) = attempts {
                let earlier = match &hold.cause {
                    Cause::Rejected { error, .. } if !certain => Some(error.clone()),
                    _ => None,
                };
                let error = earlier.unwrap_or_else(|| error.clone());
                hold.cause = Cause::Rejected { error, attempts, retry_at: Some(now + backoff(attempts)) };
            }
            hold.refused.retain(|known| !refused.iter().any(|item| item.fingerprint == known.fingerprint));
            hold.refused.extend(refused.iter().cloned());
            items.extend(refused);
            if let Some(object) = catalog.get(id) {
                self.note_accepted(&object.history, id);
            }
        }
        self.choose(catalog, objects, items);
    }

    /// Handles a NACK that no current resource explains. Old versions are sent only so that the proxy keeps them. If
    /// the proxy rejects one, it never had that version.
    fn drop_rejected_guesses(
        &mut self,
        catalog: &Catalog,
        ty: ResourceType,
        offered: &[(Key, Option<Arc<Item>>)],
        error: &str,
    ) {
        let named = |key: &Key| nack_match(error, &key.name).is_some();
        let names_any = offered.iter().any(|(key, _)| named(key));
        let is_overtaken = |(key, item): &(Key, Option<Arc<Item>>)| {
            item.is_some()
                && !same(item.as_ref(), self.held(key))
                && !same(item.as_ref(), self.available(catalog, key))
        };
        let keeps_guessing = self.channel(ty).is_guessed && self.channel(ty).refusals < MAX_GUESSES;
        if !names_any && (keeps_guessing || offered.iter().any(is_overtaken)) {
            return;
        }
        for (key, item) in offered.iter().filter(|(key, _)| named(key) || !names_any) {
            if same(item.as_ref(), self.held(key)) && !same(item.as_ref(), self.available(catalog, key)) {
                self.channel_mut(ty).disprove(&key.name);
            }
        }
        // It may have an older version.
        self.renew_guesses(catalog);
    }

    fn find_suspects(&self, catalog: &Catalog, nack: &Nack<'_>) -> (Suspects, AtFault) {
        let &Nack { ty, ref offered, error, .. } = nack;
        let channel = self.channel(ty);
        let mut sent: Vec<_> =
            offered.iter().filter_map(|(_, item)| item.as_ref()).filter(|item| !item.stand_in).collect();
        let is_current = |item: &Arc<Item>| same(self.available(catalog, item.key()), Some(item));
        // The same bytes may have passed to another object since they were sent.
        let current = |items: Vec<&Arc<Item>>| {
            by_owner(
                items
                    .into_iter()
                    .filter(|item| is_current(item))
                    .filter_map(|item| self.available(catalog, item.key())),
            )
        };

        let mut nack_matches: Vec<_> =
            sent.iter().filter_map(|item| Some((nack_match(error, &item.key().name)?, *item))).collect();
        if self.sends_full_state(ty) {
            let listed = channel.all_held().filter(|item| {
                nack_match(error, &item.key().name) == Some(NackMatch::Listed)
                    && !offered.iter().any(|(key, _)| key == item.key())
            });
            nack_matches.extend(listed.map(|item| (NackMatch::Listed, item)));
        }
        if let Some(strongest) = nack_matches.iter().map(|(nack_match, _)| *nack_match).max() {
            let named: Vec<_> =
                nack_matches.into_iter().filter(|(m, _)| *m == strongest).map(|(_, item)| item).collect();
            if strongest == NackMatch::Listed || named.iter().all(|item| is_current(item)) {
                return (
                    current(named),
                    if strongest == NackMatch::Listed { AtFault::All } else { AtFault::AtLeastOne },
                );
            }
        }
        let is_in = |item: &Item, is_sound: fn(&Entry) -> bool| {
            let object = item.owner.and_then(|owner| catalog.get(owner));
            let mut entries = object.into_iter().flat_map(|object| object.history.entries());
            entries.any(|entry| is_sound(entry) && entry.revision.contains(item))
        };
        if channel.is_guessed {
            // The proxy may already run any of these, so holding one back on a mere suspicion could take it away.
            // That is done only if a single edit is under way, no proxy has accepted it, and none has rejected a guess.
            let has_bad_guess = sent.iter().any(|item| !is_current(item) && is_in(item, Entry::is_held_up));
            sent.retain(|item| is_current(item) && !is_in(item, |entry| entry.converged));
            let is_only_edit = by_owner(sent.iter().copied()).len() == 1 && !has_bad_guess;
            sent.retain(|item| is_only_edit && !is_in(item, |entry| entry.accepted));
            return (current(sent), AtFault::AtLeastOne);
        }
        let changed = |item: &Arc<Item>| !same(channel.held(&item.key().name), Some(item));
        if sent.iter().any(|item| changed(item)) {
            // An old version that is sent only so that the proxy keeps it is the last to be suspected.
            sent.retain(|item| changed(item) || is_current(item));
        }
        if !sent.iter().all(|item| is_current(item)) {
            // An edit has superseded the response, and may have fixed the fault.
            return (Suspects::new(), AtFault::MaybeNone);
        }
        if sent.is_empty() {
            let removed = offered.iter().flat_map(|(key, _)| channel.possible(&key.name));
            return (removed.filter_map(|item| Some((item.owner?, Vec::new()))).collect(), AtFault::All);
        }
        let unproven = |item: &Arc<Item>| !is_in(item, |entry| entry.converged);
        // A held-back object's fallback is cleared of suspicion only if it has converged.
        let not_kept_back = |item: &Arc<Item>| {
            unproven(item) || !item.owner.is_some_and(|owner| self.rejections.keeps_back(owner))
        };
        // The proxy may have taken a cluster from the response before, and holding that back would break routes to it.
        let is_new = |item: &Arc<Item>| !(ty == ResourceType::Cluster && nack.repeated.contains(item.key()));
        let mut likeliest = sent;
        if likeliest.iter().any(|item| changed(item)) {
            likeliest.retain(|item| changed(item));
        }
        let candidates = likeliest.len();
        // A dropped resource is sent only because something needs it.
        let is_chosen = |item: &Arc<Item>| self.is_chosen(item);
        for likelier in [&is_new as &dyn Fn(&Arc<Item>) -> bool, &not_kept_back, &unproven, &is_chosen] {
            if likeliest.iter().any(|item| likelier(item)) {
                likeliest.retain(|item| likelier(item));
            }
        }
        let at_fault = if likeliest.len() < candidates { AtFault::MaybeNone } else { AtFault::AtLeastOne };
        (current(likeliest), at_fault)
    }

    pub(super) fn retry_due(&mut self, catalog: &Catalog, now: Instant) {
        let due =
            self.rejections.holds.iter().filter(|(_, hold)| hold.retry_at().is_some_and(|at| at <= now));
        self.retry(catalog, due.map(|(id, _)| *id).collect());
    }

    pub(super) fn retry(&mut self, catalog: &Catalog, objects: Vec<ObjectId>) {
        if objects.is_empty() {
            return;
        }
        let mut items = Vec::new();
        for id in &objects {
            if let Some(Fallback {
                cause: Cause::Rejected { retry_at, .. } | Cause::Suspect { retry_at, .. },
                refused,
                ..
            }) = self.rejections.holds.get_mut(id)
            {
                *retry_at = None;
                items.extend(refused.iter().cloned());
            }
        }
        self.forget_refusals();
        self.choose(catalog, objects, items);
    }

    /// Lets the last rejected response of each type be sent again.
    pub(super) fn forget_refusals(&mut self) {
        for channel in &mut self.channels {
            channel.refused = None;
        }
    }

    /// Sends the next suspect by itself, once the previous one has been answered. Returns false if none is due.
    pub(super) fn release_suspect(&mut self, catalog: &Catalog) -> bool {
        // Clusters get no answer while one of them waits for endpoints that are being held back.
        let is_warming_for_withheld = || {
            let endpoints = self.channel(ResourceType::Endpoints);
            let mut owed =
                self.open_keys(ResourceType::Endpoints).filter(|key| endpoints.open[&key.name].owed);
            owed.any(|key| {
                let content = self.winner(catalog, &key).and_then(|item| self.resolve(catalog, item));
                content.is_some_and(|item| self.rejections.withholds(item))
            })
        };
        let quiet = |ty| {
            self.channel(ty).in_flight.is_empty()
                || (ty == ResourceType::Cluster && is_warming_for_withheld())
        };
        let is_due = |hold: &Fallback| matches!(hold.cause, Cause::Suspect { ty: refused, retry_at: None, .. } if ResourceType::ALL.into_iter().filter(|ty| *ty <= refused).all(quiet));
        let due: Vec<_> =
            self.rejections.holds.iter().filter(|(_, hold)| is_due(hold)).map(|(id, _)| *id).collect();
        // Prefer a suspect that needs no other suspect, because it could only arrive together with that one.
        let dependent: HashSet<_> = due.iter().flat_map(|id| self.needing(catalog, *id)).collect();
        let Some(&id) = due.iter().find(|id| !dependent.contains(id)).or(due.first()) else { return false };
        if dependent.contains(&id) {
            self.rejections.interdependent.insert(id);
        }
        *self.rejections.turns.entry(id).or_default() += 1;
        let refused = self.rejections.holds.remove(&id).map(|hold| hold.refused).unwrap_or_default();
        self.choose(catalog, vec![id], refused);
        self.hold_back_removals(catalog, id);
        true
    }

    /// The other objects that refer to a resource which is withheld because `id` is held back.
    fn needing(&self, catalog: &Catalog, id: ObjectId) -> Vec<ObjectId> {
        let items = self.offered(catalog, id).into_iter().flat_map(|offered| &offered.items);
        let withheld = items.map(|item| item.key()).filter(|key| self.wanted(catalog, key).is_none());
        let referrers = withheld.flat_map(|key| catalog.referrers(&self.node.namespace, key));
        referrers.map(|(other, _)| *other).filter(|other| *other != id).collect()
    }
}
