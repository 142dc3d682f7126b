//! The stream's ACK state for one object.

use std::sync::Arc;

use kube::core::SelectorExt;

use super::{
    Session,
    order::{MAX_DEPTH, Wait},
    pending_removals::PendingRemoval,
    rejections::Cause,
};
use crate::{
    model::{
        resource::{Key, ResourceType},
        text,
    },
    rollout::ledger::{AckState, ObjectId},
    sources::ads::{
        catalog::{Catalog, CatalogEntry, Latest},
        item::{Item, Revision},
    },
};

/// How the resources that the proxy has compare with one generation.
#[derive(Default)]
pub(super) struct Assessment {
    /// The proxy should hold some of it.
    pub(super) counts: bool,
    /// Some of that has not arrived, or is not in effect.
    pub(super) lacking: bool,
    pub(super) blocked: Option<String>,
    /// Why some placeholder's content is out of date. That keeps nothing else from the proxy.
    outdated: Option<String>,
}

impl Session {
    pub(super) fn ack_state(
        &self,
        catalog: &Catalog,
        id: ObjectId,
        object: &CatalogEntry,
        assessment: Assessment,
        pending_removal: Option<&PendingRemoval>,
    ) -> Option<AckState> {
        let blocked = |cause: String| Some(AckState::Blocked(cause.into()));
        let proxy = || text::line(&self.node.name, 200);
        if object.selects_nobody()
            && (self.choices.chosen.contains_key(&id) || self.rejections.keeps_back(id))
        {
            return blocked(
                "Its selector matches no proxy, so proxies keep the last generation. To take it from all of them, \
                 annotate it with rollcall.dev/allow-empty=true."
                    .to_owned(),
            );
        }
        if self.choices.starts_earlier(id) {
            return Some(AckState::Pending);
        }
        match self.rejections.holds.get(&id).map(|hold| &hold.cause) {
            Some(Cause::Rejected { error, .. }) => return Some(AckState::Rejected(error.clone())),
            Some(Cause::Suspect { retry_at: None, .. }) => return Some(self.pending_unless_stuck()),
            Some(Cause::Suspect { error, .. }) => {
                return blocked(format!(
                    "{} refused it with other objects, and did not say which: {error}",
                    proxy()
                ));
            }
            None => {}
        }
        if let Some(behind) = self.rejections.behind.get(&id) {
            return match self.rejections.holds.get(&behind.held).map(|hold| &hold.cause) {
                Some(Cause::Rejected { .. } | Cause::Suspect { retry_at: Some(_), .. }) => {
                    let (needs, held) = (&behind.needs, catalog.describe(behind.held));
                    blocked(format!(
                        "It needs {needs}, which is held up because {} rejected {held}.",
                        proxy()
                    ))
                }
                _ => Some(AckState::Pending),
            };
        }
        if let Some(cause) = assessment.blocked.or(assessment.outdated) {
            return blocked(cause);
        }
        match pending_removal {
            Some(PendingRemoval::Pinned(key)) => return blocked(self.describe_pin(catalog, key)),
            Some(PendingRemoval::Pending) => return Some(self.pending_unless_stuck()),
            Some(PendingRemoval::Draining) | None => {}
        }
        let unknown = self.evaluation.unknown_removals.as_ref();
        let unknown = unknown.filter(|_| {
            self.may_own_unknown_resources(id, object, assessment.counts)
                || self.evaluation.may_drain.contains(&id)
                || pending_removal.is_some()
        });
        let would_be_served = matches!(&object.latest, Latest::Invalid(selector)
            if object.serving().is_none() && selector.matches(&self.node.labels));
        if assessment.lacking || would_be_served {
            Some(AckState::Pending)
        } else if unknown == Some(&PendingRemoval::Pending) {
            Some(self.pending_unknown_removal())
        } else if pending_removal.or(unknown).is_some() {
            Some(AckState::Draining)
        } else {
            assessment.counts.then_some(AckState::Acked)
        }
    }

    pub(super) fn assess(&self, catalog: &Catalog, id: ObjectId, revision: &Revision) -> Assessment {
        let mut assessment = Assessment::default();
        let has_competitor = catalog.competitor_test(&self.node.namespace, id);
        for item in revision.items.iter().filter(|item| self.should_hold(catalog, item.key())) {
            assessment.counts = true;
            let key = item.key();
            let winner = has_competitor(key)
                .then(|| self.winner(catalog, key)?.owner)
                .flatten()
                .filter(|winner| *winner != id);
            if let Some(winner) = winner {
                let cause = || format!("{} also has {key}, and takes precedence.", catalog.describe(winner));
                assessment.blocked.get_or_insert_with(cause);
            } else if item.is_placeholder() {
                self.assess_placeholder(catalog, item, &mut assessment);
            } else if !self.rejections.withholds(item) {
                let awaited = || item.fetched().filter(|awaited| self.awaits(catalog, item, awaited));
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

    fn assess_placeholder(&self, catalog: &Catalog, placeholder: &Arc<Item>, assessment: &mut Assessment) {
        let content = self.resolve(catalog, placeholder);
        if content.is_some_and(|content| self.rejections.withholds(content)) {
            return;
        }
        assessment.lacking |= !self.has_content_of(catalog, placeholder);
        let cause = if content.is_some() { &mut assessment.outdated } else { &mut assessment.blocked };
        *cause = cause.take().or_else(|| self.problem_with(catalog, placeholder));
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
        let wait = missing.cloned().map(Wait::Missing);
        let awaited = match wait.or_else(|| (!arrived).then(|| self.wait_for_references(catalog, item))?) {
            Some(Wait::Missing(missing)) => return self.describe_missing(catalog, item, &missing),
            Some(Wait::Ack(awaited)) => self.why_not_acked(catalog, &awaited),
            None => None,
        };
        let stuck = |ty| self.channel(ty).stuck.as_deref().filter(|_| !arrived && ty <= key.ty);
        let stuck = stuck(key.ty).or(stuck(ResourceType::Cluster)).or(stuck(ResourceType::Listener));
        // Envoy answers for no cluster while one of them waits for its endpoints.
        let endpoints = self.channel(ResourceType::Endpoints);
        let is_withheld =
            || key.ty == ResourceType::Cluster && !arrived && endpoints.open.values().any(|open| open.owed);
        stuck.or(endpoints.stuck.as_deref().filter(|_| is_withheld())).map(str::to_owned).or(awaited)
    }

    fn describe_missing(&self, catalog: &Catalog, item: &Item, missing: &Key) -> Option<String> {
        if let Some(placeholder) = self.winner(catalog, missing).filter(|it| it.is_placeholder()) {
            return self.problem_with(catalog, placeholder);
        }
        let more = match missing.ty {
            ResourceType::Cluster if self.rejections.lacks(missing) => {
                format!(" and the bootstrap of {} lacks.", text::line(&self.node.name, 200))
            }
            ResourceType::Cluster if item.key().ty == ResourceType::Listener => {
                ". If it is in the bootstrap, rename the listener in a separate edit.".to_owned()
            }
            ResourceType::Cluster => {
                ". If it is in the bootstrap, set validate_clusters on the new route table.".to_owned()
            }
            _ => ".".to_owned(),
        };
        Some(format!("{} needs {missing}, which no object supplies{more}", item.key()))
    }

    /// What keeps the proxy from accepting this resource, other than time.
    pub(super) fn why_not_acked(&self, catalog: &Catalog, key: &Key) -> Option<String> {
        let rejection = || match self.rejections.cause_of(self.available(catalog, key)?)? {
            Cause::Rejected { error, .. } | Cause::Suspect { error, retry_at: Some(_), .. } => {
                Some(format!("It needs {key}, which {} rejected: {error}", text::line(&self.node.name, 200)))
            }
            Cause::Suspect { .. } => None,
        };
        let lack = || {
            let item = self.available(catalog, key)?;
            let Wait::Missing(missing) = self.wait_for_references(catalog, item)? else { return None };
            self.describe_missing(catalog, item, &missing)
        };
        self.channel(key.ty).stuck.as_deref().map(str::to_owned).or_else(rejection).or_else(lack)
    }

    /// Whether the proxy has subscribed to this, or will when it has what it has subscribed to.
    pub(super) fn should_hold(&self, catalog: &Catalog, key: &Key) -> bool {
        let asked_for = |key: &Key| self.is_subscribed(key) || self.expects(key.ty);
        if asked_for(key) {
            return true;
        }
        let mut frontier = vec![key];
        for _ in 0..MAX_DEPTH {
            frontier = frontier
                .into_iter()
                .flat_map(|key| {
                    self.wanted_referrers(catalog, key).filter(move |item| self.asks_for(catalog, item, key))
                })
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
}
