//! Each object's way from the watch, through its control planes' status, to a rollout and its end.

use std::time::{Duration, Instant};

use super::{
    GatewayApi,
    check::{Check, RELAYS_CONNECT, Tally},
    object::Object,
    topology::{IstioParents, Obstacle, Plan, Reach},
};
use crate::{
    model::{
        gateway_kinds::{GRPC_ROUTE, HTTP_ROUTE},
        object::Name,
        status::{Reason, StatusLayout, Validation},
    },
    rollout::ledger::{Ledger, ObjectId, Phase, UnknownReason},
    sources::istio::{
        observer::{BEST_EFFORT, Edit, Request, Share},
        reach::Spec,
    },
};

/// A route that is applied just before its Service is refused for a moment. So a refusal has to last this long.
const INVALID_AFTER: Duration = Duration::from_secs(1);
pub(super) const DELETION_MEMORY: Duration = Duration::from_hours(1);
/// Envoy Gateway lists no more ancestors than this, and leaves out the rest.
const MAX_ANCESTORS: usize = 16;
pub(super) const UNREAD_STATS: &str =
    "Some proxies' stats cannot be read, so a listener may still be warming.";
const UNHEARD: &str = "Envoy Gateway does not send the beacon. Look for \"skipped publishing\" in its log.";

/// What an earlier run wrote about an object.
#[derive(Clone, Debug)]
pub struct Stored {
    pub generation: i64,
    pub reason: Reason,
    pub total: u64,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Held,
    /// With the id of its check.
    RollingOut(u32),
    Done,
}

impl Stage {
    pub(super) fn check(self) -> Option<u32> {
        if let Self::RollingOut(id) = self { Some(id) } else { None }
    }
}

/// How much is known of the versions since the last True.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum History {
    Seen,
    /// It had been edited before rollcall first saw it.
    Older,
    /// rollcall missed some of them, and they may have had any parents.
    Missed,
}

#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(super) struct Tracked {
    pub(super) name: Name,
    pub(super) uid: String,
    pub(super) generation: i64,
    pub(super) is_deleted: bool,
    pub(super) object: Object,
    /// When our watch showed this version.
    pub(super) arrived: Instant,
    pub(super) stage: Stage,
    pub(super) plan: Plan,
    /// Where every version since the last True has gone.
    pub(super) reach: Reach,
    pub(super) history: History,
    /// A True on this generation from before the start, until it has been taken over.
    pub(super) stored_true: Option<Stored>,
    /// This version may be new to the proxies, and so may be what they refuse.
    pub(super) may_be_new: bool,
    pub(super) was_rejected: bool,
    /// This generation was True once, so that True must not stand while it rolls out again.
    pub(super) was_done: bool,
    /// When it came under Envoy Gateway, until every replica has listed it.
    pub(super) unlisted_since: Option<Instant>,
    pub(super) invalid_since: Option<Instant>,
    pub(super) phase: Phase,
    /// The check of the oldest unfinished generation. Under steady edits the newest never lasts for a whole round.
    pub(super) superseded: Option<u32>,
    pub(super) share: Option<Share>,
    pub(super) validation: Option<Validation>,
    /// Sentences to add to the verdict.
    pub(super) notes: Vec<&'static str>,
}

impl Tracked {
    /// `None` once it is deleted.
    pub(super) fn present(&self) -> Option<i64> {
        (!self.is_deleted).then_some(self.generation)
    }

    /// Starts the ledger's count afresh.
    pub(super) fn restart(&mut self, id: ObjectId, phase: Phase, ledger: &mut Ledger) {
        // Freezing drops the streams, which would otherwise stay behind in fleets that it no longer reaches.
        ledger.freeze(id, 0);
        ledger.observe(id, self.generation, phase);
        ledger.confirm(id, self.generation);
        ledger.set_unknown(id, Some(UnknownReason::Unprocessed));
        (self.stage, self.phase, self.share) = (Stage::Held, phase, None);
        self.notes.clear();
    }

    fn istio_request(&self) -> Option<Request> {
        let parents = self.reach.istio.as_ref()?;
        let edit = Edit {
            name: self.name.clone(),
            uid: self.uid.clone(),
            generation: self.generation,
            resource_version: None,
            deleted: self.is_deleted,
            was_rejected: self.was_rejected,
            revision: self.object.revision.clone(),
            secrets: self.object.secrets.clone(),
            needs_proxy: self.plan.reach.istio.is_some(),
        };
        let reach = Spec::route(parents.has_gateway, &parents.services, parents.has_service_entry);
        Some(Request::Follow { edit: Box::new(edit), reach: (!parents.is_unknown).then(|| Box::new(reach)) })
    }
}

impl GatewayApi {
    /// Decides whether an object is held, rolls out, or stays done.
    pub(super) fn review(&mut self, id: ObjectId, ledger: &mut Ledger, now: Instant) {
        let Some(mut object) = self.objects.remove(&id) else { return };
        let mut plan = self.topology.plan(&object.object);
        plan.obstacle = plan.obstacle.take().max(self.istio_clash(&object, &plan));
        if object.name.kind.status_layout == StatusLayout::PolicyAncestors
            && object.object.entries.len() >= MAX_ANCESTORS
        {
            plan.reach.add(&self.every_fleet());
        }
        if object.unlisted_since.is_none() && object.reach.fleets.is_empty() && object.may_be_new {
            object.unlisted_since = Some(now);
        }
        let earlier = self.earlier_reach(&mut object, &plan);
        let has_grown = object.reach.add(&plan.reach) | object.reach.add(&earlier);
        if object.is_deleted {
            plan = Plan {
                obstacle: plan.obstacle.filter(|it| matches!(it, Obstacle::NotFollowed(_))),
                ..Plan::default()
            };
        }
        let has_other_gateways = plan.gateways != object.plan.gateways;
        object.plan = plan;
        match (object.plan.obstacle.clone(), object.stage) {
            (Some(obstacle), _) => self.hold(id, &mut object, obstacle, ledger, now),
            (None, Stage::Done) if !has_grown => {}
            (None, Stage::RollingOut(_)) if !has_grown && !has_other_gateways => {}
            (None, _) => self.start(id, &mut object, ledger, now),
        }
        self.objects.insert(id, object);
        self.changed.insert(id);
    }

    /// Where the versions that were never seen may have gone.
    fn earlier_reach(&self, object: &mut Tracked, plan: &Plan) -> Reach {
        let history = std::mem::replace(&mut object.history, History::Seen);
        let is_route = object.name.kind.status_layout == StatusLayout::RouteParents;
        let is_policy = object.name.kind.status_layout == StatusLayout::PolicyAncestors;
        let mut reach = Reach::default();
        if history > History::Seen {
            reach = self.topology.earlier_reach(&object.object);
        }
        let is_blank = history == History::Missed && object.object == Object::default();
        if is_blank || (is_policy && history > History::Seen) {
            reach.add(&self.every_fleet());
        }
        // Unlike Envoy Gateway, istiod removes the entry of a parent that a route has left.
        let may_have_had_others =
            history == History::Missed || (history == History::Older && plan.reach.istio.is_some());
        if self.topology.follows_istio && may_have_had_others && (is_route || (is_blank && !is_policy)) {
            reach.istio = Some(IstioParents { is_unknown: true, ..IstioParents::default() });
        }
        reach
    }

    /// A fleet that can have no beacon is left out, since it would hold the object for ever.
    fn every_fleet(&self) -> Reach {
        let placed = self.fleets.iter().filter(|(_, (_, beacon))| beacon.is_some());
        Reach {
            fleets: placed.map(|(fleet, (controller, _))| (fleet.clone(), controller.clone())).collect(),
            istio: None,
        }
    }

    /// istiod gives the routes that it derives from both the same name, keeps one, and calls both accepted.
    fn istio_clash(&self, object: &Tracked, plan: &Plan) -> Option<Obstacle> {
        let twin = (object.name.kind == GRPC_ROUTE && plan.reach.istio.is_some())
            .then(|| Name { kind: HTTP_ROUTE, ..object.name.clone() })?;
        self.topology.plan(&self.objects.get(self.live.get(&twin)?)?.object).reach.istio?;
        Some(Obstacle::Invalid(format!("Istio does not serve a GRPCRoute that has the name of {twin}.")))
    }

    fn hold(
        &mut self,
        id: ObjectId,
        object: &mut Tracked,
        obstacle: Obstacle,
        ledger: &mut Ledger,
        now: Instant,
    ) {
        let is_starting = self.started.is_some_and(|at| now < at + RELAYS_CONNECT);
        let is_invalid = matches!(obstacle, Obstacle::Invalid(_));
        object.invalid_since = is_invalid.then(|| object.invalid_since.unwrap_or(now));
        let invalid_from = object.invalid_since.map(|since| since + INVALID_AFTER);
        let invalid_from = invalid_from.filter(|at| now < *at && object.may_be_new && !object.was_done);
        self.timers.extend(invalid_from.map(|at| (at, id)));
        let why = match obstacle {
            // A relay may yet say that the controller is an Envoy Gateway with another name.
            Obstacle::NotFollowed(why) if is_starting || object.stored_true.is_some() => {
                UnknownReason::Awaiting(why.into())
            }
            Obstacle::NotFollowed(why) => UnknownReason::NotFollowed(why.into()),
            Obstacle::Invalid(why) if invalid_from.is_none() => {
                object.validation = Some(Validation::Invalid(why.clone()));
                UnknownReason::NotAccepted(why.into())
            }
            Obstacle::Invalid(why) | Obstacle::Missing(why) | Obstacle::Unaccepted(why) => {
                UnknownReason::Incomplete(why.into())
            }
        };
        if !matches!(why, UnknownReason::Awaiting(_)) {
            object.stored_true = None;
        }
        let phase = match why {
            _ if object.is_deleted => Phase::Deleted,
            UnknownReason::NotAccepted(_) => Phase::Invalid { serving: None },
            _ => Phase::Served,
        };
        if object.stage != Stage::Held || object.phase != phase {
            self.abandon(id, object);
            object.restart(id, phase, ledger);
        }
        ledger.set_unknown(id, Some(why));
    }

    /// Only the control plane's own status starts a rollout. It may have waited for a Service that came later.
    fn start(&mut self, id: ObjectId, object: &mut Tracked, ledger: &mut Ledger, now: Instant) {
        let phase = if object.is_deleted { Phase::Deleted } else { Phase::Served };
        if object.stage != Stage::Held || object.phase != phase {
            self.withdraw(object.stage.check());
            object.restart(id, phase, ledger);
        }
        (object.invalid_since, object.validation) = (None, Some(Validation::Valid));
        let is_best_effort = self.settings.is_istio_read_only && object.plan.reach.istio.is_some();
        object.notes = is_best_effort.then_some(BEST_EFFORT).into_iter().collect();
        if let Some(stored) =
            object.stored_true.take().filter(|it| it.message.contains(BEST_EFFORT) == is_best_effort)
        {
            object.notes.extend(stored.message.contains(UNREAD_STATS).then_some(UNREAD_STATS));
            ledger.restore_converged(id);
            return self.finish(id, object, stored.total, ledger);
        }
        self.last_check += 1;
        let mut check = Check {
            object: id,
            kind: object.name.kind,
            uid: object.uid.clone(),
            generation: object.generation,
            is_deletion: object.is_deleted,
            fleets: object.reach.fleets.clone(),
            controllers: object.plan.reach.fleets.values().cloned().collect(),
            gateways: object.plan.gateways.clone(),
            started: now,
            absence_counts_from: None,
            tally: Tally::default(),
        };
        check.absence_counts_from = object
            .unlisted_since
            .filter(|_| check.needs_absence())
            .map(|since| since + self.settings.patience);
        self.timers.extend(
            check.absence_counts_from.into_iter().chain([now + self.settings.patience]).map(|at| (at, id)),
        );
        self.checks.insert(self.last_check, check);
        self.check_ids.insert(self.last_check);
        (object.stage, self.has_new_orders) = (Stage::RollingOut(self.last_check), true);
        if let Some(request) = object.istio_request() {
            object.share = Some(Share::Unknown(UnknownReason::Unprocessed));
            self.istio_requests.insert(id, request);
        }
    }

    fn finish(&mut self, id: ObjectId, object: &mut Tracked, total: u64, ledger: &mut Ledger) {
        self.withdraw(object.stage.check().into_iter().chain(object.superseded.take()));
        (object.stage, object.reach, object.was_done) = (Stage::Done, object.plan.reach.clone(), true);
        (object.was_rejected, object.unlisted_since) = (false, None);
        ledger.freeze(id, total);
    }

    /// Stops every rollout of the object, under both control planes.
    pub(super) fn abandon(&mut self, id: ObjectId, object: &mut Tracked) {
        self.withdraw(object.stage.check().into_iter().chain(object.superseded.take()));
        if object.reach.istio.is_some() {
            self.istio_requests.insert(id, Request::Forget(object.name.clone()));
        }
    }

    pub(super) fn withdraw(&mut self, checks: impl IntoIterator<Item = u32>) {
        for id in checks {
            self.checks.remove(&id);
            self.has_new_orders |= self.check_ids.remove(id);
        }
    }

    /// Tells the ledger whether a check has a count, and ends it if every proxy has confirmed it.
    pub(super) fn conclude(&mut self, check_id: u32, ledger: &mut Ledger, now: Instant) {
        let Some(check) = self.checks.get(&check_id) else { return };
        let (why_unknown, is_unheard) = (self.why_unknown(check_id, check, now), self.is_unheard(check));
        let (id, tally) = (check.object, &check.tally);
        let is_confirmed = why_unknown.is_none() && tally.behind.is_empty();
        let Some(object) = self.objects.get_mut(&id) else { return };
        object.unlisted_since.take_if(|_| why_unknown.is_none() && !check.needs_absence());
        if object.superseded == Some(check_id) {
            // Under two control planes, each would have to have reached the same generation.
            let is_reached = is_confirmed && !tally.acked.is_empty() && object.reach.istio.is_none();
            if is_reached {
                ledger.mark_reached(id, check.generation);
            }
            if is_confirmed || !tally.refusing.is_empty() {
                object.superseded = None;
                self.withdraw([check_id]);
            }
            return;
        }

        let of_istio = if let Some(Share::Unknown(why)) = &object.share { Some(why.clone()) } else { None };
        let why =
            [why_unknown, of_istio].into_iter().flatten().max_by_key(|it| *it != UnknownReason::Unprocessed);
        let why = why.map(|why| match why {
            UnknownReason::Unprocessed | UnknownReason::Awaiting(_) if object.was_done => {
                UnknownReason::Incomplete("It is being checked again, since its parents have changed.".into())
            }
            why => why,
        });
        ledger.set_unknown(id, why);
        let notes = object.notes.iter().copied().filter(|note| *note == BEST_EFFORT);
        let notes = notes
            .chain((!tally.assumed.is_empty()).then_some(UNREAD_STATS))
            .chain(is_unheard.then_some(UNHEARD));
        let notes: Vec<_> = notes.collect();
        if std::mem::replace(&mut object.notes, notes) != object.notes {
            self.changed.insert(id);
        }
        let total = match object.share {
            None => tally.acked.len(),
            Some(Share::Done(of_istio)) => tally.acked.len() + of_istio,
            Some(_) => return,
        };
        if is_confirmed
            && total > 0
            && !object.is_deleted
            && let Some(mut object) = self.objects.remove(&id)
        {
            self.finish(id, &mut object, total, ledger);
            self.objects.insert(id, object);
        }
    }
}
