//! HTTP/2 writes and flushes each 16 KiB frame by itself. A run of them costs the kernel far less as one write.

use std::{
    collections::VecDeque,
    io::{self, IoSlice},
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tonic::transport::server::Connected;

use crate::sources::ads::run::Run;

/// A write of this size is taken to have more behind it.
const FULL_FRAME: usize = 16 << 10;
/// A frame is two pieces, so this is about a megabyte.
const MAX_PIECES: usize = 128;
/// Bytes that are in no [`Run`], such as a frame's head, are copied into a batch if they are this few.
const MAX_COPY: usize = 512;

/// A connection that gathers writes from a full frame on, until it is flushed twice with none in between.
/// HTTP/2 flushes whenever its task runs, so nothing is left waiting.
pub struct Batching<T> {
    io: T,
    batch: VecDeque<Bytes>,
    has_grown: bool,
}

impl<T: AsyncWrite + Unpin> Batching<T> {
    pub fn new(io: T) -> Self {
        Self { io, batch: VecDeque::new(), has_grown: false }
    }

    /// False, with nothing taken, if that would cost a large copy.
    fn gather(&mut self, bufs: &[IoSlice<'_>]) -> bool {
        let before = self.batch.len();
        for buf in bufs.iter().filter(|buf| !buf.is_empty()) {
            let piece =
                if buf.len() <= MAX_COPY { Some(Bytes::copy_from_slice(buf)) } else { Run::part(buf) };
            let Some(piece) = piece else {
                self.batch.truncate(before);
                return false;
            };
            self.batch.push_back(piece);
        }
        self.has_grown = true;
        true
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.has_grown = false;
        while !self.batch.is_empty() {
            let pieces: Vec<_> = self.batch.iter().map(|piece| IoSlice::new(piece)).collect();
            let mut sent = ready!(Pin::new(&mut self.io).poll_write_vectored(cx, &pieces))?;
            if sent == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            while let Some(piece) = self.batch.pop_front_if(|piece| piece.len() <= sent) {
                sent -= piece.len();
            }
            if let Some(piece) = self.batch.front_mut() {
                piece.advance(sent);
            }
        }
        self.batch = VecDeque::new();
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Batching<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let (this, size) = (self.get_mut(), bufs.iter().map(|buf| buf.len()).sum());
        if this.batch.len() >= MAX_PIECES {
            ready!(this.poll_send(cx))?;
        }
        if (size >= FULL_FRAME || !this.batch.is_empty()) && this.gather(bufs) {
            return Poll::Ready(Ok(size));
        }
        ready!(this.poll_send(cx))?;
        Pin::new(&mut this.io).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if mem::take(&mut self.has_grown) {
            cx.waker().wake_by_ref();
            return Poll::Ready(Ok(()));
        }
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Batching<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buf)
    }
}

impl<T: Connected> Connected for Batching<T> {
    type ConnectInfo = T::ConnectInfo;

    fn connect_info(&self) -> Self::ConnectInfo {
        self.io.connect_info()
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn every_byte_arrives_in_order_however_little_the_socket_takes() {
        let mut random = fastrand::Rng::with_seed(1);
        let shared = Run::new((0..4 * FULL_FRAME).map(|_| random.u8(..)).collect());
        let own = shared.to_vec();
        let mut frame = |_| {
            let (start, size) = (random.usize(..FULL_FRAME), random.choice([9, 600, FULL_FRAME]).unwrap());
            &(if random.u8(..100) == 0 { &own[..] } else { &shared[..] })[start..start + size]
        };
        let frames: Vec<_> = (0..600).map(&mut frame).collect();
        for room in [1000, 16 << 20] {
            let (near, mut far) = tokio::io::duplex(room);
            let write = async {
                let mut near = Batching::new(near);
                for frame in &frames {
                    near.write_all(frame).await.unwrap();
                    near.flush().await.unwrap();
                    assert!(near.batch.len() <= MAX_PIECES);
                }
                near.write_all(&shared).await.unwrap();
                assert_eq!(near.batch.back().unwrap().as_ptr(), shared.as_ptr(), "it is not copied");
                near.shutdown().await.unwrap();
            };
            let mut received = Vec::new();
            tokio::join!(write, far.read_to_end(&mut received)).1.unwrap();
            assert!(received == [&frames.concat(), &own[..]].concat());
        }
    }
}
