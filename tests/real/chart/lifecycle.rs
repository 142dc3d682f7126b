//! Install, upgrade and uninstall.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{NAMESPACE, Release, checkout, items, pod::Pod, text};
use crate::{
    cluster::Cluster,
    support::{
        config::{self, refused_cluster},
        process::{Process, condition, run},
        until,
    },
};

/// A chart of one template.
fn chart(name: &str, template: &Value) -> TempDir {
    let directory = TempDir::new().unwrap();
    let about = json!({"apiVersion": "v2", "name": name, "version": "0.1.0"});
    fs::write(directory.path().join("Chart.yaml"), about.to_string()).unwrap();
    fs::create_dir(directory.path().join("templates")).unwrap();
    // As YAML, since JSON's closing braces would read as the end of an action.
    fs::write(directory.path().join("templates/only.yaml"), serde_saphyr::to_string(template).unwrap())
        .unwrap();
    directory
}

/// The status and the headers that a caller with no credentials gets.
fn knock(server: &Pod, port: &str, flags: &str, path: &str) -> String {
    let ran = run(&mut server.https(port, path, &format!("--include {flags}")), "");
    ran.out + &ran.err
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn with_no_values_two_guarded_replicas_write_status_outlive_an_upgrade_and_are_cleaned_up_after() {
    let cluster = Cluster::start_bare();
    let release = Release::install(&cluster, NAMESPACE, "");
    cluster.try_kubectl(&format!("run lax -n {NAMESPACE} --image=none"), "").fails(1, "violates PodSecurity");
    let mut servers = release.replicas();
    let mut proxies = release.proxies(&servers);
    cluster.apply(checkout(config::cluster("c", 1)));
    cluster.await_verdict("xds/checkout -n shop", "1 UpToDate: 2/2");
    cluster.apply(checkout(refused_cluster("c")));
    cluster.await_verdict("xds/checkout -n shop", "2 Rejected");
    until("an Event", || cluster.kubectl("get events -n shop"), |events| events.contains("Rejected"));

    let grpc = "--header content-type:application/grpc --request POST";
    for server in &servers {
        let said = knock(server, "http", "", "/api/v1/objects");
        assert!(said.starts_with("HTTP/1.1 401"), "{said}");
        let said = knock(server, "grpc", grpc, "/rollcall.v1alpha1.Reporting/Report");
        assert!(said.contains("grpc-status: 16"), "{said}");
        let ads = "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources";
        assert!(!knock(server, "xds", grpc, ads).contains("HTTP/"));
        server.process.await_log("peer sent no certificates");
        // What the notes promise of a port-forward.
        let objects = run(&mut server.forwarded("/api/v1/objects"), "").ok();
        assert!(objects.contains("Rejected"), "{objects}");
    }
    for words in [
        "list secrets",
        "get secrets",
        "list pods",
        "update xdsconfigs",
        "create serviceaccounts --subresource=token",
    ] {
        assert!(!release.may("rollcall-server", &format!("{words} -n {NAMESPACE}")), "{words}");
    }
    let member = release.get(&format!("lease/rollcall-member-{}", servers[0].name));
    let pod = release.get(&format!("pod/{}", servers[0].name));
    assert_eq!(member["metadata"]["ownerReferences"][0]["uid"], pod["metadata"]["uid"]);
    for (what, selector) in [
        ("service/rollcall", "/spec/selector"),
        ("service/rollcall-metrics", "/spec/selector"),
        ("pdb/rollcall", "/spec/selector/matchLabels"),
        ("networkpolicy/rollcall", "/spec/podSelector/matchLabels"),
    ] {
        let selects = release.get(what).pointer(selector).unwrap().as_object().unwrap().clone();
        assert!(selects.iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value), "{what}");
    }

    // An upgrade keeps the keys, but for a serving certificate that needs another name.
    let keys = || ["ca", "tls"].map(|name| release.get(&format!("secret/rollcall-{name}"))["data"].take());
    let first = keys();
    release.upgrade("--set drainSeconds=1");
    assert_eq!(keys(), first);
    release.upgrade("--set drainSeconds=1,tls.extraDnsNames={xds.example.com}");
    assert!(keys()[0] == first[0] && keys()[1]["tls.crt"] != first[1]["tls.crt"]);
    servers.push(release.replica(&super::pod::address()));
    proxies.push(release.proxy(&servers[2]));
    until(
        "a third proxy",
        || servers[2].metrics(),
        |all| all.contains("rollcall_proxies{source=\"ads\"} 1\n"),
    );
    cluster.apply(checkout(config::cluster("c", 3)));
    cluster.await_verdict("xds/checkout -n shop", "3 UpToDate: 3/3");

    cluster.run("clean --wait-for-servers 20s").fails(1, &format!("rollcall-member-{}", servers[1].name));
    assert_eq!(release.uninstall(servers), "XdsConfig shop/checkout\nObjects cleaned: 1\n");
    assert_eq!(cluster.get("xds/checkout -n shop")["status"], json!({"observedGeneration": -1}));
    let kinds =
        "clusterroles,clusterrolebindings,roles,rolebindings,sa,deploy,jobs,svc,cm,secrets,pdb,netpol";
    let left = cluster.kubectl(&format!("get {kinds} -A -l app.kubernetes.io/instance=rollcall -o name"));
    assert_eq!(left, "secret/rollcall-ca\n");
    release.upgrade("--install");
    assert_eq!(keys()[0], first[0], "the proxies' certificates outlive the release");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_release_of_the_crd_alone_upgrades_beside_roles_that_were_made_by_hand() {
    let cluster = Cluster::start_bare();
    let release = Release::new(&cluster, NAMESPACE);
    let mut older = rollcall::validation::xdsconfig::crd::definition(true);
    older["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    older["spec"]["versions"][0]["additionalPrinterColumns"] = json!([]);
    run(release.helm("install rollcall --wait").arg(chart("rollcall", &older).path()), "").ok();
    cluster.apply(checkout(config::cluster("c", 1)));
    let deployments = || cluster.kubectl("get deployments -A -o name");

    assert!(release.upgrade("--reuse-values").contains("Only the XdsConfig CRD"));
    assert_eq!(deployments(), "");
    let crd = cluster.get("crd/xdsconfigs.rollcall.dev");
    assert!(
        items(&crd["spec"]["versions"][0]["additionalPrinterColumns"])
            .any(|column| column["name"] == "Proxies")
    );
    assert_eq!(cluster.get("xds/checkout -n shop")["status"], json!({"observedGeneration": -1}));

    assert!(release.upgrade("").contains("rollcall.rollcall-system.svc:18000"));
    assert_eq!(deployments(), "deployment.apps/rollcall\n");
    release.upgrade("--set server.enabled=false");
    assert_eq!(deployments(), "");
    run(&mut release.helm("uninstall rollcall"), "").ok();
    assert_eq!(cluster.get("xds/checkout -n shop")["metadata"]["generation"], 1);
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn helm_waits_for_an_xdsconfig_until_it_converges_and_fails_on_a_nack() {
    let cluster = Cluster::start_bare();
    let release = Release::install(&cluster, NAMESPACE, "");
    let servers = release.replicas();
    let proxies = release.proxies(&servers);
    let upgrade = |resource: Value| {
        let chart = chart("shop", &checkout(resource));
        let mut helm = release.helm("upgrade shop --install -n shop --wait --timeout 80s");
        (Process::spawn(helm.arg(chart.path())), chart)
    };
    let reconciled = || {
        let status = cluster.get("xds/checkout -n shop")["status"].take();
        let reason = text(&condition(&status["conditions"], "Reconciled")["reason"]).to_owned();
        (status["observedGeneration"].as_i64().unwrap(), reason)
    };

    let (mut helm, _chart) = upgrade(config::cluster("c", 1));
    assert!(helm.wait().success(), "{}", helm.log());
    assert_eq!(reconciled(), (1, "UpToDate".to_owned()));

    proxies[1].process.freeze();
    let (mut helm, _chart) = upgrade(config::cluster("c", 2));
    cluster.await_verdict("xds/checkout -n shop", "2 Propagating: 1/2");
    assert!(helm.is_running(), "{}", helm.log());
    proxies[1].process.thaw();
    assert!(helm.wait().success(), "{}", helm.log());
    assert_eq!(reconciled(), (2, "UpToDate".to_owned()));

    let (mut helm, _chart) = upgrade(refused_cluster("c"));
    assert!(!helm.wait().success(), "{}", helm.log());
    assert!(helm.log().contains("Rejected by shop/") && !helm.log().contains("deadline"), "{}", helm.log());
    assert_eq!(reconciled(), (3, "Rejected".to_owned()));
}
