//! `--track`: other people's kinds, whose conditions follow from reports.

mod crd;
mod objects;

use std::{pin::pin, sync::Arc};

use futures::{FutureExt, StreamExt, future::join_all};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client,
    runtime::watcher::{self, Event},
};
use tokio::sync::watch;

use self::crd::Installed;
use crate::{cluster, hub::Hub, istio, logging::Outage, object::XDS_CONFIG};

const MAX_KINDS: usize = 64;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "tracked")]
pub struct Args {
    /// A kind that a control plane reports on, such as widgets.example.com; may be repeated
    #[arg(long, env = "ROLLCALL_TRACK", value_delimiter = ',', value_name = "PLURAL.GROUP", value_parser = resource)]
    pub track: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Each as `plural.group`.
    pub kinds: Vec<String>,
    pub kstatus: bool,
}

impl Args {
    pub fn settings(mut self, istio: &istio::Args, has_cluster: bool) -> anyhow::Result<Settings> {
        self.track.sort();
        self.track.dedup();
        anyhow::ensure!(
            has_cluster || self.track.is_empty(),
            "--track needs a cluster, so it cannot go with --dir"
        );
        anyhow::ensure!(self.track.len() <= MAX_KINDS, "--track takes at most {MAX_KINDS} kinds");
        let istios = istio::KINDS.iter().map(crate::object::Kind::resource);
        if let Some(kind) = istios.filter(|_| istio.names_istiod()).find(|kind| self.track.contains(kind)) {
            anyhow::bail!("{kind} gets its conditions from watching istiod, so --track cannot name it too");
        }
        Ok(Settings { kinds: self.track, kstatus: istio.kstatus })
    }
}

/// Whether this could be the name of a CRD.
pub fn is_resource(text: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-')
    };
    text.len() <= 253 && text.split('.').count() >= 3 && text.split('.').all(is_label)
}

fn resource(text: &str) -> Result<String, &'static str> {
    if text == XDS_CONFIG.resource() {
        return Err("the built-in server tracks that kind already");
    }
    let hint = "it must be the name of a CRD, such as widgets.example.com; `kubectl get crd` lists them";
    is_resource(text).then(|| text.to_owned()).ok_or(hint)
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
    hub: Arc<Hub>,
    client: Client,
    kstatus: bool,
    crds: Arc<[(String, watch::Sender<Crd>)]>,
}

impl Tracker {
    /// `None` if no kind is tracked.
    pub fn new(hub: &Arc<Hub>, client: &Client, settings: Settings) -> Option<Self> {
        hub.update(|engine, _| settings.kinds.iter().for_each(|kind| engine.reports.track(kind)));
        let crds: Arc<[_]> =
            settings.kinds.into_iter().map(|kind| (kind, watch::Sender::new(Crd::Unread))).collect();
        (!crds.is_empty()).then(|| Self {
            hub: hub.clone(),
            client: client.clone(),
            kstatus: settings.kstatus,
            crds,
        })
    }

    /// Whether each CRD has been looked for, so that a kind's name can be resolved.
    pub fn has_discovered(&self) -> bool {
        self.crds.iter().all(|(_, crd)| *crd.borrow() != Crd::Unread)
    }

    /// Follows the CRDs, for ever. Every replica runs this.
    pub async fn discover(self) {
        join_all(self.crds.iter().map(|(name, crd)| self.follow_crd(name, crd))).await;
    }

    /// Follows the objects whenever this replica leads. Each term starts afresh, as a restarted server would.
    pub async fn watch_objects(self) {
        let watch = || {
            let kinds = self.crds.iter().map(|(name, crd)| objects::follow(&self, name, crd.subscribe()));
            join_all(kinds).map(drop)
        };
        let forget = || self.hub.update(|engine, _| engine.forget_reports());
        self.hub.leadership.in_each_term(watch, forget).await;
    }

    async fn follow_crd(&self, name: &str, state: &watch::Sender<Crd>) {
        // By name, so that the right to read this one CRD is enough.
        let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let watch = cluster::watch(Api::<CustomResourceDefinition>::all(self.client.clone()), config);
        let explain = |error| anyhow::Error::from(error).context(name.to_owned());
        let mut events = pin!(cluster::log_failures(watch, "watching a tracked kind's CRD", explain));
        let (reading, mut listed) = (Outage::new("reading a tracked kind's CRD"), None);
        while let Some(event) = events.next().await {
            let crd = match event {
                Event::Init => {
                    listed = None;
                    continue;
                }
                Event::InitApply(crd) => {
                    listed = Some(crd);
                    continue;
                }
                Event::InitDone => listed.take(),
                Event::Apply(crd) => Some(crd),
                Event::Delete(_) => None,
            };
            let found = crd.map_or(Ok(Crd::Absent), |crd| {
                Installed::read(&crd, self.kstatus).map(|served| served.map_or(Crd::Unserved, Crd::Installed))
            });
            let found = reading.note(found.map_err(|error| error.context(name.to_owned())));
            if let Some(found) = found.filter(|found| *found != *state.borrow()) {
                log(name, &found);
                state.send_replace(found);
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
