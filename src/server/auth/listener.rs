//! Accepts connections, and shakes hands with them on the side.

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
    Connection, Door, Peer, Unfit,
    idle::{Idlers, MAX_IDLE},
    spiffe::Leaf,
    tls::{Loaded, Tls},
};
use crate::logging::COMPLAINTS;

/// Beyond this the oldest gives way, so that silent connections cannot keep others out.
const MAX_HANDSHAKES: usize = 8192;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A proxy with an unfit certificate stays this long, to be told why: a TLS alert has no text.
const UNFIT_LIFE: Duration = Duration::from_secs(20);
/// For idle connections that have had their time.
const LOOK_EVERY: Duration = Duration::from_secs(5);
const LOOK_WHEN_FULL: Duration = Duration::from_millis(5);
/// The first byte of a TLS connection. No HTTP request starts with it.
const TLS_HANDSHAKE: u8 = 0x16;

pub struct Listener {
    socket: TcpListener,
    tls: Option<(Door, Arc<Tls>)>,
    handshakes: JoinSet<(u64, SocketAddr, io::Result<Connection>)>,
    /// The one that made the listener, which may have more threads than the one that serves it.
    handshake_runtime: Handle,
    /// By order of arrival.
    unfinished: BTreeMap<u64, AbortHandle>,
    arrivals: u64,
    max_handshakes: usize,
    idlers: Arc<Idlers>,
    max_idle: usize,
    complaints: DefaultDirectRateLimiter,
}

impl Listener {
    pub(super) fn new(socket: TcpListener, tls: Option<(Door, Arc<Tls>)>) -> Self {
        Self {
            socket,
            tls,
            handshakes: JoinSet::new(),
            handshake_runtime: Handle::current(),
            unfinished: BTreeMap::new(),
            arrivals: 0,
            max_handshakes: MAX_HANDSHAKES,
            idlers: Arc::default(),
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
            if !self.idlers.make_room(self.max_idle) {
                tokio::time::sleep(LOOK_WHEN_FULL).await;
            } else if let Ok(mut connection) = tokio::time::timeout(LOOK_EVERY, self.arrival()).await {
                connection.watch_for_idleness(self.idlers.admit());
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
                        Some((door, tls)) => self.start_handshake(*door, tls.current(), tcp, address),
                        None => return Connection::new(tcp, Peer::plain(address), None),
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

    fn start_handshake(&mut self, door: Door, tls: Arc<Loaded>, tcp: TcpStream, address: SocketAddr) {
        if self.unfinished.len() >= self.max_handshakes
            && let Some((_, oldest)) = self.unfinished.pop_first()
        {
            oldest.abort();
        }
        self.arrivals += 1;
        let arrival = self.arrivals;
        let shake = async move {
            let outcome = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake(door, &tls, tcp, address)).await;
            (arrival, address, outcome.map_err(io::Error::from).flatten())
        };
        self.unfinished.insert(arrival, self.handshakes.spawn_on(shake, &self.handshake_runtime));
    }

    fn complain(&self, peer: SocketAddr, error: &io::Error) {
        let port = self.tls.as_ref().map(|(door, _)| door.name());
        // A TCP probe connects and hangs up, which is no news.
        if error.kind() == io::ErrorKind::InvalidData && self.complaints.check().is_ok() {
            tracing::warn!(port, %peer, %error, "TLS handshake failed");
        } else {
            tracing::debug!(port, %peer, %error, "TLS handshake failed");
        }
    }
}

async fn handshake(door: Door, tls: &Loaded, tcp: TcpStream, address: SocketAddr) -> io::Result<Connection> {
    let mut first = [0];
    if tcp.peek(&mut first).await? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    match (door, first) {
        (_, [TLS_HANDSHAKE]) => {}
        (Door::Xds, _) => {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the client does not use TLS"));
        }
        // Probes and port-forwards come without TLS. The guard takes no token from such a connection.
        _ => return Ok(Connection::new(tcp, Peer::plain(address), None)),
    }
    let config = tls.server(door).ok_or_else(|| io::Error::other("there is no --tls-ca"))?;
    let stream = TlsAcceptor::from(config).accept(tcp).await?;
    let peer = Peer { is_encrypted: true, ..Peer::plain(address) };
    if door != Door::Xds {
        return Ok(Connection::new(stream, peer, None));
    }
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let leaf = certificate.ok_or(Unfit::Unreadable).and_then(|der| Leaf::parse(der));
    let namespace = leaf.as_ref().map_err(Unfit::clone).and_then(|leaf| tls.admission.namespace(&leaf.uris));
    let life = match (leaf, &namespace) {
        (Ok(leaf), Ok(_)) => leaf.expires.duration_since(SystemTime::now()).unwrap_or_default(),
        _ => UNFIT_LIFE,
    };
    Ok(Connection::new(stream, Peer { namespace: Some(namespace), ..peer }, Some(life)))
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

impl Connected<IncomingStream<'_, Listener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> Self {
        stream.io().peer.clone()
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::access::{
        Settings,
        idle::{Call, HEAD_START, IDLE_TIMEOUT},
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
        let mut listener = Listener::new(socket, Some((Door::Http, Arc::new(tls.unwrap().unwrap()))));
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
        assert!(start.elapsed() >= HEAD_START && is_closed(&mut older));
        assert!(tokio::time::timeout(IDLE_TIMEOUT * 2, listener.next()).await.is_err());
        assert!(is_closed(&mut newer) && !is_closed(&mut busy));
        drop(call);
        assert!(tokio::time::timeout(IDLE_TIMEOUT / 2, listener.next()).await.is_err());
        assert!(!is_closed(&mut busy));
        assert!(tokio::time::timeout(IDLE_TIMEOUT, listener.next()).await.is_err());
        assert!(is_closed(&mut busy));
    }
}
