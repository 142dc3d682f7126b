//! Changes to what a stream wants.

use std::sync::Arc;

use super::{Session, SessionCache, order::MAX_DEPTH};
use crate::{
    model::resource::{Key, ResourceType},
    sources::ads::{
        catalog::Catalog,
        channel::{Channel, Traffic},
        request::{Interest, Request, StreamError},
        subscription::{Difference, Subscription},
    },
};

impl Session {
    /// Returns how many names the request adds, if the proxy still has unsettled names of that type. Otherwise
    /// returns 0.
    pub(super) fn subscribe(
        &mut self,
        catalog: &Catalog,
        cache: &mut SessionCache,
        request: &Request,
        earlier: Option<&Self>,
    ) -> Result<usize, StreamError> {
        let (ty, interest) = (request.ty, &request.interest);
        let channel = self.channel_mut(ty);
        let Some(subscription) = &mut channel.subscription else {
            return self.open_channel(catalog, cache, request, earlier).map(|()| 0);
        };
        let difference = subscription.update(ty, interest, false)?;
        if difference.is_empty() {
            return Ok(0);
        }
        let added_to_backlog = if channel.open.is_empty() { 0 } else { difference.added.len() };
        let mut size = difference.added.len() + difference.dropped.len();
        if difference.wildcard_toggled {
            size += self.choices.size();
        }
        self.step((catalog, cache), size, ("subscribe", ty, &difference), |session| {
            session.follow(catalog, ty, &difference, None);
        });
        Ok(added_to_backlog)
    }

    /// Handles a type's first request. Only the first stream to send these names has to read them.
    fn open_channel(
        &mut self,
        catalog: &Catalog,
        cache: &mut SessionCache,
        Request { ty, interest, .. }: &Request,
        earlier: Option<&Self>,
    ) -> Result<(), StreamError> {
        let earlier = earlier.map(|earlier| {
            let mut channel = earlier.channel(*ty).clone();
            channel.swap_traffic(&mut Traffic::default());
            channel
        });
        let (size, opening) = (interest.size() + self.choices.size(), (interest, earlier.as_ref()));
        self.step((catalog, cache), size, ("open channel", ty, opening), |session| {
            let subscription = session.channel_mut(*ty).subscription.insert(Subscription::default());
            let difference = subscription.update(*ty, interest, true)?;
            session.follow(catalog, *ty, &difference, Some(opening));
            Ok(())
        })
    }

    /// `opening` is a type's first request, with that channel of the proxy's previous stream.
    fn follow(
        &mut self,
        catalog: &Catalog,
        ty: ResourceType,
        difference: &Difference,
        opening: Option<(&Interest, Option<&Channel>)>,
    ) {
        if opening.is_some_and(|(interest, _)| interest.declares_config()) {
            self.note_resumed(catalog);
        }
        let channel = self.channel_mut(ty);
        let mut names = difference.dropped.clone();
        if difference.wildcard_toggled {
            channel.unanswered = channel.is_wildcard();
            names.extend(channel.known_names());
            names.extend(self.names_on_offer(catalog, ty));
        }
        for name in &difference.added {
            self.channel_mut(ty).subscribe(name);
        }
        names.extend_from_slice(&difference.added);
        if let Some((interest, earlier)) = opening {
            names.extend(self.resume(catalog, ty, interest, earlier));
            self.renew_fallbacks(catalog);
            self.mark_all_dirty(catalog);
        }
        for name in names {
            let key = Key::new(ty, name);
            if self.is_subscribed(&key) {
                self.refresh(catalog, &key);
            } else {
                self.mark_holders_dirty(&key);
                self.drains.end(&key);
                if let Some(dropped) = self.channel_mut(ty).unsubscribe(&key.name) {
                    self.refresh_retained(catalog, &dropped, MAX_DEPTH);
                }
            }
            if opening.is_none() {
                self.mark_related_dirty(catalog, &key);
                if let Some(item) = self.wanted(catalog, &key).cloned() {
                    self.mark_reachable_dirty(catalog, &item);
                }
            }
        }
    }

    /// The names of this type that a wildcard gets. Some may come twice.
    pub(super) fn names_on_offer(&self, catalog: &Catalog, ty: ResourceType) -> Vec<Arc<str>> {
        let chosen = self.choices.chosen.values().flat_map(|revision| &revision.items).map(|item| item.key());
        let objects = catalog.objects_for(&self.node.namespace).filter_map(|id| catalog.get(id));
        let unsettled = objects.filter(|object| !object.has_converged());
        let retained =
            unsettled.flat_map(|object| object.history.items()).map(|item| item.key()).filter(|key| {
                key.ty == ty && self.wanted(catalog, key).is_none() && self.available(catalog, key).is_some()
            });
        chosen.filter(|key| key.ty == ty).chain(retained).map(|key| key.name.clone()).collect()
    }
}
