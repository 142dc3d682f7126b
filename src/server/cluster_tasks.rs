//! The tasks of a server that runs against a cluster, and which of them only the leader runs.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::FutureExt;
use http::StatusCode;
use kube::api::ListParams;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{
    access::Dialer,
    ads,
    api::Foreign,
    cluster,
    envoy::Schema,
    hub::Hub,
    istio,
    logging::Outage,
    object::XDS_CONFIG,
    replica::{self, leases::Leases, link},
    store::{
        census::Census,
        revisions::Revisions,
        watch::{Legacy, Watch},
    },
};

const CRD_POLL: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);
const LOAD_POLL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct Cluster {
    pub(super) hub: Arc<Hub>,
    pub(super) client: kube::Client,
    pub(super) leave: CancellationToken,
    pub(super) stop: CancellationToken,
}

impl Cluster {
    /// Loads what the last run stored, and only then watches: no stream is answered before both.
    pub(super) async fn follow_configs(
        self,
        schema: Arc<Schema>,
        settings: ads::Settings,
        foreign: Option<Arc<Foreign>>,
    ) {
        let mut revisions = Revisions::new(self.client.clone(), &settings.root_namespace);
        let census = Census::new(self.client.clone(), &settings.root_namespace);
        let load = async {
            if let Some(foreign) = &foreign {
                self.await_crd(foreign).await;
            }
            let outage = Outage::new("loading the stored generations and the number of proxies");
            loop {
                let legacy = async {
                    Ok(Legacy { revisions: revisions.load(&schema).await?, proxies: census.load().await? })
                };
                match outage.note(legacy.await) {
                    Some(legacy) => return legacy,
                    None => tokio::time::sleep(RETRY).await,
                }
            }
        };
        let Some(legacy) = self.leave.run_until_cancelled(load).await else { return };
        let proxies = legacy.proxies;
        let watch =
            Watch::new(self.hub.clone(), self.client.clone(), schema, settings.patience, legacy).run();
        let mut tasks = JoinSet::new();
        tasks.spawn(self.stop.clone().run_until_cancelled_owned(watch).map(drop));
        if self.leave.run_until_cancelled(self.hub.synced()).await.is_some() {
            tasks.spawn(self.keep_state(revisions, census, proxies));
        }
        tasks.join_all().await;
    }

    /// A server that tracks other kinds needs neither the `XdsConfig` CRD nor the right to read it. It answers
    /// no xDS stream until it has both.
    async fn await_crd(&self, foreign: &Foreign) {
        let configs = cluster::api(&self.client, &XDS_CONFIG, None);
        while let Err(error) = cluster::in_time(configs.list_metadata(&ListParams::default().limit(1))).await
        {
            let is_absent =
                matches!(cluster::status_code(&error), Some(StatusCode::NOT_FOUND | StatusCode::FORBIDDEN));
            if is_absent && !foreign.lacks_own_crd.swap(true, Ordering::Relaxed) {
                tracing::info!(
                    "XdsConfig objects cannot be listed, so only other kinds are tracked until they can"
                );
            }
            tokio::time::sleep(CRD_POLL).await;
        }
    }

    /// Stores what the next start will need, whenever this replica leads.
    async fn keep_state(self, mut revisions: Revisions, census: Census, mut proxies: u64) {
        let (hub, leave) = (&*self.hub, &self.leave);
        let outage = Outage::new("reading what the last leader stored");
        while let Some(term) = leave.run_until_cancelled(hub.leadership.next_term()).await {
            let keep = async {
                while !hub.leadership.is_alone() {
                    let read = async { revisions.take_over(hub).await.and(census.load().await) };
                    if let Some(count) = outage.note(read.await) {
                        proxies = count;
                        break;
                    }
                    tokio::time::sleep(RETRY).await;
                }
                tokio::join!(revisions.keep(hub, leave), census.keep(hub, proxies, leave));
            };
            term.run_until_cancelled(hub.leadership.as_duty(Box::pin(keep))).await;
        }
    }

    /// Joins the other replicas once the objects are loaded. Until then it would only hold up their verdicts.
    pub(super) async fn take_part(
        self,
        settings: replica::Settings,
        ads: ads::Settings,
        dialer: Dialer,
        foreign: Option<Arc<Foreign>>,
    ) {
        let Self { hub, client, leave, stop } = self;
        while !hub.is_synced()
            && !foreign.as_ref().is_some_and(|foreign| foreign.lacks_own_crd.load(Ordering::Relaxed))
        {
            if leave.run_until_cancelled(tokio::time::sleep(LOAD_POLL)).await.is_none() {
                return;
            }
        }
        let leases = Leases::new(hub.clone(), client, &ads.root_namespace, settings, ads.patience);
        // Merging can be heavy, and must not hold up a renewal.
        let mut links = JoinSet::new();
        links.spawn(
            async move { hub.leadership.in_each_term(|| link::call_members(&hub, &dialer), || ()).await },
        );
        tokio::select! {
            () = leases.run(leave, stop) => {}
            _ = links.join_next() => {}
        }
    }

    /// Each leader starts afresh, as a restarted server would.
    pub(super) async fn observe_istio(self, settings: istio::Settings, foreign: Arc<Foreign>) {
        let on_loaded = || foreign.is_istio_loaded.store(true, Ordering::Relaxed);
        let observe = || istio::run(self.hub.clone(), self.client.clone(), settings.clone(), on_loaded);
        let forget = || {
            foreign.is_istio_loaded.store(false, Ordering::Relaxed);
            self.hub.update(|engine, _| {
                engine.forget_source(istio::observer::SOURCE, |kind| istio::KINDS.contains(kind));
            });
        };
        self.hub.leadership.in_each_term(observe, forget).await;
    }
}
