//! The types that sources pass to the ledger, and that it returns.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use crate::model::status::{Progress, Rejection};

/// One stream's state on one object, from best to worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AckState {
    Acked,
    /// It has all of the present generation in effect, and a draining listener may still use something of an
    /// earlier one. That is as good as `Acked`, except that the proxy still holds an object that is deleted.
    Draining,
    /// It lacks the present generation, and has this earlier one or something later.
    Earlier(Reverse<i64>),
    Pending,
    /// Something other than time holds it up. The text says what.
    Blocked(Arc<str>),
    Rejected(Arc<str>),
}

impl AckState {
    /// Whether the present generation is in effect.
    pub fn is_acked(&self) -> bool {
        matches!(self, Self::Acked | Self::Draining)
    }
}

/// What became of an object's present generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Served,
    /// Not served; `serving` is the generation that is.
    Invalid {
        serving: Option<i64>,
    },
    Deleted,
}

/// Why some proxies may still be missing from an object's total.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settling {
    /// The source has yet to say which streams this generation concerns.
    Unprocessed,
    /// Fewer proxies are connected than before the start.
    Reconnecting { expected: u64 },
    /// Every proxy that counted has left, and their replacements have yet to answer.
    Turnover,
}

/// Why a source cannot vouch for its reports for now. The object gets this reason instead of a count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnknownReason {
    /// The source has yet to process something, which takes a moment.
    Unprocessed,
    /// Some part of the source has yet to catch up; the text says which. A stored verdict stands.
    Awaiting(Arc<str>),
    /// Some part of the source is silent; the text says which. A stored verdict that waited for nothing stands.
    Silent(Arc<str>),
    /// Another server may have proxies; the text says which. A stored verdict that waited for nothing stands.
    Shared(Arc<str>),
    /// It has waited too long for something; the text says what.
    Incomplete(Arc<str>),
    SourceUnavailable(Arc<str>),
    /// A refusal may have gone unseen.
    Unconfirmed(Arc<str>),
    /// The control plane has not accepted the generation; the text is its own. It goes with [`Phase::Invalid`].
    NotAccepted(Arc<str>),
    /// Some of its proxies belong to a control plane that no source follows, so no rollout is under way.
    NotFollowed(Arc<str>),
}

/// An [`UnknownReason`] that applies to the whole server, rather than to one source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub unknown_reason: UnknownReason,
    /// A generation that has converged goes on being counted.
    pub spares_converged: bool,
}

/// An object's rollout at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rollout {
    pub generation: i64,
    pub phase: Phase,
    pub progress: Progress,
    /// How many proxies that count are [`AckState::Draining`].
    pub draining: u64,
    /// An earlier generation such that every proxy has had it or a later one.
    pub reached: Option<i64>,
    pub settling: Option<Settling>,
    pub unknown_reason: Option<UnknownReason>,
    /// Whether it has taken longer than `--patience` allows.
    pub overdue: bool,
    /// Whether some newcomers are left out of the count for now.
    pub joining: bool,
    /// The source has declared the rollout complete. That holds even if the object reaches no proxy.
    pub is_frozen: bool,
    /// Proxies that are behind without having refused, by name.
    pub waiting_for: Vec<String>,
    /// Those of them that have no open stream.
    pub disconnected: Vec<String>,
    pub rejections: Vec<Rejection>,
    pub blocked: Option<Arc<str>>,
}

/// Something that happened once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RolloutEvent {
    /// A proxy's first ACK during a rollout.
    Acked {
        after: Duration,
    },
    /// The generation reached every proxy that counts.
    Converged {
        after: Duration,
    },
    Rejected(Rejection),
    /// The object is deleted and no proxy holds any of it. The ledger has forgotten it.
    Gone,
    /// The ledger has forgotten the object, although proxies may still hold it.
    Dropped,
}
