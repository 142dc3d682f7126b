//! What `kubectl get` and `kubectl events` show of an object that needs attention.

use rollcall::{
    model::resource::Protocol,
    sim::{self, Proxy, client::Client},
};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::{
    cluster::Cluster,
    support::{
        config::{self, object, routes},
        json::{items, text},
        until,
    },
};

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn invalid_and_blocked_raise_one_event_each_and_a_warning_has_a_column() {
    let (cluster, runtime) = (Cluster::start(), Runtime::new().unwrap());
    let (mut server, _runtime) = (cluster.serve(""), runtime.enter());
    let node = sim::node("default", "p", &[]);
    let _proxy = Client::start(([127, 0, 0, 1], server.xds).into(), node, Proxy::new(Protocol::Delta));
    for (name, resource, reason) in [
        ("first", config::cluster("c", 1), "1 UpToDate"),
        ("clash", config::cluster("c", 2), "1 Blocked"),
        ("typo", json!({"name": "no type"}), "1 Invalid"),
        ("dangling", routes("r", "absent"), "1 NoProxies"),
    ] {
        cluster.apply(object(name, &[resource]));
        cluster.await_verdict(&format!("xds/{name}"), reason);
    }
    let events = || {
        let listed = cluster.get("events");
        let parts = ["/involvedObject/name", "/reason", "/message"];
        let mut all: Vec<_> = items(&listed["items"])
            .map(|it| parts.map(|at| text(it.pointer(at).unwrap())).join(" "))
            .collect();
        all.retain(|event| event.contains(" Generation "));
        all.sort();
        all
    };
    let raised = until("two Events", events, |all| all.len() == 2);
    assert!(
        raised[0].starts_with("clash Blocked Generation 1: ") && raised[0].contains("default/first"),
        "{raised:?}"
    );
    assert!(
        raised[1].starts_with("typo Invalid Generation 1: ") && raised[1].contains("@type"),
        "{raised:?}"
    );
    server.stop();
    server.start_again();
    server.await_verdict("clash", "1 Blocked");
    assert_eq!(events(), raised);

    let table = cluster.kubectl("get xds");
    let column = table.find("WARNINGS").unwrap();
    let warned: Vec<_> = table.lines().filter(|line| line[column..].starts_with("True")).collect();
    assert!(warned.len() == 1 && warned[0].starts_with("dangling"), "{table}");
}
