//! A NACK that is a dump of a resource, with a private key in it and the cause at its end.

use prost::Message as _;
use serde_json::json;

use crate::{
    cluster::Cluster,
    envoy::Envoy,
    support::{config::*, csds, process::condition, until},
};

const CAUSE: &str = "value length must be at least 1";

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn the_cause_of_a_long_nack_shows_everywhere_and_its_private_key_nowhere() {
    let cluster = Cluster::start();
    let server = cluster.serve("");
    let _envoys = Envoy::pair(&server);
    cluster.apply(object("web", &[listener("web", 0, "r"), reply("r", "hello")]));
    cluster.await_verdict("xds/web", "1 UpToDate: 2/2");

    // Beside an `api_listener`, a broken rule is only a warning, so it gets as far as Envoy.
    let names: Vec<_> = (0..45).map(|number| format!("host-{number}.example.com")).collect();
    let chain = json!({
        "filter_chain_match": {"server_names": names},
        "filters": [{"name": ""}],
        "transport_socket": {"name": "tls", "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext",
            "common_tls_context": {"tls_certificates": [{"private_key": {"inline_string": "SECRET\n".repeat(20)}}]},
        }},
    });
    cluster.apply(object("shop", &[with(api_listener("shop", "r"), "filter_chains", json!([chain]))]));
    cluster.await_verdict("xds/shop", "1 Rejected: 0/2");
    let view = until("both NACKs", || server.view("shop"), |view| view["progress"]["rejected"] == 2);
    cluster.await_verdict("xds/web", "1 UpToDate: 2/2");

    let validation = condition(&view["conditions"], "PassedValidation")["message"].to_string();
    assert!(validation.contains("InlineSecret"), "{validation}");
    for rejection in view["rejections"].as_array().unwrap() {
        let error = rejection["error"].as_str().unwrap();
        assert!(error.len() > 1024 && error.contains("[redacted]") && error.contains(CAUSE), "{error}");
    }
    let dump = csds::fetch(server.grpc, <_>::default()).unwrap();
    let resources = dump.config.iter().flat_map(|config| &config.generic_xds_configs);
    let contents: Vec<_> =
        resources.filter(|it| it.name == "shop").filter_map(|it| it.xds_config.as_ref()).collect();
    assert_eq!(contents.len(), 2);
    assert!(contents.iter().all(|any| String::from_utf8_lossy(&any.value).contains("[redacted]")));
    for (place, text) in [
        ("the condition", cluster.await_verdict("xds/shop", "1 Rejected")["conditions"].to_string()),
        (
            "the Event",
            until("an Event", || cluster.kubectl("events --for xds/shop"), |it| it.contains("Rejected by")),
        ),
        ("the API", view.to_string()),
        ("status", server.ask("status xds/shop -n default").out),
        ("the log", server.process.log()),
        ("CSDS", String::from_utf8_lossy(&dump.encode_to_vec()).into_owned()),
    ] {
        assert!(text.contains(CAUSE) && !text.contains("SECRET"), "{place}: {text}");
    }
}
