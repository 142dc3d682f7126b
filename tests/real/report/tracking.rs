//! `--track`, and CRDs of every shape.

use std::thread::sleep;

use serde_json::{Value, json};

use super::{
    IDLE,
    reporter::{Reporter, crd, manifest, status_schema},
};
use crate::{
    cluster::Cluster,
    support::{
        get,
        process::{condition, run},
        report::*,
        until,
    },
};

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_cluster_scoped_crd_is_followed_from_before_its_install_through_every_change() {
    let cluster = Cluster::start_bare();
    cluster.allow_tracking(&["widgets"]);
    let mut server = cluster.serve("--track widgets.example.com --kstatus --patience 10m");
    let mut a = Reporter::start(server.grpc, hello("a", "").synced());
    let mut definition = crd("Widget", "Cluster", &status_schema(""));
    cluster.apply(&definition);
    let w = cluster.put(&manifest("Widget", "w.1", 1));

    a.send(say().settled("v1", &format!("{w}@1"), "p").problem(&w, "no"));
    let status = cluster.await_verdict("widget/w.1", "1 Rejected: 0/1");
    assert_eq!((&status["observedGeneration"], &status["progress"]), (&json!(1), &Value::Null));
    assert_eq!(condition(&status["conditions"], "Stalled")["status"], "True");
    let events = || cluster.kubectl("events --for widget/w.1");
    until("an Event", events, |events| events.contains("Rejected by p: no"));
    a.send(say().proxies("p", "v1", "v1"));
    cluster.await_verdict("widget/w.1", "1 UpToDate: 1/1");

    cluster.kubectl("create clusterrole reader --verb get,watch --resource widgets.example.com");
    cluster.kubectl("create clusterrolebinding reader --clusterrole reader --user reader");
    let as_reader = |words: &str, input: &str| run(&mut cluster.rollcall("reader", words), input);
    until("the right", || as_reader("wait wid/w.1 -n other", ""), |ran| ran.code == 0);
    as_reader("wait widgets.v1.example.com w.1", "").ok();
    as_reader("wait gizmo/w", "").fails(1, r#"unknown kind "gizmo""#);
    assert!(as_reader("wait -f -", &manifest("Widget", "w.1", 1).to_string()).ok().contains("1/1"));
    assert!(cluster.run("status widgets").ok().contains("widget/w.1"));
    assert!(server.ask("status").ok().contains("widget/w.1"));
    assert!(server.ask("status Widget/w.1").ok().contains("Widget w.1"));
    assert!(get(server.http, "/api/v1/gate/widgets/-/w.1").contains("UpToDate"));
    assert!(get(server.http, "/api/v1/objects/widgets/default/w.1").contains("give - as the namespace"));

    let mut v2 = definition["spec"]["versions"][0].clone();
    v2["name"] = "v2".into();
    let versions = definition["spec"]["versions"].as_array_mut().unwrap();
    (versions[0]["served"], versions[0]["storage"]) = (false.into(), false.into());
    versions.push(v2);
    cluster.apply(&definition);
    let mut edited = manifest("Widget", "w.1", 2);
    edited["apiVersion"] = "example.com/v2".into();
    cluster.put(&edited);
    a.send(say().settled("v2", &format!("{w}@2"), "p"));
    cluster.await_verdict("widgets.v2.example.com/w.1", "2 UpToDate: 1/1");

    cluster.kubectl("delete crd widgets.example.com");
    a.send(say().settled("v3", "", "p").observed(&format!("-{w}")));
    cluster.apply(crd("Widget", "Namespaced", &status_schema("")));
    let create = || {
        cluster.try_kubectl(
            "create --raw /apis/example.com/v1/namespaces/default/widgets -f -",
            &manifest("Widget", "w", 1).to_string(),
        )
    };
    let created: Value = serde_json::from_str(&until("a widget", create, |ran| ran.code == 0).out).unwrap();
    a.send(say().settled("v4", &format!("{}@1", created["metadata"]["uid"].as_str().unwrap()), "p"));
    cluster.run("wait widget/w --timeout 60s").ok();
    let listed: Value = serde_json::from_str(&get(server.http, "/api/v1/objects/widgets")).unwrap();
    assert_eq!(listed.as_array().unwrap().len(), 1, "{listed}");

    server.stop();
    assert!(!server.process.log().contains("dropped part"));
    assert!(cluster.run("clean --track widgets.example.com").ok().contains("Widget default/w"));
    cluster.run("wait widget/w --timeout 0s").fails(4, "No status has been written");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_schema_that_cannot_hold_all_we_write_gets_one_warning_and_no_loop() {
    let cluster = Cluster::start();
    let mut bare = crd("Bare", "Namespaced", &status_schema(""));
    bare["spec"]["versions"][0]["subresources"] = json!({});
    let kinds = [
        ("Bare", bare, "it has no status subresource"),
        (
            "Closed",
            crd("Closed", "Namespaced", &json!({"type": "object"})),
            "its schema has no status.conditions ",
        ),
        (
            "Dateless",
            crd("Dateless", "Namespaced", &status_schema("lastTransitionTime")),
            "dropped part of the status",
        ),
        ("Stale", crd("Stale", "Namespaced", &status_schema("observedGeneration")), "[].observedGeneration"),
    ];
    let plurals = ["bares", "closeds", "datelesss", "stales"];
    cluster.allow_tracking(&plurals);
    let objects = kinds.each_ref().map(|(kind, crd, _)| {
        cluster.apply(crd);
        cluster.put(&manifest(kind, "o", 1)) + "@1"
    });
    let resources = plurals.map(|plural| format!("{plural}.example.com"));
    let server = cluster.serve(&format!("--track {}", resources.join(",")));
    let greeting = hello_for(&resources.each_ref().map(String::as_str), "a", "");
    let _a = Reporter::start(server.grpc, greeting.settled("v1", &objects.join(" "), "p"));
    cluster.await_verdict("dateless/o", "1 UpToDate: 1/1");
    sleep(IDLE);
    let writes = cluster.status_writes();
    sleep(IDLE);
    assert_eq!(cluster.status_writes(), writes);

    let log = server.process.log();
    for (kind, _, warning) in &kinds {
        server.ask(&format!("wait {kind}/o")).ok();
        assert_eq!(
            log.lines().filter(|line| line.contains("WARN") && line.contains(warning)).count(),
            1,
            "{log}"
        );
        assert_eq!(cluster.get(&format!("{kind}/o"))["status"].is_null(), *kind != "Dateless");
    }
    assert!(
        cluster
            .audit()
            .iter()
            .all(|request| !request.resource.ends_with("/status") || request.resource == "datelesss/status")
    );

    let files = [manifest("Dateless", "o", 1), manifest("Closed", "o", 1)].map(|object| object.to_string());
    let wait =
        |flags: &str, files: &str| run(&mut cluster.rollcall("admin", &format!("wait -f - {flags}")), files);
    wait("--timeout 1s", &files.join("\n---\n")).fails(4, "closed/o: Timed out");
    let ran = wait("--skip closeds", &files.join("\n---\n"));
    assert!(ran.code == 0 && ran.err.contains("Not waiting for Closed o"), "{ran:?}");
    wait("", &manifest("Bare", "o", 1).to_string()).fails(1, "only --server can wait for it");

    cluster.apply(crd("Stale", "Namespaced", &status_schema("")));
    cluster.await_verdict("stale/o", "1 UpToDate: 1/1");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn the_counts_of_a_run_with_kstatus_pass_no_threshold_later_and_are_removed() {
    let cluster = Cluster::start_bare();
    cluster.allow_tracking(&["widgets"]);
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    cluster.apply(crd("Widget", "Namespaced", &open));
    let w = cluster.put(&manifest("Widget", "w", 1));
    let mut server = cluster.serve("--track widgets.example.com --kstatus");
    let _first = Reporter::start(server.grpc, hello("a", "").settled("v1", &format!("{w}@1"), "p q"));
    assert_eq!(cluster.await_verdict("widget/w", "1 UpToDate: 2/2")["proxies"], "2/2");
    server.stop();

    cluster.put(&manifest("Widget", "w", 2));
    let server = cluster.serve("--track widgets.example.com");
    let behind = hello("a", "").version("v1", "", &format!("{w}@1")).settled("v2", &format!("{w}@2"), "");
    let _second = Reporter::start(server.grpc, behind.proxies("p q", "v2", "v1"));
    let status = cluster.await_verdict("widget/w", "2 Propagating: 0/2");
    cluster.run("wait widget/w --threshold 0.5 --timeout 0s").fails(4, "0/2");
    assert_eq!(status, json!({"conditions": [condition(&status["conditions"], "Reconciled")]}));
}
