//! Clients that get it wrong are told so, and disturb nobody.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use envoy_types::pb::envoy::service::discovery::v3::{
    DeltaDiscoveryRequest, DiscoveryRequest,
    aggregated_discovery_service_client::AggregatedDiscoveryServiceClient,
};
use futures::{StreamExt, stream};
use rollcall::{
    model::resource::{Protocol::Delta, ResourceType},
    sim,
};
use tonic::{Code, Status};

use crate::{
    serve::{RUNTIME, Served, yaml},
    support::{eventually, get, http_as},
};

fn request() -> DiscoveryRequest {
    let type_url = ResourceType::Cluster.url().to_owned();
    DiscoveryRequest {
        node: Some(sim::node("default", "stranger", &[])),
        type_url,
        ..DiscoveryRequest::default()
    }
}

/// The type of the first response to these requests.
fn first_answer(served: &Served, requests: Vec<DiscoveryRequest>) -> Result<String, Status> {
    RUNTIME.block_on(async {
        let mut client =
            AggregatedDiscoveryServiceClient::connect(format!("http://127.0.0.1:{}", served.server.xds))
                .await
                .unwrap();
        let mut responses = client
            .stream_aggregated_resources(stream::iter(requests).chain(stream::pending()))
            .await?
            .into_inner();
        Ok(responses.message().await?.unwrap().type_url)
    })
}

#[test]
fn a_bad_request_ends_its_own_stream_with_the_cause() {
    let served = Served::start(&[("x.yaml", yaml("x", &["a"]))], "");
    let _good = served.proxy("good", Delta);
    served.server.await_verdict("x", "1 UpToDate: 1/1");
    let node = |namespace, id: &str| Some(sim::node(namespace, id, &[]));
    for (request, code, cause) in [
        (DiscoveryRequest { node: None, ..request() }, Code::InvalidArgument, "no node id"),
        (DiscoveryRequest { node: node("default", ""), ..request() }, Code::InvalidArgument, "no node id"),
        (
            DiscoveryRequest { node: node("default", &"x".repeat(513)), ..request() },
            Code::InvalidArgument,
            "512 bytes",
        ),
        (
            DiscoveryRequest { node: node("default/good", "a"), ..request() },
            Code::InvalidArgument,
            "NAMESPACE",
        ),
        (DiscoveryRequest { type_url: String::new(), ..request() }, Code::InvalidArgument, "no type_url"),
        (
            DiscoveryRequest { resource_names: vec!["x".repeat(1025)], ..request() },
            Code::InvalidArgument,
            "1024 bytes",
        ),
        (
            DiscoveryRequest { resource_names: vec!["x".into(); 100_001], ..request() },
            Code::ResourceExhausted,
            "100000 names",
        ),
        (
            DiscoveryRequest { version_info: "x".repeat(17 << 20), ..request() },
            Code::ResourceExhausted,
            "too large",
        ),
    ] {
        let status = first_answer(&served, vec![request]).unwrap_err();
        assert!(status.code() == code && status.message().contains(cause), "{cause}: {status:?}");
        served.server.process.await_log(cause);
    }
    served.write("x.yaml", yaml("x", &["b"]));
    served.server.await_verdict("x", "2 UpToDate: 1/1");
}

#[test]
fn a_flood_of_requests_is_held_to_its_allowance_and_logs_nothing() {
    let served = Served::start(&[("x.yaml", yaml("x", &["a"]))], "");
    let _good = served.proxy("good", Delta);
    served.server.await_verdict("x", "1 UpToDate: 1/1");
    let (sent, start) = (Arc::new(AtomicU64::new(0)), Instant::now());
    let counter = sent.clone();
    let flood = stream::repeat_with(move || {
        let number = counter.fetch_add(1, Ordering::Relaxed);
        DiscoveryRequest::from(sim::Ask {
            node: Some(sim::node("other", "flooder", &[])),
            names: vec![format!("c{number}")],
            error: Some("no".to_owned()),
            ..sim::Ask::new(ResourceType::Cluster)
        })
    });
    let _unread = RUNTIME.block_on(async {
        let address = format!("http://127.0.0.1:{}", served.server.xds);
        let mut client = AggregatedDiscoveryServiceClient::connect(address).await.unwrap();
        client.stream_aggregated_resources(flood).await.unwrap()
    });
    eventually("the flood", || sent.load(Ordering::Relaxed) > 1500);
    served.write("x.yaml", yaml("x", &["b"]));
    served.server.await_verdict("x", "2 UpToDate: 1/1");
    sleep(Duration::from_secs(3));
    // Its savings, what buffers hold, and its steady rate.
    let (sent, allowed) = (sent.load(Ordering::Relaxed), 2000 + 2000 + 100 * start.elapsed().as_secs());
    assert!(sent < allowed, "{sent} requests were taken");
    assert!(served.server.process.log().lines().count() < 10, "{}", served.server.process.log());
}

#[test]
fn names_that_pile_up_unanswered_are_held_to_their_rate() {
    const NAMES: u64 = 100;
    let served = Served::start(&[], "");
    let flood = stream::iter(0..).map(|request: u64| {
        DeltaDiscoveryRequest::from(sim::Ask {
            node: Some(sim::node("other", "flooder", &[])),
            subscribe: (0..NAMES).map(|index| format!("e{request}-{index}")).collect(),
            ..sim::Ask::new(ResourceType::Endpoints)
        })
    });
    let start = Instant::now();
    // The second response has all that was read by then.
    let second = RUNTIME.block_on(async {
        let address = format!("http://127.0.0.1:{}", served.server.xds);
        let mut client = AggregatedDiscoveryServiceClient::connect(address).await.unwrap();
        client.delta_aggregated_resources(flood).await.unwrap().into_inner().skip(1).next().await
    });
    let taken = second.unwrap().unwrap().resources.len() as u64;
    let allowed = 4000 + 2 * NAMES + 200 * (start.elapsed().as_secs() + 1);
    assert!((NAMES + 1..=allowed).contains(&taken), "{taken} names were taken");
}

#[test]
fn an_unknown_type_is_logged_once_and_the_stream_goes_on() {
    let served = Served::start(&[("x.yaml", crate::serve::yaml("x", &["x"]))], "--log-format json");
    let unknown =
        DiscoveryRequest { type_url: "type.googleapis.com/shop.Widget\u{1b}[2J".into(), ..request() };
    assert_eq!(
        first_answer(&served, vec![unknown.clone(), unknown, request()]).unwrap(),
        ResourceType::Cluster.url()
    );
    let log = served.server.process.log();
    let lines: Vec<serde_json::Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let warnings: Vec<_> =
        lines.iter().filter(|line| line["level"] == "WARN").map(|line| &line["type_url"]).collect();
    assert_eq!(warnings, [r"type.googleapis.com/shop.Widget\u{1b}[2J"]);
}

#[test]
fn sigterm_ends_each_stream_with_a_status_and_exits_cleanly() {
    let mut served = Served::start(&[], "");
    let (asks, outbox) = tokio::sync::mpsc::channel(1);
    asks.try_send(sim::Ask { node: request().node, ..sim::Ask::new(ResourceType::Cluster) }).unwrap();
    let mut updates = RUNTIME
        .block_on(sim::client::open(([127, 0, 0, 1], served.server.xds).into(), Delta, outbox))
        .unwrap();
    RUNTIME.block_on(updates.next()).unwrap().unwrap();
    served.server.stop();
    let status: Status = RUNTIME.block_on(updates.next()).unwrap().unwrap_err().downcast().unwrap();
    assert_eq!((status.code(), status.message()), (Code::Unavailable, "the server is stopping"));
}

#[test]
fn streams_beyond_the_limit_are_refused() {
    let served = Served::start(&[("x.yaml", yaml("x", &["a"]))], "--max-streams 1");
    let _first = served.proxy("first", Delta);
    served.server.await_verdict("x", "1 UpToDate: 1/1");
    let status = first_answer(&served, vec![request()]).unwrap_err();
    assert!(
        status.code() == Code::ResourceExhausted && status.message().contains("--max-streams"),
        "{status:?}"
    );
}

#[test]
fn the_api_answers_only_to_a_loopback_host_and_the_metrics_port_has_no_api() {
    let port = crate::support::free_port();
    let served = Served::start(&[], &format!("--metrics-addr 127.0.0.1:{port}"));
    let status = |host, port, path| http_as(host, port, path).unwrap().0;
    assert_eq!(get(served.server.http, "/api/v1/objects"), "[]");
    assert_eq!(status("rebound.example", served.server.http, "/api/v1/objects"), 403);
    assert_eq!(status("[::1]:80", served.server.http, "/api/v1/objects/xdsconfigs/default/absent"), 404);
    assert_eq!(
        [status("prometheus.example", port, "/metrics"), status("localhost", port, "/api/v1/objects")],
        [200, 404]
    );
}
