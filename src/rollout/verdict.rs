//! What a rollout means, in the words that go on the object.

pub mod conditions;
#[cfg(test)]
mod tests;

use std::fmt::{self, Write as _};

use crate::{
    finding::Finding,
    ledger::{Doubt, Phase, Progress, Rejection, Rollout, Settling},
    text,
};

/// The longest message, in bytes.
const MESSAGE_LIMIT: usize = 1024;
/// The longest proxy id in a message, so that three leave room for the rest.
const NAME_LIMIT: usize = 200;
/// How many proxies a status names.
pub const NAMED_PROXIES: usize = 3;

/// The reason of the `Reconciled` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    UpToDate,
    Propagating,
    Rejected,
    Blocked,
    Invalid,
    NoProxies,
    Settling,
    SourceUnavailable,
    Unconfirmed,
}

impl Reason {
    pub const ALL: [Self; 9] = [
        Self::UpToDate,
        Self::Propagating,
        Self::Rejected,
        Self::Blocked,
        Self::Invalid,
        Self::NoProxies,
        Self::Settling,
        Self::SourceUnavailable,
        Self::Unconfirmed,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::UpToDate => "UpToDate",
            Self::Propagating => "Propagating",
            Self::Rejected => "Rejected",
            Self::Blocked => "Blocked",
            Self::Invalid => "Invalid",
            Self::NoProxies => "NoProxies",
            Self::Settling => "Settling",
            Self::SourceUnavailable => "SourceUnavailable",
            Self::Unconfirmed => "Unconfirmed",
        }
    }

    pub fn parse(reason: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.as_str() == reason)
    }

    /// The condition's `status`.
    pub fn status(self) -> &'static str {
        match self {
            Self::UpToDate => "True",
            Self::Propagating | Self::Rejected | Self::Blocked | Self::Invalid => "False",
            Self::NoProxies | Self::Settling | Self::SourceUnavailable | Self::Unconfirmed => "Unknown",
        }
    }

    /// Whether somebody who waits for the rollout can stop.
    pub fn is_final(self) -> bool {
        matches!(self, Self::UpToDate | Self::Rejected | Self::Invalid)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.acked, self.total)
    }
}

/// The `Reconciled` condition of one generation, and the figures behind it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub generation: i64,
    pub reason: Reason,
    pub message: String,
    /// `None` while the total is not whole.
    pub progress: Option<Progress>,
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
        let Rollout { generation, progress, .. } = *rollout;
        if let Some((reason, message, yields_to)) = why_uncounted(rollout) {
            return Self {
                generation,
                reason,
                message: text::line(&message, MESSAGE_LIMIT),
                progress: None,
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
            .map(|r| Rejection { proxy: name(&r.proxy), error: text::line(&r.error, MESSAGE_LIMIT) })
            .collect();

        let mut message = format!("{progress} proxies up to date.");
        let reason = if let Phase::Invalid { serving } = rollout.phase {
            let instead =
                serving.map_or("no earlier one is".to_owned(), |good| format!("generation {good} is"));
            _ = write!(message, " Generation {generation} is invalid and is not served; {instead}.");
            Reason::Invalid
        } else if let Some(Rejection { proxy, error }) = rejections.first() {
            let who = text::names(std::slice::from_ref(proxy), progress.rejected);
            _ = write!(message, " Rejected by {who}: {error}");
            Reason::Rejected
        } else if let Some(cause) = &rollout.blocked {
            _ = write!(message, " {cause}");
            Reason::Blocked
        } else if progress.total == 0 {
            Reason::NoProxies
        } else if progress.acked == progress.total {
            Reason::UpToDate
        } else {
            if rollout.overdue {
                _ = write!(
                    message,
                    " Waiting for {}.",
                    text::names(&waiting_for, progress.total - progress.acked)
                );
            }
            Reason::Propagating
        };
        let is_provisional = rollout.settling.is_some()
            || rollout.doubt.is_some()
            || (rollout.joining && reason == Reason::UpToDate);
        Self {
            generation,
            reason,
            message: text::line(&message, MESSAGE_LIMIT),
            progress: Some(progress),
            waiting_for,
            rejections,
            yields_to: is_provisional.then_some(reason).into_iter().collect(),
            applies: true,
        }
    }
}

/// If the total is not whole: the reason, its message, and the stored reasons that stand meanwhile.
fn why_uncounted(rollout: &Rollout) -> Option<(Reason, String, Vec<Reason>)> {
    let all_but = |left_out: &[Reason]| -> Vec<Reason> {
        Reason::ALL.into_iter().filter(|reason| !left_out.contains(reason)).collect()
    };
    let settling = |message| Some((Reason::Settling, message, all_but(&[Reason::Invalid])));
    // A refusal that one part of the source knows of is not hidden behind True by another's absence.
    let standing = |mut reasons: Vec<Reason>| {
        reasons.retain(|reason| *reason != Reason::UpToDate || rollout.progress.rejected == 0);
        reasons
    };
    match (&rollout.doubt, rollout.settling) {
        (Some(Doubt::Unprocessed), _) => settling(describe(Settling::Unprocessed)),
        (Some(Doubt::Incomplete(why)), _) => Some((Reason::Settling, why.to_string(), Vec::new())),
        (Some(Doubt::SourceUnavailable(why)), _) => {
            Some((Reason::SourceUnavailable, why.to_string(), Vec::new()))
        }
        (Some(Doubt::Unconfirmed(why)), _) => Some((Reason::Unconfirmed, why.to_string(), Vec::new())),
        _ if matches!(rollout.phase, Phase::Invalid { .. }) => None,
        (Some(Doubt::Silent(why)), _) => {
            let settled = vec![Reason::UpToDate, Reason::Rejected, Reason::Blocked, Reason::NoProxies];
            Some((Reason::SourceUnavailable, why.to_string(), standing(settled)))
        }
        (Some(Doubt::Awaiting(why)), _) => {
            // Once it has taken long, the message has to name who is awaited now.
            let renewed: &[_] =
                if rollout.overdue { &[Reason::Invalid, Reason::Settling] } else { &[Reason::Invalid] };
            Some((Reason::Settling, why.to_string(), standing(all_but(renewed))))
        }
        (None, why) => settling(describe(why?)),
    }
}

fn describe(settling: Settling) -> String {
    match settling {
        Settling::Unprocessed => "Waiting for the control plane to process this generation.".to_owned(),
        Settling::Reconnecting { expected } => {
            format!("Waiting for proxies to reconnect: there were {expected} before the restart.")
        }
        Settling::Turnover => "Waiting for newly connected proxies to answer.".to_owned(),
    }
}

/// The `PassedValidation` condition, from best to worst.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Validation {
    #[default]
    Valid,
    Warnings(String),
    Invalid(String),
}

impl Validation {
    pub fn new(errors: &[String], warnings: &[String]) -> Self {
        let join = |findings: &[String]| text::line(&findings.join("; "), MESSAGE_LIMIT);
        match (errors, warnings) {
            ([], []) => Self::Valid,
            ([], _) => Self::Warnings(join(warnings)),
            _ => Self::Invalid(join(errors)),
        }
    }

    /// Renders findings as errors and warnings.
    pub fn split(findings: &[Finding]) -> (Vec<String>, Vec<String>) {
        let render =
            |errors| findings.iter().filter(|f| f.is_error() == errors).map(Finding::to_string).collect();
        (render(true), render(false))
    }
}
