//! What a proxyless gRPC client reads of a resource.

use rollcall::model::resource::{Resource, ResourceType, grpc};
use serde_json::{Value as Json, json};

use crate::check::{MANAGER, compile, listener, valid, with};

fn api_listener(name: &str, routes: Json) -> Json {
    let manager = with(json!({"@type": MANAGER, "stat_prefix": "s"}), routes);
    listener(json!({"name": name, "api_listener": {"api_listener": manager}}))
}

fn rds(name: &str) -> Json {
    json!({"rds": {"route_config_name": name, "config_source": {"ads": {}}}})
}

fn table(hosts: &Json) -> Resource {
    valid(&json!({"@type": ResourceType::Routes.url(), "name": "r", "virtual_hosts": hosts}))
}

/// A virtual host whose cluster is named after its domain.
fn host(domain: &str) -> Json {
    json!({"name": domain, "domains": [domain], "routes": [{"match": {"prefix": "/"}, "route": {"cluster": domain}}]})
}

fn asked(referrer: &Resource, listeners: &[Resource]) -> String {
    let keys = referrer.references.iter().filter(|key| grpc::asks_for(referrer, key, listeners));
    keys.map(|key| &*key.name).collect::<Vec<_>>().join(" ")
}

fn client(name: &str) -> Resource {
    valid(&api_listener(name, rds("r")))
}

#[test]
fn a_client_asks_for_the_clusters_of_the_virtual_host_that_best_matches_its_listener() {
    let hosts = json!(["*", "shop.*", "shop.eu.*", "*.eu", "*.shop.eu", "shop.eu"].map(host));
    for (name, expected) in [
        ("shop.eu", "shop.eu"),
        ("Shop.EU", "shop.eu"),
        ("a.shop.eu", "*.shop.eu"),
        ("shop.a.eu", "*.eu"),
        ("shop.eu.west", "shop.eu.*"),
        ("shop.us", "shop.*"),
        ("shop.", "*"),
        (".eu", "*"),
        ("é", "*"),
    ] {
        assert_eq!(asked(&table(&hosts), &[client(name)]), expected, "{name}");
        let inline = valid(&api_listener(name, json!({"route_config": {"virtual_hosts": hosts}})));
        assert_eq!(asked(&inline, &[]), expected, "{name}");
    }
    assert_eq!(asked(&table(&hosts), &[client("shop.us"), client("bank")]), "* shop.*");
}

#[test]
fn a_client_may_ask_for_any_virtual_host_if_its_own_cannot_be_told() {
    let table = table(&json!(["a", "*b"].map(host)));
    for listeners in
        [vec![], vec![client("c")], vec![client("xdstp://x/b")], vec![valid(&listener(json!({"name": "a"})))]]
    {
        assert_eq!(asked(&table, &listeners), "*b a");
    }
}

#[test]
fn a_client_asks_for_no_mirror_no_weight_of_zero_and_no_route_by_query() {
    let clusters =
        json!([{"name": "full", "weight": 1}, {"name": "zero", "weight": 0}, {"name": "used", "weight": 0}]);
    let routes = json!([
        {"match": {"prefix": "/a"}, "route": {"weighted_clusters": {"clusters": clusters}}},
        {"match": {"prefix": "/b", "query_parameters": [{"name": "q"}]}, "route": {"cluster": "query"}},
        {"match": {"prefix": "/"}, "route": {"cluster": "used", "request_mirror_policies": [{"cluster": "mirror"}]}},
    ]);
    let table = table(&json!([with(host("*"), json!({"routes": routes}))]));
    assert_eq!((table.references.len(), &*asked(&table, &[client("shop")])), (5, "full used"));
}

#[test]
fn what_stands_beside_an_api_listener_is_not_fetched_and_its_broken_rules_are_warnings() {
    let manager = with(json!({"@type": MANAGER}), rds("other"));
    let beside = json!({"filter_chains": [{"filters": [{"name": "", "typed_config": manager}]}]});
    let levels = |resource: &Json| -> Vec<_> {
        compile(resource).findings.iter().map(|finding| format!("{:?}", finding.level)).collect()
    };
    let for_grpc = with(api_listener("shop", rds("r")), beside.clone());
    assert_eq!(levels(&for_grpc), ["Warning"; 2]);
    assert_eq!(levels(&listener(beside)), ["Error"; 2]);
    assert_eq!(asked(&valid(&for_grpc), &[]), "r");
}
