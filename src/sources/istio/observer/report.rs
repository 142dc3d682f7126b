//! Turns rounds passed, NACKs and faults into what the ledger takes.

use std::{collections::BTreeMap, mem, sync::Arc, time::Instant};

use roaring::RoaringBitmap;

use super::{
    Observer,
    nack::{Nack, Resend},
    object::PendingObject,
    proxy::Proxy,
    share::{Conclusions, Share},
};
use crate::{
    model::text,
    rollout::ledger::{AckState, Ledger, ObjectId, UnknownReason},
    sources::istio::reply::Type,
};

const NAME_LIMIT: usize = 200;
const CAUSE_LIMIT: usize = 250;

/// The state of each counted proxy for one object.
#[derive(Default)]
pub(super) struct Tally {
    /// Those that have it. A later NACK is no longer this object's concern.
    pub(super) acked: RoaringBitmap,
    /// Those that keep it from being True.
    behind: RoaringBitmap,
    /// Those of them that are reported as rejecting it or as blocked.
    refusing: RoaringBitmap,
    /// Those of them that may have refused a type, with no way to find out.
    unconfirmed: BTreeMap<u32, Type>,
    /// Those that the ledger may have a state of.
    pub(super) reported: RoaringBitmap,
    /// The round under which they were last reported.
    round: Option<u64>,
}

enum Outcome {
    Acked,
    /// It first connected after the fence, and is not counted until it has answered.
    Joining,
    Pending,
    Refusing(AckState),
    Unconfirmed(Type),
}

impl PendingObject {
    fn outcome(&self, id: ObjectId, (number, proxy): (u32, &Proxy), round: u64, may_resend: bool) -> Outcome {
        if self.tally.acked.contains(number) {
            return Outcome::Acked;
        }
        let has_passed = proxy.passed >= round;
        let refusal = |nack: &Nack| {
            let (rejected, blocked) = nack.blame.messages.clone()?;
            if nack.blame.culprits.contains(&id) {
                // Until the proxy has answered, the error may be about the version that this one fixes.
                (has_passed || self.tally.refusing.contains(number)).then_some(AckState::Rejected(rejected))
            } else {
                Some(AckState::Blocked(blocked))
            }
        };
        let nacks = || proxy.nacks.iter().map(|(ty, nack)| (number, *ty, nack));
        let shown = || nacks().filter(|nack| self.is_held_by(*nack));
        if shown().next().is_some() {
            return shown()
                .filter_map(|(.., nack)| refusal(nack))
                .max()
                .map_or(Outcome::Pending, Outcome::Refusing);
        }
        if let Some((_, ty, nack)) = nacks().find(|nack| self.may_be_refused(self.listed, *nack, may_resend))
        {
            if !may_resend || !ty.can_be_resent() {
                return Outcome::Unconfirmed(ty);
            }
            // The error will most likely come back, so keep the verdict until the resend is answered.
            let is_waiting = nack.attempt.stage == Resend::NotStarted && nack.backoff_until.is_some();
            let is_kept = self.tally.refusing.contains(number) && (is_waiting || nack.blame.culprits == [id]);
            return refusal(nack).filter(|_| is_kept).map_or(Outcome::Pending, Outcome::Refusing);
        }
        match (has_passed, proxy.joined_after >= round) {
            (true, _) => Outcome::Acked,
            (false, true) => Outcome::Joining,
            (false, false) => Outcome::Pending,
        }
    }

    /// Reports the proxies whose outcome may have changed.
    fn count(&mut self, id: ObjectId, round: u64, observer: &Observer, ledger: &mut Ledger) {
        let (counted, registry) = (&self.audience.counted, &observer.registry);
        let outdated = if self.tally.round.replace(round) == Some(round) {
            (counted ^ &self.tally.reported) | (counted & &registry.changed)
        } else {
            counted | &self.tally.reported
        };
        for number in outdated {
            let proxy = registry.proxies.get(&number);
            let outcome = (proxy.filter(|_| counted.contains(number)))
                .map(|proxy| self.outcome(id, (number, proxy), round, observer.may_resend()));
            let tally = &mut self.tally;
            for proxies in [&mut tally.acked, &mut tally.behind, &mut tally.refusing] {
                proxies.remove(number);
            }
            tally.unconfirmed.remove(&number);
            let state = match outcome {
                None | Some(Outcome::Joining) => None,
                Some(Outcome::Acked) => {
                    tally.acked.insert(number);
                    (!self.version.is_deletion()).then_some(AckState::Acked)
                }
                Some(Outcome::Pending) => Some(AckState::Pending),
                Some(Outcome::Refusing(state)) => {
                    tally.refusing.insert(number);
                    Some(state)
                }
                Some(Outcome::Unconfirmed(ty)) => {
                    tally.unconfirmed.insert(number, ty);
                    Some(AckState::Pending)
                }
            };
            if state.as_ref().is_some_and(|state| !state.is_acked()) {
                tally.behind.insert(number);
            }
            if let Some((stream, _)) = proxy.and_then(|proxy| proxy.stream) {
                ledger.report(stream, id, self.generation, state);
            }
        }
        self.tally.reported.clone_from(counted);
    }
}

impl Observer {
    pub(super) fn report(&mut self, ledger: &mut Ledger, now: Instant) {
        let (unavailable, mut objects) = (self.unavailable(), mem::take(&mut self.objects));
        let can_count = unavailable.is_none() && !self.registry.is_expecting();
        let counted = if can_count { self.counted_round() } else { 0 };
        let (mut finished, mut shares) = (Vec::new(), Vec::new());
        let mut conclusions = Conclusions { ledger, shares: &mut shares };
        objects.retain(|&id, object| {
            if let Some(generation) = self.review_superseded(object, counted) {
                conclusions.tell((id, &object.name), generation, Share::Reached);
            }
            let Some(round) =
                object.stage.round().filter(|round| *round <= counted && object.audience.is_known)
            else {
                let why = unavailable.clone().unwrap_or_else(|| self.why_uncounted(object, now));
                conclusions.tell((id, &object.name), object.generation, Share::Unknown(why));
                object.tally.round = None;
                return true;
            };
            object.count(id, round, self, conclusions.ledger);
            let is_deletion = object.version.is_deletion();
            let has_proxies = if object.needs_proxy {
                !object.tally.acked.is_empty()
            } else {
                !self.registry.proxies.is_empty()
            };
            let is_done = object.tally.behind.is_empty() && (is_deletion || has_proxies);
            let share = match self.why_unknown(object, round) {
                _ if is_done && !is_deletion => Share::Done(object.tally.acked.len()),
                why => why.map_or(Share::Counting, Share::Unknown),
            };
            conclusions.tell((id, &object.name), object.generation, share);
            finished.extend(is_done.then(|| object.name.clone()));
            !is_done
        });
        // A deletion and the object that takes its name have the same versions in the index.
        for name in finished.iter().filter(|name| objects.values().all(|object| object.name != **name)) {
            self.index.settle(name);
        }
        self.is_blame_stale |= !finished.is_empty();
        (self.objects, self.shares) = (objects, shares);
        self.registry.changed.clear();
    }

    /// Returns the superseded generation once every proxy has passed its round. One that a NACK may be about is
    /// dropped, so that a later generation can take its place.
    fn review_superseded(&self, object: &mut PendingObject, counted: u64) -> Option<i64> {
        let superseded = object.superseded.as_ref()?;
        let audience = &object.audience;
        let nacks = || self.registry.nacks().filter(|(number, ..)| audience.counted.contains(*number));
        let has_passed = |round| {
            let mut proxies = audience.counted.iter().filter_map(|number| self.registry.proxies.get(&number));
            proxies.all(|proxy| proxy.passed.max(proxy.joined_after) >= round)
        };
        if nacks().any(|nack| {
            object.may_be_refused(superseded.listed, nack, self.may_resend())
                || (object.is_held_by(nack) && superseded.listed.is_some())
        }) {
            object.superseded = None;
        } else if superseded.stage.round().is_some_and(|round| round <= counted && has_passed(round))
            && audience.is_known
            && !self.registry.proxies.is_empty()
        {
            return object.superseded.take().map(|superseded| superseded.generation);
        }
        None
    }

    fn unavailable(&self) -> Option<UnknownReason> {
        let istiod = self
            .istiods
            .iter()
            .find_map(|(name, istiod)| Some(format!("istiod {name}: {}", istiod.fault.as_ref()?)));
        let cause = self.discovery_fault.as_ref().map(|cause| format!("istiod: {cause}")).or(istiod)?;
        Some(UnknownReason::SourceUnavailable(format!("Cannot read {cause}").into()))
    }

    /// Why an object's proxies are not being counted yet, though every istiod can be read.
    fn why_uncounted(&self, object: &PendingObject, now: Instant) -> UnknownReason {
        let is_overdue = now >= object.arrived + self.settings.patience;
        let unlisted =
            self.istiods.iter().find(|(_, istiod)| is_overdue && object.had_since(istiod).is_none());
        let incomplete = |message: String| UnknownReason::Incomplete(message.into());
        if let Some(revision) = &object.revision
            && self.all_istiods_answer()
            && object.is_unread(&self.istiods)
        {
            incomplete(format!("No istiod of revision {} was found.", text::line(revision, NAME_LIMIT)))
        } else if let Some((name, _)) = unlisted {
            incomplete(format!(
                "istiod {name} does not have this generation. Do its discovery selectors include this namespace?"
            ))
        } else if let Some((cause, _)) = &self.beacons.fault {
            unwritable(cause)
        } else if self.is_beacon_unheard(now) {
            incomplete(
                "istiod does not push the beacon. Is --istio-namespace the mesh's root namespace?".to_owned(),
            )
        } else {
            UnknownReason::Unprocessed
        }
    }

    /// Why an object whose proxies have been counted gets no count all the same.
    fn why_unknown(&self, object: &PendingObject, round: u64) -> Option<UnknownReason> {
        let tally = &object.tally;
        if tally.behind.is_empty() || !tally.refusing.is_empty() {
            return None;
        }
        if let Some((number, ty)) = tally.unconfirmed.first_key_value() {
            return Some(UnknownReason::Unconfirmed(self.unconfirmed(&self.registry.proxies[number], *ty)));
        }
        self.beacons
            .fault
            .as_ref()
            .filter(|_| round == self.rounds.latest)
            .map(|(cause, _)| unwritable(cause))
    }

    fn unconfirmed(&self, proxy: &Proxy, ty: Type) -> Arc<str> {
        let name = text::line(&proxy.name, NAME_LIMIT);
        let what = match proxy.nacks.get(&ty).and_then(|nack| nack.error.as_ref()) {
            Some(error) => format!("{name} refused {ty} ({})", text::both_ends(error, CAUSE_LIMIT)),
            None => format!("{name} may have refused {ty}"),
        };
        let remedy = match &self.beacons.resend_denial {
            _ if !ty.can_be_resent() => format!("istiod cannot be made to resend {ty}."),
            Some((cause, _)) => format!(
                "To have rollcall find out, grant it create and patch on envoyfilters named rollcall-beacon ({}).",
                text::both_ends(cause, CAUSE_LIMIT / 2)
            ),
            None => "Resends are turned off.".to_owned(),
        };
        format!(
            "{what} while this was rolling out, and istiod no longer shows it. {remedy} Check istiod's log for \
             \"ACK ERROR\", then edit the object or set the annotation rollcall.dev/recheck to a new value."
        )
        .into()
    }
}

fn unwritable(cause: &str) -> UnknownReason {
    UnknownReason::SourceUnavailable(format!("Cannot write the beacon: {cause}").into())
}
