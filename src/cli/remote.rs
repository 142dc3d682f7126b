//! Requests to a server's HTTP port, with TLS and a token where it has its guard.

use std::path::PathBuf;

use anyhow::{Context as _, anyhow, bail, ensure};
use axum::body::Body;
use bytes::Bytes;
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

use crate::{
    access::{pem, tls},
    api::NO_SUCH_OBJECT,
    cluster::REQUEST_TIMEOUT,
    object::{Definition, Kind, NO_NAMESPACE, Name},
    view::View,
};

const MAX_REPLY: usize = 256 << 20;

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

/// The server is there, and will be able to answer soon.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct NotYet(String);

/// The server's guard says that the caller lacks a right.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Forbidden(String);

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
        let mut roots = RootCertStore::empty();
        if let Some(path) = &credentials.tls_ca {
            let read = pem::read(path).and_then(|text| pem::roots(&text));
            roots = read.with_context(|| pem::blame("--tls-ca", path))?;
        } else if is_https {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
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
        Ok(self.fetch("/kinds").await?.unwrap_or_default())
    }

    pub(super) async fn object(
        &self,
        name: &Name,
        fresh: bool,
        proxy: Option<&str>,
    ) -> anyhow::Result<Option<View>> {
        let pairs = fresh.then_some(("fresh", "true")).into_iter().chain(proxy.map(|id| ("proxy", id)));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let namespace = if name.kind.namespaced { &name.namespace } else { NO_NAMESPACE };
        self.fetch(&format!("/objects/{}/{namespace}/{}?{query}", name.kind.resource(), name.name)).await
    }

    pub(super) async fn objects(&self, kind: &Kind, namespace: Option<&str>) -> anyhow::Result<Vec<View>> {
        let within = namespace.filter(|_| kind.namespaced).map(|name| format!("/{name}")).unwrap_or_default();
        Ok(self.fetch(&format!("/objects/{}{within}", kind.resource())).await?.unwrap_or_default())
    }

    /// Reads any other route under `/api/v1`.
    pub(super) async fn ask<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.fetch(path).await?.with_context(|| format!("{} does not answer as rollcall does", self.base))
    }

    /// `None` if there is no such object.
    async fn fetch<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<Option<T>> {
        let base = &self.base;
        let exchange = async {
            let (head, body) = self.get(format!("{base}/api/v1{path}").parse()?).await?.into_parts();
            match Limited::new(body, MAX_REPLY).collect().await {
                Ok(body) => Ok((head.status, body.to_bytes())),
                Err(error) if error.is::<LengthLimitError>() => {
                    anyhow::bail!("its reply is larger than {} MiB", MAX_REPLY >> 20)
                }
                Err(error) => Err(anyhow::Error::from_boxed(error)),
            }
        };
        let reply =
            tokio::time::timeout(REQUEST_TIMEOUT, exchange).await.context("no answer in time").flatten();
        let (status, body) = reply.with_context(|| {
            let trust = if base.starts_with("https") { " and a certificate from --tls-ca" } else { "" };
            format!("cannot reach {base} (is `rollcall serve` running, with this as its --http-addr{trust}?)")
        })?;
        if status.is_success() {
            return serde_json::from_slice(&body)
                .map(Some)
                .with_context(|| format!("{base} does not answer as rollcall does"));
        }
        let failure: Value = serde_json::from_slice(&body).unwrap_or_default();
        match failure["message"].as_str() {
            _ if failure["reason"] == NO_SUCH_OBJECT => Ok(None),
            // An older server tracks only the built-in kinds.
            _ if failure["reason"] == "NoSuchRoute" && path == "/kinds" => Ok(None),
            Some(message) => Err(match status {
                StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => {
                    NotYet(message.to_owned()).into()
                }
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
