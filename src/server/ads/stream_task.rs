//! One stream, from its first request to its end.
//!
//! It has no task and no queue. It runs when HTTP/2 asks for the next response, so a client that
//! stops reading stops being served, and holds one response.

use std::{
    collections::HashSet,
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use tonic::{Status, body::Body};

use super::{Ads, time_budget::TimeBudget};
use crate::{
    model::{
        resource::{GRPC_PREFIX as PREFIX, Protocol},
        text,
    },
    rollout::ledger::StreamId,
    server::{
        clock,
        grpc::{framing, framing::Messages},
        signal::Signal,
    },
    sources::ads::{
        Response,
        request::{Message, Node, StreamError},
    },
};

/// How long a stream may stay open without saying who it is.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_UNKNOWN_TYPES: usize = 8;

/// Every error is the status that ends the stream, which is OK if the proxy has ended its side.
pub(super) struct StreamTask {
    ads: Ads,
    requests: Messages<Body>,
    protocol: Protocol,
    id: StreamId,
    proxy: Arc<str>,
    wake: Arc<Signal>,
    may_have_more: bool,
    time_budget: TimeBudget,
    unknown_types: HashSet<String>,
    shed: BoxFuture<'static, Status>,
}

impl StreamTask {
    pub(super) async fn open(
        ads: Ads,
        mut requests: Messages<Body>,
        protocol: Protocol,
        certified: Option<Arc<str>>,
        is_local: bool,
    ) -> Result<Box<Self>, Status> {
        let shedding = ads.shedding.clone();
        let mut shed = async move { shedding.turn().await }.boxed();
        let identify = async {
            let _place = ads
                .pending_streams
                .try_acquire()
                .map_err(|_| Status::unavailable("too many streams are starting at once"))?;
            let first = tokio::time::timeout(FIRST_REQUEST_TIMEOUT, read(&ads, &mut requests, "")).await;
            let message = first.map_err(|_| Status::deadline_exceeded("no request came"))??;
            let node = Node::decode(protocol, &message).map_err(|refusal| ads.refuse("", refusal))?;
            let claimed = node.as_ref().map(|node| text::line(&node.id, 200)).unwrap_or_default();
            let mut node =
                Node::new(node, certified.as_deref()).map_err(|refusal| ads.refuse(&claimed, refusal))?;
            node.is_trusted |= is_local;
            ads.shared.may_serve().await;
            Ok::<_, Status>((node, message))
        };
        let (node, message) = tokio::select! {
            identified = identify => identified?,
            why = &mut shed => return Err(why),
        };
        let proxy = node.name.clone();
        let opened =
            ads.shared.update(|engine, now| engine.open_ads_stream(node, protocol, fastrand::u64(..), now));
        let id = opened.map_err(|refusal| ads.refuse(&proxy, refusal))?;
        tracing::debug!(proxy = &*proxy, ?protocol, "stream opened");
        let mut task = Box::new(Self {
            wake: ads.shared.register(id),
            ads,
            requests,
            protocol,
            id,
            proxy,
            may_have_more: false,
            time_budget: TimeBudget::new(Instant::now()),
            unknown_types: HashSet::new(),
            shed,
        });
        // The stream is open while it waits, so that its proxy counts.
        tokio::select! {
            () = task.ads.admission.wait() => {}
            why = &mut task.shed => return Err(why),
        }
        task.check_shedding()?;
        task.take(message)?;
        Ok(task)
    }

    pub(super) async fn next_response(&mut self) -> Result<Response, Status> {
        loop {
            if self.wake.lower() {
                self.check_shedding()?;
                self.may_have_more = true;
            }
            if self.may_have_more
                && let Some(response) = self.poll()?
            {
                return Ok(response);
            }
            let paused_until = self.time_budget.paused_until(Instant::now());
            let is_turn_over = self.time_budget.end_turn();
            let request = async {
                if paused_until.is_some() {
                    Box::pin(clock::sleep_until(paused_until)).await;
                }
                // Requests that are already buffered would otherwise never yield to other streams.
                if is_turn_over {
                    tokio::task::yield_now().await;
                }
                read(&self.ads, &mut self.requests, &self.proxy).await
            };
            let message = tokio::select! {
                biased;
                request = request => request?,
                () = poll_fn(|cx| self.wake.poll(cx)) => continue,
            };
            self.take(message)?;
        }
    }

    /// `wake` is raised when shedding starts, so that the check costs an ACK nothing.
    fn check_shedding(&mut self) -> Result<(), Status> {
        match self.shed.poll_unpin(&mut Context::from_waker(&self.wake.clone().into())) {
            Poll::Ready(why) => Err(why),
            Poll::Pending => Ok(()),
        }
    }

    fn poll(&mut self) -> Result<Option<Response>, Status> {
        let (response, began) =
            self.ads.shared.update(|engine, now| match engine.ads_mut().poll(self.id, now) {
                None if !engine.ads().is_open(self.id) => Err(StreamError::CutOff),
                response => Ok((response, now)),
            })?;
        let now = Instant::now();
        self.time_budget.charge(now - began, response.as_ref().map_or(0, Response::size), now);
        self.may_have_more = response.as_ref().is_some_and(|response| response.more_may_follow);
        Ok(response)
    }

    fn take(&mut self, message: Bytes) -> Result<(), Status> {
        let (bytes, refuse) = (message.len(), |refusal| self.ads.refuse(&self.proxy, refusal));
        let (began, unsettled) = match Message::decode(self.protocol, message).map_err(refuse)? {
            Message::Request(request) => {
                let handled = self.ads.shared.update(|engine, now| {
                    engine.ads_mut().handle(self.id, &request, now).map(|unsettled| (now, unsettled))
                });
                handled.map_err(refuse)?
            }
            // Ending the stream would cost the proxy the types that we do serve.
            Message::UnknownType(url) => {
                self.ads.shared.update(|engine, now| engine.ads_mut().ignore_request(self.id, now));
                self.note_unknown(&text::line(&url, 200));
                (Instant::now(), 0)
            }
        };
        let now = Instant::now();
        self.time_budget.charge_request(now - began, bytes, unsettled, now);
        Ok(())
    }

    fn note_unknown(&mut self, type_url: &str) {
        if self.unknown_types.len() < MAX_UNKNOWN_TYPES
            && self.unknown_types.insert(type_url.to_owned())
            && self.ads.complaints.check().is_ok()
        {
            tracing::warn!(
                proxy = &*self.proxy,
                type_url,
                "unknown type URL: this type is not served, and gets no answer"
            );
        }
    }
}

impl Drop for StreamTask {
    fn drop(&mut self) {
        self.ads.shared.unregister(self.id);
        self.ads.shared.update(|engine, now| engine.close_ads_stream(self.id, now));
    }
}

/// The next message, without its prefix.
async fn read(ads: &Ads, requests: &mut Messages<Body>, proxy: &str) -> Result<Bytes, Status> {
    match requests.next().await {
        Ok(Some(message)) => Ok(message.slice(PREFIX..)),
        Ok(None) => Err(Status::ok("")),
        Err(error @ framing::Error::Broken) => Err(error.into()),
        Err(error) => Err(ads.refuse(proxy, error)),
    }
}
