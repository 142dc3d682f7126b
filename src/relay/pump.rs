//! Moves bytes between a proxy's socket and its own to Envoy Gateway, and tells the relay of the ADS streams in them.
//! A side is read only while the other takes what it is sent, so a slow proxy holds up nothing but its own connection.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncBufRead, AsyncWrite, AsyncWriteExt},
    time::{Sleep, sleep, timeout},
};

use super::{
    certs::Pair,
    shared::{Shared, Signals},
};
use crate::sources::relay::{
    Peer, StreamId,
    connection::{Broken, Connection, Event, Side},
};

/// How long the last frames of one side get to reach the other.
const LINGER: Duration = Duration::from_secs(1);

/// Why a connection has ended.
enum End {
    /// A side has left, or the proxy is to connect again.
    Closed,
    Broken(Broken),
}

impl From<io::Error> for End {
    fn from(_: io::Error) -> Self {
        Self::Closed
    }
}

impl From<Broken> for End {
    fn from(cause: Broken) -> Self {
        Self::Broken(cause)
    }
}

/// The connection's ADS streams, by their HTTP/2 ids. They are over when this is dropped.
struct Streams<'a> {
    shared: &'a Shared,
    peer: Peer,
    open: BTreeMap<u32, (StreamId, Arc<Signals>)>,
}

impl Streams<'_> {
    fn report(&mut self, stream: u32, event: Event) {
        let id = self.open.get(&stream).map(|(id, _)| *id);
        match (event, id) {
            (Event::Opened, _) => _ = self.open.insert(stream, self.shared.open(self.peer.clone())),
            (Event::Request(request), Some(id)) => {
                self.shared.update(|relay, now| relay.handle_request(id, request, now));
            }
            (Event::Response(response), Some(id)) => {
                self.shared.update(|relay, _| relay.handle_response(id, response));
            }
            (Event::Closed, Some(id)) => {
                self.open.remove(&stream);
                self.shared.close(id);
            }
            (_, None) => {}
        }
    }

    fn obey(&self, connection: &mut Connection, cx: &Context<'_>) -> Result<(), End> {
        for (stream, (_, signals)) in &self.open {
            if signals.end.poll(cx).is_ready() {
                return Err(End::Closed);
            } else if signals.probe.poll(cx).is_ready() && signals.probe.lower() {
                connection.probe(*stream);
            }
        }
        Ok(())
    }
}

impl Drop for Streams<'_> {
    fn drop(&mut self) {
        self.open.values().for_each(|(id, _)| self.shared.close(*id));
    }
}

/// Relays until a side leaves, and then closes both.
pub(super) async fn run(shared: &Shared, peer: Peer, mut pair: Box<Pair>) -> Result<(), Broken> {
    let mut connection = Connection::new(Instant::now());
    let (mut streams, mut timer) =
        (Streams { shared, peer, open: BTreeMap::new() }, pin!(sleep(Duration::ZERO)));
    let end = poll_fn(|cx| {
        pump(&mut connection, &mut pair, &mut streams, timer.as_mut(), cx)
            .err()
            .map_or(Poll::Pending, Poll::Ready)
    })
    .await;
    drop(streams);
    if let End::Broken(cause) = end {
        return Err(cause);
    }
    let [for_proxy, for_upstream] = [Side::Proxy, Side::Upstream].map(|side| connection.output(side));
    let finish =
        async { tokio::join!(finish(&mut pair.proxy, for_proxy), finish(&mut pair.upstream, for_upstream)) };
    _ = timeout(LINGER, finish).await;
    Ok(())
}

/// Does all that can be done without waiting.
fn pump(
    connection: &mut Connection,
    Pair { proxy, upstream, .. }: &mut Pair,
    streams: &mut Streams<'_>,
    mut timer: Pin<&mut Sleep>,
    cx: &mut Context<'_>,
) -> Result<(), End> {
    loop {
        let now = Instant::now();
        let proxy_is_drained = read(connection, Side::Proxy, proxy, now, cx)?;
        let upstream_is_drained = read(connection, Side::Upstream, upstream, now, cx)?;
        for (stream, event) in connection.take_events() {
            streams.report(stream, event);
        }
        streams.obey(connection, cx)?;
        let deadline = connection.advance(now)?.into();
        write(connection, Side::Proxy, proxy, cx)?;
        write(connection, Side::Upstream, upstream, cx)?;

        // The deadline moves with every read. A timer that fires too soon costs less than moving it each time.
        if timer.is_elapsed() || deadline < timer.deadline() {
            timer.as_mut().reset(deadline);
        }
        let can_read = |side, is_drained: bool| !is_drained && connection.has_room_for(side);
        if timer.as_mut().poll(cx).is_pending()
            && !can_read(Side::Proxy, proxy_is_drained)
            && !can_read(Side::Upstream, upstream_is_drained)
        {
            return Ok(());
        }
    }
}

/// Returns whether it has read all that there is.
fn read(
    connection: &mut Connection,
    side: Side,
    socket: &mut (impl AsyncBufRead + Unpin),
    now: Instant,
    cx: &mut Context<'_>,
) -> Result<bool, End> {
    let mut socket = Pin::new(socket);
    while connection.has_room_for(side) {
        let Poll::Ready(bytes) = socket.as_mut().poll_fill_buf(cx)? else { return Ok(true) };
        let count = bytes.len();
        if count == 0 {
            return Err(End::Closed);
        }
        connection.read(side, bytes, now)?;
        socket.as_mut().consume(count);
    }
    Ok(false)
}

fn write(
    connection: &mut Connection,
    side: Side,
    socket: &mut (impl AsyncWrite + Unpin),
    cx: &mut Context<'_>,
) -> io::Result<()> {
    let mut socket = Pin::new(socket);
    while !connection.output(side).is_empty() {
        match socket.as_mut().poll_write(cx, connection.output(side))? {
            Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
            Poll::Ready(count) => connection.note_written(side, count),
            Poll::Pending => return Ok(()),
        }
    }
    _ = socket.poll_flush(cx)?;
    Ok(())
}

async fn finish(socket: &mut (impl AsyncWrite + Unpin), last: &[u8]) -> io::Result<()> {
    socket.write_all(last).await?;
    socket.shutdown().await
}
