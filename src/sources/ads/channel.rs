//! What one stream has asked for, been sent and confirmed, in one resource type.

mod open;

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

pub(super) use self::open::{Offer, Open};
use super::{
    item::{Item, same},
    sharing::{Shared, SharedMap},
    subscription::Subscription,
    wire::Body,
};
use crate::model::resource::{Digest, ResourceType};

/// How long an unanswered response delays the next. The delay doubles with each further unanswered one. It lets a
/// slow proxy skip to the newest config. It has to end, because Envoy never answers while a cluster is stuck warming,
/// and only a later response can repair that.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const MAX_IN_FLIGHT: usize = 6;

/// A response that has not been answered.
#[derive(Clone, Hash)]
pub(super) struct InFlightResponse {
    pub(super) number: u64,
    pub(super) version: Digest,
    pub(super) sent: Instant,
}

/// The last response, if the proxy NACKed it. It is not sent again before `until`.
#[derive(Clone, Hash)]
pub(super) struct Refused {
    pub(super) version: Digest,
    pub(super) error: Arc<str>,
    pub(super) until: Instant,
    pub(super) attempts: u32,
}

pub(super) type OpenNames = BTreeMap<Arc<str>, Open>;

/// A channel's `in_flight`, `body` and `retry_at`. These differ between streams, so cached steps must not see them.
pub(super) type Traffic = (VecDeque<InFlightResponse>, Option<Arc<Body>>, Option<Instant>);

#[derive(Clone, Hash)]
pub(super) struct Channel {
    pub(super) ty: ResourceType,
    /// `None` before the first request.
    pub(super) subscription: Option<Subscription>,
    /// The last version that the proxy ACKed of each resource. It changes only by `set_held`.
    pub(super) held: SharedMap<Arc<str>, Arc<Item>>,
    held_version: Digest,
    pub(super) open: Shared<OpenNames>,
    /// The route tables that were on their way when the proxy unsubscribed. It takes one if it subscribes again before
    /// reading that response.
    unread: BTreeMap<Arc<str>, Arc<Item>>,
    pub(super) in_flight: VecDeque<InFlightResponse>,
    /// Keeps the newest in-flight body alive, so that other streams can reuse it.
    pub(super) body: Option<Arc<Body>>,
    /// The proxy waits for a first response, even an empty one.
    pub(super) unanswered: bool,
    pub(super) acked_version: Option<Digest>,
    /// The state-of-the-world version that the proxy arrived with, while its content is unknown.
    pub(super) declared: Option<String>,
    /// The declared version matches nothing in the catalog, so `held` is only a guess until the next ACK.
    pub(super) is_guessed: bool,
    pub(super) refused: Option<Box<Refused>>,
    /// The number of NACKs since the last ACK.
    pub(super) refusals: u32,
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
            unread: BTreeMap::new(),
            in_flight: VecDeque::new(),
            body: None,
            unanswered: false,
            acked_version: None,
            declared: None,
            is_guessed: false,
            refused: None,
            refusals: 0,
            stuck: None,
            retry_at: None,
        }
    }

    pub(super) fn swap_traffic(&mut self, (in_flight, body, retry_at): &mut Traffic) {
        mem::swap(&mut self.in_flight, in_flight);
        mem::swap(&mut self.body, body);
        mem::swap(&mut self.retry_at, retry_at);
    }

    /// Whether a poll could have anything to do here.
    pub(super) fn has_work(&self) -> bool {
        self.unanswered || !self.open.is_empty()
    }

    /// Whether this stream has been sent a response of this type. Cached steps cannot see `in_flight`.
    pub(super) fn has_responded(&self) -> bool {
        self.acked_version.is_some() || self.refusals > 0 || !self.unanswered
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

    /// Whether the proxy arrived with a version of this that the server does not know.
    pub(super) fn is_foreign(&self, name: &str) -> bool {
        self.open.get(name).is_some_and(|open| open.foreign)
    }

    pub(super) fn all_held(&self) -> impl Iterator<Item = &Arc<Item>> {
        self.held.values()
    }

    /// The version that is on its way to the proxy, or else the one that it has ACKed.
    pub(super) fn latest(&self, name: &str) -> Option<&Arc<Item>> {
        self.open.get(name).and_then(|open| open.offer.as_ref()?.item.as_ref()).or_else(|| self.held(name))
    }

    /// What the proxy will have once it has accepted all that it was sent.
    pub(super) fn all_latest(&self) -> impl Iterator<Item = &Arc<Item>> {
        let is_offered = |name: &str| self.open.get(name).is_some_and(|open| open.offer.is_some());
        let offered = self.open.values().filter_map(|open| open.offer.as_ref()?.item.as_ref());
        self.all_held().filter(move |item| !is_offered(&item.key().name)).chain(offered)
    }

    /// Returns what was held before.
    pub(super) fn set_held(&mut self, name: &Arc<str>, item: Option<Arc<Item>>) -> Option<Arc<Item>> {
        self.held_version = swap(self.held_version, self.held(name), item.as_ref());
        self.held.set(name, item)
    }

    /// Notes that the proxy does not have the version that it was assumed to have.
    pub(super) fn disprove(&mut self, name: &Arc<str>) {
        let assumed = self.set_held(name, None);
        self.open(name).disproved.extend(assumed.map(|item| item.digest));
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

    /// Whether the proxy is known to have some content of this placeholder, though perhaps not the latest.
    pub(super) fn has_version_of(&self, placeholder: &Item) -> bool {
        let name = &*placeholder.key().name;
        self.held(name).is_some_and(|held| held.is_version_of(placeholder))
            && self.open.get(name).is_none_or(|open| !open.doubtful || open.is_update)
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

    /// What the ACK of that response settles of this name. The name stays open if a later response has another version.
    pub(super) fn take_accepted(&mut self, name: &str, number: u64) -> Option<Open> {
        let open = self.open.get_mut(name)?;
        if open.offer.as_ref().is_some_and(|offer| offer.since <= number) {
            return self.open.remove(name);
        }
        let offer = Some(open.take_overtaken(number)?);
        Some(Open { offer, doubtful: true, foreign: mem::take(&mut open.foreign), ..Open::default() })
    }

    /// Notes that only a response sent from now on can satisfy the proxy on this name.
    /// `next` is the number of the stream's next response.
    pub(super) fn owe(&mut self, name: &Arc<str>, next: u64) {
        let open = self.open(name);
        open.overtake(next);
        open.owed = true;
    }

    /// Forgets a name from which the proxy has unsubscribed. Returns what it held.
    pub(super) fn unsubscribe(&mut self, name: &Arc<str>) -> Option<Arc<Item>> {
        let offer = self.open.remove(name).and_then(|open| open.offer);
        let table = offer.and_then(|offer| offer.item).filter(|_| self.ty == ResourceType::Routes);
        self.unread.extend(table.map(|table| (name.clone(), table)));
        self.set_held(name, None)
    }

    pub(super) fn unread(&self) -> impl Iterator<Item = &Arc<Item>> {
        self.unread.values()
    }

    /// Notes that the proxy has asked for this name.
    pub(super) fn subscribe(&mut self, name: &Arc<str>) {
        let open = self.open(name);
        open.withdraw();
        open.owed = true;
        self.refused = None;
        if let Some(table) = self.unread.remove(name) {
            self.open(name).suspect(table);
        }
    }

    /// Until when the last response holds back the next.
    pub(super) fn busy_until(&self) -> Option<Instant> {
        self.in_flight.back().map(|response| response.sent + FIRST_WAIT * (1 << (self.in_flight.len() - 1)))
    }

    /// Like `busy_until`, but only if that time is in the future and is the only reason to wait. After a NACK or with
    /// a declared version, planning has to run, because it may find a cause to report.
    pub(super) fn waits_until(&self, now: Instant) -> Option<Instant> {
        let only_waits = self.has_work() && self.refused.is_none() && self.declared.is_none();
        self.busy_until().filter(|until| only_waits && now < *until)
    }

    pub(super) fn launch(&mut self, response: InFlightResponse, body: Arc<Body>) {
        if self.in_flight.len() == MAX_IN_FLIGHT {
            self.in_flight.pop_front();
        }
        self.in_flight.push_back(response);
        self.body = Some(body);
        self.unanswered = false;
    }

    /// Removes and returns the response with this nonce. Earlier responses are dropped, so a late answer to one is
    /// ignored.
    pub(super) fn take_by_nonce(&mut self, number: u64) -> Option<InFlightResponse> {
        let at = self.in_flight.iter().position(|response| response.number == number)?;
        let response = self.in_flight.drain(..=at).next_back();
        if self.in_flight.is_empty() {
            self.body = None;
            self.unread.clear();
        }
        response
    }
}

fn swap(version: Digest, out: Option<&Arc<Item>>, into: Option<&Arc<Item>>) -> Digest {
    let digest = |item: Option<&Arc<Item>>| item.map_or(0, |item| item.digest.0);
    Digest(version.0.wrapping_sub(digest(out)).wrapping_add(digest(into)))
}
