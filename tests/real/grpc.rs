//! A proxyless gRPC client is awaited only for what it asks for.

use serde_json::{Value, json};

use crate::{
    component,
    support::{config::*, csds, process::Process, until},
    unserved::{put, serve},
};

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_grpc_client_is_not_awaited_for_what_it_ignores() {
    let directory = tempfile::tempdir().unwrap();
    put(directory.path(), &[]);
    let server = serve(directory.path());
    let bootstrap = json!({
        "node": {"id": "client-1"},
        "xds_servers": [{"server_uri": format!("127.0.0.1:{}", server.xds), "channel_creds": [{"type": "insecure"}], "server_features": ["xds_v3"]}],
    });
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real/grpc_client.py");
    let client = Process::spawn(
        component("GRPC_PYTHON")
            .args([script, "xds:///shop"])
            .env("GRPC_XDS_BOOTSTRAP_CONFIG", bootstrap.to_string()),
    );
    let log =
        until("the backends' ports", || client.log(), |log| log.contains("ports") && log.ends_with('\n'));
    let ports = log.lines().find_map(|line| line.strip_prefix("ports ")).unwrap();
    let ports: Vec<u16> = ports.split(' ').map(|port| port.parse().unwrap()).collect();

    // Beside the `api_listener` is a filter that breaks a rule, and names a table that does not exist.
    let mut chains = listener("unread", 0, "absent")["filter_chains"].take();
    chains[0]["filters"][0]["typed_config"]["stat_prefix"] = json!("");
    let shop = with(api_listener("shop", "r"), "filter_chains", chains);

    let route = |action: Value| json!({"match": {"prefix": "/"}, "route": action});
    let to = |cluster: &str| route(json!({"cluster": cluster}));
    let split = |blue: u32, green: u32| {
        let clusters = json!([{"name": "blue", "weight": blue}, {"name": "green", "weight": green}]);
        route(json!({"weighted_clusters": {"clusters": clusters}}))
    };
    let host =
        |domain: &str, routes: &[Value]| json!({"name": domain, "domains": [domain], "routes": routes});
    let mirrored = with(to("blue"), "route.request_mirror_policies", json!([{"cluster": "green"}]));
    let by_query = with(to("green"), "match.query_parameters", json!([{"name": "q", "present_match": true}]));
    let edits = [
        (vec![host("*", &[split(100, 0)])], "blue"),
        (vec![host("*", &[split(0, 100)])], "green"),
        (vec![host("*", &[mirrored])], "blue"),
        (vec![host("*", &[to("blue")]), host("sh*", &[to("blue")]), host("*op", &[to("green")])], "green"),
        (vec![host("shop", &[by_query, to("blue")]), host("bank", &[to("green")])], "blue"),
    ];
    for (generation, (hosts, used)) in (2..).zip(edits) {
        let mut resources = vec![shop.clone(), with(routes("r", ""), "virtual_hosts", hosts)];
        for (name, port) in ["blue", "green"].into_iter().zip(&ports) {
            resources.extend([eds_cluster(name, 1), endpoints(name, *port)]);
        }
        put(directory.path(), &resources);
        server.await_verdict("shop", &format!("{generation} UpToDate: 1/1"));
        let held = || csds::statuses(&csds::fetch(server.grpc, <_>::default()).unwrap());
        let synced = format!("client-1 {used} SYNCED");
        assert_eq!(held().iter().filter(|line| **line == synced).count(), 2, "True came early");
        until("a client that has nothing else", held, |held| held.len() == 4);
        until(used, || client.log(), |log| log.trim_end().ends_with(used));
    }
    assert!(!client.log().contains("failed: "), "{}", client.log());
}
