//! Why `Reconciled` is True, False or Unknown.

use std::fmt;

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

    /// Whether the rollout will end by itself, given time.
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Propagating | Self::Settling)
    }

    /// Whether it ends a wait. `Blocked` does not, since another object's edit can unblock the rollout.
    pub fn is_final(self) -> bool {
        matches!(self, Self::UpToDate | Self::Rejected | Self::Invalid)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
