//! One ADS stream as a state machine with no I/O.
//!
//! Requests, changes to the catalog and the time go in. Responses come out of `poll`. `evaluate` returns the stream's
//! ACK state for each object whose state may have changed.

mod ack_state;
mod answer;
mod awaited;
mod blame;
mod cache;
mod choice;
mod dirty;
mod drains;
mod earlier;
mod evaluation;
mod generations;
mod nack_match;
mod order;
mod pending_removals;
mod plan;
mod recognition;
mod rejections;
mod resolved;
pub(crate) mod resources;
mod resume;
mod startup;
mod subscribe;
mod validation;
mod version_search;
mod warming;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use self::{
    cache::Selection, drains::Drains, evaluation::Evaluation, generations::Choices, rejections::Rejections,
    startup::Startup, validation::CheckedTables, warming::Warming,
};
pub(super) use self::{cache::SessionCache, evaluation::Report};
use super::{
    Settings,
    catalog::Catalog,
    channel::Channel,
    item::Item,
    request::{Node, Request, StreamError},
    wire::Nonce,
};
use crate::model::{
    backoff::doubled,
    resource::{Key, Protocol, ResourceType},
};

const FIRST_BACKOFF: Duration = Duration::from_secs(10);
const MAX_BACKOFF: Duration = Duration::from_mins(5);

/// How long rejected content waits for a retry after its `attempts`-th NACK.
fn backoff(attempts: u32) -> Duration {
    doubled(FIRST_BACKOFF, attempts.saturating_sub(1), MAX_BACKOFF)
}

#[derive(Clone, Hash)]
pub(super) struct Session {
    pub(super) node: Node,
    selection: Selection,
    protocol: Protocol,
    /// The nonce of the last response.
    nonce: Nonce,
    startup: Startup,
    channels: [Channel; ResourceType::ALL.len()],
    choices: Choices,
    rejections: Rejections,
    warming: Warming,
    checked_tables: CheckedTables,
    drains: Drains,
    evaluation: Evaluation,
}

impl Session {
    pub(super) fn new(
        catalog: &Catalog,
        cache: &mut SessionCache,
        node: Node,
        protocol: Protocol,
        salt: u64,
        settings: &Settings,
        now: Instant,
    ) -> Self {
        let mut session = Self {
            node,
            selection: Selection::default(),
            protocol,
            nonce: Nonce { salt, number: 0 },
            startup: Startup::new(settings.patience, now),
            channels: ResourceType::ALL.map(Channel::new),
            choices: Choices::default(),
            rejections: Rejections::default(),
            warming: Warming::default(),
            checked_tables: CheckedTables::default(),
            drains: Drains::new(settings.drain_time),
            evaluation: Evaluation::default(),
        };
        let size = catalog.count_for(&session.node.namespace);
        session.step((catalog, cache), size, "open", |session| {
            // The stream has no subscription yet, so these choices make nothing due to be sent.
            for id in catalog.objects_for(&session.node.namespace) {
                session.plan_start(catalog, id);
                session.replace_choice(catalog, id);
            }
        });
        session
    }

    /// `earlier` is the same proxy's previous stream, if we still have it.
    pub(super) fn handle(
        &mut self,
        catalog: &Catalog,
        cache: &mut SessionCache,
        request: &Request,
        earlier: Option<&Self>,
        now: Instant,
    ) -> Result<usize, StreamError> {
        self.startup.hear(now);
        self.take_answer(catalog, cache, request, now);
        let added_to_backlog = self.subscribe(catalog, cache, request, earlier)?;
        self.tick(catalog, now);
        Ok(added_to_backlog)
    }

    /// Notes that the proxy has config, and that its requests will be read later. It counts as starting until then.
    pub(super) fn postpone(&mut self, catalog: &Catalog) {
        self.note_resumed(catalog);
        self.startup.queue();
        self.mark_all_dirty(catalog);
    }

    pub(super) fn is_resumed(&self) -> bool {
        self.startup.resumed
    }

    /// Notes a request that changes nothing else.
    pub(super) fn hear(&mut self, now: Instant) {
        self.startup.hear(now);
    }

    pub(super) fn tick(&mut self, catalog: &Catalog, now: Instant) {
        let expects_more = self.expects_any();
        if self.startup.tick(expects_more && self.node.is_envoy, self.has_answered(), now) {
            if expects_more {
                self.mark_all_dirty(catalog);
            }
            self.forget_inherited_drains();
        }
        if !self.startup.is_opening() {
            self.evaluation.forget_reports();
        }
        self.end_drains(catalog, now);
        for channel in &mut self.channels {
            channel.retry_at.take_if(|at| *at <= now);
        }
        self.retry_due(catalog, now);
    }

    /// When `tick` and `poll` should next be called, if nothing else happens.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let responses = self.channels.iter().map(|channel| channel.retry_at);
        let parts =
            [self.startup.deadline(self.has_answered()), self.rejections.deadline(), self.drains.deadline()];
        responses.chain(parts).flatten().min()
    }

    fn has_answered(&self) -> bool {
        self.channels.iter().all(|channel| channel.in_flight.is_empty())
    }

    pub(super) fn is_introduced(&self) -> bool {
        self.startup.is_introduced()
    }

    /// Whether the proxy arrived with config, or has all that it should by now.
    pub(super) fn has_config(&self) -> bool {
        self.startup.resumed
            || (self.is_introduced() && self.evaluation.incomplete.is_empty() && !self.has_work())
    }

    /// Whether the proxy arrived with config that this server would not have given it.
    pub(super) fn has_unknown_config(&self) -> bool {
        self.startup.has_unknown_config
    }

    pub(super) fn has_asked_for(&self, ty: ResourceType) -> bool {
        self.channel(ty).subscription.is_some()
    }

    pub(super) fn falls_back(&self) -> bool {
        !self.rejections.holds.is_empty() || self.choices.is_starting()
    }

    /// Whether `poll` could have something to send.
    pub(super) fn has_work(&self) -> bool {
        self.falls_back() || self.channels.iter().any(Channel::has_work)
    }

    /// Whether `evaluate` can be skipped after a response. Sending a wanted resource cannot create a pending removal.
    pub(super) fn only_awaits_answer(&self) -> bool {
        self.evaluation.is_settled() && !self.falls_back() && self.drains.is_empty() && self.has_work()
    }

    /// Whether the proxy is yet to ask for all of this type. Its first ACK would otherwise make an
    /// object True whose listener it has not seen.
    fn expects(&self, ty: ResourceType) -> bool {
        let by_name = |ty| self.channel(ty).subscription.is_some() && !self.channel(ty).is_wildcard();
        ty.is_root()
            && !self.is_introduced()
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
