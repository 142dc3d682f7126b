//! Destinations, subsets, delegates, shared hosts and shadowed rules.

use serde_json::{Value as Json, json};

use crate::analysis::{NOTHING, annotated, assert_says, faults, manifest, route, service};

const NO_HOST: [&str; 1] = ["IST0101 spec.http[0].route[0].destination.host"];
const NO_SUBSET: [&str; 1] = ["IST0101 spec.http[0].route[0].destination.subset"];

/// Unlike a bare `route`, it has a host, and so is not a delegate.
fn hosted(destination: Json) -> Json {
    let mut web = route("web", destination);
    web["spec"]["hosts"] = json!(["web.test"]);
    web
}

fn to(host: &str) -> Json {
    hosted(json!({"host": host}))
}

fn routes(place: &str, spec: Json) -> Json {
    manifest("VirtualService", place, spec)
}

#[test]
fn a_short_name_means_a_service_in_the_routes_own_namespace() {
    let services = [service("cart", &[80]), service("bank/pay", &[80])];
    assert_eq!(faults(&to("cart"), &services), NOTHING);
    assert_eq!(faults(&to("pay.bank.svc.cluster.local"), &services), NOTHING);
    assert_eq!(faults(&to("pay"), &services), NO_HOST);
    assert_says(&to("pay.bank"), &services, r#"write "pay.bank.svc.cluster.local""#);
}

#[test]
fn a_service_must_be_exported_to_where_the_route_applies() {
    let pay = |exports| [annotated(service("bank/pay", &[80]), "networking.istio.io/exportTo", exports)];
    let mut web = to("pay.bank.svc.cluster.local");
    assert_eq!(faults(&web, &pay("., shop")), NOTHING);
    assert_eq!(faults(&web, &pay("~")), NO_HOST);
    assert_says(&web, &pay("."), "Service bank/pay has the host");
    web["spec"]["exportTo"] = json!(["bank"]);
    assert_eq!(faults(&web, &pay(".")), NOTHING);
}

#[test]
fn a_wildcard_service_entry_is_a_destination_only_as_a_whole() {
    let entry = [manifest("ServiceEntry", "bank/apis", json!({"hosts": ["*.api.test"]}))];
    assert_eq!(faults(&to("*.api.test"), &entry), NOTHING);
    assert_says(&to("maps.api.test"), &entry, r#"one cluster for all of "*.api.test""#);
}

#[test]
fn a_destination_needs_the_port_that_is_named_or_else_the_one_that_was_called() {
    let cart = [service("cart", &[8080, 9090])];
    let on = |port: u32| hosted(json!({"host": "cart", "port": {"number": port}}));
    assert_eq!(faults(&on(9090), &cart), NOTHING);
    assert_eq!(faults(&on(81), &cart), ["IST0101 spec.http[0].route[0].destination.port"]);
    assert_eq!(faults(&to("cart"), &cart), ["IST0112 spec.http[0].route[0].destination"]);
    assert_says(
        &to("cart"),
        &cart,
        "port 80 keeps that port, which \"cart\" lacks; set port.number to one of 8080, 9090",
    );
    assert_eq!(faults(&to("cart"), &[service("cart", &[80, 9090])]), NOTHING);
}

#[test]
fn mirrors_and_tls_and_tcp_routes_are_checked_too() {
    let targets = json!([{"destination": {"host": "gone"}}]);
    let http = json!([{"mirror": {"host": "gone"}, "mirrors": targets}]);
    let web = routes("web", json!({"http": http, "tls": [{"route": targets}], "tcp": [{"route": targets}]}));
    let paths = [
        "http[0].mirrors[0].destination",
        "http[0].mirror",
        "tls[0].route[0].destination",
        "tcp[0].route[0].destination",
    ];
    assert_eq!(faults(&web, &[]), paths.map(|path| format!("IST0101 spec.{path}.host")));
}

#[test]
fn a_subset_needs_a_visible_destination_rule_for_its_host() {
    let web = hosted(json!({"host": "cart", "subset": "blue"}));
    let with = |place, host: &str, subset: &str, exports: &str| {
        let spec = json!({"host": host, "subsets": [{"name": subset}], "exportTo": [exports]});
        [service("cart", &[80]), manifest("DestinationRule", place, spec)]
    };
    assert_eq!(faults(&web, &with("cart", "cart", "blue", ".")), NOTHING);
    assert_eq!(faults(&web, &with("mesh-root/all", "*.shop.svc.cluster.local", "blue", "*")), NOTHING);
    assert_eq!(faults(&web, &with("bank/cart", "cart", "blue", "*")), NO_SUBSET);
    assert_says(&web, &with("bank/cart", "cart.shop.svc.cluster.local", "blue", "."), "bank/cart does, but");
    assert_says(&web, &with("cart", "cart", "green", "*"), r#"use one of "green""#);
}

#[test]
fn a_gateways_routes_may_use_a_rule_that_is_private_to_the_root_namespace() {
    let spec =
        json!({"host": "cart.shop.svc.cluster.local", "subsets": [{"name": "blue"}], "exportTo": ["."]});
    let others = [
        service("cart", &[80]),
        manifest("DestinationRule", "mesh-root/cart", spec),
        manifest("Gateway", "edge", json!({"servers": [{"hosts": ["*"]}]})),
    ];
    let mut web = hosted(json!({"host": "cart", "subset": "blue"}));
    assert_eq!(faults(&web, &others), NO_SUBSET);
    web["spec"]["gateways"] = json!(["edge"]);
    assert_eq!(faults(&web, &others), NOTHING);
}

#[test]
fn a_delegate_must_exist_have_no_hosts_and_be_visible() {
    let root = routes("root", json!({"http": [{"delegate": {"name": "pay", "namespace": "bank"}}]}));
    assert_eq!(faults(&root, &[routes("bank/pay", json!({}))]), NOTHING);
    assert_eq!(faults(&root, &[routes("pay", json!({}))]), ["IST0101 spec.http[0].delegate"]);
    assert_says(&root, &[routes("bank/pay", json!({"hosts": ["pay"]}))], "has hosts");
    assert_says(&root, &[routes("bank/pay", json!({"exportTo": ["."]}))], "not exported");
}

#[test]
fn two_routes_for_sidecars_conflict_where_both_are_visible() {
    let claim =
        |place, host: &str, exports: &str| routes(place, json!({"hosts": [host], "exportTo": [exports]}));
    let conflict = |ours: Json, theirs: Json| {
        let found = faults(&ours, std::slice::from_ref(&theirs));
        assert_eq!(faults(&theirs, &[ours]), found);
        found == ["IST0109 spec.hosts[0]"]
    };
    assert!(conflict(claim("a", "cart", "*"), claim("bank/b", "cart.shop.svc.cluster.local", "*")));
    assert!(conflict(claim("a", "x.test", "."), claim("bank/b", "x.test", "shop")));
    assert!(!conflict(claim("a", "a.x.test", "."), claim("bank/b", "*.test", "*")));
    assert!(!conflict(claim("a", "a.x.test", "*"), claim("bank/b", "*.test", "*")));
    assert!(!conflict(claim("a", "x.test", "."), claim("bank/b", "x.test", ".")));
    assert!(!conflict(claim("a", "cart", "*"), claim("bank/b", "cart", "*")));
}

#[test]
fn a_route_for_gateways_alone_conflicts_with_none() {
    let at_edge = routes("edge", json!({"hosts": ["x.test"], "gateways": ["edge"]}));
    assert_eq!(faults(&routes("web", json!({"hosts": ["x.test"]})), &[at_edge]), NOTHING);
}

#[test]
fn rules_after_one_with_no_match_are_unreachable() {
    let web = routes("web", json!({"tcp": [{"match": [{"port": 1}]}, {}, {"match": [{"port": 2}]}]}));
    assert_eq!(faults(&web, &[]), ["IST0130 spec.tcp[2]"]);
}

#[test]
fn a_repeated_match_is_idle_whatever_its_name_and_so_is_a_rule_that_has_no_other() {
    let on = |name: &str, path: &str| json!({"name": name, "uri": {"exact": path}});
    let rules = json!([{"match": [on("a", "/a")]}, {"match": [on("b", "/a"), on("c", "/c")]}, {"match": [on("d", "/c")]}]);
    assert_eq!(
        faults(&routes("web", json!({"http": rules})), &[]),
        ["IST0130 spec.http[2]", "IST0131 spec.http[1].match[0]", "IST0131 spec.http[2].match[0]"]
    );
}

#[test]
fn a_prefix_hides_a_later_longer_one_with_the_same_conditions() {
    let on = |prefix: &str, team: &str| json!({"match": [{"uri": {"prefix": prefix}, "headers": {"team": {"exact": team}}}]});
    let hidden = |rules: [Json; 2]| faults(&routes("web", json!({"http": rules})), &[]);
    assert_eq!(hidden([on("/a", "x"), on("/a/b", "x")]), ["IST0131 spec.http[1].match[0]"]);
    assert_eq!(hidden([on("/a/b", "x"), on("/a", "x")]), NOTHING);
    assert_eq!(hidden([on("/a", "x"), on("/a/b", "y")]), NOTHING);
}
