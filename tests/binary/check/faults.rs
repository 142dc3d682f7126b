//! What is said about a spec that is wrong.

use std::collections::BTreeMap;

use kube::core::SelectorExt as _;
use rollcall::{model::resource::ResourceType, validation::xdsconfig};
use serde_json::{Value as Json, json};

use crate::check::{MANAGER, SCHEMA, TYPED_STRUCT, cluster, compile, filtered, listener};

const FILTER: &str = ".filter_chains[0].filters[0].typed_config";

/// Asserts that there is exactly one finding, which reads `level code path: …words…`.
#[track_caller]
fn assert_spec(spec: &Json, head: &str, words: &str) {
    let findings = xdsconfig::compile(&SCHEMA, spec).findings;
    let [finding] = &findings[..] else { panic!("expected one finding: {findings:#?}") };
    let path = finding.path.replace("spec.resources[0]", "$").replace(FILTER, ".FILTER");
    assert_eq!(format!("{:?} {} {path}", finding.level, finding.code), head, "{finding}");
    assert!(finding.cause.contains(words), "{finding}");
}

#[track_caller]
fn assert_one(resource: &Json, head: &str, words: &str) {
    assert_spec(&json!({"resources": [resource]}), head, words);
}

#[test]
fn a_misspelt_field_suggests_the_right_one_in_the_users_style() {
    assert_one(
        &cluster(json!({"conect_timeout": "1s"})),
        "Error UnknownField $.conect_timeout",
        "\"connect_timeout\"?",
    );
    assert_one(
        &cluster(json!({"conectTimeout": "1s"})),
        "Error UnknownField $.conectTimeout",
        "\"connectTimeout\"?",
    );
}

#[test]
fn a_misspelt_required_field_is_not_also_reported_as_missing() {
    let manager = json!({"@type": MANAGER, "stat_prefx": "s", "route_config": {}});
    assert_one(&filtered(&manager), "Error UnknownField $.FILTER.stat_prefx", "\"stat_prefix\"?");
    let nameless = json!({"@type": ResourceType::Listener.url(), "nmae": "l"});
    assert_one(&nameless, "Error UnknownField $.nmae", "\"name\"?");
}

#[test]
fn a_bad_value_says_what_belongs_there() {
    for (field, value, code, words) in [
        ("connect_timeout", json!("250ms"), "InvalidDuration", "write 0.25s"),
        ("connect_timeout", json!(5), "InvalidDuration", "write 5s"),
        ("lbPolicy", json!("ROUNDROBIN"), "InvalidEnum", "one of ROUND_ROBIN, LEAST_REQUEST"),
        ("per_connection_buffer_limit_bytes", json!(-1), "InvalidValue", "from 0 to 4294967295"),
        ("alt_stat_name", json!(8080), "InvalidValue", "quotes"),
        ("name", json!(true), "InvalidValue", "quotes"),
        ("circuit_breakers", json!([{}]), "InvalidValue", "expected a mapping, found a list"),
        ("connectTimeout", json!("0s"), "FieldRule", "must be more than 0s"),
        ("dns_refresh_rate", json!("9223372036s"), "FieldRule", "must be less than"),
        ("lb_policy", json!(99), "FieldRule", "must be one of"),
        ("name", json!("*"), "ReservedName", "every resource"),
        ("name", json!(null), "MissingName", "needs a name"),
    ] {
        assert_one(&cluster(json!({field: value})), &format!("Error {code} $.{field}"), words);
    }
}

#[test]
fn two_members_of_a_oneof_conflict() {
    let both = cluster(json!({"maglev_lb_config": {}, "ring_hash_lb_config": {}}));
    assert_one(&both, "Error ConflictingFields $.ring_hash_lb_config", "maglev_lb_config");
}

#[test]
fn a_wrong_resource_type_says_what_to_do() {
    for (name, code, words) in [
        (
            "envoy.config.cluster.v3.Clustr",
            "UnknownType",
            "mean type.googleapis.com/envoy.config.cluster.v3.Cluster?",
        ),
        ("envoy.api.v2.Listener", "V2Type", "mean type.googleapis.com/envoy.config.listener.v3.Listener?"),
        ("envoy.extensions.transport_sockets.tls.v3.Secret", "SecretRefused", "keys don't belong"),
        ("envoy.config.route.v3.VirtualHost", "UnsupportedType", "RouteConfiguration"),
        ("envoy.config.bootstrap.v3.Bootstrap", "Bootstrap", "spec.resources"),
    ] {
        let resource = json!({"@type": format!("type.googleapis.com/{name}"), "name": "x"});
        assert_one(&resource, &format!("Error {code} $.@type"), words);
    }
    assert_one(&json!({"name": "x", "virtual_hosts": []}), "Error MissingType $", "RouteConfiguration");
    assert_one(&json!({"static_resources": {}}), "Error Bootstrap $", "spec.resources");
}

#[test]
fn a_wrong_extension_type_says_what_to_do() {
    let typed = |name: &str| {
        filtered(&json!({"@type": format!("type.googleapis.com/envoy.extensions.filters.{name}")}))
    };
    let contrib = typed("network.golang.v3alpha.Config");
    assert_one(&contrib, "Error UnknownType $.FILTER.@type", "Config\". For a custom");
    assert_one(
        &contrib,
        "Error UnknownType $.FILTER.@type",
        "--descriptors or wrap its config in a TypedStruct",
    );
    assert_one(
        &typed("http.router.v3.Router"),
        "Error MisplacedExtension $.FILTER.@type",
        "a network filter belongs",
    );
    assert_one(&filtered(&json!({"stat_prefix": "s"})), "Error MissingType $.FILTER", "@type");
    assert_one(
        &listener(json!({"listener_filters": [{"name": "f"}]})),
        "Warning MissingConfig $.listener_filters[0]",
        "@type",
    );
}

#[test]
fn rules_hold_inside_any_and_typed_struct() {
    assert_one(
        &filtered(&json!({"@type": MANAGER, "stat_prefix": "s"})),
        "Error MissingField $.FILTER",
        "one of rds",
    );
    let wrapped = |value| filtered(&json!({"@type": TYPED_STRUCT, "type_url": MANAGER, "value": value}));
    assert_one(
        &wrapped(json!({"route_config": {}})),
        "Error MissingField $.FILTER.value.stat_prefix",
        "needs",
    );
    let misspelt = wrapped(json!({"stat_prefix": "s", "route_confg": {}}));
    assert_one(&misspelt, "Error UnknownField $.FILTER.value.route_confg", "route_config");
}

#[test]
fn a_typed_struct_may_hold_a_type_that_only_the_proxy_knows() {
    let custom =
        json!({"@type": TYPED_STRUCT, "type_url": "type.googleapis.com/acme.Gate", "value": {"open": true}});
    assert_eq!(compile(&filtered(&custom)).findings, []);
}

#[test]
fn a_rule_that_the_client_does_not_enforce_is_a_warning() {
    let for_grpc =
        listener(json!({"api_listener": {"api_listener": {"@type": MANAGER, "route_config": {}}}}));
    assert_one(&for_grpc, "Warning MissingField $.api_listener.api_listener.stat_prefix", "needs");
    let note = json!({"@type": "type.googleapis.com/envoy.type.v3.Percent", "value": 101});
    let annotated = cluster(json!({"metadata": {"typed_filter_metadata": {"a.b": note}}}));
    assert_one(
        &annotated,
        "Warning FieldRule $.metadata.typed_filter_metadata[\"a.b\"].value",
        "at most 100",
    );
}

#[test]
fn a_name_may_repeat_only_across_types() {
    let spec = json!({"resources": [cluster(json!({})), listener(json!({"name": "c"})), cluster(json!({}))]});
    assert_spec(&spec, "Error DuplicateName spec.resources[2].name", "spec.resources[0]");
}

#[test]
fn a_slip_in_the_selector_never_widens_it() {
    assert_spec(&json!({"selectr": {}}), "Error UnknownField spec.selectr", "\"selector\"?");
    let term = |term: Json| json!({"matchExpressions": [term]});
    for (selector, head, words) in [
        (json!("app=web"), "InvalidSelector spec.selector", "matchLabels"),
        (json!({"app": "web"}), "UnknownField spec.selector.app", "matchLabels"),
        (json!({"matchLabels": {"v": 2}}), "InvalidSelector spec.selector.matchLabels.v", "quotes"),
        (
            term(json!({"key": "a", "operator": "in"})),
            "InvalidSelector spec.selector.matchExpressions[0].operator",
            "NotIn",
        ),
        (
            term(json!({"key": "a", "operator": "NotIn"})),
            "InvalidSelector spec.selector.matchExpressions[0].values",
            "at least one",
        ),
    ] {
        assert_spec(&json!({"selector": selector}), &format!("Error {head}"), words);
    }
}

#[test]
fn a_selector_needs_all_of_its_terms_and_none_selects_everyone() {
    let selector = json!({"matchLabels": {"app": "web"}, "matchExpressions": [{"key": "canary", "operator": "DoesNotExist"}]});
    let selector = xdsconfig::compile(&SCHEMA, &json!({"selector": selector})).selector;
    let labels = |keys: &[&str]| {
        keys.iter().map(|key| ((*key).to_owned(), "web".to_owned())).collect::<BTreeMap<_, _>>()
    };
    assert_eq!(
        [&["app"][..], &["app", "canary"], &[]].map(|keys| selector.matches(&labels(keys))),
        [true, false, false]
    );

    for empty in [json!(null), json!({}), json!({"resources": [], "selector": {}})] {
        let compiled = xdsconfig::compile(&SCHEMA, &empty);
        assert!(compiled.findings.is_empty() && compiled.selector.selects_all(), "{empty}");
    }
}

#[test]
fn a_malformed_spec_is_an_error() {
    assert_spec(&json!([]), "Error InvalidValue spec", "found a list");
    assert_spec(&json!({"resources": cluster(json!({}))}), "Error InvalidValue spec.resources", "dash");
    assert_one(&json!(null), "Error InvalidValue $", "found nothing");
}

#[test]
fn all_errors_are_reported_up_to_a_cap() {
    let count = |resources: usize| {
        let resources =
            (0..resources).map(|n| cluster(json!({"name": format!("c{n}"), "type": "?", "x": 1})));
        let findings =
            xdsconfig::compile(&SCHEMA, &json!({"resources": resources.collect::<Json>()})).findings;
        (findings.len(), findings.last().unwrap().code)
    };
    assert_eq!(count(3), (6, "UnknownField"));
    assert_eq!(count(1000), (51, "TooManyFindings"));
}

#[test]
fn nesting_and_size_have_limits() {
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!({"a": inner}));
    let annotated = |value: Json| cluster(json!({"metadata": {"filter_metadata": {"k": value}}}));
    assert_eq!(compile(&annotated(nested(25))).findings, []);
    assert_one(&annotated(nested(95)), "Error TooDeep $", "100");
    assert_one(&annotated(nested(200)), "Error TooDeep spec", "100");
    assert_one(&annotated(json!({"a": "x".repeat(17 << 20)})), "Error TooLarge spec", "16 MiB");
}

#[test]
fn the_deepest_chain_of_extensions_fits_a_threads_stack() {
    let link = |inner| json!({"@type": ResourceType::Extension.url(), "name": "e", "typed_config": inner});
    let chain =
        (0..97).fold(json!({"@type": "type.googleapis.com/google.protobuf.Empty"}), |inner, _| link(inner));
    assert_eq!(compile(&chain).findings, []);
}
