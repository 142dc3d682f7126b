//! Against the `pilot-discovery` that `ISTIOD_BIN` names. The proxies' own records decide whether a
//! True was early. With `--nocapture` the tests print their figures.

mod edits;
mod fleet;
mod istiod;
mod router;
mod trouble;
mod usual;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use kube::{ResourceExt, runtime::watcher};
use parking_lot::Mutex;
use serde_json::json;

use self::{fleet::Fleet, istiod::Istiod};
use super::{Kube, object, service_entry};
use crate::support::{
    config::with,
    process::{Server, condition},
    until,
};

const PROXIES: &str = r#"rollcall_proxies{source="istiod"}"#;

/// When each generation was first seen to be True, by kind, name and generation.
type Trues = Arc<Mutex<HashMap<(String, String, i64), Instant>>>;

struct Mesh {
    server: Server,
    fleet: Fleet,
    istiods: Vec<Istiod>,
    trues: Trues,
    kube: Kube,
}

#[derive(Clone, Copy)]
struct Setup {
    replicas: usize,
    env: &'static [(&'static str, &'static str)],
    flags: &'static str,
    /// Whether the replicas are found through a Service and read over TLS.
    tls: bool,
}

/// Rounds come more often than by default, to get through more edits.
const SETUP: Setup = Setup { replicas: 1, env: &[], flags: "--istio-round-interval 1s", tls: false };

impl Mesh {
    fn start(setup: Setup) -> Self {
        let kube = Kube::start();
        kube.cluster.kubectl("create namespace apart");
        let apart = object("sidecar/apart", json!({"egress": [{"hosts": ["./*"]}]}));
        kube.apply(&with(apart, "metadata.namespace", "apart"));
        for name in ["web", "db"] {
            kube.apply(&service_entry(name, &format!("{name}.test")));
        }
        kube.apply(&edits::selecting_service());

        let istiods: Vec<_> = (0..setup.replicas).map(|index| Istiod::start(&kube, index, setup)).collect();
        let fleet = Fleet::start(&kube, &istiods);
        let access = if setup.tls {
            for istiod in &istiods {
                istiod.publish(&kube);
            }
            "--istiod-service istio-system/istiod".to_owned()
        } else {
            istiods
                .iter()
                .map(|istiod| format!("--istiod http://127.0.0.1:{} ", istiod.monitoring))
                .collect::<Vec<_>>()
                .concat()
        };
        let trues = Trues::default();
        kube.runtime.spawn(note_trues(kube.client.clone(), trues.clone()));
        let server = kube.cluster.serve(&format!("{access} {}", setup.flags));
        let mesh = Self { server, fleet, istiods, trues, kube };
        mesh.await_proxies(fleet::SIZE);
        mesh.kube.await_verdict("se/web", "1 UpToDate");
        mesh
    }

    fn await_proxies(&self, count: u32) {
        until("the proxies", || self.server.metric(PROXIES), |seen| *seen == Some(f64::from(count)));
    }
}

async fn note_trues(client: kube::Client, trues: Trues) {
    let mut events = super::events(&client, Some("default"));
    while let Some((kind, event)) = events.next().await {
        let Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) = event else { continue };
        let reconciled = condition(&object.data["status"]["conditions"], "Reconciled");
        if let Some(generation) =
            reconciled["observedGeneration"].as_i64().filter(|_| reconciled["status"] == "True")
        {
            trues
                .lock()
                .entry((kind.name.to_owned(), object.name_any(), generation))
                .or_insert_with(Instant::now);
        }
    }
}

/// Prints the spread of the delays from the last proxy's ACK to True.
fn report(scenario: &str, mut delays: Vec<Duration>) {
    delays.sort();
    let (least, median, most) = (delays[0], delays[delays.len() / 2], delays[delays.len() - 1]);
    println!(
        "{scenario}: {} edits, none early; True came {least:.2?} to {most:.2?} after the last ACK, median {median:.2?}",
        delays.len()
    );
}
