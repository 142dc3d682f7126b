//! Finds the object behind a NACK, keeps it back, and tries it again later.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Instant,
};

use super::{
    Session, backoff,
    choice::{Cause, Hold},
    mention::{Mention, mention},
};
use crate::{
    ads::{
        catalog::Catalog,
        item::{Item, same},
    },
    ledger::ObjectId,
    resource::{Key, ResourceType},
};

/// How often an object may be tried as a suspect before further tries back off.
const FREE_TURNS: u32 = 2;

/// Objects, each with the content of theirs that may be at fault.
type Accused = BTreeMap<ObjectId, Vec<Arc<Item>>>;

fn by_owner<'a>(items: impl IntoIterator<Item = &'a Arc<Item>>) -> Accused {
    let mut accused = Accused::new();
    for item in items {
        if let Some(owner) = item.owner {
            accused.entry(owner).or_default().push(item.clone());
        }
    }
    accused
}

impl Session {
    /// `offered` is what the refused response would have changed.
    pub(super) fn blame(
        &mut self,
        catalog: &Catalog,
        ty: ResourceType,
        offered: &[(Key, Option<Arc<Item>>)],
        error: &Arc<str>,
        now: Instant,
    ) {
        let (accused, certain) = self.accuse(catalog, ty, offered, error);
        if accused.is_empty() {
            return self.stop_keeping(catalog, offered, error);
        }
        let entangled = accused.keys().filter(|id| self.entangled.remove(id)).count() > 0;
        let certain = certain || entangled || accused.len() == 1;
        let (objects, mut items) = (accused.keys().copied().collect(), Vec::new());
        for (id, refused) in accused {
            for item in &refused {
                self.channel_mut(ty).open(&item.key().name).doubtful = true;
            }
            let generation =
                catalog.get(id).and_then(|object| object.serving()).map(|serving| serving.generation);
            let wasted = self.turns.get(&id).and_then(|turns| turns.checked_sub(FREE_TURNS));
            let cause = Cause::Suspect {
                ty,
                error: error.clone(),
                retry_at: wasted.map(|wasted| now + backoff(wasted + 1)),
            };
            let hold = self.holds.entry(id).or_insert(Hold { generation, cause, refused: Vec::new() });
            let attempts = match hold.cause {
                Cause::Rejected { retry_at: None, attempts, .. } => {
                    hold.refused.clear();
                    Some(attempts.saturating_add(1))
                }
                // Its last good generation was refused too. The first error is the one to show.
                Cause::Rejected { .. } => None,
                Cause::Suspect { .. } => certain.then_some(1),
            };
            if let Some(attempts) = attempts {
                let earlier = match &hold.cause {
                    Cause::Rejected { error, .. } if !certain => Some(error.clone()),
                    _ => None,
                };
                let error = earlier.unwrap_or_else(|| error.clone());
                hold.cause = Cause::Rejected { error, attempts, retry_at: Some(now + backoff(attempts)) };
            }
            hold.refused.retain(|known| !refused.iter().any(|item| item.print == known.print));
            hold.refused.extend(refused.iter().cloned());
            items.extend(refused);
        }
        self.choose(catalog, objects, items);
    }

    /// An old version is sent only so that the proxy keeps it for now. If that is what it refused,
    /// it never had it.
    fn stop_keeping(&mut self, catalog: &Catalog, offered: &[(Key, Option<Arc<Item>>)], error: &str) {
        let named = |key: &Key| mention(error, &key.name).is_some();
        let names_any = offered.iter().any(|(key, _)| named(key));
        for (key, item) in offered.iter().filter(|(key, _)| named(key) || !names_any) {
            if same(item.as_ref(), self.held(key)) && !same(item.as_ref(), self.wanted(catalog, key)) {
                self.channel_mut(key.ty).set_held(&key.name, None);
            }
        }
    }

    /// Also says whether all of them are at fault, rather than at least one.
    fn accuse(
        &self,
        catalog: &Catalog,
        ty: ResourceType,
        offered: &[(Key, Option<Arc<Item>>)],
        error: &str,
    ) -> (Accused, bool) {
        let channel = self.channel(ty);
        let sent: Vec<_> =
            offered.iter().filter_map(|(_, item)| item.as_ref()).filter(|item| !item.stand_in).collect();
        let is_current = |item: &Arc<Item>| same(self.wanted(catalog, item.key()), Some(item));
        // The same bytes may have passed to another object since they were sent.
        let current = |items: Vec<&Arc<Item>>| {
            by_owner(
                items
                    .into_iter()
                    .filter(|item| is_current(item))
                    .filter_map(|item| self.wanted(catalog, item.key())),
            )
        };

        let mut mentions: Vec<_> =
            sent.iter().filter_map(|item| Some((mention(error, &item.key().name)?, *item))).collect();
        if self.sends_full_state(ty) {
            let listed = channel.all_held().filter(|item| {
                mention(error, &item.key().name) == Some(Mention::Listed)
                    && !offered.iter().any(|(key, _)| key == item.key())
            });
            mentions.extend(listed.map(|item| (Mention::Listed, item)));
        }
        if let Some(strongest) = mentions.iter().map(|(mention, _)| *mention).max() {
            let named: Vec<_> =
                mentions.into_iter().filter(|(m, _)| *m == strongest).map(|(_, item)| item).collect();
            if strongest == Mention::Listed || named.iter().all(|item| is_current(item)) {
                return (current(named), strongest == Mention::Listed);
            }
        }
        if !sent.iter().all(|item| is_current(item)) {
            // An edit has overtaken the response, and may have mended it.
            return (Accused::new(), false);
        }
        if sent.is_empty() {
            let removed = offered.iter().flat_map(|(key, _)| channel.possible(&key.name));
            return (removed.filter_map(|item| Some((item.owner?, Vec::new()))).collect(), true);
        }
        let changed = |item: &Arc<Item>| !same(channel.held(&item.key().name), Some(item));
        let unproven = |item: &Arc<Item>| {
            let good = item.owner.and_then(|owner| catalog.get(owner)?.good());
            !good.is_some_and(|good| good.contains(item))
        };
        let not_kept_back = |item: &Arc<Item>| !item.owner.is_some_and(|owner| self.is_kept_back(owner));
        let mut likeliest = sent;
        for likelier in [&changed as &dyn Fn(&Arc<Item>) -> bool, &not_kept_back, &unproven] {
            if likeliest.iter().any(|item| likelier(item)) {
                likeliest.retain(|item| likelier(item));
            }
        }
        (current(likeliest), false)
    }

    pub(super) fn retry_due(&mut self, catalog: &Catalog, now: Instant) {
        let due = self.holds.iter().filter(|(_, hold)| hold.retry_at().is_some_and(|at| at <= now));
        self.retry(catalog, due.map(|(id, _)| *id).collect());
    }

    pub(super) fn retry(&mut self, catalog: &Catalog, objects: Vec<ObjectId>) {
        if objects.is_empty() {
            return;
        }
        let mut items = Vec::new();
        for id in &objects {
            if let Some(Hold {
                cause: Cause::Rejected { retry_at, .. } | Cause::Suspect { retry_at, .. },
                refused,
                ..
            }) = self.holds.get_mut(id)
            {
                *retry_at = None;
                items.extend(refused.iter().cloned());
            }
        }
        self.forget_refusals();
        self.choose(catalog, objects, items);
    }

    /// Lets the last refused response of each type be sent again.
    pub(super) fn forget_refusals(&mut self) {
        for channel in &mut self.channels {
            channel.refused = None;
        }
    }

    /// Lets one suspect go, if the one before it has had its answer. False if none can.
    pub(super) fn release_suspect(&mut self, catalog: &Catalog) -> bool {
        // Clusters get no answer while one of them waits for endpoints that are being kept back.
        let is_starved = || {
            let endpoints = self.channel(ResourceType::Endpoints);
            let mut owed =
                self.open_keys(ResourceType::Endpoints).filter(|key| endpoints.open[&key.name].owed);
            owed.any(|key| self.winner(catalog, &key).is_some_and(|item| self.is_withheld(item)))
        };
        let quiet = |ty| self.channel(ty).flights.is_empty() || (ty == ResourceType::Cluster && is_starved());
        let is_due = |hold: &Hold| matches!(hold.cause, Cause::Suspect { ty: refused, retry_at: None, .. } if ResourceType::ALL.into_iter().filter(|ty| *ty <= refused).all(quiet));
        let due: Vec<_> = self.holds.iter().filter(|(_, hold)| is_due(hold)).map(|(id, _)| *id).collect();
        // One that needs another suspect would only arrive together with it.
        let needy: HashSet<_> = due.iter().flat_map(|id| self.needing(catalog, *id)).collect();
        let Some(&id) = due.iter().find(|id| !needy.contains(id)).or(due.first()) else { return false };
        if needy.contains(&id) {
            self.entangled.insert(id);
        }
        *self.turns.entry(id).or_default() += 1;
        let refused = self.holds.remove(&id).map(|hold| hold.refused).unwrap_or_default();
        self.choose(catalog, vec![id], refused);
        true
    }

    /// The other objects whose served generation names something that `id` keeps back.
    fn needing(&self, catalog: &Catalog, id: ObjectId) -> Vec<ObjectId> {
        let items = catalog
            .get(id)
            .and_then(|object| object.serving())
            .into_iter()
            .flat_map(|serving| &serving.items);
        let withheld = items.map(|item| item.key()).filter(|key| self.wanted(catalog, key).is_none());
        let referrers = withheld.flat_map(|key| catalog.referrers(&self.node.namespace, key));
        referrers.map(|(other, _)| *other).filter(|other| *other != id).collect()
    }
}
