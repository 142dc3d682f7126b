//! The engine behind a lock, with a clock, and with the signals that wake the tasks around it.

use std::{
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use ahash::HashMap;
use governor::{DefaultDirectRateLimiter, RateLimiter};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    changes::Changes,
    clock::{sleep_until, wall_time},
    sources::{Readiness, Sources},
};
use crate::{
    engine::{CensusInputs, Engine, ObjectEvent},
    logging::COMPLAINTS,
    model::{source::Source, text},
    rollout::{
        ledger::{RolloutEvent, StreamId},
        writes::Queue,
    },
    server::{leadership::Leadership, metrics::Metrics, signal::Signal},
    sources::gateway::GatewayApi,
};

/// Verdicts on mere progress are recomputed after this many times as long as the last computation took, within the
/// bounds below. Naming who is behind costs more the larger the fleet. The end of a rollout does not wait.
const PROGRESS_GAP: u32 = 200;
const PROGRESS_GAP_BOUNDS: (Duration, Duration) = (Duration::from_millis(25), Duration::from_millis(200));
/// After publishing, the clock task rests this many times as long as that took, whatever has changed.
const REST: u32 = 4;
/// The lock is released after this many verdicts, so that a push need not wait for a whole mesh's.
const PUBLISHED_AT_ONCE: usize = 32;
/// A generation is stored this long after it has converged, so that its status has the API server first.
const LAST_GOOD_DELAY: Duration = Duration::from_millis(20);
const METRICS_UPKEEP: Duration = Duration::from_secs(1);

struct State {
    engine: Engine,
    /// What each stream's task waits on.
    streams: HashMap<StreamId, Arc<Signal>>,
    /// When the clock task will next wake by itself.
    alarm: Option<Instant>,
    census: CensusInputs,
}

pub struct SharedEngine {
    state: Mutex<State>,
    clock: Notify,
    /// Some rollout has ended.
    outcome: Notify,
    last_good_updates: Notify,
    replica_news: Notify,
    pub writes_changed: Notify,
    pub last_good_changed: Notify,
    pub deletions_changed: Notify,
    pub census_changed: Notify,
    /// The Gateway API source has something for the Istio source, for its own task, or for the relays.
    pub(super) istio_requested: Notify,
    pub(super) stats_wanted: Notify,
    pub(super) orders_changed: Notify,
    pub(super) changes: Changes,
    /// Objects refer to other Services than before.
    pub(super) services_wanted: Notify,
    /// Some stream waits to hear that the watch is current.
    pub confirmation_wanted: Notify,
    complaints: DefaultDirectRateLimiter,
    pub metrics: Metrics,
    pub leadership: Leadership,
    pub sources: Sources,
}

impl SharedEngine {
    pub fn new(engine: Engine) -> Arc<Self> {
        Self::with_sources(engine, Sources::default())
    }

    pub fn with_sources(engine: Engine, sources: Sources) -> Arc<Self> {
        let leadership = Leadership::new(engine.replicas().is_none());
        Arc::new(Self {
            state: Mutex::new(State {
                census: engine.census_inputs(),
                engine,
                streams: HashMap::default(),
                alarm: None,
            }),
            clock: Notify::new(),
            outcome: Notify::new(),
            last_good_updates: Notify::new(),
            sources,
            changes: Changes::default(),
            census_changed: Notify::new(),
            istio_requested: Notify::new(),
            stats_wanted: Notify::new(),
            orders_changed: Notify::new(),
            writes_changed: Notify::new(),
            last_good_changed: Notify::new(),
            deletions_changed: Notify::new(),
            confirmation_wanted: Notify::new(),
            services_wanted: Notify::new(),
            complaints: RateLimiter::direct(COMPLAINTS),
            metrics: Metrics::default(),
            leadership,
            replica_news: Notify::new(),
        })
    }

    /// Makes a change, and settles the engine before anybody else can see it.
    pub fn update<T>(&self, change: impl FnOnce(&mut Engine, Instant) -> T) -> T {
        let mut guard = self.state.lock();
        let (State { engine, streams, alarm, census }, now) = (&mut *guard, Instant::now());
        let writes_were_due = engine.writes().map(Queue::fronts);
        let (deletions_version, was_cut_off) = (engine.deletions_version(), engine.ads().is_cut_off());
        let services_version = engine.ads().services_version();
        let result = change(engine, now);
        engine.settle(now);
        for stream in engine.ads_mut().take_ready() {
            streams.get(&stream).inspect(|wake| wake.raise());
        }
        if engine.needs_publishing()
            || engine.deadline().is_some_and(|due| alarm.is_none_or(|alarm| due < alarm))
        {
            self.clock.notify_one();
        }
        if engine.writes().map(Queue::fronts) != writes_were_due {
            self.writes_changed.notify_one();
        }
        if engine.has_last_good_updates() {
            self.last_good_updates.notify_one();
        }
        if engine.replicas().is_some_and(|replicas| replicas.has_news(None)) {
            self.replica_news.notify_waiters();
        }
        if engine.deletions_version() != deletions_version {
            self.deletions_changed.notify_one();
        }
        if engine.ads().services_version() != services_version {
            self.services_wanted.notify_one();
        }
        if engine.ads().awaits_confirmation() {
            self.confirmation_wanted.notify_one();
        }
        if mem::replace(census, engine.census_inputs()) != *census {
            self.census_changed.notify_one();
        }
        self.wake_for_gateway_api(engine.gateway_api_mut());
        let changed = engine.take_changed_objects();
        let (events, shared_names) = (engine.take_events(), engine.ledger_mut().take_shared_names());
        let (acks, is_cut_off) = (engine.take_acks(), engine.ads().is_cut_off());
        drop(guard);
        self.changes.announce(changed);
        match (was_cut_off, is_cut_off) {
            (false, true) => {
                tracing::warn!("cut off from the API server; serving only proxies that have no config");
            }
            (true, false) => tracing::info!("no longer cut off; serving every proxy again"),
            _ => {}
        }
        for proxy in shared_names.iter().filter(|_| self.complaints.check().is_ok()) {
            tracing::warn!(
                proxy = text::line(proxy, 600),
                "several streams have this node id at once; if they are of different proxies, give each its own"
            );
        }
        for acks in &acks {
            self.metrics.record_acks(acks);
        }
        for object_event in events {
            self.outcome.notify_one();
            self.metrics.record(&object_event);
            log(&object_event);
        }
        result
    }

    fn wake_for_gateway_api(&self, source: &mut GatewayApi) {
        if source.has_istio_requests() {
            self.istio_requested.notify_one();
        }
        if source.has_stats_to_read() {
            self.stats_wanted.notify_one();
        }
        if source.take_has_new_orders() {
            self.orders_changed.notify_waiters();
        }
    }

    /// Looks at the engine with every verdict up to date.
    pub fn read<T>(&self, look: impl FnOnce(&Engine, Instant) -> T) -> T {
        self.update(|engine, now| {
            engine.publish(now, &wall_time());
            look(engine, now)
        })
    }

    pub fn render_metrics(&self) -> String {
        let sources = self.sources.list();
        self.read(|engine, now| self.metrics.render(engine, &sources, now))
    }

    /// Waits until the link to that member, or else to the leader, has something to send.
    pub async fn replica_news(&self, member: Option<&str>) {
        loop {
            let signal = self.replica_news.notified();
            if self.state.lock().engine.replicas().is_some_and(|replicas| replicas.has_news(member)) {
                return;
            }
            signal.await;
        }
    }

    /// The signal that the stream may have something to send.
    pub(crate) fn register(&self, stream: StreamId) -> Arc<Signal> {
        self.state.lock().streams.entry(stream).or_default().clone()
    }

    pub(crate) fn unregister(&self, stream: StreamId) {
        self.state.lock().streams.remove(&stream);
    }

    /// Notes that the store has loaded everything, so that streams may be answered.
    pub fn set_synced(&self) {
        self.update(|engine, _| engine.set_configs_loaded());
        self.sources.set_readiness(Source::Ads, Readiness::Loaded);
    }

    pub async fn synced(&self) {
        self.sources.reach(Some(Source::Ads), Readiness::Loaded).await;
    }

    /// Waits until streams may be answered. An answer from a store that is still loading would take config away.
    pub async fn may_serve(&self) {
        self.synced().await;
        self.leadership.admitted().await;
    }

    /// Runs a leader-only source's task afresh in each term. Between terms the engine has nothing of the source,
    /// and its readiness is at most `between_terms`.
    pub(super) async fn follow_while_leading<F: Future<Output = ()>>(
        &self,
        source: Source,
        between_terms: Readiness,
        task: impl Fn() -> F,
    ) {
        let forget = || {
            if self.sources.readiness(source) > Some(between_terms) {
                self.sources.set_readiness(source, between_terms);
            }
            self.update(|engine, _| engine.forget_source(source));
        };
        self.leadership.in_each_term(task, forget).await;
    }

    /// Fires the engine's timers and publishes its verdicts, for ever.
    pub async fn run_clock(&self) {
        let announce_last_good = async {
            loop {
                self.last_good_updates.notified().await;
                tokio::time::sleep(LAST_GOOD_DELAY).await;
                self.last_good_changed.notify_one();
            }
        };
        let fold_samples = async {
            loop {
                tokio::time::sleep(METRICS_UPKEEP).await;
                self.metrics.upkeep();
            }
        };
        tokio::join!(self.publish(), announce_last_good, fold_samples);
    }

    async fn publish(&self) {
        loop {
            let mut took = Duration::ZERO;
            let objects = self.update(|engine, _| engine.stale_objects());
            for (turn, some) in objects.chunks(PUBLISHED_AT_ONCE).enumerate() {
                if turn > 0 {
                    tokio::task::yield_now().await;
                }
                took += self.update(|engine, began| {
                    engine.publish_only(some, began, &wall_time());
                    began.elapsed()
                });
            }
            let (rest, gap) =
                (took * REST, (took * PROGRESS_GAP).clamp(PROGRESS_GAP_BOUNDS.0, PROGRESS_GAP_BOUNDS.1));
            if rest > Duration::from_millis(1) {
                tokio::time::sleep(rest).await;
            }
            if tokio::time::timeout(gap, self.outcome.notified()).await.is_ok() {
                continue;
            }
            let alarm = {
                let mut state = self.state.lock();
                state.alarm = state.engine.deadline();
                state.alarm
            };
            tokio::select! {
                () = self.clock.notified() => {}
                () = self.outcome.notified() => {}
                () = sleep_until(alarm) => {}
            }
        }
    }
}

fn log(ObjectEvent { object, generation, event, first }: &ObjectEvent) {
    let object = || text::line(&object.to_string(), 400);
    match event {
        RolloutEvent::Converged { after } => {
            tracing::info!(
                object = object(),
                generation,
                seconds = after.as_secs_f64(),
                "reached every proxy"
            );
        }
        RolloutEvent::Rejected(rejection) if *first => {
            tracing::warn!(
                object = object(),
                generation,
                proxy = rejection.proxy,
                error = rejection.error,
                "rejected"
            );
        }
        RolloutEvent::Gone => tracing::info!(object = object(), "deleted, and no proxy holds it"),
        RolloutEvent::Acked { .. } | RolloutEvent::Rejected(_) | RolloutEvent::Dropped => {}
    }
}
