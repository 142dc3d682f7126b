//! The wall clock and timers, which the layers of logic may not use.

use std::time::Instant;

use k8s_openapi::jiff::Timestamp;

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
