//! Reaching the Kubernetes API server, the way that kubectl does.

pub(crate) mod unparsed;

use std::{fmt::Debug, path::PathBuf, time::Duration};

use anyhow::Context as _;
use futures::{
    Stream, StreamExt, TryStreamExt, future,
    stream::{self, BoxStream},
};
use http::StatusCode;
use kube::{
    Api, Client, Config, Resource,
    api::{DynamicObject, ListParams},
    config::{KubeConfigOptions, Kubeconfig},
    runtime::watcher,
};
use serde::de::DeserializeOwned;

use crate::{logging::Outage, object::Kind};

/// Our name in `managedFields`, Events and the audit log.
pub const MANAGER: &str = "rollcall";
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_WATCH_RETRY: Duration = Duration::from_millis(250);
const MAX_WATCH_RETRY: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct Access {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE", env = "ROLLCALL_KUBECONFIG")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME", env = "ROLLCALL_CONTEXT")]
    pub context: Option<String>,
}

impl Access {
    pub async fn client(&self) -> anyhow::Result<Client> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        };
        // A retry inside the client would send a verdict that may no longer hold.
        config.default_retry = false;
        config.connect_timeout = Some(REQUEST_TIMEOUT);
        config
            .headers
            .push((http::header::USER_AGENT, concat!("rollcall/", env!("CARGO_PKG_VERSION")).try_into()?));
        Ok(Client::try_from(config)?)
    }
}

/// The objects of a kind in one namespace, or in all.
pub fn api(client: &Client, kind: &Kind, namespace: Option<&str>) -> Api<DynamicObject> {
    match namespace.filter(|_| kind.namespaced) {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &kind.api_resource()),
        None => Api::all_with(client.clone(), &kind.api_resource()),
    }
}

/// Lists and then watches, for ever. kube's own backoff would take up to a minute to notice that the
/// API server is back, and edits would wait as long.
pub fn watch<K>(
    api: Api<K>,
    config: watcher::Config,
) -> impl Stream<Item = watcher::Result<watcher::Event<K>>> + Send
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let events = Box::pin(watcher::watcher(api, config));
    stream::unfold((events, Duration::ZERO), async |(mut events, pause)| {
        if !pause.is_zero() {
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
        let event = events.next().await?;
        let pause = match event {
            Err(_) => (pause * 2).clamp(FIRST_WATCH_RETRY, MAX_WATCH_RETRY),
            // It is announced before each attempt to list, so it says nothing of success.
            Ok(watcher::Event::Init) => pause,
            Ok(_) => Duration::ZERO,
        };
        Some((event, (events, pause)))
    })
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
            // It comes before each attempt to list, so it is no sign of recovery.
            Ok(watcher::Event::Init) => Some(watcher::Event::Init),
            // The server ends a watch that has fallen behind, and a new list follows.
            Err(watcher::Error::WatchError(status)) if status.code == StatusCode::GONE => None,
            event => outage.note(event.map_err(&explain)),
        })
    })
}

/// Lists a page at a time, so that the caller need not hold every object.
pub fn list<K>(api: Api<K>, params: ListParams) -> BoxStream<'static, anyhow::Result<K>>
where
    K: Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    let pages =
        stream::try_unfold((api, Some(params)), async |(api, params): (Api<K>, Option<ListParams>)| {
            let Some(params) = params else { return anyhow::Ok(None) };
            let page = in_time(api.list(&params)).await?;
            let next = page
                .metadata
                .continue_
                .filter(|token| !token.is_empty())
                .map(|token| params.continue_token(&token));
            Ok(Some((stream::iter(page.items).map(Ok), (api, next))))
        });
    pages.try_flatten().boxed()
}

pub async fn in_time<T>(request: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    Ok(tokio::time::timeout(REQUEST_TIMEOUT, request)
        .await
        .context("the API server did not answer in time")??)
}

/// What the API server answered, if it did.
pub fn status_code(error: &anyhow::Error) -> Option<StatusCode> {
    match error.downcast_ref()? {
        kube::Error::Api(status) => StatusCode::from_u16(status.code).ok(),
        _ => None,
    }
}

/// Says what to do if a list or watch of `kind` failed for want of its CRD.
pub fn explain(kind: &Kind, error: anyhow::Error) -> anyhow::Error {
    match status_code(&error) {
        Some(StatusCode::NOT_FOUND) if kind.owned => {
            anyhow::anyhow!(
                "the cluster has no {} CRD; install it with: rollcall crd | kubectl apply -f -",
                kind.name
            )
        }
        Some(StatusCode::NOT_FOUND) => anyhow::anyhow!("the cluster has no {} CRD", kind.name),
        _ => error,
    }
}

/// Whether a read failed because the object is not there, rather than its whole kind.
pub fn is_missing_object(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status))
        if status.code == StatusCode::NOT_FOUND && status.details.as_ref().is_some_and(|details| !details.name.is_empty()))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures::FutureExt;
    use kube::runtime::watcher::{Error, Event};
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
