//! The main job under other values than the defaults. Istio's mode is with the other tests of Istio.

use futures::{StreamExt, stream};
use rollcall::{
    model::proto::report::reporting_client::ReportingClient,
    server::auth::{Guards, Settings},
};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::{
    NAMESPACE, Release, checkout,
    pod::{Pod, curl},
    text,
};
use crate::{
    cluster::Cluster,
    envoy::Envoy,
    support::{
        config::{self, with},
        pki::{Ca, Volume},
        process::run,
        report::hello,
        until,
    },
};

/// Reports through `server`, for as long as the runtime lasts, that one proxy holds the object.
fn report(runtime: &Runtime, server: &Pod, token: &str, object: &Value) -> Result<(), tonic::Status> {
    let held = format!("{}@1", text(&object["metadata"]["uid"]));
    let request = hello("plane", "plane").settled("1", &held, "shop/web").0;
    let file = |name: &str| Some(server.path(&format!("/etc/rollcall/tls/{name}")));
    let tls = Settings {
        tls_cert: file("tls.crt"),
        tls_key: file("tls.key"),
        tls_ca: file("ca.crt"),
        tls_server_name: Some("rollcall.rollcall-system.svc".try_into().unwrap()),
        ..Settings::default()
    };
    runtime.block_on(async {
        let dialer = Guards::new(tls, None, NAMESPACE, Vec::new()).unwrap().dialer;
        let mut call = tonic::Request::new(stream::iter([request]).chain(stream::pending()));
        call.metadata_mut().insert("authorization", format!("Bearer {}", token.trim()).parse().unwrap());
        let mut client = ReportingClient::new(dialer.channel(&server.authority("grpc")).unwrap());
        let mut replies = client.report(call).await?.into_inner();
        replies.message().await?;
        tokio::spawn(replies.count());
        Ok(())
    })
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_tracked_kind_gets_conditions_from_an_account_that_has_the_reporter_role() {
    let cluster = Cluster::start_bare();
    let release =
        Release::install(&cluster, NAMESPACE, "--set track={widgets.example.com},status.kstatus=true");
    let servers = release.replicas();
    cluster.install_kind("Widget", "Namespaced");
    cluster.apply(
        "{apiVersion: example.com/v1, kind: Widget, metadata: {name: a, namespace: shop}, spec: {size: 1}}",
    );
    let (runtime, widget) = (Runtime::new().unwrap(), cluster.get("widget/a -n shop"));
    let token = |role: &str| {
        cluster.kubectl(&format!("create serviceaccount {role} -n shop"));
        cluster.kubectl(&format!(
            "create clusterrolebinding {role} --clusterrole rollcall-{role} --serviceaccount shop:{role}"
        ));
        cluster.kubectl(&format!("create token {role} -n shop --audience rollcall"))
    };
    let (reader, reporter) = (token("reader"), token("reporter"));
    until("a leader", || servers.iter().any(Pod::leads), |leads| *leads);
    let follower = servers.iter().find(|server| !server.leads()).unwrap();
    until("a report that is taken", || report(&runtime, follower, &reporter, &widget).err(), Option::is_none);
    assert_eq!(cluster.await_verdict("widget/a -n shop", "1 UpToDate: 1/1")["observedGeneration"], 1);
    assert_eq!(
        report(&runtime, follower, &reader, &widget).unwrap_err().code(),
        tonic::Code::PermissionDenied
    );

    let listed =
        run(&mut follower.https("http", "/api/v1/objects", &format!("--fail --oauth2-bearer {reader}")), "");
    assert!(listed.ok().contains("Widget"));
    assert!(!release.may("rollcall-server", "update widgets -n shop"));

    cluster.install_kind("Gadget", "Namespaced");
    cluster.kubectl("create rolebinding ci -n shop --clusterrole rollcall-reader --user reader");
    let files = format!("{widget}\n---\n{{apiVersion: example.com/v1, kind: Gadget, metadata: {{name: b}}}}");
    let wait = || run(&mut cluster.rollcall("reader", "wait -f - -n shop"), &files);
    let ran = until("a wait that leaves the gadget out", wait, |ran| ran.code == 0);
    assert!(ran.out.contains("widget/a: 1/1") && ran.err.contains("Not waiting for Gadget b"), "{ran:?}");
    assert!(!release.may("anybody", "list leases -A"));
    assert_eq!(release.uninstall(servers), "Widget shop/a\nObjects cleaned: 1\n");
    assert_eq!(cluster.get("widget/a -n shop")["status"]["conditions"], Value::Null);
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn with_status_off_gates_still_answer_and_nothing_may_be_written() {
    let cluster = Cluster::start_bare();
    let release = Release::install(&cluster, NAMESPACE, "--set status.enabled=false");
    let servers = release.replicas();
    let _proxies = release.proxies(&servers);
    cluster.apply(checkout(config::cluster("c", 1)));
    let gate = || run(&mut servers[0].forwarded("/api/v1/gate/xdsconfigs/shop/checkout?timeout=30s"), "");
    assert!(until("an open gate", gate, |ran| ran.code == 0).out.contains("2/2 proxies up to date."));
    until("a stored generation", || cluster.revisions(), |stored| *stored == [1]);

    assert_eq!(cluster.get("xds/checkout -n shop")["status"], Value::Null, "Helm and Flux would wait");
    assert!(!release.may("rollcall-server", "patch xdsconfigs --subresource=status -n shop"));
    assert!(!release.may("rollcall-server", "create events -n shop"));
    assert_eq!(release.uninstall(servers), "Objects cleaned: 0\n");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_given_secret_serves_pods_on_ipv6_that_keep_their_state_in_another_namespace() {
    let cluster = Cluster::start_bare();
    let ca = Ca::generate();
    let files = Volume::new(&ca.issue(&["rollcall.rollcall-system.svc"]), &ca.pem());
    let sources =
        ["tls.crt", "tls.key", "ca.crt"].map(|name| format!("--from-file={}", files.path(name).display()));
    cluster.kubectl(&format!("create secret generic mine -n {NAMESPACE} {}", sources.join(" ")));
    cluster.kubectl("create namespace fleet");
    let release = Release::install(
        &cluster,
        NAMESPACE,
        "--set tls.existingSecret=mine,rootNamespace=fleet,ipFamily=IPv6",
    );
    assert_eq!(cluster.kubectl("get secrets -A -l app.kubernetes.io/name=rollcall -o name"), "");

    let servers = ["::1"; 2].map(|ip| release.replica(ip));
    let identity = Volume::new(&ca.proxy("shop"), &ca.pem());
    let flags = format!("-n shop {} --tls-server-name rollcall.rollcall-system.svc", identity.flags());
    let _envoys = servers
        .each_ref()
        .map(|server| Envoy::dial(&server.authority("xds"), &server.name, &flags, json!([])));
    cluster.apply(with(checkout(config::cluster("c", 1)), "metadata.namespace", "fleet"));
    cluster.await_verdict("xds/checkout -n fleet", "1 UpToDate: 2/2");

    let member = cluster.get(&format!("lease/rollcall-member-{} -n fleet", servers[0].name));
    assert_eq!(member["metadata"]["ownerReferences"], Value::Null, "it would be collected as an orphan");
    assert!(!release.may("rollcall-server", &format!("update leases -n {NAMESPACE}")));
    release.assert_never_forbidden("rollcall-server");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn the_other_values_reach_the_pod_and_the_beacons_rights_follow_them() {
    let cluster = Cluster::start_bare();
    cluster.kubectl("create namespace mesh");
    let values = super::project_file("tests/real/chart/values.yaml");
    let release = Release::install(&cluster, NAMESPACE, &format!("--values {}", values.display()));
    let given = super::documents(&std::fs::read_to_string(values).unwrap()).remove(0);
    let template = release.get("deployment/rollcall")["spec"]["template"].take();
    let (pod, container) = (&template["spec"], &template["spec"]["containers"][0]);
    for field in [
        "imagePullSecrets",
        "nodeSelector",
        "tolerations",
        "affinity",
        "priorityClassName",
        "topologySpreadConstraints",
    ] {
        assert_eq!(pod[field], given[field], "{field}");
    }
    assert_eq!(container["image"], format!("mine@{}", text(&given["image"]["digest"])));
    assert_eq!(pod["terminationGracePeriodSeconds"], 65);
    assert_eq!(template["metadata"]["labels"]["team"], "edge");
    // It gets as far as listening, so every flag is one that the server takes.
    let server = Pod::create(&cluster, NAMESPACE, &template, &super::pod::address()).start_rollcall();
    server.process.await_log("listening");

    let beacons = |namespace: &str| {
        ["telemetries.telemetry", "authorizationpolicies.security", "envoyfilters.networking"].map(|kind| {
            let (resource, group) = kind.split_once('.').unwrap();
            let asked = json!({"verb": "patch", "group": format!("{group}.istio.io"), "resource": resource, "name": "rollcall-beacon", "namespace": namespace});
            let spec = json!({"user": "system:serviceaccount:rollcall-system:rollcall-server", "resourceAttributes": asked});
            let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
            cluster.try_kubectl("create -f - -o jsonpath={.status.allowed}", &review.to_string()).ok() == "true"
        })
    };
    assert_eq!((beacons("mesh"), beacons(NAMESPACE)), ([true; 3], [true, false, true]));
    assert!(release.may("rollcall-server", &format!("get configmaps/mesh-roots -n {NAMESPACE}")));
    release.upgrade("--reuse-values --set istio.readOnly=true");
    until("no right to a beacon", || beacons("mesh"), |may| *may == [false; 3]);
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn doors_that_are_named_insecure_need_no_credentials_and_no_right_to_review_them() {
    let cluster = Cluster::start_bare();
    let release = Release::install(&cluster, NAMESPACE, "--set insecure={xds,grpc,http}");
    let servers = release.replicas();
    let _envoys: Vec<_> = servers
        .iter()
        .map(|server| Envoy::dial(&server.authority("xds"), &server.name, "-n shop", json!([])))
        .collect();
    cluster.apply(checkout(config::cluster("c", 1)));
    cluster.await_verdict("xds/checkout -n shop", "1 UpToDate: 2/2");
    for server in &servers {
        let url = format!("http://{}/api/v1/gate/xdsconfigs/shop/checkout", server.authority("http"));
        run(&mut curl(&format!("--fail-with-body --interface 127.0.0.9 --data {{}} {url}")), "").ok();
    }
    assert!(!release.may("rollcall-server", "create tokenreviews -A"));
    release.assert_never_forbidden("rollcall-server");
}
