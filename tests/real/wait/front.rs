//! What may stand between a command and the API server.

use std::{collections::VecDeque, fs, path::PathBuf, sync::Arc, time::Instant};

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use rollcall::{
    kubernetes::Access,
    server::auth::{pem, tls},
};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    runtime::Runtime,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{RootCertStore, ServerConfig},
};

use crate::{cluster::Cluster, support::pki::Pair};

/// The administrator's kubeconfig with a change, in a new file.
pub(super) fn kubeconfig(cluster: &Cluster, change: impl FnOnce(&mut Value)) -> PathBuf {
    let mut kubeconfig = serde_json::from_slice(&fs::read(cluster.kubeconfig("admin")).unwrap()).unwrap();
    change(&mut kubeconfig);
    let path = cluster.kubeconfig(&format!("changed-{}", fastrand::u64(..)));
    fs::write(&path, kubeconfig.to_string()).unwrap();
    path
}

fn listen(runtime: &Runtime) -> (TcpListener, u16) {
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// Passes requests on to the API server as its administrator, unless they are to fail.
pub(super) struct Flaky {
    pub(super) kubeconfig: PathBuf,
    state: Arc<Mutex<Script>>,
}

#[derive(Default)]
struct Script {
    /// The next request that holds these words gets this status. A 429 asks for 2 s.
    faults: VecDeque<(&'static str, u16)>,
    /// When each request came, and the fault that it got.
    log: Vec<(Instant, Option<u16>)>,
}

impl Flaky {
    pub(super) fn start(runtime: &Runtime, cluster: &Cluster) -> Self {
        let access = Access { kubeconfig: Some(cluster.kubeconfig("admin")), context: None };
        let (client, state) = (runtime.block_on(access.client()).unwrap(), Arc::<Mutex<Script>>::default());
        let script = state.clone();
        let pass = async move |request: Request| -> Response {
            let line = format!("{} {}", request.method(), request.uri());
            let fault = {
                let mut script = script.lock();
                let fault =
                    script.faults.pop_front_if(|(words, _)| line.contains(*words)).map(|(_, code)| code);
                script.log.push((Instant::now(), fault));
                fault
            };
            if let Some(code) = fault {
                let retry_after = (code == 429).then_some([("retry-after", "2")]);
                return (StatusCode::from_u16(code).unwrap(), retry_after, "not now").into_response();
            }
            let (head, body) = request.into_parts();
            let body = axum::body::to_bytes(body, 1 << 20).await.unwrap();
            client.send(Request::from_parts(head, body.into())).await.unwrap().map(Body::new)
        };
        let (listener, port) = listen(runtime);
        runtime.spawn(axum::serve(listener, Router::new().fallback(pass)).into_future());
        let kubeconfig = kubeconfig(cluster, |file| {
            file["clusters"][0]["cluster"]["server"] = format!("http://127.0.0.1:{port}").into();
        });
        Self { kubeconfig, state }
    }

    pub(super) fn fail(&self, faults: &[(&'static str, u16)]) {
        *self.state.lock() = Script { faults: faults.iter().copied().collect(), log: Vec::new() };
    }

    /// Every fault was met, and the request after each 429 kept to its `Retry-After`.
    #[track_caller]
    pub(super) fn assert_honoured(&self) {
        let Script { faults, log } = &*self.state.lock();
        assert!(faults.is_empty(), "{faults:?}");
        for pair in log.windows(2).filter(|pair| pair[0].1 == Some(429)) {
            assert!((pair[1].0 - pair[0].0).as_secs() >= 2, "{log:?}");
        }
    }
}

/// An HTTP proxy that tunnels every CONNECT to one loopback port, whatever host it names.
pub(super) struct Tunnel {
    pub(super) port: u16,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Tunnel {
    /// It wants the user `me` with the password `p@ss`.
    pub(super) fn start(runtime: &Runtime, to: u16) -> Self {
        let ((listener, port), heads) = (listen(runtime), Arc::<Mutex<Vec<String>>>::default());
        let log = heads.clone();
        runtime.spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let mut near = BufReader::new(near);
                let head = read_head(&mut near).await;
                let is_allowed = head.contains("Basic bWU6cEBzcw==");
                log.lock().push(head);
                tokio::spawn(async move {
                    if !is_allowed {
                        return near.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").await;
                    }
                    let mut far = TcpStream::connect(("127.0.0.1", to)).await?;
                    near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                    copy_bidirectional(&mut near, &mut far).await.map(drop)
                });
            }
        });
        Self { port, heads }
    }

    /// The first line of each request since the last call.
    pub(super) fn take_requests(&self) -> Vec<String> {
        self.heads.lock().drain(..).map(|head| head.lines().next().unwrap_or_default().to_owned()).collect()
    }
}

async fn read_head(stream: &mut (impl AsyncBufReadExt + Unpin)) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await.is_ok_and(|read| read > 0) {}
    head
}

/// An OIDC issuer that gives `id_token` for the refresh token `again`. Returns its URL.
pub(super) fn issuer(runtime: &Runtime, pair: &Pair, id_token: String) -> String {
    let provider = tls::client(RootCertStore::empty(), &[]).unwrap().crypto_provider().clone();
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(pem::certificates(&pair.cert).unwrap(), pem::key(&pair.key).unwrap());
    let (acceptor, (listener, port)) = (TlsAcceptor::from(Arc::new(config.unwrap())), listen(runtime));
    let url = format!("https://127.0.0.1:{port}");
    let metadata = serde_json::json!({"token_endpoint": format!("{url}/token")}).to_string();
    runtime.spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            let Ok(tls) = acceptor.accept(tcp).await else { continue };
            let mut stream = BufReader::new(tls);
            let head = read_head(&mut stream).await;
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut form = vec![0; length.unwrap_or(0)];
            stream.read_exact(&mut form).await.unwrap();
            let (status, body) = if head.starts_with("GET /.well-known/openid-configuration ") {
                (200, metadata.clone())
            } else if String::from_utf8_lossy(&form).split('&').any(|field| field == "refresh_token=again") {
                (200, serde_json::json!({"id_token": id_token}).to_string())
            } else {
                (400, String::new())
            };
            let reply = format!(
                "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
            _ = stream.write_all(reply.as_bytes()).await;
            _ = stream.shutdown().await;
        }
    });
    url
}
