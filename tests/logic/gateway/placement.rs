//! Which listener and namespace the beacon goes to.

use serde_json::{Value, json};

use super::bench::{Bench, condition, gateway};

#[test]
fn the_beacon_takes_the_broadest_listener_that_admits_it_and_shadows_no_host() {
    let listener = |name: &str, more: Value| {
        let mut listener = json!({"name": name, "port": 80, "protocol": "HTTP"});
        listener.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        listener
    };
    let selected = json!({"from": "Selector", "selector": {"matchLabels": {"edge": "yes"}}});
    let [any, wild, one, teams, grpc, tcp, broken] = [
        listener("any", json!({})),
        listener("wild", json!({"hostname": "*.a.test"})),
        listener("one", json!({"hostname": "b.test"})),
        listener("teams", json!({"allowedRoutes": {"namespaces": selected}})),
        listener("grpc", json!({"allowedRoutes": {"kinds": [{"kind": "GRPCRoute"}]}})),
        listener("tcp", json!({"protocol": "TCP", "port": 7000})),
        listener("broken", json!({"protocol": "HTTPS", "port": 443})),
    ];
    for (listeners, expected) in [
        (json!([one, wild, any]), Some("shop any rollcall-beacon.invalid")),
        (json!([one, wild]), Some("shop wild rollcall-beacon.a.test")),
        (json!([broken, tcp, one]), Some("shop one b.test")),
        (json!([teams]), Some("team teams rollcall-beacon.invalid")),
        (json!([grpc, one]), None),
        (json!([tcp]), None),
    ] {
        let (mut bench, mut edge) = (Bench::start(&[]), gateway("edge", listeners));
        let labels = [("edge".to_owned(), "yes".to_owned())].into();
        bench.engine.gateway_api_mut().put_namespace("team".to_owned(), Some(labels));
        edge["status"]["listeners"] =
            json!([{"name": "broken", "conditions": [condition("Programmed", "False", 1)]}]);
        bench.put("gtw", &edge);
        let beacon = bench.beacons.iter().find(|beacon| beacon.fleet == "shop/edge");
        let placed = beacon.map(|it| format!("{} {} {}", it.namespace, it.listener, it.hostname));
        assert_eq!(placed.as_deref(), expected, "{edge}");
    }
}
