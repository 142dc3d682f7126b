//! Sidecars, Telemetries and `AuthorizationPolicies`.

use serde_json::{Value as Json, json};

use crate::analysis::{NOTHING, annotated, assert_says, faults, labelled, manifest, pod};

fn selecting(kind: &str, place: &str, labels: &Json) -> Json {
    let spec = if kind == "Sidecar" {
        json!({"workloadSelector": {"labels": labels}})
    } else {
        json!({"selector": {"matchLabels": labels}})
    };
    manifest(kind, place, spec)
}

#[test]
fn a_selector_must_match_a_pod_in_its_own_namespace() {
    let web = json!({"app": "web"});
    for (kind, fault) in
        [("Sidecar", "IST0101 spec.workloadSelector"), ("Telemetry", "IST0101 spec.selector")]
    {
        assert_eq!(faults(&selecting(kind, "a", &web), &[pod("web", web.clone())]), NOTHING);
        assert_eq!(faults(&selecting(kind, "a", &web), &[pod("bank/web", web.clone())]), [fault]);
    }
}

#[test]
fn two_of_a_kind_overlap_only_if_one_pod_matches_both() {
    for (kind, fault) in
        [("Sidecar", "IST0110 spec.workloadSelector"), ("Telemetry", "IST0159 spec.selector")]
    {
        let (ours, theirs) =
            (selecting(kind, "a", &json!({"app": "web"})), selecting(kind, "b", &json!({"tier": "1"})));
        let with_tier =
            |tier: &str| faults(&ours, &[theirs.clone(), pod("web", json!({"app": "web", "tier": tier}))]);
        assert_eq!(with_tier("1"), [fault]);
        assert_eq!(with_tier("2"), NOTHING);
    }
}

#[test]
fn a_namespace_has_one_default_of_each_kind() {
    for (kind, fault) in [("Sidecar", "IST0111 spec"), ("Telemetry", "IST0160 spec")] {
        let default = |place| manifest(kind, place, json!({}));
        assert_eq!(faults(&default("a"), &[default("b")]), [fault]);
        assert_eq!(
            faults(&default("a"), &[default("mesh-root/b"), selecting(kind, "c", &json!({"app": "web"}))]),
            NOTHING
        );
    }
}

#[test]
fn a_policy_with_targets_is_no_default_and_needs_no_pod() {
    for kind in ["Telemetry", "AuthorizationPolicy"] {
        let attached = manifest(kind, "a", json!({"targetRefs": [{"kind": "Service", "name": "cart"}]}));
        assert_eq!(faults(&attached, &[manifest(kind, "b", json!({}))]), NOTHING);
    }
}

#[test]
fn sidecars_do_not_conflict_in_ambient_mode() {
    let web = json!({"app": "web"});
    let others = [
        labelled("Namespace", "shop", json!({"istio.io/dataplane-mode": "ambient"})),
        pod("web", web.clone()),
        selecting("Sidecar", "b", &web),
        manifest("Sidecar", "default", json!({})),
    ];
    assert_eq!(faults(&selecting("Sidecar", "a", &web), &others), NOTHING);
    assert_eq!(faults(&manifest("Sidecar", "a", json!({})), &others), NOTHING);
}

#[test]
fn an_authorization_policy_needs_a_pod_that_is_in_the_mesh() {
    let policy = manifest("AuthorizationPolicy", "deny", json!({}));
    let plain = pod("web", json!({}));
    let injecting = labelled("Namespace", "shop", json!({"istio-injection": "enabled"}));
    let in_the_mesh = [
        vec![plain.clone(), injecting.clone()],
        vec![plain.clone(), labelled("Namespace", "shop", json!({"istio.io/rev": "canary"}))],
        vec![annotated(plain.clone(), "ambient.istio.io/redirection", "enabled")],
        vec![manifest("Pod", "web", json!({"initContainers": [{"name": "istio-proxy"}]}))],
    ];
    for others in in_the_mesh {
        assert_eq!(faults(&policy, &others), NOTHING, "{others:?}");
    }
    assert_eq!(faults(&policy, &[]), ["IST0127 spec"]);
    assert_says(&policy, &[plain], "enable injection");
    assert_says(
        &policy,
        &[pod("web", json!({"sidecar.istio.io/inject": "false"})), injecting],
        "enable injection",
    );
}

#[test]
fn an_authorization_policy_in_the_root_namespace_selects_everywhere() {
    let pods = [pod("web", json!({"app": "web", "sidecar.istio.io/inject": "true"}))];
    let from = |place| faults(&selecting("AuthorizationPolicy", place, &json!({"app": "web"})), &pods);
    assert_eq!(from("mesh-root/deny"), NOTHING);
    assert_eq!(from("bank/deny"), ["IST0127 spec.selector"]);
    assert_eq!(faults(&manifest("AuthorizationPolicy", "mesh-root/deny", json!({})), &[]), NOTHING);
}

#[test]
fn each_source_namespace_or_pattern_must_match_a_namespace() {
    let source = json!({"namespaces": ["bank", "ba*", "*nk", "*", "bunk"], "notNamespaces": ["x-*"]});
    let policy = manifest(
        "AuthorizationPolicy",
        "mesh-root/allow",
        json!({"rules": [{"from": [{"source": source}]}]}),
    );
    assert_eq!(
        faults(&policy, &[labelled("Namespace", "bank", json!({}))]),
        ["namespaces[4]", "notNamespaces[0]"]
            .map(|field| format!("IST0101 spec.rules[0].from[0].source.{field}"))
    );
}
