//! A real Envoy as a gateway.

use rollcall::model::resource::ResourceType::Routes;
use serde_json::json;

use super::{LONG_DEBOUNCE, Mesh, SETUP, Setup, fleet};
use crate::{
    component,
    istio::{istiod::Options, object, sidecar::new_mark, teams::await_proxies},
    support::{free_port, get, process::Process, until},
};

pub(crate) fn router(xds: u16, namespace: &str) -> Process {
    let http2 = json!({
        "@type": "type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions",
        "explicit_http_config": {"http2_protocol_options": {}},
    });
    let endpoint =
        json!({"endpoint": {"address": {"socket_address": {"address": "127.0.0.1", "port_value": xds}}}});
    let bootstrap = json!({
        "node": {
            "id": format!("router~127.0.0.1~edge.{namespace}~{namespace}.svc.cluster.local"),
            "cluster": "edge",
            "metadata": {"NAMESPACE": namespace, "CLUSTER_ID": "Kubernetes", "ISTIO_VERSION": "1.30.3", "LABELS": {"app": "edge"}},
        },
        "dynamic_resources": {
            "ads_config": {"api_type": "DELTA_GRPC", "grpc_services": [{"envoy_grpc": {"cluster_name": "istiod"}}]},
            "cds_config": {"ads": {}},
            "lds_config": {"ads": {}},
        },
        "static_resources": {"clusters": [{
            "name": "istiod",
            "typed_extension_protocol_options": {"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": http2},
            "load_assignment": {"cluster_name": "istiod", "endpoints": [{"lb_endpoints": [endpoint]}]},
        }]},
    });
    let flags = ["--concurrency", "1", "--disable-hot-restart", "--log-level", "warn", "--config-yaml"];
    Process::spawn(component("ENVOY_BIN").args(flags).arg(bootstrap.to_string()))
}

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn a_real_envoy_router_serves_the_new_route_at_true_and_its_refusal_is_reported() {
    // This Envoy has no istio-agent to give it certificates.
    let mesh =
        Mesh::start(Setup { options: Options { mesh: "enableAutoMtls: false", ..LONG_DEBOUNCE }, ..SETUP });
    let (kube, port) = (&mesh.kube, free_port());
    let _envoy = router(mesh.istiods[0].xds, "default");
    await_proxies(&mesh.server, fleet::SIZE + 1);
    let servers = json!([{"port": {"number": port, "name": "http", "protocol": "HTTP"}, "bind": "127.0.0.1", "hosts": ["*"]}]);
    kube.apply(&object("gw/edge", json!({"selector": {"app": "edge"}, "servers": servers})));
    let reply = |body: &str, regex: &str| {
        let http = json!([{"match": [{"uri": {"regex": regex}}], "directResponse": {"status": 200, "body": {"string": body}}}]);
        object("vs/edge", json!({"hosts": ["*"], "gateways": ["edge"], "http": http}))
    };
    let serves_at_true = || {
        let mark = new_mark();
        let edit = mesh.apply_marked(&reply(&mark, "/.*"), mark, Routes);
        until("True", || mesh.true_at(&edit), Option::is_some);
        assert_eq!(get(port, "/"), edit.mark);
    };
    (0..4).for_each(|_| serves_at_true());
    kube.apply(&reply("never", "(x{1,100}){1,9}y"));
    kube.cluster.run("wait vs/edge --timeout 60s").fails(3, "RE2 program size");
    serves_at_true();
}
