//! Reads the messages of a gRPC request within limits that tonic's reader lacks. That one sets aside as
//! much as a prefix claims, keeps its largest buffer as long as the stream, and decodes two bytes into
//! hundreds.

mod entries;

use std::{future::ready, sync::Arc, time::Duration};

use bytes::{Buf, Bytes};
use futures::{FutureExt, future::BoxFuture, stream};
use http_body::Body;
use http_body_util::BodyExt;
use prost_reflect::{DescriptorPool, MessageDescriptor};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};
use tonic::{Status, service::Routes};

use crate::model::resource::GRPC_PREFIX as PREFIX;

/// For health and reflection, which tonic reads.
pub const MAX_QUERY: usize = 4 << 10;
/// A message up to this size needs no reservation. Envoy's first request is about a fifth of it.
const SMALL: usize = 256 << 10;
/// The memory that all larger messages may reserve together while they arrive.
const LARGE_MESSAGE_MEMORY: usize = 128 << 20;
/// How long a larger message may hold its reservation.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the message is too large: the limit is {0} bytes")]
    Large(usize),
    #[error("the message has more than {0} entries in its lists and maps")]
    Entries(usize),
    #[error("the message is not a valid {0}")]
    Malformed(String),
    #[error("the message did not arrive within {ARRIVAL_TIMEOUT:?}")]
    Slow,
    #[error("the message is compressed, which this server does not take")]
    Compressed,
    #[error("the stream broke off")]
    Broken,
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Large(_) | Error::Entries(_) => tonic::Code::ResourceExhausted,
            Error::Malformed(_) => tonic::Code::Internal,
            Error::Slow => tonic::Code::DeadlineExceeded,
            Error::Compressed => tonic::Code::Unimplemented,
            Error::Broken => tonic::Code::Unavailable,
        };
        Self::new(code, error.to_string())
    }
}

/// The limits of one service, whose streams share it.
#[derive(Clone)]
pub struct MessageLimits {
    max_bytes: usize,
    max_entries: usize,
    room: Arc<Semaphore>,
}

impl MessageLimits {
    pub fn new(max_bytes: usize, max_entries: usize) -> Self {
        Self { max_bytes, max_entries, room: Arc::new(Semaphore::new(LARGE_MESSAGE_MEMORY)) }
    }

    pub fn messages<B>(&self, body: B, ty: MessageDescriptor) -> Messages<B> {
        let (unread, message) = Default::default();
        Messages { body, ty, message_limits: self.clone(), unread, message, room: Room::None }
    }

    /// Passes on to a generated service only whole requests that are within the limits. `ty` names their type in
    /// `descriptors`. It also makes an error of a cancelled stream, which tonic would show as one that ended cleanly.
    pub fn screen(self, routes: Routes, descriptors: &[u8], ty: &str) -> axum::Router {
        let types = DescriptorPool::decode(descriptors).expect("the descriptors are built in");
        let ty = types.get_message_by_name(ty).expect("it is built in");
        let screen = move |body: axum::body::Body| {
            let messages = stream::try_unfold(self.messages(body, ty.clone()), async |mut messages| {
                let message = messages.next().await.map_err(|error| match error {
                    Error::Large(_) => Status::out_of_range(error.to_string()),
                    error => error.into(),
                })?;
                Ok::<_, Status>(message.map(|message| (message, messages)))
            });
            axum::body::Body::from_stream(messages)
        };
        let screened = move |request: axum::extract::Request| ready(request.map(&screen));
        routes.into_axum_router().layer(axum::middleware::map_request(screened))
    }
}

enum Room {
    None,
    /// Flow control holds the sender back meanwhile.
    Awaited(BoxFuture<'static, Option<OwnedSemaphorePermit>>),
    Held {
        _permit: Option<OwnedSemaphorePermit>,
        until: Instant,
    },
}

pub struct Messages<B> {
    body: B,
    ty: MessageDescriptor,
    message_limits: MessageLimits,
    unread: Bytes,
    /// The start of the next message, if it did not come in one piece.
    message: Vec<u8>,
    room: Room,
}

impl<B: Body<Data = Bytes> + Unpin> Messages<B> {
    /// The next message with its prefix, or `None` at a clean end. Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        loop {
            if self.message.is_empty()
                && let Some(length) = self.length(&self.unread)?.filter(|length| *length <= self.unread.len())
            {
                let message = self.unread.split_to(length);
                return self.finish(message);
            }
            let length = self.length(&self.message)?;
            if length == Some(self.message.len()) {
                let message = std::mem::take(&mut self.message);
                return self.finish(message.into());
            }
            if let Some(length) = length.filter(|length| *length > SMALL) {
                self.make_room(length).await;
            }
            if !self.unread.is_empty() {
                let taken = (length.unwrap_or(PREFIX) - self.message.len()).min(self.unread.len());
                self.message.extend_from_slice(&self.unread[..taken]);
                self.unread.advance(taken);
            } else if !self.receive().await? {
                return if self.message.is_empty() { Ok(None) } else { Err(Error::Broken) };
            }
        }
    }

    /// The length of the message that `bytes` starts, with its prefix, once the prefix has arrived.
    fn length(&self, bytes: &[u8]) -> Result<Option<usize>, Error> {
        let Some([compressed, length @ ..]) = bytes.first_chunk::<PREFIX>() else { return Ok(None) };
        match u32::from_be_bytes(*length) as usize {
            _ if *compressed != 0 => Err(Error::Compressed),
            length if length > self.message_limits.max_bytes => {
                Err(Error::Large(self.message_limits.max_bytes))
            }
            length => Ok(Some(PREFIX + length)),
        }
    }

    async fn make_room(&mut self, length: usize) {
        if let Room::None = self.room {
            let permit =
                self.message_limits.room.clone().acquire_many_owned(length.try_into().unwrap_or(u32::MAX));
            self.room = Room::Awaited(permit.map(Result::ok).boxed());
        }
        if let Room::Awaited(permit) = &mut self.room {
            self.room = Room::Held { _permit: permit.await, until: Instant::now() + ARRIVAL_TIMEOUT };
            self.message.reserve_exact(length - self.message.len());
        }
    }

    /// False at the end.
    async fn receive(&mut self) -> Result<bool, Error> {
        // Even an empty piece keeps the connection's read buffer alive.
        self.unread = Bytes::new();
        let frame = match self.room {
            Room::Held { until, .. } => {
                Box::pin(timeout_at(until, self.body.frame())).await.map_err(|_| Error::Slow)?
            }
            Room::None | Room::Awaited(_) => self.body.frame().await,
        };
        let Some(frame) = frame else { return Ok(false) };
        self.unread = frame.map_err(|_| Error::Broken)?.into_data().unwrap_or_default();
        Ok(true)
    }

    fn finish(&mut self, message: Bytes) -> Result<Option<Bytes>, Error> {
        self.room = Room::None;
        let limit = self.message_limits.max_entries;
        // No entry is shorter than two bytes.
        if message.len() / 2 > limit {
            let entries = entries::count(&self.ty, &message[PREFIX..], 0);
            if entries.ok_or_else(|| Error::Malformed(self.ty.name().to_owned()))? > limit {
                return Err(Error::Entries(limit));
            }
        }
        Ok(Some(message))
    }
}

#[cfg(test)]
mod tests;
