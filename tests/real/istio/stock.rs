//! Against the `pilot-discovery` that `ISTIOD_BIN` names. The proxies' own records decide whether a
//! True was early. With `--nocapture` the tests print their figures.

mod access;
mod blame;
mod clients;
mod edits;
mod fleet;
mod pods;
mod reach;
pub(super) mod router;
mod scripted;
mod shared;
mod trouble;
mod usual;
mod validation;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use kube::{ResourceExt, runtime::watcher};
use parking_lot::Mutex;
use serde_json::json;

use self::fleet::Fleet;
use super::{
    Kube,
    istiod::{DEFAULTS, Istiod, Options},
    object, service_entry,
    teams::await_proxies,
};
use crate::support::process::{Server, condition};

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
    istiods: usize,
    /// With `tls`, the istiods are found through a Service.
    options: Options<'static>,
    flags: &'static str,
}

/// Rounds come more often than by default, to get through more edits.
const SETUP: Setup = Setup { istiods: 1, options: DEFAULTS, flags: "--istio-round-interval 1s" };
const LONG_DEBOUNCE: Options<'static> = Options { env: &[("PILOT_DEBOUNCE_AFTER", "2s")], ..DEFAULTS };

impl Mesh {
    fn start(setup: Setup) -> Self {
        let kube = Kube::start_for_istiod();
        kube.create_namespace("apart");
        kube.apply(&object("sidecar/apart.apart", json!({"egress": [{"hosts": ["./*"]}]})));
        for name in ["web", "db"] {
            kube.apply(&service_entry(name, &format!("{name}.test")));
        }
        kube.apply(&edits::selecting_service());

        let istiods: Vec<_> =
            (0..setup.istiods).map(|index| Istiod::start(&kube, index, setup.options)).collect();
        let fleet = Fleet::start(&kube, &istiods);
        let access = if setup.options.tls {
            for istiod in &istiods {
                istiod.publish(&kube);
            }
            "--istiod-service istio-system/istiod".to_owned()
        } else {
            istiods.iter().map(Istiod::flag).collect::<Vec<_>>().join(" ")
        };
        let trues = Trues::default();
        kube.runtime.spawn(note_trues(kube.client.clone(), trues.clone()));
        let server = kube.cluster.serve(&format!("{access} {}", setup.flags));
        let mesh = Self { server, fleet, istiods, trues, kube };
        await_proxies(&mesh.server, fleet::SIZE);
        mesh.kube.await_verdict("se/web", "1 UpToDate");
        mesh.kube.await_verdict("sidecar/apart.apart", "1 UpToDate");
        mesh
    }
}

#[track_caller]
fn assert_has(said: &str, expected: &str) {
    assert!(said.contains(expected), "{said:?} should have {expected:?}");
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
