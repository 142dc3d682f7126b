//! Paces new connections, so that a fleet that reconnects at once does not hold up the pushes to the others.
//!
//! A proxy that waits in the kernel's queue is not counted. So the pacing ends well within the default grace period.

use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt, stream};
use tokio::{
    task::{unconstrained, yield_now},
    time::Instant,
};

/// How many connections are accepted between two turns of the other tasks.
const AT_ONCE: u32 = 3;
/// A queue that has lasted this long is emptied at full speed.
const LONGEST_QUEUE: Duration = Duration::from_secs(3);

/// The state while connections wait.
struct Queue {
    since: Instant,
    accepted: u32,
}

impl Queue {
    async fn wait(&mut self) {
        self.accepted = (self.accepted + 1) % AT_ONCE;
        if self.accepted == 0 && self.since.elapsed() < LONGEST_QUEUE {
            yield_now().await;
        }
    }
}

pub fn paced<S: Stream>(connections: S) -> impl Stream<Item = S::Item> {
    stream::unfold((Box::pin(connections), None), async |(mut connections, mut queue)| {
        // Tokio's own budget would make a long queue look empty.
        let Some(waiting) = unconstrained(connections.next()).now_or_never() else {
            return Some((connections.next().await?, (connections, None)));
        };
        queue.get_or_insert_with(|| Queue { since: Instant::now(), accepted: 0 }).wait().await;
        Some((waiting?, (connections, queue)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 10,000 connections are accepted in each round of a scheduler whose rounds take that long.
    async fn accepted_in_each(round: Duration) -> Vec<usize> {
        let (mut connections, mut counts) = (Box::pin(paced(stream::iter(0..10_000))), Vec::new());
        while counts.iter().sum::<usize>() < 10_000 {
            counts.push(std::iter::from_fn(|| connections.next().now_or_never().flatten()).count());
            tokio::time::advance(round).await;
        }
        counts
    }

    #[tokio::test(start_paused = true)]
    async fn connections_take_turns_with_other_tasks_until_the_queue_has_lasted_too_long() {
        let counts = accepted_in_each(Duration::from_millis(10)).await;
        assert!(counts.len() == 301 && counts[1..300].iter().all(|count| *count == 3), "{counts:?}");
    }
}
