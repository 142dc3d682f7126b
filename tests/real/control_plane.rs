//! A control plane on the Go SDK gets verdicts on its own CRD.

mod example;

use std::fs;

use self::example::{ACCOUNT, Example, REFUSAL, TRACK, await_reply, backend};
use crate::{
    envoy,
    replicas::set::Set,
    support::{
        pki::{Ca, SERVER_NAME},
        process::{condition, verdict},
        until,
    },
};

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn an_object_is_followed_from_creation_to_deletion_in_both_protocols() {
    let (cluster, ports) = (example::cluster(), ["blue", "green"].map(envoy::backend));
    let server = cluster.serve(TRACK);
    let example = Example::start(&cluster, server.grpc, "");
    let envoys = [example.envoy("web-1", ""), example.envoy("web-2", "--delta")];
    cluster.apply(backend("x", ports[0], "ROUND_ROBIN"));
    cluster.await_verdict("backend/x", "1 UpToDate: 2/2");

    // These edits change only endpoints.
    for (generation, frozen, port, name) in
        [(2, &envoys[0], ports[1], "green"), (3, &envoys[1], ports[0], "blue")]
    {
        frozen.process.freeze();
        cluster.apply(backend("x", port, "ROUND_ROBIN"));
        cluster.await_verdict("backend/x", &format!("{generation} Propagating: 1/2"));
        frozen.process.thaw();
        cluster.await_verdict("backend/x", &format!("{generation} UpToDate: 2/2"));
        await_reply(frozen, "x", name);
    }

    cluster.apply(backend("x", ports[0], "CLUSTER_PROVIDED"));
    let said = || verdict(&cluster.get("backend/x")["status"]["conditions"]);
    until("Envoy's text", said, |said| said.starts_with("4 Rejected: 0/2") && said.contains(REFUSAL));
    let status = || server.ask("status backend/x -n default -o json").ok();
    until("both refusals", status, |status| status.contains(r#""rejected": 2"#));

    cluster.apply(backend("x", ports[1], "LEAST_REQUEST"));
    cluster.await_verdict("backend/x", "5 UpToDate: 2/2");
    cluster.apply(backend("x", ports[0], "BEST_GUESS"));
    let status = cluster.await_verdict("backend/x", "6 Invalid: 0/2");
    let validation = condition(&status["conditions"], "PassedValidation");
    assert!(validation["message"].as_str().unwrap().contains("no policy \"BEST_GUESS\""), "{status}");
    await_reply(&envoys[0], "x", "green");

    // The bytes are those of generation 5, so nothing need be sent.
    envoys[1].process.freeze();
    cluster.apply(backend("x", ports[1], "LEAST_REQUEST"));
    cluster.await_verdict("backend/x", "7 UpToDate: 2/2");

    cluster.kubectl("delete backend/x");
    server.ask("wait backend/x -n default --for delete --timeout 3s").fails(4, "web-2");
    envoys[1].process.thaw();
    server.ask("wait backend/x -n default --for delete --timeout 90s").ok();
    assert!(envoys.iter().all(|envoy| !envoy.has_cluster("x.default")));
    assert!(cluster.audit().iter().all(|request| request.code != 403));
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn in_delta_a_nack_of_x_then_an_acked_change_to_y_leaves_x_rejected() {
    let (cluster, port) = (example::cluster(), envoy::backend("blue"));
    let server = cluster.serve(TRACK);
    let example = Example::start(&cluster, server.grpc, "");
    let _first = example.envoy("web-1", "--delta");
    for name in ["x", "y"] {
        cluster.apply(backend(name, port, "ROUND_ROBIN"));
        cluster.await_verdict(&format!("backend/{name}"), "1 UpToDate: 1/1");
    }
    cluster.apply(backend("x", port, "CLUSTER_PROVIDED"));
    let rejected = cluster.await_verdict("backend/x", "2 Rejected: 0/1");
    cluster.apply(backend("y", port, "LEAST_REQUEST"));
    cluster.await_verdict("backend/y", "2 UpToDate: 1/1");
    assert_eq!(cluster.get("backend/x")["status"], rejected);
    server.ask("wait backend/x -n default").fails(3, REFUSAL);

    // A new proxy gets both in one response, and refuses it.
    let _second = example.envoy("web-2", "--delta");
    cluster.await_verdict("backend/x", "2 Rejected: 0/2");
    cluster.await_verdict("backend/y", "2 UpToDate: 2/2");
    cluster.apply(backend("x", port, "RANDOM"));
    cluster.await_verdict("backend/x", "3 UpToDate: 2/2");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn no_true_comes_while_a_replica_of_the_control_plane_is_absent_or_lags() {
    let (cluster, port) = (example::cluster(), envoy::backend("blue"));
    let server = cluster.serve(&format!("{TRACK} --patience 5m --proxy-grace 5m"));
    let a = Example::start(&cluster, server.grpc, "--name a --peers a,b");
    let near = a.envoy("web-1", "");
    cluster.apply(backend("x", port, "ROUND_ROBIN"));
    await_reply(&near, "x", "blue");
    cluster.await_verdict("backend/x", "1 Settling: Waiting for control-plane replica b to report.");
    server.ask("wait backend/x -n default --timeout 2s").fails(4, "");

    let b = Example::start(&cluster, server.grpc, "--name b --peers a,b");
    let far = b.envoy("web-2", "--delta");
    let _twin = b.envoy("web-1", "");
    cluster.await_verdict("backend/x", "1 UpToDate: 2/2");

    b.process.freeze();
    cluster.apply(backend("y", port, "ROUND_ROBIN"));
    await_reply(&near, "y", "blue");
    cluster.await_verdict("backend/y", "1 Settling: Waiting for control-plane replica b to process");
    server.ask("wait backend/y -n default --timeout 2s").fails(4, "");
    b.process.thaw();
    cluster.await_verdict("backend/y", "1 UpToDate: 2/2");

    // Its proxies come back declaring what they have, and one of them has missed a deletion.
    let unchanged = cluster.get("backend/x");
    let xds = b.stop();
    cluster.kubectl("delete backend/y");
    server.ask("wait backend/y -n default --for delete --timeout 2s").fails(4, "");
    let _b = Example::start_on(xds, &cluster, server.grpc, "--name b --peers a,b");
    until("the removal", || far.has_cluster("y.default"), |has| !has);
    server.ask("wait backend/x -n default --timeout 90s").ok();
    assert_eq!(cluster.get("backend/x"), unchanged);
    cluster.apply(backend("x", port, "RANDOM"));
    cluster.await_verdict("backend/x", "2 UpToDate: 2/2");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn it_reports_through_the_guards_once_its_token_has_the_right() {
    let (cluster, volume) = (example::cluster(), Ca::generate().server_volume());
    cluster.allow_reviews();
    let server = cluster.serve(&format!("{TRACK} {}", volume.flags()));
    let (ca, token) = (volume.path("ca.crt"), volume.path("token"));
    fs::write(&token, cluster.account("nobody")).unwrap();
    let flags =
        format!("--ca-file {} --server-name {SERVER_NAME} --token-file {}", ca.display(), token.display());
    let example = Example::start(&cluster, server.grpc, &flags);
    example.process.await_log("nobody may not patch backends.example.rollcall.dev");

    fs::write(&token, cluster.token("default", ACCOUNT, "--audience rollcall")).unwrap();
    let _envoy = example.envoy("web-1", "");
    cluster.apply(backend("x", envoy::backend("blue"), "ROUND_ROBIN"));
    cluster.await_verdict("backend/x", "1 UpToDate: 1/1");
    assert_eq!(example.process.log().matches("may not patch").count(), 1);
    example.stop();
    server.process.await_log("a reporter said goodbye");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn it_reports_through_a_follower_and_across_a_handover_and_a_crash() {
    let (cluster, port) = (example::cluster(), envoy::backend("blue"));
    let mut set = Set::start(&cluster, 2, TRACK);
    let example = Example::start(&cluster, set.server(1).grpc, "");
    let envoys = [example.envoy("web-1", ""), example.envoy("web-2", "--delta")];
    for name in ["x", "still"] {
        cluster.apply(backend(name, port, "ROUND_ROBIN"));
        cluster.await_verdict(&format!("backend/{name}"), "1 UpToDate: 2/2");
    }
    let still = cluster.get("backend/still");
    assert_eq!(set.leader(), 0);

    set.server(0).stop();
    envoys[0].process.freeze();
    cluster.apply(backend("x", port, "RANDOM"));
    cluster.await_verdict("backend/x", "2 Propagating: 1/2");
    envoys[0].process.thaw();
    cluster.await_verdict("backend/x", "2 UpToDate: 2/2");

    // Now it is the replica that the control plane dials that goes away.
    set.server(0).start_again();
    set.server(1).process.kill();
    cluster.apply(backend("x", port, "LEAST_REQUEST"));
    set.leader_among([0]);
    set.server(1).start_again();
    cluster.await_verdict("backend/x", "3 UpToDate: 2/2");
    assert_eq!(cluster.get("backend/still"), still);

    example.stop();
    set.server(0).process.await_log("a reporter said goodbye");
}
