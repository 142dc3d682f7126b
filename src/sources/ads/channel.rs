//! What one stream has asked for, been sent and confirmed, in one resource type.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    item::{Item, same},
    sharing::{Shared, SharedMap},
    subscription::Subscription,
    wire::Body,
};
use crate::resource::{Digest, ResourceType};

/// How long an unanswered response holds back the next; it doubles with each that goes unanswered.
/// Waiting lets a slow proxy skip to the newest config. Not waiting for ever lets an edit repair a
/// cluster that never finishes warming, which Envoy would otherwise never answer.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const MAX_FLIGHTS: usize = 6;

/// A version of a resource, or its removal, that is in every response from number `since` on.
#[derive(Clone, Hash)]
pub(super) struct Offer {
    pub(super) item: Option<Arc<Item>>,
    pub(super) since: u64,
}

/// A name on which the proxy is not known to have what it should.
#[derive(Clone, Default, Hash)]
pub(super) struct Open {
    pub(super) offer: Option<Offer>,
    /// Versions from refused or overtaken responses, which the proxy may have applied all the same.
    pub(super) maybe: Vec<Arc<Item>>,
    /// The proxy may have something other than what it last ACKed.
    pub(super) doubtful: bool,
    /// The proxy said that it has this name, in a version that we have never seen.
    pub(super) foreign: bool,
    /// The proxy waits for an answer on this name, even an unchanged one.
    pub(super) owed: bool,
}

impl Open {
    /// Gives up on the offer: no ACK can credit it any more.
    pub(super) fn withdraw(&mut self) {
        if let Some(item) = self.offer.take().and_then(|offer| offer.item) {
            self.suspect(item);
        }
    }

    /// Keeps the newest version of each owner's, which bounds the list.
    pub(super) fn suspect(&mut self, item: Arc<Item>) {
        self.maybe.retain(|other| other.owner != item.owner);
        self.maybe.push(item);
    }

    pub(super) fn is_clear(&self) -> bool {
        self.offer.is_none() && !self.doubtful && !self.owed
    }
}

/// A response that has not been answered.
#[derive(Clone, Hash)]
pub(super) struct Flight {
    pub(super) number: u64,
    pub(super) version: Digest,
    pub(super) sent: Instant,
}

/// The last response, which the proxy refused and which is not repeated before `until`.
#[derive(Clone, Hash)]
pub(super) struct Refused {
    pub(super) version: Digest,
    pub(super) error: Arc<str>,
    pub(super) until: Instant,
    pub(super) attempts: u32,
}

pub(super) type OpenNames = BTreeMap<Arc<str>, Open>;

/// A channel's `flights`, `body` and `retry_at`, which no other stream has alike.
pub(super) type Traffic = (VecDeque<Flight>, Option<Arc<Body>>, Option<Instant>);

#[derive(Clone, Hash)]
pub(super) struct Channel {
    pub(super) ty: ResourceType,
    /// `None` before the first request.
    pub(super) subscription: Option<Subscription>,
    /// The last version that the proxy ACKed of each resource. It changes only by `set_held`.
    pub(super) held: SharedMap<Arc<str>, Arc<Item>>,
    held_version: Digest,
    pub(super) open: Shared<OpenNames>,
    pub(super) flights: VecDeque<Flight>,
    /// Keeps the newest flight's body available to other streams.
    pub(super) body: Option<Arc<Body>>,
    /// The proxy waits for a first response, even an empty one.
    pub(super) unanswered: bool,
    pub(super) acked_version: Option<Digest>,
    /// The state-of-the-world version that the proxy came with, while its content is unknown.
    pub(super) declared: Option<String>,
    pub(super) refused: Option<Box<Refused>>,
    /// Why changes are not being sent, when it is not a matter of waiting for an ACK.
    pub(super) stuck: Option<Arc<str>>,
    /// When a response that is being held back may go.
    pub(super) retry_at: Option<Instant>,
}

impl Channel {
    pub(super) fn new(ty: ResourceType) -> Self {
        Self {
            ty,
            subscription: None,
            held: SharedMap::default(),
            held_version: Digest::default(),
            open: Shared::default(),
            flights: VecDeque::new(),
            body: None,
            unanswered: false,
            acked_version: None,
            declared: None,
            refused: None,
            stuck: None,
            retry_at: None,
        }
    }

    pub(super) fn swap_traffic(&mut self, (flights, body, retry_at): &mut Traffic) {
        mem::swap(&mut self.flights, flights);
        mem::swap(&mut self.body, body);
        mem::swap(&mut self.retry_at, retry_at);
    }

    /// Whether a poll could have anything to do here.
    pub(super) fn has_work(&self) -> bool {
        self.unanswered || !self.open.is_empty()
    }

    pub(super) fn covers(&self, name: &str) -> bool {
        self.subscription.as_ref().is_some_and(|subscription| subscription.covers(name))
    }

    pub(super) fn is_wildcard(&self) -> bool {
        self.subscription.as_ref().is_some_and(Subscription::is_wildcard)
    }

    /// Whether we can make the proxy drop the resource. Envoy goes on using a route table or an
    /// endpoint set, whatever it is told, until it unsubscribes.
    pub(super) fn can_remove(&self, name: &str) -> bool {
        self.ty.is_root() || !self.subscription.as_ref().is_some_and(|subscription| subscription.names(name))
    }

    pub(super) fn held(&self, name: &str) -> Option<&Arc<Item>> {
        self.held.get(name)
    }

    pub(super) fn all_held(&self) -> impl Iterator<Item = &Arc<Item>> {
        self.held.values()
    }

    /// Returns what was held before.
    pub(super) fn set_held(&mut self, name: &Arc<str>, item: Option<Arc<Item>>) -> Option<Arc<Item>> {
        self.held_version = swap(self.held_version, self.held(name), item.as_ref());
        self.held.set(name, item)
    }

    /// The version of all that the proxy would hold with these changes.
    pub(super) fn version_with<'a>(
        &self,
        changes: impl Iterator<Item = (&'a str, Option<&'a Arc<Item>>)>,
    ) -> Digest {
        changes.fold(self.held_version, |version, (name, item)| swap(version, self.held(name), item))
    }

    /// Whether the proxy is known to have exactly this.
    pub(super) fn has(&self, item: &Arc<Item>) -> bool {
        let name = &*item.key().name;
        same(self.held(name), Some(item)) && !self.open.get(name).is_some_and(|open| open.doubtful)
    }

    /// Every version of the resource that the proxy may have.
    pub(super) fn possible<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Arc<Item>> + use<'a> {
        self.possible_with(name, self.open.get(name))
    }

    /// The same, for a caller that has the name's entry in `open`.
    pub(super) fn possible_with<'a>(
        &'a self,
        name: &str,
        open: Option<&'a Open>,
    ) -> impl Iterator<Item = &'a Arc<Item>> + use<'a> {
        let offered = open.and_then(|open| open.offer.as_ref()?.item.as_ref());
        self.held(name).into_iter().chain(offered).chain(open.into_iter().flat_map(|open| &open.maybe))
    }

    /// Every name that the proxy may have or is due to get.
    pub(super) fn known_names(&self) -> Vec<Arc<str>> {
        let settled =
            self.all_held().map(|item| &item.key().name).filter(|name| !self.open.contains_key(*name));
        settled.chain(self.open.keys()).cloned().collect()
    }

    pub(super) fn open(&mut self, name: &Arc<str>) -> &mut Open {
        self.open.entry(name.clone()).or_default()
    }

    /// Notes that only a response sent from now on can satisfy the proxy on this name.
    pub(super) fn owe(&mut self, name: &Arc<str>) {
        let open = self.open(name);
        open.withdraw();
        open.owed = true;
    }

    /// Until when the last response holds back the next.
    pub(super) fn busy_until(&self) -> Option<Instant> {
        self.flights.back().map(|flight| flight.sent + FIRST_WAIT * (1 << (self.flights.len() - 1)))
    }

    /// The same, if that is still to come and is all that a plan could find: a refusal or a declared version
    /// may be a better reason to wait.
    pub(super) fn waits_until(&self, now: Instant) -> Option<Instant> {
        let only_waits = self.has_work() && self.refused.is_none() && self.declared.is_none();
        self.busy_until().filter(|until| only_waits && now < *until)
    }

    pub(super) fn launch(&mut self, flight: Flight, body: Arc<Body>) {
        if self.flights.len() == MAX_FLIGHTS {
            self.flights.pop_front();
        }
        self.flights.push_back(flight);
        self.body = Some(body);
        self.unanswered = false;
    }

    /// Takes the response that a nonce answers. Those before it can no longer be answered.
    pub(super) fn land(&mut self, number: u64) -> Option<Flight> {
        let at = self.flights.iter().position(|flight| flight.number == number)?;
        let flight = self.flights.drain(..=at).next_back();
        if self.flights.is_empty() {
            self.body = None;
        }
        flight
    }
}

fn swap(version: Digest, out: Option<&Arc<Item>>, into: Option<&Arc<Item>>) -> Digest {
    let digest = |item: Option<&Arc<Item>>| item.map_or(0, |item| item.digest.0);
    Digest(version.0.wrapping_sub(digest(out)).wrapping_add(digest(into)))
}
