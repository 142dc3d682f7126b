//! The wait for proxies after a restart. Until they are back, a total would be too small and True would be early.

use std::time::Instant;

/// Holds verdicts back until `expected` proxies have connected, or until a timeout.
#[derive(Clone, Copy, Debug)]
pub struct ReconnectBarrier {
    /// `u64::MAX` if the number is not known, so that only the timeout ends the wait.
    pub expected: u64,
    pub until: Instant,
}

impl ReconnectBarrier {
    pub fn is_over(self, connected: u64, now: Instant) -> bool {
        connected >= self.expected || now >= self.until
    }

    /// A barrier that ends no sooner than either of the two.
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        Self { expected: self.expected.max(other.expected), until: self.until.max(other.until) }
    }
}
