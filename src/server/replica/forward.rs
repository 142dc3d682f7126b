//! A follower knows only its own proxies, so it passes on whatever needs the whole count. It does so over
//! the gRPC port, since the leader's HTTP port may listen on loopback only.

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, TE},
};
use http_body::Frame;
use http_body_util::{BodyStream, StreamBody};
use parking_lot::Mutex;
use tonic::{Status, service::Routes, transport::Channel};
use tower::ServiceExt;

use crate::{
    logging::describe,
    replication::{election::Peer, name_of},
    server::{
        api::unavailable,
        auth::{Bearer, Denial, Dialer, Guard, Permission},
        gateway,
        leadership::Role,
        shared_engine::SharedEngine,
    },
};

/// Under this path, the gRPC port serves the HTTP API to other replicas.
const API_PREFIX: &str = "/rollcall.replica.v1.Api";
const REPORTS: &str = "/rollcall.v1alpha1.Reporting/";
/// Marks a request that must not be passed on again.
const FORWARDED: HeaderName = HeaderName::from_static("rollcall-forwarded");
/// How long a request waits for an election to end.
const ELECTION: Duration = Duration::from_secs(2);
const NO_LEADER: &str = "no replica leads just now";
const NEW_LEADER: &str = "the leader has changed";

#[derive(Clone)]
pub struct Forwarder {
    shared: Arc<SharedEngine>,
    dialer: Dialer,
    channel: Arc<Mutex<Option<(Peer, Channel)>>>,
}

impl Forwarder {
    pub fn new(shared: Arc<SharedEngine>, dialer: Dialer) -> Self {
        Self { shared, dialer, channel: Arc::default() }
    }

    /// For the HTTP port, inside its guard.
    pub fn api(&self, router: Router) -> Router {
        Router::new()
            .fallback_service(router)
            .layer(middleware::from_fn_with_state(self.clone(), forward_api))
    }

    /// For the gRPC port: forwards reports and the relays' links, and takes what other replicas forward to `api`.
    pub fn grpc(&self, services: Routes, api: Router, guard: &Guard) -> Routes {
        let api = self.api(api).layer(middleware::from_fn_with_state(guard.clone(), require_replica));
        let router = services.into_axum_router().nest_service(API_PREFIX, api);
        router.layer(middleware::from_fn_with_state(self.clone(), forward_reports)).into()
    }

    /// `Ok(None)` if this replica leads.
    async fn leader(&self, request_headers: &HeaderMap) -> Result<Option<Peer>, &'static str> {
        let is_forwarded = request_headers.contains_key(FORWARDED);
        let can_answer = |role: &Role| match role {
            Role::Leader(_) => true,
            Role::Follower(leader) => leader.is_some() && !is_forwarded,
        };
        match tokio::time::timeout(ELECTION, self.shared.leadership.role_that(can_answer)).await {
            Ok(Role::Leader(_)) => Ok(None),
            Ok(Role::Follower(leader)) => Ok(leader),
            Err(_) => Err(NO_LEADER),
        }
    }

    /// Ends when `leader` stops being the leader. A frozen one would otherwise keep a caller waiting.
    fn leader_change(&self, leader: &Peer) -> impl Future<Output = ()> + Send + use<> {
        let (shared, leader) = (self.shared.clone(), Some(leader.clone()));
        async move {
            _ = shared
                .leadership
                .role_that(|role| !matches!(role, Role::Follower(now) if *now == leader))
                .await;
        }
    }

    async fn send(
        &self,
        leader: &Peer,
        path: &str,
        request: Request,
    ) -> anyhow::Result<http::Response<tonic::body::Body>> {
        let channel = {
            let mut cached = self.channel.lock();
            match &*cached {
                Some((peer, channel)) if peer == leader => channel.clone(),
                _ => cached.insert((leader.clone(), self.dialer.channel(&leader.address)?)).1.clone(),
            }
        };
        let (head, body) = request.into_parts();
        let mut next = http::Request::builder()
            .method(head.method)
            .uri(path)
            .header(FORWARDED, HeaderValue::from_static("1"));
        for (name, value) in &head.headers {
            if [ACCEPT, AUTHORIZATION, CONTENT_TYPE].contains(name) || name.as_str().starts_with("grpc-") {
                next = next.header(name, value);
            }
        }
        let next = next.header(TE, "trailers").body(tonic::body::Body::new(body))?;
        tokio::select! {
            reply = channel.oneshot(next) => reply.with_context(|| format!("cannot reach the leader, {}", name_of(&leader.id))),
            () = self.leader_change(leader) => anyhow::bail!(NEW_LEADER),
        }
    }
}

async fn require_replica(
    State(guard): State<Guard>,
    request: Request,
    next: Next,
) -> Result<Response, Denial> {
    let bearer = Bearer::from(&request);
    guard.check(&bearer, Permission::Replica).await?;
    Ok(next.run(request).await)
}

async fn forward_api(State(forwarder): State<Forwarder>, mut request: Request, next: Next) -> Response {
    if !request.uri().path().starts_with("/api") {
        return next.run(request).await;
    }
    let leader = match forwarder.leader(request.headers()).await {
        Ok(None) => return next.run(request).await,
        Ok(Some(leader)) => leader,
        Err(why) => return unavailable(why).into_response(),
    };
    let reply = async {
        // The caller has passed our guard, perhaps with no token at all. The leader's asks for ours.
        request.headers_mut().remove(AUTHORIZATION);
        request.headers_mut().extend(forwarder.dialer.authorization()?.map(|token| (AUTHORIZATION, token)));
        let path = format!("{API_PREFIX}{}", request.uri().path_and_query().map_or("", |path| path.as_str()));
        let reply = forwarder.send(&leader, &path, request).await?;
        // A refusal by the gRPC port comes as a 200, which a gate's caller would take for a yes.
        if let Some(status) = Status::from_header_map(reply.headers()) {
            anyhow::bail!("the leader refused this replica: {}", status.message());
        }
        anyhow::Ok(reply.map(Body::new))
    };
    reply.await.unwrap_or_else(|error| unavailable(describe(&error)).into_response())
}

async fn forward_reports(State(forwarder): State<Forwarder>, request: Request, next: Next) -> Response {
    if ![REPORTS, gateway::link::PATH].iter().any(|service| request.uri().path().starts_with(service)) {
        return next.run(request).await;
    }
    let leader = match forwarder.leader(request.headers()).await {
        Ok(None) => return next.run(request).await,
        Ok(Some(leader)) => leader,
        Err(why) => return Status::unavailable(why).into_http(),
    };
    let path = request.uri().path().to_owned();
    match forwarder.send(&leader, &path, request).await {
        // A reply that has its status in the headers must stay without a body.
        Ok(reply) if Status::from_header_map(reply.headers()).is_some() => reply.map(|_| Body::empty()),
        Ok(reply) => reply.map(|body| {
            let mut trailers = HeaderMap::new();
            _ = Status::unavailable(NEW_LEADER).add_header(&mut trailers);
            // The leader's own trailers, if they come, end the body before these.
            let frames = BodyStream::new(body).take_until(forwarder.leader_change(&leader));
            let frames = frames.take_while(|frame| std::future::ready(frame.is_ok()));
            Body::new(StreamBody::new(frames.chain(stream::iter([Ok(Frame::trailers(trailers))]))))
        }),
        Err(error) => Status::unavailable(describe(&error)).into_http(),
    }
}
