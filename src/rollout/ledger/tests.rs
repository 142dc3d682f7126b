//! The ledger with sources other than ADS. `tests/logic/engine` has it with that one.

use super::*;
use crate::model::source::Source;

struct Fixture {
    ledger: Ledger,
    object: ObjectId,
    now: Instant,
}

impl Fixture {
    fn new() -> Self {
        let mut ledger = Ledger::new(Duration::from_secs(30));
        let object = ledger.add_object(Source::Ads);
        ledger.observe(object, 1, Phase::Served);
        Self { ledger, object, now: Instant::now() }
    }

    fn stream(&mut self, source: &'static str, proxy: &str, ack_state: AckState) -> StreamId {
        let stream = self.ledger.open_stream(source, &proxy.into(), self.now);
        self.ledger.report(stream, self.object, 1, Some(ack_state));
        stream
    }

    fn rollout(&mut self) -> Rollout {
        self.ledger.advance(self.now);
        self.ledger.rollout(self.object, 3).unwrap()
    }
}

#[test]
fn nothing_converges_before_the_source_has_confirmed_that_generation() {
    let mut fixture = Fixture::new();
    fixture.stream("one", "shop/a", AckState::Acked);
    fixture.ledger.confirm(fixture.object, 0);
    assert_eq!(fixture.rollout().settling, Some(Settling::Unprocessed));
    assert!(
        !fixture
            .ledger
            .take_events()
            .iter()
            .any(|(_, event)| matches!(event, RolloutEvent::Converged { .. }))
    );
    fixture.ledger.confirm(fixture.object, 1);
    assert_eq!(fixture.rollout().settling, None);
    assert_eq!(
        fixture.ledger.take_events(),
        [(fixture.object, RolloutEvent::Converged { after: Duration::ZERO })]
    );
}

#[test]
fn a_proxy_on_two_sources_counts_once_with_its_worse_standing() {
    let mut fixture = Fixture::new();
    fixture.stream("one", "shop/a", AckState::Acked);
    fixture.stream("two", "shop/a", AckState::Rejected("no".into()));
    assert_eq!(fixture.rollout().progress, Progress { acked: 0, total: 1, rejected: 1 });
    assert_eq!([fixture.ledger.connected("one"), fixture.ledger.connected("two")], [1, 1]);
}

#[test]
fn a_report_about_an_earlier_generation_earns_nothing() {
    let mut fixture = Fixture::new();
    let stream = fixture.stream("one", "shop/a", AckState::Acked);
    fixture.ledger.observe(fixture.object, 2, Phase::Served);
    fixture.ledger.report(stream, fixture.object, 1, Some(AckState::Acked));
    assert_eq!(fixture.rollout().waiting_for, ["shop/a"]);
}

#[test]
fn a_report_changes_only_its_own_object() {
    let mut fixture = Fixture::new();
    let stream = fixture.stream("one", "shop/a", AckState::Pending);
    let other = fixture.ledger.add_object(Source::Ads);
    fixture.ledger.report(stream, other, 0, Some(AckState::Pending));
    fixture.rollout();
    fixture.ledger.take_changed();
    fixture.ledger.report(stream, fixture.object, 1, Some(AckState::Acked));
    fixture.rollout();
    assert_eq!(fixture.ledger.take_changed().iter().collect::<Vec<_>>(), [fixture.object]);
}

#[test]
fn a_namesake_on_a_source_with_its_own_census_changes_nothing_in_ours() {
    let mut fixture = Fixture::new();
    let ours = fixture.stream("one", "shop/a", AckState::Acked);
    let theirs = fixture.stream("two", "shop/a", AckState::Acked);
    fixture.ledger.exclude_from_census(theirs);
    assert_eq!(fixture.ledger.census(), Some(1));
    fixture.ledger.remove_stream(ours);
    assert_eq!(fixture.ledger.census(), Some(0));
}

#[test]
fn a_draining_proxy_is_up_to_date_and_is_counted_apart() {
    let mut fixture = Fixture::new();
    let stream = fixture.stream("one", "shop/a", AckState::Draining);
    fixture.stream("one", "shop/b", AckState::Acked);
    fixture.ledger.confirm(fixture.object, 1);
    let rollout = fixture.rollout();
    assert_eq!((rollout.progress.to_string(), rollout.draining), ("2/2".to_owned(), 1));
    assert!(fixture.ledger.take_events().iter().any(|(_, it)| matches!(it, RolloutEvent::Converged { .. })));
    assert_eq!(fixture.ledger.unfinished_since(fixture.object), None);

    let roll = fleet::FleetSnapshot::new(fixture.ledger.snapshot());
    let summaries = roll.summaries(&roll.members().collect::<Vec<_>>());
    let states: Vec<_> = summaries.iter().map(|proxy| (proxy.state, proxy.draining)).collect();
    assert_eq!(states, [(query::State::UpToDate, 1), (query::State::UpToDate, 0)]);
    assert_eq!(fixture.ledger.holdings("shop/a").unwrap().0, summaries[0]);

    // A proxy that reconnects has not answered yet, so its drain is not known to be over.
    fixture.ledger.close_stream(stream);
    let again = fixture.stream("one", "shop/a", AckState::Pending);
    assert_eq!((fixture.rollout().progress.acked, fixture.rollout().draining), (2, 1));
    fixture.ledger.report(again, fixture.object, 1, Some(AckState::Acked));
    assert_eq!(fixture.rollout().draining, 0);
}

#[test]
fn a_deleted_object_is_held_by_a_draining_proxy() {
    let mut fixture = Fixture::new();
    fixture.ledger.observe(fixture.object, 1, Phase::Deleted);
    let stream = fixture.stream("one", "shop/a", AckState::Draining);
    fixture.ledger.confirm(fixture.object, 1);
    let rollout = fixture.rollout();
    assert_eq!((rollout.progress.to_string(), rollout.draining), ("0/1".to_owned(), 1));
    assert_eq!(rollout.waiting_for, ["shop/a"]);
    assert_eq!(fixture.ledger.holdings("shop/a").unwrap().0.state, query::State::Pending);
    fixture.ledger.report(stream, fixture.object, 1, None);
    fixture.ledger.advance(fixture.now);
    assert_eq!(fixture.ledger.take_events(), [(fixture.object, RolloutEvent::Gone)]);
}

#[test]
fn a_copy_of_a_tally_learns_of_the_start_and_the_end_of_a_drain() {
    let (mut original, mut copy) = (Tally::default(), Tally::default());
    for ack_state in [AckState::Acked, AckState::Draining, AckState::Acked] {
        original.set(7, Some(ack_state.clone()));
        assert_eq!(copy.catch_up(&original), [(Some(ack_state), [7].into())].into());
    }
}

#[test]
fn a_report_on_a_converged_object_leaves_the_backlog_until_it_is_due() {
    let mut fixture = Fixture::new();
    fixture.ledger.confirm(fixture.object, 1);
    fixture.stream("one", "shop/a", AckState::Acked);
    fixture.rollout();
    fixture.ledger.delay_all_reports();
    let late = fixture.ledger.open_stream("one", &"shop/b".into(), fixture.now);
    fixture.ledger.report_soon(late, vec![(fixture.object, 1, Some(AckState::Acked))], fixture.now);
    fixture.stream("one", "shop/c", AckState::Acked);
    assert_eq!(fixture.rollout().progress, Progress { acked: 2, total: 2, rejected: 0 });
    fixture.now = fixture.ledger.deadline().unwrap();
    assert_eq!(fixture.rollout().progress, Progress { acked: 3, total: 3, rejected: 0 });
}

#[test]
fn reports_that_were_put_aside_are_recorded_before_anything_converges() {
    let mut fixture = Fixture::new();
    fixture.ledger.confirm(fixture.object, 1);
    let first = fixture.stream("one", "shop/a", AckState::Pending);
    fixture.rollout();
    fixture.ledger.delay_all_reports();
    let late = fixture.ledger.open_stream("one", &"shop/b".into(), fixture.now);
    fixture.ledger.report_soon(late, vec![(fixture.object, 1, Some(AckState::Pending))], fixture.now);
    assert_eq!(fixture.rollout().progress, Progress { acked: 0, total: 1, rejected: 0 });
    fixture.ledger.report(first, fixture.object, 1, Some(AckState::Acked));
    assert_eq!(fixture.rollout().progress, Progress { acked: 1, total: 2, rejected: 0 });

    fixture.ledger.report_soon(late, vec![(fixture.object, 1, Some(AckState::Acked))], fixture.now);
    fixture.now = fixture.ledger.deadline().unwrap();
    assert_eq!(fixture.rollout().progress, Progress { acked: 2, total: 2, rejected: 0 });
}

#[test]
fn reports_that_were_put_aside_keep_their_order_and_their_generation() {
    let mut fixture = Fixture::new();
    fixture.ledger.delay_all_reports();
    let [a, b] =
        ["shop/a", "shop/b"].map(|name| fixture.ledger.open_stream("one", &name.into(), fixture.now));
    for (stream, state) in
        [(a, AckState::Pending), (b, AckState::Acked), (b, AckState::Pending), (a, AckState::Acked)]
    {
        fixture.ledger.report_soon(stream, vec![(fixture.object, 1, Some(state))], fixture.now);
    }
    fixture.ledger.record_backlog();
    assert_eq!(fixture.rollout().waiting_for, ["shop/b"]);

    // After a restore of etcd, other content has the same number.
    fixture.ledger.report_soon(b, vec![(fixture.object, 1, Some(AckState::Acked))], fixture.now);
    fixture.ledger.observe(fixture.object, 1, Phase::Served);
    assert_eq!(fixture.rollout().progress, Progress { acked: 0, total: 2, rejected: 0 });
}
