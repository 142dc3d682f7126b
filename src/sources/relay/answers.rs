//! Whether a proxy has answered all of the snapshot that a beacon came from.
//!
//! The beacon's own ACK does not show that. Envoy Gateway holds back a type's next response until the last one is
//! answered, and a response can make the proxy ask for more. But it replies to a *probe* only after all that it owes
//! for earlier requests. So the relay waits for the answers that are due, probes, and repeats that until a probe finds
//! nothing new.

use std::collections::{BTreeMap, BTreeSet};

use ahash::{HashMap, HashSet};

use super::{
    messages::{MAX_NAMES, NameHash, Request, Response, Type},
    scan::Unreadable,
};

/// Under steady changes no probe finds nothing. The first finds what was held back, the second what that led to, and
/// two are spare.
const MAX_PROBES: u32 = 4;
const MAX_UNANSWERED: usize = 1000;

struct Unanswered {
    ty: Type,
    names: Vec<NameHash>,
    /// It has to be answered before the next probe.
    is_due: bool,
    /// It has something that a listener waits for.
    was_lacked: bool,
}

/// The resources of one type that were in a NACK, and have not been accepted or dropped since.
pub(super) struct Refusal {
    pub(super) error: String,
    names: HashSet<NameHash>,
    /// Some were accepted since. Envoy Gateway never sends the others again, though they may be sound.
    pub(super) has_leftovers: bool,
}

/// The wait for the answers to one beacon.
struct Wait {
    beacon: u64,
    probes: u32,
    /// Nothing was unanswered at the last probe, and nothing has been sent or asked for since.
    is_quiet: bool,
}

/// How a request changed what the proxy refuses.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Refusals {
    Unchanged,
    Grown,
    Shrunk,
}

#[derive(Default)]
pub(super) struct Answers {
    /// By nonce.
    unanswered: HashMap<u64, Unanswered>,
    /// What listeners wait for, and Envoy Gateway has not sent.
    lacked: HashSet<(Type, NameHash)>,
    asked_types: BTreeSet<Type>,
    pub(super) refusals: BTreeMap<Type, Refusal>,
    /// The highest beacon that has been sent.
    pub(super) sent: u64,
    /// The highest beacon whose snapshot has been answered.
    pub(super) answered: u64,
    wait: Option<Wait>,
    is_probing: bool,
}

impl Answers {
    pub(super) fn take_request(&mut self, request: Request) -> Result<Refusals, Unreadable> {
        let Request { ty, subscribed, unsubscribed, held, nonce, error, .. } = request;
        let is_new_type = self.asked_types.insert(ty);
        if let Some(wait) = &mut self.wait {
            wait.is_quiet &= !is_new_type && subscribed.is_empty();
            wait.probes = if is_new_type { 0 } else { wait.probes };
        }
        // Envoy ACKs a listener without these. It holds back the ACK of a cluster that lacks its endpoints.
        if matches!(ty, Type::Routes | Type::Secrets | Type::Extensions) {
            let held: HashSet<_> = held.into_iter().collect();
            self.lacked
                .extend(subscribed.iter().filter(|name| !held.contains(*name)).map(|name| (ty, *name)));
        }
        for name in &unsubscribed {
            self.lacked.remove(&(ty, *name));
        }
        let dropped = self.forget_refused(ty, &unsubscribed);
        let answered = match (nonce.and_then(|nonce| self.unanswered.remove(&nonce)), error) {
            (None, _) => Refusals::Unchanged,
            (Some(sent), None) => self.forget_refused(sent.ty, &sent.names),
            (Some(sent), Some(error)) => {
                let earlier = self.refusals.remove(&sent.ty).map(|refusal| refusal.names);
                let names =
                    earlier.into_iter().flatten().chain(sent.names.iter().copied()).collect::<HashSet<_>>();
                // What this response lacked may be sound by now, if its own names were at fault all along.
                let has_leftovers = names.len() > sent.names.len();
                self.refusals.insert(sent.ty, Refusal { error, names, has_leftovers });
                Refusals::Grown
            }
        };
        self.check_size().map(|()| dropped.max(answered))
    }

    fn forget_refused(&mut self, ty: Type, names: &[NameHash]) -> Refusals {
        let Some(refusal) = self.refusals.get_mut(&ty) else { return Refusals::Unchanged };
        let forgotten = names.iter().filter(|name| refusal.names.remove(*name)).count();
        if forgotten == 0 && !refusal.names.is_empty() {
            return Refusals::Unchanged;
        }
        refusal.has_leftovers = true;
        self.refusals.retain(|_, refusal| !refusal.names.is_empty());
        // What was accepted at last may make the proxy ask for more.
        (self.answered, self.wait) = (0, None);
        Refusals::Shrunk
    }

    /// `beacon` is the number of the fleet's beacon in it, or 0.
    pub(super) fn take_response(&mut self, response: Response, beacon: u64) -> Result<(), Unreadable> {
        let Response { ty, nonce, names, .. } = response;
        if ty == Type::Probe {
            self.is_probing = false;
            self.make_all_due();
            return Ok(());
        }
        let was_lacked = !self.lacked.is_empty()
            && names.iter().filter(|name| self.lacked.remove(&(ty, **name))).count() > 0;
        self.unanswered.insert(nonce, Unanswered { ty, names, is_due: false, was_lacked });
        self.wait.iter_mut().for_each(|wait| wait.is_quiet = false);
        self.sent = self.sent.max(beacon);
        self.check_size()
    }

    /// Returns whether to send a probe now.
    pub(super) fn advance(&mut self) -> bool {
        while !self.is_probing {
            if self.wait.is_none() && self.sent > self.answered {
                self.wait = Some(Wait { beacon: self.sent, probes: 0, is_quiet: false });
                self.make_all_due();
            }
            let has_all = self.has_all_it_asked_for();
            let Some(wait) = &mut self.wait else { break };
            if self.unanswered.values().any(|response| response.is_due) || (wait.is_quiet && !has_all) {
                break;
            }
            if has_all && (wait.is_quiet || wait.probes >= MAX_PROBES) {
                (self.answered, self.wait) = (wait.beacon, None);
            } else {
                (wait.probes, wait.is_quiet) = (wait.probes.saturating_add(1), self.unanswered.is_empty());
                self.is_probing = true;
                return true;
            }
        }
        false
    }

    /// Whether the proxy owes no answer, so that nothing can be held back from it.
    pub(super) fn is_idle(&self) -> bool {
        self.unanswered.is_empty()
    }

    /// It need not have ACKed clusters and listeners: on a new stream, Envoy Gateway sends only what differs.
    fn has_all_it_asked_for(&self) -> bool {
        [Type::Clusters, Type::Listeners].iter().all(|ty| self.asked_types.contains(ty))
            && self.lacked.is_empty()
            && !self.unanswered.values().any(|response| response.was_lacked)
    }

    fn make_all_due(&mut self) {
        self.unanswered.values_mut().for_each(|response| response.is_due = true);
    }

    fn check_size(&self) -> Result<(), Unreadable> {
        let unanswered = self.unanswered.values().map(|response| response.names.len());
        let refused = self.refusals.values().map(|refusal| refusal.names.len());
        if self.unanswered.len() > MAX_UNANSWERED {
            Err(Unreadable::TooMany(MAX_UNANSWERED))
        } else if self.lacked.len() + unanswered.chain(refused).sum::<usize>() > MAX_NAMES {
            Err(Unreadable::TooMany(MAX_NAMES))
        } else {
            Ok(())
        }
    }
}
