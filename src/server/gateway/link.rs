//! The server's end of each relay's link, on gRPC.

use std::sync::Arc;

use axum::routing::any;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming, service::Routes};
use tower::ServiceExt;

use crate::{
    model::{
        proto::relay::{
            DESCRIPTORS, Orders, Update,
            relays_server::{Relays, RelaysServer},
        },
        source::Source,
        text,
    },
    server::{
        auth::{Bearer, Guard, Permission},
        grpc::framing::MessageLimits,
        report::not_leading,
        shared_engine::SharedEngine,
    },
    sources::gateway::{LinkError, RelayId},
};

/// The start of the path of each of its methods.
pub(in crate::server) const PATH: &str = "/rollcall.relay.v1.Relays/";
const MAX_MESSAGE: usize = 4 << 20;
const MAX_ENTRIES: usize = 1_000_000;

#[derive(Clone)]
struct Service {
    shared: Arc<SharedEngine>,
    guard: Guard,
    stop: CancellationToken,
}

pub(in crate::server) fn add_to(
    others: Routes,
    shared: Arc<SharedEngine>,
    guard: Guard,
    stop: CancellationToken,
) -> Routes {
    let service = Routes::new(RelaysServer::new(Service { shared, guard, stop }));
    let screened =
        MessageLimits::new(MAX_MESSAGE, MAX_ENTRIES).screen(service, DESCRIPTORS, "rollcall.relay.v1.Update");
    let answer = any(move |request: axum::extract::Request| screened.clone().oneshot(request));
    others.into_axum_router().route(&format!("{PATH}{{method}}"), answer).into()
}

#[tonic::async_trait]
impl Relays for Service {
    type LinkStream = BoxStream<'static, Result<Orders, Status>>;

    async fn link(&self, request: Request<Streaming<Update>>) -> Result<Response<Self::LinkStream>, Status> {
        self.guard.check(&Bearer::from(&request), Permission::Relay).await?;
        if self.shared.sources.readiness(Source::GatewayApi).is_none() {
            return Err(Status::failed_precondition("this server runs without --gateway-api"));
        }
        let term = self.shared.leadership.term().ok_or_else(not_leading)?;
        let id = self.shared.update(|engine, _| engine.gateway_api_mut().open_link())?;
        let (orders, sent) = mpsc::channel(1);
        let end = tokio::spawn(self.clone().run(id, request.into_inner(), orders, term));
        let end = stream::once(end).map(|end| Err(end.unwrap_or_else(|_| not_leading())));
        Ok(Response::new(ReceiverStream::new(sent).map(Ok).chain(end).boxed()))
    }
}

impl From<LinkError> for Status {
    fn from(error: LinkError) -> Self {
        match error {
            LinkError::Limit(..) => Self::resource_exhausted(error.to_string()),
            LinkError::Ended => not_leading(),
        }
    }
}

impl Service {
    /// Returns why the link has ended.
    async fn run(
        self,
        id: RelayId,
        updates: Streaming<Update>,
        orders: mpsc::Sender<Orders>,
        term: CancellationToken,
    ) -> Status {
        let mut name = None;
        let end = tokio::select! {
            Err(end) = self.listen(id, updates, &mut name) => end,
            end = self.send_orders(id, &orders) => end,
            () = term.cancelled() => not_leading(),
            () = self.stop.cancelled() => return not_leading(),
        };
        tracing::info!(relay = name, cause = text::line(end.message(), 500), "a relay's link ended");
        self.shared.update(|engine, now| engine.gateway_api_mut().close_link(id, now));
        end
    }

    async fn listen(
        &self,
        id: RelayId,
        mut updates: Streaming<Update>,
        name: &mut Option<String>,
    ) -> Result<(), Status> {
        loop {
            let update = updates.message().await?.ok_or_else(|| Status::cancelled("it has hung up"))?;
            if name.is_none() {
                tracing::info!(relay = name.insert(text::line(&update.relay, 300)), "a relay connected");
            }
            self.shared.update(|engine, now| engine.gateway_api_mut().handle_update(id, update, now))?;
        }
    }

    /// Orders are made only when they can go, so nothing queues up behind a slow relay.
    async fn send_orders(&self, id: RelayId, orders: &mpsc::Sender<Orders>) -> Status {
        while let Ok(room) = orders.reserve().await {
            let changed = self.shared.orders_changed.notified();
            let next = self.shared.update(|engine, _| {
                let source = engine.gateway_api_mut();
                source.is_linked(id).then(|| source.next_orders(id))
            });
            match next {
                None => return not_leading(),
                Some(Some(next)) => room.send(next),
                Some(None) => changed.await,
            }
        }
        Status::cancelled("it has hung up")
    }
}
