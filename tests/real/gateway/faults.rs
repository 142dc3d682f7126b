//! Replicas, relays and servers that lag, die or cannot be reached.

use std::{net::SocketAddr, time::Duration};

use super::{
    LAG, Rig, assert_has, isolated,
    manifests::{Route, WEB},
    network::OUTSIDE,
    start,
};
use crate::support::until;

#[test]
#[ignore = "needs a real Envoy Gateway: run tests/real.sh"]
fn no_fault_makes_a_wait_early_and_the_relay_outlasts_them() {
    isolated(|| {
        let mut rig = start("--set replicas=1", "");
        rig.roll_out(WEB);
        lose_a_replica(&mut rig);
        rig.envoys[1].xds.set_lag(LAG);
        restart_the_relay_and_the_server(&mut rig);
        rig.envoys[1].xds.set_lag(Duration::ZERO);
        bypass_the_relay(&rig);
        cut_the_relay_off(&mut rig);
        for replica in &rig.replicas {
            let log = replica.relay.log();
            let token = replica.pod.read("var/run/secrets/rollcall/token");
            assert!(!log.contains("PRIVATE KEY") && !log.contains(token.trim()), "{log}");
        }
    });
}

fn lose_a_replica(rig: &mut Rig) {
    rig.replicas[1].pod.api.set_lag(LAG);
    rig.roll_out(Route { mark: "lagging", ..WEB });
    rig.roll_out(Route { mark: "lagging", backends: &[("green", 1)], ..WEB });
    rig.replicas[1].pod.api.set_lag(Duration::ZERO);

    rig.replicas[1].controller.kill();
    rig.replicas[1].relay.kill();
    assert_has(&rig.roll_out(Route { mark: "killed", ..WEB }), "2/2");
    // A relay whose Envoy Gateway is down has no proxies, and holds nothing up.
    rig.replicas[1].start_relay(&[]);
    rig.roll_out(Route { mark: "half back", ..WEB });
    rig.replicas[1].start_controller();
    rig.envoys[1].xds.lead_to(&rig.relays(1));
    rig.roll_out(Route { mark: "back", ..WEB });
}

fn restart_the_relay_and_the_server(rig: &mut Rig) {
    let restarted = Route { mark: "relay restarted", ..WEB };
    rig.kube.apply(&restarted.manifest());
    rig.replicas[1].start_relay(&[]);
    rig.roll_out(restarted);

    let cart = Route { name: "cart", ..WEB };
    rig.roll_out(cart);
    let kept = Route { name: "kept", ..WEB };
    rig.roll_out(kept);
    let before = rig.kube.get(&kept.what());
    rig.envoys[1].process.freeze();
    rig.kube.delete(&cart.manifest());
    let lease =
        || rig.kube.cluster.try_kubectl("get lease/rollcall-deletions -n rollcall-system -o json", "").out;
    until("a stored deletion", lease, |lease| lease.contains("cart"));
    let edited = Route { mark: "server restarted", ..WEB };
    rig.kube.apply(&edited.manifest());
    rig.servers[0].start_again();
    rig.await_verdict(&WEB.what(), "1/2");
    rig.ask("wait httproute/cart -n shop --for delete --timeout 1s").fails(4, "Deleted");
    rig.envoys[1].process.thaw();
    rig.ask("wait httproute/cart -n shop --for delete --timeout 90s").ok();
    rig.assert_served("cart", "404");
    rig.roll_out(edited);
    assert_eq!(rig.kube.get(&kept.what()), before, "a True that stood was written again");
}

fn bypass_the_relay(rig: &Rig) {
    let route = Route { mark: "bypassed", ..WEB };
    rig.envoys[1].xds.lead_to(&[rig.replicas[1].pod.address(18000)]);
    rig.kube.apply(&route.manifest());
    rig.await_traffic(route);
    let said = format!(
        "1/2 proxies up to date. envoy-gateway-system/{} is not connected to a relay.",
        rig.envoys[1].pod.name()
    );
    rig.await_verdict(&route.what(), &said);
    rig.envoys[1].xds.lead_to(&rig.relays(1));
    rig.roll_out(route);
}

/// Whatever else it has lost, the relay has to bring its proxy the edit.
fn cut_the_relay_off(rig: &mut Rig) {
    let closed = SocketAddr::from((OUTSIDE, 9));
    let backend = format!("--admin-url=http://{OUTSIDE}:9000");
    for (mark, flag, expected) in [
        ("odd admin port", &*backend, "/api/server_info: the reply has an unknown shape"),
        ("no API server", "--kubeconfig=/missing", "Cannot write the beacon"),
    ] {
        rig.replicas[1].start_relay(&[flag]);
        rig.envoys[1].xds.lead_to(&rig.relays(1)[..1]);
        let route = Route { mark, ..WEB };
        rig.kube.apply(&route.manifest());
        rig.await_traffic(route);
        assert_has(&rig.await_verdict(&route.what(), expected), "SourceUnavailable");
    }
    rig.replicas[1].start_relay(&[]);
    rig.reporting.lead_to(&[closed]);
    let route = Route { mark: "no server", ..WEB };
    rig.kube.apply(&route.manifest());
    rig.await_traffic(route);
    rig.await_verdict(
        &route.what(),
        "No relay of gateway.envoyproxy.io/gatewayclass-controller is connected.",
    );
    rig.reporting.lead_to(&[rig.servers[0].pod.address(18001)]);
    rig.roll_out(route);
}
