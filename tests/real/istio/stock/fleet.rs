//! Twelve sidecars, of which a Sidecar object hides the edits from three.

use std::time::{Duration, Instant};

use rollcall::{
    model::resource::{Protocol, ResourceType},
    sim::client::Pace,
};

use crate::istio::{
    Kube,
    istiod::Istiod,
    sidecar::{Sidecar, new_ip, node},
};

pub(super) const SIZE: usize = 12;
/// The others are in a namespace that sees none of the edits, so istiod skips them.
const CONCERNED: usize = 9;

pub(super) struct Fleet {
    /// The first is picky.
    pub(super) sidecars: Vec<Sidecar>,
}

impl Fleet {
    /// Both protocols, spread over the istiods, taking up to 80 ms over each response.
    pub(super) fn start(kube: &Kube, istiods: &[Istiod]) -> Self {
        let start = |index: usize| {
            let protocol = if index % 3 == 2 { Protocol::StateOfTheWorld } else { Protocol::Delta };
            let namespace = if index < CONCERNED { "default" } else { "apart" };
            let node =
                node("sidecar", (namespace, &format!("sidecar-{index}"), &new_ip()), &[("app", "sidecar")]);
            let sidecar = Sidecar::start(kube, &istiods[index % istiods.len()], node, protocol, index == 0);
            sidecar.client.set_pace(Pace::After(Duration::from_millis(index as u64 % 5 * 20)));
            sidecar
        };
        Self { sidecars: (0..SIZE).map(start).collect() }
    }

    /// When the last concerned proxy accepted the mark; `None` if some proxy has not.
    pub(super) fn accepted(&self, mark: &str, ty: ResourceType) -> Option<Instant> {
        let times = self.sidecars[..CONCERNED].iter().map(|sidecar| sidecar.accepted(mark, ty));
        times.collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    /// How many proxies run a resource with the mark in it now.
    pub(super) fn running(&self, mark: &str) -> usize {
        self.sidecars.iter().filter(|sidecar| sidecar.runs(mark)).count()
    }
}
