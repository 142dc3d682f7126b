//! ADS on gRPC. It is a plain tower service because a generated one copies each response into a
//! buffer that the stream then keeps.

mod allowance;
mod conversation;

use std::{
    convert::Infallible,
    future::{Ready, ready},
    sync::Arc,
    task::{Context, Poll},
};

use envoy_types::pb::envoy::service::discovery::v3::{DeltaDiscoveryRequest, DiscoveryRequest};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use governor::{DefaultDirectRateLimiter, RateLimiter};
use http::{HeaderMap, header::CONTENT_TYPE};
use http_body::Frame;
use http_body_util::StreamBody;
use prost_reflect::MessageDescriptor;
use tokio::sync::Semaphore;
use tonic::{Code, Status, body::Body, server::NamedService};

use self::conversation::{Conversation, Said};
use super::{
    Protocol,
    request::{MAX_ENTRIES, MAX_MESSAGE, Refusal},
    shedding::Shedding,
};
use crate::{access::Peer, envoy::Schema, hub::Hub, intake::Intake, logging::COMPLAINTS};

/// How much a stream may send that has not been read. It bounds what a paused one holds.
pub const REQUEST_WINDOW: u32 = 64 << 10;
const LOBBY: usize = 50_000;
/// How many streams may start before every other task has had a turn. A first sync is the dearest step, and a
/// whole fleet's in a row would hold up pushes, and leave pings unanswered until connections are closed.
const STARTS_AT_ONCE: usize = 64;

#[derive(Clone)]
pub struct Ads {
    hub: Arc<Hub>,
    shedding: Shedding,
    complaints: Arc<DefaultDirectRateLimiter>,
    /// Streams that the engine does not count yet: they have not spoken, or the store is still loading.
    lobby: Arc<Semaphore>,
    starts: Arc<Semaphore>,
    intake: Intake,
    /// Of state-of-the-world, and of delta.
    request_types: Arc<[MessageDescriptor; 2]>,
}

impl NamedService for Ads {
    const NAME: &'static str = "envoy.service.discovery.v3.AggregatedDiscoveryService";
}

impl tower::Service<http::Request<Body>> for Ads {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let (head, body) = request.into_parts();
        let certified = match Peer::of(&head.extensions).and_then(|peer| peer.namespace.clone()).transpose() {
            Ok(namespace) => namespace,
            Err(unfit) => return ready(Ok(self.refuse("", Refusal::from(unfit)).into_http())),
        };
        ready(Ok(match head.uri.path().rsplit('/').next() {
            Some("StreamAggregatedResources") => {
                self.accept::<DiscoveryRequest>(body, Protocol::StateOfTheWorld, certified)
            }
            Some("DeltaAggregatedResources") => {
                self.accept::<DeltaDiscoveryRequest>(body, Protocol::Delta, certified)
            }
            _ => Status::unimplemented("no such method").into_http(),
        }))
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::TooManyNames | Refusal::LargeSubscription | Refusal::TooManyStreams(_) => {
                Code::ResourceExhausted
            }
            Refusal::Certificate(_) => Code::Unauthenticated,
            Refusal::OtherNamespace { .. } => Code::PermissionDenied,
            _ => Code::InvalidArgument,
        };
        Self::new(code, refusal.to_string())
    }
}

impl Ads {
    pub fn new(hub: Arc<Hub>, shedding: Shedding, schema: &Schema) -> Self {
        Self {
            hub,
            shedding,
            complaints: Arc::new(RateLimiter::direct(COMPLAINTS)),
            lobby: Arc::new(Semaphore::new(LOBBY)),
            starts: Arc::new(Semaphore::new(STARTS_AT_ONCE)),
            intake: Intake::new(MAX_MESSAGE, MAX_ENTRIES),
            request_types: Arc::new(schema.discovery_requests()),
        }
    }

    fn accept<R: Said>(
        &self,
        body: Body,
        protocol: Protocol,
        certified: Option<Arc<str>>,
    ) -> http::Response<Body> {
        let ty = self.request_types[usize::from(protocol == Protocol::Delta)].clone();
        let requests = self.intake.messages(body, ty);
        // Boxed, so that what only the opening needs is freed after it.
        let opening = Conversation::<R>::open(self.clone(), requests, protocol, certified).boxed();
        let responses = opening.map_ok(|conversation| {
            stream::try_unfold(conversation, async |mut conversation| {
                let frames = conversation.next_response().await?.into_frames();
                Ok::<_, Status>(Some((stream::iter(frames).map(Ok), conversation)))
            })
        });
        let frames = responses.try_flatten_stream().try_flatten().map(|data: Result<_, Status>| {
            Ok::<_, Status>(data.map_or_else(|end| Frame::trailers(trailers(&end)), Frame::data))
        });
        let mut response = http::Response::new(Body::new(StreamBody::new(frames)));
        response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static("application/grpc"));
        response
    }

    fn refuse(&self, proxy: &str, refusal: impl Into<Status>) -> Status {
        let status = refusal.into();
        if self.complaints.check().is_ok() {
            tracing::warn!(proxy, "stream refused: {}", status.message());
        }
        status
    }
}

fn trailers(status: &Status) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    _ = status.add_header(&mut trailers);
    trailers
}
