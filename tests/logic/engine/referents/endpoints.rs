//! Endpoints that follow a Service.

use rollcall::{
    model::resource::{ObjectRef, PortRef},
    sources::ads::Lookup,
};
use serde_json::json;

use super::{backends, describe};
use crate::{
    engine::world::{BOTH, SECOND, World},
    support::{
        config::{cluster, eds_cluster, listener, object, routes, with},
        referents::{edge, ready, service, slice, starting, terminating},
    },
};

#[test]
fn an_assignment_has_zones_draining_and_both_families_and_no_repeats() {
    let pod = |endpoint, name: &str, zone: &str| with(with(endpoint, "targetRef.name", name), "zone", zone);
    let v4 = [
        pod(ready("10.0.0.2"), "two", "a"),
        pod(ready("10.0.0.1"), "one", "a"),
        pod(terminating("10.0.0.3"), "three", "b"),
        pod(starting("10.0.0.4"), "four", "b"),
        with(terminating("10.0.0.5"), "conditions.serving", false),
    ];
    let mut slices = [
        slice("s", 8080, &v4),
        slice("s", 8080, &[pod(terminating("10.0.0.2"), "two", "a"), ready("backend.example.com")]),
        slice("s", 8081, &[pod(ready("fd00::1"), "one", "a"), ready("fd00::9")]),
    ];
    let assign = |service, slices: &[_]| backends(&service, slices).load_assignment("c", "http");
    let assignment = assign(service("s"), &slices);
    assert_eq!(
        describe(&assignment),
        [
            "/1 HEALTHY fd00::9:8081",
            "a/2 HEALTHY 10.0.0.1:8080 fd00::1:8081",
            "a/2 HEALTHY 10.0.0.2:8080",
            "b/1 DRAINING 10.0.0.3:8080"
        ]
    );
    slices.reverse();
    assert_eq!(assign(service("s"), &slices), assignment);
    let ipv6_first = assign(with(service("s"), "spec.ipFamilies", json!(["IPv6", "IPv4"])), &slices);
    assert_eq!(describe(&ipv6_first)[1], "a/2 HEALTHY fd00::1:8081 10.0.0.1:8080");
}

#[test]
fn a_port_is_found_by_name_or_number_or_as_the_only_one() {
    let find = |service, port: Option<PortRef>| {
        backends(&service, &[]).service.port_name(port.as_ref()).map(str::to_owned)
    };
    assert_eq!(find(service("s"), Some(PortRef::Number(9090))).unwrap(), "metrics");
    assert_eq!(find(with(service("s"), "spec.ports", json!([{"port": 80}])), None).unwrap(), "");
    assert_eq!(
        find(service("s"), None).unwrap_err(),
        "has several ports, so name one of http 80, metrics 9090"
    );
    let typo = find(service("s"), Some(PortRef::Name("htp".into())));
    assert_eq!(typo.unwrap_err(), r#"has no port "htp", only http 80, metrics 9090"#);
    assert!(
        find(with(service("s"), "spec.type", "ExternalName"), None).unwrap_err().contains("ExternalName")
    );
}

#[test]
fn churn_is_not_stored_and_reaches_a_proxy_that_was_away() {
    for protocol in BOTH {
        let (mut world, _) = World::with_edge(protocol);
        world.engine.take_last_good_updates();
        world.set_pods("checkout", &["10.0.0.2"]);
        world.run();
        assert_eq!(world.addresses(0), ["10.0.0.2"]);
        world.disconnect(0);
        world.set_pods("checkout", &["10.0.0.3"]);
        world.connect(0);
        world.pass(2 * SECOND);
        assert_eq!(world.addresses(0), ["10.0.0.3"]);
        world.expect("edge", "1 UpToDate: 1/1");
        assert!(world.engine.take_last_good_updates().is_empty());
    }
}

#[test]
fn a_working_cluster_stays_until_its_service_is_known_and_no_empty_set_goes_first() {
    for protocol in BOTH {
        let mut world = World::audited();
        let front = |cluster| object("edge", &[listener("web", 0, "r"), routes("r", "checkout"), cluster]);
        world.apply(&front(cluster("checkout", 1)));
        world.join("a", protocol);
        let from = json!([{"clusterName": "checkout", "service": "checkout", "port": 80}]);
        world.apply(&with(front(eds_cluster("checkout", 1)), "spec.endpointsFrom", from));
        assert_eq!(world.engine.ads().wanted_services(), [ObjectRef::new("default", "checkout")].into());
        let no_slices = Lookup::Found(backends(&service("checkout"), &[]));
        for (lookup, verdict) in [
            (None, "2 Propagating"),
            (
                Some(Lookup::Missing),
                "2 Blocked: 0/1 proxies up to date. Service default/checkout does not exist.",
            ),
            (Some(no_slices), "2 Propagating"),
        ] {
            if let Some(lookup) = lookup {
                world.set_service("checkout", lookup);
            }
            world.pass(2 * SECOND);
            world.expect("edge", verdict);
            assert!(world.runs(0, &cluster("checkout", 1)));
        }
        world.set_pods("checkout", &["10.0.0.1"]);
        world.run();
        world.expect("edge", "2 UpToDate: 1/1");
        assert_eq!(world.addresses(0), ["10.0.0.1"]);

        world.apply(&front(cluster("checkout", 1)));
        world.pass(2 * SECOND);
        world.expect("edge", "3 UpToDate: 1/1");
        world.pass(crate::engine::world::DRAIN_TIME);
        assert!(world.engine.ads().wanted_services().is_empty());
    }
}

#[test]
fn after_a_typo_in_the_services_name_old_and_new_proxies_go_on_following_the_last_one() {
    for protocol in BOTH {
        let (mut world, _) = World::with_edge(protocol);
        world.set_service("chekout", Lookup::Missing);
        world.apply(&edge("chekout", "tls"));
        world.pass(2 * SECOND);
        world.join_trusted("b", protocol, &[]);
        world.set_pods("checkout", &["10.0.0.2"]);
        world.pass(2 * SECOND);
        world.expect("edge", "2 Blocked: 0/2 proxies up to date. Service default/chekout does not exist.");
        assert_eq!([0, 1].map(|peer| world.addresses(peer)), [["10.0.0.2"]; 2]);
    }
}

#[test]
fn a_deleted_service_keeps_its_endpoints_only_for_the_grace_period_and_an_unreadable_one_for_good() {
    for protocol in BOTH {
        let (mut world, _) = World::with_edge(protocol);
        world.set_service("checkout", Lookup::Unreadable("cannot be read: forbidden".into()));
        world.pass(60 * SECOND);
        world.expect("edge", "1 Blocked: 0/1 proxies up to date. Service default/checkout cannot be read");
        for lookup in [Lookup::Missing, Lookup::Found(backends(&service("checkout"), &[]))] {
            world.set_service("checkout", lookup);
            world.pass(2 * SECOND);
            assert_eq!(world.addresses(0), ["10.0.0.1"]);
        }
        world.set_pods("checkout", &["10.0.0.2"]);
        world.pass(10 * SECOND);
        world.expect("edge", "1 UpToDate: 1/1");
        assert_eq!(world.addresses(0), ["10.0.0.2"]);

        world.set_service("checkout", Lookup::Missing);
        world.pass(6 * SECOND);
        world.expect("edge", "1 Blocked: 0/1 proxies up to date. Service default/checkout does not exist.");
        assert_eq!(world.addresses(0), [""; 0]);
    }
}

#[test]
fn a_restarted_server_leaves_endpoints_alone_until_it_has_read_the_service() {
    for protocol in BOTH {
        let (mut world, _) = World::with_edge(protocol);
        world.crash();
        world.objects.clear();
        world.apply(&edge("checkout", "tls"));
        world.connect(0);
        world.pass(5 * SECOND);
        world.expect("edge", "1 Propagating");
        assert_eq!(world.addresses(0), ["10.0.0.1"]);
        world.set_pods("checkout", &["10.0.0.2"]);
        world.pass(2 * SECOND);
        assert_eq!(world.addresses(0), ["10.0.0.2"]);
    }
}
