//! What is written to the API server, and how often.

use std::{thread::sleep, time::Duration};

use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    envoy::Envoy,
    support::{
        config::{self, *},
        eventually,
        process::{Process, Server, condition, run},
        until,
    },
};

/// Several update intervals: any write that was going to follow has had its turn.
const IDLE: Duration = Duration::from_secs(4);

fn types(status: &Value) -> Vec<&str> {
    status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|condition| condition["type"].as_str().unwrap())
        .collect()
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_quick_edit_costs_one_status_write_and_idling_and_restarting_none() {
    let cluster = Cluster::start();
    let mut command = cluster.rollcall("server", "serve");
    // Long enough that an edit is quick on a busy machine too.
    command.env("PILOT_ENABLE_STATUS", "1").env("PILOT_STATUS_UPDATE_INTERVAL", "2s");
    let mut server = Server::start(command);
    let _envoys = Envoy::pair(&server);
    let shop = |body: &str| {
        object("shop", &[listener("web", 0, "r"), reply("r", body), eds_cluster("c", 1), endpoints("c", 1)])
    };
    cluster.apply(shop("v1"));
    cluster.apply(object("refused", &[refused_cluster("bad")]));
    cluster.apply(object("invalid", &[json!({"name": "no type"})]));
    cluster.apply(with(object("unused", &[]), "spec.selector.matchLabels.app", "none"));
    let verdicts = [
        ("shop", "1 UpToDate: 2/2"),
        ("refused", "1 Rejected: 0/2 proxies up to date. Rejected by default/web-1 and 1 more"),
        ("invalid", "1 Invalid: 0/2"),
        ("unused", "1 NoProxies"),
    ];
    for (name, expected) in verdicts {
        cluster.await_verdict(&format!("xds/{name}"), expected);
    }

    let (writes, requests) = (cluster.status_writes(), cluster.audit().len());
    for edit in 2..12 {
        cluster.apply(shop(&format!("v{edit}")));
        cluster.kubectl("wait xds/shop --for=condition=Reconciled --timeout=60s");
    }
    sleep(IDLE);
    assert_eq!(cluster.status_writes() - writes, 10);
    println!(
        "10 edits: {:#?}",
        cluster.audit()[requests..]
            .iter()
            .map(|r| format!("{} {}", r.verb, r.resource))
            .collect::<Vec<_>>()
            .join(", ")
    );

    // Longer than the gap between two looks for other servers.
    let requests = cluster.audit().len();
    sleep(2 * IDLE);
    let audit = cluster.audit();
    let (checks, idle): (Vec<_>, Vec<_>) =
        (audit[requests..].iter().filter(|request| request.verb != "watch"))
            .partition(|request| request.verb == "list" && request.resource == "controllerrevisions");
    assert!(checks.len() <= 1, "{checks:?}");
    assert!(idle.len() <= 3 && idle.iter().all(|r| r.verb == "get" && r.resource == "leases"), "{idle:?}");

    let census = || cluster.get("lease/rollcall-census -n rollcall-system");
    let refused = cluster.get("xds/refused")["metadata"]["uid"].take();
    for graceful in [true, false] {
        let (requests, stored) = (cluster.audit().len(), census());
        if graceful {
            server.stop();
        } else {
            server.process.kill();
        }
        server.start_again();
        until(
            "both Envoys to be back",
            || server.metric("rollcall_rejections_total{kind=\"XdsConfig\"}"),
            |count| *count == Some(2.0),
        );
        sleep(IDLE);
        server.await_verdict("shop", "11 UpToDate: 2/2");
        let audit = cluster.audit();
        let written: Vec<_> = audit[requests..]
            .iter()
            .filter(|request| !["get", "list", "watch"].contains(&&*request.verb))
            // The refused generation is stored until a proxy refuses it again, if the Envoys take a second to return.
            .filter(|request| !request.name.contains(refused.as_str().unwrap()))
            .map(|request| format!("{} {}", request.verb, request.resource))
            .collect();
        // The old run marks its entry if it can. The new one adds its own, and then removes that.
        assert_eq!(written, vec!["patch leases"; 2 + usize::from(graceful)]);
        assert_eq!(census(), stored);
        assert_eq!(server.metric("rollcall_convergence_seconds_count{kind=\"XdsConfig\"}"), Some(0.0));
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn with_status_off_nothing_is_written_and_clean_leaves_no_condition() {
    let cluster = Cluster::start();
    let mut server = cluster.serve("");
    cluster.apply(object("shop", &[config::cluster("c", 1)]));
    cluster.await_verdict("xds/shop", "1 NoProxies: 0/0 proxies up to date.");
    cluster.run("wait xds/shop --timeout 200ms").fails(4, "0/0");
    cluster.run("wait xds/shop --allow-empty").ok();
    server.stop();
    assert_eq!(cluster.run("clean").ok(), "XdsConfig default/shop\nObjects cleaned: 1\n");
    assert_eq!(cluster.get("xds/shop")["status"], json!({"observedGeneration": -1}));
    assert_eq!(cluster.run("clean").ok(), "Objects cleaned: 0\n");

    let writes = cluster.status_writes();
    let server = Server::start(cluster.rollcall("server", "serve"));
    let envoy = Envoy::start(&server, "web-1", "");
    cluster.apply(object("shop", &[config::cluster("d", 1)]));
    server.ask("wait xds/shop --timeout 60s").ok();
    assert!(envoy.has_cluster("d"));
    // The first stays for the drain time, since it had a cluster that the second lacks.
    eventually("the last good generation to be stored all the same", || cluster.revisions() == [1, 2]);
    cluster.run("wait xds/shop --timeout 1s").fails(4, "PILOT_ENABLE_STATUS=true");
    assert_eq!(cluster.status_writes(), writes);
    assert_eq!(server.process.log().matches("PILOT_ENABLE_STATUS=true").count(), 1);
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn other_writers_conditions_stay_and_ours_come_back_unless_opted_out() {
    let cluster = Cluster::start();
    let server = cluster.serve("");
    let _envoy = Envoy::start(&server, "web-1", "");
    cluster.apply(object("shop", &[config::cluster("c", 1)]));
    cluster.await_verdict("xds/shop", "1 UpToDate: 1/1");

    let theirs = json!({"type": "Audited", "status": "True", "reason": "Seen", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    for _ in 0..2 {
        cluster.kubectl(&format!(
            "patch xds/shop --subresource=status --type=merge -p {}",
            json!({"status": {"conditions": [theirs]}})
        ));
        let status = cluster.await_verdict("xds/shop", "1 UpToDate: 1/1");
        assert_eq!(
            (types(&status), &status["conditions"][0]),
            (vec!["Audited", "PassedValidation", "Reconciled"], &theirs)
        );
    }
    assert_eq!(
        server.process.await_log("keeps changing our conditions").matches("keeps changing").count(),
        1
    );

    cluster.kubectl("annotate xds/shop rollcall.dev/status=false");
    cluster.apply(object("shop", &[config::cluster("c", 2)]));
    let opted_out = json!({"observedGeneration": 2, "conditions": [theirs]});
    until("an opted-out status", || cluster.get("xds/shop")["status"].take(), |status| *status == opted_out);
    cluster.kubectl("annotate xds/shop rollcall.dev/status-");
    let status = cluster.await_verdict("xds/shop", "2 UpToDate: 1/1");
    assert_eq!(condition(&status["conditions"], "PassedValidation")["reason"], "Valid");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn wait_needs_only_get_and_watch_and_may_start_before_the_object_exists() {
    let cluster = Cluster::start();
    cluster.kubectl("create role waiter --verb=get,watch --resource=xdsconfigs");
    cluster.kubectl("create rolebinding waiter --role=waiter --user=reader");
    let mut wait =
        Process::spawn(&mut cluster.rollcall("reader", "wait xdsconfig checkout.default --timeout 90s"));
    wait.await_log("It does not exist.");
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");
    cluster.kubectl(&format!("apply -f {examples}/checkout.yaml"));
    wait.await_log("No status has been written for generation 1 yet.");
    assert_eq!(
        cluster.get("xds/checkout")["status"],
        json!({"observedGeneration": -1}),
        "Helm and Flux would not wait"
    );

    let server = cluster.serve("");
    let envoy = Envoy::start(&server, "web-1", "--label app=web");
    assert!(wait.wait().success(), "{}", wait.log());
    assert!(envoy.has_cluster("checkout"));
    run(&mut cluster.rollcall("reader", &format!("wait -f {examples}/checkout.yaml")), "").ok();
    let shown: Value = serde_json::from_str(&cluster.run("status xds/checkout -o json").ok()).unwrap();
    assert_eq!(
        (&shown["generation"], &shown["progress"]["acked"], &shown["waitingFor"]),
        (&json!(1), &json!(1), &json!([]))
    );
    let table = cluster.run("status -A").ok();
    assert_eq!(
        table.lines().nth(1).unwrap(),
        "default     checkout   1            True    True         1/1       UpToDate"
    );
}
