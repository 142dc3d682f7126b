//! What a resource names, and what a listener binds.

use rollcall::{
    model::resource::{Resource, ResourceType},
    validation::xdsconfig,
};
use serde_json::{Value as Json, json};

use crate::check::{MANAGER, TYPED_STRUCT, cluster, filtered, fixture_resources, listener, valid, with};

const NOTHING: [&str; 0] = [];

fn named(resource: &Resource) -> Vec<String> {
    resource.references.iter().map(|key| format!("{:?} {}", key.ty, key.name)).collect()
}

fn rds(source: &Json) -> Json {
    json!({"stat_prefix": "s", "rds": {"route_config_name": "r", "config_source": source}})
}

#[test]
fn clusters_are_found_wherever_they_are_named() {
    let clusters = |resource: &Resource| named(resource).join(",").replace("Cluster ", "");
    assert_eq!(clusters(&fixture_resources("http.yaml")[0]), "auth,cart,cart-next,shadow,traces");
    let network: Vec<_> = fixture_resources("network.yaml").iter().map(clusters).collect();
    assert_eq!(
        network,
        ["either,policy,primary,standby", "primary,standby", "standby", "primary,standby", "", "", ""]
    );
}

#[test]
fn each_resource_of_a_chain_names_the_next() {
    let chain: Vec<_> =
        fixture_resources("discovery.yaml").iter().map(|link| named(link).join(",")).collect();
    assert_eq!(
        chain,
        ["Extension orders-buffer,Routes orders", "", "Cluster orders", "Endpoints orders-pods", "", ""]
    );
}

#[test]
fn endpoints_are_awaited_only_by_an_eds_cluster_that_asks_us() {
    let eds = |ty: &str, source: Json| {
        named(&valid(&cluster(json!({"type": ty, "eds_cluster_config": {"eds_config": source}}))))
    };
    assert_eq!(eds("EDS", json!({"ads": {}})), ["Endpoints c"]);
    assert_eq!(eds("EDS", json!({"self": {}})), ["Endpoints c"]);
    assert_eq!(eds("STATIC", json!({"ads": {}})), NOTHING);
    assert_eq!(eds("EDS", json!({"path_config_source": {"path": "/eds.yaml"}})), NOTHING);
    let elsewhere =
        json!({"api_config_source": {"grpc_services": [{"envoy_grpc": {"cluster_name": "other"}}]}});
    assert_eq!(eds("EDS", elsewhere), ["Cluster other"]);
}

#[test]
fn routes_are_found_in_every_place_that_holds_a_connection_manager() {
    let fields = rds(&json!({"ads": {}}));
    let manager = with(json!({"@type": MANAGER}), fields.clone());
    for holder in [
        filtered(&manager),
        filtered(&json!({"@type": TYPED_STRUCT, "type_url": MANAGER, "value": fields})),
        listener(json!({"api_listener": {"api_listener": manager}})),
        listener(json!({"default_filter_chain": {"filters": [{"name": "f", "typed_config": manager}]}})),
        json!({"@type": ResourceType::Extension.url(), "name": "e", "typed_config": manager}),
    ] {
        assert_eq!(named(&valid(&holder)), ["Routes r"], "{holder}");
    }
}

#[test]
fn routes_that_the_proxy_will_not_ask_us_for_are_left_out() {
    let manager = |source| with(json!({"@type": MANAGER}), rds(&source));
    assert_eq!(named(&valid(&filtered(&manager(json!({"path": "/routes.yaml"}))))), NOTHING);
    let inert = json!({"metadata": {"typed_filter_metadata": {"note": manager(json!({"ads": {}}))}}});
    assert_eq!(named(&valid(&listener(inert))), NOTHING);
}

#[test]
fn a_scope_names_its_routes_unless_they_are_fetched_on_demand() {
    let scope = |name, on_demand| json!({"name": name, "route_configuration_name": name, "on_demand": on_demand, "key": {"fragments": {"string_key": name}}});
    let scoped = json!({
        "name": "scopes",
        "scope_key_builder": {"fragments": {"header_value_extractor": {"name": "x-tenant"}}},
        "rds_config_source": {"ads": {}},
        "scoped_route_configurations_list": {"scoped_route_configurations": [scope("eager", false), scope("lazy", true)]},
    });
    let resource = valid(&filtered(&json!({"@type": MANAGER, "stat_prefix": "s", "scoped_routes": scoped})));
    assert_eq!(named(&resource), ["Routes eager"]);
}

#[test]
fn every_kind_of_filter_can_await_an_extension() {
    let filter = |name, source: Json| json!({"name": name, "config_discovery": {"config_source": source, "type_urls": ["t"]}});
    let ours = |name| filter(name, json!({"ads": {}}));
    let downstream = listener(json!({
        "listener_filters": [ours("accept")],
        "filter_chains": [{"filters": [ours("network"), filter("file", json!({"path": "/f.yaml"}))]}],
    }));
    assert_eq!(named(&valid(&downstream)), ["Extension accept", "Extension network"]);

    let options = json!({
        "@type": "type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions",
        "auto_config": {},
        "http_filters": [ours("http")],
    });
    let upstream =
        cluster(json!({"filters": [ours("network")], "typed_extension_protocol_options": {"o": options}}));
    assert_eq!(named(&valid(&upstream)), ["Extension http", "Extension network"]);
}

#[test]
fn addresses_are_equal_however_they_are_spelt() {
    assert_eq!(fixture_resources("http.yaml")[0].addresses, ["tcp://127.0.0.1:8080", "tcp://[::1]:8080"]);
    let network: Vec<_> = fixture_resources("network.yaml").into_iter().flat_map(|r| r.addresses).collect();
    assert_eq!(network, ["tcp://127.0.0.1:8443", "unix://@shop-cache", "udp://127.0.0.1:8125"]);
    let any_port = listener(json!({"address": {"socket_address": {"address": "::", "port_value": 0}}}));
    assert_eq!(valid(&any_port).addresses, NOTHING);
}

#[test]
fn a_reference_is_missing_only_if_nobody_supplies_it() {
    let mut resources = fixture_resources("discovery.yaml");
    assert_eq!(xdsconfig::missing_references(&resources, |_| false), []);

    resources.retain(|resource| resource.key.ty != ResourceType::Cluster);
    assert_eq!(xdsconfig::missing_references(&resources, |key| key.ty == ResourceType::Cluster), []);
    let [warning] = &xdsconfig::missing_references(&resources, |_| false)[..] else {
        panic!("expected one warning")
    };
    assert_eq!(
        (warning.code, warning.is_error(), &*warning.path),
        ("MissingReference", false, "spec.resources[2]")
    );
    assert!(warning.cause.contains("Cluster \"orders\""), "{warning}");
}

#[test]
fn an_extension_config_is_optional_only_if_every_filter_applies_its_default_at_once() {
    const LUA: &str = "type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua";
    let filter = |has_default: bool, at_once: bool| {
        json!({"name": "hook", "config_discovery": {
            "config_source": {"ads": {}},
            "type_urls": [LUA],
            "default_config": has_default.then(|| json!({"@type": LUA})),
            "apply_default_config_without_warming": at_once,
        }})
    };
    for (filters, missing) in [
        (vec![filter(true, true)], 0),
        (vec![filter(true, false)], 1),
        (vec![filter(false, true)], 1),
        (vec![filter(false, false), filter(true, true)], 1),
    ] {
        let manager =
            json!({"@type": MANAGER, "stat_prefix": "s", "route_config": {}, "http_filters": filters});
        let resource = valid(&filtered(&manager));
        assert_eq!(named(&resource), ["Extension hook"]);
        assert_eq!(xdsconfig::missing_references([&resource], |_| false).len(), missing, "{manager}");
    }
}
