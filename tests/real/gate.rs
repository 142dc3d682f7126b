//! The gate, `proxies` and CSDS with a real API server and real Envoys.

use envoy_types::pb::envoy::service::status::v3::ClientStatusRequest;
use futures::{StreamExt, stream};
use rollcall::model::proto::report::reporting_client::ReportingClient;
use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    envoy::Envoy,
    replicas::set::Set,
    support::{
        config::{cluster, object, refused_cluster},
        csds::{fetch, statuses},
        gate::{answer, ask, is_waiting},
        get,
        process::Server,
        report::hello_for,
        send, until,
    },
};

#[test]
#[ignore = "needs kube-apiserver and Envoy: run tests/real.sh"]
fn the_gate_reads_the_object_twice_at_most_and_answers_for_that_generation_or_a_later_one() {
    let mut kube = Cluster::start();
    let server = kube.serve("");
    let envoys = Envoy::pair(&server);
    kube.apply(object("x", &[cluster("c1", 1)]));
    server.await_verdict("x", "1 UpToDate: 2/2");
    let reads = || kube.audit().iter().filter(|r| r.verb == "get" && r.resource == "xdsconfigs").count();

    envoys[0].process.freeze();
    kube.apply(object("x", &[cluster("c2", 1)]));
    let before = reads();
    let waiting = ask(server.http, "x?timeout=2m");
    until("the first read", reads, |reads| *reads > before);
    kube.apply(object("x", &[cluster("c3", 1)]));
    server.await_verdict("x", "3 Propagating: 1/2");
    assert!(is_waiting(&waiting));
    envoys[0].process.thaw();
    let (status, view) = answer(waiting);
    assert_eq!((status, &view["generation"]), (200, &json!(3)));
    assert!(envoys.iter().all(|envoy| envoy.has_cluster("c2") || envoy.has_cluster("c3")));
    assert_eq!(until("the last read", reads, |reads| *reads > before + 1), before + 2);
    server.await_verdict("x", "3 UpToDate: 2/2");

    let csds = || fetch(server.grpc, ClientStatusRequest::default()).unwrap().config;
    let c3 = |at: usize| csds().remove(at).generic_xds_configs.into_iter().find(|r| r.name == "c3").unwrap();
    for (at, envoy) in envoys.iter().enumerate() {
        let version = format!("\"version_info\": \"{}\"", c3(at).version_info);
        assert!(get(envoy.admin, "/config_dump").contains(&version), "Envoy has no {version}");
    }
    kube.apply(object("x", &[refused_cluster("c3")]));
    assert_eq!(answer(ask(server.http, "x?timeout=2m&threshold=0.5")).0, 409);
    assert!((0..2).all(|at| c3(at).error_state.unwrap().details.contains("cluster provided LB")));

    kube.apply(object("x", &[cluster("c4", 1)]));
    assert_eq!(answer(ask(server.http, "x?timeout=2m")).0, 200);
    kube.kill_apiserver();
    assert_eq!(answer(ask(server.http, "x")).0, 503, "an edit could have been missed");
}

#[test]
#[ignore = "needs kube-apiserver and Envoy: run tests/real.sh"]
fn every_replica_answers_for_all_proxies_or_not_at_all() {
    let kube = Cluster::start();
    let set = Set::start(&kube, 2, "");
    let (leader, follower) = (&set.replicas[0].server, &set.replicas[1].server);
    let envoys = [Envoy::start(leader, "a", ""), Envoy::start(follower, "b", "--delta")];
    kube.apply(object("x", &[cluster("c", 1)]));
    kube.await_verdict("xds/x", "1 UpToDate: 2/2");
    envoys[1].process.freeze();
    kube.apply(object("x", &[cluster("c", 2)]));
    kube.await_verdict("xds/x", "2 Propagating: 1/2");
    let csds = |port| fetch(port, ClientStatusRequest::default());
    for server in [leader, follower] {
        let mut statuses = statuses(&csds(server.grpc).unwrap());
        statuses.retain(|line| line.contains(" c "));
        assert_eq!(statuses, ["a c SYNCED", "b c STALE"]);
        let table = server.ask("proxies").ok();
        assert!(
            table.contains("default/b   ads      Pending") && table.contains("default/a   ads      UpToDate"),
            "{table}"
        );
        assert_eq!(answer(ask(server.http, "x?threshold=0.5")).0, 200);
    }

    let waiting = [leader, follower].map(|server| ask(server.http, "x?timeout=10m"));
    assert!(waiting.iter().all(is_waiting));
    set.replicas[0].line.send_replace(false);
    assert_eq!(waiting.map(|request| answer(request).0), [503, 503], "the leader has lost its Lease");

    leader.process.freeze();
    assert_eq!(csds(follower.grpc).unwrap_err().code(), tonic::Code::Unavailable);
}

#[test]
#[ignore = "needs kube-apiserver: run tests/real.sh"]
fn a_reported_cluster_scoped_object_has_its_gate_its_curve_and_its_proxies() {
    let kube = Cluster::start();
    kube.install_kind("Gateway", "Cluster");
    kube.apply(json!({"apiVersion": "example.com/v1", "kind": "Gateway", "metadata": {"name": "edge"}}));
    let uid = kube.get("gateways.example.com/edge")["metadata"]["uid"].as_str().unwrap().to_owned();
    let server = Server::start(kube.rollcall("admin", "serve --track gateways.example.com"));

    let greeting = hello_for(&["gateways.example.com"], "one", "");
    let report = greeting.settled("v", &format!("{uid}@1"), "good bad").problem(&uid, "no").0;
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _reporting = runtime.block_on(async {
        let mut client = ReportingClient::connect(format!("http://127.0.0.1:{}", server.grpc)).await.unwrap();
        client.report(stream::iter([report]).chain(stream::pending())).await.unwrap()
    });

    let read = |path: &str| serde_json::from_str::<Value>(&get(server.http, path)).unwrap();
    let resource = read("/api/internal/objects")["items"][0]["resource"].as_str().unwrap().to_owned();
    let gate = |query| {
        answer(
            send("localhost", server.http, &format!("GET /api/v1/gate/{resource}/-/edge?{query}"), "")
                .unwrap(),
        )
        .0
    };
    assert_eq!([gate("timeout=1m"), gate("threshold=0.5")], [409, 200]);
    let rollouts = read(&format!("/api/v1/rollouts/{resource}/-/edge"));
    assert_eq!([&rollouts["history"][0]["reason"], &rollouts["rejections"][0]["error"]], ["Rejected", "no"]);
    let (all, bad) = (server.ask("proxies").ok(), server.ask("proxies bad").ok());
    assert!(all.contains("bad    report   Rejected") && all.contains("good   report   UpToDate"), "{all}");
    assert!(bad.contains("gateway/edge   1            Rejected   no"), "{bad}");
}
