//! Puts a guard before gRPC services.

use std::task::{Context, Poll};

use axum::{
    extract::{Request, State},
    middleware::{self, Next},
    response::Response,
};
use futures::future::BoxFuture;
use tonic::{Status, server::NamedService, service::Routes};
use tower::{Service, ServiceExt};

use super::{Bearer, Guard, Permission};

/// Probes have no token, and reflection tells only what `proto/` does.
const OPEN_SERVICES: [&str; 3] = [
    "/grpc.health.v1.Health/",
    "/grpc.reflection.v1.ServerReflection/",
    "/grpc.reflection.v1alpha.ServerReflection/",
];

impl Guard {
    /// Refuses callers with no valid token on a whole port. Each service still checks their rights.
    pub fn admit(&self, routes: Routes) -> Routes {
        routes.into_axum_router().layer(middleware::from_fn_with_state(self.clone(), require_token)).into()
    }

    /// For a service whose calls all need the same permission.
    pub fn protect<S>(&self, service: S, permission: Permission) -> Protected<S> {
        Protected { service, guard: self.clone(), permission }
    }
}

async fn require_token(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    if !OPEN_SERVICES.iter().any(|service| request.uri().path().starts_with(service)) {
        let bearer = Bearer::from(&request);
        if let Err(denial) = guard.authenticate(&bearer).await {
            return Status::from(denial).into_http();
        }
    }
    next.run(request).await
}

/// A service behind a guard. Its requests have the [`super::Caller`] among their extensions.
#[derive(Clone)]
pub struct Protected<S> {
    service: S,
    guard: Guard,
    permission: Permission,
}

impl<S: NamedService> NamedService for Protected<S> {
    const NAME: &'static str = S::NAME;
}

impl<S, In, Out> Service<http::Request<In>> for Protected<S>
where
    S: Service<http::Request<In>, Response = http::Response<Out>, Future: Send> + Clone + Send + 'static,
    In: Send + 'static,
    Out: Default,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: http::Request<In>) -> Self::Future {
        let (Self { service, guard, permission }, bearer) = (self.clone(), Bearer::from(&request));
        Box::pin(async move {
            match guard.check(&bearer, permission).await {
                Ok(caller) => request.extensions_mut().insert(caller),
                Err(denial) => return Ok(Status::from(denial).into_http()),
            };
            service.oneshot(request).await
        })
    }
}
