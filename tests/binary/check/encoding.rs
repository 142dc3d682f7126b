//! The bytes that a config becomes.

use envoy_types::pb::envoy::config::{cluster::v3::Cluster, core::v3::socket_option};
use prost::Message as _;
use prost_reflect::{DescriptorPool, DynamicMessage};
use rollcall::validation::{envoy::BUILT_IN, manifest};
use serde_json::{Value as Json, json};

use crate::check::{MANAGER, SCHEMA, cluster, filtered, fixture, fixture_resources, valid};

#[test]
fn the_generated_types_read_back_what_was_written() {
    let resource = valid(&cluster(json!({
        "connect_timeout": "1.25s",
        "lb_policy": "MAGLEV",
        "per_connection_buffer_limit_bytes": 0,
        "common_lb_config": {"healthy_panic_threshold": {"value": 12.5}},
        "upstream_bind_config": {"socket_options": [{"level": -6, "buf_value": "-_8"}]},
    })));
    let cluster = Cluster::decode(resource.body).unwrap();
    assert_eq!(cluster.connect_timeout.map(|t| (t.seconds, t.nanos)), Some((1, 250_000_000)));
    assert_eq!(cluster.lb_policy().as_str_name(), "MAGLEV");
    assert_eq!(cluster.per_connection_buffer_limit_bytes.map(|limit| limit.value), Some(0));
    assert_eq!(cluster.common_lb_config.unwrap().healthy_panic_threshold.map(|p| p.value), Some(12.5));
    let option = &cluster.upstream_bind_config.unwrap().socket_options[0];
    assert_eq!((option.level, &option.value), (-6, &Some(socket_option::Value::BufValue(vec![0xfb, 0xff]))));
}

#[test]
fn another_json_parser_gives_the_same_messages_and_its_output_the_same_bytes() {
    let pool = DescriptorPool::decode(BUILT_IN).unwrap();
    for name in ["http.yaml", "discovery.yaml"] {
        let written = &manifest::read(&fixture(name)).unwrap()[0].value["spec"]["resources"];
        for (ours, written) in fixture_resources(name).iter().zip(written.as_array().unwrap()) {
            let url = ours.key.ty.url();
            let descriptor = pool.get_message_by_name(url.rsplit('/').next().unwrap()).unwrap();
            let mut written = written.clone();
            written.as_object_mut().unwrap().remove("@type");
            let theirs = DynamicMessage::deserialize(descriptor.clone(), written).unwrap();
            let mut canonical = serde_json::to_value(theirs).unwrap();
            let decoded = DynamicMessage::decode(descriptor, ours.body.clone()).unwrap();
            assert_eq!(serde_json::to_value(decoded).unwrap(), canonical);

            canonical["@type"] = url.into();
            assert_eq!(valid(&canonical).body, ours.body, "{}", ours.key);
        }
    }
}

#[test]
fn every_spelling_that_envoy_takes_gives_the_bytes_of_the_usual_one() {
    let limit = |value: Json| json!({"per_connection_buffer_limit_bytes": value});
    let thresholds = |value: Json| json!({"circuit_breakers": {"thresholds": value}});
    for (usual, other) in [
        (json!({"connect_timeout": "5s"}), json!({"connectTimeout": "5.000s"})),
        (json!({"connect_timeout": "5s"}), json!({"connect_timeout": {"seconds": "5"}})),
        (json!({"connect_timeout": "5s"}), json!({"connect_timeout": "5s", "connectTimeout": "9s"})),
        (json!({"lb_policy": "RANDOM"}), json!({"lb_policy": "random"})),
        (json!({"lb_policy": "RANDOM"}), json!({"lb_policy": 3})),
        (json!({"respect_dns_ttl": true}), json!({"respect_dns_ttl": "yes"})),
        (json!({"alt_stat_name": "1.5"}), json!({"alt_stat_name": 1.5})),
        (
            json!({}),
            json!({"lb_policy": "ROUND_ROBIN", "alt_stat_name": "", "filters": [], "metadata": null}),
        ),
        (limit(json!(1000)), limit(json!("1e3"))),
        (limit(json!(1000)), limit(json!(1000.0))),
        (limit(json!(1000)), limit(json!({"value": "1000"}))),
        (thresholds(json!([{}])), thresholds(json!({}))),
        (thresholds(json!([{}, {}])), thresholds(json!([[{}], null]))),
    ] {
        assert_eq!(valid(&cluster(other.clone())).body, valid(&cluster(usual)).body, "{other}");
    }
}

#[test]
fn map_entries_are_sorted_inside_any_and_struct() {
    let fields = json!({"zz": 1, "mm": 2, "aa": 3});
    let body = valid(&filtered(&json!({
        "@type": MANAGER, "stat_prefix": "s", "route_config": {"metadata": {"filter_metadata": {"k": fields}}},
    })))
    .body;
    let positions =
        [b"aa", b"mm", b"zz"].map(|key| body.windows(2).position(|window| window == key).unwrap());
    assert!(positions.is_sorted());
}

#[test]
fn stored_bytes_give_back_the_resource_that_was_compiled() {
    for resource in ["http.yaml", "network.yaml", "discovery.yaml"].into_iter().flat_map(fixture_resources) {
        assert_eq!(SCHEMA.inspect(resource.key.ty, resource.body.clone()).unwrap(), resource);
    }
}

#[test]
fn stored_bytes_are_kept_even_with_unknown_fields_and_types() {
    let mut stored = Cluster { name: "old".into(), lb_policy: 99, ..Cluster::default() };
    let unknown =
        envoy_types::pb::google::protobuf::Any { type_url: "x/acme.Gone".into(), value: vec![0xff] };
    stored.typed_extension_protocol_options.insert("acme".into(), unknown);
    let mut bytes = stored.encode_to_vec();
    prost::encoding::uint32::encode(9999, &1, &mut bytes);

    let ty = rollcall::model::resource::ResourceType::Cluster;
    let resource = SCHEMA.inspect(ty, bytes.clone().into()).unwrap();
    assert_eq!((&*resource.key.name, &*resource.body), ("old", &*bytes));
    assert!(SCHEMA.inspect(ty, vec![0x0a, 0x7f].into()).is_err());
}
