//! Keeps the state directory up to date with the engine.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::state::{Fleet, State};
use crate::{engine::LastGoodUpdate, server::shared_engine::SharedEngine, sources::ads};

/// Proxies connect in bursts, and the count is written once for all that come within this time.
const GATHER: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(1);

pub struct StateWriter {
    pub(super) shared: Arc<SharedEngine>,
    pub(super) state: Arc<State>,
    /// What the last run stored.
    pub(super) fleet: Fleet,
}

impl StateWriter {
    /// Follows the engine until `stop`, and then stores what is left. Streams are ended from `leave` on.
    pub async fn run(self, leave: CancellationToken, stop: CancellationToken) {
        tokio::join!(self.keep_fleet(&leave), self.keep_revisions(&stop), self.keep_deletions(&stop));
    }

    async fn keep_fleet(&self, leave: &CancellationToken) {
        let expected = if let Fleet::Of(proxies @ 1..) = self.fleet { Some(proxies) } else { None };
        let mut stored = None;
        loop {
            let changed = async {
                if stored.is_some() {
                    self.shared.census_changed.notified().await;
                }
                sleep(GATHER).await;
            };
            let is_last = leave.run_until_cancelled(changed).await.is_none();
            let (census, connected) = self
                .shared
                .update(|engine, _| (engine.ledger().census(), engine.ledger().connected(ads::SOURCE)));
            // While proxies are still expected, the next start has to wait for them too.
            let mut proxies = census.or(expected.map(|expected| expected.max(connected)));
            if is_last {
                // Streams that this shutdown has ended must not lower the count.
                proxies = proxies.map(|proxies| proxies.max(stored.flatten().unwrap_or(0)));
            }
            if stored != Some(proxies) {
                stored = self.write(move |state| state.store_fleet(proxies)).await.then_some(proxies);
            }
            if is_last {
                return;
            }
        }
    }

    async fn keep_revisions(&self, stop: &CancellationToken) {
        let mut pending: BTreeMap<String, LastGoodUpdate> = BTreeMap::new();
        loop {
            let news = async {
                if pending.is_empty() {
                    self.shared.last_good_changed.notified().await;
                } else {
                    sleep(RETRY).await;
                }
            };
            let is_last = stop.run_until_cancelled(news).await.is_none();
            if is_last {
                self.shared.read(|_, _| ());
            }
            pending.extend(self.shared.update(|engine, _| engine.take_last_good_updates()));
            pending = self
                .write(move |state| {
                    pending.retain(|uid, it| it.replaced_by.is_some() || !state.store_revision(uid, it));
                    // A replaced object's file stays until what its replacement inherited is stored.
                    let unstored: BTreeSet<_> = pending.keys().cloned().collect();
                    pending.retain(|uid, it| {
                        it.replaced_by.as_ref().is_none_or(|replacement| unstored.contains(replacement))
                            || !state.store_revision(uid, it)
                    });
                    pending
                })
                .await;
            self.shared.metrics.set_unstored(pending.len());
            if is_last {
                return;
            }
        }
    }

    async fn keep_deletions(&self, stop: &CancellationToken) {
        let mut is_stored = true;
        loop {
            let news = async {
                if is_stored { self.shared.deletions_changed.notified().await } else { sleep(RETRY).await }
            };
            let is_last = stop.run_until_cancelled(news).await.is_none();
            let deletions = self.shared.update(|engine, now| engine.stored_deletions(now));
            is_stored = self.write(move |state| state.store_deletions(deletions)).await;
            if is_last {
                return;
            }
        }
    }

    /// On a thread of its own, so that no kind of file waits for another.
    async fn write<T: Send + 'static>(&self, write: impl FnOnce(&State) -> T + Send + 'static) -> T {
        let state = self.state.clone();
        tokio::task::spawn_blocking(move || write(&state)).await.expect("the runtime outlives its tasks")
    }
}
