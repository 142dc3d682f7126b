//! `endpointsFrom` and `secretsFrom`.

use serde_json::{Value, json};

use crate::{
    check::command::run,
    support::{
        config::{endpoints, with},
        pki::Ca,
        referents::{edge, excerpt, secret, service, tls_secret},
    },
};

/// Each as its code and its message.
fn findings(documents: &[Value]) -> Vec<String> {
    let files = documents.iter().map(Value::to_string).collect::<Vec<_>>().join("\n---\n");
    run(&["-"], &files).unwrap().entries.iter().map(|it| format!("{} {}", it.code, it.message)).collect()
}

#[test]
fn a_mistyped_entry_is_an_error_at_its_field() {
    let entry = |port: Value| json!([{"clusterName": "checkout", "service": "checkout", "port": port}]);
    for port in [json!("http"), json!(80), json!("80"), Value::Null] {
        assert_eq!(findings(&[with(edge("a", "b"), "spec.endpointsFrom", entry(port))]), [""; 0]);
    }
    let twice = json!([{"name": "edge-cert", "secret": "a"}, {"name": "edge-cert", "secret": "b"}]);
    for (field, value, finding) in [
        ("endpointsFrom", entry(json!(70_000)), "InvalidValue spec.endpointsFrom[0].port"),
        ("endpointsFrom", entry(json!("HTTP")), "InvalidValue spec.endpointsFrom[0].port"),
        ("endpointsFrom", entry(json!(80))[0].clone(), "InvalidValue spec.endpointsFrom: expected a list"),
        (
            "endpointsFrom",
            json!([{"clusterName": "c", "service": "shop/a"}]),
            "InvalidValue spec.endpointsFrom[0].service",
        ),
        (
            "endpointsFrom",
            json!([{"clusterName": "c", "service": "a", "namespace": "b"}]),
            "UnknownField spec.endpointsFrom[0].namespace",
        ),
        ("endpointsFrom", json!(vec![json!({}); 5001]), "TooLarge spec.endpointsFrom"),
        ("resources", json!([endpoints("checkout", 80)]), "DuplicateName spec.endpointsFrom[0]"),
        ("secretsFrom", json!([{"name": "*", "secret": "a"}]), "InvalidValue spec.secretsFrom[0].name"),
        ("secretsFrom", json!(["edge-tls"]), "InvalidValue spec.secretsFrom[0]: expected a mapping"),
        ("secretsFrom", twice, "DuplicateName spec.secretsFrom[1]"),
        ("secretsFrom", Value::Null, "MissingReference spec.resources[0]"),
    ] {
        let found = findings(&[with(edge("a", "b"), &format!("spec.{field}"), value)]);
        assert!(found.len() == 1 && found[0].starts_with(finding), "{finding}: {found:?}");
    }
}

#[test]
fn services_and_secrets_among_the_files_are_judged_and_no_key_is_quoted() {
    let (pair, other) = (Ca::generate().server(), Ca::generate().server());
    let (edge, good) = (edge("checkout", "tls"), tls_secret("tls", &pair));
    assert_eq!(findings(&[edge.clone(), service("checkout"), good.clone()]), [""; 0]);
    for (document, finding) in [
        (
            with(service("checkout"), "spec.ports", json!([{"port": 80}])),
            "UnusableService spec.endpointsFrom[0]: Service default/checkout has no port",
        ),
        (
            with(good.clone(), "metadata.labels", Value::Null),
            "UnusableSecret spec.secretsFrom[0]: Secret default/tls lacks the label",
        ),
        (
            with(good.clone(), "data", json!({"tls.key": pair.key})),
            "UnusableSecret spec.secretsFrom[0]: Secret default/tls cannot be read",
        ),
        (
            secret("tls", &json!({"tls.crt": other.cert, "tls.key": pair.key})),
            "UnusableSecret spec.secretsFrom[0]: Secret default/tls has a tls.key",
        ),
    ] {
        let found = findings(&[edge.clone(), document]);
        assert!(
            found.len() == 1 && found[0].starts_with(finding) && !found[0].contains(excerpt(&pair.key)),
            "{found:?}"
        );
    }
    let root = findings(&[with(edge, "metadata.namespace", "rollcall-system")]);
    assert!(root.len() == 1 && root[0].starts_with("RootSecret spec.secretsFrom[0]"), "{root:?}");
}
