//! Where the stream stands on each object, worked out again only for those that an event touched.

use std::{collections::BTreeSet, mem};

use kube::core::SelectorExt;

use super::{
    Commons, Session,
    choice::Cause,
    leftovers::Leftovers,
    order::{MAX_DEPTH, Wait},
};
use crate::{
    ads::{
        catalog::{Catalog, Latest, Object},
        item::{Item, Revision},
    },
    ledger::{ObjectId, Standing},
    resource::{Key, ResourceType},
    text,
};

/// How the proxy's holdings compare with one generation.
#[derive(Default)]
struct Assessment {
    /// The proxy should hold some of it.
    counts: bool,
    /// Some of that has not arrived, or is not in effect.
    lacking: bool,
    blocked: Option<String>,
}

impl Session {
    pub(in crate::ads) fn evaluate(
        &mut self,
        catalog: &Catalog,
        commons: &mut Commons,
    ) -> Vec<(ObjectId, Option<Standing>)> {
        let size =
            self.touched.iter().filter_map(|id| self.chosen.get(id)).map(|chosen| chosen.items.len()).sum();
        let is_shared = self.size_to_share(commons, size).is_some();
        let mut standings =
            self.step((catalog, commons), size, "evaluate", |session| session.standings(catalog));
        // What blocks an object may name the proxy, which a shared step cannot.
        let blocked =
            standings.extract_if(.., |(_, standing)| is_shared && *standing > Some(Standing::Pending));
        self.touched.extend(blocked.map(|(id, _)| id));
        while !self.touched.is_empty() {
            standings.extend(self.standings(catalog));
        }
        self.share_collections(commons);
        standings
    }

    fn standings(&mut self, catalog: &Catalog) -> Vec<(ObjectId, Option<Standing>)> {
        self.finish_warming(catalog);
        let (leftovers, unsure) = self.leftovers(catalog);
        if mem::replace(&mut self.was_unsure, unsure) != unsure {
            self.touch_all(catalog);
        }
        let lingering: BTreeSet<_> = leftovers.iter().map(|(id, pin)| (*id, pin.is_some())).collect();
        self.touched.extend(lingering.symmetric_difference(&self.lingering).map(|(id, _)| *id));
        self.lingering = lingering;
        let heirs: Vec<_> = self.touched.iter().filter_map(|id| catalog.heir_of(*id)).collect();
        self.touched.extend(heirs);
        let mut standings = Vec::new();
        for id in mem::take(&mut self.touched) {
            let assessment =
                self.chosen.get(&id).map(|chosen| self.assess(catalog, id, chosen)).unwrap_or_default();
            let is_held_up = assessment.lacking && (assessment.blocked.is_some() || self.is_kept_back(id));
            if is_held_up != (self.incomplete.get(&id) == Some(&true)) {
                // That changes which leftovers stay for good, so there has to be another pass.
                self.touched.insert(id);
            }
            if assessment.lacking {
                self.incomplete.insert(id, is_held_up);
            } else {
                self.incomplete.remove(&id);
                if !leftovers.contains_key(&id) && !self.is_kept_back(id) {
                    // It has got through, so whatever was held against it is over.
                    self.entangled.remove(&id);
                    self.turns.remove(&id);
                    self.holds.remove(&id);
                }
            }
            if let Some(object) = catalog.get(id) {
                standings.push((id, self.standing(catalog, id, object, assessment, &leftovers)));
            } else {
                self.holds.remove(&id);
            }
        }
        let stranded = unsure.then(|| self.find_stranded(catalog)).flatten();
        if self.stranded != stranded {
            self.stranded = stranded;
            self.touch_all(catalog);
        }
        standings
    }

    fn standing(
        &self,
        catalog: &Catalog,
        id: ObjectId,
        object: &Object,
        assessment: Assessment,
        leftovers: &Leftovers,
    ) -> Option<Standing> {
        let blocked = |cause: String| Some(Standing::Blocked(cause.into()));
        let proxy = || text::line(&self.node.name, 200);
        match self.holds.get(&id).map(|hold| &hold.cause) {
            Some(Cause::Rejected { error, .. }) => return Some(Standing::Rejected(error.clone())),
            Some(Cause::Suspect { retry_at: None, .. }) => return Some(Standing::Pending),
            Some(Cause::Suspect { error, .. }) => {
                return blocked(format!(
                    "{} refused it with other objects, and did not say which: {error}",
                    proxy()
                ));
            }
            None => {}
        }
        if let Some(behind) = self.behind.get(&id) {
            return match self.holds.get(&behind.held).map(|hold| &hold.cause) {
                Some(Cause::Rejected { .. } | Cause::Suspect { retry_at: Some(_), .. }) => {
                    let (needs, held) = (&behind.needs, catalog.describe(behind.held));
                    blocked(format!(
                        "It needs {needs}, which is held up because {} rejected {held}.",
                        proxy()
                    ))
                }
                _ => Some(Standing::Pending),
            };
        }
        if let Some(cause) = assessment.blocked {
            return blocked(cause);
        }
        match leftovers.get(&id) {
            Some(Some(key)) if key.ty == ResourceType::Cluster && self.is_routing_stalled(catalog) => {
                return blocked(format!(
                    "{} keeps {key} until it has its listeners and routes, and one of those is blocked.",
                    proxy()
                ));
            }
            Some(Some(key)) => {
                return blocked(format!("{} cannot drop {key} while another resource names it.", proxy()));
            }
            Some(None) => return Some(self.pending_removal()),
            None => {}
        }
        let may_have_leftovers = self.was_unsure && self.may_have_brought(id, object, assessment.counts);
        let would_be_served = matches!(&object.latest, Latest::Invalid(selector)
            if object.serving().is_none() && selector.matches(&self.node.labels));
        if assessment.lacking || would_be_served {
            Some(Standing::Pending)
        } else if may_have_leftovers {
            Some(self.pending_unknown_removal())
        } else {
            assessment.counts.then_some(Standing::Acked)
        }
    }

    fn assess(&self, catalog: &Catalog, id: ObjectId, revision: &Revision) -> Assessment {
        let mut assessment = Assessment::default();
        let has_rival = catalog.rivalry(&self.node.namespace, id);
        for item in revision.items.iter().filter(|item| self.should_hold(catalog, item.key())) {
            assessment.counts = true;
            let key = item.key();
            let winner = has_rival(key)
                .then(|| self.winner(catalog, key)?.owner)
                .flatten()
                .filter(|winner| *winner != id);
            if let Some(winner) = winner {
                let cause = || format!("{} also has {key}, and takes precedence.", catalog.describe(winner));
                assessment.blocked.get_or_insert_with(cause);
            } else if !self.is_withheld(item) {
                let awaited =
                    || item.references().iter().filter(|awaited| awaited.ty != ResourceType::Cluster);
                let missing = awaited().find(|awaited| self.wanted(catalog, awaited).is_none());
                let arrived = self.channel(key.ty).has(item);
                let in_effect = !self.warming.contains(key)
                    && awaited().all(|awaited| self.held(awaited).is_some_and(|held| !held.stand_in));
                if !arrived || !in_effect || missing.is_some() {
                    assessment.lacking = true;
                    assessment.blocked =
                        assessment.blocked.or_else(|| self.obstacle(catalog, item, missing, arrived));
                }
            }
        }
        assessment
    }

    /// What keeps the resource from taking effect, other than time.
    fn obstacle(
        &self,
        catalog: &Catalog,
        item: &Item,
        missing: Option<&Key>,
        arrived: bool,
    ) -> Option<String> {
        let key = item.key();
        let missing = missing.cloned().or_else(|| {
            match (!arrived).then(|| self.wait_for_references(catalog, item))?? {
                Wait::Missing(missing) => Some(missing),
                Wait::Ack => None,
            }
        });
        if let Some(missing) = missing {
            return Some(format!("{key} needs {missing}, which no object supplies."));
        }
        let stuck = |ty| self.channel(ty).stuck.as_deref().filter(|_| !arrived && ty <= key.ty);
        stuck(key.ty).or(stuck(ResourceType::Cluster)).map(str::to_owned)
    }

    /// Whether the proxy has subscribed to this, or will when it has what it has subscribed to.
    fn should_hold(&self, catalog: &Catalog, key: &Key) -> bool {
        let asked_for = |key: &Key| self.is_subscribed(key) || self.expects(key.ty);
        if asked_for(key) {
            return true;
        }
        let mut frontier = vec![key];
        for _ in 0..MAX_DEPTH {
            frontier = frontier
                .into_iter()
                .flat_map(|key| self.wanted_referrers(catalog, key))
                .map(|item| item.key())
                .collect();
            if frontier.iter().any(|key| asked_for(key)) {
                return true;
            }
            frontier.sort_unstable();
            frontier.dedup();
        }
        false
    }

    fn finish_warming(&mut self, catalog: &Catalog) {
        if self.warming.is_empty() && self.replaced.is_empty() {
            return;
        }
        let (mut warming, mut replaced) = (mem::take(&mut self.warming), mem::take(&mut self.replaced));
        for key in warming
            .extract_if(.., |key| self.is_in_effect(catalog, key, false, MAX_DEPTH))
            .collect::<Vec<_>>()
        {
            self.touch_holders(&key);
        }
        replaced.retain(|key, _| !self.is_in_effect(catalog, key, true, MAX_DEPTH));
        (self.warming, self.replaced) = (warming, replaced);
    }
}
