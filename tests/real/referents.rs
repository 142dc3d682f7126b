//! An edge whose backends are a Service's and whose certificate is a Secret, on real Envoys in both protocols.

mod https;

use std::{fs, net::SocketAddr, process::Command};

use rollcall::model::secret::SERVE_LABEL;
use serde_json::{Value, json};

use self::https::{Traffic, request};
use crate::{
    cluster::Cluster,
    envoy::{Envoy, backend},
    network::{Service, isolated_test, new_address},
    replicas::set::Set,
    support::{
        config::{eds_cluster, listener, object, routes, with},
        eventually, get,
        pki::{Ca, Pair, SERVER_NAME},
        process::{Server, rollcall, run},
        referents::{
            edge, excerpt, ready, secret, service, slice, starting, terminating, tls_secret, with_client_ca,
        },
        until,
    },
};

/// The server gets only the extra rights that this page gives it.
const RIGHTS: &str = include_str!("../../docs/reference/services-and-secrets.md");
const PORT: u16 = 8080;

fn envoys(ports: [u16; 2]) -> [Envoy; 2] {
    [(ports[0], "web-1", ""), (ports[1], "web-2", "--delta")]
        .map(|(port, id, flag)| Envoy::start_on(port, id, flag, json!([])))
}

fn grant(cluster: &Cluster) {
    cluster.apply_roles(&RIGHTS.replace("namespace: shop", "namespace: default"));
}

/// A Pod that answers with `name`. It refuses requests once it is dropped.
fn pod(name: &'static str) -> (String, Service) {
    let address = new_address();
    let pod = Service::at(SocketAddr::from((address, PORT)));
    pod.lead_to(&[SocketAddr::from(([127, 0, 0, 1], backend(name)))]);
    (address.to_string(), pod)
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn no_request_fails_while_backends_are_replaced_and_the_certificate_rotates() {
    isolated_test(|| {
        let (cluster, ca) = (Cluster::start(), Ca::generate());
        grant(&cluster);
        let mut set = Set::start(&cluster, 2, "--secret-namespace default");
        let (mut old, mut pairs) = (pod("0"), vec![ca.server()]);
        cluster.apply(service("checkout"));
        cluster.apply(slice("checkout", PORT, &[ready(&old.0)]));
        cluster.apply(tls_secret("tls", &pairs[0]));
        cluster.apply(edge("checkout", "tls"));
        let envoys = envoys([0, 1].map(|at| set.replicas[at].server.xds));
        cluster.await_verdict("xds/edge", "1 UpToDate: 2/2");
        eventually("listeners", || envoys.iter().all(|envoy| get(envoy.admin, "/ready").contains("LIVE")));
        let traffic = envoys.each_ref().map(|envoy| Traffic::start(&ca, envoy.port()));
        let writes = || {
            let stored = cluster.get("controllerrevisions -n rollcall-system");
            (cluster.status_writes(), stored["items"].clone())
        };
        let before = until("a stored generation", writes, |(_, stored)| {
            stored[0]["metadata"]["labels"]["rollcall.dev/converged"] == "true"
        });

        for (round, name) in ["1", "2", "3"].into_iter().enumerate() {
            let new = pod(name);
            // Nothing listens at the address that is starting.
            cluster.apply(slice(
                "checkout",
                PORT,
                &[terminating(&old.0), ready(&new.0), starting("10.96.0.1")],
            ));
            for traffic in &traffic {
                traffic.await_only(name);
            }
            old.1.lead_to(&[]);
            cluster.apply(slice("checkout", PORT, &[ready(&new.0)]));
            old = new;

            let (pair, frozen) = (ca.server(), &envoys[round % 2].process);
            let asked = &set.replicas[round % 2].server;
            frozen.freeze();
            cluster.apply(tls_secret("tls", &pair));
            asked.ask("wait secret/tls --timeout 1s").fails(4, "Timed out");
            frozen.thaw();
            assert!(asked.ask("wait secret/tls").ok().contains("2/2"));
            assert!(envoys.iter().all(|envoy| request(&ca, envoy.port(), None).unwrap().is_from(&pair)));
            pairs.push(pair);
        }
        assert_eq!(writes(), before);
        assert_eq!(cluster.get("xds/edge")["metadata"]["generation"], 1);

        // A Service that is replaced, and a replica that starts again, cost no request either.
        cluster.try_kubectl("replace --force -f -", &service("checkout").to_string()).ok();
        set.server(1).stop();
        set.server(1).start_again();
        cluster.kubectl("delete secret tls");
        let blocked = until(
            "Blocked",
            || cluster.get("xds/edge")["status"].to_string(),
            |it| it.contains("Secret default/tls does not exist"),
        );
        assert!(blocked.contains("Blocked"), "{blocked}");
        for traffic in &traffic {
            traffic.await_only("3");
        }

        let mut shown = ["xds,events", "controllerrevisions,leases"]
            .map(|it| cluster.kubectl(&format!("get {it} -A -o json")))
            .concat();
        shown.extend(
            set.replicas.iter().map(|it| it.server.process.log() + &get(it.server.http, "/api/v1/objects")),
        );
        assert!(pairs.iter().all(|pair| !shown.contains(excerpt(&pair.key))));
    });
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn nothing_is_watched_until_an_object_refers_to_it_and_a_missing_right_shows_on_the_object() {
    let cluster = Cluster::start();
    let server = cluster.serve("--secret-namespace default");
    let envoys = envoys([server.xds; 2]);
    let front =
        object("edge", &[listener("web", 0, "r"), routes("r", "checkout"), eds_cluster("checkout", 1)]);
    let reads = || {
        cluster.audit().iter().filter(|it| ["services", "endpointslices"].contains(&&*it.resource)).count()
    };
    cluster.apply(object("plain", &[]));
    cluster.await_verdict("xds/plain", "1 NoProxies");
    assert_eq!(reads(), 0);

    // More than one watch's worth.
    let others = (0..70).map(|at| json!({"clusterName": format!("c{at}"), "service": format!("s{at}")}));
    let from: Vec<_> =
        others.chain([json!({"clusterName": "checkout", "service": "z", "port": 80})]).collect();
    let front = with(front, "spec.endpointsFrom", from);
    cluster.apply(&front);
    let await_cause = |cause| {
        until(
            cause,
            || cluster.get("xds/edge")["status"].to_string(),
            |it| it.contains(cause) && it.contains("Blocked"),
        )
    };
    await_cause("forbidden");
    grant(&cluster);
    await_cause("Service default/z does not exist");
    assert!(
        run(&mut cluster.rollcall("admin", "check --cluster -"), &front.to_string())
            .ok()
            .contains("s0 does not exist")
    );
    cluster.apply(with(service("z"), "spec.ports", json!([{"name": "http", "port": 81}])));
    await_cause("has no port 80, only http 81");

    let pod = |address| with(ready(address), "targetRef.name", "one");
    cluster.apply(slice("z", PORT, &[pod("192.0.2.1")]));
    let ipv6 = with(slice("z", PORT, &[pod("2001:db8::1")]), "addressType", "IPv6");
    cluster.apply(with(ipv6, "metadata.name", "z-b"));
    cluster.try_kubectl("replace --force -f -", &service("z").to_string()).ok();
    cluster.await_verdict("xds/edge", "1 UpToDate: 2/2");
    for envoy in &envoys {
        let dump = || get(envoy.admin, "/config_dump?include_eds");
        until("both addresses", dump, |dump| dump.contains("192.0.2.1") && dump.contains("2001:db8::1"));
    }

    cluster.apply(with(tls_secret("tls", &Ca::generate().server()), "metadata.labels", Value::Null));
    server.ask("wait secret/tls").fails(1, SERVE_LABEL);
    cluster.run("wait secret/tls").fails(1, "--server");
}

/// A certificate that parses and matches its key, and that Envoy refuses because it names nobody.
fn nameless() -> Pair {
    let directory = tempfile::tempdir().unwrap();
    let words = "req -x509 -newkey rsa:2048 -nodes -subj / -days 1 -keyout key -out cert";
    run(Command::new("openssl").args(words.split(' ')).current_dir(&directory), "").ok();
    let [cert, key] = ["cert", "key"].map(|name| fs::read_to_string(directory.path().join(name)).unwrap());
    Pair { cert, key }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_certificate_that_envoy_refuses_is_never_true_and_a_ca_rotates() {
    let (directory, ca, clients) =
        (tempfile::tempdir().unwrap(), Ca::generate(), [Ca::generate(), Ca::generate()]);
    let write =
        |name: &str, object: Value| fs::write(directory.path().join(name), object.to_string()).unwrap();
    write("edge.json", with_client_ca(edge("checkout", "tls"), "ca"));
    write("service.json", service("checkout"));
    write("slice.json", slice("checkout", backend("hello"), &[ready("127.0.0.1")]));
    write("ca.json", secret("ca", &json!({"ca.crt": clients[0].pem()})));
    write("tls.json", tls_secret("tls", &nameless()));
    let mut server = Server::start(rollcall(&format!(
        "serve --secret-namespace default --dir {}",
        directory.path().display()
    )));
    let envoys = envoys([server.xds; 2]);
    // A secret's stats go away with the listener that uses it, so this counts log lines.
    let refusals =
        || envoys.each_ref().map(|envoy| envoy.process.log().matches("neither subject CN").count());
    server.await_verdict("edge", "1 Rejected");
    server.ask("wait secret/tls").fails(3, "neither subject CN nor SAN");

    // A new server sends it again, and an Envoy would ACK the same bytes unseen.
    let before = until("both refusals", refusals, |now| now.iter().all(|count| *count > 0));
    server.stop();
    server.start_again();
    until("more refusals", refusals, |now| now.iter().zip(before).all(|(now, before)| *now > before));
    server.await_verdict("edge", "1 Rejected");

    write("tls.json", tls_secret("tls", &ca.issue(&[SERVER_NAME])));
    server.await_verdict("edge", "1 UpToDate: 2/2");
    let admits = |envoy: &Envoy| {
        clients
            .each_ref()
            .map(|it| request(&ca, envoy.port(), Some(&it.proxy("a"))).is_ok_and(|it| it.body == "hello"))
    };
    for envoy in &envoys {
        until("a listener", || get(envoy.admin, "/ready"), |ready| ready.contains("LIVE"));
        assert_eq!(admits(envoy), [true, false]);
    }
    write("ca.json", secret("ca", &json!({"ca.crt": clients[1].pem()})));
    server.ask("wait secret/ca").ok();
    assert_eq!(envoys.each_ref().map(admits), [[false, true]; 2]);
}
