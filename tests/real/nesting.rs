//! Objects that are nested more deeply than `serde_json` reads.

use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    envoy::Envoy,
    support::{
        config::{cluster, object, with},
        gate::{answer, ask},
        process::run,
        until,
    },
};

/// The manifest as text, with 300 levels in place of the text `DEEP`.
pub(crate) fn deepened(manifest: &Value) -> String {
    manifest.to_string().replace(r#""DEEP""#, &format!("{}1{}", r#"{"a":["#.repeat(150), "]}".repeat(150)))
}

fn deep_config(name: &str) -> String {
    deepened(&object(
        name,
        &[with(cluster(name, 1), "metadata", json!({"filter_metadata": {"deep": "DEEP"}}))],
    ))
}

#[test]
#[ignore = "needs kube-apiserver and Envoy: run tests/real.sh"]
fn a_deep_xdsconfig_is_invalid_and_holds_up_nothing_else() {
    let kube = Cluster::start();
    kube.apply(deep_config("listed"));
    kube.apply(object("sound", &[cluster("sound", 1)]));
    kube.apply(object("watched", &[cluster("watched", 1)]));
    let server = kube.serve("");
    let envoy = Envoy::start(&server, "web", "");
    kube.run("wait xdsconfig/watched").ok();
    kube.apply(deep_config("watched"));
    kube.apply(object("sound", &[cluster("sound", 2)]));

    for name in ["listed", "watched"] {
        kube.run(&format!("wait xdsconfig/{name}")).fails(3, "TooDeep");
        let (code, view) = answer(ask(server.http, &format!("{name}?timeout=1m")));
        assert!(code != 200 && view.to_string().contains("TooDeep"), "{code} {view}");
    }
    assert_eq!(answer(ask(server.http, "sound?timeout=1m")).0, 200);
    kube.await_verdict("xdsconfig/sound", "2 UpToDate: 1/1");
    assert!(envoy.has_cluster("watched") && !envoy.has_cluster("listed"));
    assert_eq!(kube.run("status xdsconfigs").ok().matches("Invalid").count(), 2);
    run(&mut kube.rollcall("admin", "check --cluster -"), &object("new", &[cluster("new", 1)]).to_string())
        .ok();

    kube.apply(object("listed", &[cluster("listed", 1)]));
    kube.await_verdict("xdsconfig/listed", "2 UpToDate: 1/1");
}

#[test]
#[ignore = "needs kube-apiserver: run tests/real.sh"]
fn a_tracked_kind_loads_though_a_spec_and_a_status_are_deep() {
    let kube = Cluster::start_bare();
    kube.allow_tracking(&["widgets"]);
    kube.install_kind("Widget", "Namespaced");
    let widget = |name: &str, spec: &str| json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}, "spec": {"shape": spec}});
    kube.put(&widget("sound", "flat"));
    kube.apply(deepened(&widget("deep", "DEEP")));
    let status = deepened(&json!({"status": {"detail": "DEEP"}}));
    kube.try_kubectl("patch widget/deep --subresource=status --type=merge --patch-file=/dev/stdin", &status)
        .ok();

    let server = kube.serve("--track widgets.example.com");
    assert!(server.ask("status").ok().contains("widget/deep"));
    // Nothing reports on them, so neither may be True.
    let conditions = || {
        kube.kubectl(
            "get widgets -o jsonpath={.items[*].status.conditions[?(@.type==\"Reconciled\")].status}",
        )
    };
    let written = until("both statuses", conditions, |written| written.split_whitespace().count() == 2);
    assert!(!written.contains("True"), "{written}");
    assert!(kube.run("status widgets").ok().contains("widget/deep"));
    assert_eq!(kube.kubectl("get widget/deep -o jsonpath={.status.detail}").matches('[').count(), 150);
}
