//! How much of the server's time one stream may take.

use std::time::{Duration, Instant};

/// A stream may use this fraction of the time that passes: one in so many.
const PARTS: u32 = 50;
/// A stream may save up its share for this long, and spend it in a burst.
const BURST: Duration = Duration::from_secs(20);
/// The least that a request is charged. That allows 100 requests a second, and a burst of 2,000.
const REQUEST: Duration = Duration::from_micros(200);
/// The least that a name is charged if it is added while others are unsettled. That allows 200 a second, and a burst of
/// 4,000. Later steps go over all unsettled names, and not all of that work can be put off.
const UNSETTLED_NAME: Duration = Duration::from_micros(100);
/// A stream yields after this much work, so that a burst does not block the other streams.
const TURN: Duration = Duration::from_millis(1);
/// Work is timed by the clock, so a stall of the whole process could otherwise cost a proxy minutes.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct TimeBudget {
    /// When its whole burst will be available again.
    restored: Instant,
    this_turn: Duration,
}

impl TimeBudget {
    pub(super) fn new(now: Instant) -> Self {
        Self { restored: now, this_turn: Duration::ZERO }
    }

    /// A megabyte counts for a millisecond of work.
    pub(super) fn charge(&mut self, work: Duration, bytes: usize, now: Instant) {
        let work = work + Duration::from_nanos(bytes as u64);
        self.this_turn += work;
        self.restored = (self.restored.max(now) + work * PARTS).min(now + BURST + LONGEST_PAUSE);
    }

    pub(super) fn charge_request(&mut self, work: Duration, bytes: usize, unsettled: usize, now: Instant) {
        let least = UNSETTLED_NAME.saturating_mul(unsettled.try_into().unwrap_or(u32::MAX)).max(REQUEST);
        self.charge(work.max(least), bytes, now);
    }

    /// Whether the stream should yield now.
    pub(super) fn end_turn(&mut self) -> bool {
        let is_over = self.this_turn >= TURN;
        if is_over {
            self.this_turn = Duration::ZERO;
        }
        is_over
    }

    /// Until when its next request must be left unread, if at all.
    pub(super) fn paused_until(&self, now: Instant) -> Option<Instant> {
        self.restored.checked_sub(BURST).filter(|until| now < *until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many requests are read in the first minute, from a stream that sends them without a pause.
    fn read_in_a_minute(work: Duration, bytes: usize, unsettled: usize) -> u32 {
        let start = Instant::now();
        let (mut time_budget, mut now, mut read) = (TimeBudget::new(start), start, 0);
        while now - start < Duration::from_mins(1) {
            time_budget.charge_request(work, bytes, unsettled, now);
            now = time_budget.paused_until(now).unwrap_or(now);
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
        let mut time_budget = TimeBudget::new(now);
        let ends = [0, 0, 0, 0, 0, 30, 0].map(|millis| {
            time_budget.charge_request(Duration::from_millis(millis), 0, 0, now);
            time_budget.end_turn()
        });
        assert_eq!(ends, [false, false, false, false, true, true, false]);
    }

    #[test]
    fn a_stall_costs_a_stream_a_second() {
        let now = Instant::now();
        let mut time_budget = TimeBudget::new(now);
        time_budget.charge(Duration::from_mins(1), 0, now);
        assert_eq!(time_budget.paused_until(now), Some(now + LONGEST_PAUSE));
    }
}
