//! Bounds how fast callers can make us ask the API server.

use std::{hash::Hash, num::NonZeroU32, sync::Arc, time::Duration};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use moka::future::Cache;

use super::Denial;

const MAX_SPENDERS: u64 = 10_000;
/// After this long, an idle caller's share is full again.
const FORGET_AFTER: Duration = Duration::from_mins(1);

pub(super) const fn quota(per_second: u32, burst: u32) -> Quota {
    Quota::per_second(NonZeroU32::new(per_second).unwrap()).allow_burst(NonZeroU32::new(burst).unwrap())
}

/// A rate limit for all callers together, of which no one caller can take the whole.
pub(super) struct Budget<K> {
    whole: DefaultDirectRateLimiter,
    share: Quota,
    shares: Cache<K, Arc<DefaultDirectRateLimiter>>,
}

impl<K: Hash + Eq + Send + Sync + 'static> Budget<K> {
    pub(super) fn new(whole: Quota, share: Quota) -> Self {
        let shares = Cache::builder().max_capacity(MAX_SPENDERS).time_to_idle(FORGET_AFTER).build();
        Self { whole: RateLimiter::direct(whole), share, shares }
    }

    pub(super) async fn spend(&self, spender: K) -> Result<(), Denial> {
        let share = self.shares.get_with(spender, async { Arc::new(RateLimiter::direct(self.share)) }).await;
        share.check().and_then(|()| self.whole.check()).map_err(|_| Denial::Busy)
    }
}
