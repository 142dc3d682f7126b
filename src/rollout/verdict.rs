//! What a rollout means, in the words that go on the object.

mod claim;
#[cfg(test)]
mod tests;

use std::fmt::Write as _;

pub use self::claim::Claim;
use crate::{
    model::{
        status::{Progress, Reason, Rejection, message, message::LIMIT as MESSAGE_LIMIT},
        text,
    },
    rollout::ledger::{Phase, Rollout, Settling, UnknownReason},
};

/// The longest proxy id in a message, so that three leave room for the rest.
const NAME_LIMIT: usize = 200;
/// How many proxies a status names.
pub const NAMED_PROXIES: usize = 3;

/// The `Reconciled` condition of one generation, and the figures behind it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub generation: i64,
    pub reason: Reason,
    pub message: String,
    /// `None` while some proxies may be missing from the total.
    pub progress: Option<Progress>,
    /// Some proxy is known to drain, even if `progress` is unknown.
    pub draining: bool,
    pub waiting_for: Vec<String>,
    pub rejections: Vec<Rejection>,
    /// The count is about to change by itself, so a stored verdict on this generation with one of
    /// these reasons stands.
    pub yields_to: Vec<Reason>,
    /// False for an object that goes to no proxy by its nature, and so gets no `Reconciled`.
    pub applies: bool,
}

impl Verdict {
    pub fn of(rollout: &Rollout) -> Self {
        Self::new(rollout, true)
    }

    /// Without `has_waiting_for`, the status has no such field, so the message always names who is behind.
    pub fn new(rollout: &Rollout, has_waiting_for: bool) -> Self {
        let Rollout { generation, progress, .. } = *rollout;
        let draining = rollout.draining > 0;
        let finish = |reason: Reason, text: &str| {
            if reason.is_under_way() {
                message::unfinished(text, rollout.reached)
            } else {
                text::both_ends(text, MESSAGE_LIMIT)
            }
        };
        if let Some((reason, message, yields_to)) = why_uncounted(rollout) {
            return Self {
                generation,
                reason,
                message: finish(reason, &message),
                progress: None,
                draining,
                waiting_for: Vec::new(),
                rejections: Vec::new(),
                yields_to,
                applies: true,
            };
        }
        let name = |proxy: &str| text::line(proxy, NAME_LIMIT);
        let waiting_for: Vec<_> =
            rollout.waiting_for.iter().take(NAMED_PROXIES).map(|proxy| name(proxy)).collect();
        let rejections: Vec<_> = (rollout.rejections.iter().take(NAMED_PROXIES))
            .map(|r| Rejection { proxy: name(&r.proxy), error: text::both_ends(&r.error, MESSAGE_LIMIT) })
            .collect();

        let awaited = || {
            let behind = progress.total.saturating_sub(progress.acked);
            format!("{}{}.", message::WAITING_FOR, text::names(&waiting_for, behind))
        };

        let mut message = message::count(progress);
        let reason = if let Phase::Invalid { serving } = rollout.phase {
            let outcome = match serving {
                Some(good) if good == generation => ", and is served as it was stored".to_owned(),
                Some(0) => " and is not served; the object that it replaced still is".to_owned(),
                Some(good) => format!(" and is not served; generation {good} is"),
                None => " and is not served; no earlier one is".to_owned(),
            };
            _ = write!(message, " Generation {generation} is invalid{outcome}.");
            Reason::Invalid
        } else if let Some(Rejection { proxy, error }) = rejections.first() {
            message = message::rejected(progress, proxy, error);
            Reason::Rejected
        } else if let Some(cause) = &rollout.blocked {
            _ = write!(message, " {cause}");
            if !has_waiting_for && !waiting_for.iter().all(|proxy| cause.contains(proxy)) {
                message.push_str(&awaited());
            }
            Reason::Blocked
        } else if progress.total == 0 && !rollout.is_frozen {
            Reason::NoProxies
        } else if progress.acked == progress.total {
            Reason::UpToDate
        } else {
            if rollout.overdue || !has_waiting_for {
                message.push_str(&awaited());
            }
            let away: Vec<_> = rollout.disconnected.iter().take(NAMED_PROXIES).map(|it| name(it)).collect();
            if !away.is_empty() {
                _ = write!(message, " Disconnected: {}.", away.join(", "));
            }
            Reason::Propagating
        };
        let is_deleting = rollout.phase == Phase::Deleted && reason == Reason::Propagating;
        if draining && (reason == Reason::UpToDate || is_deleting) {
            message.push_str(message::DRAINING);
        }
        let is_provisional = rollout.settling.is_some()
            || rollout.unknown_reason.is_some()
            || (rollout.joining && reason == Reason::UpToDate);
        Self {
            generation,
            reason,
            message: finish(reason, &message),
            progress: Some(progress),
            draining,
            waiting_for,
            rejections,
            yields_to: is_provisional.then_some(reason).into_iter().collect(),
            applies: true,
        }
    }
}

/// If there is no count: the reason, its message, and the stored reasons that stand meanwhile.
fn why_uncounted(rollout: &Rollout) -> Option<(Reason, String, Vec<Reason>)> {
    let all_but = |left_out: &[Reason]| -> Vec<Reason> {
        Reason::ALL.into_iter().filter(|reason| !left_out.contains(reason)).collect()
    };
    let settling = |message| Some((Reason::Settling, message, all_but(&[Reason::Invalid])));
    // A stored True does not stand if the part of the source that is present knows of a refusal.
    let unless_refused = |mut reasons: Vec<Reason>| {
        reasons.retain(|reason| *reason != Reason::UpToDate || rollout.progress.rejected == 0);
        reasons
    };
    let settled =
        || unless_refused(vec![Reason::UpToDate, Reason::Rejected, Reason::Blocked, Reason::NoProxies]);
    match (&rollout.unknown_reason, rollout.settling) {
        (Some(UnknownReason::Unprocessed), _) => settling(describe(Settling::Unprocessed)),
        (Some(UnknownReason::Incomplete(why)), _) => Some((Reason::Settling, why.to_string(), Vec::new())),
        (Some(UnknownReason::SourceUnavailable(why)), _) => {
            Some((Reason::SourceUnavailable, why.to_string(), Vec::new()))
        }
        (Some(UnknownReason::Unconfirmed(why) | UnknownReason::NotFollowed(why)), _) => {
            Some((Reason::Unconfirmed, why.to_string(), Vec::new()))
        }
        (Some(UnknownReason::NotAccepted(why)), _) => Some((Reason::Invalid, why.to_string(), Vec::new())),
        _ if matches!(rollout.phase, Phase::Invalid { .. }) => None,
        (Some(UnknownReason::Silent(why)), _) => {
            Some((Reason::SourceUnavailable, why.to_string(), settled()))
        }
        (Some(UnknownReason::Shared(why)), _) => Some((Reason::Settling, why.to_string(), settled())),
        (Some(UnknownReason::Awaiting(why)), _) => {
            // Once it has taken long, the message has to name who is awaited now.
            let renewed: &[_] =
                if rollout.overdue { &[Reason::Invalid, Reason::Settling] } else { &[Reason::Invalid] };
            Some((Reason::Settling, why.to_string(), unless_refused(all_but(renewed))))
        }
        (None, Some(why @ Settling::Reconnecting { expected })) => {
            // A stored `Settling` names an earlier cause. If the census was missing, a stored `NoProxies` was only a
            // guess.
            let guess = if expected == u64::MAX { Reason::NoProxies } else { Reason::Invalid };
            Some((Reason::Settling, describe(why), all_but(&[Reason::Invalid, Reason::Settling, guess])))
        }
        (None, why) => settling(describe(why?)),
    }
}

fn describe(settling: Settling) -> String {
    match settling {
        Settling::Unprocessed => "Waiting for the control plane to process this generation.".to_owned(),
        Settling::Reconnecting { expected: u64::MAX } => {
            "Waiting for proxies to reconnect: it is not known how many there were before the restart."
                .to_owned()
        }
        Settling::Reconnecting { expected } => {
            format!("Waiting for proxies to reconnect: there were {expected} before the restart.")
        }
        Settling::Turnover => "Waiting for newly connected proxies to answer.".to_owned(),
    }
}
