//! The ledger by itself, in this process.

use std::time::{Duration, Instant};

use rollcall::{
    model::source::Source,
    rollout::ledger::{AckState, Ledger, Phase, RolloutEvent},
};

const ACKS: u32 = 2_000_000;

/// Nanoseconds per ACK, when every object reaches every proxy and the ACKs come in any order.
pub(crate) fn cost_per_ack(proxies: u32, objects: usize) -> f64 {
    let (mut ledger, now) = (Ledger::new(Duration::from_secs(30)), Instant::now());
    let mut streams: Vec<_> = (0..proxies)
        .map(|index| ledger.open_stream("ads", &format!("default/{index}").into(), now))
        .collect();
    let objects: Vec<_> = (0..objects).map(|_| ledger.add_object(Source::Ads)).collect();
    for &object in &objects {
        for &stream in &streams {
            ledger.report(stream, object, 0, Some(AckState::Acked));
        }
    }
    ledger.advance(now);
    ledger.take_events();

    let mut spent = Duration::ZERO;
    for (generation, &object) in (1..=i64::from(ACKS / proxies)).zip(objects.iter().cycle()) {
        fastrand::shuffle(&mut streams);
        ledger.observe(object, generation, Phase::Served);
        ledger.confirm(object, generation);
        ledger.advance(now);
        let (start, mut notices) = (Instant::now(), Vec::new());
        for &stream in &streams {
            ledger.report(stream, object, generation, Some(AckState::Acked));
            ledger.advance(now);
            ledger.take_changed();
            notices = ledger.take_events();
        }
        spent += start.elapsed();
        assert!(matches!(notices.last(), Some((_, RolloutEvent::Converged { .. }))));
    }
    spent.as_secs_f64() * 1e9 / f64::from(ACKS)
}
