//! Who may use each of the three ports: xDS, gRPC and HTTP. docs/reference/security.md has the model.

mod api;
mod budget;
mod connection;
mod denial;
mod dialer;
mod grpc;
mod guard;
mod idle;
mod listener;
pub mod pem;
mod review;
mod settings;
pub mod spiffe;
pub mod tls;

use std::sync::Arc;

use tokio::net::TcpListener;

pub(crate) use self::idle::Call;
pub use self::{
    connection::{Connection, ConnectionInfo},
    denial::Denial,
    dialer::Dialer,
    grpc::Protected,
    guard::{Bearer, Caller, Guard, Permission},
    idle::count_calls,
    listener::Listener,
    settings::{Port, Settings},
    spiffe::InvalidIdentity,
};
use self::{review::Reviewer, tls::Tls};

/// The guards of one server.
#[derive(Clone)]
pub struct Guards {
    pub grpc: Guard,
    pub dialer: Dialer,
    http: Guard,
    tls: Option<Arc<Tls>>,
    settings: Arc<Settings>,
}

impl Guards {
    /// `tracked` names each kind that the server may come to track, as `plural.group`.
    pub fn new(
        settings: Settings,
        client: Option<kube::Client>,
        root_namespace: &str,
        tracked: Vec<String>,
    ) -> anyhow::Result<Self> {
        let tls = Tls::load(&settings)?.map(Arc::new);
        let checking = Guard::new(client.map(Reviewer::new), root_namespace, tracked);
        let guard = |port| if settings.guards(port) { checking.clone() } else { Guard::open() };
        Ok(Self {
            grpc: guard(Port::Grpc),
            http: guard(Port::Http),
            dialer: Dialer::new(tls.clone().filter(|_| settings.guards(Port::Grpc)), &settings),
            tls,
            settings: Arc::new(settings),
        })
    }

    pub fn listen(&self, port: Port, socket: TcpListener) -> Listener {
        Listener::new(socket, self.tls.clone().filter(|_| self.settings.guards(port)).map(|tls| (port, tls)))
    }

    /// Puts the HTTP port's guard before every `/api` route. It must be the outermost layer.
    pub fn guard_api(&self, router: axum::Router) -> axum::Router {
        if self.settings.insecure.contains(&Port::Http) { router } else { api::guard(router, &self.http) }
    }

    /// Follows the TLS files, for ever.
    pub async fn reload(self) {
        match self.tls {
            Some(tls) => tls.follow().await,
            None => std::future::pending().await,
        }
    }
}
