//! What the chart makes of its values, with no cluster.

use serde_json::{Value, json};

use super::{CHART, documents, items, text};
use crate::{
    component,
    support::process::{Ran, run},
};

fn template(words: &str) -> Ran {
    let mut helm = component("HELM_BIN");
    run(helm.env("KUBECONFIG", "/nonexistent").arg("template").args(words.split_whitespace()).arg(CHART), "")
}

/// The objects of one kind that `helm template rollcall` prints with these values.
pub(super) fn rendered(kind: &str, values: &str) -> Vec<Value> {
    let all = documents(&template(&format!("rollcall -n rollcall-system --set {values}")).ok());
    all.into_iter().filter(|object| object["kind"] == kind).collect()
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn the_schema_refuses_bad_values_and_names_them() {
    for (values, named) in [
        ("replica=3", "replica"),
        ("replicas=-1", "replicas"),
        ("status.enabled=maybe", "enabled"),
        ("track={widgets}", "track"),
        ("track={*.example.com}", "track"),
        ("track={secrets.}", "track"),
        ("insecure={metrics}", "insecure"),
        ("drainSeconds=10s", "drainSeconds"),
        ("rootNamespace=Shop", "rootNamespace"),
        ("ipFamily=6", "ipFamily"),
        ("image.digest=latest", "digest"),
        ("networkPolicy.from.admin=[]", "admin"),
        ("istio.ignoreProxies={app!=web}", "ignoreProxies"),
        ("istio.service=other/istiod", "service"),
        ("tls.certManager.issuerRef.kind=Issuer", "name"),
        ("tls.existingSecret=mine,tls.certManager.issuerRef.name=theirs", "issuerRef"),
    ] {
        let ran = template(&format!("rollcall --set {values}"));
        assert!(ran.err.contains("schema"), "{values}: {ran:?}");
        ran.fails(1, named);
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn the_crd_has_its_status_defaults_only_with_status_on() {
    for is_on in [true, false] {
        let crd = rendered("CustomResourceDefinition", &format!("status.enabled={is_on}")).remove(0);
        let schema = |crd: &Value| crd["spec"]["versions"][0]["schema"].to_string().replace("0.0", "0");
        let expected: Value =
            serde_json::from_str(&schema(&rollcall::validation::xdsconfig::crd::definition(is_on))).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&schema(&crd)).unwrap(), expected);
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn secrets_may_be_read_only_in_the_namespaces_that_are_named() {
    let values = "secretNamespaces={shop,bank}";
    let readers = |kind| {
        let roles =
            rendered(kind, values).into_iter().filter(|role| role["rules"].to_string().contains("secrets"));
        // That is the role of the Job which makes the chart's own certificates.
        let roles = roles.filter(|role| role["metadata"]["name"] != "rollcall-certs");
        roles.map(|role| text(&role["metadata"]["namespace"]).to_owned()).collect::<Vec<_>>()
    };
    assert_eq!([readers("Role"), readers("ClusterRole")], [vec!["shop", "bank"], vec![]]);
    let arguments =
        rendered("Deployment", values)[0]["spec"]["template"]["spec"]["containers"][0]["args"].to_string();
    assert_eq!(arguments.matches("--secret-namespace=").count(), 2);
    template("rollcall -n shop --set secretNamespaces={shop}").fails(1, "root namespace");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn with_cert_manager_the_pods_mount_what_it_issues_and_the_chart_holds_no_key() {
    let values = "tls.certManager.issuerRef.name=proxies,tls.certManager.issuerRef.kind=ClusterIssuer";
    assert!(rendered("Secret", values).is_empty());
    let certificate = rendered("Certificate", values).remove(0)["spec"].take();
    let pod = rendered("Deployment", values).remove(0)["spec"]["template"]["spec"].take();
    assert_eq!(certificate["issuerRef"], json!({"kind": "ClusterIssuer", "name": "proxies"}));
    assert_eq!(pod["volumes"][0]["secret"]["secretName"], certificate["secretName"]);
    let dialled = format!("--tls-server-name={}", text(&certificate["dnsNames"][0]));
    assert!(items(&pod["containers"][0]["args"]).any(|argument| *argument == dialled));
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_port_with_no_peers_is_shut_to_all_but_the_replicas() {
    let all = documents(&template(r#"rollcall --set-json networkPolicy.from={"grpc":[],"http":[]}"#).ok());
    let policy = all.iter().find(|object| object["kind"] == "NetworkPolicy").unwrap();
    let rule = |rule: &Value| {
        (rule["ports"][0]["port"].as_u64().unwrap(), rule["from"][0].get("podSelector").is_some())
    };
    let rules: Vec<_> = items(&policy["spec"]["ingress"]).map(rule).collect();
    assert_eq!(rules, [(18001, true), (18003, false), (18000, false)]);
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn any_release_name_gives_names_that_a_service_and_a_job_can_have() {
    for release in ["1", "a.b", &"x".repeat(53)] {
        for object in documents(&template(&format!("{release} --set dashboard.enabled=true")).ok()) {
            let name = text(&object["metadata"]["name"]);
            let is_label = name.len() <= 63 && name.starts_with("rollcall") && !name.contains('.');
            assert!(is_label || object["kind"] == "CustomResourceDefinition", "{name}");
        }
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn the_right_to_resend_comes_only_with_the_admission_policy() {
    for (values, expected) in [
        ("istio.enabled=true --kube-version 1.30.0", (true, 1)),
        ("istio.enabled=true --kube-version 1.29.9", (false, 0)),
        ("istio.enabled=true,istio.resend=false", (false, 1)),
        ("istio.enabled=true,istio.readOnly=true", (false, 0)),
    ] {
        let roles = [rendered("Role", values), rendered("ClusterRole", values)].concat();
        let may_resend = (roles.iter().flat_map(|role| items(&role["rules"])))
            .any(|rule| rule["resources"][0] == "envoyfilters" && rule["verbs"][0] == "create");
        assert_eq!(
            (may_resend, rendered("ValidatingAdmissionPolicyBinding", values).len()),
            expected,
            "{values}"
        );
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn the_pods_stay_out_of_the_mesh_and_can_take_istiods_root_from_a_cluster_trust_bundle() {
    let values =
        "istio.enabled=true,istio.clusterTrustBundle=istio.io:istiod-ca:root-cert,istio.audience=mesh";
    for kind in ["Deployment", "Job"] {
        let labels = &rendered(kind, values)[0]["spec"]["template"]["metadata"]["labels"];
        assert_eq!(
            [&labels["sidecar.istio.io/inject"], &labels["istio.io/dataplane-mode"]],
            ["false", "none"]
        );
    }
    let pod = rendered("Deployment", values).remove(0)["spec"]["template"]["spec"].take();
    let (container, sources) = (&pod["containers"][0], &pod["volumes"][1]["projected"]["sources"]);
    assert_eq!(sources[1]["serviceAccountToken"]["audience"], "mesh");
    assert_eq!(sources[2]["clusterTrustBundle"]["name"], "istio.io:istiod-ca:root-cert");
    let (directory, file) =
        (&container["volumeMounts"][1]["mountPath"], &sources[2]["clusterTrustBundle"]["path"]);
    let flag = format!("--istiod-ca-file={}/{}", text(directory), text(file));
    assert!(items(&container["args"]).any(|argument| *argument == flag));
}
