//! The debug pages over istiod's TLS port, where they are resources of an ADS stream.

use std::{io, path::Path, sync::Arc};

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
use tonic::{
    Code, Status, Streaming,
    transport::{Channel, Endpoint},
};

use super::MAX_REPLY;
use crate::{
    kubernetes,
    kubernetes::MANAGER,
    server::{
        auth::{pem, tls},
        istio::{Access, discovery::Secure},
    },
};

const DEBUG_TYPE: &str = "istio.io/debug";
/// The shortest that the API server issues. istiod checks it only when a stream opens.
const TOKEN_SECONDS: i64 = 600;

/// Where trust and a token come from. Both are fetched anew for each stream, so rotation needs no care.
#[derive(Clone)]
pub(in crate::server::istio) struct Credentials {
    pub(in crate::server::istio) client: Client,
    pub(in crate::server::istio) access: Access,
}

impl Credentials {
    async fn connector(&self, namespace: &str) -> anyhow::Result<TlsConnector> {
        let roots = if let Some(path) = &self.access.ca_file {
            pem::read(path)
                .and_then(|text| pem::roots(&text))
                .with_context(|| pem::blame("--istiod-ca-file", path))?
        } else {
            let (api, name) =
                (Api::<ConfigMap>::namespaced(self.client.clone(), namespace), &self.access.ca_config_map);
            let roots = kubernetes::in_time(api.get(name)).await.and_then(|stored| {
                pem::roots(stored.data.unwrap_or_default().get("root-cert.pem").context("no root-cert.pem")?)
            });
            roots.with_context(|| {
                format!("cannot use ConfigMap {name} (see --istiod-ca-configmap and --istiod-ca-file)")
            })?
        };
        Ok(Arc::new(tls::client(roots, &[tls::H2])?).into())
    }

    async fn token(&self, namespace: &str) -> anyhow::Result<String> {
        if let Some(path) = &self.access.token_file {
            return read_token(path);
        }
        let spec = TokenRequestSpec {
            audiences: vec![self.access.audience.clone()],
            expiration_seconds: Some(TOKEN_SECONDS),
            ..TokenRequestSpec::default()
        };
        let request = TokenRequest { spec, ..TokenRequest::default() };
        let accounts: Api<ServiceAccount> = Api::namespaced(self.client.clone(), namespace);
        let (account, params) = (&self.access.service_account, PostParams::default());
        let issued = kubernetes::in_time(accounts.create_token_request(account, &params, &request)).await?;
        Ok(issued.status.context("the API server issued none")?.token)
    }

    /// istiod's own CA always includes the name `istiod`, and istio-csr only the name of each revision's Service.
    async fn connect(&self, istiod: &Secure) -> anyhow::Result<Channel> {
        let tls = self.connector(&istiod.namespace).await?;
        let usual = |service: &str| format!("{service}.{}.svc", istiod.namespace);
        let name = self.access.server_name.clone().unwrap_or_else(|| usual(&istiod.service));
        match connect(&istiod.address, tls.clone(), name).await {
            Err(error) if self.access.server_name.is_none() && istiod.service != "istiod" => {
                connect(&istiod.address, tls, usual("istiod")).await.or(Err(error))
            }
            connected => connected,
        }
    }
}

async fn connect(address: &str, tls: TlsConnector, name: String) -> anyhow::Result<Channel> {
    let (server, target) = (ServerName::try_from(name)?, address.to_owned());
    let connect = tower::service_fn(move |_| {
        let (tls, server, target) = (tls.clone(), server.clone(), target.clone());
        async move {
            let socket = TcpStream::connect(target).await?;
            socket.set_nodelay(true)?;
            io::Result::Ok(TokioIo::new(tls.connect(server, socket).await?))
        }
    });
    // The scheme only keeps tonic from adding TLS of its own: every connection comes from `connect`.
    Ok(Endpoint::try_from(format!("http://{address}"))?.connect_with_connector(connect).await?)
}

fn node(namespace: &str) -> Node {
    let value = Value { kind: Some(Kind::StringValue(namespace.to_owned())) };
    Node {
        id: format!("sidecar~127.0.0.1~{MANAGER}.{namespace}~{namespace}.svc.cluster.local"),
        metadata: Some(Struct { fields: [("NAMESPACE".to_owned(), value)].into() }),
        ..Node::default()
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
        istiod: &Secure,
        credentials: &Credentials,
        page: &str,
    ) -> anyhow::Result<(Self, Bytes)> {
        let channel = credentials.connect(istiod).await?;
        let token = credentials.token(&istiod.namespace).await.context("cannot get a token")?;
        let (requests, outgoing) = mpsc::channel(1);
        requests.send(DiscoveryRequest { node: Some(node(&istiod.namespace)), ..request(page) }).await?;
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
            " (the token must have one of istiod's TOKEN_AUDIENCES, and be of a service account in istiod's namespace)"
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
        fs::write(&file, "a.b.c\r\n").unwrap();
        assert_eq!(read_token(file.path()).unwrap(), "a.b.c");

        file.as_file().set_len(5 << 20).unwrap();
        let refusal = describe(&read_token(file.path()).map(drop).unwrap_err());
        assert!(refusal.contains("--istiod-token-file") && refusal.contains("4 MiB"), "{refusal}");
    }
}
