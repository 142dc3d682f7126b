//! The I/O of `rollcall relay`, whose logic is in `sources::relay`.
//!
//! The proxies' connections share only a lock with the other tasks, and nobody waits while holding it. So they go on
//! whatever becomes of the rollcall servers, the API server or the admin port.

mod acceptor;
mod admin;
mod beacons;
mod certs;
mod link;
mod pump;
mod shared;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::sync::watch;

pub(crate) use self::beacons::delete_backend;
use self::{acceptor::Acceptor, admin::Admin, beacons::Beacons, certs::Certs, shared::Shared};
use crate::{
    kubernetes::Access,
    server::{auth::Dialer, clock, ports},
    sources::relay::{Action, Relay},
};

/// Envoy Gateway's Pod has 10 s to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Config {
    pub listen: SocketAddr,
    /// Envoy Gateway's xDS port, as `host:port`.
    pub upstream: String,
    /// Its admin port, with no slash at the end.
    pub admin_url: String,
    /// The directory of its certificate.
    pub certs: PathBuf,
    /// A rollcall server's gRPC port, as `host:port`.
    pub report: String,
    pub dialer: Dialer,
    pub kube: Access,
}

/// Relays until `stop`, and then removes the beacons.
pub async fn run(config: Config, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let Config { mut listen, upstream, admin_url, certs, report, dialer, kube } = config;
    let name = gethostname::gethostname().to_string_lossy().into_owned();
    let shared = Arc::new(Shared::new(Relay::new(name, kube.namespace().unwrap_or_default())));
    let (certs, channel) = (Certs::load(certs)?, dialer.channel(&report)?);
    let listener = ports::bind(&mut listen, "--listen-addr")?;
    tracing::info!(%listen, upstream, version = env!("CARGO_PKG_VERSION"), "relaying");
    let accepting = tokio::spawn(Acceptor { shared: shared.clone(), certs, upstream }.run(listener));

    let (admin, beacons, placed) = (Admin::new(admin_url), Beacons::new(kube), watch::Sender::new(None));
    let tracking = async {
        tokio::join!(
            async {
                beacons.set_controller(&admin.await_controller(&shared).await);
                beacons.keep_swept(placed.subscribe()).await;
            },
            link::run(&shared, &dialer, channel, &placed),
            run_rounds(&shared, &admin, &beacons),
        );
    };
    tokio::select! {
        () = stop => {}
        () = tracking => {}
        ended = accepting => ended?,
    }
    // Any other relay makes them again when it next needs them.
    _ = tokio::time::timeout(STOP_TIMEOUT, beacons.sweep(&[])).await;
    Ok(())
}

async fn run_rounds(shared: &Shared, admin: &Admin, beacons: &Beacons) {
    let mut under_way = FuturesUnordered::new();
    loop {
        let (actions, deadline) = shared.update(Relay::advance);
        shared.has_update.notify_one();
        under_way.extend(actions.into_iter().map(|action| {
            match action {
                Action::Read(kinds) => async move {
                    let listing = admin.list(&kinds).await;
                    shared.update(|relay, now| relay.handle_listing(listing, now));
                }
                .left_future(),
                Action::Write { beacon, floor, repair } => async move {
                    let written = beacons.write(&beacon, floor, repair).await;
                    shared.update(|relay, now| relay.handle_written(&beacon, written, now));
                }
                .right_future(),
            }
        }));
        tokio::select! {
            () = shared.needs_advance.notified() => {}
            Some(()) = under_way.next() => {}
            () = clock::sleep_until(deadline) => {}
        }
    }
}
