//! Certificates, and callers that use them.

use std::{
    fs,
    io::{self, Read, Write},
    net::{Ipv4Addr, TcpStream},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};
use rollcall::server::auth::{pem, tls};
use tempfile::TempDir;
use tokio_rustls::{
    TlsConnector,
    rustls::{
        ClientConfig, ClientConnection, StreamOwned,
        sign::{CertifiedKey, SingleCertAndKey},
    },
};
use tonic::transport::{Channel, Endpoint};

use super::{PATIENCE, read_reply};

/// The name in a server's certificate, besides 127.0.0.1.
pub const SERVER_NAME: &str = "rollcall.test";

/// A certificate and its key, as PEM.
#[derive(Clone)]
pub struct Pair {
    pub cert: String,
    pub key: String,
}

pub struct Ca(CertifiedIssuer<'static, KeyPair>);

pub fn spiffe_id(namespace: &str) -> String {
    format!("spiffe://cluster.local/ns/{namespace}/sa/web")
}

pub fn client_config(roots: &str, protocol: &[u8], identity: Option<&Pair>) -> Arc<ClientConfig> {
    let mut config = tls::client(pem::roots(roots).unwrap(), &[protocol]).unwrap();
    if let Some(Pair { cert, key }) = identity {
        let (chain, key) = (pem::certificates(cert).unwrap(), pem::key(key).unwrap());
        let pair = CertifiedKey::from_der(chain, key, config.crypto_provider()).unwrap();
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(pair));
    }
    Arc::new(config)
}

impl Ca {
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("CA {}", fastrand::u64(..)));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// Each name is a URI, an IP address or a DNS name.
    pub fn issue_until(&self, names: &[&str], expiry: SystemTime) -> Pair {
        let (uris, hosts): (Vec<_>, Vec<_>) =
            names.iter().map(|name| (*name).to_owned()).partition(|name| name.contains("://"));
        let mut params = CertificateParams::new(hosts).unwrap();
        params.subject_alt_names.extend(uris.into_iter().map(|uri| SanType::URI(uri.try_into().unwrap())));
        params.not_after = expiry.into();
        let key = KeyPair::generate().unwrap();
        Pair { cert: params.signed_by(&key, &self.0).unwrap().pem(), key: key.serialize_pem() }
    }

    pub fn issue(&self, names: &[&str]) -> Pair {
        self.issue_until(names, SystemTime::now() + Duration::from_hours(24))
    }

    pub fn server(&self) -> Pair {
        self.issue(&[SERVER_NAME, "127.0.0.1"])
    }

    pub fn proxy(&self, namespace: &str) -> Pair {
        self.issue(&[&spiffe_id(namespace)])
    }

    /// What a server of this CA mounts.
    pub fn server_volume(&self) -> Volume {
        Volume::new(&self.server(), &self.pem())
    }

    /// gRPC to a server of this CA. It needs a runtime, and connects when it is used.
    pub fn channel(&self, port: u16, identity: Option<&Pair>) -> Channel {
        let connector = TlsConnector::from(client_config(&self.pem(), tls::H2, identity));
        let connect = tower::service_fn(move |_| {
            let connector = connector.clone();
            async move {
                let tcp = tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
                connector.connect(SERVER_NAME.try_into().unwrap(), tcp).await.map(TokioIo::new)
            }
        });
        Endpoint::from_static("http://rollcall.test").connect_with_connector_lazy(connect)
    }

    /// The status and the whole reply of a GET. Its Host is not loopback, so it is no local caller.
    pub fn https(&self, port: u16, path: &str, token: Option<&str>) -> io::Result<(u16, String)> {
        let tcp = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        tcp.set_read_timeout(Some(PATIENCE))?;
        let client = ClientConnection::new(
            client_config(&self.pem(), b"http/1.1", None),
            SERVER_NAME.try_into().unwrap(),
        );
        exchange(StreamOwned::new(client.unwrap(), tcp), SERVER_NAME, path, token)
    }
}

/// One GET on a connection: the status and the whole reply, headers included.
pub fn exchange(
    mut stream: impl Read + Write,
    host: &str,
    path: &str,
    token: Option<&str>,
) -> io::Result<(u16, String)> {
    let authorization = token.map(|token| format!("authorization: Bearer {token}\r\n")).unwrap_or_default();
    let request = format!("GET {path} HTTP/1.1\r\nhost: {host}\r\n{authorization}connection: close\r\n\r\n");
    stream.write_all(request.as_bytes())?;
    read_reply(stream)
}

/// `tls.crt`, `tls.key` and `ca.crt`, laid out and replaced as the kubelet does a Secret's.
pub struct Volume(TempDir);

#[cfg(unix)]
impl Volume {
    pub fn new(pair: &Pair, ca: &str) -> Self {
        let volume = Self(TempDir::new().unwrap());
        volume.swap(pair, ca);
        for name in ["tls.crt", "tls.key", "ca.crt"] {
            std::os::unix::fs::symlink(Path::new("..data").join(name), volume.path(name)).unwrap();
        }
        volume
    }

    pub fn swap(&self, pair: &Pair, ca: &str) {
        let version = format!("..{}", fastrand::u64(..));
        fs::create_dir(self.path(&version)).unwrap();
        for (name, text) in [("tls.crt", &*pair.cert), ("tls.key", &pair.key), ("ca.crt", ca)] {
            fs::write(self.path(&version).join(name), text).unwrap();
        }
        std::os::unix::fs::symlink(version, self.path("..data_tmp")).unwrap();
        fs::rename(self.path("..data_tmp"), self.path("..data")).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// For `serve` or `bootstrap`.
    pub fn flags(&self) -> String {
        let directory = self.0.path().display();
        format!("--tls-cert {directory}/tls.crt --tls-key {directory}/tls.key --tls-ca {directory}/ca.crt")
    }
}
