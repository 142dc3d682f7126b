//! Lists and watches that notice a dead connection, and that list again after any outage.
//!
//! kube's watcher resumes from its last `resourceVersion` whatever has happened. After etcd is restored
//! that version means something else, and the watch misses changes without any error.

use std::{fmt::Debug, time::Duration};

use futures::{
    Stream, StreamExt, future,
    stream::{self, BoxStream},
};
use http::StatusCode;
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
    core::Status,
    runtime::watcher::{self, Error, Event},
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

use super::REQUEST_TIMEOUT;
use crate::{logging::Outage, model::backoff::doubled};

/// The API server ends each watch after this long, which shows that the connection works.
const WATCH_SECONDS: u32 = 20;
/// A connection that has been silent for this long is dead.
pub(super) const MAX_SILENCE: Duration = Duration::from_secs(25);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const MAX_RETRY: Duration = Duration::from_secs(4);

/// An object that can be listed and watched.
pub trait Watchable: Resource + Clone + DeserializeOwned + Debug + Send + 'static {}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> Watchable for K {}

enum Stage<K> {
    /// With the token of the next page, unless that is the first.
    Listing(Option<String>),
    Watching(BoxStream<'static, watcher::Result<Event<K>>>),
}

/// Lists and then watches, for ever. `Event::Init` comes with the first page of each list.
pub fn watch<K: Watchable>(
    api: Api<K>,
    config: watcher::Config,
) -> impl Stream<Item = watcher::Result<Event<K>>> + Send {
    let batches = stream::unfold((api, config, Stage::Listing(None), 0), async |state| {
        let (api, config, stage, mut failures) = state;
        let (events, stage) = match stage {
            Stage::Listing(token) => {
                if token.is_none() {
                    pause(failures).await;
                }
                list_page(&api, &config, token, failures).await
            }
            Stage::Watching(mut changes) => {
                let since = Instant::now();
                let change = changes.next().await;
                // A watch that ends as soon as it starts must not cause a list after every short pause.
                if matches!(change, Some(Ok(_))) || since.elapsed() > MAX_RETRY {
                    failures = 0;
                }
                failures += u32::from(change.is_none());
                let stage = if change.is_some() { Stage::Watching(changes) } else { Stage::Listing(None) };
                (Vec::from_iter(change), stage)
            }
        };
        failures = failures.saturating_add(matches!(events[..], [Err(Error::InitialListFailed(_))]).into());
        Some((stream::iter(events), (api, config, stage, failures)))
    });
    batches.flatten()
}

async fn pause(failures: u32) {
    if let Some(repeats) = failures.checked_sub(1) {
        sleep(doubled(FIRST_RETRY, repeats, MAX_RETRY).mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}

async fn within<T>(limit: Duration, request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    let late = |_| kube::Error::Service("the API server did not answer in time".into());
    timeout(limit, request).await.map_err(late)?
}

async fn list_page<K: Watchable>(
    api: &Api<K>,
    config: &watcher::Config,
    token: Option<String>,
    failures: u32,
) -> (Vec<watcher::Result<Event<K>>>, Stage<K>) {
    let params = ListParams {
        label_selector: config.label_selector.clone(),
        field_selector: config.field_selector.clone(),
        limit: config.page_size,
        continue_token: token,
        ..ListParams::default()
    };
    // The first tries may be on dead connections from the pool. Later ones allow for a slow page.
    let limit = if failures <= 3 { REQUEST_TIMEOUT } else { Duration::from_mins(5) };
    let page = match within(limit, api.list(&params)).await {
        Ok(page) => page,
        Err(error) => return (vec![Err(Error::InitialListFailed(error))], Stage::Listing(None)),
    };
    let next = page.metadata.continue_.filter(|token| !token.is_empty());
    let events = (params.continue_token.is_none().then_some(Event::Init).into_iter())
        .chain(page.items.into_iter().map(Event::InitApply))
        .chain(next.is_none().then_some(Event::InitDone));
    let events = events.map(Ok).collect();
    if next.is_some() {
        return (events, Stage::Listing(next));
    }
    let version = page.metadata.resource_version.unwrap_or_default();
    (events, Stage::Watching(changes(api.clone(), config, version)))
}

/// The changes after `version`, from one watch after another. It ends at the first sign of an outage.
fn changes<K: Watchable>(
    api: Api<K>,
    config: &watcher::Config,
    version: String,
) -> BoxStream<'static, watcher::Result<Event<K>>> {
    let params = WatchParams {
        label_selector: config.label_selector.clone(),
        field_selector: config.field_selector.clone(),
        timeout: Some(WATCH_SECONDS),
        ..WatchParams::default()
    };
    let changes = Changes { api, params, version, open: None, refusals: 0 };
    let events = stream::unfold(Some(changes), async |changes| {
        let mut changes = changes?;
        let event = changes.next().await;
        let may_resume = event.is_ok() || changes.refusals > 0;
        Some((event, may_resume.then_some(changes)))
    });
    events.boxed()
}

struct Changes<K> {
    api: Api<K>,
    params: WatchParams,
    version: String,
    /// The present watch, and when it was asked for.
    open: Option<(BoxStream<'static, kube::Result<WatchEvent<K>>>, Instant)>,
    /// How many times in a row a working API server has turned the watch down. A list would not help.
    refusals: u32,
}

impl<K: Watchable> Changes<K> {
    async fn next(&mut self) -> watcher::Result<Event<K>> {
        loop {
            let Some((events, asked)) = &mut self.open else {
                self.start().await?;
                continue;
            };
            let event = within(MAX_SILENCE, async { events.next().await.transpose() }).await;
            let (object, event): (K, fn(K) -> Event<K>) = match event.map_err(Error::WatchFailed)? {
                Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => (object, Event::Apply),
                Some(WatchEvent::Deleted(object)) => (object, Event::Delete),
                Some(WatchEvent::Bookmark(bookmark)) => {
                    self.version = bookmark.metadata.resource_version;
                    continue;
                }
                Some(WatchEvent::Error(status)) => return Err(Error::WatchError(status)),
                None if ended_on_time(asked.elapsed()) => {
                    self.open = None;
                    continue;
                }
                None => {
                    let cut = Status::failure("the watch was cut off", "Expired");
                    return Err(Error::WatchError(cut.with_code(StatusCode::GONE.as_u16()).into()));
                }
            };
            self.version = object.resource_version().ok_or(Error::NoResourceVersion)?;
            return Ok(event(object));
        }
    }

    async fn start(&mut self) -> watcher::Result<()> {
        pause(self.refusals).await;
        let asked = Instant::now();
        let opened = within(REQUEST_TIMEOUT, self.api.watch(&self.params, &self.version)).await;
        let is_refused =
            matches!(&opened, Err(kube::Error::Api(status)) if [403, 429].contains(&status.code));
        self.refusals = if is_refused { self.refusals.saturating_add(1) } else { 0 };
        self.open = Some((opened.map_err(Error::WatchStartFailed)?.boxed(), asked));
        Ok(())
    }
}

/// kube reports a broken connection as the end of the watch, so only the time tells the two apart.
fn ended_on_time(lasted: Duration) -> bool {
    (Duration::from_secs((WATCH_SECONDS - 1).into())..MAX_SILENCE).contains(&lasted)
}

/// The events of a [`watch`]. Its failures go to the log as an outage of `activity`, each as `explain` puts it.
pub(crate) fn log_failures<K>(
    watch: impl Stream<Item = watcher::Result<watcher::Event<K>>>,
    activity: &'static str,
    explain: impl Fn(watcher::Error) -> anyhow::Error,
) -> impl Stream<Item = watcher::Event<K>> {
    let outage = Outage::new(activity);
    watch.filter_map(move |event| {
        future::ready(match event {
            // A list that has begun may still fail.
            Ok(watcher::Event::Init) => Some(watcher::Event::Init),
            // The API server has ended a watch, and a new list follows.
            Err(watcher::Error::WatchError(status)) if status.code == StatusCode::GONE => None,
            event => outage.note(event.map_err(&explain)),
        })
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures::FutureExt;
    use serde_json::json;

    use super::*;

    #[test]
    fn lists_that_keep_failing_are_one_outage_and_a_watch_that_expires_is_none() {
        let failure =
            |code: u16| Err(Error::WatchError(serde_json::from_value(json!({"code": code})).unwrap()));
        let refused = [Ok(Event::Init), failure(403), Ok(Event::Init), failure(403)];
        let expired = [Ok(Event::Init), Ok(Event::InitDone), failure(410), Ok(Event::<()>::Init)];
        let watch = stream::iter(refused.into_iter().chain(expired));

        let file = tempfile::NamedTempFile::new().unwrap();
        let logger = tracing_subscriber::fmt().with_writer(Arc::new(file.reopen().unwrap())).finish();
        let events = tracing::subscriber::with_default(logger, || {
            log_failures(watch, "watching", anyhow::Error::from).count().now_or_never()
        });
        let log = std::fs::read_to_string(&file).unwrap();
        let lines = ["watching fails", "watching works again"].map(|line| log.matches(line).count());
        assert_eq!((events, lines), (Some(5), [1, 1]), "{log}");
    }
}
