//! GET requests without TLS, to the ports on which a control plane or a proxy shows its state.

use std::io;

use anyhow::bail;
use bytes::Bytes;
use http::StatusCode;
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};

#[derive(Clone)]
pub(crate) struct PlainHttp(Client<HttpConnector, Empty<Bytes>>);

impl PlainHttp {
    pub(crate) fn new() -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self(Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector))
    }

    /// It fails if the body has more than `limit` bytes.
    pub(crate) async fn get(&self, url: &str, limit: usize) -> anyhow::Result<(StatusCode, Bytes)> {
        let (head, body) = self.0.get(url.parse()?).await?.into_parts();
        match Limited::new(body, limit).collect().await {
            Ok(body) => Ok((head.status, body.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => bail!("the reply is over {} KiB", limit >> 10),
            Err(error) => Err(anyhow::Error::from_boxed(error)),
        }
    }
}

/// Whether a request failed because nothing listens on the port.
pub(crate) fn is_refused(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::ConnectionRefused)
}
