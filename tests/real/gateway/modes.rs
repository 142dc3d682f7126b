//! Envoy Gateway with other settings than its defaults.

use serde_json::json;

use super::{
    LAG, assert_has, isolated,
    manifests::{Route, WEB, class, gateway},
    start,
};

#[test]
#[ignore = "needs a real Envoy Gateway: run tests/real.sh"]
fn proxies_in_their_gateways_namespace_pass_the_relay_with_their_tokens() {
    isolated(|| {
        let rig = start(
            "--set replicas=1",
            "--set config.envoyGateway.provider.kubernetes.deploy.type=GatewayNamespace",
        );
        rig.envoys[1].xds.set_lag(LAG);
        assert_has(&rig.roll_out(WEB), "2/2");
        rig.roll_out(Route { backends: &[("green", 1)], ..WEB });
        assert_has(&rig.ask("proxies -A").ok(), &format!("shop/{}", rig.envoys[0].pod.name()));
    });
}

#[test]
#[ignore = "needs a real Envoy Gateway: run tests/real.sh"]
fn merged_gateways_share_a_beacon_on_a_listener_that_admits_it() {
    isolated(|| {
        let rig = start("--set replicas=1", "");
        let metadata = json!({"name": "merged", "namespace": "envoy-gateway-system"});
        let spec = json!({"mergeGateways": true});
        rig.kube.apply(&json!({"apiVersion": "gateway.envoyproxy.io/v1alpha1", "kind": "EnvoyProxy", "metadata": metadata, "spec": spec}));
        let mut merged = class("merged", "gateway.envoyproxy.io/gatewayclass-controller");
        merged["spec"]["parametersRef"] = metadata;
        (merged["spec"]["parametersRef"]["group"], merged["spec"]["parametersRef"]["kind"]) =
            (json!("gateway.envoyproxy.io"), json!("EnvoyProxy"));
        rig.kube.apply(&merged);
        for (name, host) in [("one", "web.test"), ("two", "cart.test")] {
            let mut manifest = gateway(name, "merged", &[80]);
            let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": "shop"}});
            manifest["spec"]["listeners"][0]["hostname"] = host.into();
            manifest["spec"]["listeners"][0]["allowedRoutes"] =
                json!({"namespaces": {"from": "Selector", "selector": selector}});
            rig.kube.apply(&manifest);
        }
        let envoy = rig.add_envoy("merged", 1);
        envoy.xds.set_lag(LAG);
        for route in [Route { gateways: &["one"], ..WEB }, Route { name: "cart", gateways: &["two"], ..WEB }]
        {
            assert_has(&rig.apply_and_wait(&route.manifest(), "").ok(), "1/1");
            assert_eq!(envoy.get(route.name), route.reply());
        }
    });
}
