//! The watcher against an API server in memory, on a paused clock.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::{Path, Query, State},
    http::StatusCode,
    routing::get,
};
use futures::stream;
use parking_lot::Mutex;
use rollcall::server::istio::{
    analysis,
    analysis::{Input, Settings},
};
use serde_json::{Value as Json, json};
use tokio::{sync::mpsc, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::analysis::{manifest, pod, route, service};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Server {
    /// A plural that is absent is forbidden.
    objects: HashMap<&'static str, Vec<Json>>,
    /// Ends the open watches as too old.
    expiry: CancellationToken,
}

/// Gives one object a page.
async fn answer(
    State(server): State<Arc<Mutex<Server>>>,
    Path(plural): Path<String>,
    Query(query): Query<HashMap<String, String>>,
) -> (StatusCode, Body) {
    let server = server.lock();
    let failure = |code: u16| json!({"status": "Failure", "message": "no", "reason": "No", "code": code});
    let Some(objects) = server.objects.get(plural.as_str()) else {
        return (StatusCode::FORBIDDEN, failure(403).to_string().into());
    };
    if query.contains_key("watch") {
        let (expiry, event) = (server.expiry.clone(), json!({"type": "ERROR", "object": failure(410)}));
        let last = stream::once(async move {
            expiry.cancelled().await;
            Ok::<_, Infallible>(format!("{event}\n"))
        });
        return (StatusCode::OK, Body::from_stream(last));
    }
    let index: usize = query.get("continue").map_or(0, |token| token.parse().unwrap());
    let next = (index + 1 < objects.len()).then(|| (index + 1).to_string());
    let page = json!({"metadata": {"resourceVersion": "1", "continue": next}, "items": objects.get(index).as_slice()});
    (StatusCode::OK, page.to_string().into())
}

struct Rig {
    server: Arc<Mutex<Server>>,
    inputs: mpsc::Sender<Input>,
    outcomes: mpsc::Receiver<analysis::Outcome>,
}

impl Rig {
    fn start(services: Vec<Json>, pods: Vec<Json>) -> Self {
        let objects = HashMap::from([("services", services), ("pods", pods), ("namespaces", Vec::new())]);
        let server = Arc::new(Mutex::new(Server { objects, ..Server::default() }));
        let router = Router::new().route("/api/v1/{plural}", get(answer)).with_state(Arc::clone(&server));
        let ((inputs, received), (published, outcomes)) = (mpsc::channel(8), mpsc::channel(8));
        let settings = Settings {
            istio_namespace: "mesh-root".into(),
            cluster_domain: "cluster.local".into(),
            patience: PATIENCE,
        };
        let publish = move |outcome| published.try_send(outcome).unwrap();
        tokio::spawn(analysis::run(kube::Client::new(router, "default"), settings, received, publish));
        Self { server, inputs, outcomes }
    }

    fn send(&self, inputs: impl IntoIterator<Item = Input>) {
        for input in inputs {
            self.inputs.try_send(input).unwrap();
        }
    }

    /// The codes of the next outcome, if one comes in time.
    async fn next(&mut self, within: Duration) -> Option<Vec<&'static str>> {
        let outcome = timeout(within, self.outcomes.recv()).await.ok()??;
        Some(outcome.findings.iter().map(|finding| finding.code).collect())
    }
}

fn to_cart() -> Input {
    Input::Apply(route("web", json!({"host": "cart"})))
}

#[tokio::test(start_paused = true)]
async fn nothing_is_published_until_the_caller_has_synced_and_every_page_is_read() {
    let mut rig = Rig::start(vec![service("pay", &[80]), service("cart", &[80])], Vec::new());
    rig.send([to_cart()]);
    assert_eq!(rig.next(PATIENCE).await, None);
    rig.send([Input::Synced]);
    assert_eq!(rig.next(PATIENCE).await, Some(vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_refused_list_holds_everything_back_and_is_tried_again() {
    let mut rig = Rig::start(Vec::new(), Vec::new());
    rig.server.lock().objects.remove("services");
    rig.send([to_cart(), Input::Synced]);
    assert_eq!(rig.next(PATIENCE).await, None);
    rig.server.lock().objects.insert("services", vec![service("cart", &[80])]);
    assert_eq!(rig.next(PATIENCE * 4).await, Some(vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_pod_missing_from_a_new_list_is_gone_and_its_finding_follows_after_patience() {
    let mut rig = Rig::start(Vec::new(), vec![pod("web", json!({"app": "web"}))]);
    let sidecar = manifest("Sidecar", "web", json!({"workloadSelector": {"labels": {"app": "web"}}}));
    rig.send([Input::Apply(sidecar), Input::Synced]);
    assert_eq!(rig.next(PATIENCE).await, Some(vec![]));
    assert_eq!(rig.next(PATIENCE * 2).await, None);
    rig.server.lock().objects.insert("pods", Vec::new());
    std::mem::take(&mut rig.server.lock().expiry).cancel();
    assert_eq!(rig.next(PATIENCE / 2).await, None);
    assert_eq!(rig.next(PATIENCE).await, Some(vec!["IST0101"]));
}

#[tokio::test(start_paused = true)]
async fn deleting_an_istio_object_changes_the_outcome_of_those_that_used_it() {
    let mut rig = Rig::start(Vec::new(), Vec::new());
    rig.send([
        to_cart(),
        Input::Apply(manifest("ServiceEntry", "cart", json!({"hosts": ["cart"]}))),
        Input::Synced,
    ]);
    assert_eq!([rig.next(PATIENCE).await, rig.next(PATIENCE).await], [Some(vec![]), Some(vec![])]);
    rig.send([Input::Delete { kind: "ServiceEntry".into(), namespace: "shop".into(), name: "cart".into() }]);
    assert_eq!(rig.next(PATIENCE).await, Some(vec!["IST0101"]));
}

#[tokio::test(start_paused = true)]
async fn a_stored_object_is_checked_on_its_own_too_but_may_have_fields_of_a_later_release() {
    let mut rig = Rig::start(Vec::new(), Vec::new());
    let patch =
        json!({"applyTo": "CLUSTER", "patch": {"operation": "MERGE", "value": {"connect_timeout": 5}}});
    rig.send([
        Input::Apply(manifest("EnvoyFilter", "web", json!({"configPatches": [patch], "newField": 1}))),
        Input::Synced,
    ]);
    assert_eq!(rig.next(PATIENCE).await, Some(vec!["InvalidDuration"]));
}
