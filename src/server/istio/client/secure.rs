//! The debug pages over istiod's TLS port, where they are resources of an ADS stream.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context as _, anyhow};
use bytes::Bytes;
use envoy_types::pb::{
    envoy::{
        config::core::v3::Node,
        service::discovery::v3::{
            DiscoveryRequest, DiscoveryResponse,
            aggregated_discovery_service_client::AggregatedDiscoveryServiceClient,
        },
    },
    google::protobuf::{Struct, Value, value::Kind},
};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    core::v1::{ConfigMap, ServiceAccount},
};
use kube::{Api, Client, api::PostParams};
use tokio::{net::TcpStream, sync::mpsc};
use tokio_rustls::{TlsConnector, rustls::pki_types::ServerName};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status, Streaming, transport::Endpoint};

use super::MAX_REPLY;
use crate::{
    access::{pem, tls},
    cluster::{self, MANAGER},
};

const DEBUG_TYPE: &str = "istio.io/debug";
const ROOT_CONFIG_MAP: &str = "istio-ca-root-cert";
const AUDIENCE: &str = "istio-ca";
/// The shortest that the API server issues. istiod checks it only when a stream opens.
const TOKEN_SECONDS: i64 = 600;

/// Where trust and a token come from. Both are fetched anew for each stream, so rotation needs no care.
#[derive(Clone)]
pub(in crate::istio) struct Credentials {
    pub(in crate::istio) client: Client,
    /// istiod's own.
    pub(in crate::istio) namespace: String,
    pub(in crate::istio) service_account: String,
    pub(in crate::istio) token_file: Option<PathBuf>,
}

impl Credentials {
    async fn connector(&self) -> anyhow::Result<TlsConnector> {
        let config_maps: Api<ConfigMap> = Api::namespaced(self.client.clone(), &self.namespace);
        let stored = cluster::in_time(config_maps.get(ROOT_CONFIG_MAP)).await?;
        let bundle =
            stored.data.and_then(|mut data| data.remove("root-cert.pem")).context("no root-cert.pem")?;
        Ok(Arc::new(tls::client(pem::roots(&bundle)?, &[tls::H2])?).into())
    }

    async fn token(&self) -> anyhow::Result<String> {
        if let Some(path) = &self.token_file {
            return read_token(path);
        }
        let spec = TokenRequestSpec {
            audiences: vec![AUDIENCE.to_owned()],
            expiration_seconds: Some(TOKEN_SECONDS),
            ..TokenRequestSpec::default()
        };
        let request = TokenRequest { spec, ..TokenRequest::default() };
        let accounts: Api<ServiceAccount> = Api::namespaced(self.client.clone(), &self.namespace);
        let params = PostParams::default();
        let issued =
            cluster::in_time(accounts.create_token_request(&self.service_account, &params, &request)).await?;
        Ok(issued.status.context("the API server issued none")?.token)
    }

    fn node(&self) -> Node {
        let namespace = &self.namespace;
        let value = Value { kind: Some(Kind::StringValue(namespace.clone())) };
        Node {
            id: format!("sidecar~127.0.0.1~{MANAGER}.{namespace}~{namespace}.svc.cluster.local"),
            metadata: Some(Struct { fields: [("NAMESPACE".to_owned(), value)].into() }),
            ..Node::default()
        }
    }
}

fn read_token(path: &Path) -> anyhow::Result<String> {
    let text = pem::read(path).with_context(|| pem::blame("--istiod-token-file", path))?;
    Ok(text.trim().to_owned())
}

pub(super) struct DebugStream {
    requests: mpsc::Sender<DiscoveryRequest>,
    responses: Streaming<DiscoveryResponse>,
}

fn request(page: &str) -> DiscoveryRequest {
    let resource_names = vec![page.to_owned()];
    DiscoveryRequest { type_url: DEBUG_TYPE.to_owned(), resource_names, ..DiscoveryRequest::default() }
}

impl DebugStream {
    /// istiod answers the call only once it has been asked something, so this reads the first page too.
    pub(super) async fn open(
        address: &str,
        credentials: &Credentials,
        page: &str,
    ) -> anyhow::Result<(Self, Bytes)> {
        let tls = credentials
            .connector()
            .await
            .with_context(|| format!("cannot use ConfigMap {ROOT_CONFIG_MAP}"))?;
        let token = credentials.token().await.context("cannot get a token")?;
        let server = ServerName::try_from(format!("istiod.{}.svc", credentials.namespace))?;
        let target = address.to_owned();
        let connect = tower::service_fn(move |_| {
            let (tls, server, target) = (tls.clone(), server.clone(), target.clone());
            async move {
                let socket = TcpStream::connect(target).await?;
                socket.set_nodelay(true)?;
                io::Result::Ok(TokioIo::new(tls.connect(server, socket).await?))
            }
        });
        // The scheme only keeps tonic from adding TLS of its own: every connection comes from `connect`.
        let channel =
            Endpoint::try_from(format!("http://{address}"))?.connect_with_connector(connect).await?;

        let (requests, outgoing) = mpsc::channel(1);
        requests.send(DiscoveryRequest { node: Some(credentials.node()), ..request(page) }).await?;
        let mut call = tonic::Request::new(ReceiverStream::new(outgoing));
        let mut bearer: tonic::metadata::AsciiMetadataValue = format!("Bearer {token}").parse()?;
        bearer.set_sensitive(true);
        call.metadata_mut().insert("authorization", bearer);
        let mut client = AggregatedDiscoveryServiceClient::new(channel).max_decoding_message_size(MAX_REPLY);
        let responses = client.stream_aggregated_resources(call).await.map_err(|status| explain(&status))?;
        let mut stream = Self { requests, responses: responses.into_inner() };
        let reply = stream.reply().await?;
        Ok((stream, reply))
    }

    pub(super) async fn ask(&mut self, page: &str) -> anyhow::Result<Bytes> {
        self.requests.send(request(page)).await?;
        self.reply().await
    }

    async fn reply(&mut self) -> anyhow::Result<Bytes> {
        let response = self.responses.message().await.map_err(|status| explain(&status))?;
        let resource = response.context("it ended the stream")?.resources.into_iter().next();
        let body = Bytes::from(resource.context("the reply is empty")?.value);
        anyhow::ensure!(!body.starts_with(b"404"), "not found; is ENABLE_DEBUG_ON_HTTP on?");
        Ok(body)
    }
}

fn explain(status: &Status) -> anyhow::Error {
    let hint = match status.code() {
        Code::PermissionDenied | Code::Unauthenticated => {
            " (the token must have the audience istio-ca, and be of a service account in istiod's namespace)"
        }
        _ => "",
    };
    anyhow!("{:?}: {}{hint}", status.code(), status.message())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::logging::describe;

    #[test]
    fn a_token_file_is_read_as_the_others_are_and_within_their_limit() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "\u{feff}a.b.c\r\n").unwrap();
        assert_eq!(read_token(file.path()).unwrap(), "a.b.c");

        file.as_file().set_len(5 << 20).unwrap();
        let refusal = describe(&read_token(file.path()).map(drop).unwrap_err());
        assert!(refusal.contains("--istiod-token-file") && refusal.contains("4 MiB"), "{refusal}");
    }
}
