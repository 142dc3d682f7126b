//! Analysis of Istio objects against what a real API server holds.

use std::{sync::mpsc::sync_channel, time::Duration};

use rollcall::{
    kubernetes::Access,
    server::istio::{
        analysis,
        analysis::{Input, Settings},
    },
};
use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    support::{PATIENCE, process::run, until},
};

/// Any spec will do for it. The other Istio kinds stay uninstalled.
fn install_virtual_services(cluster: &Cluster) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    cluster.apply(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "virtualservices.networking.istio.io"},
        "spec": {
            "group": "networking.istio.io",
            "scope": "Namespaced",
            "names": {"kind": "VirtualService", "plural": "virtualservices"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    }));
    until("the CRD", || cluster.try_kubectl("get virtualservices", ""), |ran| ran.code == 0);
}

fn istio(kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "networking.istio.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn route_to_cart(name: &str) -> Value {
    let rule = json!({"route": [{"destination": {"host": "cart", "port": {"number": 80}}}]});
    istio("VirtualService", name, &json!({"hosts": [name], "http": [rule]}))
}

fn cart_service(port: u16) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "cart"}, "spec": {"ports": [{"port": port}]}})
}

fn cart_pod() -> Value {
    let metadata = json!({"name": "cart-1", "labels": {"app": "cart"}});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [{"name": "main", "image": "cart"}]}})
}

fn cart_sidecar() -> Value {
    istio("Sidecar", "cart", &json!({"workloadSelector": {"labels": {"app": "cart"}}}))
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn check_lays_files_over_the_cluster() {
    let cluster = Cluster::start_bare();
    install_virtual_services(&cluster);
    for manifest in [cart_service(80), cart_pod(), route_to_cart("live")] {
        cluster.apply(manifest);
    }
    let check = |role, input: String| run(&mut cluster.rollcall(role, "check --cluster -"), &input);

    let sound = check("admin", format!("{}\n{}", route_to_cart("new"), cart_sidecar()));
    assert_eq!(
        sound.ok(),
        "Checked 2 Istio objects in 1 file: 0 errors, 0 warnings. \
         Not checked: 1 object by dry run, since the cluster does not serve networking.istio.io/v1 Sidecar.\n"
    );
    assert_eq!(cluster.kubectl("get virtualservices -o name"), "virtualservice.networking.istio.io/live\n");

    let breaking = check("admin", cart_service(81).to_string());
    assert_eq!(breaking.code, 3);
    assert!(
        breaking.out.starts_with("<cluster>: error[IST0101]: VirtualService default/live"),
        "{breaking:?}"
    );

    let refused = check("reader", cart_sidecar().to_string());
    assert_eq!(refused.code, 1);
    assert!(
        refused.err.contains("cannot list namespaces") && refused.err.contains("forbidden"),
        "{refused:?}"
    );

    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}]);
    cluster.apply(json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "lister"}, "rules": rules}));
    cluster.kubectl("create clusterrolebinding lister --clusterrole lister --user reader");
    let mut elsewhere = route_to_cart("new");
    let listed = until("the right", || check("reader", elsewhere.to_string()), |ran| ran.code == 0).out;
    assert!(
        listed.ends_with("since it takes the right to create a VirtualService in default.\n"),
        "{listed}"
    );
    elsewhere["metadata"]["namespace"] = "later".into();
    let unplaced = check("admin", elsewhere.to_string()).out;
    assert!(unplaced.ends_with("since the cluster has no namespace later.\n"), "{unplaced}");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn findings_follow_services_and_pods_across_a_restart_of_the_api_server() {
    let mut cluster = Cluster::start_bare();
    cluster.apply(cart_service(80));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let access = Access { kubeconfig: Some(cluster.kubeconfig("admin")), context: None };
    let client = runtime.block_on(access.client()).unwrap();
    let ((inputs, received), (published, outcomes)) = (tokio::sync::mpsc::channel(8), sync_channel(8));
    let settings = Settings {
        istio_namespace: "istio-system".into(),
        cluster_domain: "cluster.local".into(),
        patience: Duration::ZERO,
    };
    runtime.spawn(analysis::run(client, settings, received, move |outcome| published.send(outcome).unwrap()));
    let next_count = || outcomes.recv_timeout(PATIENCE).unwrap().findings.len();

    for input in [Input::Apply(route_to_cart("web")), Input::Apply(cart_sidecar()), Input::Synced] {
        inputs.try_send(input).unwrap();
    }
    assert_eq!([next_count(), next_count()], [0, 1]);
    cluster.apply(cart_pod());
    assert_eq!(next_count(), 0);

    cluster.kill_apiserver();
    cluster.restart_apiserver();
    cluster.kubectl("delete service cart");
    assert_eq!(next_count(), 1);
}
