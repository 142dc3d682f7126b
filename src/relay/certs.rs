//! TLS on both sides, with Envoy Gateway's own certificate.
//!
//! The relay shows that certificate to Envoy Gateway only for a proxy that has shown one of the same CA. So it is Envoy
//! Gateway that decides whether a proxy needs one, and the relay cannot let in more than it would.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context as _, ensure};
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::{io::BufReader, net::TcpStream};
use tokio_rustls::{
    TlsAcceptor, TlsConnector, client,
    rustls::{
        ClientConfig, ServerConfig, SignatureScheme,
        client::{ResolvesClientCert, Resumption},
        pki_types::{CertificateDer, ServerName},
        server::{NoServerSessionStorage, WebPkiClientVerifier},
        sign::{CertifiedKey, SingleCertAndKey},
        version::TLS13,
    },
    server,
};
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

use crate::{
    logging::Outage,
    server::auth::{pem, tls},
};

const FILES: [&str; 3] = ["tls.crt", "tls.key", "ca.crt"];
/// rustls asks for 4 KiB at a time, which would make a system call of each.
const READ_BUFFER: usize = 32 << 10;
/// Above what a connection gathers for one write.
const SEND_BUFFER: usize = 96 << 10;
/// For a slow proxy, the kernel would let megabytes pile up from Envoy Gateway, and charge them to the relay.
const RECEIVE_BUFFER: usize = 128 << 10;

struct Loaded {
    texts: Vec<String>,
    server: Arc<ServerConfig>,
    client: Arc<ClientConfig>,
    /// A name in the certificate, which Envoy Gateway shows too.
    name: ServerName<'static>,
}

pub(super) struct Certs {
    directory: PathBuf,
    loaded: Mutex<Arc<Loaded>>,
    outage: Outage,
}

/// A proxy's connection, and the one that it has to Envoy Gateway.
pub(super) struct Pair {
    pub(super) proxy: server::TlsStream<TcpStream>,
    pub(super) upstream: client::TlsStream<BufReader<TcpStream>>,
    pub(super) has_certificate: bool,
}

/// Shows no certificate, and notes whether one was asked for.
#[derive(Debug, Default)]
struct Anonymous(AtomicBool);

impl ResolvesClientCert for Anonymous {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.store(true, Ordering::Relaxed);
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

impl Certs {
    pub(super) fn load(directory: PathBuf) -> anyhow::Result<Self> {
        let loaded =
            read(&directory).and_then(Loaded::new).with_context(|| pem::blame("--certs", &directory))?;
        Ok(Self {
            directory,
            loaded: Mutex::new(Arc::new(loaded)),
            outage: Outage::new("reading the files in --certs"),
        })
    }

    /// Like Envoy Gateway, it reads the files for each connection. If they are broken, the last good ones stay in use.
    fn current(&self) -> Arc<Loaded> {
        let last = self.loaded.lock().clone();
        let reloaded = read(&self.directory)
            .and_then(|texts| (texts != last.texts).then(|| Loaded::new(texts)).transpose());
        let Some(new) = self.outage.note(reloaded).flatten().map(Arc::new) else { return last };
        *self.loaded.lock() = new.clone();
        new
    }

    /// `None` if the client left without a word, as a TCP probe does.
    pub(super) async fn shake_hands(
        &self,
        tcp: TcpStream,
        upstream: &str,
    ) -> anyhow::Result<Option<Box<Pair>>> {
        if tcp.peek(&mut [0]).await.unwrap_or(0) == 0 {
            return Ok(None);
        }
        tcp.set_nodelay(true)?;
        let loaded = self.current();
        let mut proxy = TlsAcceptor::from(loaded.server.clone())
            .accept(tcp)
            .await
            .context("the proxy's TLS handshake failed")?;
        proxy.get_mut().1.set_buffer_limit(Some(SEND_BUFFER));
        let has_certificate = proxy.get_ref().1.peer_certificates().is_some_and(|chain| !chain.is_empty());
        let (mut config, anonymous) = (loaded.client.clone(), Arc::new(Anonymous::default()));
        if !has_certificate {
            Arc::make_mut(&mut config).client_auth_cert_resolver = anonymous.clone();
        }
        let connect = async {
            let tcp = TcpStream::connect(upstream).await?;
            tcp.set_nodelay(true)?;
            SockRef::from(&tcp).set_recv_buffer_size(RECEIVE_BUFFER)?;
            let tcp = BufReader::with_capacity(READ_BUFFER, tcp);
            TlsConnector::from(config).connect(loaded.name.clone(), tcp).await
        };
        let upstream = connect.await.with_context(|| format!("cannot reach Envoy Gateway at {upstream}"))?;
        ensure!(
            !anonymous.0.load(Ordering::Relaxed),
            "Envoy Gateway demands a client certificate, and the proxy has none"
        );
        Ok(Some(Box::new(Pair { proxy, upstream, has_certificate })))
    }
}

fn read(directory: &std::path::Path) -> anyhow::Result<Vec<String>> {
    FILES.iter().map(|file| pem::read(&directory.join(file)).context(*file)).collect()
}

impl Loaded {
    fn new(texts: Vec<String>) -> anyhow::Result<Self> {
        let chain = pem::certificates(&texts[0]).context(FILES[0])?;
        let name = first_name(&chain[0]).context("tls.crt has no DNS name")?;
        let key = pem::key(&texts[1]).context(FILES[1])?;
        let pair = CertifiedKey::from_der(chain, key, &tls::provider())
            .context("tls.key is not the key of tls.crt")?;
        let (pair, roots) =
            (Arc::new(SingleCertAndKey::from(pair)), Arc::new(pem::roots(&texts[2]).context(FILES[2])?));

        let clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), tls::provider());
        let mut server = ServerConfig::builder_with_provider(tls::provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(clients.allow_unauthenticated().build()?)
            .with_cert_resolver(pair.clone());
        server.alpn_protocols = vec![tls::H2.to_vec()];
        let mut client = tls::client(roots, &[tls::H2])?;
        client.client_auth_cert_resolver = pair;
        // A resumed session would skip the check of the client's certificate, on either side.
        (server.session_storage, server.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        client.resumption = Resumption::disabled();
        Ok(Self { texts, server: Arc::new(server), client: Arc::new(client), name })
    }
}

fn first_name(certificate: &CertificateDer<'_>) -> Option<ServerName<'static>> {
    let (_, certificate) = X509Certificate::from_der(certificate).ok()?;
    certificate.subject_alternative_name().ok()??.value.general_names.iter().find_map(|name| match name {
        GeneralName::DNSName(name) => tls::server_name(&name.replacen('*', "any", 1)).ok(),
        _ => None,
    })
}
