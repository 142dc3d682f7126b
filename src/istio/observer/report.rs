//! Turns rounds passed, refusals and faults into what the ledger takes.

use std::{sync::Arc, time::Instant};

use super::{Object, Observer, Stage, roster::Proxy};
use crate::{
    ledger::{Doubt, Ledger, Standing},
    text,
};

const UNCONFIRMED: &str = "A proxy refused something while this was rolling out, and istiod no longer shows what. \
    Check istiod's log for \"ACK ERROR\", then edit the object or set the annotation rollcall.dev/recheck to a new value.";
const NAME_LIMIT: usize = 200;

impl Object {
    fn standing(&self, name: &str, proxy: &Proxy, round: u64, is_suspect: bool) -> Option<Standing> {
        let Some(refusal) = proxy.latest_refusal() else {
            let done = (!self.version.is_deletion()).then_some(Standing::Acked);
            return if proxy.passed >= round { done } else { Some(Standing::Pending) };
        };
        // Envoy's text never names the Istio object, so timing is all there is to go by.
        Some(if is_suspect && refusal.since >= self.blamed_from {
            Standing::Rejected(
                format!("{} (rejected while this was rolling out)", text::line(&refusal.error, 700)).into(),
            )
        } else {
            let name = text::line(name, NAME_LIMIT);
            Standing::Blocked(format!("{name} was already refusing config: {}", refusal.error).into())
        })
    }
}

impl Observer {
    pub(super) fn report(&mut self, ledger: &mut Ledger, now: Instant) {
        let changed = self.roster.sync(ledger, self.all_replicas_answer(), now);
        self.roster.is_starting &= !self.all_replicas_answer();
        if self.objects.is_empty() {
            return;
        }
        let proxies = &self.roster.proxies;
        let refusals: Vec<_> = proxies.values().filter_map(Proxy::latest_refusal).collect();
        let passed_by_all = proxies.values().map(|proxy| proxy.passed).min().unwrap_or(u64::MAX);
        let counted = self.replicas.values().map(|replica| replica.fences.counted).min().unwrap_or(0);
        let has_unlisted_refusal = self.replicas.values().any(|replica| replica.owes_listing);
        let (unavailable, unsettled) = (self.unavailable(), self.unsettled(now));
        let Self { replicas, settings, rounds, .. } = self;

        self.objects.retain(|&id, object| {
            let round = match object.stage {
                Stage::InRound(round)
                    if round <= counted && unavailable.is_none() && self.roster.expected().is_none() =>
                {
                    round
                }
                _ => {
                    let is_overdue = now >= object.arrived + settings.patience;
                    let unlisted = replicas
                        .iter()
                        .find(|(_, replica)| is_overdue && object.had_since(replica).is_none());
                    let doubt = unavailable.clone().or_else(|| unlisted.map(|(name, _)| not_listed(name)));
                    ledger.doubt(id, Some(doubt.unwrap_or_else(|| unsettled.clone())));
                    object.reported = None;
                    return true;
                }
            };
            let is_suspect = replicas.values().any(|replica| replica.store.suspects(&object.version));
            let is_whole_report = object.reported.replace((round, is_suspect)) != Some((round, is_suspect));
            let mut report = |(name, proxy): (&Arc<str>, &Proxy)| {
                if let Some(stream) = proxy.stream() {
                    ledger.report(
                        stream,
                        id,
                        object.generation,
                        object.standing(name, proxy, round, is_suspect),
                    );
                }
            };
            if is_whole_report {
                proxies.iter().for_each(&mut report);
            } else {
                changed.iter().filter_map(|name| proxies.get_key_value(name)).for_each(&mut report);
            }
            object.rejected =
                is_suspect && refusals.iter().any(|refusal| refusal.since >= object.blamed_from);

            let is_erased = is_suspect && refusals.is_empty();
            let has_passed = refusals.is_empty() && passed_by_all >= round;
            let doubt = if is_erased && settings.resend && object.resends_left > 0 {
                for replica in replicas.values_mut() {
                    replica.store.acquit(&object.version.uid);
                }
                (object.stage, object.resends_left) = (Stage::Resend, object.resends_left - 1);
                Some(Doubt::Unprocessed)
            } else if is_erased {
                Some(Doubt::Unconfirmed(UNCONFIRMED.into()))
            } else if let Some((cause, _)) =
                rounds.fault.as_ref().filter(|_| !has_passed && round == rounds.latest)
            {
                Some(unwritable(cause))
            } else {
                (has_passed && has_unlisted_refusal).then_some(Doubt::Unprocessed)
            };
            let is_done =
                has_passed && doubt.is_none() && (object.version.is_deletion() || !proxies.is_empty());
            ledger.doubt(id, doubt);
            if is_done && !object.version.is_deletion() {
                ledger.freeze(id, proxies.len() as u64);
            }
            !is_done
        });
    }

    fn unavailable(&self) -> Option<Doubt> {
        let replica = self
            .replicas
            .iter()
            .find_map(|(name, replica)| Some(format!("istiod {name}: {}", replica.fault.as_ref()?)));
        let cause = self.discovery_fault.as_ref().map(|cause| format!("istiod: {cause}")).or(replica)?;
        Some(Doubt::SourceUnavailable(format!("Cannot read {cause}").into()))
    }

    /// Why an object that every replica has is not being counted yet.
    fn unsettled(&self, now: Instant) -> Doubt {
        if let Some((cause, _)) = &self.rounds.fault {
            unwritable(cause)
        } else if self.is_beacon_unheard(now) {
            Doubt::Incomplete(
                "istiod does not push the beacon. Is --istio-namespace the mesh's root namespace?".into(),
            )
        } else {
            Doubt::Unprocessed
        }
    }
}

fn unwritable(cause: &str) -> Doubt {
    Doubt::SourceUnavailable(format!("Cannot write the beacon: {cause}").into())
}

fn not_listed(replica: &str) -> Doubt {
    let message = format!(
        "istiod {replica} does not have this generation. Do its discovery selectors include this namespace?"
    );
    Doubt::Incomplete(message.into())
}
