//! ADS on gRPC. A generated service would copy each response into a buffer that the stream then keeps, and
//! a router would put every frame through six more boxes.

pub mod accept_pace;
mod admission;
pub mod shedding;
mod stream_task;
mod time_budget;

use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use governor::{DefaultDirectRateLimiter, RateLimiter};
use http::{HeaderMap, header::CONTENT_TYPE};
use http_body::Frame;
use http_body_util::StreamBody;
use prost_reflect::MessageDescriptor;
use tokio::sync::Semaphore;
use tonic::{Code, Status, body::Body};

use self::{admission::Admission, shedding::Shedding, stream_task::StreamTask};
use crate::{
    logging::COMPLAINTS,
    model::resource::Protocol,
    server::{
        auth::{Call, ConnectionInfo},
        grpc::framing::MessageLimits,
        shared_engine::SharedEngine,
    },
    sources::ads::request::{MAX_ENTRIES, MAX_MESSAGE, StreamError},
    validation::envoy::Schema,
};

/// How much a stream may send that has not been read. It bounds what a paused one holds.
pub const REQUEST_WINDOW: u32 = 64 << 10;
const MAX_PENDING_STREAMS: usize = 50_000;

#[derive(Clone)]
pub struct Ads {
    shared: Arc<SharedEngine>,
    shedding: Shedding,
    complaints: Arc<DefaultDirectRateLimiter>,
    /// Streams that the engine does not count yet, because they have sent no request or the store is still loading.
    pending_streams: Arc<Semaphore>,
    admission: Arc<Admission>,
    message_limits: MessageLimits,
    /// The request types of state-of-the-world and of delta.
    request_types: Arc<[MessageDescriptor; 2]>,
}

impl From<StreamError> for Status {
    fn from(refusal: StreamError) -> Self {
        let code = match refusal {
            StreamError::TooManyNames | StreamError::LargeSubscription | StreamError::TooManyStreams(_) => {
                Code::ResourceExhausted
            }
            StreamError::Malformed(_) => Code::Internal,
            StreamError::CutOff | StreamError::TooManyPostponed => Code::Unavailable,
            StreamError::Certificate(_) => Code::Unauthenticated,
            StreamError::OtherNamespace { .. } => Code::PermissionDenied,
            _ => Code::InvalidArgument,
        };
        Self::new(code, refusal.to_string())
    }
}

impl Ads {
    pub fn new(shared: Arc<SharedEngine>, shedding: Shedding, schema: &Schema) -> Self {
        Self {
            shared,
            shedding,
            complaints: Arc::new(RateLimiter::direct(COMPLAINTS)),
            pending_streams: Arc::new(Semaphore::new(MAX_PENDING_STREAMS)),
            admission: Arc::default(),
            message_limits: MessageLimits::new(MAX_MESSAGE, MAX_ENTRIES),
            request_types: Arc::new(schema.discovery_requests()),
        }
    }

    /// The protocol of a request to this path, if it is for ADS.
    pub fn protocol_at(path: &str) -> Option<Protocol> {
        match path.strip_prefix("/envoy.service.discovery.v3.AggregatedDiscoveryService/")? {
            "StreamAggregatedResources" => Some(Protocol::StateOfTheWorld),
            "DeltaAggregatedResources" => Some(Protocol::Delta),
            _ => None,
        }
    }

    pub fn answer(&self, request: http::Request<Body>, protocol: Protocol) -> http::Response<Body> {
        let (head, body) = request.into_parts();
        let certified =
            match ConnectionInfo::of(&head.extensions).and_then(|peer| peer.namespace.clone()).transpose() {
                Ok(namespace) => namespace,
                Err(invalid) => {
                    return self.refuse("", StreamError::Certificate(invalid.to_string())).into_http();
                }
            };
        let is_local = ConnectionInfo::of(&head.extensions).is_some_and(ConnectionInfo::is_local);
        let call = Call::of(&head.extensions);
        let ty = self.request_types[usize::from(protocol == Protocol::Delta)].clone();
        let requests = self.message_limits.messages(body, ty);
        // Boxed, so that what only the opening needs is freed after it.
        let opening = StreamTask::open(self.clone(), requests, protocol, certified, is_local).boxed();
        let responses = opening.map_ok(|task| {
            stream::try_unfold(task, async |mut task| {
                let frames = task.next_response().await?.into_frames();
                Ok::<_, Status>(Some((stream::iter(frames).map(Ok), task)))
            })
        });
        let frames = responses.try_flatten_stream().try_flatten().map(move |data: Result<_, Status>| {
            // The call lasts as long as this closure.
            if let (Some(call), Err(end)) = (&call, &data)
                && end.message() == StreamError::CutOff.to_string()
            {
                // The proxy's next stream would otherwise use the same connection, and so reach this server again.
                call.close_connection_soon();
            }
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
