//! Bounds what callers can hold without being served anything: connections with no call under way, and
//! calls of the services that have no limit of their own.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use axum::{Router, body::Body, extract::Request, middleware::Next, response::Response};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};
use tonic::Status;

use super::ConnectionInfo;
use crate::server::signal::Signal;

/// Longer than the 90 s after which HTTP clients drop an idle connection by themselves.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_mins(2);
pub(super) const MAX_IDLE: usize = 2048;
/// Even on a full port, a connection has this long to make its call.
pub(super) const FIRST_CALL_TIMEOUT: Duration = Duration::from_secs(5);
const FINAL_UPDATE_DELAY: Duration = Duration::from_millis(50);
const MAX_CALLS: usize = 1024;
/// Each of these services has its own limit on calls.
const LIMITED_SERVICES: [&str; 4] = [
    "/grpc.health.v1.Health/Check",
    "/grpc.health.v1.Health/Watch",
    "/grpc.reflection.",
    "/envoy.service.status.",
];

/// One port's idle connections, the longest idle first.
#[derive(Debug, Default)]
pub(super) struct IdleConnections {
    waiting: Mutex<BTreeMap<(Instant, u64), Arc<Signal>>>,
    arrivals: AtomicU64,
}

impl IdleConnections {
    pub(super) fn admit(self: &Arc<Self>) -> Arc<Activity> {
        let (number, now) = (self.arrivals.fetch_add(1, Ordering::Relaxed), Instant::now());
        let switch = Arc::<Signal>::default();
        self.waiting.lock().insert((now, number), switch.clone());
        Arc::new(Activity { idle_connections: self.clone(), number, switch, calls: Mutex::new((0, now)) })
    }

    /// Closes the connections that have been idle for too long, and returns whether there is room for another.
    pub(super) fn make_room(&self, limit: usize) -> bool {
        let (mut waiting, now) = (self.waiting.lock(), Instant::now());
        loop {
            let is_full = waiting.len() >= limit;
            let allowed = if is_full { FIRST_CALL_TIMEOUT } else { IDLE_TIMEOUT };
            let Some(oldest) = waiting.first_entry().filter(|oldest| oldest.key().0 + allowed <= now) else {
                return !is_full;
            };
            oldest.remove().raise();
        }
    }
}

/// The calls of one connection.
#[derive(Debug)]
pub(super) struct Activity {
    idle_connections: Arc<IdleConnections>,
    number: u64,
    /// Raised when the connection is to be closed.
    pub(super) switch: Arc<Signal>,
    /// How many calls are under way, and when the last one ended.
    calls: Mutex<(usize, Instant)>,
}

impl Drop for Activity {
    fn drop(&mut self) {
        self.idle_connections.waiting.lock().remove(&(self.calls.get_mut().1, self.number));
    }
}

/// While it lasts, its connection is not idle.
pub(crate) struct Call(Arc<Activity>);

impl Call {
    pub(crate) fn of(request: &http::Extensions) -> Option<Self> {
        ConnectionInfo::of(request)?.activity.clone().map(Self::start)
    }

    /// Closes the connection once the call's status has had time to go out.
    pub(crate) fn close_connection_soon(&self) {
        let switch = self.0.switch.clone();
        tokio::spawn(async move {
            tokio::time::sleep(FINAL_UPDATE_DELAY).await;
            switch.raise();
        });
    }

    pub(super) fn start(activity: Arc<Activity>) -> Self {
        let mut calls = activity.calls.lock();
        calls.0 += 1;
        activity.idle_connections.waiting.lock().remove(&(calls.1, activity.number));
        drop(calls);
        Self(activity)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let Activity { idle_connections, number, switch, calls } = &*self.0;
        let mut calls = calls.lock();
        calls.0 -= 1;
        if calls.0 == 0 {
            calls.1 = Instant::now();
            idle_connections.waiting.lock().insert((calls.1, *number), switch.clone());
        }
    }
}

/// The outermost layer of every router. Without it, each connection would count as idle.
pub fn count_calls(router: Router) -> Router {
    let rations = Arc::new(LIMITED_SERVICES.map(|path| (path, Arc::new(Semaphore::new(MAX_CALLS)))));
    router.layer(axum::middleware::from_fn(move |request: Request, next: Next| {
        let ration = rations.iter().find(|(path, _)| request.uri().path().starts_with(path));
        let place = ration.map(|(_, places)| places.clone().try_acquire_owned()).transpose();
        async move {
            let Ok(place) = place else {
                let why = format!("this port is at its limit of {MAX_CALLS} such calls at once");
                return Status::resource_exhausted(why).into_http();
            };
            let call = Call::of(request.extensions());
            let response: Response = next.run(request).await;
            // The call lasts as long as its response's body, which owns this closure.
            response.map(|body| {
                Body::new(body.map_err(move |error| {
                    _ = (&call, &place);
                    error
                }))
            })
        }
    }))
}
