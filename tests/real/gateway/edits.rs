//! Ordinary edits, and what the commands and the status show of them.

use std::{thread::sleep, time::Duration};

use serde_json::{Value, json};

use super::{
    LAG, Rig, assert_has, isolated, items,
    manifests::{JWKS_DELAY, Route, WEB, gateway, jwt_policy},
    object,
    rig::request,
    start,
};
use crate::{chart::health, support::process::run};

#[test]
#[ignore = "needs a real Envoy Gateway: run tests/real.sh"]
fn every_kind_of_edit_is_served_by_each_envoy_when_its_wait_ends() {
    isolated(|| {
        let rig = start("", "");
        assert_has(&rig.roll_out(WEB), "httproute/web: 2/2 proxies up to date.");
        rig.envoys[1].xds.set_lag(LAG);
        edit_a_route(&rig);
        edit_a_gateway_and_a_policy(&rig);
        use_two_fleets(&rig);
        rig.envoys[1].xds.set_lag(Duration::ZERO);
        check_the_status(&rig);
        check_the_commands(&rig);
        for account in ["rollcall-system:rollcall-server", "envoy-gateway-system:envoy-gateway"] {
            let audit = rig.kube.cluster.audit_of(&format!("system:serviceaccount:{account}"));
            let forbidden: Vec<_> = audit.iter().filter(|request| request.code == 403).collect();
            assert!(!audit.is_empty() && forbidden.is_empty(), "{account}: {forbidden:#?}");
        }
    });
}

fn edit_a_route(rig: &Rig) {
    let web = Route { mark: "second", ..WEB };
    rig.roll_out(web);
    rig.roll_out(Route { backends: &[("green", 1)], ..web });
    rig.roll_out(Route { backends: &[("blue", 1), ("green", 0)], ..web });
    rig.roll_out(Route { backends: &[("blue", 0), ("green", 1)], ..web });

    let cart = Route { name: "cart", ..WEB };
    rig.roll_out(cart);
    rig.kube.delete(&cart.manifest());
    assert_has(&rig.ask("wait httproute/cart -n shop --for delete --timeout 90s").ok(), "Deleted");
    rig.assert_served("cart", "404");

    let grpc = object(
        "grpcroute/api.shop",
        json!({"parentRefs": [{"name": "edge"}], "hostnames": ["api.test"], "rules": [{"backendRefs": [{"name": "blue", "port": 80}]}]}),
    );
    rig.apply_and_wait(&grpc, "").ok();
    // The backend does not speak HTTP/2, so this is an error of the route's and not a 404.
    rig.assert_served("api", "50");

    // While edits keep coming, a wait ends once every proxy has its generation or a later one.
    std::thread::scope(|scope| {
        let generation = rig.kube.apply(&Route { mark: "0", ..WEB }.manifest());
        let wait = scope.spawn(move || {
            rig.ask(&format!("wait httproute/web -n shop --generation {generation} --timeout 60s")).ok();
            rig.envoys
                .iter()
                .for_each(|it| assert!(it.get("web").split(' ').nth(1).unwrap().parse::<u32>().is_ok()));
        });
        for mark in (1..).take_while(|_| !wait.is_finished()) {
            sleep(LAG / 2);
            rig.kube.apply(&Route { mark: &mark.to_string(), ..WEB }.manifest());
        }
    });
    rig.roll_out(WEB);
}

fn edit_a_gateway_and_a_policy(rig: &Rig) {
    assert_has(&rig.apply_and_wait(&gateway("edge", "eg", &[80, 8080]), "").ok(), "gtw/edge: 2/2");
    for envoy in &rig.envoys {
        assert_eq!(request(envoy.pod.address(8080), "web.test", "/"), WEB.reply());
    }
    let private = Route { name: "private", ..WEB };
    rig.roll_out(private);
    let started = std::time::Instant::now();
    rig.apply_and_wait(&jwt_policy("private"), "").ok();
    rig.assert_served("private", "401");
    assert!(started.elapsed() > JWKS_DELAY, "the listener never warmed, so this showed nothing");
    assert_eq!(health(&rig.kube.get("sp/jwt.shop")), ["Healthy: 2/2 proxies up to date.", "Current"]);
    rig.kube.delete(&jwt_policy("private"));
    rig.ask("wait sp/jwt -n shop --for delete --timeout 90s").ok();
    rig.assert_served("private", "200");
}

fn use_two_fleets(rig: &Rig) {
    rig.kube.apply(&gateway("side", "eg", &[80]));
    let side = rig.add_envoy("side", 1);
    let moving = Route { name: "moving", ..WEB };
    rig.roll_out(moving);
    let moved = Route { gateways: &["side"], ..moving };
    assert_has(&rig.apply_and_wait(&moved.manifest(), "").ok(), "3/3");
    rig.assert_served("moving", "404");
    assert_eq!(side.get("moving"), moved.reply());

    side.process.freeze();
    assert_has(&rig.roll_out(Route { mark: "apart", ..WEB }), "2/2");
    let held = Route { mark: "held", ..moved };
    rig.apply_and_wait(&held.manifest(), "--timeout 5s").fails(4, "0/1 proxies up to date");
    assert_has(&rig.ask("status httproute/moving -n shop").ok(), side.pod.name());
    assert_eq!(health(&rig.kube.get(&held.what()))[1], "InProgress");
    side.process.thaw();
    assert_has(&rig.apply_and_wait(&held.manifest(), "").ok(), "1/1");
    assert_eq!(side.get("moving"), held.reply());

    rig.kube.delete(&gateway("side", "eg", &[]));
    rig.await_verdict(&held.what(), "Settling: Gateway shop/side does not exist.");
    rig.kube.delete(&side.pod.manifest);
    drop(side);
    rig.ask("wait gtw/side -n shop --for delete --timeout 90s").ok();
    crate::support::until("one beacon", || rig.beacons(), |all| all.lines().count() == 3);
}

fn check_the_status(rig: &Rig) {
    let other = json!({"parentRef": {"group": "", "kind": "Service", "name": "blue"}, "controllerName": "example.com/mesh", "conditions": [
        {"type": "Accepted", "status": "True", "reason": "Accepted", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"},
    ]});
    let patch = json!([{"op": "add", "path": "/status/parents/-", "value": other}]).to_string();
    let words = "patch httproute/web -n shop --subresource=status --type=json --patch-file=/dev/stdin";
    rig.kube.cluster.try_kubectl(words, &patch).ok();
    for mark in ["a", "b", "c"] {
        rig.roll_out(Route { mark, ..WEB });
    }
    let web = rig.kube.get(&WEB.what());
    let parents: Vec<_> = items(&web["status"]["parents"]).collect();
    let controllers: Value = parents.iter().map(|entry| entry["controllerName"].clone()).collect();
    assert_eq!(
        controllers,
        json!(["gateway.envoyproxy.io/gatewayclass-controller", "rollcall.dev/observer", "example.com/mesh"])
    );
    assert_eq!(*parents[2], other);
    let types: Value = items(&parents[1]["conditions"]).map(|it| it["type"].clone()).collect();
    assert_eq!(types, json!(["PassedValidation", "Reconciled", "Accepted", "ResolvedRefs"]));
    assert_eq!(health(&web), ["Healthy: 2/2 proxies up to date.", "Current"]);

    // Envoy Gateway has erased the Gateway's conditions with each route that came and went.
    rig.kube.cluster.kubectl("wait gtw/edge -n shop --for=condition=Reconciled --timeout 60s");
    let versions = || {
        rig.kube
            .cluster
            .kubectl("get gtw,httproutes,services -n shop -o jsonpath={.items[*].metadata.resourceVersion}")
    };
    sleep(Duration::from_secs(4));
    let before = versions();
    sleep(Duration::from_secs(4));
    assert_eq!(versions(), before, "something is written while nothing changes");
}

fn check_the_commands(rig: &Rig) {
    for listed in [rig.kube.cluster.run("status -n shop").ok(), rig.ask("status -n shop").ok()] {
        for name in ["gtw/edge", "httproute/web", "grpcroute/api"] {
            assert_has(&listed, name);
        }
        assert!(!listed.contains("beacon"), "{listed}");
    }
    for kind in ["gateway", "gtw"] {
        rig.kube.cluster.run(&format!("wait {kind}/edge -n shop")).ok();
        rig.ask(&format!("wait {kind}/edge -n shop")).ok();
    }
    let proxy = format!("envoy-gateway-system/{}", rig.envoys[0].pod.name());
    assert_has(&rig.ask("proxies -A").ok(), &proxy);
    rig.ask(&format!("wait httproute/web -n shop --proxy {proxy}")).ok();
    let mut curl = rig.servers[0].pod.host.command("curl");
    run(
        curl.args(["--fail", "--noproxy", "*", "http://127.0.0.1:18002/api/v1/gate/httproutes/shop/web"]),
        "",
    )
    .ok();
    let metrics = request(rig.servers[0].pod.address(18003), "scrape", "/metrics");
    assert_has(&metrics, r#"rollcall_proxies{source="envoy-gateway"} 2"#);
    assert_has(&metrics, r#"rollcall_objects{kind="GRPCRoute",reason="UpToDate"} 1"#);
}
