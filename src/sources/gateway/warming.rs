//! Whether a proxy's listeners are in effect. Envoy ACKs a listener that is still warming, as for a remote JWKS, and
//! only its stats show that.

use std::time::{Duration, Instant};

use roaring::RoaringBitmap;

use crate::model::backoff::doubled;

/// The path on Envoy Gateway's proxies that shows the gauge.
pub const STATS_PATH: &str = "/stats/prometheus?filter=%5Elistener_manager.total_listeners_warming$";
const GAUGE: &str = "envoy_listener_manager_total_listeners_warming";
const FIRST_RETRY: Duration = Duration::from_millis(20);
const MAX_RETRY: Duration = Duration::from_millis(500);
/// A port that has never answered is given up after this many tries, and for this long.
const MAX_UNANSWERED: u32 = 3;
const GIVEN_UP_FOR: Duration = Duration::from_mins(5);

/// What a read of the stats port showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stats {
    NoneWarming,
    SomeWarming,
    /// The port is closed, or does not have the gauge.
    Hidden,
    Unanswered,
}

impl Stats {
    pub fn parse(reply: &str) -> Self {
        let value = reply.lines().find(|line| line.starts_with(GAUGE)).and_then(|it| it.rsplit(' ').next());
        match value {
            Some("0") => Self::NoneWarming,
            Some(_) => Self::SomeWarming,
            None => Self::Hidden,
        }
    }
}

#[derive(Default)]
pub(super) struct Warming {
    /// The checks that the proxy had passed when the read that is under way began.
    pub(super) reading: Option<RoaringBitmap>,
    pub(super) not_before: Option<Instant>,
    retries: u32,
    has_shown_gauge: bool,
    given_up_until: Option<Instant>,
}

impl Warming {
    pub(super) fn is_given_up(&self, now: Instant) -> bool {
        self.given_up_until.is_some_and(|until| now < until)
    }

    /// Returns the checks that are in effect.
    pub(super) fn take(&mut self, stats: Stats, now: Instant) -> RoaringBitmap {
        let checks = self.reading.take().unwrap_or_default();
        self.has_shown_gauge |= matches!(stats, Stats::NoneWarming | Stats::SomeWarming);
        self.retries = if stats == Stats::NoneWarming { 0 } else { self.retries.saturating_add(1) };
        self.not_before = self.retries.checked_sub(1).map(|it| now + doubled(FIRST_RETRY, it, MAX_RETRY));
        if !self.has_shown_gauge && (stats == Stats::Hidden || self.retries >= MAX_UNANSWERED) {
            (self.given_up_until, self.not_before, self.retries) = (Some(now + GIVEN_UP_FOR), None, 0);
        }
        if stats == Stats::NoneWarming { checks } else { RoaringBitmap::new() }
    }
}
