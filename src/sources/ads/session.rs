//! One ADS stream as a state machine with no I/O.
//!
//! Requests, changes to the catalog and the time go in. Responses come out of `poll`, and the
//! stream's standing on each object that may have changed comes out of `evaluate`.

mod answer;
mod blame;
mod choice;
mod commons;
mod leftovers;
mod mention;
mod order;
mod plan;
pub(super) mod resources;
mod standing;
mod subscribe;
mod touch;

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{Hash, Hasher},
    sync::Arc,
    time::{Duration, Instant},
};

use self::choice::{Behind, Hold};
pub(super) use self::commons::Commons;
use super::{
    catalog::Catalog,
    channel::Channel,
    item::{Item, Revision},
    request::{Node, Refusal, Request},
    sharing::SharedMap,
    wire::Protocol,
};
use crate::{
    backoff::doubled,
    ledger::ObjectId,
    resource::{Key, ResourceType},
};

/// The time within which a client's opening requests are taken to arrive.
const OPENING: Duration = Duration::from_secs(1);
const FIRST_BACKOFF: Duration = Duration::from_secs(10);
const MAX_BACKOFF: Duration = Duration::from_mins(5);

/// How long refused content waits after its `attempts`-th refusal.
fn backoff(attempts: u32) -> Duration {
    doubled(FIRST_BACKOFF, attempts.saturating_sub(1), MAX_BACKOFF)
}

/// How far a stream is in saying what it wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Stage {
    Opening,
    /// An Envoy that has asked for only one of clusters and listeners. It asks for listeners once
    /// its clusters are ready, and on reconnecting leaves out clusters while any is warming.
    Warming,
    Introduced,
}

/// When the stream opened and last spoke. No shared step looks at these, so they stay out of its key.
#[derive(Clone, Copy)]
struct Moments {
    opened: Instant,
    heard: Instant,
}

impl Hash for Moments {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

#[derive(Clone, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(super) struct Session {
    pub(super) node: Node,
    protocol: Protocol,
    /// Makes this stream's nonces unlike any other's.
    salt: u64,
    responses: u64,
    moments: Moments,
    /// How long an Envoy may stay `Warming`.
    warm_up: Duration,
    stage: Stage,
    /// The proxy came with config from an earlier stream.
    resumed: bool,
    /// Its last stream ended with something unanswered, which it may have and not declare.
    was_interrupted: bool,
    /// Its listeners and routes are all ones that we know.
    caught_up: bool,
    channels: [Channel; ResourceType::ALL.len()],

    /// The generation that this proxy should have, of each object that selects it.
    chosen: SharedMap<ObjectId, Arc<Revision>>,
    holds: BTreeMap<ObjectId, Hold>,
    behind: BTreeMap<ObjectId, Behind>,
    /// Suspects that need one another, and so are tried and blamed together.
    entangled: BTreeSet<ObjectId>,
    /// How often each object has been tried as a suspect without getting through.
    turns: BTreeMap<ObjectId, u32>,

    /// ACKed resources that are not in effect until something else from us has arrived.
    warming: BTreeSet<Key>,
    /// The versions that go on serving meanwhile.
    replaced: BTreeMap<Key, Arc<Item>>,
    /// Objects of which the proxy has yet to get something, and whether that takes an edit. Their removals wait.
    incomplete: BTreeMap<ObjectId, bool>,
    /// Objects with a leftover, and whether something else keeps that in use.
    lingering: BTreeSet<(ObjectId, bool)>,
    /// Objects whose standing may have changed.
    touched: BTreeSet<ObjectId>,
    /// The proxy may have leftovers whose owner we cannot tell.
    was_unsure: bool,
    /// One of those that stays until somebody edits something.
    stranded: Option<Key>,
}

impl Session {
    pub(super) fn new(
        catalog: &Catalog,
        node: Node,
        protocol: Protocol,
        salt: u64,
        warm_up: Duration,
        now: Instant,
    ) -> Self {
        let mut session = Self {
            node,
            protocol,
            salt,
            responses: 0,
            moments: Moments { opened: now, heard: now },
            warm_up,
            stage: Stage::Opening,
            resumed: false,
            was_interrupted: false,
            caught_up: false,
            channels: ResourceType::ALL.map(Channel::new),
            chosen: SharedMap::default(),
            holds: BTreeMap::new(),
            behind: BTreeMap::new(),
            entangled: BTreeSet::new(),
            turns: BTreeMap::new(),
            warming: BTreeSet::new(),
            replaced: BTreeMap::new(),
            incomplete: BTreeMap::new(),
            lingering: BTreeSet::new(),
            touched: BTreeSet::new(),
            was_unsure: false,
            stranded: None,
        };
        // Nothing is subscribed to yet, so what this changes opens no name.
        for id in catalog.objects_for(&session.node.namespace) {
            session.replace_choice(catalog, id);
        }
        session
    }

    /// `earlier` is the same proxy's previous stream, if we still have it.
    pub(super) fn handle(
        &mut self,
        catalog: &Catalog,
        commons: &mut Commons,
        request: &Request,
        earlier: Option<&Self>,
        now: Instant,
    ) -> Result<usize, Refusal> {
        self.moments.heard = now;
        self.take_answer(catalog, commons, request, now);
        let piled = self.subscribe(catalog, commons, request, earlier)?;
        self.tick(catalog, now);
        Ok(piled)
    }

    pub(super) fn tick(&mut self, catalog: &Catalog, now: Instant) {
        if self.stage == Stage::Opening && now >= self.moments.opened + OPENING {
            self.stage = Stage::Warming;
        }
        let expects_more = self.expects_any();
        if self.stage == Stage::Warming
            && !(expects_more && self.node.is_envoy && self.warm_until().is_none_or(|until| now < until))
        {
            self.stage = Stage::Introduced;
            if expects_more {
                self.touch_all(catalog);
            }
        }
        for channel in &mut self.channels {
            channel.retry_at.take_if(|at| *at <= now);
        }
        self.retry_due(catalog, now);
    }

    /// When `tick` and `poll` should next be called, if nothing else happens.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let stage = match self.stage {
            Stage::Opening => Some(self.moments.opened + OPENING),
            Stage::Warming => self.warm_until(),
            Stage::Introduced => None,
        };
        let responses = self.channels.iter().filter_map(|channel| channel.retry_at);
        self.holds.values().filter_map(Hold::retry_at).chain(responses).chain(stage).min()
    }

    /// When an Envoy is taken to want no other type. One that owes an answer is still starting.
    fn warm_until(&self) -> Option<Instant> {
        let has_answered = self.channels.iter().all(|channel| channel.flights.is_empty());
        has_answered.then(|| (self.moments.opened + self.warm_up).max(self.moments.heard + OPENING))
    }

    pub(super) fn is_introduced(&self) -> bool {
        self.stage == Stage::Introduced
    }

    pub(super) fn has_asked_for(&self, ty: ResourceType) -> bool {
        self.channel(ty).subscription.is_some()
    }

    pub(super) fn falls_back(&self) -> bool {
        !self.holds.is_empty()
    }

    /// Whether `poll` could have something to send.
    pub(super) fn has_work(&self) -> bool {
        !self.holds.is_empty() || self.channels.iter().any(Channel::has_work)
    }

    /// Whether `evaluate` is sure to find nothing new after a response. To offer what is wanted leaves nothing over.
    pub(super) fn only_awaits_answer(&self) -> bool {
        self.touched.is_empty()
            && self.lingering.is_empty()
            && !self.was_unsure
            && self.holds.is_empty()
            && self.has_work()
    }

    /// Whether the proxy is yet to ask for all of this type. Its first ACK would otherwise make an
    /// object True whose listener it has not seen.
    fn expects(&self, ty: ResourceType) -> bool {
        let by_name = |ty| self.channel(ty).subscription.is_some() && !self.channel(ty).is_wildcard();
        ty.is_root()
            && self.stage != Stage::Introduced
            && self.channel(ty).subscription.is_none()
            && !by_name(ResourceType::Listener)
            && !by_name(ResourceType::Cluster)
    }

    fn expects_any(&self) -> bool {
        self.expects(ResourceType::Cluster) || self.expects(ResourceType::Listener)
    }

    /// Whether a response of this type lists all that the proxy should hold.
    fn sends_full_state(&self, ty: ResourceType) -> bool {
        self.protocol == Protocol::StateOfTheWorld && (ty.is_root() || self.channel(ty).is_wildcard())
    }

    fn channel(&self, ty: ResourceType) -> &Channel {
        &self.channels[ty as usize]
    }

    fn channel_mut(&mut self, ty: ResourceType) -> &mut Channel {
        &mut self.channels[ty as usize]
    }

    fn held(&self, key: &Key) -> Option<&Arc<Item>> {
        self.channel(key.ty).held(&key.name)
    }

    fn is_subscribed(&self, key: &Key) -> bool {
        self.channel(key.ty).covers(&key.name)
    }

    fn open_keys(&self, ty: ResourceType) -> impl Iterator<Item = Key> + use<'_> {
        self.channel(ty).open.keys().map(move |name| Key::new(ty, name.clone()))
    }
}
