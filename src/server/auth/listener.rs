//! Accepts connections, and does their TLS handshakes concurrently.

use std::{
    collections::BTreeMap,
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{extract::connect_info::Connected, serve::IncomingStream};
use futures::{Stream, stream};
use governor::{DefaultDirectRateLimiter, RateLimiter};
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::Handle,
    task::{AbortHandle, JoinSet},
};
use tokio_rustls::TlsAcceptor;

use super::{
    Connection, ConnectionInfo, InvalidIdentity, Port,
    idle::{IdleConnections, MAX_IDLE},
    spiffe::Leaf,
    tls::{Loaded, Tls},
};
use crate::logging::COMPLAINTS;

/// Beyond this, the oldest handshake is dropped, so that silent connections cannot keep others out.
const MAX_HANDSHAKES: usize = 8192;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A proxy with an invalid identity stays connected for this long, so that it can be told why. A TLS alert has no text.
const INVALID_IDENTITY_LIFE: Duration = Duration::from_secs(20);
/// How often to look for connections that have been idle for too long.
const LOOK_EVERY: Duration = Duration::from_secs(5);
const LOOK_WHEN_FULL: Duration = Duration::from_millis(5);
/// The first byte of a TLS connection. No HTTP request starts with it.
const TLS_HANDSHAKE: u8 = 0x16;

pub struct Listener {
    socket: TcpListener,
    tls: Option<(Port, Arc<Tls>)>,
    handshakes: JoinSet<(u64, SocketAddr, io::Result<Connection>)>,
    /// The runtime that made the listener, which may have more threads than the one that serves it.
    handshake_runtime: Handle,
    /// By order of arrival.
    unfinished: BTreeMap<u64, AbortHandle>,
    arrivals: u64,
    max_handshakes: usize,
    idle_connections: Arc<IdleConnections>,
    max_idle: usize,
    complaints: DefaultDirectRateLimiter,
}

impl Listener {
    pub(super) fn new(socket: TcpListener, tls: Option<(Port, Arc<Tls>)>) -> Self {
        Self {
            socket,
            tls,
            handshakes: JoinSet::new(),
            handshake_runtime: Handle::current(),
            unfinished: BTreeMap::new(),
            arrivals: 0,
            max_handshakes: MAX_HANDSHAKES,
            idle_connections: Arc::default(),
            max_idle: MAX_IDLE,
            complaints: RateLimiter::direct(COMPLAINTS),
        }
    }

    pub fn plain(socket: TcpListener) -> Self {
        Self::new(socket, None)
    }

    /// As tonic takes it.
    pub fn incoming(self) -> impl Stream<Item = io::Result<Connection>> {
        stream::unfold(self, async |mut listener| Some((Ok(listener.next().await), listener)))
    }

    /// While the port is full of idle connections, newer ones wait in the kernel's queue.
    async fn next(&mut self) -> Connection {
        loop {
            if !self.idle_connections.make_room(self.max_idle) {
                tokio::time::sleep(LOOK_WHEN_FULL).await;
            } else if let Ok(mut connection) = tokio::time::timeout(LOOK_EVERY, self.arrival()).await {
                connection.watch_for_idleness(self.idle_connections.admit());
                return connection;
            }
        }
    }

    async fn arrival(&mut self) -> Connection {
        loop {
            tokio::select! {
                (tcp, address) = axum::serve::Listener::accept(&mut self.socket) => {
                    _ = tcp.set_nodelay(true);
                    match &self.tls {
                        Some((port, tls)) => self.start_handshake(*port, tls.current(), tcp, address),
                        None => return Connection::new(tcp, ConnectionInfo::plain(address), None),
                    }
                }
                Some(ended) = self.handshakes.join_next() => {
                    let Ok((arrival, address, outcome)) = ended else { continue };
                    self.unfinished.remove(&arrival);
                    match outcome {
                        Ok(connection) => return connection,
                        Err(error) => self.complain(address, &error),
                    }
                }
            }
        }
    }

    fn start_handshake(&mut self, port: Port, tls: Arc<Loaded>, tcp: TcpStream, address: SocketAddr) {
        if self.unfinished.len() >= self.max_handshakes
            && let Some((_, oldest)) = self.unfinished.pop_first()
        {
            oldest.abort();
        }
        self.arrivals += 1;
        let arrival = self.arrivals;
        let shake = async move {
            let outcome = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake(port, &tls, tcp, address)).await;
            (arrival, address, outcome.map_err(io::Error::from).flatten())
        };
        self.unfinished.insert(arrival, self.handshakes.spawn_on(shake, &self.handshake_runtime));
    }

    fn complain(&self, peer: SocketAddr, error: &io::Error) {
        let port = self.tls.as_ref().map(|(port, _)| port.name());
        // A TCP probe connects and disconnects, which is not worth a log line.
        if error.kind() == io::ErrorKind::InvalidData && self.complaints.check().is_ok() {
            tracing::warn!(port, %peer, %error, "TLS handshake failed");
        } else {
            tracing::debug!(port, %peer, %error, "TLS handshake failed");
        }
    }
}

async fn handshake(port: Port, tls: &Loaded, tcp: TcpStream, address: SocketAddr) -> io::Result<Connection> {
    let mut first = [0];
    if tcp.peek(&mut first).await? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    match (port, first) {
        (_, [TLS_HANDSHAKE]) => {}
        (Port::Xds, _) => {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the client does not use TLS"));
        }
        // Probes and port-forwards come without TLS. The guard takes no token from such a connection.
        _ => return Ok(Connection::new(tcp, ConnectionInfo::plain(address), None)),
    }
    let config = tls.server(port).ok_or_else(|| io::Error::other("there is no --tls-ca"))?;
    let stream = TlsAcceptor::from(config).accept(tcp).await?;
    let peer = ConnectionInfo { is_encrypted: true, ..ConnectionInfo::plain(address) };
    if port != Port::Xds {
        return Ok(Connection::new(stream, peer, None));
    }
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let leaf = certificate.ok_or(InvalidIdentity::Unreadable).and_then(|der| Leaf::parse(der));
    let namespace =
        leaf.as_ref().map_err(InvalidIdentity::clone).and_then(|leaf| tls.admission.namespace(&leaf.uris));
    let life = match (leaf, &namespace) {
        (Ok(leaf), Ok(_)) => leaf.expires.duration_since(SystemTime::now()).unwrap_or_default(),
        _ => INVALID_IDENTITY_LIFE,
    };
    Ok(Connection::new(stream, ConnectionInfo { namespace: Some(namespace), ..peer }, Some(life)))
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        let connection = self.next().await;
        let address = connection.peer.address;
        (connection, address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

impl Connected<IncomingStream<'_, Listener>> for ConnectionInfo {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> Self {
        stream.io().peer.clone()
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::server::auth::{
        Settings,
        idle::{Call, FIRST_CALL_TIMEOUT, IDLE_TIMEOUT},
    };

    #[tokio::test]
    async fn silent_connections_give_way_to_newer_ones_and_then_time_out() {
        let (made, file) =
            (rcgen::generate_simple_self_signed([]).unwrap(), tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&file, made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
        let path = Some(file.path().to_owned());
        let tls = Tls::load(&Settings { tls_cert: path.clone(), tls_key: path, ..Settings::default() });
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap();
        let mut listener = Listener::new(socket, Some((Port::Http, Arc::new(tls.unwrap().unwrap()))));
        listener.max_handshakes = 2;

        let connect = async || TcpStream::connect(address).await.unwrap();
        let (mut oldest, mut silent, mut eager) = (connect().await, connect().await, connect().await);
        eager.write_all(b"GET").await.unwrap();
        assert_eq!(listener.next().await.peer.address, eager.local_addr().unwrap());
        assert_eq!(listener.unfinished.keys().collect::<Vec<_>>(), [&2]);
        assert_eq!(oldest.read(&mut [0]).await.unwrap(), 0);

        tokio::time::pause();
        let mut incoming = std::pin::pin!(listener.incoming());
        assert!(tokio::time::timeout(HANDSHAKE_TIMEOUT * 2, incoming.next()).await.is_err());
        assert_eq!(silent.read(&mut [0]).await.unwrap(), 0);
    }

    #[tokio::test]
    async fn idle_connections_give_way_and_time_out_but_one_with_a_call_stays() {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap();
        let mut listener = Listener { max_idle: 2, ..Listener::plain(socket) };
        let _clients = [(); 4].map(|()| std::net::TcpStream::connect(address).unwrap());
        let is_closed = |connection: &mut Connection| connection.read(&mut [0]).now_or_never().is_some();
        let mut busy = listener.next().await;
        let call = Call::start(busy.peer.activity.clone().unwrap());
        let start = tokio::time::Instant::now();
        let (mut older, mut newer) = (listener.next().await, listener.next().await);

        tokio::time::pause();
        let _last = listener.next().await;
        assert!(start.elapsed() >= FIRST_CALL_TIMEOUT && is_closed(&mut older));
        assert!(tokio::time::timeout(IDLE_TIMEOUT * 2, listener.next()).await.is_err());
        assert!(is_closed(&mut newer) && !is_closed(&mut busy));
        drop(call);
        assert!(tokio::time::timeout(IDLE_TIMEOUT / 2, listener.next()).await.is_err());
        assert!(!is_closed(&mut busy));
        assert!(tokio::time::timeout(IDLE_TIMEOUT, listener.next()).await.is_err());
        assert!(is_closed(&mut busy));
    }
}
