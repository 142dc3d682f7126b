//! Notices a proxy that has vanished. Envoy Gateway cannot, because the relay answers its pings.

use std::{
    mem,
    time::{Duration, Instant},
};

use super::Broken;

const INTERVAL: Duration = Duration::from_secs(15);
const TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct Keepalive {
    deadline: Instant,
    has_pinged: bool,
}

impl Keepalive {
    pub(super) fn new(now: Instant) -> Self {
        Self { deadline: now + INTERVAL, has_pinged: false }
    }

    pub(super) fn note_heard(&mut self, now: Instant) {
        *self = Self::new(now);
    }

    pub(super) fn deadline(&self) -> Instant {
        self.deadline
    }

    pub(super) fn is_ping_due(&mut self, now: Instant) -> Result<bool, Broken> {
        if now < self.deadline {
            return Ok(false);
        }
        self.deadline = now + TIMEOUT;
        if mem::replace(&mut self.has_pinged, true) { Err(Broken::Silent) } else { Ok(true) }
    }
}
