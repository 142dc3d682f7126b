//! The tasks of a server that runs against a cluster, and which of them only the leader runs.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc, time::Duration};

use futures::FutureExt;
use http::StatusCode;
use kube::api::ListParams;
use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

use super::sources::Readiness;
use crate::{
    engine::other_servers,
    kubernetes,
    logging::Outage,
    model::{object::XDS_CONFIG, source::Source},
    server::{
        auth::Dialer,
        istio, replica,
        replica::{leases::Leases, link},
        shared_engine::SharedEngine,
        store::{
            census::Census,
            freshness,
            revisions::{Revisions, follower},
            secrets, servers,
            servers::{OtherServers, Registration},
            services,
            watch::{PersistedState, Watch},
        },
    },
    sources::ads,
    validation::envoy::Schema,
};

const CRD_POLL: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Cluster {
    pub(super) shared: Arc<SharedEngine>,
    pub(super) client: kube::Client,
    pub(super) leave: CancellationToken,
    pub(super) stop: CancellationToken,
    pub(super) other_servers: watch::Sender<OtherServers>,
}

/// How this run identifies itself to other servers. The census is filled in once it is loaded.
pub(super) fn identity(
    xds: SocketAddr,
    replica: Option<&replica::Settings>,
    patience: Duration,
) -> other_servers::Settings {
    let random = || format!("{:016x}", fastrand::u64(..));
    other_servers::Settings {
        run: replica.map_or_else(random, |replica| servers::run_of(&replica.id).to_owned()),
        name: format!("{}/{xds}", gethostname::gethostname().to_string_lossy()),
        is_replica: replica.is_some(),
        patience,
        census: 0,
    }
}

impl Cluster {
    /// Loads what the last run stored, and only then watches: no stream is answered before both.
    pub(super) async fn follow_configs(
        self,
        schema: Arc<Schema>,
        settings: ads::Settings,
        identity: other_servers::Settings,
    ) {
        let mut revisions = Revisions::new(self.client.clone(), &settings.root_namespace, schema.clone());
        let census = Census::new(self.client.clone(), &settings.root_namespace);
        let load = async {
            if self.shared.sources.list() != [Source::Ads] {
                self.await_crd().await;
            }
            let outage = Outage::new("loading the stored generations and the number of proxies");
            loop {
                let persisted = async {
                    Ok(PersistedState { revisions: revisions.load().await?, proxies: census.load().await? })
                };
                match outage.note(persisted.await) {
                    Some(persisted) => return persisted,
                    None => tokio::time::sleep(RETRY).await,
                }
            }
        };
        let Some(persisted) = self.leave.run_until_cancelled(load).await else { return };
        let proxies = persisted.proxies;
        let identity = other_servers::Settings { census: proxies, ..identity };
        let registration = Registration::new(
            self.shared.clone(),
            self.client.clone(),
            &settings.root_namespace,
            identity,
            self.other_servers.clone(),
        );
        let watch = Watch::new(
            self.shared.clone(),
            self.client.clone(),
            revisions.client(),
            schema.clone(),
            settings.patience,
            persisted,
        )
        .run();
        let mut tasks = JoinSet::new();
        self.shared.update(|engine, _| engine.ads_mut().require_confirmation());
        let checks = freshness::run(self.shared.clone(), self.client.clone(), revisions.client(), schema);
        tasks.spawn(self.stop.clone().run_until_cancelled_owned(checks).map(drop));
        tasks.spawn(self.stop.clone().run_until_cancelled_owned(watch).map(drop));
        if !self.shared.leadership.is_alone() {
            let fallbacks = follower::run(self.shared.clone(), self.client.clone(), revisions.client());
            tasks.spawn(self.stop.clone().run_until_cancelled_owned(fallbacks).map(drop));
        }
        let services = services::run(self.shared.clone(), self.client.clone());
        tasks.spawn(self.stop.clone().run_until_cancelled_owned(services).map(drop));
        for namespace in settings.secret_namespaces.iter().collect::<BTreeSet<_>>() {
            let secrets = secrets::run(self.shared.clone(), self.client.clone(), namespace.clone());
            tasks.spawn(self.stop.clone().run_until_cancelled_owned(secrets).map(drop));
        }
        if self.leave.run_until_cancelled(self.shared.synced()).await.is_some() {
            tasks.spawn(registration.run(self.leave.clone()));
            tasks.spawn(self.keep_state(revisions, census, proxies));
        }
        tasks.join_all().await;
    }

    /// A server that tracks other kinds needs neither the `XdsConfig` CRD nor the right to read it. It answers
    /// no xDS stream until it has both.
    async fn await_crd(&self) {
        let configs = kubernetes::api(&self.client, &XDS_CONFIG, None);
        while let Err(error) =
            kubernetes::in_time(configs.list_metadata(&ListParams::default().limit(1))).await
        {
            let is_absent = matches!(
                kubernetes::status_code(&error),
                Some(StatusCode::NOT_FOUND | StatusCode::FORBIDDEN)
            );
            if is_absent && self.shared.sources.readiness(Source::Ads) != Some(Readiness::Absent) {
                self.shared.sources.set_readiness(Source::Ads, Readiness::Absent);
                tracing::info!(
                    "XdsConfig objects cannot be listed, so only other kinds are tracked until they can"
                );
            }
            tokio::time::sleep(CRD_POLL).await;
        }
    }

    /// Stores what the next start will need, whenever this replica leads.
    async fn keep_state(self, mut revisions: Revisions, census: Census, mut proxies: u64) {
        let (shared, leave, other_servers) = (&*self.shared, &self.leave, self.other_servers.subscribe());
        // Until this server is registered, another server may be keeping the census.
        if leave.run_until_cancelled(shared.leadership.registered()).await.is_none() {
            return;
        }
        let outage = Outage::new("reading what the last leader stored");
        while let Some(term) = leave.run_until_cancelled(shared.leadership.next_term()).await {
            let keep = async {
                while !shared.leadership.is_alone() {
                    let read = async { revisions.take_over(shared).await.and(census.load().await) };
                    if let Some(count) = outage.note(read.await) {
                        proxies = count;
                        break;
                    }
                    tokio::time::sleep(RETRY).await;
                }
                tokio::join!(
                    revisions.keep(shared, leave),
                    census.keep(shared, proxies, other_servers.clone(), leave)
                );
            };
            term.run_until_cancelled(shared.leadership.finish_before_resigning(Box::pin(keep))).await;
        }
    }

    /// Joins the other replicas once the objects are loaded. Until then it would only hold up their verdicts.
    pub(super) async fn join_replicas(self, settings: replica::Settings, ads: ads::Settings, dialer: Dialer) {
        let Self { shared, client, leave, stop, .. } = self;
        if leave
            .run_until_cancelled(shared.sources.reach(Some(Source::Ads), Readiness::Absent))
            .await
            .is_none()
        {
            return;
        }
        let leases = Leases::new(shared.clone(), client, &ads.root_namespace, settings, ads.patience);
        // Merging can be heavy, and must not hold up a renewal.
        let mut links = JoinSet::new();
        links.spawn(async move {
            shared.leadership.in_each_term(|| link::call_members(&shared, &dialer), || ()).await;
        });
        tokio::select! {
            () = leases.run(leave, stop) => {}
            _ = links.join_next() => {}
        }
    }

    pub(super) async fn follow_istio(self, settings: istio::Settings) {
        let set_readiness = |readiness| self.shared.sources.set_readiness(Source::Istio, readiness);
        let on_loaded = || set_readiness(Readiness::Loaded);
        let follow = || istio::run(self.shared.clone(), self.client.clone(), settings.clone(), on_loaded);
        self.shared.follow_while_leading(Source::Istio, Readiness::Loading, follow).await;
    }
}
