//! The Lease through which servers that are not replicas of each other learn that they are not alone.

mod format;

use std::{pin::pin, sync::Arc, time::Instant};

use futures::{
    FutureExt,
    future::{Fuse, join},
};
use http::StatusCode;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::format::LEASE;
use super::census::Census;
use crate::{
    engine::other_servers::{Reading, Request, Servers, Settings},
    kubernetes,
    kubernetes::MANAGER,
    logging::Outage,
    server::{clock, shared_engine::SharedEngine},
};

/// What the rest of the server needs to know of the other servers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OtherServers {
    /// Some server is listed that has yet to hear whether we have left.
    pub has_uncounted: bool,
    /// See [`Servers::census_floor`].
    pub census_floor: Option<u64>,
}

/// The id of a run in the Lease. A replica's is the random end of its own id.
pub fn run_of(replica_id: &str) -> &str {
    replica_id.rsplit('_').next().unwrap_or(replica_id)
}

pub struct Registration {
    shared: Arc<SharedEngine>,
    api: Api<Lease>,
    census: Census,
    servers: Servers,
    other_servers: watch::Sender<OtherServers>,
    /// What was last logged.
    warning: Option<String>,
}

impl Registration {
    /// From now on the server gives no verdict and answers no xDS stream, until [`Registration::run`] allows it.
    pub fn new(
        shared: Arc<SharedEngine>,
        client: Client,
        root_namespace: &str,
        settings: Settings,
        other_servers: watch::Sender<OtherServers>,
    ) -> Self {
        let servers = Servers::new(settings, Instant::now());
        shared.leadership.set_registered(false);
        shared.update(|engine, _| engine.set_exclusivity(servers.exclusivity()));
        let (census, api) =
            (Census::new(client.clone(), root_namespace), Api::namespaced(client, root_namespace));
        Self { shared, api, census, servers, other_servers, warning: None }
    }

    /// Keeps our entry until `leave`, and then marks it.
    pub async fn run(mut self, leave: CancellationToken) {
        let outage = Outage::new("looking for other servers");
        let (mut in_flight, mut is_leaving) = (pin!(Fuse::terminated()), false);
        loop {
            let members = self.shared.leadership.others();
            let (request, deadline) = self.shared.update(|engine, now| {
                self.servers.note_members(|run| members.iter().any(|peer| run_of(&peer.id) == run), now);
                (self.servers.step(engine, now), self.servers.deadline(now))
            });
            self.announce();
            if self.servers.has_left() {
                return;
            }
            if let Some(request) = request {
                let census = (self.servers.has_uncounted() && !is_leaving).then(|| self.census.clone());
                let read_census = async move { census?.load().await.ok() };
                in_flight.set(join(send(self.api.clone(), request), read_census).fuse());
            }
            tokio::select! {
                (reading, census) = &mut in_flight => {
                    if is_leaving && reading.is_err() {
                        // The stop must not wait for the API server. The entry lapses instead.
                        return;
                    }
                    self.servers.note_census(census.unwrap_or(0));
                    self.servers.handle(outage.note(reading), Instant::now());
                }
                () = leave.cancelled(), if !is_leaving => {
                    is_leaving = true;
                    self.shared.update(|engine, now| self.servers.leave(engine, now));
                }
                () = clock::sleep_until(deadline) => {}
            }
        }
    }

    fn announce(&mut self) {
        let servers = &self.servers;
        let has_uncounted = servers.has_uncounted() && !servers.has_left();
        self.other_servers.send_replace(OtherServers { has_uncounted, census_floor: servers.census_floor() });
        if servers.may_serve() {
            self.shared.leadership.set_registered(true);
        }
        let warning = servers.warning();
        match &warning {
            _ if warning == self.warning => {}
            Some(why) => tracing::warn!(why, "no new generation is True"),
            None => tracing::info!("no other server is left"),
        }
        self.warning = warning;
    }
}

async fn send(api: Api<Lease>, request: Request) -> anyhow::Result<Reading> {
    let Request::Patch(changes) = request else {
        return Ok(kubernetes::in_time(api.get_opt(LEASE))
            .await?
            .as_ref()
            .map(format::reading)
            .unwrap_or_default());
    };
    let field_manager = Some(MANAGER.to_owned());
    let params = PatchParams { field_manager: field_manager.clone(), ..PatchParams::default() };
    let patch = Patch::Merge(format::patch(&changes));
    let mut lease = kubernetes::in_time(api.patch(LEASE, &params, &patch)).await;
    let failed_with = |lease: &anyhow::Result<Lease>| lease.as_ref().err().and_then(kubernetes::status_code);
    if failed_with(&lease) == Some(StatusCode::NOT_FOUND) {
        let create = PostParams { field_manager, dry_run: false };
        lease = kubernetes::in_time(api.create(&create, &format::lease(&changes))).await;
        if failed_with(&lease) == Some(StatusCode::CONFLICT) {
            lease = kubernetes::in_time(api.patch(LEASE, &params, &patch)).await;
        }
    }
    Ok(format::reading(&lease?))
}
