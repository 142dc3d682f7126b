//! One version of an object on its way to Envoy Gateway's proxies.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use roaring::RoaringBitmap;

use super::{
    GatewayApi, blame,
    topology::{Controller, Fleet},
};
use crate::{
    model::{
        gateway_kinds::GATEWAY,
        object::Kind,
        proto::relay::{self as proto, Version},
    },
    rollout::ledger::{AckState, Ledger, ObjectId, UnknownReason},
};

/// After a start, relays that are running connect within this time.
pub(super) const RELAYS_CONNECT: Duration = Duration::from_secs(3);

pub(super) struct Check {
    pub(super) object: ObjectId,
    pub(super) kind: &'static Kind,
    pub(super) uid: String,
    pub(super) generation: i64,
    pub(super) is_deletion: bool,
    /// With those of earlier versions that some proxy may still have.
    pub(super) fleets: BTreeMap<Fleet, Controller>,
    /// The controllers that this version is under.
    pub(super) controllers: BTreeSet<Controller>,
    pub(super) gateways: BTreeSet<(Controller, String, i64)>,
    pub(super) started: Instant,
    /// A controller that never listed the object may only be late, so until then its absence proves nothing.
    pub(super) absence_counts_from: Option<Instant>,
    pub(super) tally: Tally,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) is_started: bool,
    pub(super) acked: RoaringBitmap,
    pub(super) behind: RoaringBitmap,
    /// Those behind that have passed the check and are refusing something.
    pub(super) refusing: RoaringBitmap,
    /// Those behind whose stream the relay cannot follow.
    unreadable: RoaringBitmap,
    /// Those acked whose warming listeners could not be read.
    pub(super) assumed: RoaringBitmap,
}

impl Check {
    /// The check as it goes to the relays of a controller, unless it has no fleet under that.
    pub(super) fn describe(&self, id: u32, controller: &Controller) -> Option<proto::Check> {
        let fleets =
            self.fleets.iter().filter(|(_, own)| *own == controller).map(|(fleet, _)| fleet.to_string());
        let own = Version {
            kind: self.kind.name.to_lowercase(),
            uid: self.uid.clone(),
            generation: if self.is_deletion { 0 } else { self.generation },
            may_be_absent: !self.controllers.contains(controller),
        };
        let gateways = self.gateways.iter().filter(|(own, uid, _)| own == controller && *uid != self.uid);
        let gateways = gateways.map(|(_, uid, generation)| Version {
            kind: GATEWAY.name.to_lowercase(),
            uid: uid.clone(),
            generation: *generation,
            may_be_absent: false,
        });
        let check = proto::Check { id, versions: gateways.chain([own]).collect(), fleets: fleets.collect() };
        (!check.fleets.is_empty()).then_some(check)
    }

    pub(super) fn needs_absence(&self) -> bool {
        self.fleets.values().any(|controller| !self.controllers.contains(controller))
    }
}

impl GatewayApi {
    /// Updates each check's tally for the proxies that have changed, and reports those of present versions.
    pub(super) fn count(&mut self, changed: &RoaringBitmap, ledger: &mut Ledger, now: Instant) {
        for (&id, check) in &mut self.checks {
            let tally = &mut check.tally;
            let is_new = !std::mem::replace(&mut tally.is_started, true);
            if changed.is_empty() && !is_new {
                continue;
            }
            for proxies in [
                &mut tally.acked,
                &mut tally.behind,
                &mut tally.refusing,
                &mut tally.unreadable,
                &mut tally.assumed,
            ] {
                *proxies -= changed;
            }
            let is_present = self.objects.get(&check.object).is_some_and(|it| it.stage.check() == Some(id));
            let of_fleets = check.fleets.keys().filter_map(|fleet| self.proxies.by_fleet.get(fleet));
            for number in of_fleets.flat_map(|all| if is_new { all.clone() } else { all & changed }) {
                let Some(proxy) = self.proxies.all.get(&number) else { continue };
                let Some((stream, _)) = proxy.counted else { continue };
                let state = if proxy.confirmed.contains(id) {
                    tally.assumed.extend(proxy.assumed.contains(id).then_some(number));
                    AckState::Acked
                } else if proxy.is_unconnected(now) {
                    AckState::Blocked(format!("{} is not connected to a relay.", proxy.name).into())
                } else if proxy.refusals().next().is_some() && proxy.passed().contains(id) {
                    tally.refusing.insert(number);
                    blame::ack_state(&self.blames, check.object, proxy)
                } else {
                    tally
                        .unreadable
                        .extend(proxy.streams.values().any(|it| it.fault.is_some()).then_some(number));
                    AckState::Pending
                };
                if state.is_acked() { &mut tally.acked } else { &mut tally.behind }.insert(number);
                if is_present {
                    let state = Some(state).filter(|state| !(check.is_deletion && state.is_acked()));
                    ledger.report(stream, check.object, check.generation, state);
                }
            }
        }
    }

    /// Why the check's tally cannot be relied on yet.
    pub(super) fn why_unknown(&self, id: u32, check: &Check, now: Instant) -> Option<UnknownReason> {
        let unavailable = |why: String| Some(UnknownReason::SourceUnavailable(why.into()));
        let controllers: BTreeSet<_> = check.fleets.values().collect();
        if !controllers.is_empty() && self.started.is_none_or(|at| now < at + RELAYS_CONNECT) {
            return Some(UnknownReason::Awaiting(
                "Waiting for the relays of Envoy Gateway to connect.".into(),
            ));
        }
        for controller in controllers {
            let relays = self.relays.values().filter(|relay| relay.controller.as_ref() == Some(controller));
            let running = relays.clone().filter(|relay| !relay.is_down);
            let has_running = running.clone().next().is_some();
            let mut heard = relays.filter(|relay| !(relay.is_down && has_running));
            if let Some((name, fault)) = heard.find_map(|relay| Some((&relay.name, relay.fault.as_ref()?))) {
                return unavailable(format!("Cannot read Envoy Gateway at {name}: {fault}"));
            }
            if !has_running {
                return unavailable(format!("No relay of {controller} is connected."));
            }
            if let Some(late) = running.clone().find(|relay| !relay.seen.contains(id)) {
                let why = format!("Envoy Gateway at {} does not have this version yet.", late.name);
                let is_overdue = now >= check.started + self.settings.patience;
                return Some(if is_overdue {
                    UnknownReason::Incomplete(why.into())
                } else {
                    UnknownReason::Unprocessed
                });
            }
            let mut troubles =
                running.flat_map(|relay| check.fleets.keys().filter_map(|it| relay.troubles.get(it)));
            if let Some(fault) = troubles.find_map(Option::as_ref).filter(|_| !check.tally.behind.is_empty())
            {
                return unavailable(format!("Cannot write the beacon: {fault}"));
            }
        }
        let has_behind =
            |fleet| self.proxies.by_fleet.get(fleet).is_some_and(|it| !it.is_disjoint(&check.tally.behind));
        let has_no_beacon = |fleet| self.fleets.get(fleet).is_some_and(|(_, beacon)| beacon.is_none());
        if let Some(fleet) = check.fleets.keys().find(|fleet| has_no_beacon(*fleet) && has_behind(*fleet)) {
            return unavailable(format!(
                "The Gateway {fleet} has no working listener that admits an HTTPRoute, which the beacon needs."
            ));
        }
        if let Some(proxy) = check.tally.unreadable.min().and_then(|id| self.proxies.all.get(&id)) {
            let fault = proxy.streams.values().find_map(|stream| stream.fault.as_deref()).unwrap_or_default();
            return unavailable(format!("The relay cannot follow the stream of {}: {fault}", proxy.name));
        }
        let why = "Waiting in case Envoy Gateway has yet to see an earlier version.";
        check.absence_counts_from.filter(|at| now < *at).map(|_| UnknownReason::Incomplete(why.into()))
    }

    /// Whether Envoy Gateway does not send the beacon of one of the check's fleets.
    pub(super) fn is_unheard(&self, check: &Check) -> bool {
        let is_unheard = |fleet| self.relays.values().any(|relay| relay.troubles.get(fleet) == Some(&None));
        !check.tally.behind.is_empty() && check.fleets.keys().any(is_unheard)
    }
}
