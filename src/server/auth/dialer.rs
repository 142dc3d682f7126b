//! Reaches a server's gRPC port, from another replica or from a relay.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context as _;
use http::{HeaderValue, header::AUTHORIZATION};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_rustls::{
    TlsConnector,
    rustls::{ClientConfig, pki_types::ServerName},
};
use tonic::{
    metadata::MetadataMap,
    transport::{Channel, Endpoint},
};

use super::{Settings, pem, tls, tls::Tls};
use crate::logging::describe;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A replica that has frozen is given up after these two together.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(5);

/// With the grpc guard off, it uses neither TLS nor a token.
#[derive(Clone, Default)]
pub struct Dialer {
    trust: Option<Trust>,
    server_name: Option<ServerName<'static>>,
    token_file: Option<PathBuf>,
}

/// Where the CAs come from.
#[derive(Clone)]
enum Trust {
    Replica(Arc<Tls>),
    /// A file, or else the system's. It is read for each connection, so it need not be there at the start.
    File(Option<PathBuf>),
}

impl Trust {
    fn config(&self) -> anyhow::Result<Arc<ClientConfig>> {
        match self {
            Self::Replica(tls) => tls
                .current()
                .client
                .clone()
                .context("replicas check each other's certificates, so add --tls-ca"),
            Self::File(path) => Ok(Arc::new(tls::client(pem::trusted(path.as_deref())?, &[tls::H2])?)),
        }
    }
}

impl Dialer {
    pub(super) fn new(tls: Option<Arc<Tls>>, settings: &Settings) -> Self {
        let trust = tls.map(Trust::Replica);
        Self { trust, server_name: settings.tls_server_name.clone(), token_file: settings.token_file.clone() }
    }

    /// For a program that has no ports of its own. It uses TLS if any of the three is given.
    pub fn for_client(
        ca: Option<PathBuf>,
        server_name: Option<ServerName<'static>>,
        token_file: Option<PathBuf>,
    ) -> Self {
        let is_encrypted = ca.is_some() || server_name.is_some() || token_file.is_some();
        Self { trust: is_encrypted.then_some(Trust::File(ca)), server_name, token_file }
    }

    /// Says what to add, if this replica could not pass another's guard.
    pub fn check(&self) -> anyhow::Result<()> {
        self.trust.as_ref().map(Trust::config).transpose()?;
        self.authorization().map(drop)
    }

    /// A channel to `host:port`. It connects when it is used, and each time with the CAs of that moment.
    pub fn channel(&self, address: &str) -> anyhow::Result<Channel> {
        let endpoint = Endpoint::from_shared(format!("http://{address}"))
            .with_context(|| format!("{address:?} is not a host and a port"))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
            .keep_alive_timeout(KEEPALIVE_TIMEOUT);
        let Some(trust) = self.trust.clone() else { return Ok(endpoint.tcp_nodelay(true).connect_lazy()) };
        let name = match &self.server_name {
            Some(name) => name.clone(),
            None => {
                tls::server_name(endpoint.uri().host().unwrap_or_default()).map_err(anyhow::Error::msg)?
            }
        };
        let address = address.to_owned();
        Ok(endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
            let (config, name, address) = (trust.config(), name.clone(), address.clone());
            async move {
                let config = config.map_err(|error| io::Error::other(describe(&error)))?;
                let tcp = TcpStream::connect(address).await?;
                tcp.set_nodelay(true)?;
                TlsConnector::from(config).connect(name, tcp).await.map(TokioIo::new)
            }
        })))
    }

    /// A gRPC request with this replica's token.
    pub fn request<T>(&self, message: T) -> anyhow::Result<tonic::Request<T>> {
        let headers = self.authorization()?.map(|token| (AUTHORIZATION, token)).into_iter().collect();
        Ok(tonic::Request::from_parts(MetadataMap::from_headers(headers), http::Extensions::new(), message))
    }

    /// The `authorization` header for a call. The file is read each time, since the kubelet replaces it.
    pub fn authorization(&self) -> anyhow::Result<Option<HeaderValue>> {
        if matches!((&self.trust, &self.token_file), (None, _) | (Some(Trust::File(_)), None)) {
            return Ok(None);
        }
        let path = self.token_file.as_ref().context(
            "replicas show each other a token of audience rollcall, so add --token-file; or add --insecure=grpc",
        )?;
        pem::authorization(path).map(Some)
    }
}
