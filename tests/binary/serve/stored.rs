//! What goes to and comes from the API server, where a real one cannot be made to show it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Json, Router, http::StatusCode, response::IntoResponse};
use k8s_openapi::api::apps::v1::ControllerRevision;
use parking_lot::Mutex;
use rollcall::{
    engine::Engine,
    model::{
        generation::Generation,
        object::{Meta, Name, XDS_CONFIG},
        resource::Digest,
    },
    rollout::writes,
    server::{shared_engine::SharedEngine, status_writer, store::revisions::format},
    sources::{
        ads,
        ads::{KeptGeneration, Marks, Past},
    },
    validation::{envoy::Schema, xdsconfig::Validated},
};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::{
    serve::RUNTIME,
    support::{config::runtime, until},
};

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

/// The same content in format 2, as a revision and its part. Never change this either.
fn revision_in_format_2() -> [Value; 2] {
    let part = "xdsconfig-1234-7-a887ad9111a26c72cb522ca85d9b3fd2-part2";
    [
        json!({
            "apiVersion": "apps/v1",
            "kind": "ControllerRevision",
            "metadata": {
                "name": "xdsconfig-1234-7",
                "labels": {
                    "app.kubernetes.io/managed-by": "rollcall", "rollcall.dev/uid": "1234", "rollcall.dev/converged": "false",
                    "rollcall.dev/accepted": "false", "rollcall.dev/held-up": "true", "rollcall.dev/draining": "true",
                },
                "annotations": {"rollcall.dev/parts": part, "rollcall.dev/order": "9"},
            },
            "revision": 7,
            "data": {"format": 2, "gzip": "H4sIAAAAAAACAy2OzarCMBCFX0XOukTlLi4UXIggCL6BuBjnjmk1zYQkrUjpu98Enc2c880PZwZHoSx/aLe/m281uGscKBfWwNMgaMGd8FPHjA9Jgbji1GkoKErSMbIk"},
        }),
        json!({
            "apiVersion": "apps/v1",
            "kind": "ControllerRevision",
            "metadata": {"name": part, "labels": {"app.kubernetes.io/managed-by": "rollcall", "rollcall.dev/uid": "1234"}},
            "revision": 7,
            "data": {"format": 2, "gzip": "tJcZ+R3qrDZjVa0TCn0yrMNa/KTvovy9t4bdmLJEM/2Yw0eWVxO5sV4f7PFxsvsdlmuDJE44a0Q7owTj7kw3calaCqFsv+SGZWnwouh7b2sO0OrrcF3+AUx1LnToAAAA"},
        }),
    ]
}

#[test]
fn format_2_is_read_whole_or_not_at_all() {
    let schema = Schema::load(&[]).unwrap();
    let first = format::decode(&schema, &serde_json::from_value(revision_in_format_1()).unwrap(), &[]);
    let [revision, mut part]: [ControllerRevision; 2] =
        revision_in_format_2().map(|it| serde_json::from_value(it).unwrap());
    let stored = format::decode(&schema, &revision, std::slice::from_ref(&part)).unwrap();
    let marks = Marks { held_up: true, draining: true, ..Marks::default() };
    assert_eq!(stored.generations, [(first.unwrap().generations.remove(0).0, marks)]);
    assert_eq!((&*stored.name.to_string(), stored.created), ("XdsConfig shop/checkout", 1_700_000_000));
    assert_eq!(
        (format::outline(&revision.metadata).unwrap().order, format::outline(&part.metadata)),
        (9, None)
    );

    let error = |parts: &[_]| format::decode(&schema, &revision, parts).unwrap_err().to_string();
    assert!(error(&[]).ends_with("part2 is missing"));
    part.data.as_mut().unwrap().0["gzip"] = "AAAA".into();
    assert_eq!(error(&[part]), "its data is damaged");
}

#[test]
fn format_3_is_read_and_written_the_same() {
    // Never change this either.
    let placeholders = json!([
        {"name": "c", "from": {"service": {"name": "checkout", "port": "http"}}},
        {"name": "d", "from": {"service": {"name": "checkout", "port": 80}}},
        {"name": "cert", "from": {"secret": {"name": "tls", "key": null}}},
    ]);
    let spec = json!({
        "endpointsFrom": [{"clusterName": "c", "service": "checkout", "port": "http"}, {"clusterName": "d", "service": "checkout", "port": 80}],
        "secretsFrom": [{"name": "cert", "secret": "tls"}],
    });
    let (schema, now) = (Schema::load(&[]).unwrap(), Instant::now());
    let mut engine = Engine::new(ads::Settings::default(), None, true);
    let name = Name { kind: &XDS_CONFIG, namespace: "shop".into(), name: "x".into() };
    engine.put_config(
        Meta::new(name, "1234".into(), 1, 0),
        Validated::new(&schema, 1, &spec),
        Past::default(),
        now,
    );
    engine.publish(now, "");
    let last_good = engine.take_last_good_updates().remove("1234").unwrap();
    let revision = format::encode("1234", &last_good, &last_good.generations[0]);
    let data = &revision.data.as_ref().unwrap().0;
    assert_eq!(
        [&data["format"], &data["resources"], &data["placeholders"]],
        [&json!(3), &json!([]), &placeholders]
    );
    assert_eq!(
        format::decode(&schema, &revision, &[]).unwrap().generations,
        [last_good.generations[0].to_past()]
    );
}

#[test]
fn content_that_does_not_compress_is_cut_into_objects_that_fit() {
    let (schema, mut rng) = (Schema::load(&[]).unwrap(), fastrand::Rng::with_seed(1));
    let noise: String = std::iter::repeat_with(|| rng.alphanumeric()).take(2 << 20).collect();
    let validated = Validated::new(&schema, 1, &json!({"resources": [runtime("layer", &noise)]}));
    let (mut engine, now) = (Engine::new(ads::Settings::default(), None, true), Instant::now());
    let name = Name { kind: &XDS_CONFIG, namespace: "shop".into(), name: "x".into() };
    engine.put_config(Meta::new(name, "1234".into(), 1, 0), validated, Past::default(), now);
    engine.publish(now, "");
    let last_good = engine.take_last_good_updates().remove("1234").unwrap();

    let mut objects = format::encode_for_cluster("1234", &last_good, &last_good.generations[0], 1);
    assert!(objects.len() == 3 && objects.iter().all(|it| json!(it).to_string().len() < 1030 << 10));
    let revision = objects.pop().unwrap();
    let stored = format::decode(&schema, &revision, &objects).unwrap();
    let is_same = stored.generations == [last_good.generations[0].to_past()];
    assert!(is_same);
}

#[test]
fn a_stored_generation_is_read_whole_without_validation_and_written_the_same() {
    let revision = serde_json::from_value(revision_in_format_1()).unwrap();
    let stored = format::decode(&Schema::load(&[]).unwrap(), &revision, &[]).unwrap();
    let (content, marks) = &stored.generations[0];
    assert_eq!((&*content.resources[0].key.to_string(), *marks), (r#"Cluster "c""#, Marks::CONVERGED));

    let (mut engine, now) = (Engine::new(ads::Settings::default(), None, true), Instant::now());
    let (meta, validated, _) = stored.into_object();
    engine.put_config(meta, validated, Past::default(), now);
    engine.publish(now, "");
    let last_good = engine.take_last_good_updates().remove("1234").unwrap();
    let kept = KeptGeneration { marks: Marks::CONVERGED, ..last_good.generations[0].clone() };
    let mut expected = revision_in_format_1();
    for label in ["accepted", "held-up", "draining", "after-gap", "discarded"] {
        expected["metadata"]["labels"][format!("rollcall.dev/{label}")] =
            (label == "accepted").to_string().into();
    }
    assert_eq!(json!(format::encode_for_cluster("1234", &last_good, &kept, 7)), json!([expected]));

    for marks in [Marks { after_gap: true, ..kept.marks }, Marks { discarded: true, ..kept.marks }] {
        let revision = format::encode("1234", &last_good, &KeptGeneration { marks, ..kept.clone() });
        assert_eq!(format::outline(&revision.metadata).unwrap().kept.marks, marks);
    }
}

#[test]
fn a_stored_generation_that_is_never_delivered_stays_served_and_is_not_true() {
    let schema = Schema::load(&[]).unwrap();
    let mut stored =
        format::decode(&schema, &serde_json::from_value(revision_in_format_1()).unwrap(), &[]).unwrap();
    let cluster =
        json!({"@type": "type.googleapis.com/envoy.config.cluster.v3.Cluster", "name": "rollcall-xds"});
    let spec = json!({"resources": [cluster]});
    let meta = Meta::new(stored.name.clone(), stored.uid.clone(), 7, stored.created);
    let meta = Meta { spec_digest: Digest::of_json(&spec), ..meta };
    let validated = stored.reuse_or(&meta, || Validated::new(&schema, 7, &spec));

    let (mut engine, now) = (Engine::new(ads::Settings::default(), None, true), Instant::now());
    engine.put_config(meta, validated, stored.clone().into_past(), now);
    engine.settle(now);
    engine.publish(now, "");
    let view = engine.brief(&stored.name).unwrap();
    let message = view.reconciled().unwrap().message;
    assert!(message.ends_with("Generation 7 is invalid, and is served as it was stored."), "{message}");
    assert!(engine.ads().serving(engine.find(&stored.name).unwrap()).is_some());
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
    let settings = writes::Settings::default();
    let shared = SharedEngine::new(Engine::new(ads::Settings::default(), Some(&settings), false));
    shared.update(|engine, now| {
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
        tokio::spawn(status_writer::run(shared.clone(), client, settings, CancellationToken::new()));
    });
    let metrics = || shared.render_metrics();
    assert!(
        until("the write", metrics, |text| text.contains("{result=\"ok\"} 1"))
            .contains("{result=\"throttled\"} 1")
    );
    let arrivals = arrivals.lock();
    assert!(arrivals.len() == 2 && arrivals[1] - arrivals[0] >= Duration::from_secs(2), "{arrivals:?}");
}
