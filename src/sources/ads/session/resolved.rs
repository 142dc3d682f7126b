//! The content of placeholders, as this proxy may have it.

use std::sync::Arc;

use super::{Session, SessionCache, rejections::Cause};
use crate::{
    model::{
        resource::{Key, ObjectRef, ResourceType},
        text,
    },
    rollout::ledger::AckState,
    sources::ads::{
        catalog::Catalog,
        item::Item,
        resolver::{Change, Resolution},
    },
};

impl Session {
    /// An item of a generation as it is sent. `None` for a placeholder that has no content for this proxy.
    pub(super) fn resolve<'a>(&self, catalog: &'a Catalog, item: &'a Arc<Item>) -> Option<&'a Arc<Item>> {
        if !item.is_placeholder() {
            return Some(item);
        }
        let is_selected = || item.owner.is_some_and(|owner| self.choices.chosen.contains_key(&owner));
        let may_have_it = item.key().ty != ResourceType::Secret || (self.node.is_trusted && is_selected());
        catalog.resolver.get(item.fingerprint).filter(|_| may_have_it)?.item.as_ref()
    }

    /// The present endpoints of the Service that `held` came from. Dropped endpoints follow their Service for as long
    /// as they stay.
    pub(super) fn renewed<'a>(catalog: &'a Catalog, held: &Item) -> Option<&'a Arc<Item>> {
        let placeholder = held.placeholder.filter(|_| held.key().ty == ResourceType::Endpoints)?;
        catalog.resolver.get(placeholder)?.item.as_ref()
    }

    /// Why the placeholder has no content for this proxy, or none that is up to date.
    pub(super) fn problem_with(&self, catalog: &Catalog, placeholder: &Item) -> Option<String> {
        let Resolution { object, problem, .. } = catalog.resolver.get(placeholder.fingerprint)?;
        if placeholder.key().ty == ResourceType::Secret && !self.node.is_trusted {
            let proxy = text::line(&self.node.name, 200);
            return Some(format!("Secret {object} is not sent to {proxy}, which has no client certificate."));
        }
        problem.clone()
    }

    /// Whether this name's content is about to come, once its Service or Secret has been read.
    pub(super) fn is_loading(&self, catalog: &Catalog, key: &Key) -> bool {
        self.winner(catalog, key)
            .is_some_and(|it| self.resolve(catalog, it).is_none() && self.problem_with(catalog, it).is_none())
    }

    /// Whether the proxy has some content of the placeholder. After a NACK, only the refused content counts.
    pub(super) fn has_content_of(&self, catalog: &Catalog, placeholder: &Arc<Item>) -> bool {
        let channel = self.channel(placeholder.key().ty);
        match self.resolve(catalog, placeholder).filter(|it| self.rejections.cause_of(it).is_some()) {
            Some(refused) => channel.has(refused),
            None => channel.has_version_of(placeholder),
        }
    }

    pub(in crate::sources::ads) fn follow_resolved(
        &mut self,
        catalog: &Catalog,
        cache: &mut SessionCache,
        changes: &[Change],
    ) {
        self.step((catalog, cache), changes.len(), ("resolved", changes), |session| {
            session.lift_outdated_holds(catalog);
            for Change { key, is_update, .. } in changes {
                session.refresh(catalog, key);
                if !is_update {
                    session.mark_related_dirty(catalog, key);
                }
            }
        });
    }

    /// Forgets the rejection of content that has been replaced.
    fn lift_outdated_holds(&mut self, catalog: &Catalog) {
        let is_outdated = |refused: &Arc<Item>| {
            let present = refused.placeholder.and_then(|it| catalog.resolver.get(it)?.item.as_ref());
            present.is_some_and(|present| present.digest != refused.digest)
        };
        let outdated = self.rejections.holds.iter().filter(|(_, hold)| hold.refused.iter().any(is_outdated));
        for id in outdated.map(|(id, _)| *id).collect::<Vec<_>>() {
            let refused = self.rejections.holds.remove(&id).map(|hold| hold.refused).unwrap_or_default();
            self.rejections.clear(id);
            self.forget_refusals();
            self.choose(catalog, vec![id], refused);
        }
    }

    /// Whether the proxy has the Secret's present content under every name. `None` if it does not use the Secret.
    pub(in crate::sources::ads) fn secret_state(
        &self,
        catalog: &Catalog,
        secret: &ObjectRef,
    ) -> Option<AckState> {
        let channel = self.channel(ResourceType::Secret);
        let state = |Resolution { placeholder, item, .. }: &Resolution| {
            let key = placeholder.key();
            let is_used =
                if self.winner(catalog, key).is_some_and(|it| it.fingerprint == placeholder.fingerprint) {
                    self.should_hold(catalog, key)
                } else {
                    channel.possible(&key.name).any(|it| it.is_version_of(placeholder))
                        && self.is_referred_to(catalog, key)
                };
            let cause = item.as_ref().and_then(|item| self.rejections.cause_of(item));
            // After a NACK the proxy may have been taken back to a generation that does not use the Secret.
            (is_used || cause.is_some()).then(|| match (self.problem_with(catalog, placeholder), cause) {
                (Some(problem), _) => AckState::Blocked(problem.into()),
                _ if item.as_ref().is_some_and(|item| channel.has(item)) => AckState::Acked,
                (None, Some(Cause::Rejected { error, .. })) => AckState::Rejected(error.clone()),
                _ => AckState::Pending,
            })
        };
        catalog.resolver.secret_users(secret).filter_map(state).max()
    }
}
