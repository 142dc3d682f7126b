//! Clients that take other types than a sidecar does.

use serde_json::{Value, json};

use super::{
    assert_has,
    scripted::{ADDRESSES, Scripted},
};
use crate::{
    component,
    istio::{
        istiod::{DEFAULTS, Options},
        object,
        sidecar::{new_ip, new_mark, node},
        teams::{Teams, await_live, await_proxies, policy, subset},
    },
    support::{
        config::with,
        free_port,
        process::{Process, Server},
        until,
    },
};

const GRPC_SERVER: &str = "
import sys, grpc
from concurrent import futures
server = grpc.server(futures.ThreadPoolExecutor(1), xds=True)
server.add_insecure_port(sys.argv[1])
server.start()
server.wait_for_termination()
";

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn each_kind_of_client_is_awaited_for_the_types_that_it_takes() {
    let env = [("PILOT_ENABLE_AMBIENT", "true"), ("PILOT_ENABLE_AGENTGATEWAY", "true")];
    let mesh = Teams::start(4, 2, Options { env: &env, ..DEFAULTS });
    let server = mesh.serve("--ignore-proxies legacy=true");
    an_ignored_sidecar_holds_nothing_up(&mesh, &server);
    let _grpc = a_proxyless_grpc_server_takes_only_listeners(&mesh, &server);
    let _gateway = a_secrets_error_outlives_its_gateway_and_blocks_nothing(&mesh, &server);
    an_agentgateway_takes_only_workloads(&mesh, &server);
}

fn an_ignored_sidecar_holds_nothing_up(mesh: &Teams, server: &Server) {
    mesh.sidecar(0, 1).hold();
    let mark = mesh.edit(0);
    await_live(server, "vs/web.team-0", "1 Propagating: 1/2");
    mesh.kube.apply(&with(mesh.workloads[0][1].pod.clone(), "metadata.labels.legacy", "true"));
    assert_has(&mesh.wait("vs/web.team-0", "").ok(), "1/1");
    assert!(mesh.sidecar(0, 0).runs(&mark));
}

fn a_proxyless_grpc_server_takes_only_listeners(mesh: &Teams, server: &Server) -> Process {
    let bootstrap = json!({
        "xds_servers": [{
            "server_uri": format!("127.0.0.1:{}", mesh.istiod.xds),
            "channel_creds": [{"type": "insecure"}],
            "server_features": ["xds_v3"],
        }],
        "node": {
            "id": "sidecar~127.0.0.1~grpc.team-1~team-1.svc.cluster.local",
            "metadata": {"GENERATOR": "grpc", "NAMESPACE": "team-1", "CLUSTER_ID": "Kubernetes", "ISTIO_VERSION": "1.30.3"},
        },
        "server_listener_resource_name_template": "xds.istio.io/grpc/lds/inbound/%s",
    });
    let mut python = component("GRPC_PYTHON");
    python.env_clear().env("GRPC_XDS_BOOTSTRAP_CONFIG", bootstrap.to_string());
    let grpc = Process::spawn(python.args(["-c", GRPC_SERVER, &format!("127.0.0.1:{}", free_port())]));
    await_proxies(server, 9);
    assert_has(&mesh.roll_out(1), "3/3");

    grpc.freeze();
    let mark = new_mark();
    mesh.kube.apply(&policy("team-1", &mark));
    await_live(server, "ap/deny.team-1", "1 Propagating: 2/3");
    grpc.thaw();
    assert_has(&mesh.confirm("ap/deny.team-1", &mark), "3/3");
    grpc
}

fn gateway(name: &str, secret: &str) -> Value {
    let port = json!({"number": 8443, "name": "https", "protocol": "HTTPS"});
    let tls = json!({"mode": "SIMPLE", "credentialName": secret});
    let servers = json!([{"port": port, "hosts": [format!("{name}.test")], "tls": tls}]);
    object(&format!("gw/{name}.team-2"), json!({"selector": {"app": "edge"}, "servers": servers}))
}

fn a_secrets_error_outlives_its_gateway_and_blocks_nothing(mesh: &Teams, server: &Server) -> Scripted {
    let node = node("router", ("team-2", "edge", &new_ip()), &[("app", "edge")]);
    let types = ["envoy.config.cluster.v3.Cluster", "envoy.config.listener.v3.Listener"];
    let edge = Scripted::start(&mesh.kube, &mesh.istiod, &node, &types);
    await_proxies(server, 10);
    let pace = edge.delay.send_replace(None);
    mesh.kube.apply(&gateway("old", "broken"));
    await_live(server, "gw/old.team-2", "1 Propagating: 0/1");
    edge.refuse("envoy.extensions.transport_sockets.tls.v3.Secret", "kubernetes://broken");
    edge.delay.send_replace(pace);
    mesh.wait("gw/old.team-2", "").fails(3, "cannot load kubernetes://broken");

    mesh.kube.delete(&gateway("old", "broken"));
    server.ask("wait gw/old -n team-2 --for delete --timeout 90s").ok();
    let marks = [new_mark(), new_mark()];
    mesh.kube.apply(&gateway("new", &marks[0]));
    mesh.kube.apply(&subset(2, "db", &marks[1]));
    assert_has(&mesh.wait("gw/new.team-2", "").ok(), "1/1");
    assert_has(&mesh.confirm("dr/db.team-2", &marks[1]), "3/3");
    assert!(marks.iter().all(|mark| edge.accepted(mark).is_some()), "True was early for the gateway");
    until("the error", || mesh.istiod.page("/debug/syncz"), |page| page.contains("cannot load"));
    assert_has(
        &server.ask("proxies").ok(),
        "team-2/edge is refusing config: cannot load kubernetes://broken",
    );
    edge
}

fn an_agentgateway_takes_only_workloads(mesh: &Teams, server: &Server) {
    let node = node(
        "agentgateway",
        ("team-3", "agents", &new_ip()),
        &[("gateway.networking.k8s.io/gateway-name", "agents")],
    );
    let agents =
        Scripted::start(&mesh.kube, &mesh.istiod, &node, &[ADDRESSES, "agentgateway.dev.resource.Resource"]);
    await_proxies(server, 11);
    let pace = agents.delay.send_replace(None);
    assert_has(&mesh.roll_out(3), "2/2");

    let mark = new_mark();
    let ports = json!([{"number": 80, "name": "http", "protocol": "HTTP"}]);
    let entry = json!({"hosts": [format!("{mark}.test")], "ports": ports, "resolution": "DNS"});
    mesh.kube.apply(&object("se/outside.team-3", entry));
    await_live(server, "se/outside.team-3", "1 Propagating: 3/4");
    agents.delay.send_replace(pace);
    assert_has(&mesh.confirm("se/outside.team-3", &mark), "4/4");
    assert!(agents.accepted(&mark).is_some(), "True was early for the agentgateway");
}

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn istios_own_analysis_has_nothing_to_say_of_a_beacon() {
    let env = [
        ("PILOT_ENABLE_AMBIENT", "true"),
        ("PILOT_ENABLE_ANALYSIS", "true"),
        ("PILOT_ANALYSIS_INTERVAL", "1s"),
    ];
    let mesh = Teams::start(2, 2, Options { env: &env, ..DEFAULTS });
    let node = node("ztunnel", ("istio-system", "ztunnel-0", &new_ip()), &[]);
    let _ztunnel =
        Scripted::start(&mesh.kube, &mesh.istiod, &node, &[ADDRESSES, "istio.security.Authorization"]);
    let server = mesh.serve("");
    await_proxies(&server, 5);
    let mark = new_mark();
    mesh.kube.apply(&policy("team-0", &mark));
    mesh.confirm("ap/deny.team-0", &mark);

    let beacon = || mesh.kube.get("ap/rollcall-beacon.istio-system");
    mesh.kube.apply(&object("ap/copy.istio-system", beacon()["spec"].take()));
    until(
        "a finding",
        || mesh.kube.status("ap/copy.istio-system").to_string(),
        |status| status.contains("IST0127"),
    );
    assert_eq!(beacon()["status"]["validationMessages"], Value::Null);
}
