//! Backups, and restores of etcd.

use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    envoy::Envoy,
    support::{config::*, eventually, http_as, process::condition, until},
};

fn shop(body: &str) -> Value {
    object("shop", &[listener("web", 0, "r"), reply("r", body)])
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_generation_number_that_a_restored_etcd_uses_again_is_served_and_judged_by_its_new_content() {
    let mut cluster = Cluster::start();
    let mut server = cluster.serve("");
    let envoys = Envoy::pair(&server);
    cluster.apply(shop("first"));
    cluster.await_verdict("xds/shop", "1 UpToDate: 2/2");
    eventually("the stored revision", || cluster.revisions() == [1]);
    cluster.back_up_etcd();
    cluster.apply(shop("lost"));
    cluster.await_verdict("xds/shop", "2 UpToDate: 2/2");
    eventually("the stored revision", || cluster.revisions() == [2]);

    // The server sees nothing between the two generations that have the number 2.
    server.process.freeze();
    cluster.restore_etcd();
    cluster.apply(shop("second"));
    envoys[1].process.freeze();
    server.process.thaw();
    assert_ne!(http_as("localhost", server.http, "/api/v1/gate/xds/default/shop").unwrap().0, 200);
    cluster.await_verdict("xds/shop", "2 Propagating");
    envoys[1].process.thaw();
    cluster.run("wait xds/shop --timeout 80s").ok();
    until("the new content", || envoys.each_ref().map(Envoy::request), |answers| answers == &["second"; 2]);

    cluster.apply(object("shop", &[with(reply("r", "invalid"), "typo", 1)]));
    cluster.await_verdict("xds/shop", "3 Invalid");
    server.stop();
    server.start_again();
    let newcomer = Envoy::start(&server, "web-3", "");
    eventually("the newcomer", || crate::support::get(newcomer.admin, "/ready").contains("LIVE"));
    assert_eq!(newcomer.request(), "second");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_true_from_a_backup_or_another_controller_passes_no_wait_and_does_not_stand() {
    let cluster = Cluster::start();
    let ours = json!({
        "type": "Reconciled", "status": "True", "reason": "UpToDate", "message": "2/2 proxies up to date.",
        "observedGeneration": 1, "lastTransitionTime": "2099-01-01T00:00:00Z",
    });
    let statuses = [
        ("older", with(ours.clone(), "lastTransitionTime", "2020-01-01T00:00:00Z")),
        ("later", with(ours.clone(), "observedGeneration", 7)),
        ("theirs", with(with(ours.clone(), "reason", "Synced"), "message", "All is well.")),
        ("genuine", ours),
    ];
    for (name, reconciled) in &statuses {
        cluster.apply(object(name, &[crate::support::config::cluster(name, 1)]));
        let patch = json!({"status": {"conditions": [reconciled], "progress": {"acked": 2, "total": 2}}});
        let words = format!("patch xds/{name} --subresource status --type merge --patch-file /dev/stdin");
        cluster.try_kubectl(&words, &patch.to_string()).ok();
        let expected = if *name == "genuine" { 0 } else { 4 };
        assert_eq!(
            cluster.run(&format!("wait xds/{name} --threshold 0.5 --timeout 0s")).code,
            expected,
            "{name}"
        );
    }

    // While it waits for the two proxies, a stored verdict of its own stands.
    let server = cluster.serve("");
    for name in ["older", "later", "theirs"] {
        cluster.await_verdict(&format!("xds/{name}"), "1 Settling");
        assert_eq!(
            http_as("localhost", server.http, &format!("/api/v1/gate/xds/default/{name}")).unwrap().0,
            504
        );
    }
    assert_eq!(
        condition(&cluster.get("xds/genuine")["status"]["conditions"], "Reconciled")["status"],
        "True"
    );
}
