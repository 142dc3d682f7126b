//! What is known of one resource name, until the proxy has ACKed the version that it should have.

use std::sync::Arc;

use super::MAX_IN_FLIGHT;
use crate::{model::resource::Digest, sources::ads::item::Item};

/// A version of a resource, or its removal, that is in every response from number `since` on.
#[derive(Clone, Hash)]
pub(in crate::sources::ads) struct Offer {
    pub(in crate::sources::ads) item: Option<Arc<Item>>,
    pub(in crate::sources::ads) since: u64,
}

/// A resource name that is not settled: the proxy is not known to have the version that it should.
#[derive(Clone, Default, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(in crate::sources::ads) struct Open {
    pub(in crate::sources::ads) offer: Option<Offer>,
    /// Offers that a later one replaced, oldest first, each with the number of the first response that lacks it. The
    /// proxy may still ACK a response that had one.
    pub(in crate::sources::ads) overtaken: Vec<(Offer, u64)>,
    /// Versions from NACKed or superseded responses. The proxy may have applied them anyway.
    pub(in crate::sources::ads) maybe: Vec<Arc<Item>>,
    /// One of `maybe` that it did apply, because its NACK listed only other resources as failed.
    pub(in crate::sources::ads) applied: Option<Arc<Item>>,
    /// The proxy may have something other than what it last ACKed.
    pub(in crate::sources::ads) doubtful: bool,
    /// It is doubtful only because newer content of the same placeholder was sent.
    pub(in crate::sources::ads) is_update: bool,
    /// The proxy declared this name with a version that this server does not know.
    pub(in crate::sources::ads) foreign: bool,
    /// The versions that the proxy was assumed to have, and NACKed.
    pub(in crate::sources::ads) disproved: Vec<Digest>,
    /// The proxy waits for an answer on this name, even an unchanged one.
    pub(in crate::sources::ads) owed: bool,
}

impl Open {
    /// Withdraws the offer, so that no later ACK counts for it.
    pub(in crate::sources::ads) fn withdraw(&mut self) {
        self.overtaken.clear();
        self.suspect_offer();
    }

    /// Withdraws the offer after a NACK of that response which lists every resource that failed.
    pub(in crate::sources::ads) fn withdraw_listed(&mut self, number: u64, has_failed: bool) {
        if has_failed {
            // An earlier response may have had it, and been applied.
            self.offer.take_if(|offer| offer.since == number);
        } else if let Some(offer) = &self.offer {
            self.applied = offer.item.as_ref().map(|item| item.original().clone());
        }
        self.withdraw();
    }

    /// Makes `offer` the present one.
    pub(in crate::sources::ads) fn replace_offer(&mut self, offer: Offer) {
        self.overtake(offer.since);
        self.applied.take_if(|_| offer.item.is_none());
        self.offer = Some(offer);
    }

    /// Ends the offer before that response. The ACK of an earlier one still shows what the proxy has.
    pub(super) fn overtake(&mut self, number: u64) {
        self.overtaken.extend(self.offer.clone().map(|before| (before, number)));
        self.overtaken.drain(..self.overtaken.len().saturating_sub(MAX_IN_FLIGHT));
        self.suspect_offer();
    }

    /// Takes the overtaken offer that was in this response, and forgets older ones.
    pub(super) fn take_overtaken(&mut self, number: u64) -> Option<Offer> {
        let sent = self.overtaken.partition_point(|(offer, _)| offer.since <= number);
        self.overtaken.drain(..sent).next_back().filter(|(_, until)| number < *until).map(|(offer, _)| offer)
    }

    fn suspect_offer(&mut self) {
        if let Some(item) = self.offer.take().and_then(|offer| offer.item) {
            self.suspect(item);
        }
    }

    /// Notes a version that the proxy may have. Only each object's newest is kept, which bounds the list. One with
    /// a check of clusters may be rejected, and so does not stand for the one before it.
    pub(in crate::sources::ads) fn suspect(&mut self, item: Arc<Item>) {
        self.maybe.retain(|other| {
            (other.owner, other.validates_clusters()) != (item.owner, item.validates_clusters())
        });
        self.maybe.push(item);
    }

    pub(in crate::sources::ads) fn is_clear(&self) -> bool {
        self.offer.is_none() && !self.doubtful && !self.owed
    }
}
