//! `--track`: other people's kinds, whose conditions follow from reports.

mod announce;
mod crd;
mod objects;

use std::{pin::pin, sync::Arc};

use futures::{FutureExt, StreamExt, future::join_all};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, Client, runtime::watcher};
use tokio::sync::watch;

pub use self::announce::{Announced, announce};
use self::crd::Installed;
use super::sources::Readiness;
use crate::{
    kubernetes,
    kubernetes::relist::{Change, keyed_by},
    logging::Outage,
    model::source::Source,
    server::shared_engine::SharedEngine,
};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Each as `plural.group`.
    pub kinds: Vec<String>,
    pub kstatus: bool,
}

/// What is known of one kind's CRD.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Crd {
    Unread,
    Absent,
    /// It may have objects, but no version of them can be read.
    Unserved,
    Installed(Installed),
}

#[derive(Clone)]
pub struct Tracker {
    shared: Arc<SharedEngine>,
    client: Client,
    kstatus: bool,
    crds: Arc<[(String, watch::Sender<Crd>)]>,
}

impl Tracker {
    /// `None` if no kind is tracked.
    pub fn new(shared: &Arc<SharedEngine>, client: &Client, settings: Settings) -> Option<Self> {
        shared.update(|engine, _| settings.kinds.iter().for_each(|kind| engine.reports_mut().track(kind)));
        let crds: Arc<[_]> =
            settings.kinds.into_iter().map(|kind| (kind, watch::Sender::new(Crd::Unread))).collect();
        (!crds.is_empty()).then(|| Self {
            shared: shared.clone(),
            client: client.clone(),
            kstatus: settings.kstatus,
            crds,
        })
    }

    /// Follows the CRDs on every replica, and their objects on the leader. It never returns.
    pub async fn run(self) {
        let crds = join_all(self.crds.iter().map(|(name, crd)| self.follow_crd(name, crd)));
        let follow = || {
            let kinds = self.crds.iter().map(|(name, crd)| objects::follow(&self, name, crd.subscribe()));
            join_all(kinds).map(drop)
        };
        let objects = self.shared.follow_while_leading(Source::Report, Readiness::KindsKnown, follow);
        tokio::join!(crds, objects);
    }

    /// Call it whenever a CRD has been read, or a kind's objects have been listed.
    fn update_readiness(&self) {
        let readiness = if self.crds.iter().any(|(_, crd)| *crd.borrow() == Crd::Unread) {
            Readiness::Loading
        } else if self.shared.update(|engine, _| engine.reports().kinds().all(|(_, is_listed)| is_listed)) {
            Readiness::Loaded
        } else {
            Readiness::KindsKnown
        };
        self.shared.sources.set_readiness(Source::Report, readiness);
    }

    async fn follow_crd(&self, name: &str, state: &watch::Sender<Crd>) {
        // By name, so that the right to read this one CRD is enough.
        let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let watch = kubernetes::watch(Api::<CustomResourceDefinition>::all(self.client.clone()), config);
        let explain = |error| anyhow::Error::from(error).context(name.to_owned());
        let events = kubernetes::log_failures(watch, "watching a tracked kind's CRD", explain);
        let mut changes = pin!(keyed_by(events, |_| ()));
        let reading = Outage::new("reading a tracked kind's CRD");
        while let Some(change) = changes.next().await {
            let crd = match change {
                Change::Applied(crd) => Some(crd),
                Change::Deleted(_) => None,
                Change::ListEnded(listed) if listed.is_empty() => None,
                Change::ListStarted | Change::ListEnded(_) => continue,
            };
            let found = crd.map_or(Ok(Crd::Absent), |crd| {
                Installed::read(&crd, self.kstatus).map(|served| served.map_or(Crd::Unserved, Crd::Installed))
            });
            let found = reading.note(found.map_err(|error| error.context(name.to_owned())));
            if let Some(found) = found.filter(|found| *found != *state.borrow()) {
                log(name, &found);
                state.send_replace(found);
                self.update_readiness();
            }
        }
    }
}

fn log(kind: &str, crd: &Crd) {
    match crd {
        Crd::Absent => tracing::info!(kind, "its CRD is not installed; it is tracked as soon as it is"),
        Crd::Unserved | Crd::Unread => tracing::info!(kind, "its CRD serves no version for now"),
        Crd::Installed(Installed { flaw: Some(flaw), .. }) => tracing::warn!(
            kind,
            "its CRD cannot hold conditions, so no status is written and only the API shows verdicts: {flaw}"
        ),
        Crd::Installed(installed) => tracing::info!(kind, version = installed.version, "tracking"),
    }
}
