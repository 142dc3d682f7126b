//! Flow control of what goes to Envoy Gateway.
//!
//! A probe uses room that the proxy believes it still has. So the proxy's data may have to wait here, and the room that
//! Envoy Gateway gives back for a probe is not passed on.

use std::collections::{BTreeMap, VecDeque};

use bytes::BytesMut;

use super::frame::{self, CONNECTION, Frame, Kind};

/// The size at which every window starts.
const DEFAULT_SIZE: i64 = 65_535;
const SETTINGS_INITIAL_WINDOW_SIZE: u16 = 4;
/// gRPC gives the connection's room back after nearly every request. Less than this is not worth a write to the proxy.
const LEAST_CONNECTION_UPDATE: usize = 4 << 10;

#[derive(Default)]
struct Window {
    /// What was sent, less what Envoy Gateway has given back.
    used: i64,
    /// The bytes of probes that it has yet to give back.
    probes: usize,
    /// What it has given back, and the proxy has not been told of.
    untold: usize,
}

pub(super) struct Windows {
    /// Of the connection, and of each stream that may get probes.
    by_stream: BTreeMap<u32, Window>,
    stream_size: i64,
    /// Frames that have to keep their order.
    queue: VecDeque<Frame>,
    queued: usize,
}

impl Default for Windows {
    fn default() -> Self {
        let by_stream = [(CONNECTION, Window::default())].into();
        Self { by_stream, stream_size: DEFAULT_SIZE, queue: VecDeque::new(), queued: 0 }
    }
}

impl Windows {
    pub(super) fn open(&mut self, stream: u32) {
        self.by_stream.insert(stream, Window::default());
    }

    pub(super) fn close(&mut self, stream: u32) {
        self.by_stream.remove(&stream);
    }

    /// In bytes.
    pub(super) fn queued(&self) -> usize {
        self.queued
    }

    pub(super) fn enqueue(&mut self, frame: Frame) {
        self.queued += frame.bytes().len();
        self.queue.push_back(frame);
    }

    /// For data that the proxy knows nothing of.
    pub(super) fn enqueue_own(&mut self, stream: u32, data: &[u8]) {
        self.change(stream, |window| window.probes += data.len());
        self.enqueue(Frame::with_data(stream, data));
    }

    /// Writes as much of the queue as Envoy Gateway has room for.
    pub(super) fn release(&mut self, to_upstream: &mut BytesMut) {
        while let Some(mut frame) = self.queue.pop_front() {
            let size = if frame.kind == Kind::Data { frame.payload().len() } else { 0 };
            let (stream, room) = (frame.stream, self.room(frame.stream));
            self.queued -= frame.bytes().len();
            let sent = if size <= room {
                to_upstream.extend_from_slice(frame.bytes());
                size
            } else {
                let sent = frame.put_part(to_upstream, room);
                self.queued += frame.bytes().len();
                self.queue.push_front(frame);
                sent
            };
            self.change(stream, |window| window.used += i64::try_from(sent).unwrap_or_default());
            if size > room {
                break;
            }
        }
    }

    /// Takes any frame from Envoy Gateway.
    pub(super) fn take_settings(&mut self, frame: &Frame) {
        self.stream_size = frame.setting(SETTINGS_INITIAL_WINDOW_SIZE).map_or(self.stream_size, i64::from);
    }

    pub(super) fn take_update(&mut self, update: &Frame, to_proxy: &mut BytesMut) {
        let Some(window) = self.by_stream.get_mut(&update.stream) else {
            return to_proxy.extend_from_slice(update.bytes());
        };
        let increment = update.increment();
        let for_probes = window.probes.min(increment as usize);
        window.used -= i64::from(increment);
        window.probes -= for_probes;
        window.untold += increment as usize - for_probes;
        if window.untold >= if update.stream == CONNECTION { LEAST_CONNECTION_UPDATE } else { 1 } {
            frame::put_window_update(to_proxy, update.stream, std::mem::take(&mut window.untold));
        }
    }

    fn room(&self, stream: u32) -> usize {
        let left = |(id, size)| Some(size - self.by_stream.get(&id)?.used);
        let least =
            [(CONNECTION, DEFAULT_SIZE), (stream, self.stream_size)].into_iter().filter_map(left).min();
        least.and_then(|room: i64| usize::try_from(room).ok()).unwrap_or(0)
    }

    /// Changes the stream's window and the connection's.
    fn change(&mut self, stream: u32, change: impl Fn(&mut Window)) {
        for (_, window) in self.by_stream.iter_mut().filter(|(id, _)| [CONNECTION, stream].contains(id)) {
            change(window);
        }
    }
}
