//! The Report API over real gRPC, with verdicts on a real API server's objects.

mod reporter;
mod tracking;

use std::{thread::sleep, time::Duration};

use serde_json::json;
use tonic::Code;

pub(crate) use self::reporter::Reporter;
use self::reporter::{RUNTIME, crd, manifest, status_schema};
use crate::{
    cluster::Cluster,
    component,
    replicas::set::Set,
    support::{
        config::object,
        pki::Ca,
        process::{Process, condition, rollcall, run},
        report::*,
        until,
    },
};

/// Several update intervals: any write that was going to follow has had its turn.
const IDLE: Duration = Duration::from_secs(3);

/// Installs widgets, and returns the UID of `widget/w`.
pub(crate) fn widgets(cluster: &Cluster) -> String {
    cluster.allow_tracking(&["widgets"]);
    cluster.apply(crd("Widget", "Namespaced", &status_schema("")));
    cluster.put(&manifest("Widget", "w", 1))
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn two_reporters_take_a_widget_through_its_life_on_a_server_that_only_tracks() {
    let cluster = Cluster::start_bare();
    cluster.kubectl("delete clusterrolebinding rollcall");
    let w = widgets(&cluster);
    let theirs = json!({"type": "Ready", "status": "True", "reason": "Theirs"});
    let patch = json!({"status": {"conditions": [theirs], "observedGeneration": 1, "progress": "half"}});
    cluster.kubectl(&format!("patch widget/w --subresource status --type merge -p {patch}"));
    let mut server = cluster.serve("--track widgets.example.com --patience 10m");
    let (w1, w2) = (format!("{w}@1"), format!("{w}@2"));

    let mut a = Reporter::start(server.grpc, hello("a", "a b").settled("v1", &w1, "p both"));
    cluster.await_verdict("widget/w", "1 Settling");
    cluster.run("wait wid/w --timeout 1s").fails(4, "Waiting for");
    let mut b = Reporter::start(server.grpc, hello("b", "a b").settled("v1", &w1, "both q"));
    cluster.await_verdict("widget/w", "1 UpToDate: 3/3");
    assert_eq!(server.metric(r#"rollcall_proxies{source="report"}"#), Some(3.0));
    assert_eq!(server.metric(r#"rollcall_objects{kind="Widget",reason="UpToDate"}"#), Some(1.0));

    a.send(say().settled("v2", &w2, "p both"));
    cluster.put(&manifest("Widget", "w", 2));
    cluster.await_verdict("widget/w", "2 Settling: Waiting for control-plane replica b to process");
    b.send(say().settled("v2", &w2, "both").proxies("q", "v2", "v1").problem("", "bad port"));
    cluster.run("wait widget/w --timeout 60s").fails(3, "2/3 proxies up to date. Rejected by q: bad port");
    b.send(say().proxies("q", "v2", "v2"));
    cluster.kubectl("wait widget/w --for=condition=Reconciled --timeout=60s");
    let mut status = cluster.get("widget/w")["status"].take();
    assert_eq!(status["conditions"].as_array_mut().unwrap().pop().unwrap()["type"], "Reconciled");
    assert_eq!(status, patch["status"]);
    assert!(cluster.run("status widget/w").ok().contains("3/3 proxies"));

    let (writes, log) = (cluster.status_writes(), server.process.log());
    assert!(!log.contains("WARN the API server dropped") && !log.contains("keeps changing"), "{log}");
    server.stop();
    assert!(a.next().is_err());
    server.start_again();
    sleep(IDLE);
    let mut a = Reporter::start(server.grpc, hello("a", "a b").settled("v2", &w2, "p both"));
    let mut b = Reporter::start(server.grpc, hello("b", "a b").settled("v2", &w2, "both"));
    sleep(IDLE);
    b.send(say().proxies("q", "v2", "v2"));
    sleep(IDLE);
    assert_eq!(cluster.status_writes(), writes);

    cluster.kubectl("delete widget/w");
    let dropped = || say().version("v3", "v2", &format!("-{w}")).observed(&format!("-{w}"));
    a.send(dropped().proxies("p both", "v3", "v3"));
    b.send(dropped().proxies("both", "v3", "v3").proxies("q", "v3", "v2"));
    server.ask("wait wid/w --for delete --timeout 1s").fails(4, "still hold it: 1");
    b.send(say().proxies("q", "v3", "v3"));
    server.ask("wait wid/w --for delete --timeout 60s").ok();
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_bad_stream_ends_with_its_cause_and_only_a_clean_end_is_a_goodbye() {
    let cluster = Cluster::start();
    let w = widgets(&cluster);
    let server = cluster.serve("--track widgets.example.com --patience 10m --proxy-grace 1s");
    let at = |generation: u32| format!("{w}@{generation}");
    let mut good = Reporter::start(server.grpc, hello("good", "").settled("v1", &at(1), "p"));

    let bad = || hello("bad", "").settled("v", &at(1), "q");
    let crowd: Vec<_> = (0..100_000).map(|n| n.to_string()).collect();
    for (request, code, cause) in [
        (say(), Code::InvalidArgument, "no hello"),
        (hello_for(&["Widget"], "bad", ""), Code::InvalidArgument, "not like widgets.example.com"),
        (hello_for(&["xdsconfigs.rollcall.dev"], "bad", ""), Code::FailedPrecondition, "tracks none"),
        (bad().proxies("r", "v9", ""), Code::InvalidArgument, r#"unknown version id "v9""#),
        (bad().version("x", "y", "").version("y", "x", ""), Code::InvalidArgument, "a cycle of bases"),
        (bad().proxies(&crowd.join(" "), "v", "v"), Code::ResourceExhausted, "limit of 100000 proxies"),
        (bad().problem("", &"x".repeat(16 << 20)), Code::OutOfRange, "16777216"),
    ] {
        let status = Reporter::open(server.grpc).try_send(request).unwrap_err();
        assert!(status.code() == code && status.message().contains(cause), "{status:?}");
    }
    cluster.put(&manifest("Widget", "w", 2));
    good.send(say().settled("v2", &at(2), "p"));
    cluster.await_verdict("widget/w", "2 UpToDate: 1/1");

    let behind = || hello("other", "").settled("v3", &at(3), "").proxies("q", "v3", "");
    let mut first = Reporter::start(server.grpc, behind());
    cluster.put(&manifest("Widget", "w", 3));
    good.send(say().settled("v3", &at(3), "p"));
    cluster.await_verdict("widget/w", "3 Propagating: 1/2");
    let second = Reporter::start(server.grpc, behind());
    assert_eq!(first.next().unwrap_err().code(), Code::Aborted);
    second.cancel();
    cluster.await_verdict("widget/w", "3 SourceUnavailable: No word from control-plane replica other.");
    Reporter::start(server.grpc, behind()).goodbye();
    cluster.await_verdict("widget/w", "3 UpToDate: 1/1");

    let grpcurl = |words: &str, input: &str| {
        let address = format!("127.0.0.1:{}", server.grpc);
        run(component("GRPCURL_BIN").args(["-plaintext", "-d", "@", &address]).args(words.split(' ')), input)
            .ok()
    };
    assert!(grpcurl("list", "").contains("rollcall.v1alpha1.Reporting"));
    assert!(
        grpcurl("grpc.health.v1.Health/Check", r#"{"service": "rollcall.v1alpha1.Reporting"}"#)
            .contains(r#""SERVING""#)
    );
    let greeting = json!({"hello": {"reporter": "curl", "kinds": [WIDGETS]}, "synced": true});
    assert!(
        grpcurl("rollcall.v1alpha1.Reporting/Report", &greeting.to_string()).contains(r#""applied": "1""#)
    );
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_reporter_needs_the_right_to_each_kind_that_it_names() {
    let cluster = Cluster::start();
    let w = widgets(&cluster);
    let token = cluster.account("plane");
    cluster.grant("plane", "patch", "widgets.example.com/status", None);
    cluster.grant("plane", "get", WIDGETS, Some("default"));
    cluster.allow_reviews();
    cluster.apply(object("x", &[]));
    let ca = Ca::generate();
    let volume = ca.server_volume();
    let server = cluster.serve(&format!("--track widgets.example.com {}", volume.flags()));
    let open = |token| {
        let channel = RUNTIME.block_on(async { ca.channel(server.grpc, None) });
        Reporter::open_on(channel, token)
    };
    assert_eq!(open(None).err().unwrap().code(), Code::Unauthenticated);
    let greedy = || hello_for(&[WIDGETS, "gadgets.example.com"], "a", "");
    assert_eq!(open(Some(&token)).unwrap().try_send(greedy()).unwrap_err().code(), Code::PermissionDenied);

    let xds = cluster.await_verdict("xds/x", "1 NoProxies");
    let x = cluster.get("xds/x")["metadata"]["uid"].take();
    let mut reporter = open(Some(&token)).unwrap();
    reporter.send(hello("a", "").settled("v1", &format!("{w}@1 {}@1", x.as_str().unwrap()), "default/p"));
    cluster.await_verdict("widget/w", "1 UpToDate: 1/1");
    sleep(IDLE);
    assert_eq!(cluster.get("xds/x")["status"], xds);
    // What `wait --server` asks for, with the right to get widgets alone.
    for path in ["/api/v1/kinds", "/api/v1/objects/widgets.example.com/default/w"] {
        let (status, reply) = ca.https(server.http, path, Some(&token)).unwrap();
        assert!(status == 200 && reply.contains("Widget"), "{reply}");
    }
    assert_eq!(reporter.try_send(greedy()).unwrap_err().code(), Code::PermissionDenied);
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn reports_pass_through_a_follower_and_a_handover_costs_no_write() {
    let cluster = Cluster::start();
    let w = widgets(&cluster);
    let mut set = Set::start(&cluster, 2, "--track widgets.example.com --patience 10m");
    let (follower, w1) = (set.server(1).grpc, format!("{w}@1"));
    let restate = || hello("a", "").settled("v1", &w1, "p q").validated("", "");
    Reporter::start(follower, restate().proxies("q", "v1", "")).cancel();
    cluster.await_verdict("widget/w", "1 SourceUnavailable: No word from control-plane replica a.");
    let mut a = Reporter::start(follower, restate());
    let status = cluster.await_verdict("widget/w", "1 UpToDate: 2/2");
    assert_eq!(condition(&status["conditions"], "PassedValidation")["reason"], "Valid");
    set.server(1).ask("wait wid/w").ok();

    let writes = cluster.status_writes();
    set.server(0).stop();
    assert_eq!(a.next().unwrap_err().code(), Code::Unavailable);
    set.leader_among([1]);
    let mut waiter = Process::spawn(&mut set.server(1).command_for("wait wid/w --for delete --timeout 10m"));
    let _a = Reporter::start(follower, restate());
    sleep(IDLE);
    assert!(waiter.is_running(), "{}", waiter.log());
    until(
        "the proxies",
        || set.server(1).metric(r#"rollcall_proxies{source="report"}"#),
        |n| *n == Some(2.0),
    );
    assert_eq!(cluster.status_writes(), writes);
}

#[test]
fn a_kind_that_cannot_be_tracked_is_refused_at_the_start() {
    let serve = |flags| run(&mut rollcall(&format!("serve {flags}")), "");
    serve("--track Widget").fails(1, "such as widgets.example.com");
    serve("--track xdsconfigs.rollcall.dev").fails(1, "tracks that kind already");
    serve("--track widgets.example.com --dir .").fails(1, "cannot go with --dir");
    serve("--track sidecars.networking.istio.io --istiod 127.0.0.1:1").fails(1, "from watching istiod");
}
