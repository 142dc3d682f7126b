//! Which beacon to write next.
//!
//! A beacon in the root namespace makes istiod push to every proxy, and one in another namespace only to the
//! proxies there. So each round writes to the namespaces that it waits for, unless they are many or that fails.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use roaring::RoaringBitmap;

use super::{Action, Observer, Settings, nack::Resend, proxy::Proxy, store::Version};
use crate::sources::istio::reply::ProxyType;

const RETRY: Duration = Duration::from_secs(1);
/// How long to wait before trying again a write that the API server has denied.
const DENIAL_MEMORY: Duration = Duration::from_mins(1);
/// How many rounds for the whole mesh may follow one another at once, after a quiet time.
const BURST: u32 = 6;
/// A write to one namespace costs its share of all proxies, but at least this share of a round for the whole mesh.
const LEAST_SHARE: f64 = 0.1;
/// An istiod that has counted no change this long after a beacon does not read that beacon's namespace.
const UNHEARD_AFTER: Duration = Duration::from_secs(2);
/// The same holds if a proxy there has been sent nothing for this long, which is more than istiod ever debounces.
const UNSENT_AFTER: Duration = Duration::from_secs(15);

/// The kinds of our own objects whose edits make istiod push.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Beacon {
    /// Reaches ztunnels as well as Envoys.
    AuthorizationPolicy,
    /// Makes istiod send listeners.
    Telemetry,
    /// Makes istiod send everything again, except secrets and a ztunnel's config.
    EnvoyFilter,
}

/// One beacon. Those that reach further come first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    /// Its kind.
    pub beacon: Beacon,
    /// `None` for the root namespace.
    pub namespace: Option<Arc<str>>,
}

const EVERY_ENVOY: Target = Target { beacon: Beacon::Telemetry, namespace: None };
const EVERY_PROXY: Target = Target { beacon: Beacon::AuthorizationPolicy, namespace: None };

fn local_beacon(proxy: &Proxy) -> Target {
    Target { beacon: Beacon::Telemetry, namespace: proxy.namespace().map(Arc::from) }
}

/// Why a beacon was not written.
#[derive(Clone, Debug)]
pub struct WriteError {
    /// For a condition's message.
    pub cause: String,
    /// The API server refused it, so trying again at once would not help.
    pub is_denied: bool,
}

pub(super) struct Beacons {
    /// When each was last written, and the latest round that had begun by then.
    written: BTreeMap<Target, (Instant, u64)>,
    last_write: Instant,
    writing: Option<Target>,
    /// When a write outside the root namespace last failed or went unheard.
    unusable: BTreeMap<Target, Instant>,
    /// Why the last write to the root namespace failed, and when.
    pub(super) fault: Option<(Arc<str>, Instant)>,
    /// Why no resend can be written, and when one was last tried.
    pub(super) resend_denial: Option<(Arc<str>, Instant)>,
    /// A token bucket: each write moves this on by its cost, and it may be at most a burst ahead of the clock.
    paid_until: Instant,
}

impl Beacons {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            written: BTreeMap::new(),
            last_write: now,
            writing: None,
            unusable: BTreeMap::new(),
            fault: None,
            resend_denial: None,
            paid_until: now,
        }
    }

    pub(super) fn has_budget(&self, settings: &Settings, now: Instant) -> bool {
        self.paid_until.saturating_duration_since(now) <= settings.round_interval.saturating_mul(BURST - 1)
    }

    pub(super) fn may_try_resend(&self, now: Instant) -> bool {
        self.resend_denial.as_ref().is_none_or(|(_, tried)| now >= *tried + DENIAL_MEMORY)
    }

    /// Makes the beacons of this round and later ones due again.
    pub(super) fn forget_since(&mut self, round: u64) {
        self.written.retain(|_, (_, written)| *written < round);
    }

    /// The beacon of this kind that reaches the proxy and as few others as possible.
    pub(super) fn nearest(&self, beacon: Beacon, proxy: &Proxy, root: &str, now: Instant) -> Target {
        let local = Target { beacon, namespace: proxy.namespace().filter(|own| *own != root).map(Arc::from) };
        let is_usable = self.unusable.get(&local).is_none_or(|since| now >= *since + DENIAL_MEMORY);
        if is_usable { local } else { Target { beacon, namespace: None } }
    }

    fn has_written(&self, target: &Target, round: u64) -> bool {
        self.written.get(target).is_some_and(|(_, written)| *written >= round)
    }
}

impl Observer {
    /// Takes the UID and the generation that a beacon has after an [`Action::Write`].
    pub fn handle_written(&mut self, written: Result<(String, i64), WriteError>, now: Instant) {
        let Some(target) = self.beacons.writing.take() else { return };
        let (is_resend, could_resend) = (target.beacon == Beacon::EnvoyFilter, self.may_resend());
        let beacons = &mut self.beacons;
        let version = match written {
            Ok((uid, generation)) => {
                beacons.fault = None;
                beacons.resend_denial.take_if(|_| is_resend);
                self.last_progress = now;
                Some(Version { uid, generation: Some(generation), resource_version: None })
            }
            Err(error) => {
                beacons.written.remove(&target);
                if target.namespace.is_some() {
                    beacons.unusable.retain(|_, since| now < *since + DENIAL_MEMORY);
                    beacons.unusable.insert(target, now);
                } else if is_resend && error.is_denied {
                    beacons.resend_denial = Some((error.cause.into(), now));
                } else {
                    beacons.fault = Some((error.cause.into(), now));
                }
                None
            }
        };
        if is_resend {
            self.finish_resend_write(version.as_ref(), now);
        }
        if could_resend != self.may_resend() {
            let suspects: RoaringBitmap = self.registry.nacks().map(|(number, ..)| number).collect();
            self.registry.changed |= suspects;
        }
    }

    pub(super) fn next_write(&mut self, now: Instant) -> Option<Action> {
        self.beacons.fault.take_if(|_| self.objects.is_empty());
        let is_backing_off = self.beacons.fault.as_ref().is_some_and(|(_, at)| now < *at + RETRY);
        if self.settings.read_only
            || self.objects.is_empty()
            || self.beacons.writing.is_some()
            || is_backing_off
            || !self.all_istiods_answer()
        {
            return None;
        }
        self.notice_lost_beacons(now);
        let has_budget = self.beacons.has_budget(&self.settings, now);
        let target = self.next_beacon(now).or_else(|| has_budget.then(|| self.start_resend(now))?)?;
        let is_retry = self.beacons.fault.is_some();
        let cost = self.settings.round_interval.mul_f64(if is_retry { 0.0 } else { self.share_of(&target) });
        self.rounds.cost += cost;
        let beacons = &mut self.beacons;
        beacons.paid_until = beacons.paid_until.max(now) + cost;
        if target.beacon != Beacon::EnvoyFilter {
            beacons.written.insert(target.clone(), (now, self.rounds.latest));
            beacons.last_write = now;
        }
        beacons.writing = Some(target.clone());
        Some(Action::Write { target, census: self.registry.census() })
    }

    /// The share of all proxies that the beacon reaches.
    #[expect(clippy::cast_precision_loss, reason = "the counts are far below 2^53")]
    fn share_of(&self, target: &Target) -> f64 {
        let Some(namespace) = target.namespace.as_deref() else { return 1.0 };
        let proxies = self.registry.proxies.values();
        let reached = proxies.clone().filter(|proxy| proxy.namespace() == Some(namespace)).count();
        (reached as f64 / proxies.len().max(1) as f64).max(LEAST_SHARE)
    }

    /// Makes the beacons that have caused no push due again.
    fn notice_lost_beacons(&mut self, now: Instant) {
        let (is_approaching, latest) = (self.is_approaching_fence(), self.rounds.latest);
        let is_unheard = self.istiods.values().any(|istiod| {
            istiod.scrape.is_some_and(|scrape| {
                scrape.asked >= self.beacons.last_write + UNHEARD_AFTER
                    && istiod.fences.has_heard_nothing(&scrape.counters)
            })
        });
        let idle = self.unwitnessed().filter(|(_, proxy)| proxy.is_idle());
        let unsent: BTreeSet<_> = idle
            .map(|(round, proxy)| (round, local_beacon(proxy)))
            .filter(|(round, target)| {
                let written = self.beacons.written.get(target);
                written.is_some_and(|(at, written)| written >= round && now >= *at + UNSENT_AFTER)
            })
            .map(|(_, target)| target)
            .collect();
        let is_lost = |target: &Target, (_, round): &mut (Instant, u64)| {
            target.namespace.is_some() && ((is_unheard && *round == latest) || unsent.contains(target))
        };
        let beacons = &mut self.beacons;
        beacons.unusable.extend(beacons.written.extract_if(.., is_lost).map(|(target, _)| (target, now)));
        if is_approaching
            && now >= beacons.last_write + self.settings.patience.max(self.settings.round_interval)
        {
            beacons.forget_since(latest);
        }
    }

    /// By round, the proxies that some object or resend waits for.
    fn awaited(&self) -> BTreeMap<u64, RoaringBitmap> {
        let mut awaited: BTreeMap<u64, RoaringBitmap> = BTreeMap::new();
        for object in self.objects.values() {
            for round in object.rounds() {
                *awaited.entry(round).or_default() |= &object.audience.counted - &object.tally.acked;
            }
        }
        for (number, _, nack) in self.registry.nacks() {
            if let Resend::InRound(_, round) = nack.attempt.stage {
                awaited.entry(round).or_default().insert(number);
            }
        }
        awaited
    }

    /// Each awaited proxy that has yet to answer a push past a round's fence, with that round.
    fn unwitnessed(&self) -> impl Iterator<Item = (u64, &Proxy)> {
        self.awaited().into_iter().flat_map(move |(round, proxies)| {
            let proxies = proxies.into_iter().filter_map(|number| self.registry.proxies.get(&number));
            proxies.filter(move |it| it.witnessed().max(it.joined_after) < round).map(move |it| (round, it))
        })
    }

    fn next_beacon(&self, now: Instant) -> Option<Target> {
        let (beacons, mut due) = (&self.beacons, BTreeSet::new());
        for (round, proxy) in self.unwitnessed() {
            let (target, alternatives) = match proxy.proxy_type() {
                ProxyType::Agentgateway => continue,
                ProxyType::Ztunnel => (EVERY_PROXY, vec![]),
                _ => (
                    beacons.nearest(Beacon::Telemetry, proxy, &self.root, now),
                    vec![local_beacon(proxy), EVERY_ENVOY],
                ),
            };
            if !alternatives.iter().chain([&EVERY_PROXY]).any(|other| beacons.has_written(other, round)) {
                due.insert(target);
            }
        }
        let first = due.first().cloned();
        let is_wide = due.iter().map(|it| self.share_of(it)).sum::<f64>() >= 1.0;
        // Even a round that waits for no proxy needs a push, for its fence.
        let needs_fence = self.is_approaching_fence()
            && beacons.written.values().all(|(_, round)| *round < self.rounds.latest);
        match first {
            Some(target) if target.namespace.is_none() || !is_wide => Some(target),
            Some(_) => Some(EVERY_ENVOY),
            None => needs_fence.then_some(EVERY_ENVOY),
        }
    }

    /// Whether the latest round's beacon has caused no push for longer than `--patience`.
    pub(super) fn is_beacon_unheard(&self, now: Instant) -> bool {
        self.rounds.started.is_some_and(|at| now >= at + self.settings.patience)
            && self.is_approaching_fence()
    }
}
