//! Finds out whether a proxy lacks something, by having istiod send it everything again.

use std::time::{Duration, Instant};

use super::{
    Observer,
    beacons::{Beacon, Target},
    nack::{Attempt, Nack, Resend},
    object::PendingObject,
    proxy::Proxy,
    store::Version,
};
use crate::{model::backoff::doubled, sources::istio::reply::Type};

/// This many resends for one NACK come without a pause. Each further one waits longer.
const PROMPT_RESENDS: u32 = 2;
const FIRST_BACKOFF: Duration = Duration::from_secs(5);
const MAX_BACKOFF: Duration = Duration::from_mins(1);
/// How long a resend waits for edits that came after the NACK. The error that it brings back would block them.
const MAX_YIELD: Duration = Duration::from_secs(15);
/// How long the other proxies have to account for the NACKs that were counted during a resend.
const MAX_ACCOUNTING: Duration = Duration::from_secs(3);

impl Observer {
    /// Whether a NACK can be settled by a resend, as far as is known.
    pub(super) fn may_resend(&self) -> bool {
        self.settings.resend && !self.settings.read_only && self.beacons.resend_denial.is_none()
    }

    /// Whether some pending object waits for a resend for this NACK to start.
    fn needs_resend(&self, (number, ty, nack): (u32, Type, &Nack), now: Instant) -> bool {
        if nack.is_shown
            || !nack.needs_proof
            || !ty.can_be_resent()
            || nack.attempt.stage != Resend::NotStarted
            || nack.backoff_until.is_some_and(|until| now < until)
            || self.registry.proxies[&number].links.is_empty()
        {
            return false;
        }
        let is_awaited = |object: &&PendingObject| {
            object.audience.counted.contains(number)
                && !object.tally.acked.contains(number)
                && object.can_change(ty)
        };
        let may_be_refused = |object: &PendingObject| {
            object.may_be_refused(object.listed, (number, ty, nack), self.may_resend())
        };
        let awaited = || self.objects.values().filter(is_awaited);
        let may_yield = nack.erased.is_some_and(|erased| now < erased + MAX_YIELD);
        awaited().any(may_be_refused) && (!may_yield || awaited().all(may_be_refused))
    }

    /// Picks the next resend to write, and notes which NACKs it is for.
    pub(super) fn start_resend(&mut self, now: Instant) -> Option<Target> {
        if !self.settings.resend || !self.beacons.may_try_resend(now) {
            return None;
        }
        let needed = self.registry.nacks().filter(|nack| self.needs_resend(*nack, now));
        let target_for = |number| {
            self.beacons.nearest(Beacon::EnvoyFilter, &self.registry.proxies[&number], &self.root, now)
        };
        let needed: Vec<_> = needed.map(|(number, ty, _)| (target_for(number), number, ty)).collect();
        let target = needed.iter().map(|(target, ..)| target).min()?.clone();
        let counters = self.istiods.iter().filter_map(|(name, it)| Some((name.clone(), it.scrape?.counters)));
        for (_, number, ty) in needed.iter().filter(|(own, ..)| target.namespace.is_none() || *own == target)
        {
            let nack = self.registry.proxies.get_mut(number)?.nacks.get_mut(ty)?;
            nack.attempt =
                Attempt { stage: Resend::Writing, before: counters.clone().collect(), ..Attempt::default() };
            self.registry.changed.insert(*number);
        }
        Some(target)
    }

    /// Takes the version that the resend's beacon has, or `None` if the write failed.
    pub(super) fn finish_resend_write(&mut self, written: Option<&Version>, now: Instant) {
        for (_, _, nack) in self.registry.nacks_mut().filter(|(_, _, it)| it.attempt.stage == Resend::Writing)
        {
            nack.attempt.stage = written.cloned().map_or(Resend::NotStarted, Resend::Written);
            nack.attempt.written = Some(now);
            nack.resends += u32::from(written.is_some());
            let repeats = nack.resends.checked_sub(PROMPT_RESENDS);
            nack.backoff_until = repeats.map(|repeats| now + doubled(FIRST_BACKOFF, repeats, MAX_BACKOFF));
        }
    }

    /// Drops each NACK whose proxy has accepted a resend.
    pub(super) fn conclude_resends(&mut self, now: Instant) {
        let mut outcomes = Vec::new();
        for (number, ty, nack) in self.registry.nacks() {
            let proxy = &self.registry.proxies[&number];
            if let Resend::InRound(_, round) = nack.attempt.stage
                && proxy.passed >= round
            {
                let is_proven =
                    !nack.attempt.has_new_nack || self.are_nacks_of_others(proxy, ty, &nack.attempt, round);
                outcomes.push((number, ty, is_proven));
            }
        }
        for (number, ty, is_proven) in outcomes {
            let Some(proxy) = self.registry.proxies.get_mut(&number) else { continue };
            if is_proven {
                proxy.nacks.remove(&ty);
            } else if let Some(Nack { attempt, .. }) = proxy.nacks.get_mut(&ty) {
                if now < *attempt.passed.get_or_insert(now) + MAX_ACCOUNTING {
                    continue;
                }
                *attempt = Attempt::default();
            }
            self.registry.changed.insert(number);
        }
    }

    /// Whether other proxies account for every NACK of this type since the resend began. Each that still shows an
    /// error after answering a response from that time has sent one. Without this, a proxy that shares a resend
    /// with one that keeps refusing could never be cleared.
    fn are_nacks_of_others(&self, proxy: &Proxy, ty: Type, attempt: &Attempt, round: u64) -> bool {
        let is_accounted = |name| {
            let (before, now) = (attempt.before.get(name)?, self.istiods.get(name)?.scrape?.counters);
            let has_refused = |other: &&Proxy| {
                let error = other.links.get(name).and_then(|link| link.errors.get(&ty));
                other.passed >= round && error.is_some_and(|(_, sent)| *sent > before.contexts)
            };
            let known = self.registry.proxies.values().filter(has_refused).count() as u64;
            Some(now.continues(before) && now.rejects[ty as usize] - before.rejects[ty as usize] <= known)
        };
        !proxy.links.is_empty() && proxy.links.keys().all(|name| is_accounted(name) == Some(true))
    }
}
