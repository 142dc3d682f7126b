//! Hosts, subsets and TLS settings of `DestinationRules`.

use serde_json::{Value as Json, json};

use crate::analysis::{NOTHING, faults, labelled, manifest, pod, service};

const EMPTY: [&str; 1] = ["IST0173 spec.subsets[0]"];

fn rule(host: &str, labels: &Json) -> Json {
    manifest(
        "DestinationRule",
        "rule",
        json!({"host": host, "subsets": [{"name": "some", "labels": labels}]}),
    )
}

#[test]
fn an_unknown_host_is_reported_in_place_of_its_subsets() {
    assert_eq!(faults(&rule("cart", &json!({"track": "blue"})), &[]), ["IST0174 spec.host"]);
}

#[test]
fn a_subset_needs_one_pod_with_all_its_labels() {
    let others = [
        service("cart", &[80]),
        pod("a", json!({"track": "blue", "tier": "1"})),
        pod("b", json!({"tier": "2"})),
    ];
    assert_eq!(faults(&rule("cart", &json!({"track": "blue"})), &others), NOTHING);
    assert_eq!(faults(&rule("cart", &json!({"track": "blue", "tier": "2"})), &others), EMPTY);
}

#[test]
fn a_service_entrys_endpoints_and_the_workload_entries_that_it_selects_fill_a_subset() {
    let blue = rule("db.test", &json!({"track": "blue"}));
    let inline = manifest(
        "ServiceEntry",
        "db",
        json!({"hosts": ["db.test"], "endpoints": [{"labels": {"track": "blue"}}]}),
    );
    assert_eq!(faults(&blue, &[inline]), NOTHING);
    let with_machine = |app: &str| {
        [
            manifest(
                "ServiceEntry",
                "db",
                json!({"hosts": ["db.test"], "workloadSelector": {"labels": {"app": "db"}}}),
            ),
            manifest("WorkloadEntry", "vm", json!({"labels": {"app": app, "track": "blue"}})),
        ]
    };
    assert_eq!(faults(&blue, &with_machine("db")), NOTHING);
    assert_eq!(faults(&blue, &with_machine("cache")), EMPTY);
}

#[test]
fn a_zone_is_taken_on_trust_unless_nodes_are_known() {
    let zone = |name: &str| json!({"topology.kubernetes.io/zone": name});
    let mut others = vec![service("cart", &[80]), pod("a", json!({}))];
    assert_eq!(faults(&rule("cart", &zone("north")), &others), NOTHING);
    assert_eq!(faults(&rule("cart", &zone("")), &others), EMPTY);
    others.push(labelled("Node", "n", zone("south")));
    assert_eq!(faults(&rule("cart", &zone("south")), &others), NOTHING);
    assert_eq!(faults(&rule("cart", &zone("north")), &others), EMPTY);
}

#[test]
fn originating_tls_needs_a_ca_file_or_a_secret_that_sidecars_will_read() {
    let with = |tls: Json, selector: Json| {
        let policy = json!({"tls": tls, "portLevelSettings": [{"tls": tls}]});
        let spec = json!({"host": "cart", "trafficPolicy": policy, "workloadSelector": selector});
        faults(&manifest("DestinationRule", "rule", spec), &[service("cart", &[80])])
    };
    let both = ["IST0128 spec.trafficPolicy.tls", "IST0129 spec.trafficPolicy.portLevelSettings[0].tls"];
    let secret = json!({"mode": "MUTUAL", "credentialName": "keys"});
    assert_eq!(with(json!({"mode": "SIMPLE"}), Json::Null), both);
    assert_eq!(with(secret.clone(), Json::Null), both);
    assert_eq!(with(secret, json!({"matchLabels": {"app": "web"}})), NOTHING);
    assert_eq!(with(json!({"mode": "SIMPLE", "caCertificates": "/ca.pem"}), Json::Null), NOTHING);
    assert_eq!(with(json!({"mode": "ISTIO_MUTUAL"}), Json::Null), NOTHING);
}
