//! `rollcall check --bootstrap`

use std::fs;

use rollcall::cli::check::Report;
use serde_json::{Value as Json, json};

use crate::check::{
    cluster,
    command::{codes, run},
    filtered, listener,
    sources::{served, through},
};

const YAML: &str = "
dynamic_resources:
  ads_config: {grpc_services: [{envoy_grpc: {cluster_name: plane}}]}
static_resources:
  clusters:
  - name: plane
  - name: api
    a_field_of_a_newer_envoy: true
  listeners:
  - name: health
    filter_chains: [{filters: [{typed_config: {'@type': type.googleapis.com/acme.Unknown}}]}]
";
const CAMEL_CASE: &str = r#"{
  "dynamicResources": {"adsConfig": {"grpcServices": {"envoyGrpc": {"clusterName": "plane"}}}},
  "staticResources": {"clusters": [{"name": "plane"}, {"name": "api"}], "listeners": {"name": "health"}}
}"#;

/// Checks a directory that holds the bootstrap and one object.
fn check(bootstrap: &str, resources: &[Json]) -> anyhow::Result<Report> {
    let directory = tempfile::tempdir()?;
    let object = json!({
        "apiVersion": "rollcall.dev/v1alpha1", "kind": "XdsConfig", "metadata": {"name": "web"},
        "spec": {"resources": resources},
    });
    let file = directory.path().join("envoy.yaml");
    fs::write(&file, bootstrap)?;
    fs::write(directory.path().join("web.json"), object.to_string())?;
    run(&["--bootstrap", file.to_str().unwrap(), directory.path().to_str().unwrap()], "")
}

#[test]
fn a_cluster_or_listener_with_the_name_of_a_static_one_is_an_error() {
    let (api, health) = (json!({"name": "api"}), json!({"name": "health"}));
    let resources = [cluster(api.clone()), listener(api), cluster(health.clone()), listener(health)];
    for bootstrap in [YAML, CAMEL_CASE] {
        let report = check(bootstrap, &resources).unwrap();
        assert_eq!((report.exit_status(), codes(&report)), (3, vec!["StaticName"; 2]));
        let starts = [
            "spec.resources[0].name: the bootstrap has a static Cluster named \"api\"",
            "spec.resources[3].name: the bootstrap has a static Listener named \"health\"",
        ];
        assert!(
            report.entries.iter().zip(starts).all(|(entry, start)| entry.message.starts_with(start)),
            "{report:?}"
        );
    }
}

#[test]
fn references_resolve_against_its_static_clusters() {
    let tcp = "type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy";
    let to = |name| [filtered(&json!({"@type": tcp, "stat_prefix": "s", "cluster": name}))];
    assert_eq!(check(YAML, &to("api")).unwrap().entries, []);
    let report = check(YAML, &to("health")).unwrap();
    assert_eq!((report.exit_status(), codes(&report)), (0, vec!["MissingReference"]));
    assert!(report.entries[0].message.ends_with("the bootstrap lacks it too"), "{report:?}");
}

#[test]
fn a_separate_stream_through_its_ads_cluster_is_an_error() {
    for bootstrap in [YAML, CAMEL_CASE] {
        let codes_through =
            |name| codes(&check(bootstrap, &[served(&through(name)).remove(0).0]).unwrap()).join(" ");
        assert_eq!([codes_through("plane"), codes_through("api")], ["SeparateStream", ""]);
    }
}

#[test]
fn a_file_that_is_no_bootstrap_or_may_hide_a_name_is_refused() {
    for (text, expected) in [
        ("# nothing", ":1: not an Envoy bootstrap: the file is empty"),
        ("- name: a", "expected a mapping, found a list"),
        ("{apiVersion: v1, kind: ConfigMap}", "it is a Kubernetes object"),
        ("clusters: []", "it has none of node, static_resources"),
        ("node: {}\n---\nnode: {}", ":3: not an Envoy bootstrap: a second document"),
        (
            "node: {}\nstatic_resource: {}",
            ":2: not an Envoy bootstrap: static_resource: Bootstrap has no field",
        ),
        (
            "static_resources:\n  clusters:\n  - plane",
            ":3: not an Envoy bootstrap: static_resources.clusters[0]",
        ),
        ("node: {", "envoy.yaml:"),
    ] {
        let error = check(text, &[]).unwrap_err().to_string();
        assert!(error.contains(expected), "{text:?} gave {error:?}");
    }
}
