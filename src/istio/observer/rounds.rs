//! When a round starts, and the writes that it takes.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Action, Beacon, Object, Observer, Stage, replica::Replica, store::Version};
use crate::ledger::ObjectId;

/// How often one generation may be resent. A proxy that goes on refusing something else would
/// otherwise cause full pushes for ever.
pub(super) const RESENDS: u8 = 2;
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Rounds {
    pub(super) latest: u64,
    started: Option<Instant>,
    /// The last beacon that was asked for, and when.
    written: Option<(Beacon, Instant)>,
    /// The write under way, with the objects that wait for it if it is a resend.
    writing: Option<(Beacon, Vec<ObjectId>)>,
    /// The latest round needs its beacon written again.
    pub(super) again: bool,
    /// Why the last write failed, and when.
    pub(super) fault: Option<(Arc<str>, Instant)>,
}

impl Object {
    /// Since when the replica has had all that this object waits for.
    pub(super) fn had_since(&self, replica: &Replica) -> Option<Instant> {
        let since = replica.store.has_since(&self.version, self.arrived)?;
        self.resent
            .as_ref()
            .map_or(Some(since), |resent| Some(since.max(replica.store.has_since(resent, self.arrived)?)))
    }
}

impl Observer {
    /// How many rounds have been started.
    pub fn rounds(&self) -> u64 {
        self.rounds.latest
    }

    /// Takes the UID and generation that a beacon has after its write.
    pub fn handle_written(&mut self, written: Result<(String, i64), String>, now: Instant) {
        let Some((beacon, waiting)) = self.rounds.writing.take() else { return };
        self.rounds.fault = written.as_ref().err().map(|cause| (cause.as_str().into(), now));
        self.rounds.again |= written.is_err() && beacon != Beacon::EnvoyFilter;
        let Ok((uid, generation)) = written else { return };
        for id in waiting {
            if let Some(object) = self.objects.get_mut(&id).filter(|object| object.stage == Stage::Resend) {
                // Going through a round like any edit proves that the resend was answered.
                object.resent = Some(Version { uid: uid.clone(), generation: Some(generation) });
                object.stage = Stage::Waiting;
            }
        }
        self.stirred = now;
    }

    pub(super) fn next_write(&mut self, now: Instant) -> Option<Action> {
        for object in self.objects.values().filter(|object| object.version.is_deletion()) {
            for replica in self.replicas.values_mut() {
                replica.store.note_absent(&object.version, object.arrived, replica.listed_after_refusal);
            }
        }
        self.rounds.fault.take_if(|_| self.objects.is_empty());
        let is_backing_off = self.rounds.fault.as_ref().is_some_and(|(_, at)| now < *at + RETRY);
        if self.rounds.writing.is_some() || is_backing_off || !self.all_replicas_answer() {
            return None;
        }
        let beacon = if self.roster.has_ztunnel() { Beacon::AuthorizationPolicy } else { Beacon::Telemetry };
        let has_started = self.start_round(now);
        if self.settings.read_only {
            return None;
        }
        let (beacon, waiting) = if has_started || self.needs_beacon_again(beacon, now) {
            (self.rounds.written, self.rounds.again) = (Some((beacon, now)), false);
            (beacon, Vec::new())
        } else {
            let waiting: Vec<_> =
                self.objects.iter().filter(|(_, o)| o.stage == Stage::Resend).map(|(id, _)| *id).collect();
            (Beacon::EnvoyFilter, Some(waiting).filter(|waiting| !waiting.is_empty())?)
        };
        self.rounds.writing = Some((beacon, waiting));
        Some(Action::Write { beacon, proxies: self.roster.proxies.len() as u64 })
    }

    pub(super) fn all_replicas_answer(&self) -> bool {
        let answers = |replica: &Replica| replica.fault.is_none() && replica.store.listed.is_some();
        self.discovery_fault.is_none() && !self.replicas.is_empty() && self.replicas.values().all(answers)
    }

    /// Only the wait for the fence is exclusive, so a slow proxy holds up no later round.
    fn start_round(&mut self, now: Instant) -> bool {
        let Self { settings, replicas, rounds, objects, .. } = self;
        let is_too_soon = rounds.started.is_some_and(|started| now < started + settings.round_interval);
        if (is_too_soon && !settings.read_only)
            || replicas.values().any(|replica| replica.fences.is_approaching())
        {
            return false;
        }
        let is_ready = if settings.read_only { Replica::is_idle_after } else { Replica::is_quiet_after };
        let mut has_objects = false;
        for object in objects.values_mut().filter(|object| object.stage == Stage::Waiting) {
            if replicas
                .values()
                .all(|replica| object.had_since(replica).is_some_and(|since| is_ready(replica, since)))
            {
                (object.stage, has_objects) = (Stage::InRound(rounds.latest + 1), true);
            }
        }
        if !has_objects {
            return false;
        }
        (rounds.latest, rounds.started) = (rounds.latest + 1, Some(now));
        for replica in replicas.values_mut() {
            match replica.scrape {
                Some(scrape) if !settings.read_only => {
                    replica.fences.approach(rounds.latest, scrape.counters);
                }
                _ => replica.fences.reach(rounds.latest, 0, now),
            }
        }
        self.stirred = now;
        true
    }

    fn needs_beacon_again(&self, beacon: Beacon, now: Instant) -> bool {
        let Some((last, written)) = self.rounds.written.filter(|_| !self.objects.is_empty()) else {
            return false;
        };
        let is_lost = self.replicas.values().any(|replica| replica.fences.is_approaching())
            && now >= written + self.settings.patience.max(self.settings.round_interval);
        let missed_ztunnel =
            last < beacon && self.objects.values().any(|o| matches!(o.stage, Stage::InRound(_)));
        self.rounds.again || is_lost || missed_ztunnel
    }

    /// Whether the latest round's beacon has caused no push for longer than the patience.
    pub(super) fn is_beacon_unheard(&self, now: Instant) -> bool {
        self.rounds.started.is_some_and(|started| now >= started + self.settings.patience)
            && self.replicas.values().any(|replica| replica.fences.is_approaching())
    }
}
