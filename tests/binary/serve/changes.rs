//! The stream of changes, and that `wait --server` uses it in place of polling.

use std::{
    convert::Infallible,
    io::{BufRead, BufReader},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::{Json, Router, body::Body, routing::get};
use futures::{StreamExt, stream};
use serde_json::json;

use crate::{
    serve::{RUNTIME, Served, yaml},
    support::{
        process::{rollcall, run},
        send,
    },
};

#[test]
fn a_stream_names_only_the_objects_in_its_path() {
    let elsewhere = |cluster| yaml("z", &[cluster]).replace("metadata:\n", "metadata:\n  namespace: bank\n");
    let served = Served::start(&[("x.yaml", yaml("x", &["a"])), ("z.yaml", elsewhere("c"))], "");
    let open = |path: &str| {
        let reply =
            send("localhost", served.server.http, &format!("GET /api/v1/changes/xds/{path}"), "").unwrap();
        let mut lines = BufReader::new(reply).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "HTTP/1.1 200 OK");
        lines.filter(|line| line.starts_with('"'))
    };
    let (namespace, mut object) = (open("default"), open("default/y"));

    served.write("z.yaml", elsewhere("d"));
    served.write("x.yaml", yaml("x", &["e"]));
    served.server.await_verdict("x", "2 ");
    served.write("y.yaml", yaml("y", &["b"]));

    assert_eq!(object.next().unwrap(), r#""y""#);
    let mut before: Vec<_> = namespace.take_while(|name| name != r#""y""#).collect();
    before.dedup();
    assert_eq!(before, [r#""x""#]);
}

#[test]
fn wait_reads_an_object_again_only_when_it_is_told_of_a_change() {
    let (reads, is_done) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
    let object = {
        let (reads, is_done) = (reads.clone(), is_done.clone());
        async move || {
            reads.fetch_add(1, SeqCst);
            let (status, reason) =
                if is_done.load(SeqCst) { ("True", "UpToDate") } else { ("False", "Propagating") };
            let condition =
                json!({"type": "Reconciled", "status": status, "reason": reason, "observedGeneration": 1});
            Json(json!({"kind": "XdsConfig", "uid": "one", "generation": 1, "conditions": [condition]}))
        }
    };
    let changes = {
        let reads = reads.clone();
        async move || {
            reads.store(0, SeqCst);
            let change = stream::once(async move {
                tokio::time::sleep(Duration::from_secs(2)).await;
                is_done.store(true, SeqCst);
                Ok::<_, Infallible>("\"x\"\n")
            });
            Body::from_stream(stream::iter([Ok("\n")]).chain(change).chain(stream::pending()))
        }
    };
    let router = Router::new()
        .route("/api/v1/objects/{*path}", get(object))
        .route("/api/v1/changes/{*path}", get(changes));
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    RUNTIME.spawn(async move { axum::serve(listener, router).await });

    run(&mut rollcall(&format!("wait xds/x --timeout 90s --server {address}")), "").ok();

    // Polling would have made about twenty reads.
    assert!(reads.load(SeqCst) <= 6, "{reads:?}");
}
