//! Config that tells the proxy to fetch what rollcall would never send.

use rollcall::{
    model::resource::{Key, ResourceType},
    validation::xdsconfig,
};
use serde_json::{Value as Json, json};

use crate::check::{MANAGER, SCHEMA, TYPED_STRUCT, cluster, filtered, listener, valid, with};

const FILTER: &str = "[0].filter_chains[0].filters[0].typed_config";
const NOTHING: [&str; 0] = [];

/// Each as its code, and its path within the list.
fn findings(resources: &[Json]) -> Vec<String> {
    let compiled = xdsconfig::compile(&SCHEMA, &json!({"resources": resources}));
    assert_eq!(compiled.is_valid(), compiled.findings.is_empty(), "{:?}", compiled.findings);
    let short = |path: &str| path.trim_start_matches("spec.resources").to_owned();
    compiled.findings.iter().map(|finding| format!("{} {}", finding.code, short(&finding.path))).collect()
}

pub(crate) fn through(cluster: &str) -> Json {
    json!({"api_config_source": {"api_type": "GRPC", "grpc_services": [{"envoy_grpc": {"cluster_name": cluster}}]}})
}

fn url(extension: &str) -> String {
    format!("type.googleapis.com/envoy.extensions.{extension}")
}

fn manager(fields: Json) -> Json {
    filtered(&with(json!({"@type": MANAGER, "stat_prefix": "s"}), fields))
}

fn scoped(fields: Json) -> Json {
    let fragment = json!({"header_value_extractor": {"name": "x-tenant"}});
    let base = json!({"name": "s", "scope_key_builder": {"fragments": [fragment]}});
    manager(json!({"scoped_routes": with(base, fields)}))
}

fn tls(source: &Json) -> Json {
    json!({"common_tls_context": {"tls_certificate_sds_secret_configs": [{"name": "cert", "sds_config": source}]}})
}

/// Resources that fetch something unserved from `source`, each with the path of that.
fn unserved(source: &Json) -> Vec<(Json, String)> {
    let locality = json!({"leds_cluster_locality_config": {"leds_config": source}});
    let thrift = url("filters.network.thrift_proxy.v3.ThriftProxy");
    vec![
        (
            scoped(json!({"scopedRds": {"scopedRdsConfigSource": source}})),
            format!("{FILTER}.scoped_routes.scopedRds.scopedRdsConfigSource"),
        ),
        (
            json!({"@type": ResourceType::Routes.url(), "name": "r", "vhds": {"config_source": source}}),
            "[0].vhds.config_source".to_owned(),
        ),
        (
            json!({"@type": ResourceType::Endpoints.url(), "cluster_name": "c", "endpoints": [locality]}),
            "[0].endpoints[0].leds_cluster_locality_config.leds_config".to_owned(),
        ),
        (
            listener(json!({"fcds_config": {"config_source": source}})),
            "[0].fcds_config.config_source".to_owned(),
        ),
        (
            filtered(&json!({"@type": thrift, "stat_prefix": "s", "trds": {"config_source": source}})),
            format!("{FILTER}.trds.config_source"),
        ),
    ]
}

/// Resources that fetch one named "it" from `source`, each with that one and the path of the source.
pub(crate) fn served(source: &Json) -> Vec<(Json, Json, String)> {
    let table = json!({"@type": ResourceType::Routes.url(), "name": "it"});
    let endpoints = json!({"@type": ResourceType::Endpoints.url(), "cluster_name": "it"});
    let router = url("filters.http.router.v3.Router");
    let extension =
        json!({"@type": ResourceType::Extension.url(), "name": "it", "typed_config": {"@type": router}});
    let filter = json!({"name": "it", "config_discovery": {"config_source": source, "type_urls": [router]}});
    let scope =
        json!({"name": "a", "route_configuration_name": "it", "key": {"fragments": [{"string_key": "a"}]}});
    let scopes = json!({"scoped_route_configurations": [scope]});
    let eds = "[0].eds_cluster_config.eds_config";
    vec![
        (
            manager(json!({"rds": {"route_config_name": "it", "config_source": source}})),
            table.clone(),
            format!("{FILTER}.rds.config_source"),
        ),
        (
            scoped(json!({"rds_config_source": source, "scoped_route_configurations_list": scopes})),
            table,
            format!("{FILTER}.scoped_routes.rds_config_source"),
        ),
        (
            cluster(json!({"name": "it", "type": "EDS", "eds_cluster_config": {"eds_config": source}})),
            endpoints.clone(),
            eds.to_owned(),
        ),
        (
            cluster(
                json!({"type": "EDS", "eds_cluster_config": {"service_name": "it", "eds_config": source}}),
            ),
            endpoints,
            eds.to_owned(),
        ),
        (
            manager(json!({"route_config": {}, "http_filters": [filter]})),
            extension,
            format!("{FILTER}.http_filters[0].config_discovery.config_source"),
        ),
    ]
}

#[test]
fn asking_rollcall_for_a_type_that_it_does_not_serve_is_an_error() {
    for source in [json!({"ads": {}}), json!({"self": {}}), through("rollcall-xds")] {
        for (resource, path) in unserved(&source) {
            assert_eq!(findings(&[resource]), [format!("UnservedType {path}")]);
        }
    }
}

#[test]
fn files_and_other_servers_may_supply_those_types() {
    for source in [json!({"path_config_source": {"path": "/etc/more.yaml"}}), through("agent")] {
        for (resource, _) in unserved(&source) {
            assert_eq!(findings(&[resource]), NOTHING);
        }
    }
}

#[test]
fn a_secret_is_a_reference_only_if_it_comes_over_ads() {
    let upstream = url("transport_sockets.tls.v3.UpstreamTlsContext");
    let socket = |config| cluster(json!({"transport_socket": {"name": "tls", "typed_config": config}}));
    let plain = |source: &Json| socket(with(tls(source), json!({"@type": upstream})));
    let wrapped =
        |source: &Json| socket(json!({"@type": TYPED_STRUCT, "type_url": upstream, "value": tls(source)}));
    for (source, references) in [(json!({"ads": {}}), 1), (through("agent"), 0), (Json::Null, 0)] {
        for resource in [plain(&source), wrapped(&source)] {
            let mut secrets = valid(&resource).references.clone();
            secrets.retain(|key| key.ty == ResourceType::Secret);
            assert_eq!(secrets, vec![Key::new(ResourceType::Secret, "cert"); references]);
        }
    }
    assert!(findings(&[plain(&through("rollcall-xds"))])[0].starts_with("SeparateStream"));
}

#[test]
fn a_separate_stream_to_rollcall_is_an_error() {
    let rest = json!({"api_config_source": {"api_type": "REST", "cluster_names": ["rollcall-xds"]}});
    for source in [through("rollcall-xds"), rest] {
        for (resource, _, path) in served(&source) {
            assert_eq!(findings(&[resource]), [format!("SeparateStream {path}")]);
        }
    }
}

#[test]
fn a_separate_stream_elsewhere_is_an_error_only_for_what_the_object_defines() {
    for (resource, fetched, path) in served(&through("other")) {
        assert_eq!(findings(std::slice::from_ref(&resource)), NOTHING);
        assert_eq!(findings(&[resource, fetched]), [format!("SeparateStream {path}")]);
    }
    for (resource, fetched, _) in served(&json!({"ads": {}})) {
        assert_eq!(findings(&[resource, fetched]), NOTHING);
    }
}

#[test]
fn a_source_that_fetches_nothing_is_no_fault() {
    let note =
        with(tls(&json!({"ads": {}})), json!({"@type": url("transport_sockets.tls.v3.UpstreamTlsContext")}));
    let fields = json!({"lrs_server": {"self": {}}, "metadata": {"typed_filter_metadata": {"note": note}}});
    assert_eq!(findings(&[cluster(fields)]), NOTHING);
}

#[test]
fn only_a_cluster_may_not_have_the_name_of_the_bootstraps_own() {
    let name = json!({"name": "rollcall-xds"});
    assert_eq!(findings(&[listener(name.clone()), cluster(name)]), ["ReservedName [1].name"]);
}
