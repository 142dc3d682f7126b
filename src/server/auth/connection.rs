//! An accepted connection, and what is known of its other end.

use std::{
    io::{self, IoSlice},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use axum::extract::ConnectInfo;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::Sleep,
};

use super::{InvalidIdentity, idle::Activity};
use crate::server::signal::Signal;

/// It is among the extensions of each request.
#[derive(Clone, Debug)]
pub struct ConnectionInfo {
    pub address: SocketAddr,
    pub is_encrypted: bool,
    /// The namespace in its certificate. `None` where no certificate is asked for.
    pub namespace: Option<Result<Arc<str>, InvalidIdentity>>,
    pub(super) activity: Option<Arc<Activity>>,
}

impl ConnectionInfo {
    pub(super) fn plain(address: SocketAddr) -> Self {
        Self { address, is_encrypted: false, namespace: None, activity: None }
    }

    /// Whether it comes from this host, or through a port-forward. Other loopback addresses are not enough: an Istio
    /// sidecar passes on the whole mesh's connections from 127.0.0.6.
    pub fn is_local(&self) -> bool {
        let address = self.address.ip().to_canonical();
        address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST
    }

    /// From a request that tonic or axum took.
    pub fn of(extensions: &http::Extensions) -> Option<&Self> {
        extensions.get().or_else(|| extensions.get::<ConnectInfo<Self>>().map(|info| &info.0))
    }
}

pub(super) trait Io: AsyncRead + AsyncWrite + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + 'static> Io for T {}

pub struct Connection {
    io: Pin<Box<dyn Io>>,
    pub(super) peer: ConnectionInfo,
    switch: Option<Arc<Signal>>,
    /// Closes the connection when the client's certificate expires. Ending only the streams would not do: a proxy would
    /// open its next one on the same connection, and never show its new certificate.
    expiry: Option<Pin<Box<Sleep>>>,
}

impl Connection {
    pub(super) fn new(io: impl Io, peer: ConnectionInfo, life: Option<Duration>) -> Self {
        Self {
            io: Box::pin(io),
            peer,
            switch: None,
            expiry: life.map(|life| Box::pin(tokio::time::sleep(life))),
        }
    }

    pub(super) fn watch_for_idleness(&mut self, activity: Arc<Activity>) {
        (self.switch, self.peer.activity) = (Some(activity.switch.clone()), Some(activity));
    }

    fn check_activity(&self, cx: &Context<'_>) -> io::Result<()> {
        if self.switch.as_ref().is_some_and(|switch| switch.poll(cx).is_ready()) {
            return Err(io::Error::other("the connection has been idle for too long"));
        }
        Ok(())
    }
}

impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = ConnectionInfo;

    fn connect_info(&self) -> ConnectionInfo {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.expiry.as_mut().is_some_and(|expiry| expiry.as_mut().poll(cx).is_ready()) {
            tracing::debug!(peer = %self.peer.address, "closing a connection whose certificate is no good any more");
            return Poll::Ready(Err(io::Error::other("the client's certificate is no good any more")));
        }
        self.check_activity(cx)?;
        self.io.as_mut().poll_read(cx, buf)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.check_activity(cx)?;
        self.io.as_mut().poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.check_activity(cx)?;
        self.io.as_mut().poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.check_activity(cx)?;
        self.io.as_mut().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io.as_mut().poll_shutdown(cx)
    }
}
