//! When a round starts, and what goes through it.

use std::time::{Duration, Instant};

use super::{
    Observer,
    istiod::Istiod,
    nack::Resend,
    object::{PendingObject, Stage, earliest},
};

#[derive(Default)]
pub(super) struct Rounds {
    pub(super) latest: u64,
    pub(super) started: Option<Instant>,
    /// What the beacons since that start have taken from the budget.
    pub(super) cost: Duration,
}

impl Observer {
    /// How many rounds have been started.
    pub fn rounds(&self) -> u64 {
        self.rounds.latest
    }

    /// Dates each pending version by the first listing that showed it.
    pub(super) fn note_listings(&mut self) {
        for object in self.objects.values_mut() {
            for istiod in self.istiods.values_mut() {
                if object.version.is_deletion() || !object.is_read_by(istiod) {
                    istiod.store.note_absent(&object.version.uid, object.arrived);
                }
                if object.is_read_by(istiod) {
                    let listed = earliest([object.listed, istiod.store.has_reached_since(&object.version)]);
                    self.is_blame_stale |= listed != object.listed;
                    object.listed = listed;
                }
            }
            object.superseded.iter_mut().for_each(|superseded| superseded.note_listings(&self.istiods));
        }
    }

    /// Whether some istiod has yet to reach the latest round's fence.
    pub(super) fn is_approaching_fence(&self) -> bool {
        self.istiods.values().any(|istiod| istiod.fences.is_approaching())
    }

    /// Starts a round for all that is ready. Only the wait for the fence is exclusive, so a slow proxy holds up no
    /// later round.
    pub(super) fn start_round(&mut self, now: Instant) {
        if !self.all_istiods_answer()
            || self.is_approaching_fence()
            || !self.beacons.has_budget(&self.settings, now)
        {
            return;
        }
        let Self { settings, istiods, objects, .. } = self;
        let is_quiet = if settings.read_only { Istiod::is_idle_after } else { Istiod::is_quiet_after };
        let is_ready = |had_since: &dyn Fn(&str, &Istiod) -> Option<Instant>| {
            istiods
                .iter()
                .all(|(name, istiod)| had_since(name, istiod).is_some_and(|since| is_quiet(istiod, since)))
        };
        // While edits are still coming in, a costly round waits for more of them, so that it does not use up the burst.
        let is_coming = |object: &PendingObject| {
            object.stage == Stage::Waiting
                && istiods.values().all(|istiod| object.had_since(istiod).is_some())
                && !is_ready(&|_, istiod| object.had_since(istiod))
        };
        if self.rounds.started.is_some_and(|at| now < at + self.rounds.cost / 2)
            && objects.values().any(is_coming)
        {
            return;
        }
        let (round, mut is_needed) = (self.rounds.latest + 1, false);
        for object in objects.values_mut().filter(|object| !object.is_unread(istiods)) {
            if object.stage == Stage::Waiting && is_ready(&|_, istiod| object.had_since(istiod)) {
                (object.stage, is_needed) = (Stage::InRound(round), true);
            }
            if is_ready(&|name, istiod| superseded_since(object, name, istiod))
                && let Some(superseded) = &mut object.superseded
            {
                (superseded.stage, is_needed) = (Stage::InRound(round), true);
            }
        }
        for proxy in self.registry.proxies.values_mut() {
            let own = proxy.links.keys().filter_map(|name| istiods.get(name));
            for nack in proxy.nacks.values_mut() {
                if let Resend::Written(version) = &nack.attempt.stage
                    && own.clone().next().is_some()
                    && own.clone().all(|it| {
                        it.store.has_reached_since(version).is_some_and(|since| is_quiet(it, since))
                    })
                {
                    (nack.attempt.stage, is_needed) = (Resend::InRound(version.clone(), round), true);
                }
            }
        }
        if !is_needed {
            return;
        }
        (self.rounds, self.last_progress) =
            (Rounds { latest: round, started: Some(now), cost: Duration::ZERO }, now);
        for istiod in istiods.values_mut() {
            match istiod.scrape {
                Some(scrape) if !settings.read_only => istiod.fences.approach(round, scrape.counters),
                _ => istiod.fences.reach(round, 0, now),
            }
        }
    }
}

/// Since when the istiod has had the superseded generation, if that waits for a round.
fn superseded_since(object: &PendingObject, name: &str, istiod: &Istiod) -> Option<Instant> {
    let superseded = object.superseded.as_ref().filter(|superseded| superseded.stage == Stage::Waiting)?;
    if object.is_read_by(istiod) {
        superseded.had_since(name, object.generation)
    } else {
        object.had_since(istiod)
    }
}
