//! ACKs and NACKs.

use std::{sync::Arc, time::Instant};

use super::{Commons, Session, backoff};
use crate::{
    ads::{
        catalog::Catalog,
        channel::{Flight, Open, Refused},
        request::{Interest, Request},
        wire::Nonce,
    },
    resource::{Digest, Key, ResourceType},
};

impl Session {
    /// Only a nonce of this stream counts, and only the first time that it comes back.
    pub(super) fn take_answer(
        &mut self,
        catalog: &Catalog,
        commons: &mut Commons,
        request: &Request,
        now: Instant,
    ) {
        let ty = request.ty;
        let nonce = Nonce::parse(&request.nonce).filter(|nonce| nonce.salt == self.salt);
        let Some(flight) = nonce.and_then(|nonce| self.channel_mut(ty).land(nonce.number)) else { return };
        let took_version = match &request.interest {
            Interest::Whole { version, .. } => *version == flight.version.to_string(),
            Interest::Change { .. } => true,
        };
        if request.error.is_none() && took_version {
            let Flight { number, version, .. } = flight;
            self.step((catalog, commons), 0, ("accept", ty, number, version), |session| {
                session.accept(catalog, ty, number, version);
            });
        } else if self.channel(ty).flights.is_empty() {
            // Otherwise a later response has all that is left of this one, and its answer decides.
            self.refuse(catalog, ty, &flight, request.error.as_ref(), now);
        }
    }

    fn accept(&mut self, catalog: &Catalog, ty: ResourceType, number: u64, version: Digest) {
        let channel = self.channel_mut(ty);
        channel.acked_version = Some(version);
        (channel.declared, channel.refused) = (None, None);
        let carried = |open: &Open| open.offer.as_ref().is_some_and(|offer| offer.since <= number);
        let keys: Vec<_> = channel
            .open
            .iter()
            .filter(|(_, open)| carried(open))
            .map(|(name, _)| Key::new(ty, name.clone()))
            .collect();
        for key in keys {
            self.touch_holders(&key);
            let channel = self.channel_mut(ty);
            let Some(Open { offer: Some(offer), doubtful, .. }) = channel.open.remove(&key.name) else {
                continue;
            };
            let needs_more =
                doubtful && offer.item.as_ref().is_some_and(|item| !item.references().is_empty());
            let before = channel.set_held(&key.name, offer.item);
            if before.as_ref().is_none_or(|before| before.stand_in) {
                self.touch_around(catalog, &key);
            }
            if needs_more {
                self.warming.insert(key.clone());
                if let Some(before) = before.filter(|_| ty != ResourceType::Cluster) {
                    self.replaced.entry(key.clone()).or_insert(before);
                }
            }
            self.refresh(catalog, &key);
        }
        self.set_stuck(catalog, ty, None);
    }

    /// Without `error` the proxy passed over the response, which blames nobody and credits nothing.
    fn refuse(
        &mut self,
        catalog: &Catalog,
        ty: ResourceType,
        flight: &Flight,
        error: Option<&Arc<str>>,
        now: Instant,
    ) {
        let channel = self.channel_mut(ty);
        let attempts = channel.refused.as_ref().map_or(0, |refused| refused.attempts).saturating_add(1);
        channel.refused = Some(Box::new(Refused {
            version: flight.version,
            error: error.cloned().unwrap_or_else(|| "it answered with another version and no error".into()),
            until: now + backoff(attempts),
            attempts,
        }));
        channel.unanswered = channel.acked_version.is_none() && channel.is_wildcard();
        let mut offered = Vec::new();
        for (name, open) in &mut *channel.open {
            offered.extend(open.offer.as_ref().map(|offer| (Key::new(ty, name.clone()), offer.item.clone())));
            open.withdraw();
        }
        if let Some(error) = error {
            self.blame(catalog, ty, &offered, error, now);
        }
    }
}
