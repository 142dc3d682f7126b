//! One proxy's HTTP/2 connection on its way to Envoy Gateway.
//!
//! The two ends speak HTTP/2 with each other, and the relay passes their frames on. That costs far less than being an
//! HTTP/2 server to one and a client to the other. It adds probes to delta ADS streams and takes the replies out, so
//! it has to make up for both in the flow control windows.

mod frame;
mod keepalive;
mod paths;
mod windows;

use std::{
    collections::BTreeMap,
    mem,
    time::{Duration, Instant},
};

use bytes::{Buf, BytesMut};

use self::{
    frame::{CONNECTION, Frame, Frames, Kind},
    keepalive::Keepalive,
    paths::Paths,
    windows::Windows,
};
use super::{
    messages::{Request, Response},
    tap::{Noted, ResponseTap, Tap, probe},
};

/// Envoy uses one.
const MAX_ADS_STREAMS: usize = 16;
/// A side is not read while this much waits to be written to the other.
const BACKLOG: usize = 64 << 10;
/// The relay's own frames to Envoy Gateway wait this long for others to travel with, since a write is dear.
const OWN_FRAME_DELAY: Duration = Duration::from_secs(1);

/// Why a connection cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Broken {
    #[error("it does not speak HTTP/2")]
    NotHttp2,
    #[error("it has a frame or headers of over {0} bytes")]
    TooLarge(usize),
    #[error("it has more than {MAX_ADS_STREAMS} ADS streams")]
    TooManyStreams,
    #[error("the proxy does not answer pings")]
    Silent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Proxy,
    /// Envoy Gateway.
    Upstream,
}

/// What has happened on a delta ADS stream.
#[derive(Debug)]
pub enum Event {
    Opened,
    Request(Noted<Request>),
    Response(Noted<Response>),
    Closed,
}

#[derive(Default)]
struct AdsStream {
    requests: Tap<Request>,
    responses: ResponseTap,
    wants_probe: bool,
    /// The proxy has sent its last request.
    is_half_closed: bool,
}

pub struct Connection {
    from_proxy: Frames,
    from_upstream: Frames,
    to_proxy: BytesMut,
    to_upstream: BytesMut,
    /// The relay's own frames for Envoy Gateway, and when they are due.
    delayed: Option<(BytesMut, Instant)>,
    paths: Paths,
    windows: Windows,
    keepalive: Keepalive,
    streams: BTreeMap<u32, AdsStream>,
    events: Vec<(u32, Event)>,
}

impl Connection {
    pub fn new(now: Instant) -> Self {
        Self {
            from_proxy: Frames::of_client(),
            from_upstream: Frames::default(),
            to_proxy: BytesMut::new(),
            to_upstream: BytesMut::new(),
            delayed: None,
            paths: Paths::default(),
            windows: Windows::default(),
            keepalive: Keepalive::new(now),
            streams: BTreeMap::new(),
            events: Vec::new(),
        }
    }

    pub fn has_room_for(&self, side: Side) -> bool {
        match side {
            Side::Proxy => self.to_upstream.len() + self.windows.queued() < BACKLOG,
            Side::Upstream => self.to_proxy.len() < BACKLOG && self.to_upstream.len() < 8 * BACKLOG,
        }
    }

    /// Takes the next bytes that a side has sent.
    pub fn read(&mut self, side: Side, bytes: &[u8], now: Instant) -> Result<(), Broken> {
        if side == Side::Proxy {
            self.keepalive.note_heard(now);
            self.from_proxy.extend(bytes);
            while let Some(frame) = self.from_proxy.next()? {
                self.pass_up(frame)?;
            }
        } else {
            self.from_upstream.extend(bytes);
            while let Some(frame) = self.from_upstream.next()? {
                self.pass_down(&frame, now);
            }
        }
        self.windows.release(&mut self.to_upstream);
        Ok(())
    }

    /// By stream. They have to be handled before any more is written.
    pub fn take_events(&mut self) -> Vec<(u32, Event)> {
        mem::take(&mut self.events)
    }

    /// Sends a probe on this stream, after the requests that have been read.
    pub fn probe(&mut self, stream: u32) {
        self.streams.entry(stream).and_modify(|it| it.wants_probe = true);
        self.send_wanted_probe(stream);
        self.windows.release(&mut self.to_upstream);
    }

    /// Returns when to call it again at the latest. Call it after any other call, before writing.
    pub fn advance(&mut self, now: Instant) -> Result<Instant, Broken> {
        // Each side's first frame has to be the other's SETTINGS.
        if self.keepalive.is_ping_due(now)? && self.from_upstream.has_begun() {
            frame::put_ping(&mut self.to_proxy);
        }
        if !self.from_proxy.has_begun() {
            self.delayed = None;
        }
        let is_due = |(frames, due): &mut (BytesMut, Instant)| {
            *due <= now || !self.to_upstream.is_empty() || frames.len() >= BACKLOG
        };
        if let Some((frames, _)) = self.delayed.take_if(is_due) {
            self.to_upstream.extend_from_slice(&frames);
        }
        Ok(self.delayed.iter().map(|(_, due)| *due).fold(self.keepalive.deadline(), Instant::min))
    }

    /// What is to be written to a side.
    pub fn output(&self, side: Side) -> &[u8] {
        if side == Side::Proxy { &self.to_proxy } else { &self.to_upstream }
    }

    pub fn note_written(&mut self, side: Side, count: usize) {
        let output = if side == Side::Proxy { &mut self.to_proxy } else { &mut self.to_upstream };
        output.advance(count);
        if output.is_empty() {
            // An idle connection keeps no buffer.
            *output = BytesMut::new();
        }
    }

    fn pass_up(&mut self, frame: Frame) -> Result<(), Broken> {
        let id = frame.stream;
        match frame.kind {
            // It answers the relay's ping, since Envoy Gateway's are not passed on.
            Kind::Ping if frame.is_ack() => return Ok(()),
            // Envoy Gateway may need these before it makes room for more data.
            Kind::Ping | Kind::Settings | Kind::WindowUpdate => {
                self.to_upstream.extend_from_slice(frame.bytes());
                return Ok(());
            }
            Kind::Headers if self.paths.opens_delta_ads(&frame) => self.open(id)?,
            Kind::Reset => self.close(id),
            _ => {}
        }
        if let Some(stream) = self.streams.get_mut(&id) {
            let mut unread = frame.data();
            while !unread.is_empty() {
                self.events.extend(stream.requests.pass(&mut unread).1.map(|it| (id, Event::Request(it))));
            }
            stream.is_half_closed |= frame.ends_stream();
        }
        self.windows.enqueue(frame);
        self.windows.release(&mut self.to_upstream);
        self.send_wanted_probe(id);
        Ok(())
    }

    fn send_wanted_probe(&mut self, id: u32) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        if stream.requests.is_between_messages()
            && !stream.is_half_closed
            && mem::take(&mut stream.wants_probe)
        {
            self.windows.enqueue_own(id, &probe());
        }
    }

    fn pass_down(&mut self, frame: &Frame, now: Instant) {
        match frame.kind {
            // gRPC pings after nearly every request, to size its windows. The proxy need not wake for that.
            Kind::Ping if !frame.is_ack() => frame::put_ping_ack(self.delayed(now), frame),
            Kind::WindowUpdate => self.windows.take_update(frame, &mut self.to_proxy),
            Kind::Data if self.streams.contains_key(&frame.stream) => self.pass_responses(frame, now),
            _ => {
                self.windows.take_settings(frame);
                self.to_proxy.extend_from_slice(frame.bytes());
            }
        }
        if frame.ends_stream() || frame.kind == Kind::Reset {
            self.close(frame.stream);
        }
    }

    fn pass_responses(&mut self, frame: &Frame, now: Instant) {
        let id = frame.stream;
        let Some(AdsStream { responses, .. }) = self.streams.get_mut(&id) else { return };
        let (mut unread, mut left_out) = (frame.data(), frame.payload().len() + responses.held());
        while !unread.is_empty() {
            let (passed, response) = responses.pass(&mut unread);
            frame::put_data(&mut self.to_proxy, id, &passed);
            self.events.extend(response.map(|it| (id, Event::Response(it))));
            left_out -= passed.len();
        }
        left_out -= responses.held();
        if frame.ends_stream() {
            frame::put_end(&mut self.to_proxy, id);
        }
        // The proxy gives back only the room of the bytes that it sees.
        if left_out > 0 {
            for window in [CONNECTION, id] {
                frame::put_window_update(self.delayed(now), window, left_out);
            }
        }
    }

    fn delayed(&mut self, now: Instant) -> &mut BytesMut {
        &mut self.delayed.get_or_insert_with(|| (BytesMut::new(), now + OWN_FRAME_DELAY)).0
    }

    fn open(&mut self, id: u32) -> Result<(), Broken> {
        if self.streams.len() == MAX_ADS_STREAMS {
            return Err(Broken::TooManyStreams);
        }
        self.streams.insert(id, AdsStream::default());
        self.windows.open(id);
        self.events.push((id, Event::Opened));
        Ok(())
    }

    fn close(&mut self, id: u32) {
        if self.streams.remove(&id).is_some() {
            self.windows.close(id);
            self.events.push((id, Event::Closed));
        }
    }
}
