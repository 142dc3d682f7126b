//! The sources that this server follows, and how far each has loaded.

use tokio::sync::watch;

use crate::model::{
    gateway_kinds, istio_kinds,
    object::{Kind, XDS_CONFIG},
    source::Source,
};

/// How far a source has loaded. The order is the order of loading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    Loading,
    /// Its kinds are known, and the objects of some have yet to be listed.
    KindsKnown,
    /// Its CRD is not installed, or may not be read. The other sources do not wait for it.
    Absent,
    Loaded,
}

#[derive(Debug)]
struct Entry {
    source: Source,
    /// Each as `plural.group`.
    kinds: Vec<String>,
    readiness: Readiness,
}

#[derive(Debug)]
pub struct Sources(watch::Sender<Vec<Entry>>);

impl Default for Sources {
    /// Every server has the built-in xDS server.
    fn default() -> Self {
        let sources = Self(watch::Sender::default());
        sources.add(Source::Ads, vec![XDS_CONFIG.resource()]);
        sources
    }
}

impl Sources {
    /// `tracked` are the kinds that `--track` names.
    pub fn new(follows_istio: bool, follows_gateway_api: bool, tracked: Vec<String>) -> Self {
        let resources =
            |kinds: &[Kind], is_on: bool| kinds.iter().filter(|_| is_on).map(Kind::resource).collect();
        let sources = Self::default();
        sources.add(Source::Istio, resources(&istio_kinds::KINDS, follows_istio));
        sources.add(Source::GatewayApi, resources(&gateway_kinds::KINDS, follows_gateway_api));
        sources.add(Source::Report, tracked);
        sources
    }

    /// Call it before the server starts. A source with no kinds is left out.
    pub fn add(&self, source: Source, kinds: Vec<String>) {
        if !kinds.is_empty() {
            self.0.send_modify(|all| all.push(Entry { source, kinds, readiness: Readiness::Loading }));
        }
    }

    pub fn list(&self) -> Vec<Source> {
        self.0.borrow().iter().map(|entry| entry.source).collect()
    }

    /// The kinds of all sources, each as `plural.group`.
    pub fn kinds(&self) -> Vec<String> {
        self.0.borrow().iter().flat_map(|entry| entry.kinds.clone()).collect()
    }

    pub fn kinds_of(&self, source: Source) -> Vec<String> {
        self.0
            .borrow()
            .iter()
            .filter(|entry| entry.source == source)
            .flat_map(|entry| entry.kinds.clone())
            .collect()
    }

    /// `None` if this server does not follow the source.
    pub fn readiness(&self, source: Source) -> Option<Readiness> {
        self.0.borrow().iter().find(|entry| entry.source == source).map(|entry| entry.readiness)
    }

    pub fn set_readiness(&self, source: Source, readiness: Readiness) {
        self.0.send_if_modified(|all| {
            let changed = all.iter_mut().find(|entry| entry.source == source && entry.readiness != readiness);
            changed.map(|entry| entry.readiness = readiness).is_some()
        });
    }

    /// Whether every source is at least this far.
    pub fn are_all(&self, readiness: Readiness) -> bool {
        self.0.borrow().iter().all(|entry| entry.readiness >= readiness)
    }

    /// Waits until that source, or with `None` every source, is at least this far.
    pub async fn reach(&self, source: Option<Source>, readiness: Readiness) {
        let is_behind =
            |entry: &Entry| source.is_none_or(|it| it == entry.source) && entry.readiness < readiness;
        _ = self.0.subscribe().wait_for(|all| !all.iter().any(is_behind)).await;
    }
}
