//! Paces the starts of streams.
//!
//! A first sync is the most expensive step, and many in a row would hold up pushes. So every other task gets a turn
//! between two starts. On a busy server those turns are long, so streams that have waited long start in batches.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use tokio::sync::{Mutex, Semaphore};

/// A stream joins a batch once it has waited this long for each one that was ahead of it.
const LONGEST_GAP: Duration = Duration::from_millis(20);
/// Without a limit, starts that take longer than that would make each batch larger than the last.
const LARGEST_BATCH: usize = 64;

pub(super) struct Admission {
    turn: Mutex<()>,
    batch: Semaphore,
    waiting: AtomicU32,
}

impl Default for Admission {
    fn default() -> Self {
        Self { turn: Mutex::default(), batch: Semaphore::new(LARGEST_BATCH), waiting: AtomicU32::default() }
    }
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
        let _place = self.batch.acquire().await;
        tokio::task::yield_now().await;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    /// How many of 200 streams start in each round of a scheduler whose rounds take that long.
    async fn starts_in_each(round: Duration) -> Vec<usize> {
        let (admission, mut starts) = (Admission::default(), Vec::new());
        let wait = |_| Box::pin(tokio::task::unconstrained(admission.wait()));
        let mut streams: Vec<_> = (0..200).map(wait).collect();
        while !streams.is_empty() {
            starts.push(streams.extract_if(.., |stream| stream.now_or_never().is_some()).count());
            tokio::time::advance(round).await;
        }
        starts
    }

    #[tokio::test(start_paused = true)]
    async fn other_tasks_run_between_two_starts() {
        assert_eq!(starts_in_each(Duration::from_millis(1)).await.into_iter().max(), Some(1));
    }

    #[tokio::test(start_paused = true)]
    async fn a_busy_server_starts_streams_in_bounded_batches() {
        let starts = starts_in_each(Duration::from_secs(10)).await;
        assert!(starts.len() < 10 && starts.iter().all(|count| *count <= LARGEST_BATCH), "{starts:?}");
    }
}
