//! Restarts, outages and a deleted CRD take nothing from the proxies.

use std::fs;

use tempfile::TempDir;

use crate::{
    cluster::Cluster,
    envoy::{Envoy, backend},
    support::{
        config::*,
        eventually, get,
        process::{Server, condition, rollcall},
        until,
    },
};

fn shop(name: &str, port: u16) -> serde_json::Value {
    object("shop", &[listener("web", 0, "r"), routes("r", name), eds_cluster(name, 1), endpoints(name, port)])
}

fn await_proxies(server: &Server, count: f64) {
    until("the proxies", || server.metric("rollcall_proxies{source=\"ads\"}"), |seen| *seen == Some(count));
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_restart_with_an_invalid_newest_generation_serves_the_last_good_one() {
    let cluster = Cluster::start();
    let mut server = cluster.serve("");
    let envoys = Envoy::pair(&server);
    cluster.apply(shop("c1", backend("good")));
    cluster.await_verdict("xds/shop", "1 UpToDate: 2/2");
    cluster.apply(object("shop", &[with(eds_cluster("c1", 1), "conect_timeout", "1s")]));
    cluster.run("wait xds/shop").fails(3, "connect_timeout");
    let invalid =
        "2 Invalid: 0/2 proxies up to date. Generation 2 is invalid and is not served; generation 1 is.";
    let status = cluster.await_verdict("xds/shop", invalid);
    assert_eq!(condition(&status["conditions"], "PassedValidation")["status"], "False");
    eventually("the stored revision", || cluster.revisions() == [1]);

    server.process.kill();
    server.start_again();
    let newcomer = Envoy::start(&server, "web-3", "");
    cluster.await_verdict("xds/shop", &invalid.replace("0/2", "0/3"));
    until("the new Envoy", || get(newcomer.admin, "/ready"), |ready| ready.contains("LIVE"));
    assert_eq!([envoys[0].request(), envoys[1].request(), newcomer.request()], ["good"; 3]);

    // A misspelt selector must not be pruned into one that selects everybody.
    cluster.apply(with(shop("c1", backend("leaked")), "spec.selecter.matchLabels.app", "none"));
    cluster.await_verdict("xds/shop", "3 Invalid");
    assert_eq!(newcomer.request(), "good");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn an_edit_during_a_restart_is_not_true_until_everybody_is_back() {
    let cluster = Cluster::start();
    let mut server = cluster.serve("--patience 5m");
    let envoys = Envoy::pair(&server);
    cluster.apply(shop("c1", backend("old")));
    cluster.apply(object("doomed", &[crate::support::config::cluster("doomed", 1)]));
    cluster.await_verdict("xds/shop", "1 UpToDate: 2/2");
    cluster.await_verdict("xds/doomed", "1 UpToDate: 2/2");
    envoys[1].process.freeze();
    server.stop();
    cluster.apply(shop("c2", backend("new")));
    cluster.kubectl("delete xds/doomed");

    server.start_again();
    until(
        "the edit on the first Envoy",
        || envoys[0].request(),
        |answer| {
            assert!(answer == "old" || answer == "new", "{answer}");
            answer == "new"
        },
    );
    eventually("the removals on it", || !envoys[0].has_cluster("c1") && !envoys[0].has_cluster("doomed"));
    server.await_verdict("shop", "2 Settling");
    cluster.await_verdict("xds/shop", "2 Settling");
    server.ask("wait xds/doomed --for delete --timeout 200ms").fails(4, "reconnect");

    envoys[1].process.thaw();
    cluster.await_verdict("xds/shop", "2 UpToDate: 2/2");
    server.ask("wait xds/doomed --for delete --timeout 60s").ok();
    assert_eq!(envoys[1].request(), "new");
    assert!(!envoys[1].has_cluster("c1") && !envoys[1].has_cluster("doomed"));
    eventually("the last good revision, and the one that had c1", || cluster.revisions() == [1, 2]);
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn xds_goes_on_while_the_api_server_is_down() {
    let mut cluster = Cluster::start();
    let server = cluster.serve("");
    let envoys = Envoy::pair(&server);
    cluster.apply(shop("c1", backend("before")));
    cluster.await_verdict("xds/shop", "1 UpToDate: 2/2");

    cluster.kill_apiserver();
    let newcomer = Envoy::start(&server, "web-3", "--delta");
    server.await_verdict("shop", "1 UpToDate: 3/3");
    assert_eq!([envoys[0].request(), envoys[1].request(), newcomer.request()], ["before"; 3]);
    assert_eq!(get(server.http, "/readyz"), "ok\n");
    server.process.await_log("writing status fails");

    cluster.restart_apiserver();
    cluster.await_verdict("xds/shop", "1 UpToDate: 3/3");
    cluster.apply(shop("c2", backend("after")));
    cluster.await_verdict("xds/shop", "2 UpToDate: 3/3");
    assert_eq!(newcomer.request(), "after");
    let log = server.process.log();
    assert!(log.lines().count() < 20, "{log}");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn deleting_the_crd_freezes_the_config() {
    let cluster = Cluster::start();
    let mut server = cluster.serve("--patience 3s");
    let envoys = Envoy::pair(&server);
    cluster.apply(shop("c1", backend("before")));
    cluster.apply(object("extra", &[crate::support::config::cluster("extra", 1)]));
    cluster.await_verdict("xds/shop", "1 UpToDate: 2/2");
    cluster.await_verdict("xds/extra", "1 UpToDate: 2/2");
    eventually("the stored revisions", || cluster.revisions() == [1, 1]);

    cluster.kubectl("delete crd xdsconfigs.rollcall.dev");
    let is_frozen =
        |server: &Server| ["shop", "extra"].iter().all(|name| server.view(name)["sourceError"].is_string());
    eventually("frozen objects", || is_frozen(&server));
    server.process.await_log("rollcall crd | kubectl apply");
    let newcomer = Envoy::start(&server, "web-3", "");
    server.await_verdict("shop", "1 UpToDate: 3/3");
    assert_eq!([envoys[0].request(), envoys[1].request(), newcomer.request()], ["before"; 3]);

    // Neither an empty CRD nor a restart is a wish to empty the fleet.
    cluster.install_crd();
    server.stop();
    server.start_again();
    await_proxies(&server, 3.0);
    assert!(is_frozen(&server));
    server.await_verdict("extra", "1 UpToDate: 3/3");
    assert_eq!(envoys.each_ref().map(Envoy::request), ["before"; 2]);

    cluster.apply(shop("c2", backend("after")));
    cluster.await_verdict("xds/shop", "1 UpToDate: 3/3");
    until("the new config", || newcomer.request(), |answer| answer == "after");
    eventually("the object that was not applied again to go", || !envoys[0].has_cluster("extra"));
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn no_stream_is_answered_before_the_store_has_synced() {
    let cluster = Cluster::start_bare();
    let server = Server::spawn(cluster.rollcall("server", "serve"));
    server.process.await_log("the cluster has no XdsConfig CRD");
    let envoy = Envoy::start(&server, "web-1", "");
    until(
        "Envoy's stream",
        || get(envoy.admin, "/stats"),
        |stats| stats.contains("control_plane.connected_state: 1"),
    );
    assert!(get(server.http, "/readyz").contains("503"));
    assert_eq!(get(server.http, "/healthz"), "ok\n");
    assert_eq!(envoy.stat("runtime.load_error") + envoy.stat("runtime.update_success"), 0);
    cluster.run("wait xds/shop").fails(1, "rollcall crd | kubectl apply");

    cluster.install_crd();
    cluster.apply(shop("c1", backend("up")));
    server.await_verdict("shop", "1 UpToDate: 1/1");
    assert_eq!(envoy.request(), "up");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_server_of_files_waits_for_a_late_envoy_after_a_restart_and_keeps_the_last_good_generation() {
    let directory = TempDir::new().unwrap();
    let write = |object: serde_json::Value| {
        fs::write(directory.path().join("shop.json"), object.to_string()).unwrap();
    };
    write(shop("c1", backend("old")));
    let mut server = Server::start(rollcall(&format!("serve --dir {}", directory.path().display())));
    let (envoys, late) = (Envoy::pair(&server), Envoy::start(&server, "web-3", ""));
    server.await_verdict("shop", "1 UpToDate: 3/3");

    late.process.freeze();
    server.stop();
    write(shop("c2", backend("new")));
    server.start_again();
    eventually("the edit on two Envoys", || envoys.iter().all(|envoy| envoy.request() == "new"));
    server.ask("wait xds/shop --timeout 3s").fails(4, "reconnect");
    late.process.thaw();
    server.ask("wait xds/shop --timeout 60s").ok();
    assert_eq!(late.request(), "new");

    server.stop();
    write(object("shop", &[with(eds_cluster("c3", 1), "conect_timeout", "1s")]));
    server.start_again();
    let newcomer = Envoy::start(&server, "web-4", "");
    assert!(server.await_verdict("shop", "3 Invalid: 0/4").contains("generation 2 is."));
    until("the new Envoy", || get(newcomer.admin, "/ready"), |ready| ready.contains("LIVE"));
    assert_eq!([&envoys[0], &envoys[1], &late, &newcomer].map(Envoy::request), ["new"; 4]);
}
