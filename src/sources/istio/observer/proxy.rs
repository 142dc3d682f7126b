//! One proxy: its connections, the rounds that it has passed, and its NACKs.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Instant,
};

use super::{
    Revisions,
    drain::Drain,
    fence::Fences,
    istiod::List,
    nack::{Attempt, Nack},
};
use crate::{
    model::text,
    rollout::ledger::StreamId,
    sources::istio::reply::{Connection, ProxyType, Type},
};

const ERROR_LIMIT: usize = 4096;

/// A proxy's streams to one istiod.
#[derive(Default)]
pub(super) struct Link {
    drain: Drain,
    /// The drain's round, held back until every NACK from before it has been attributed.
    passed: u64,
    witnessed: u64,
    /// Each error, with the version of the latest response of its type.
    pub(super) errors: BTreeMap<Type, (Arc<str>, u64)>,
    /// For each type that has nothing unanswered: a hash of its nonces, and the first list that showed them.
    idle_since: BTreeMap<Type, (u64, u64)>,
    is_idle: bool,
}

impl Link {
    fn take(&mut self, streams: &[Connection], list: &List, fences: &Fences, takes_clusters: bool) {
        let exchanges = || streams.iter().flat_map(Connection::exchanges);
        let errors = exchanges().filter(|(_, exchange)| exchange.is_refused()).map(|(ty, exchange)| {
            let sent = exchange.sent.as_ref().map_or(0, |nonce| nonce.version);
            (ty, (text::nack(&exchange.last_error, ERROR_LIMIT).into(), sent))
        });
        let errors: BTreeMap<_, _> = errors.collect();
        if self.errors.keys().any(|ty| !errors.contains_key(ty)) {
            self.drain = Drain::default();
        }
        self.errors = errors;

        let witness = streams.iter().map(Connection::witness).min().flatten();
        self.witnessed = witness.map_or(0, |version| fences.witnessed_by(version, list.asked));
        // No beacon is sent to an agentgateway. An idle istiod has sent it all that there was.
        if streams.iter().all(|stream| ProxyType::named(&stream.proxy_type) == ProxyType::Agentgateway) {
            self.witnessed = self.witnessed.max(list.idle_round);
        }
        let has_started = streams.iter().all(|stream| stream.has_started(takes_clusters));
        let passed_before = self.drain.passed;
        self.drain.take(streams, self.witnessed, has_started);
        self.passed = self.drain.passed.min(match (list.covers_earlier_nacks, list.has_new_nacks) {
            (true, false) => u64::MAX,
            (true, true) => passed_before,
            (false, _) => self.passed,
        });
        self.is_idle = has_started && streams.iter().all(Connection::is_idle);

        let mut nonces: BTreeMap<Type, Option<DefaultHasher>> = BTreeMap::new();
        for (ty, exchange) in exchanges() {
            let hasher = nonces.entry(ty).or_insert_with(|| Some(DefaultHasher::new()));
            hasher.take_if(|_| exchange.acked != exchange.sent);
            if let Some(hasher) = hasher {
                exchange.acked.hash(hasher);
            }
        }
        let idle = nonces.into_iter().filter_map(|(ty, hasher)| {
            let hash = hasher?.finish();
            Some((
                ty,
                self.idle_since.get(&ty).copied().filter(|it| it.0 == hash).unwrap_or((hash, list.number)),
            ))
        });
        self.idle_since = idle.collect();
    }
}

#[derive(Default)]
pub(super) struct Proxy {
    /// `namespace/pod`
    pub(super) name: Arc<str>,
    /// As istiod spells it.
    pub(super) type_name: String,
    /// By istiod. Empty while it is absent.
    pub(super) links: BTreeMap<Arc<str>, Link>,
    /// Every revision that it has been connected to.
    pub(super) revisions: BTreeSet<String>,
    /// Every type that it has subscribed to.
    types: BTreeSet<Type>,
    /// The latest round that it has passed on every link. It keeps that while absent.
    pub(super) passed: u64,
    /// It first connected after this round's fence, and so started out with the edits of all rounds up to that.
    pub(super) joined_after: u64,
    pub(super) nacks: BTreeMap<Type, Nack>,
    pub(super) absent_since: Option<Instant>,
    pub(super) is_pod_gone: bool,
    /// Its place in the ledger, and whether that is open.
    pub(super) stream: Option<(StreamId, bool)>,
}

impl Proxy {
    /// `None` if its name has none.
    pub(super) fn namespace(&self) -> Option<&str> {
        self.name.split_once('/').map(|(namespace, _)| namespace)
    }

    pub(super) fn proxy_type(&self) -> ProxyType {
        self.namespace().map_or(ProxyType::Other, |_| ProxyType::named(&self.type_name))
    }

    /// The latest round whose beacon it needs no more. An absent proxy will be sent everything when it is back.
    pub(super) fn witnessed(&self) -> u64 {
        self.links.values().map(|link| link.witnessed).min().unwrap_or(u64::MAX)
    }

    /// Whether it has accepted all that it was sent.
    pub(super) fn is_idle(&self) -> bool {
        self.links.values().all(|link| link.is_idle)
    }

    /// An error that istiod shows for it.
    pub(super) fn error(&self) -> Option<&Arc<str>> {
        self.nacks.values().filter(|nack| nack.is_shown).find_map(|nack| nack.error.as_ref())
    }

    /// Takes its streams to one istiod. Returns whether its type or its revisions have changed.
    pub(super) fn take(
        &mut self,
        (istiod, revisions, fences): (&Arc<str>, &Revisions, &Fences),
        streams: &[Connection],
        list: &List,
    ) -> bool {
        if self.links.is_empty() {
            // istiod sends everything on a new stream, so whatever the proxy still refuses will show again.
            for nack in self.nacks.values_mut() {
                (nack.needs_proof, nack.is_shown, nack.attempt) = (false, false, Attempt::default());
            }
        }
        self.types.extend(streams.iter().flat_map(Connection::exchanges).map(|(ty, _)| ty));
        let takes_clusters = self.types.contains(&Type::Clusters) || self.types.contains(&Type::Endpoints);
        self.links.entry(istiod.clone()).or_default().take(streams, list, fences, takes_clusters);

        let is_new = self.type_name != streams[0].proxy_type
            || revisions.iter().any(|revision| !self.revisions.contains(revision));
        if is_new {
            self.type_name.clone_from(&streams[0].proxy_type);
            self.revisions.extend(revisions.iter().cloned());
        }
        is_new
    }

    /// Combines its links. Returns whether anything has changed.
    pub(super) fn sum_up(&mut self, is_starting: bool, now: Instant) -> bool {
        let before = (self.passed, self.absent_since, self.nacks.len());
        self.absent_since = self.links.is_empty().then(|| self.absent_since.unwrap_or(now));
        let mut has_changed = false;
        if !self.links.is_empty() {
            let errors: BTreeMap<_, _> = self.links.values().flat_map(|link| &link.errors).collect();
            for (ty, (error, _)) in &errors {
                let nack = self.nacks.entry(**ty).or_default();
                has_changed |= nack.show(**ty, error);
                if nack.first.is_none() {
                    (nack.predates_start, nack.is_from_startup) = (is_starting, self.passed == 0);
                }
            }
            for (_, nack) in
                self.nacks.iter_mut().filter(|(ty, nack)| nack.is_shown && !errors.contains_key(ty))
            {
                (nack.is_shown, nack.erased, has_changed) = (false, Some(now), true);
            }
            // A reconnect hides an error for a moment. The record is kept meanwhile, since it says whose fault it is.
            let is_idle = self.is_idle();
            self.nacks.retain(|_, nack| nack.is_shown || nack.needs_proof || !is_idle);
        }
        self.passed = self.links.values().map(|link| link.passed).min().unwrap_or(self.passed);
        has_changed || before != (self.passed, self.absent_since, self.nacks.len())
    }

    /// Notes a listing, and the NACKs that this istiod counted before it. Returns whether any may be this proxy's.
    pub(super) fn attribute(&mut self, istiod: &str, list: &List, now: Instant) -> bool {
        let Some(counted) = &list.nacks else { return false };
        let (link, mut has_changed) = (self.links.get(istiod), false);
        for nack in self.nacks.values_mut().filter(|nack| nack.is_undated()) {
            nack.date(now);
            has_changed = true;
        }
        if link.is_none() && !self.links.is_empty() {
            return has_changed;
        }
        for (&ty, &reading) in counted.iter().filter(|(ty, _)| **ty != Type::Listeners) {
            let was_idle = link.and_then(|link| link.idle_since.get(&ty)).is_some_and(|it| it.1 <= reading);
            if self.types.contains(&ty) && !was_idle && list.refusers.may_include(ty, &self.name) {
                self.nacks.entry(ty).or_default().suspect(now);
                has_changed = true;
            }
        }
        has_changed
    }
}
