//! Requests to a server's HTTP port, with TLS and a token where it has its guard.

use std::{io, path::PathBuf};

use anyhow::{Context as _, anyhow, bail, ensure};
use axum::body::Body;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use http::{HeaderValue, Request, Response, StatusCode, header::AUTHORIZATION};
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_rustls::rustls::{RootCertStore, pki_types::ServerName};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};

use super::{reader::Scope, retry, retry::Busy};
use crate::{
    kubernetes::REQUEST_TIMEOUT,
    model::{
        object::{Definition, Kind, NO_NAMESPACE, Name},
        view::View,
    },
    rollout::goal::{Missing, Seen},
    server::{
        api::{NO_SUCH_OBJECT, changes::HEARTBEAT},
        auth::{pem, tls},
    },
};

const MAX_REPLY: usize = 256 << 20;
/// Far longer than an object's name.
const MAX_LINE: usize = 64 << 10;

#[derive(Default, clap::Args)]
pub(super) struct Credentials {
    /// The CAs of an https --server, as PEM [default: the system's]
    #[arg(long, value_name = "FILE", requires = "server")]
    tls_ca: Option<PathBuf>,
    /// The name that its certificate must have [default: the host in its URL]
    #[arg(long, value_name = "NAME", requires = "server", value_parser = tls::server_name)]
    tls_server_name: Option<ServerName<'static>>,
    /// A token for it, as from `kubectl create token ACCOUNT --audience rollcall`
    #[arg(long, value_name = "FILE", requires = "server")]
    token_file: Option<PathBuf>,
}

impl Credentials {
    fn need_tls(&self) -> bool {
        self.tls_ca.is_some() || self.tls_server_name.is_some() || self.token_file.is_some()
    }
}

/// The server's guard says that the caller lacks a right.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Forbidden(String);

#[derive(Clone)]
pub(super) struct Remote {
    /// Its URL, with no slash at the end.
    base: String,
    client: Client<HttpsConnector<HttpConnector>, Empty<Bytes>>,
    authorization: Option<HeaderValue>,
    /// Read again for each request, since a watch can outlast a token. `None` for a pipe.
    token_file: Option<PathBuf>,
}

impl Remote {
    pub(super) fn new(url: &str, credentials: &Credentials) -> anyhow::Result<Self> {
        let scheme = if credentials.need_tls() { "https" } else { "http" };
        let base = if url.contains("://") { url.to_owned() } else { format!("{scheme}://{url}") };
        let is_https = base.starts_with("https://");
        ensure!(
            (is_https || base.starts_with("http://")) && base.parse::<http::Uri>().is_ok(),
            "--server must be like http://127.0.0.1:18002 or https://rollcall.rollcall-system.svc:18002"
        );
        ensure!(
            is_https || !credentials.need_tls(),
            "--token-file and the --tls flags need a --server that starts with https://"
        );
        let roots =
            if is_https { pem::trusted(credentials.tls_ca.as_deref())? } else { RootCertStore::empty() };
        let mut connector =
            HttpsConnectorBuilder::new().with_tls_config(tls::client(roots, &[])?).https_or_http();
        if let Some(name) = credentials.tls_server_name.clone() {
            connector = connector.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        Ok(Self {
            base: base.trim_end_matches('/').to_owned(),
            client: Client::builder(TokioExecutor::new()).build(connector.enable_http1().build()),
            authorization: credentials.token_file.as_deref().map(pem::authorization).transpose()?,
            token_file: credentials.token_file.clone().filter(|path| path.is_file()),
        })
    }

    /// The kinds that it tracks besides those built in.
    pub(super) async fn kinds(&self) -> anyhow::Result<Vec<Definition>> {
        self.ask("/kinds").await
    }

    pub(super) async fn object(&self, name: &Name, fresh: bool, proxy: Option<&str>) -> anyhow::Result<Seen> {
        let pairs = fresh.then_some(("fresh", "true")).into_iter().chain(proxy.map(|id| ("proxy", id)));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let namespace = if name.kind.namespaced { &name.namespace } else { NO_NAMESPACE };
        let path = format!("/objects/{}/{namespace}/{}?{query}", name.kind.resource(), name.name);
        Ok(self.fetch(&path).await?.map_or_else(Seen::Missing, Seen::Object))
    }

    pub(super) async fn objects(&self, kind: &Kind, scope: Scope<'_>) -> anyhow::Result<Vec<View>> {
        let namespace = scope.namespace.filter(|_| kind.namespaced);
        let within = namespace.map(|name| format!("/{name}")).unwrap_or_default();
        let pairs = scope.selector.map(|selector| ("labelSelector", selector.to_string())).into_iter();
        let pairs = pairs.chain(scope.fresh.then(|| ("fresh", "true".to_owned())));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        Ok(self.fetch(&format!("/objects/{}{within}?{query}", kind.resource())).await?.unwrap_or_default())
    }

    /// The names of the objects of a kind and namespace as they change, or just those of `only`.
    pub(super) async fn changes(
        &self,
        kind: &Kind,
        namespace: &str,
        only: Option<&str>,
    ) -> anyhow::Result<impl Stream<Item = anyhow::Result<String>> + use<>> {
        let namespace = if kind.namespaced { namespace } else { NO_NAMESPACE };
        let name = only.map(|name| format!("/{name}")).unwrap_or_default();
        let uri = format!("{}/api/v1/changes/{}/{namespace}{name}", self.base, kind.resource());
        let (head, body) = tokio::time::timeout(REQUEST_TIMEOUT, self.get(uri.parse()?)).await??.into_parts();
        let message = format!("{} answered {}", self.base, head.status);
        if let Some(pause) = retry::asked_by(head.status, &head.headers) {
            return Err(Busy { message, pause }.into());
        }
        ensure!(head.status.is_success(), message);
        let bytes = StreamReader::new(TryStreamExt::map_err(body.into_data_stream(), io::Error::other));
        let lines = FramedRead::new(bytes, LinesCodec::new_with_max_length(MAX_LINE));
        let lines = tokio_stream::StreamExt::timeout(lines, HEARTBEAT * 4).map(|line| anyhow::Ok(line??));
        Ok(lines.try_filter_map(async |line| {
            Ok((!line.is_empty()).then(|| serde_json::from_str(&line)).transpose()?)
        }))
    }

    /// Reads any other route under `/api/v1`.
    pub(super) async fn ask<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.fetch(path)
            .await?
            .ok()
            .with_context(|| format!("{} does not answer as rollcall does", self.base))
    }

    async fn fetch<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<Result<T, Missing>> {
        let base = &self.base;
        let exchange = async {
            let (head, body) = self.get(format!("{base}/api/v1{path}").parse()?).await?.into_parts();
            match Limited::new(body, MAX_REPLY).collect().await {
                Ok(body) => Ok((head, body.to_bytes())),
                Err(error) if error.is::<LengthLimitError>() => {
                    anyhow::bail!("its reply is larger than {} MiB", MAX_REPLY >> 20)
                }
                Err(error) => Err(anyhow::Error::from_boxed(error)),
            }
        };
        let reply =
            tokio::time::timeout(REQUEST_TIMEOUT, exchange).await.context("no answer in time").flatten();
        let (head, body) = reply.with_context(|| {
            let trust = if base.starts_with("https") { " and a certificate from --tls-ca" } else { "" };
            format!("cannot reach {base} (is `rollcall serve` running, with this as its --http-addr{trust}?)")
        })?;
        let status = head.status;
        if status.is_success() {
            return serde_json::from_slice(&body)
                .map(Ok)
                .with_context(|| format!("{base} does not answer as rollcall does"));
        }
        let failure: Value = serde_json::from_slice(&body).unwrap_or_default();
        let message = failure["message"].as_str();
        let own_words = message.filter(|_| status == StatusCode::SERVICE_UNAVAILABLE).map(str::to_owned);
        if let Some(pause) = retry::asked_by(status, &head.headers) {
            let detail = message.map(|message| format!(": {message}")).unwrap_or_default();
            let message = own_words.unwrap_or_else(|| format!("{base} answered {status}{detail}"));
            return Err(Busy { message, pause }.into());
        }
        match message {
            _ if failure["reason"] == NO_SUCH_OBJECT => Ok(Err(Missing {
                deleted: failure["deleted"] == true,
                proxy_known: failure["proxy"]["known"] == true,
            })),
            Some(message) => Err(match status {
                StatusCode::FORBIDDEN => Forbidden(format!("{base} answered {status}: {message}")).into(),
                StatusCode::UNAUTHORIZED => anyhow!("{base} answered {status}: {message} (see --token-file)"),
                _ => anyhow!("{base} answered {status}: {message}"),
            }),
            None => bail!("{base} answered {status}, and not as rollcall does"),
        }
    }

    async fn get(&self, uri: http::Uri) -> anyhow::Result<Response<Body>> {
        let mut request = Request::get(uri).body(Empty::new())?;
        let renewed = self.token_file.as_deref().and_then(|path| pem::authorization(path).ok());
        if let Some(authorization) = renewed.or_else(|| self.authorization.clone()) {
            request.headers_mut().insert(AUTHORIZATION, authorization);
        }
        Ok(self.client.request(request).await?.map(Body::new))
    }
}
