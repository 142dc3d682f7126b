//! Ends streams a few at a time, so that a whole fleet does not reconnect to the other replicas at once.

use std::time::Duration;

use tokio::{sync::watch, time::sleep};
use tonic::Status;

/// A small fleet is shed at this pace, rather than over the whole time allowed.
const PER_PROXY: Duration = Duration::from_millis(20);
const AGE_JITTER: f64 = 0.2;

#[derive(Clone, Debug)]
pub struct Shedding {
    /// The server tells a connection to go away at this age, so that its next stream is on a new one.
    pub max_age: Option<Duration>,
    /// Once the server is stopping, the time within which all streams end.
    window: watch::Sender<Option<Duration>>,
}

impl Shedding {
    pub fn new(max_age: Option<Duration>) -> Self {
        Self { max_age, window: watch::Sender::new(None) }
    }

    /// Starts to end every stream, and returns how long that will take.
    pub fn start(&self, proxies: u64, at_most: Duration) -> Duration {
        let window = PER_PROXY.saturating_mul(proxies.try_into().unwrap_or(u32::MAX)).min(at_most);
        self.window.send_replace(Some(window));
        window
    }

    /// Waits until it is a stream's turn to end.
    pub(super) async fn turn(&self) -> Status {
        let old_age = async {
            match self.max_age {
                Some(age) => sleep(age.mul_f64(1.0 + AGE_JITTER * fastrand::f64())).await,
                None => std::future::pending().await,
            }
        };
        let stop = async {
            let window =
                self.window.subscribe().wait_for(Option::is_some).await.ok().and_then(|window| *window);
            sleep(window.unwrap_or_default().mul_f64(fastrand::f64())).await;
        };
        tokio::select! {
            () = old_age => Status::unavailable("the connection has reached its maximum age"),
            () = stop => Status::unavailable("the server is stopping"),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::Instant;

    use super::*;

    /// In which second each of a thousand streams ends.
    async fn seconds(shedding: &Shedding) -> Vec<u64> {
        fastrand::seed(1);
        let start = Instant::now();
        join_all((0..1000).map(|_| async {
            shedding.turn().await;
            start.elapsed().as_secs()
        }))
        .await
    }

    fn assert_spread(seconds: &[u64], over: std::ops::Range<u64>) {
        assert!(seconds.iter().all(|second| (over.start..=over.end).contains(second)));
        for second in over {
            assert!((60..140).contains(&seconds.iter().filter(|at| **at == second).count()), "{second}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_stop_spreads_streams_over_the_time_allowed() {
        let shedding = Shedding::new(None);
        assert_eq!(shedding.start(5, Duration::from_secs(10)), Duration::from_millis(100));
        shedding.start(1000, Duration::from_secs(10));
        assert_spread(&seconds(&shedding).await, 0..10);
    }

    #[tokio::test(start_paused = true)]
    async fn streams_that_began_together_do_not_end_together() {
        assert_spread(&seconds(&Shedding::new(Some(Duration::from_secs(50)))).await, 50..60);
    }
}
