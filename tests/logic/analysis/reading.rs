//! Objects that are odd, malformed or annotated.

use serde_json::{Value as Json, json};

use crate::analysis::{NOTHING, annotated, faults, findings, manifest, route};

#[test]
fn the_suppress_annotation_drops_the_codes_that_it_lists() {
    let web = manifest("VirtualService", "web", json!({"hosts": ["x.test"], "gateways": ["gone"]}));
    let without = |codes| faults(&annotated(web.clone(), "galley.istio.io/analyze-suppress", codes), &[]);
    assert_eq!(without("IST0101"), ["IST0132 spec.gateways[0]"]);
    assert_eq!(without("IST0132, IST0101"), NOTHING);
    assert_eq!(without("*"), NOTHING);
}

#[test]
fn a_value_of_the_wrong_type_is_one_finding_at_its_field() {
    let said = |spec| {
        findings(&manifest("VirtualService", "web", spec), &[])
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        said(json!({"hosts": "cart"})),
        [r#"IST0106 at spec.hosts: must be a list, found string "cart""#]
    );
    assert_eq!(said(json!({"http": [7]})), ["IST0106 at spec.http[0]: must be a mapping, found integer `7`"]);
}

#[test]
fn a_malformed_gateway_does_not_spoil_the_routes_bound_to_it() {
    let web = manifest("VirtualService", "web", json!({"hosts": ["x.test"], "gateways": ["edge"]}));
    assert_eq!(faults(&web, &[manifest("Gateway", "edge", json!({"servers": 1}))]), NOTHING);
}

#[test]
fn null_stands_for_a_field_that_is_not_set() {
    for spec in [Json::Null, json!({"hosts": null, "http": [{"match": null, "route": null}]})] {
        assert_eq!(faults(&manifest("VirtualService", "web", spec), &[]), NOTHING);
    }
}

#[test]
fn a_users_text_is_escaped_and_cut_short() {
    let host = format!("\u{1b}[2J{}", "x".repeat(10_000));
    for subject in [route("web", json!({"host": host})), route("web", json!({"port": host}))] {
        let cause = &findings(&subject, &[])[0].cause;
        assert!(cause.len() < 400 && !cause.contains('\u{1b}'), "{cause}");
    }
}

#[test]
fn an_object_gets_fifty_findings_at_most_and_errors_come_first() {
    let gateways: Vec<_> = (0..60).map(|number| format!("gone-{number}")).collect();
    let found =
        findings(&manifest("VirtualService", "web", json!({"hosts": ["x.test"], "gateways": gateways})), &[]);
    assert_eq!(found.iter().map(|finding| finding.code).collect::<Vec<_>>(), ["IST0101"; 50]);
}
