//! The two directions of a stream. Each passes on a piece only when the other side can take it, so HTTP/2's flow
//! control bounds what a stream holds.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame};
use hyper::body::Incoming;

use super::shared::{Shared, Signals};
use crate::sources::relay::{
    Peer, StreamId,
    messages::Request,
    tap::{ResponseTap, Tap, probe},
};

/// What follows one direction of an ADS stream.
pub(super) trait Follower: Unpin {
    /// Bytes of the relay's own to send now, or an error that ends the stream.
    fn interject(&mut self, cx: &Context<'_>) -> Option<io::Result<Bytes>>;
    /// Takes some of `unread`, and returns what to pass on.
    fn pass(&mut self, unread: &mut Bytes) -> Bytes;
}

#[derive(Clone)]
struct Stream {
    shared: Arc<Shared>,
    id: StreamId,
    signals: Arc<Signals>,
}

pub(super) struct Requests(Stream, Tap<Request>);

/// The stream is over when this is dropped.
pub(super) struct Responses(Stream, ResponseTap);

pub(super) fn follow(shared: &Arc<Shared>, peer: Peer) -> (Requests, Responses) {
    let (id, signals) = shared.open(peer);
    let stream = Stream { shared: shared.clone(), id, signals };
    (Requests(stream.clone(), Tap::default()), Responses(stream, ResponseTap::default()))
}

impl Follower for Requests {
    fn interject(&mut self, cx: &Context<'_>) -> Option<io::Result<Bytes>> {
        let wanted = &self.0.signals.probe;
        (self.1.is_between_messages() && wanted.poll(cx).is_ready() && wanted.lower()).then(|| Ok(probe()))
    }

    fn pass(&mut self, unread: &mut Bytes) -> Bytes {
        let (passed, request) = self.1.pass(unread);
        if let Some(request) = request {
            self.0.shared.update(|relay, now| relay.handle_request(self.0.id, request, now));
        }
        passed
    }
}

impl Follower for Responses {
    fn interject(&mut self, cx: &Context<'_>) -> Option<io::Result<Bytes>> {
        self.0.signals.end.poll(cx).is_ready().then(|| Err(io::Error::other("the proxy is to connect again")))
    }

    fn pass(&mut self, unread: &mut Bytes) -> Bytes {
        let (passed, response) = self.1.pass(unread);
        if let Some(response) = response {
            self.0.shared.update(|relay, _| relay.handle_response(self.0.id, response));
        }
        passed
    }
}

impl Drop for Responses {
    fn drop(&mut self) {
        self.0.shared.close(self.0.id);
    }
}

pub(super) struct Relayed<F> {
    incoming: Incoming,
    unread: Bytes,
    /// `None` for any other call than delta ADS.
    follower: Option<F>,
}

impl<F> Relayed<F> {
    pub(super) fn new(incoming: Incoming, follower: Option<F>) -> Self {
        Self { incoming, unread: Bytes::new(), follower }
    }
}

impl<F: Follower> Body for Relayed<F> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { incoming, unread, follower } = self.get_mut();
        let Some(follower) = follower else {
            return Pin::new(incoming).poll_frame(cx).map_err(io::Error::other);
        };
        loop {
            if let Some(own) = follower.interject(cx) {
                return Poll::Ready(Some(own.map(Frame::data)));
            }
            if unread.is_empty() {
                // Even an empty piece would keep the connection's read buffer alive.
                *unread = Bytes::new();
                let Some(frame) = ready!(Pin::new(&mut *incoming).poll_frame(cx)) else {
                    return Poll::Ready(None);
                };
                match frame.map_err(io::Error::other)?.into_data() {
                    Ok(data) => *unread = data,
                    Err(trailers) => return Poll::Ready(Some(Ok(trailers))),
                }
            }
            let passed = follower.pass(unread);
            if !passed.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(passed))));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.unread.is_empty() && self.incoming.is_end_stream()
    }
}
