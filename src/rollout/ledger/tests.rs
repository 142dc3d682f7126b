//! The ledger with sources other than ADS. `tests/engine` has it with that one.

use super::*;

struct Fixture {
    ledger: Ledger,
    object: ObjectId,
    now: Instant,
}

impl Fixture {
    fn new() -> Self {
        let mut ledger = Ledger::new(Duration::from_secs(30));
        let object = ledger.add_object();
        ledger.observe(object, 1, Phase::Served);
        Self { ledger, object, now: Instant::now() }
    }

    fn stream(&mut self, source: &'static str, proxy: &str, standing: Standing) -> StreamId {
        let stream = self.ledger.open_stream(source, &proxy.into(), self.now);
        self.ledger.report(stream, self.object, 1, Some(standing));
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
    fixture.stream("one", "shop/a", Standing::Acked);
    fixture.ledger.confirm(fixture.object, 0);
    assert_eq!(fixture.rollout().settling, Some(Settling::Unprocessed));
    assert!(
        !fixture.ledger.take_notices().iter().any(|(_, notice)| matches!(notice, Notice::Converged { .. }))
    );
    fixture.ledger.confirm(fixture.object, 1);
    assert_eq!(fixture.rollout().settling, None);
    assert_eq!(
        fixture.ledger.take_notices(),
        [(fixture.object, Notice::Converged { after: Duration::ZERO })]
    );
}

#[test]
fn a_proxy_on_two_sources_counts_once_with_its_worse_standing() {
    let mut fixture = Fixture::new();
    fixture.stream("one", "shop/a", Standing::Acked);
    fixture.stream("two", "shop/a", Standing::Rejected("no".into()));
    assert_eq!(fixture.rollout().progress, Progress { acked: 0, total: 1, rejected: 1 });
    assert_eq!([fixture.ledger.connected("one"), fixture.ledger.connected("two")], [1, 1]);
}

#[test]
fn a_report_about_an_earlier_generation_earns_nothing() {
    let mut fixture = Fixture::new();
    let stream = fixture.stream("one", "shop/a", Standing::Acked);
    fixture.ledger.observe(fixture.object, 2, Phase::Served);
    fixture.ledger.report(stream, fixture.object, 1, Some(Standing::Acked));
    assert_eq!(fixture.rollout().waiting_for, ["shop/a"]);
}

#[test]
fn a_report_changes_only_its_own_object() {
    let mut fixture = Fixture::new();
    let stream = fixture.stream("one", "shop/a", Standing::Pending);
    let other = fixture.ledger.add_object();
    fixture.ledger.report(stream, other, 0, Some(Standing::Pending));
    fixture.rollout();
    fixture.ledger.take_changed();
    fixture.ledger.report(stream, fixture.object, 1, Some(Standing::Acked));
    fixture.rollout();
    assert_eq!(fixture.ledger.take_changed(), [fixture.object].into());
}

#[test]
fn a_namesake_on_a_source_with_its_own_census_changes_nothing_in_ours() {
    let mut fixture = Fixture::new();
    let ours = fixture.stream("one", "shop/a", Standing::Acked);
    let theirs = fixture.stream("two", "shop/a", Standing::Acked);
    fixture.ledger.exclude_from_census(theirs);
    assert_eq!(fixture.ledger.census(), Some(1));
    fixture.ledger.remove_stream(ours);
    assert_eq!(fixture.ledger.census(), Some(0));
}
