//! Who may use each of the three doors: xds, grpc and http. docs/security.md has the model.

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
mod spiffe;
pub mod tls;

use std::sync::Arc;

use tokio::net::TcpListener;

pub(crate) use self::idle::Call;
pub use self::{
    connection::{Connection, Peer},
    denial::Denial,
    dialer::Dialer,
    grpc::Protected,
    guard::{Bearer, Caller, Guard, Need},
    idle::count_calls,
    listener::Listener,
    settings::{Door, Settings},
    spiffe::Unfit,
};
use self::{review::Reviewer, tls::Tls};

/// The guards of one server.
#[derive(Clone)]
pub struct Doors {
    pub grpc: Guard,
    pub dialer: Dialer,
    http: Guard,
    tls: Option<Arc<Tls>>,
    settings: Arc<Settings>,
}

impl Doors {
    /// `tracked` names each kind that the server may come to track, as `plural.group`.
    pub fn new(
        settings: Settings,
        client: Option<kube::Client>,
        root_namespace: &str,
        tracked: Vec<String>,
    ) -> anyhow::Result<Self> {
        let tls = Tls::load(&settings)?.map(Arc::new);
        let checking = Guard::new(client.map(Reviewer::new), root_namespace, tracked);
        let guard = |door| if settings.guards(door) { checking.clone() } else { Guard::open() };
        Ok(Self {
            grpc: guard(Door::Grpc),
            http: guard(Door::Http),
            dialer: Dialer::new(tls.clone().filter(|_| settings.guards(Door::Grpc)), &settings),
            tls,
            settings: Arc::new(settings),
        })
    }

    pub fn listen(&self, door: Door, socket: TcpListener) -> Listener {
        Listener::new(socket, self.tls.clone().filter(|_| self.settings.guards(door)).map(|tls| (door, tls)))
    }

    /// Puts the http door's guard before every `/api` route. It must be the outermost layer.
    pub fn guard_api(&self, router: axum::Router) -> axum::Router {
        if self.settings.insecure.contains(&Door::Http) { router } else { api::guard(router, &self.http) }
    }

    /// Follows the TLS files, for ever.
    pub async fn reload(self) {
        match self.tls {
            Some(tls) => tls.follow().await,
            None => std::future::pending().await,
        }
    }
}
