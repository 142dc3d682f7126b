//! Reaching the Kubernetes API server, the way that kubectl does.

mod kubeconfig;
mod nesting;
mod proxy;
pub mod relist;
pub(crate) mod unparsed;
mod watch;

use std::{fmt::Debug, path::PathBuf, time::Duration};

use anyhow::Context as _;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use http::StatusCode;
use kube::{
    Api, Client, Config,
    api::{DynamicObject, ListParams, ObjectMeta, PartialObjectMeta},
    client::ClientBuilder,
    core::ListMeta,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

pub(crate) use self::watch::log_failures;
pub use self::watch::{Watchable, watch};
use crate::model::{object::Kind, source::Source};

/// Our name in `managedFields`, Events and the audit log.
pub const MANAGER: &str = "rollcall";
/// A field selector. A watch reports a Pod that stops matching it as deleted.
pub const UNFINISHED_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Which kubeconfig and context to use. The default is what kubectl would use.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

impl Access {
    pub async fn client(&self) -> anyhow::Result<Client> {
        Ok(self.builder().await?.build())
    }

    /// Every client is built from this, so that no object is too deeply nested for it to read.
    pub(crate) async fn builder(&self) -> anyhow::Result<ClientBuilder<nesting::Transport>> {
        Ok(ClientBuilder::try_from(self.config().await?)?.with_layer(&tower::layer::layer_fn(nesting::limit)))
    }

    /// The namespace that kubectl would use. No credentials are read or run for it.
    pub fn namespace(&self) -> anyhow::Result<String> {
        kubeconfig::namespace(self)
    }

    pub async fn config(&self) -> anyhow::Result<Config> {
        let access = self.clone();
        let mut config = tokio::task::spawn_blocking(move || kubeconfig::load(&access)).await??;
        // A retry inside the client would send a verdict that may no longer hold.
        config.default_retry = false;
        config.connect_timeout = Some(REQUEST_TIMEOUT);
        // This also closes pooled connections, which may have died along with a watch's.
        (config.read_timeout, config.reset_reader_on_write) = (Some(watch::MAX_SILENCE), true);
        config
            .headers
            .push((http::header::USER_AGENT, concat!("rollcall/", env!("CARGO_PKG_VERSION")).try_into()?));
        Ok(config)
    }
}

/// The objects of a kind in one namespace, or in all.
pub fn api(client: &Client, kind: &Kind, namespace: Option<&str>) -> Api<DynamicObject> {
    match namespace.filter(|_| kind.namespaced) {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &kind.api_resource()),
        None => Api::all_with(client.clone(), &kind.api_resource()),
    }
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

/// Gives `take` the metadata of each object under that path, one at a time. All of a large list, once parsed, would
/// take ten times the memory of its text.
pub async fn visit_metadata(
    client: &Client,
    path: &str,
    params: &ListParams,
    mut take: impl FnMut(ObjectMeta),
) -> anyhow::Result<()> {
    #[derive(Deserialize)]
    struct Page<'a> {
        metadata: ListMeta,
        #[serde(borrow)]
        items: Option<Vec<&'a RawValue>>,
    }

    let mut params = params.clone();
    loop {
        let mut request = kube::core::Request::new(path).list_metadata(&params)?;
        request.extensions_mut().insert("list_metadata");
        let text = in_time(client.request_text(request)).await?;
        let page: Page<'_> = serde_json::from_str(&text)?;
        for item in page.items.into_iter().flatten() {
            take(serde_json::from_str::<PartialObjectMeta>(item.get())?.metadata);
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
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
        Some(StatusCode::NOT_FOUND) if kind.source == Source::Ads => {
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
