//! The fields that Envoy marks as sensitive.

use serde_json::{Value as Json, json};

use crate::check::{MANAGER, SCHEMA, TYPED_STRUCT, cluster, compile, filtered, valid, with};

const TLS: &str = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext";
const API_KEYS: &str = "type.googleapis.com/envoy.extensions.filters.http.api_key_auth.v3.ApiKeyAuth";

fn tls(key: &Json) -> Json {
    let certificate = json!({"certificate_chain": {"inline_string": "PUBLIC"}, "privateKey": key});
    json!({"common_tls_context": {"tls_certificates": [certificate]}})
}

fn packed(url: &str, config: Json) -> Json {
    with(json!({"@type": url}), config)
}

fn wrapped(url: &str, config: &Json) -> Json {
    json!({"@type": TYPED_STRUCT, "type_url": url, "value": config})
}

fn secured(config: &Json) -> Json {
    cluster(json!({"transport_socket": {"name": "tls", "typed_config": config}}))
}

fn manager(filter: &Json) -> Json {
    json!({"stat_prefix": "PUBLIC", "route_config": {}, "http_filters": [{"name": "f", "typed_config": filter}]})
}

#[test]
fn an_inline_secret_gets_a_warning_and_is_redacted_wherever_it_is() {
    let keys = json!({"credentials": [{"key": "SECRET", "client": "a"}]});
    for resource in [
        secured(&packed(TLS, tls(&json!({"inline_string": "SECRET"})))),
        secured(&packed(TLS, tls(&json!({"inline_bytes": "U0VDUkVU"})))),
        secured(&wrapped(TLS, &tls(&json!({"inline_string": "SECRET"})))),
        filtered(&packed(MANAGER, manager(&packed(API_KEYS, keys.clone())))),
        filtered(&wrapped(MANAGER, &manager(&packed(API_KEYS, keys.clone())))),
        filtered(&wrapped(MANAGER, &manager(&wrapped(API_KEYS, &keys)))),
    ] {
        let codes: Vec<_> = compile(&resource).findings.iter().map(|finding| finding.code).collect();
        assert_eq!(codes, ["InlineSecret"], "{resource}");
        let served = valid(&resource);
        assert!(String::from_utf8_lossy(&served.body).contains("SECRET"));
        let shown = SCHEMA.inspect(served.key.ty, SCHEMA.redact(&served)).unwrap();
        let text = String::from_utf8_lossy(&shown.body);
        assert_eq!(
            ["SECRET", "[redacted]", "PUBLIC"].map(|it| text.contains(it)),
            [false, true, true],
            "{text}"
        );
    }
}

#[test]
fn a_key_in_a_file_is_no_finding_and_a_resource_without_secrets_is_shown_as_it_is() {
    assert_eq!(compile(&secured(&packed(TLS, tls(&json!({"filename": "/key"}))))).findings, []);
    for resource in crate::check::fixture_resources("http.yaml") {
        assert_eq!(SCHEMA.redact(&resource), resource.body);
    }
}

#[test]
fn a_finding_does_not_quote_a_secret() {
    for key in [json!("SECRET"), json!({"inline_bytes": "SECRET!"})] {
        let findings = format!("{:?}", compile(&secured(&packed(TLS, tls(&key)))).findings);
        assert!(findings.contains("found [redacted]") && !findings.contains("SECRET"), "{findings}");
    }
}
