//! What goes on in the namespace `default`, where the healthy fleet has no proxy. No name is used twice,
//! so whatever the server keeps of one adds up.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;
use kube::{
    Api,
    api::{DeleteParams, DynamicObject, Patch, PatchParams},
};
use rollcall::{
    kubernetes::Access,
    model::{
        object::XDS_CONFIG,
        resource::Protocol::{Delta, StateOfTheWorld},
    },
};
use tokio::{runtime::Runtime, time::sleep};

use crate::{
    clients::Clients,
    cluster::Cluster,
    support::config::{eds_cluster, endpoints, object},
};

const PASSING_PROXIES: usize = 20;
const OBJECTS_AT_ONCE: usize = 5;

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn next(&self) -> u64 {
        self.0.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// How much trouble there has been.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) names: Counter,
    pub(crate) proxies: Counter,
    pub(crate) objects: Counter,
    /// Their generations and their deletions.
    pub(crate) changes: Counter,
    pub(crate) deaf_clients: Counter,
    pub(crate) nacks: Counter,
    pub(crate) subscriptions: Counter,
}

pub(crate) struct Trouble(Runtime);

impl Trouble {
    pub(crate) fn start(cluster: &Cluster, port: u16, tally: &Arc<Tally>) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let access = Access { kubeconfig: Some(cluster.kubeconfig("admin")), context: None };
        let client = runtime.block_on(access.client()).unwrap();
        runtime.spawn(pass_objects(
            rollcall::kubernetes::api(&client, &XDS_CONFIG, Some("default")),
            tally.clone(),
        ));
        let clients = Clients { server: SocketAddr::from(([127, 0, 0, 1], port)), tally: tally.clone() };
        for protocol in [Delta, StateOfTheWorld] {
            for _ in 0..PASSING_PROXIES / 2 {
                runtime.spawn(clients.clone().pass_by(protocol));
            }
            for _ in 0..5 {
                runtime.spawn(clients.clone().read_no_response(protocol));
                runtime.spawn(clients.clone().read_no_byte());
            }
            for _ in 0..2 {
                runtime.spawn(clients.clone().flood_nacks(protocol));
                runtime.spawn(clients.clone().flood_subscriptions(protocol));
            }
        }
        Self(runtime)
    }

    /// Every client hangs up, and a write that is under way gets time to land.
    pub(crate) fn stop(self) {
        drop(self.0);
        std::thread::sleep(Duration::from_millis(500));
    }
}

/// Creates objects, edits them and deletes them, a few at once. Errors are those of an absent API server.
async fn pass_objects(api: Api<DynamicObject>, tally: Arc<Tally>) {
    let life = async |name: String| {
        for version in 1..=2 {
            let manifest = object(&name, &[eds_cluster(&name, version), endpoints(&name, 80)]);
            if api.patch(&name, &PatchParams::apply("soak"), &Patch::Apply(manifest)).await.is_ok() {
                tally.changes.next();
            }
            sleep(Duration::from_millis(700)).await;
        }
        if api.delete(&name, &DeleteParams::default()).await.is_ok() {
            tally.objects.next();
            tally.changes.next();
        }
    };
    loop {
        join_all((0..OBJECTS_AT_ONCE).map(|_| life(format!("passing-{}", tally.names.next())))).await;
    }
}
