//! Exponential backoff.

use std::time::Duration;

/// `first`, doubled so many `times`, and at most `limit`.
pub(crate) fn doubled(first: Duration, times: u32, limit: Duration) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(times)).min(limit)
}
