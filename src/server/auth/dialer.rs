//! Reaches another replica's grpc door.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context as _, ensure};
use http::{HeaderValue, header::AUTHORIZATION};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, rustls::pki_types::ServerName};
use tonic::{
    metadata::MetadataMap,
    transport::{Channel, Endpoint},
};

use super::{
    Settings, pem,
    tls::{self, Tls},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A replica that has frozen is given up after these two together.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(5);

/// With the grpc guard off, it uses neither TLS nor a token.
#[derive(Clone, Default)]
pub struct Dialer {
    tls: Option<Arc<Tls>>,
    server_name: Option<ServerName<'static>>,
    token_file: Option<PathBuf>,
}

impl Dialer {
    pub(super) fn new(tls: Option<Arc<Tls>>, settings: &Settings) -> Self {
        Self { tls, server_name: settings.tls_server_name.clone(), token_file: settings.token_file.clone() }
    }

    /// Says what to add, if this replica could not pass another's guard.
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.tls.as_ref().is_none_or(|tls| tls.current().client.is_some()),
            "replicas check each other's certificates, so add --tls-ca"
        );
        self.authorization().map(drop)
    }

    /// A channel to `host:port`. It connects when it is used, and each time with the CAs of that moment.
    pub fn channel(&self, address: &str) -> anyhow::Result<Channel> {
        let endpoint = Endpoint::from_shared(format!("http://{address}"))
            .with_context(|| format!("{address:?} is not a host and a port"))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
            .keep_alive_timeout(KEEPALIVE_TIMEOUT);
        let Some(tls) = self.tls.clone() else { return Ok(endpoint.tcp_nodelay(true).connect_lazy()) };
        let name = match &self.server_name {
            Some(name) => name.clone(),
            None => {
                tls::server_name(endpoint.uri().host().unwrap_or_default()).map_err(anyhow::Error::msg)?
            }
        };
        let address = address.to_owned();
        Ok(endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
            let (config, name, address) = (tls.current().client.clone(), name.clone(), address.clone());
            async move {
                let config = config.ok_or_else(|| io::Error::other("there is no --tls-ca"))?;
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
        if self.tls.is_none() {
            return Ok(None);
        }
        let path = self.token_file.as_ref().context(
            "replicas show each other a token of audience rollcall, so add --token-file; or add --insecure=grpc",
        )?;
        pem::authorization(path).map(Some)
    }
}
