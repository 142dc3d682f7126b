//! What Prometheus scrapes. No label holds a proxy's id or its error text.

mod ack_times;

use std::{
    cmp::Reverse,
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

use ahash::HashMap;
use metrics::{
    counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram, with_local_recorder,
};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use parking_lot::Mutex;

use self::ack_times::AckTimes;
use crate::{
    engine::{Acks, Engine, ObjectEvent},
    model::{object::Kind, source::Source, status::Reason},
    rollout::{ledger::RolloutEvent, writes::Queue},
};

const BUCKETS: [f64; 15] =
    [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0];
/// How many objects get a series of their own, the longest unfinished first.
const MAX_UNCONVERGED_SERIES: usize = 100;

/// The counters and histograms. Gauges are read from the engine at each scrape.
pub struct Metrics {
    recorder: PrometheusRecorder,
    ack_times: Mutex<AckTimes>,
    /// Objects whose generations could not be stored.
    unstored: AtomicU32,
}

impl Default for Metrics {
    fn default() -> Self {
        let recorder =
            PrometheusBuilder::new().set_buckets(&BUCKETS).expect("there are buckets").build_recorder();
        with_local_recorder(&recorder, || {
            describe_histogram!(
                "rollcall_convergence_seconds",
                "From a generation being seen to its last ACK"
            );
            describe_counter!("rollcall_rejections_total", "Refusals of a generation, one per stream");
            describe_counter!("rollcall_status_writes_total", "Status patches sent to the API server");
            // A series that starts at zero lets `increase` see its first step.
            for result in ["ok", "conflict", "throttled", "error"] {
                counter!("rollcall_status_writes_total", "result" => result).absolute(0);
            }
        });
        Self { recorder, ack_times: Mutex::default(), unstored: AtomicU32::new(0) }
    }
}

impl Metrics {
    pub fn record(&self, object_event: &ObjectEvent) {
        let kind = object_event.object.kind.name;
        with_local_recorder(&self.recorder, || match object_event.event {
            RolloutEvent::Converged { after } => {
                histogram!("rollcall_convergence_seconds", "kind" => kind).record(after);
            }
            RolloutEvent::Rejected(_) => counter!("rollcall_rejections_total", "kind" => kind).increment(1),
            RolloutEvent::Acked { .. } | RolloutEvent::Gone | RolloutEvent::Dropped => {}
        });
    }

    pub fn record_acks(&self, acks: &Acks) {
        self.ack_times.lock().record(acks.kind.name, acks.after, acks.count);
    }

    pub fn count_write(&self, result: &'static str) {
        with_local_recorder(&self.recorder, || {
            counter!("rollcall_status_writes_total", "result" => result).increment(1);
        });
    }

    pub fn set_unstored(&self, objects: usize) {
        self.unstored.store(objects.try_into().unwrap_or(u32::MAX), Ordering::Relaxed);
    }

    /// Folds samples into their buckets, which otherwise pile up while nobody scrapes.
    pub fn upkeep(&self) {
        self.recorder.handle().run_upkeep();
    }

    pub fn render(&self, engine: &Engine, sources: &[Source], now: Instant) -> String {
        // A recorder of their own, so that the series of a finished rollout is gone at the next scrape.
        let gauges = PrometheusBuilder::new().build_recorder();
        with_local_recorder(&gauges, || {
            set_gauges(engine, sources, now);
            describe_gauge!("rollcall_unstored_objects", "Objects whose generations could not be stored");
            let unstored = if engine.is_following() { 0 } else { self.unstored.load(Ordering::Relaxed) };
            gauge!("rollcall_unstored_objects").set(unstored);
        });
        with_local_recorder(&self.recorder, || {
            for kind in Kind::all().filter(|kind| kind.source.has_empty_series()) {
                counter!("rollcall_rejections_total", "kind" => kind.name).increment(0);
                self.ack_times.lock().record(kind.name, Duration::ZERO, 0);
                _ = histogram!("rollcall_convergence_seconds", "kind" => kind.name);
            }
        });
        [gauges.handle().render(), self.recorder.handle().render(), self.ack_times.lock().to_string()]
            .concat()
    }
}

#[expect(clippy::cast_precision_loss, reason = "the counts are far below 2^53")]
fn set_gauges(engine: &Engine, sources: &[Source], now: Instant) {
    describe_gauge!("rollcall_proxies", "Connected proxies");
    describe_gauge!("rollcall_objects", "Objects by the reason of their Reconciled condition");
    describe_gauge!("rollcall_oldest_pending_seconds", "Age of the oldest unfinished rollout");
    describe_gauge!("rollcall_unconverged_proxies", "Proxies that are behind on an unfinished object");
    describe_gauge!("rollcall_status_queue", "Objects that wait for a status write");
    describe_gauge!("rollcall_leader", "1 on the replica that reaches the verdicts");
    for source in sources.iter().filter(|source| !(source.is_leader_only() && engine.is_following())) {
        gauge!("rollcall_proxies", "source" => source.name())
            .set(engine.ledger().connected(source.name()) as f64);
    }
    gauge!("rollcall_status_queue").set(engine.writes().map_or(0, Queue::depth) as f64);
    gauge!("rollcall_leader").set(u8::from(!engine.is_following()));
    if engine.is_following() {
        return;
    }

    // By the name of the kind, which Istio's Gateway shares with Gateway API's.
    let mut objects: HashMap<_, u32> = HashMap::default();
    let mut unfinished = Vec::new();
    for (id, record) in engine.records() {
        *objects.entry((record.meta.name.kind.name, record.reason())).or_default() +=
            u32::from(!record.deleted);
        unfinished.extend(engine.ledger().unfinished_since(id).map(|since| (now - since, record)));
    }
    unfinished.sort_by_key(|(age, _)| Reverse(*age));
    let has_objects = |kind| objects.keys().any(|(other, _)| *other == kind);
    for kind in
        Kind::all().filter(|kind| kind.source.has_empty_series() || (kind.pushed && has_objects(kind.name)))
    {
        for reason in Reason::ALL {
            let count = objects.get(&(kind.name, reason)).copied().unwrap_or(0);
            gauge!("rollcall_objects", "kind" => kind.name, "reason" => reason.as_str()).set(count);
        }
        let oldest = unfinished
            .iter()
            .find(|(_, record)| record.meta.name.kind.name == kind.name)
            .map(|(age, _)| *age);
        gauge!("rollcall_oldest_pending_seconds", "kind" => kind.name).set(oldest.unwrap_or_default());
    }
    for (_, record) in
        unfinished.iter().filter(|(_, record)| record.behind() > 0).take(MAX_UNCONVERGED_SERIES)
    {
        let name = record.meta.name.clone();
        gauge!("rollcall_unconverged_proxies", "kind" => name.kind.name, "namespace" => name.namespace, "name" => name.name)
            .set(record.behind() as f64);
    }
}
