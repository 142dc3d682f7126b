//! The words in which sources speak to the ledger, and in which it answers.

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How many of the proxies that count for an object are up to date.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Progress {
    /// Proxies that have acknowledged all of this generation.
    pub acked: u64,
    /// Proxies that should hold some of the object, or have yet to drop some of it.
    pub total: u64,
    /// Proxies that refused this generation.
    pub rejected: u64,
}

/// A proxy's refusal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rejection {
    /// The proxy, as `namespace/node-id`.
    pub proxy: String,
    /// The proxy's own words.
    pub error: String,
}

/// Where one stream stands on one object, from best to worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Standing {
    Acked,
    Pending,
    /// Something other than time holds it up; the text says what.
    Blocked(Arc<str>),
    Rejected(Arc<str>),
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

/// Why an object's total may not be whole yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settling {
    /// The source has yet to say which streams this generation concerns.
    Unprocessed,
    /// Fewer proxies are connected than before the start.
    Reconnecting { expected: u64 },
    /// Every proxy that counted has left, and their successors have yet to answer.
    Turnover,
}

/// Why a source cannot stand behind its reports for now. No verdict but this is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// It needs a moment.
    Unprocessed,
    /// Some part of the source has yet to catch up; the text says which. A stored verdict stands.
    Awaiting(Arc<str>),
    /// Some part of the source is silent; the text says which. A stored verdict that waited for nothing stands.
    Silent(Arc<str>),
    /// It has waited too long for something; the text says what.
    Incomplete(Arc<str>),
    SourceUnavailable(Arc<str>),
    /// A refusal may have gone unseen.
    Unconfirmed(Arc<str>),
}

/// An object's rollout at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rollout {
    pub generation: i64,
    pub phase: Phase,
    pub progress: Progress,
    pub settling: Option<Settling>,
    pub doubt: Option<Doubt>,
    /// Whether it has taken longer than the patience allows.
    pub overdue: bool,
    /// Whether some newcomers are left out of the count for now.
    pub joining: bool,
    /// Proxies that are behind without having refused, by name.
    pub waiting_for: Vec<String>,
    pub rejections: Vec<Rejection>,
    pub blocked: Option<Arc<str>>,
}

/// Something that happened once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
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
    /// The ledger has forgotten the object, whoever holds it.
    Dropped,
}
