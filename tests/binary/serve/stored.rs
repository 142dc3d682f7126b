//! What goes to and comes from the API server, where a real one cannot be made to show it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Json, Router, http::StatusCode, response::IntoResponse};
use parking_lot::Mutex;
use rollcall::{
    ads::{self, Generation, Past},
    engine::Engine,
    envoy::Schema,
    hub::Hub,
    object::{Meta, Name, XDS_CONFIG},
    status,
    store::revisions::format,
    xdsconfig::Validated,
};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::{RUNTIME, support::until};

/// As the first release writes it. Never change this: add another beside it.
fn revision_in_format_1() -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "ControllerRevision",
        "metadata": {
            "name": "xdsconfig-1234-7",
            "labels": {"app.kubernetes.io/managed-by": "rollcall", "rollcall.dev/converged": "true", "rollcall.dev/uid": "1234"},
        },
        "revision": 7,
        "data": {
            "format": 1,
            "namespace": "shop",
            "name": "checkout",
            "created": 1_700_000_000,
            "selector": {"matchLabels": {"app": "web"}},
            "warnings": ["a warning"],
            // A cluster named "c" with a timeout of zero, which validation would refuse.
            "resources": [{"type": "type.googleapis.com/envoy.config.cluster.v3.Cluster", "value": "CgFjIgA="}],
        },
    })
}

#[test]
fn a_stored_generation_is_read_whole_without_validation_and_written_the_same() {
    let revision = serde_json::from_value(revision_in_format_1()).unwrap();
    let stored = format::decode(&Schema::load(&[]).unwrap(), &revision).unwrap();
    assert_eq!(stored.content.resources[0].key.to_string(), r#"Cluster "c""#);

    let (mut engine, now) = (Engine::new(ads::Settings::default(), None, true), Instant::now());
    let meta = Meta::new(stored.name, stored.uid, stored.content.generation, stored.created);
    engine.put_config(meta, stored.content.into(), Past::default(), now);
    engine.publish(now, "");
    let keepsake = engine.take_keepsakes().remove("1234").unwrap();
    let good = ads::LastGood { converged: stored.converged, ..keepsake.good.clone().unwrap() };
    assert_eq!(json!(format::encode("1234", &keepsake, &good)), revision_in_format_1());
}

#[test]
fn the_writer_waits_out_retry_after() {
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let answer = {
        let arrivals = arrivals.clone();
        async move |Json(patch): Json<Value>| {
            arrivals.lock().push(Instant::now());
            if arrivals.lock().len() == 1 {
                return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "2")], "slow down").into_response();
            }
            Json(json!({"metadata": {"resourceVersion": "2"}, "status": patch["status"]})).into_response()
        }
    };
    let settings = status::Settings::default();
    let hub = Hub::new(Engine::new(ads::Settings::default(), Some(&settings), false));
    hub.update(|engine, now| {
        let name = Name { kind: &XDS_CONFIG, namespace: "shop".into(), name: "x".into() };
        let meta = Meta { resource_version: Some("1".into()), ..Meta::new(name, "uid".into(), 1, 0) };
        let generation = Generation::Invalid { selector: kube::core::Selector::default() };
        engine.put_config(
            meta,
            Validated { generation, errors: vec!["a typo".into()] },
            Past::default(),
            now,
        );
    });
    RUNTIME.block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client =
            hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new()).build_http();
        let base = kube::client::middleware::BaseUriLayer::new(
            format!("http://{}", listener.local_addr().unwrap()).parse().unwrap(),
        );
        let route = "/apis/rollcall.dev/v1alpha1/namespaces/shop/xdsconfigs/x/status";
        tokio::spawn(
            axum::serve(listener, Router::new().route(route, axum::routing::patch(answer))).into_future(),
        );
        let client = kube::Client::new(tower::Layer::layer(&base, client), "default");
        tokio::spawn(status::writer::run(hub.clone(), client, settings, CancellationToken::new()));
    });
    let metrics = || hub.read(|engine, now| hub.metrics.render(engine, now));
    assert!(
        until("the write", metrics, |text| text.contains("{result=\"ok\"} 1"))
            .contains("{result=\"throttled\"} 1")
    );
    let arrivals = arrivals.lock();
    assert!(arrivals.len() == 2 && arrivals[1] - arrivals[0] >= Duration::from_secs(2), "{arrivals:?}");
}
