//! Reads one istiod, within limits of size and time.
//!
//! Only `/metrics`, `syncz` and `configz` are ever asked for. Pages such as `config_dump` and `edsz`
//! generate config, and can leave stale config in istiod's cache.

mod secure;

use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use bytes::Bytes;
use http::StatusCode;
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use tokio::sync::{Mutex, OnceCell};

pub(super) use self::secure::Credentials;
use self::secure::DebugStream;
use super::discovery::{Address, Secure};
use crate::{
    kubernetes,
    model::object::go_bool,
    sources::istio::{
        reply,
        reply::{Connection, Counters, Listing, Reading, Refusers},
    },
};

const MAX_REPLY: usize = 64 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);
const EDS_DEBOUNCE: &str = "PILOT_ENABLE_EDS_DEBOUNCE";

pub(super) struct Istiod {
    pub(super) address: Address,
    http: Client<HttpConnector, Empty<Bytes>>,
    credentials: Credentials,
    stream: Mutex<Option<DebugStream>>,
    debounces_endpoints: OnceCell<bool>,
}

impl Istiod {
    pub(super) fn new(address: Address, credentials: Credentials) -> Self {
        let http = Client::builder(TokioExecutor::new()).build_http();
        Self { address, http, credentials, stream: Mutex::new(None), debounces_endpoints: OnceCell::new() }
    }

    pub(super) async fn read(&self, connections: bool, listing: bool) -> anyhow::Result<Reading> {
        ensure!(
            *self.debounces_endpoints.get_or_try_init(|| self.read_eds_debounce()).await?,
            "it runs with {EDS_DEBOUNCE}=false, which puts its pushes out of order"
        );
        let mut reading = Reading::default();
        let bytes = &mut reading.bytes;
        if connections {
            reading.connections =
                Some(take("syncz", self.debug("syncz"), Connection::parse_all, bytes).await?);
        }
        if listing {
            reading.listing = Some(take("configz", self.debug("configz"), Listing::parse, bytes).await?);
        }
        let parse = |reply: &[u8]| Ok((Counters::parse(reply)?, Refusers::parse(reply)));
        (reading.counters, reading.refusers) = take("metrics", self.get("metrics"), parse, bytes).await?;
        Ok(reading)
    }

    /// istiod shows this setting nowhere, so it can only be read from its Pod.
    async fn read_eds_debounce(&self) -> anyhow::Result<bool> {
        let Some(Secure { namespace, pod: Some(pod), .. }) = &self.address.secure else { return Ok(true) };
        let pods: Api<Pod> = Api::namespaced(self.credentials.client.clone(), namespace);
        let pod = kubernetes::in_time(pods.get_opt(pod)).await.context("cannot read its Pod")?;
        let containers = pod.and_then(|pod| pod.spec).into_iter().flat_map(|spec| spec.containers);
        let mut variables = containers.flat_map(|container| container.env.unwrap_or_default());
        Ok(!variables
            .any(|var| var.name == EDS_DEBOUNCE && var.value.as_deref().and_then(go_bool) == Some(false)))
    }

    async fn debug(&self, page: &str) -> anyhow::Result<Bytes> {
        let Some(secure) = &self.address.secure else {
            return self.get(&format!("debug/{page}")).await;
        };
        let mut idle = self.stream.lock().await;
        // It is taken out while in use: after a timeout, a late reply must not answer the next question.
        if let Some(mut stream) = idle.take()
            && let Ok(reply) = stream.ask(page).await
        {
            *idle = Some(stream);
            return Ok(reply);
        }
        // istiod ends every stream after a while, which is no fault.
        let (stream, reply) = DebugStream::open(secure, &self.credentials, page).await?;
        *idle = Some(stream);
        Ok(reply)
    }

    async fn get(&self, path: &str) -> anyhow::Result<Bytes> {
        let response = self.http.get(format!("http://{}/{path}", self.address.monitoring).parse()?).await?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::UNAUTHORIZED => bail!("it shows this only to loopback callers; use --istiod-service"),
            StatusCode::NOT_FOUND => {
                bail!("not found; is this the monitoring port, and is ENABLE_DEBUG_ON_HTTP on?")
            }
            status => bail!("it answered {status}"),
        }
        match Limited::new(response.into_body(), MAX_REPLY).collect().await {
            Ok(body) => Ok(body.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => {
                bail!("the reply is over {} MiB", MAX_REPLY >> 20)
            }
            Err(error) => Err(anyhow::Error::from_boxed(error).context(reply::Error::Truncated)),
        }
    }
}

async fn take<T>(
    page: &'static str,
    reply: impl Future<Output = anyhow::Result<Bytes>>,
    parse: fn(&[u8]) -> Result<T, reply::Error>,
    bytes: &mut usize,
) -> anyhow::Result<T> {
    let late = |_| anyhow!("no whole reply within {}", humantime::format_duration(TIMEOUT));
    let reply = tokio::time::timeout(TIMEOUT, reply).await.map_err(late).flatten().context(page)?;
    *bytes += reply.len();
    parse(&reply).context(page)
}
