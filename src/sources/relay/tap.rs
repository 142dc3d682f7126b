//! Finds the gRPC messages in one direction of a stream. It needs only their prefixes for that, so it goes on
//! working after a message that cannot be read.

use std::mem;

use bytes::{BufMut, Bytes, BytesMut};

use super::{
    messages::{PROBE_TYPE, Response, Type},
    scan::{Scanner, Unreadable, Visitor},
};
use crate::model::resource::GRPC_PREFIX;

/// A response up to this size is held until it is whole, since it may be the reply to a probe.
const MAX_PROBE_REPLY: usize = 512;

/// A probe, with its gRPC prefix.
pub fn probe() -> Bytes {
    let mut request = Vec::new();
    prost::encoding::string::encode(2, &PROBE_TYPE.to_owned(), &mut request);
    let mut framed = vec![0];
    framed.put_uint(request.len() as u64, GRPC_PREFIX - 1);
    [framed, request].concat().into()
}

/// What is known of a message once its last byte has gone by.
pub type Noted<M> = Result<M, Unreadable>;

#[derive(Default)]
pub struct Tap<M> {
    prefix: Vec<u8>,
    /// How much of the message has gone by.
    read: usize,
    scanner: Scanner,
    message: M,
    fault: Option<Unreadable>,
}

impl<M: Visitor + Default> Tap<M> {
    /// Takes bytes from `unread`, up to the end of a message at most, and returns them.
    pub fn pass(&mut self, unread: &mut Bytes) -> (Bytes, Option<Noted<M>>) {
        let (prefix, body) = unread.split_at(unread.len().min(GRPC_PREFIX - self.prefix.len()));
        self.prefix.extend_from_slice(prefix);
        let Some(length) = self.length() else { return (mem::take(unread), None) };
        let body = &body[..body.len().min(length - self.read)];
        if self.prefix[0] != 0 {
            self.fault = Some(Unreadable::Compressed);
        } else if self.fault.is_none() {
            self.fault = self.scanner.scan(body, &mut self.message).err();
        }
        self.read += body.len();
        let passed = unread.split_to(prefix.len() + body.len());
        (passed, (self.read == length).then(|| mem::take(self).finish()))
    }

    /// Whether a probe can be put in here.
    pub fn is_between_messages(&self) -> bool {
        self.prefix.is_empty()
    }

    fn length(&self) -> Option<usize> {
        let [_, length @ ..] = self.prefix.first_chunk::<GRPC_PREFIX>()?;
        Some(u32::from_be_bytes(*length) as usize)
    }

    fn finish(self) -> Noted<M> {
        let fault = self.fault.or((!self.scanner.is_complete()).then_some(Unreadable::Malformed));
        fault.map_or(Ok(self.message), Err)
    }
}

/// A [`Tap`] that leaves out the replies to probes.
#[derive(Default)]
pub struct ResponseTap {
    tap: Tap<Response>,
    held: BytesMut,
}

impl ResponseTap {
    /// How many bytes it has taken, and neither passed on nor left out yet.
    pub fn held(&self) -> usize {
        self.held.len()
    }

    /// Like [`Tap::pass`], but the bytes may be none, or may include earlier ones.
    pub fn pass(&mut self, unread: &mut Bytes) -> (Bytes, Option<Noted<Response>>) {
        let (passed, noted) = self.tap.pass(unread);
        let is_held = noted.is_none() && self.tap.length().is_none_or(|length| length <= MAX_PROBE_REPLY);
        let is_small = self.held.len() + passed.len() <= GRPC_PREFIX + MAX_PROBE_REPLY;
        if matches!(&noted, Some(Ok(Response { ty: Type::Probe, .. }))) && is_small {
            self.held.clear();
            return (Bytes::new(), noted);
        }
        if self.held.is_empty() && !is_held {
            return (passed, noted);
        }
        self.held.extend_from_slice(&passed);
        (if is_held { Bytes::new() } else { mem::take(&mut self.held).freeze() }, noted)
    }
}
