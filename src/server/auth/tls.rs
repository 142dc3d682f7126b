//! TLS settings, made from files and made anew when those change.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context as _, anyhow, ensure};
use parking_lot::Mutex;
use tokio_rustls::rustls::{
    self, ClientConfig, RootCertStore, ServerConfig,
    crypto::{CryptoProvider, ring},
    pki_types::ServerName,
    server::{NoServerSessionStorage, WebPkiClientVerifier, danger::ClientCertVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
};

use super::{
    Port, Settings, pem,
    spiffe::{Admission, Leaf},
};
use crate::logging::describe;

/// The files are read rather than watched: that also sees a swapped symlink, on any file system.
const POLL: Duration = Duration::from_millis(500);
pub const H2: &[u8] = b"h2";

#[expect(deprecated, reason = "it is the provider that kube is built with")]
pub fn provider() -> Arc<CryptoProvider> {
    // A client offers the first. By default that is P-384, which takes ring far longer.
    let kx_groups = vec![ring::kx_group::X25519, ring::kx_group::SECP256R1, ring::kx_group::SECP384R1];
    Arc::new(CryptoProvider { kx_groups, ..ring::default_provider() })
}

pub fn server_name(text: &str) -> Result<ServerName<'static>, &'static str> {
    ServerName::try_from(text.trim_matches(['[', ']']).to_owned())
        .map_err(|_| "it must be a DNS name or an IP address, such as rollcall.rollcall-system.svc")
}

pub fn client(roots: impl Into<Arc<RootCertStore>>, protocols: &[&[u8]]) -> anyhow::Result<ClientConfig> {
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
    Ok(config)
}

struct Files {
    cert: PathBuf,
    key: PathBuf,
    ca: Option<PathBuf>,
    trust_domains: Vec<String>,
}

/// What the files held at one moment.
#[derive(Clone, PartialEq, Eq)]
struct Texts {
    cert: String,
    key: String,
    ca: Option<String>,
}

/// All that is made from one good set of files.
pub(super) struct Loaded {
    /// `None` without a CA, as is `client`.
    xds: Option<Arc<ServerConfig>>,
    grpc: Arc<ServerConfig>,
    http: Arc<ServerConfig>,
    pub(super) client: Option<Arc<ClientConfig>>,
    pub(super) admission: Admission,
    expires: SystemTime,
}

impl Loaded {
    pub(super) fn server(&self, port: Port) -> Option<Arc<ServerConfig>> {
        match port {
            Port::Xds => self.xds.clone(),
            Port::Grpc => Some(self.grpc.clone()),
            Port::Http => Some(self.http.clone()),
        }
    }
}

impl Files {
    fn read(&self) -> Result<Texts, String> {
        let read = |flag, path: &Path| {
            pem::read(path).map_err(|error| describe(&error.context(pem::blame(flag, path))))
        };
        Ok(Texts {
            cert: read("--tls-cert", &self.cert)?,
            key: read("--tls-key", &self.key)?,
            ca: self.ca.as_deref().map(|path| read("--tls-ca", path)).transpose()?,
        })
    }

    fn identity(&self, texts: &Texts) -> anyhow::Result<(Arc<CertifiedKey>, Leaf)> {
        let (cert, key) = (|| pem::blame("--tls-cert", &self.cert), || pem::blame("--tls-key", &self.key));
        let chain = pem::certificates(&texts.cert).with_context(cert)?;
        let leaf = Leaf::parse(&chain[0]).with_context(cert)?;
        ensure!(
            leaf.expires > SystemTime::now(),
            "{}: it expired at {}",
            cert(),
            humantime::format_rfc3339_seconds(leaf.expires)
        );
        let pair = CertifiedKey::from_der(chain, pem::key(&texts.key).with_context(key)?, &provider());
        let pair = pair.map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                anyhow!("{}: it is not the key of the first certificate in {}", key(), self.cert.display())
            }
            rustls::Error::InvalidCertificate(_) => anyhow!("{}: it must be X.509 v3 ({error})", cert()),
            _ => anyhow!("{}: it must be RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519", key()),
        })?;
        Ok((Arc::new(pair), leaf))
    }

    fn load(&self, texts: Result<Texts, String>) -> anyhow::Result<Loaded> {
        let texts = texts.map_err(anyhow::Error::msg)?;
        let (pair, leaf) = self.identity(&texts)?;
        let roots = (texts.ca.as_ref().zip(self.ca.as_ref()))
            .map(|(text, path)| pem::roots(text).map(Arc::new).with_context(|| pem::blame("--tls-ca", path)))
            .transpose()?;
        let server = |clients: Arc<dyn ClientCertVerifier>, protocol: &[u8]| {
            let mut config = ServerConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()?
                .with_client_cert_verifier(clients)
                .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair.clone())));
            config.alpn_protocols = vec![protocol.to_vec()];
            // A resumed session would skip the check of the client's certificate.
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
            anyhow::Ok(Arc::new(config))
        };
        let mutual =
            |roots| server(WebPkiClientVerifier::builder_with_provider(roots, provider()).build()?, H2);
        Ok(Loaded {
            xds: roots.clone().map(mutual).transpose()?,
            grpc: server(WebPkiClientVerifier::no_client_auth(), H2)?,
            http: server(WebPkiClientVerifier::no_client_auth(), b"http/1.1")?,
            client: roots.map(|roots| client(roots, &[H2]).map(Arc::new)).transpose()?,
            expires: leaf.expires,
            admission: Admission { trust_domains: self.trust_domains.clone(), own_ids: leaf.uris },
        })
    }
}

pub(super) struct Tls {
    files: Files,
    first: Result<Texts, String>,
    loaded: Mutex<Arc<Loaded>>,
}

impl Tls {
    pub(super) fn load(settings: &Settings) -> anyhow::Result<Option<Self>> {
        let Some((cert, key)) = settings.tls_cert.clone().zip(settings.tls_key.clone()) else {
            return Ok(None);
        };
        let files =
            Files { cert, key, ca: settings.tls_ca.clone(), trust_domains: settings.trust_domain.clone() };
        let first = files.read();
        let loaded = Mutex::new(Arc::new(files.load(first.clone())?));
        Ok(Some(Self { files, first, loaded }))
    }

    pub(super) fn current(&self) -> Arc<Loaded> {
        self.loaded.lock().clone()
    }

    pub(super) async fn follow(self: Arc<Self>) {
        let (mut previous, mut tried) = (self.first.clone(), self.first.clone());
        let mut was_expired = false;
        loop {
            tokio::time::sleep(POLL).await;
            let tls = self.clone();
            let Ok(texts) = tokio::task::spawn_blocking(move || tls.files.read()).await else { continue };
            // A bundle that is still being written can look whole, so it must read the same twice.
            if texts == previous && texts != tried {
                tried.clone_from(&texts);
                self.replace(texts.clone());
            }
            previous = texts;
            let is_expired = self.current().expires < SystemTime::now();
            if is_expired && !was_expired {
                tracing::error!("the certificate in --tls-cert has expired, so nobody can connect; renew it");
            }
            was_expired = is_expired;
        }
    }

    fn replace(&self, texts: Result<Texts, String>) {
        match self.files.load(texts) {
            Ok(loaded) => {
                let expires = humantime::format_rfc3339_seconds(loaded.expires);
                *self.loaded.lock() = Arc::new(loaded);
                tracing::info!(%expires, "the TLS files changed, and new connections use them");
            }
            Err(error) => tracing::warn!(error = describe(&error), "keeping the last good TLS files"),
        }
    }
}
