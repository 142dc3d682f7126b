//! Which objects a NACK is the fault of. That decides only between `Rejected` and `Blocked`.
//!
//! The suspects are the objects that were rolling out to the fleet when its proxies began to refuse a type. Our watch
//! may show the edit after the relay has shown the NACK, so they are picked a moment later.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    GatewayApi,
    proxies::{Proxy, ProxyId, Stream},
    relays::RelayId,
    topology::Fleet,
    tracked::{Stage, Tracked},
};
use crate::{
    model::text,
    rollout::ledger::{AckState, ObjectId},
};

/// The suspects are picked when a refusing proxy passes a check, or else after this long.
const WATCH_LAG: Duration = Duration::from_secs(1);
/// Proxies that are at different snapshots may word a refusal differently.
const MAX_ERRORS: usize = 16;
const NAMED: usize = 3;
const NAME_LIMIT: usize = 200;

/// A fleet's refusal of one type.
#[derive(Default)]
pub(super) struct Blame {
    errors: BTreeSet<Arc<str>>,
    /// When the suspects are to be picked, if they have not been.
    due: Option<Instant>,
    /// Each with the generation that it had, or `None` for a deletion.
    suspects: BTreeMap<ObjectId, Option<i64>>,
    names: String,
}

/// By fleet and type.
pub(super) type Blames = BTreeMap<(Fleet, Arc<str>), Blame>;

pub(super) fn deadline(blames: &Blames) -> Option<Instant> {
    blames.values().filter_map(|blame| blame.due).min()
}

/// The state of an object on a proxy that has passed its check, and is refusing something.
pub(super) fn ack_state(blames: &Blames, id: ObjectId, proxy: &Proxy) -> AckState {
    let state = |(ty, error): (&Arc<str>, &Arc<str>)| {
        let blame = blames.get(&(proxy.fleet.clone(), ty.clone())).filter(|blame| blame.due.is_none())?;
        let (name, names) = (&proxy.name, &blame.names);
        let message = match (blame.suspects.contains_key(&id), blame.suspects.len()) {
            (true, 1) => error.to_string(),
            (true, _) => {
                format!("{error} (rejected while these were rolling out, and any may be at fault: {names})")
            }
            (false, 0) => format!("{name} was already refusing {ty}: {error}"),
            (false, 1) => format!("{name} is refusing {ty} because of {names}: {error}"),
            (false, _) => format!("{name} is refusing {ty} because of one of {names}: {error}"),
        };
        Some(if blame.suspects.contains_key(&id) { AckState::Rejected } else { AckState::Blocked }(
            message.into(),
        ))
    };
    proxy.refusals().filter_map(state).max().unwrap_or(AckState::Pending)
}

impl GatewayApi {
    /// Call it before the stream's new state replaces its last.
    pub(super) fn note_refusals(&mut self, id: ProxyId, key: (RelayId, u64), stream: &Stream, now: Instant) {
        let Some(proxy) = self.proxies.all.get(&id) else { return };
        let has_passed_more = proxy
            .streams
            .get(&key)
            .map_or(!stream.passed.is_empty(), |last| !stream.passed.is_subset(&last.passed));
        for (ty, error) in &stream.refusals {
            let blame = self.blames.entry((proxy.fleet.clone(), ty.clone())).or_default();
            // Envoy may quote a whole table, so new words alone do not mean a new cause.
            let is_unedited = |(id, generation): (&ObjectId, &Option<i64>)| {
                self.objects.get(id).is_some_and(|object| object.present() == *generation)
            };
            let is_new = blame.errors.is_empty()
                || (!blame.errors.contains(error) && !blame.suspects.iter().all(is_unedited));
            if is_new {
                *blame = Blame { due: Some(now + WATCH_LAG), ..Blame::default() };
            }
            if blame.errors.len() < MAX_ERRORS {
                blame.errors.insert(error.clone());
            }
            blame.due = blame.due.map(|due| if has_passed_more { now } else { due });
        }
    }

    pub(super) fn assign_blame(&mut self, now: Instant) {
        let mut blames = std::mem::take(&mut self.blames);
        blames.retain(|(fleet, ty), blame| {
            let of_fleet = self.proxies.by_fleet.get(fleet).into_iter().flatten();
            let refusing: Vec<_> = (of_fleet.filter_map(|id| self.proxies.all.get(&id)))
                .filter(|proxy| proxy.refusals().any(|(refused, _)| refused == ty))
                .collect();
            let is_unedited = |(id, generation): (&ObjectId, &Option<i64>)| {
                self.objects
                    .get(id)
                    .is_some_and(|it| it.present() == *generation && it.stage.check().is_some())
            };
            // A proxy that connects again shows no refusal until it has been sent the same again.
            let is_kept = !refusing.is_empty() || blame.suspects.iter().any(is_unedited);
            if blame.due.take_if(|due| *due <= now).is_some() {
                self.pick_suspects(blame, fleet, &refusing, now);
                self.proxies.touch(fleet);
            }
            is_kept
        });
        self.blames = blames;
    }

    fn pick_suspects(&self, blame: &mut Blame, fleet: &Fleet, refusing: &[&Proxy], now: Instant) {
        let is_rolling_out = |object: &Tracked| match object.stage {
            Stage::RollingOut(check) => refusing.iter().any(|proxy| !proxy.confirmed.contains(check)),
            Stage::Held => now < object.arrived + self.settings.patience,
            Stage::Done => false,
        };
        let candidates =
            self.objects.iter().filter(|(_, it)| it.reach.fleets.contains_key(fleet) && is_rolling_out(it));
        // Envoy Gateway names a route's clusters KIND/NAMESPACE/NAME/rule/N.
        let is_named = |object: &Tracked| {
            let path = format!(
                "{}/{}/{}/",
                object.name.kind.name.to_lowercase(),
                object.name.namespace,
                object.name.name
            );
            blame.errors.iter().any(|error| error.contains(&path))
        };
        let mut suspects: Vec<_> = candidates.filter(|(_, it)| it.may_be_new || is_named(it)).collect();
        let preferences: [&dyn Fn(&Tracked) -> bool; 3] =
            [&is_named, &|it| it.was_rejected, &|it| !it.is_deleted];
        for is_likelier in preferences {
            if suspects.iter().any(|(_, object)| is_likelier(object)) {
                suspects.retain(|(_, object)| is_likelier(object));
            }
        }
        suspects.sort_by_key(|(_, object)| &object.name);
        let names = suspects.iter().take(NAMED).map(|(_, it)| text::line(&it.name.to_string(), NAME_LIMIT));
        blame.names = text::names(&names.collect::<Vec<_>>(), suspects.len() as u64);
        blame.suspects = suspects.iter().map(|(id, object)| (**id, object.present())).collect();
    }
}
