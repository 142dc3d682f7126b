//! The engine behind a lock, with a clock, and with the signals that wake the tasks around it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use ahash::HashMap;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::{
    engine::{Engine, Happening},
    leadership::Leadership,
    ledger::{Notice, StreamId},
    metrics::Metrics,
    signal::Signal,
    status::Queue,
    text,
};

/// Mere progress is next turned into verdicts after this many times as long as that last took, within these bounds.
/// Naming who is behind costs more the larger the fleet. The end of a rollout does not wait.
const PROGRESS_GAP: u32 = 200;
const PROGRESS_GAP_BOUNDS: (Duration, Duration) = (Duration::from_millis(25), Duration::from_millis(200));
/// After publishing for some time, the clock task rests this many times as long, whatever the news.
const REST: u32 = 4;
/// A generation is stored this long after it has converged, so that its status has the API server first.
const KEEPSAKE_DELAY: Duration = Duration::from_millis(20);
const METRICS_UPKEEP: Duration = Duration::from_secs(1);

struct State {
    engine: Engine,
    /// What each stream's task waits on.
    streams: HashMap<StreamId, Arc<Signal>>,
    /// When the clock task will next wake by itself.
    alarm: Option<Instant>,
}

pub struct Hub {
    state: Mutex<State>,
    clock: Notify,
    /// Some rollout has ended.
    outcome: Notify,
    keepsakes: Notify,
    replica_news: Notify,
    synced: watch::Sender<bool>,
    pub writes_changed: Notify,
    pub keepsakes_changed: Notify,
    pub metrics: Metrics,
    pub leadership: Leadership,
}

impl Hub {
    pub fn new(engine: Engine) -> Arc<Self> {
        let leadership = Leadership::new(engine.replicas.is_none());
        Arc::new(Self {
            state: Mutex::new(State { engine, streams: HashMap::default(), alarm: None }),
            clock: Notify::new(),
            outcome: Notify::new(),
            keepsakes: Notify::new(),
            synced: watch::Sender::new(false),
            writes_changed: Notify::new(),
            keepsakes_changed: Notify::new(),
            metrics: Metrics::default(),
            leadership,
            replica_news: Notify::new(),
        })
    }

    /// Makes a change, and settles the engine before anybody else can see it.
    pub fn update<T>(&self, change: impl FnOnce(&mut Engine, Instant) -> T) -> T {
        let mut guard = self.state.lock();
        let (State { engine, streams, alarm }, now) = (&mut *guard, Instant::now());
        let writes_were_due = engine.writes().map(Queue::fronts);
        let result = change(engine, now);
        engine.settle(now);
        for stream in engine.ads.take_ready() {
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
        if engine.has_keepsakes() {
            self.keepsakes.notify_one();
        }
        if engine.replicas.as_ref().is_some_and(|replicas| replicas.has_news(None)) {
            self.replica_news.notify_waiters();
        }
        let happenings = engine.take_happenings();
        drop(guard);
        for happening in happenings {
            if !matches!(happening.notice, Notice::Acked { .. }) {
                self.outcome.notify_one();
            }
            self.metrics.record(&happening);
            log(&happening);
        }
        result
    }

    /// Looks at the engine with every verdict up to date.
    pub fn read<T>(&self, look: impl FnOnce(&Engine, Instant) -> T) -> T {
        self.update(|engine, now| {
            engine.publish(now, &wall_time());
            look(engine, now)
        })
    }

    /// Waits until the link to that member, or else to the leader, has something to send.
    pub async fn replica_news(&self, member: Option<&str>) {
        loop {
            let signal = self.replica_news.notified();
            if self.state.lock().engine.replicas.as_ref().is_some_and(|replicas| replicas.has_news(member)) {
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
        self.synced.send_replace(true);
    }

    pub fn is_synced(&self) -> bool {
        *self.synced.borrow()
    }

    pub async fn synced(&self) {
        _ = self.synced.subscribe().wait_for(|synced| *synced).await;
    }

    /// Waits until streams may be answered. An answer from a store that is still loading would take config away.
    pub async fn may_serve(&self) {
        self.synced().await;
        self.leadership.admitted().await;
    }

    /// Fires the engine's timers and publishes its verdicts, for ever.
    pub async fn run_clock(&self) {
        let announce_keepsakes = async {
            loop {
                self.keepsakes.notified().await;
                tokio::time::sleep(KEEPSAKE_DELAY).await;
                self.keepsakes_changed.notify_one();
            }
        };
        let fold_samples = async {
            loop {
                tokio::time::sleep(METRICS_UPKEEP).await;
                self.metrics.upkeep();
            }
        };
        tokio::join!(self.publish(), announce_keepsakes, fold_samples);
    }

    async fn publish(&self) {
        loop {
            let took = self.read(|_, began| began.elapsed());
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

fn log(Happening { object, generation, notice, first }: &Happening) {
    let object = || text::line(&object.to_string(), 400);
    match notice {
        Notice::Converged { after } => {
            tracing::info!(
                object = object(),
                generation,
                seconds = after.as_secs_f64(),
                "reached every proxy"
            );
        }
        Notice::Rejected(rejection) if *first => {
            tracing::warn!(
                object = object(),
                generation,
                proxy = rejection.proxy,
                error = rejection.error,
                "rejected"
            );
        }
        Notice::Gone => tracing::info!(object = object(), "deleted, and no proxy holds it"),
        Notice::Acked { .. } | Notice::Rejected(_) | Notice::Dropped => {}
    }
}

/// The time as Kubernetes writes it.
pub fn wall_time() -> String {
    format!("{:.0}", Timestamp::now())
}

/// Sleeps for ever if there is no deadline.
pub async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}
