//! ACKs and NACKs.

use std::{mem, sync::Arc, time::Instant};

use ahash::HashSet;

use super::{
    Session, SessionCache, backoff,
    blame::Nack,
    nack_match::{NackMatch, nack_match},
    order::MAX_DEPTH,
};
use crate::{
    model::resource::{Digest, Key, ResourceType},
    sources::ads::{
        catalog::Catalog,
        channel::{InFlightResponse, Open, Refused},
        request::{Interest, Request},
        wire::Nonce,
    },
};

impl Session {
    /// Handles the ACK or NACK in a request. A nonce counts only if it is of this stream, and only once.
    pub(super) fn take_answer(
        &mut self,
        catalog: &Catalog,
        cache: &mut SessionCache,
        request: &Request,
        now: Instant,
    ) {
        let ty = request.ty;
        let nonce = Nonce::parse(&request.nonce).filter(|nonce| nonce.salt == self.nonce.salt);
        let Some(response) = nonce.and_then(|nonce| self.channel_mut(ty).take_by_nonce(nonce.number)) else {
            return;
        };
        let took_version = match &request.interest {
            Interest::Whole { version, .. } => *version == response.version.to_string(),
            Interest::Change { .. } => true,
        };
        if request.error.is_none() && took_version {
            let InFlightResponse { number, version, .. } = response;
            self.step((catalog, cache), 0, ("accept", ty, number, version), |session| {
                session.accept(catalog, ty, number, version);
            });
        } else if self.channel(ty).in_flight.is_empty() {
            // If a later response is in flight, it repeats this one's changes, and its answer decides.
            self.refuse(catalog, ty, &response, request.error.as_ref(), now);
        }
    }

    fn accept(&mut self, catalog: &Catalog, ty: ResourceType, number: u64, version: Digest) {
        let channel = self.channel_mut(ty);
        channel.acked_version = Some(version);
        (channel.refused, channel.refusals) = (None, 0);
        let has_changed = channel.declared.take().is_some_and(|declared| declared != version.to_string());
        let replaces_unknown = mem::take(&mut channel.is_guessed) && has_changed;
        let carried = |open: &Open| {
            open.overtaken
                .iter()
                .map(|(offer, _)| offer)
                .chain(&open.offer)
                .any(|offer| offer.since <= number)
        };
        let keys: Vec<_> = channel
            .open
            .iter()
            .filter(|(_, open)| carried(open))
            .map(|(name, _)| Key::new(ty, name.clone()))
            .collect();
        if ty == ResourceType::Listener && replaces_unknown {
            // The response may have removed listeners that it never named.
            self.start_unknown_drain(None);
        }
        if ty == ResourceType::Listener && self.startup.has_unknown_routing() {
            // A listener that was warming as the proxy reconnected has kept the one before it from draining.
            self.drains.restart();
        }
        for key in keys {
            self.mark_holders_dirty(&key);
            let channel = self.channel_mut(ty);
            let Some(Open { offer: Some(offer), doubtful, foreign, maybe, .. }) =
                channel.take_accepted(&key.name, number)
            else {
                continue;
            };
            // Later responses give a listener without its check, which Envoy drops with no drain.
            let new = offer
                .item
                .map(|item| if ty == ResourceType::Listener { item.original().clone() } else { item });
            let before = channel.set_held(&key.name, new.clone());
            if before.as_ref().is_none_or(|before| before.stand_in) {
                self.mark_related_dirty(catalog, &key);
            }
            if let Some(old) = &before {
                self.start_drain(old, new.as_deref());
            }
            for old in &maybe {
                self.start_doubtful_drain(old, new.as_deref());
            }
            if ty == ResourceType::Listener && before.is_none() && (foreign || replaces_unknown) {
                self.start_unknown_drain(new.as_ref().and_then(|new| new.owner));
            }
            if let Some(dropped) = new.as_ref().filter(|new| !self.is_chosen(new)) {
                self.refresh_retained(catalog, dropped, MAX_DEPTH);
            }
            if doubtful && new.is_some_and(|new| !new.references().is_empty()) {
                self.warming.start(&key, before);
            }
            self.refresh(catalog, &key);
        }
        self.set_stuck(catalog, ty, None);
    }

    /// Without `error`, the proxy ignored the response. That blames no object and counts as no ACK.
    fn refuse(
        &mut self,
        catalog: &Catalog,
        ty: ResourceType,
        response: &InFlightResponse,
        error: Option<&Arc<str>>,
        now: Instant,
    ) {
        let channel = self.channel_mut(ty);
        let attempts = channel.refused.as_ref().map_or(0, |refused| refused.attempts).saturating_add(1);
        channel.refused = Some(Box::new(Refused {
            version: response.version,
            error: error.cloned().unwrap_or_else(|| "it answered with another version and no error".into()),
            until: now + backoff(attempts),
            attempts,
        }));
        channel.refusals = channel.refusals.saturating_add(1);
        channel.unanswered = channel.acked_version.is_none() && channel.is_wildcard();
        let is_listed =
            |name: &str| error.is_some_and(|error| nack_match(error, name) == Some(NackMatch::Listed));
        let has_list = ty.is_root() && channel.open.keys().any(|name| is_listed(name));
        let (mut offered, mut repeated) = (Vec::new(), HashSet::default());
        for (name, open) in &mut *channel.open {
            let key = || Key::new(ty, name.clone());
            offered.extend(open.offer.as_ref().map(|offer| (key(), offer.item.clone())));
            repeated.extend(open.offer.as_ref().filter(|offer| offer.since < response.number).map(|_| key()));
            if has_list {
                open.withdraw_listed(response.number, is_listed(name));
            } else {
                open.withdraw();
            }
        }
        let Some(error) = error else { return };
        if self.note_unknown_clusters(catalog, offered.iter().filter_map(|(_, item)| item.as_ref()), error) {
            // The same response may be right once an object supplies the cluster.
            self.channel_mut(ty).refused = None;
        } else {
            self.blame(catalog, &Nack { ty, offered, repeated, error }, now);
        }
    }
}
