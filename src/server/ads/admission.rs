//! Paces the starts of streams.
//!
//! A first sync is the most expensive step, and many in a row would hold up pushes. So every other task gets a turn
//! between two starts. On a busy server those turns are long, so a stream also starts once it has waited long enough.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use tokio::sync::Mutex;

/// A stream waits at most this long for each one that is ahead of it.
const LONGEST_GAP: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Admission {
    turn: Mutex<()>,
    waiting: AtomicU32,
}

/// Counts a stream as waiting, also if the wait is cancelled.
struct Waiting<'a>(&'a AtomicU32);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Admission {
    /// Returns when the stream may start.
    pub(super) async fn wait(&self) {
        let ahead = self.waiting.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(&self.waiting);
        let _turn = tokio::time::timeout(LONGEST_GAP * ahead, self.turn.lock()).await;
        tokio::task::yield_now().await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::task::JoinSet;

    use super::*;

    /// How many of 100 streams have started after some turns of another task, which each take `turn`.
    async fn started_after(turns: usize, turn: Duration) -> usize {
        let (admission, mut streams) = (Arc::new(Admission::default()), JoinSet::new());
        for _ in 0..100 {
            let admission = admission.clone();
            streams.spawn(async move { admission.wait().await });
        }
        for _ in 0..turns {
            tokio::time::advance(turn).await;
        }
        std::iter::from_fn(|| streams.try_join_next()).count()
    }

    #[tokio::test(start_paused = true)]
    async fn other_tasks_run_between_two_starts() {
        let started = started_after(10, Duration::from_millis(1)).await;
        assert!((1..=10).contains(&started), "{started}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_busy_server_still_starts_every_stream() {
        assert_eq!(started_after(10, Duration::from_secs(1)).await, 100);
    }
}
