//! How much of the server's time one stream may take.

use std::time::{Duration, Instant};

/// A stream may take one part in this many of the time that passes.
const PARTS: u32 = 50;
/// It may save its part up for this long.
const SAVINGS: Duration = Duration::from_secs(20);
/// The least that a request counts for, which makes 100 a second, and 2,000 from savings.
const REQUEST: Duration = Duration::from_micros(200);
/// The least that a name counts for if it is piled onto unsettled ones, which makes 200 a second, and 4,000 from
/// savings. Later steps go over the whole pile, and not all of them can be put off.
const PILED_NAME: Duration = Duration::from_micros(100);
/// A stream lets the others go first after this much work, so that its savings are not spent in one piece.
const TURN: Duration = Duration::from_millis(1);
/// Work is timed by the clock, so a stall of the whole process could otherwise cost a proxy minutes.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Allowance {
    /// When its savings will be whole again.
    restored: Instant,
    this_turn: Duration,
}

impl Allowance {
    pub(super) fn new(now: Instant) -> Self {
        Self { restored: now, this_turn: Duration::ZERO }
    }

    /// A megabyte counts for a millisecond of work.
    pub(super) fn charge(&mut self, work: Duration, bytes: usize, now: Instant) {
        let work = work + Duration::from_nanos(bytes as u64);
        self.this_turn += work;
        self.restored = (self.restored.max(now) + work * PARTS).min(now + SAVINGS + LONGEST_PAUSE);
    }

    pub(super) fn charge_request(&mut self, work: Duration, bytes: usize, piled: usize, now: Instant) {
        let least = PILED_NAME.saturating_mul(piled.try_into().unwrap_or(u32::MAX)).max(REQUEST);
        self.charge(work.max(least), bytes, now);
    }

    /// Whether it should let the others go first now.
    pub(super) fn end_turn(&mut self) -> bool {
        let is_over = self.this_turn >= TURN;
        if is_over {
            self.this_turn = Duration::ZERO;
        }
        is_over
    }

    /// Until when its next request must be left unread, if at all.
    pub(super) fn paused_until(&self, now: Instant) -> Option<Instant> {
        self.restored.checked_sub(SAVINGS).filter(|until| now < *until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many requests are read in the first minute, from a stream that sends them without a pause.
    fn read_in_a_minute(work: Duration, bytes: usize, piled: usize) -> u32 {
        let start = Instant::now();
        let (mut allowance, mut now, mut read) = (Allowance::new(start), start, 0);
        while now - start < Duration::from_mins(1) {
            allowance.charge_request(work, bytes, piled, now);
            now = allowance.paused_until(now).unwrap_or(now);
            read += 1;
        }
        read
    }

    #[test]
    fn a_flood_is_slowed_by_what_it_costs() {
        assert_eq!(read_in_a_minute(Duration::ZERO, 0, 0), 2000 + 60 * 100);
        assert_eq!(read_in_a_minute(Duration::from_millis(2), 0, 0), 200 + 60 * 10);
        assert_eq!(read_in_a_minute(Duration::ZERO, 1_800_000, 0), 200 + 60 * 10);
        assert_eq!(read_in_a_minute(Duration::ZERO, 0, 100) * 100, 4000 + 60 * 200);
    }

    #[test]
    fn a_client_that_adds_one_name_at_a_time_pays_only_for_its_requests() {
        assert_eq!(read_in_a_minute(Duration::ZERO, 0, 1), read_in_a_minute(Duration::ZERO, 0, 0));
    }

    #[test]
    fn a_turn_is_five_cheap_requests_or_one_dear_one() {
        let now = Instant::now();
        let mut allowance = Allowance::new(now);
        let ends = [0, 0, 0, 0, 0, 30, 0].map(|millis| {
            allowance.charge_request(Duration::from_millis(millis), 0, 0, now);
            allowance.end_turn()
        });
        assert_eq!(ends, [false, false, false, false, true, true, false]);
    }

    #[test]
    fn a_stall_costs_a_stream_a_second() {
        let now = Instant::now();
        let mut allowance = Allowance::new(now);
        allowance.charge(Duration::from_mins(1), 0, now);
        assert_eq!(allowance.paused_until(now), Some(now + LONGEST_PAUSE));
    }
}
