//! As much of HTTP/2's framing (RFC 9113) as it takes to pass frames on. The `h2` crate does not expose its own.

use std::iter;

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::Broken;

/// The stream of the frames that are about the whole connection.
pub(super) const CONNECTION: u32 = 0;
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HEAD: usize = 9;
/// Every peer takes a payload of this size.
const USUAL_PAYLOAD: usize = 16 << 10;
/// For a frame, or for all the frames of a block of headers.
const MAX_SIZE: usize = 128 << 10;
/// Stream ids and increments have 31 bits.
const RESERVED_BIT: u32 = 1 << 31;

const END_STREAM: u8 = 0x1;
const ACK: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Data = 0,
    Headers = 1,
    Reset = 3,
    Settings = 4,
    Ping = 6,
    WindowUpdate = 8,
    Other = 255,
}

/// HEADERS include the CONTINUATION frames that follow, since nothing may come between them.
pub(super) struct Frame {
    pub(super) kind: Kind,
    pub(super) stream: u32,
    flags: u8,
    /// What is passed on, which for a client's first frame includes the preface.
    bytes: Bytes,
    /// Where the frame's head is in them.
    start: usize,
}

/// The size of the frame at the start of `bytes`, if its head is there.
fn size(bytes: &[u8]) -> Option<usize> {
    let &[a, b, c, ..] = bytes.first_chunk::<HEAD>()?;
    Some(HEAD + u32::from_be_bytes([0, a, b, c]) as usize)
}

impl Frame {
    fn parse(bytes: Bytes, start: usize) -> Self {
        let mut head = &bytes[start + 3..];
        let (code, flags, stream) = (head.get_u8(), head.get_u8(), head.get_u32() & !RESERVED_BIT);
        let known = [Kind::Data, Kind::Headers, Kind::Reset, Kind::Settings, Kind::Ping, Kind::WindowUpdate];
        let kind = known.into_iter().find(|kind| *kind as u8 == code).unwrap_or(Kind::Other);
        Self { kind, stream, flags, bytes, start }
    }

    pub(super) fn with_data(stream: u32, data: &[u8]) -> Self {
        let mut bytes = BytesMut::new();
        put(&mut bytes, Kind::Data, 0, stream, data);
        Self::parse(bytes.freeze(), 0)
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn payload(&self) -> &[u8] {
        let frame = &self.bytes[self.start..];
        &frame[HEAD..size(frame).unwrap_or(HEAD)]
    }

    pub(super) fn is_ack(&self) -> bool {
        self.flags & ACK != 0
    }

    pub(super) fn ends_stream(&self) -> bool {
        matches!(self.kind, Kind::Data | Kind::Headers) && self.flags & END_STREAM != 0
    }

    /// Nothing is left if the padding is too long. The receiver then ends the connection.
    fn unpadded(&self) -> &[u8] {
        match self.payload().split_first() {
            Some((&padding, rest)) if self.flags & PADDED != 0 => {
                &rest[..rest.len().saturating_sub(padding.into())]
            }
            _ => self.payload(),
        }
    }

    /// Empty unless it is a DATA frame.
    pub(super) fn data(&self) -> Bytes {
        if self.kind == Kind::Data { self.bytes.slice_ref(self.unpadded()) } else { Bytes::new() }
    }

    /// The HPACK bytes of HEADERS.
    pub(super) fn header_block(&self) -> Vec<u8> {
        let priority = if self.flags & PRIORITY == 0 { 0 } else { 5 };
        let mut rest = &self.bytes[self.start + HEAD + self.payload().len()..];
        let continuations = iter::from_fn(|| rest.split_off(..size(rest)?).map(|frame| &frame[HEAD..]));
        self.unpadded().iter().skip(priority).chain(continuations.flatten()).copied().collect()
    }

    /// Of a `WINDOW_UPDATE`.
    pub(super) fn increment(&self) -> u32 {
        self.payload().try_get_u32().unwrap_or(0) & !RESERVED_BIT
    }

    /// The last value that a SETTINGS frame gives for `id`.
    pub(super) fn setting(&self, id: u16) -> Option<u32> {
        let settings = self.payload().chunks_exact(6).filter(|_| self.kind == Kind::Settings);
        settings.rev().find_map(|mut setting| (setting.get_u16() == id).then(|| setting.get_u32()))
    }

    /// Writes the first `count` bytes of a DATA frame as a frame of their own, and keeps the rest.
    /// Returns how many it wrote, which for a padded frame is none.
    pub(super) fn put_part(&mut self, out: &mut BytesMut, count: usize) -> usize {
        if self.flags & PADDED != 0 || count == 0 {
            return 0;
        }
        let ((part, rest), mut kept) = (self.payload().split_at(count), BytesMut::new());
        put_data(out, self.stream, part);
        put(&mut kept, Kind::Data, self.flags, self.stream, rest);
        *self = Self::parse(kept.freeze(), 0);
        count
    }
}

/// Cuts what one side sends into frames.
#[derive(Default)]
pub(super) struct Frames {
    unread: BytesMut,
    /// What has to come before the next frame.
    preface: &'static [u8],
    /// How much of `unread` is whole frames of a block of headers that has not ended.
    headers: usize,
    has_begun: bool,
}

impl Frames {
    pub(super) fn of_client() -> Self {
        Self { preface: PREFACE, ..Self::default() }
    }

    pub(super) fn has_begun(&self) -> bool {
        self.has_begun
    }

    pub(super) fn extend(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
    }

    pub(super) fn next(&mut self) -> Result<Option<Frame>, Broken> {
        if self.unread.is_empty() {
            // An idle connection keeps no buffer.
            self.unread = BytesMut::new();
        }
        if !iter::zip(self.preface, &self.unread).all(|(expected, byte)| expected == byte) {
            return Err(Broken::NotHttp2);
        }
        let start = self.preface.len();
        loop {
            let at = start + self.headers;
            let Some(end) = self.unread.get(at..).and_then(size).map(|size| at + size) else {
                return Ok(None);
            };
            if end > MAX_SIZE {
                return Err(Broken::TooLarge(MAX_SIZE));
            } else if end > self.unread.len() {
                return Ok(None);
            } else if self.unread[start + 3] == Kind::Headers as u8 && self.unread[at + 4] & END_HEADERS == 0
            {
                self.headers = end - start;
                continue;
            }
            (self.preface, self.headers, self.has_begun) = (&[], 0, true);
            return Ok(Some(Frame::parse(self.unread.split_to(end).freeze(), start)));
        }
    }
}

fn put(out: &mut BytesMut, kind: Kind, flags: u8, stream: u32, payload: &[u8]) {
    out.reserve(HEAD + payload.len());
    out.put_uint(payload.len() as u64, 3);
    out.put_slice(&[kind as u8, flags]);
    out.put_u32(stream);
    out.put_slice(payload);
}

pub(super) fn put_data(out: &mut BytesMut, stream: u32, data: &[u8]) {
    data.chunks(USUAL_PAYLOAD).for_each(|payload| put(out, Kind::Data, 0, stream, payload));
}

pub(super) fn put_end(out: &mut BytesMut, stream: u32) {
    put(out, Kind::Data, END_STREAM, stream, &[]);
}

pub(super) fn put_ping(out: &mut BytesMut) {
    put(out, Kind::Ping, 0, CONNECTION, b"rollcall");
}

pub(super) fn put_ping_ack(out: &mut BytesMut, ping: &Frame) {
    put(out, Kind::Ping, ACK, CONNECTION, ping.payload());
}

pub(super) fn put_window_update(out: &mut BytesMut, stream: u32, increment: usize) {
    let increment = u32::try_from(increment).unwrap_or(u32::MAX).min(!RESERVED_BIT);
    put(out, Kind::WindowUpdate, 0, stream, &increment.to_be_bytes());
}
