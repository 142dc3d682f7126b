//! Gateway API under a real istiod, and under both control planes at once.

use std::net::SocketAddr;

use rollcall::model::resource::Protocol;
use serde_json::json;

use super::{
    Kube, LAG, Rig, assert_has, isolated,
    manifests::{Route, WEB, class, gateway},
    network::{OUTSIDE, Service},
    object,
    rig::request,
};
use crate::{
    istio::{
        harness::{pod, service},
        istiod::{DEFAULTS, Istiod, Options},
        router,
        sidecar::{Sidecar, new_mark, node},
    },
    support::until,
};

const PORT: u16 = 7080;

#[test]
#[ignore = "needs a real istiod and Envoy Gateway: run tests/real.sh"]
fn ingress_and_mesh_routes_wait_for_istios_proxies_and_a_route_under_both_waits_for_all() {
    isolated(|| {
        let (kube, monitoring) = (Kube::start_for_istiod(), Service::at(SocketAddr::from((OUTSIDE, 15014))));
        let account = "--serviceaccount rollcall-system:rollcall-server";
        kube.cluster
            .kubectl(&format!("create clusterrolebinding chart --clusterrole rollcall-istio {account}"));
        kube.cluster
            .kubectl(&format!("create rolebinding chart -n istio-system --role rollcall-istio {account}"));
        let rig = Rig::start(
            kube,
            &format!("--set replicas=1 --set extraArgs={{--istiod=http://{}}}", monitoring.address),
            "",
        );
        // This Envoy has no istio-agent to give it certificates.
        let istiod = Istiod::start(&rig.kube, 0, Options { mesh: "enableAutoMtls: false", ..DEFAULTS });
        monitoring.lead_to(&[SocketAddr::from(([127, 0, 0, 1], istiod.monitoring))]);

        use_a_gateway(&rig, &istiod);
        use_the_mesh(&rig, &istiod);
    });
}

fn use_a_gateway(rig: &Rig, istiod: &Istiod) {
    let mut ingress = gateway("ingress", "istio", &[PORT]);
    ingress["spec"]["addresses"] = json!([{"type": "Hostname", "value": "edge.shop.svc.cluster.local"}]);
    rig.kube.apply(&class("istio", "istio.io/gateway-controller"));
    rig.kube.apply(&service("shop", "edge", PORT));
    rig.kube.apply(&ingress);
    let route = Route { gateways: &["ingress"], ..WEB };
    rig.kube.apply(&route.manifest());
    rig.await_verdict(&route.what(), "1 NoProxies");

    let xds = Service::at(SocketAddr::from(([127, 0, 0, 1], 0)));
    xds.lead_to(&[SocketAddr::from(([127, 0, 0, 1], istiod.xds))]);
    let envoy = router(xds.address.port(), "shop");
    let get = || request(SocketAddr::from(([127, 0, 0, 1], PORT)), "web.test", "/");
    until("the first route", get, |reply| *reply == route.reply());
    xds.set_lag(2 * LAG);
    for route in [Route { mark: "second", ..route }, Route { backends: &[("green", 1)], ..route }] {
        assert_has(&rig.apply_and_wait(&route.manifest(), "").ok(), "1/1");
        assert_eq!(get(), route.reply());
    }
    assert_has(&rig.apply_and_wait(&ingress, "").ok(), "gtw/ingress: 1/1");
    rig.kube.cluster.run("wait gateway/ingress -n shop --timeout 0s").fails(4, "does not exist");
    rig.ask("wait gateway/ingress -n shop --timeout 0s").fails(4, "does not exist");
    rig.ask("wait gtw/ingress -n shop").ok();

    for (mark, slow) in [("held by Istio", &envoy), ("held by Envoy Gateway", &rig.envoys[0].process)] {
        let both = Route { gateways: &["edge", "ingress"], mark, ..WEB };
        slow.freeze();
        rig.kube.apply(&both.manifest());
        rig.await_verdict(&both.what(), "Propagating: 2/3");
        slow.thaw();
        assert_has(&rig.roll_out(both), "3/3");
        assert_eq!(get(), both.reply());
    }
    let twin = object(
        "grpcroute/web.shop",
        json!({"parentRefs": [{"name": "ingress"}], "hostnames": ["grpc.test"], "rules": [{"backendRefs": [{"name": "blue", "port": 80}]}]}),
    );
    rig.apply_and_wait(&twin, "").fails(3, "has the name of HTTPRoute shop/web");
    rig.kube.delete(&twin);
    assert_has(&rig.roll_out(Route { mark: "left Istio", ..WEB }), "3/3");
    assert!(!get().starts_with("200"), "Istio's gateway still has the route");
}

fn use_the_mesh(rig: &Rig, istiod: &Istiod) {
    rig.kube.create_namespace("apart");
    rig.apply_and_wait(&object("sidecar/default.apart", json!({"egress": [{"hosts": ["./*"]}]})), "").ok();
    let sidecars = [("shop", "198.18.0.1"), ("apart", "198.18.0.2")].map(|(namespace, ip)| {
        rig.kube.apply(&pod(namespace, "client", "client"));
        let node = node("sidecar", (namespace, "client", ip), &[("app", "client")]);
        Sidecar::start(&rig.kube, istiod, node, Protocol::Delta, false)
    });
    until("the sidecars", || sidecars.iter().all(|it| it.runs("virtualInbound")), |ready| *ready);
    sidecars[1].hold();
    let mesh_route = |mark: &str| {
        let mut manifest = Route { name: "mesh", mark, ..WEB }.manifest();
        manifest["spec"]["parentRefs"] = json!([{"group": "", "kind": "Service", "name": "blue"}]);
        manifest
    };
    let mark = new_mark();
    assert_has(&rig.apply_and_wait(&mesh_route(&mark), "").ok(), "1/1");
    assert!(sidecars[0].runs(&mark));
    sidecars[0].hold();
    rig.kube.delete(&mesh_route(&mark));
    rig.ask("wait httproute/mesh -n shop --for delete --timeout 5s").fails(4, "Deleted");
    sidecars[0].release();
    rig.ask("wait httproute/mesh -n shop --for delete --timeout 90s").ok();
    assert!(!sidecars[0].runs(&mark));
}
