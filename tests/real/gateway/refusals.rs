//! What Envoy, Envoy Gateway and the relay refuse, and how everything is taken out again.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    Rig, assert_has, isolated,
    manifests::{Route, WEB, add_service, class, gateway},
    object,
    rig::SYSTEM,
    start,
};
use crate::{
    chart::health,
    support::{
        pki::Ca,
        process::{Process, run},
        until,
    },
};

#[test]
#[ignore = "needs a real Envoy Gateway: run tests/real.sh"]
fn each_refusal_is_reported_on_the_object_at_fault_and_everything_can_be_removed() {
    isolated(|| {
        let mut rig =
            start("--set replicas=1", "--set config.envoyGateway.extensionApis.enableEnvoyPatchPolicy=true");
        rig.roll_out(WEB);
        refuse_a_route(&rig);
        refuse_a_cluster(&rig);
        accept_nothing(&rig);
        refuse_strangers(&rig);
        remove_everything(&mut rig);
    });
}

fn refuse_a_route(rig: &Rig) {
    let (bad, sound) = (Route { name: "bad", mark: "100%BOGUS%", ..WEB }, Route { mark: "sound", ..WEB });
    rig.apply_and_wait(&bad.manifest(), "").fails(3, "BOGUS");
    assert_eq!(health(&rig.kube.get(&bad.what()))[1], "Failed");
    let events = || rig.kube.cluster.kubectl("get events -n shop --field-selector involvedObject.name=bad");
    until("an Event", events, |events| events.contains("Rejected"));
    rig.kube.apply(&sound.manifest());
    assert_has(
        &rig.await_verdict(&sound.what(), "2 Blocked"),
        "is refusing routes because of HTTPRoute shop/bad",
    );
    rig.assert_served("web", &WEB.reply());
    rig.roll_out(Route { mark: "mended", ..bad });
    rig.roll_out(sound);
}

/// Envoy Gateway never sends the sound clusters of a refused response again by itself.
fn refuse_a_cluster(rig: &Rig) {
    let cluster = |name: &str, ca: Option<&str>| {
        let validation =
            json!({"common_tls_context": {"validation_context": {"trusted_ca": {"filename": ca}}}});
        let mut tls = json!({"name": "tls", "typed_config": validation});
        tls["typed_config"]["@type"] =
            "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext".into();
        let value = json!({"name": name, "transport_socket": ca.map(|_| tls)});
        json!({"type": "type.googleapis.com/envoy.config.cluster.v3.Cluster", "name": name, "operation": {"op": "add", "path": "", "value": value}})
    };
    let policy = |patches: Value| {
        let target = json!({"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": "edge"});
        object("epp/clusters.shop", json!({"targetRef": target, "type": "JSONPatch", "jsonPatches": patches}))
    };
    let both = policy(json!([cluster("bad", Some("/missing.crt")), cluster("sound", None)]));
    rig.apply_and_wait(&both, "").fails(3, "/missing.crt");
    assert_has(&rig.apply_and_wait(&policy(json!([cluster("sound", None)])), "").ok(), "2/2");
}

fn accept_nothing(rig: &Rig) {
    let early = Route { name: "early", backends: &[("late", 1)], ..WEB };
    rig.apply_and_wait(&early.manifest(), "")
        .fails(3, "Gateway shop/edge: ResolvedRefs=False (BackendNotFound)");
    add_service(&rig.kube, "late", 9001);
    rig.await_verdict(&early.what(), "1 UpToDate");
    rig.assert_served("early", "200 first green");

    rig.kube.apply(&class("other", "example.com/other"));
    rig.kube.apply(&gateway("theirs", "other", &[80]));
    let shared = Route { name: "shared", gateways: &["edge", "theirs"], ..WEB };
    rig.kube.apply(&shared.manifest());
    rig.await_verdict(&shared.what(), "Unconfirmed: Gateway shop/theirs is under example.com/other");
    rig.roll_out(Route { gateways: &["edge"], ..shared });

    let mut plain = gateway("plain", "eg", &[80]);
    plain["spec"]["listeners"][0]["protocol"] = "TCP".into();
    rig.kube.apply(&plain);
    let _envoy = rig.add_envoy("plain", 0);
    rig.await_verdict("gtw/plain.shop", "no working listener that admits an HTTPRoute");

    // Beside an HTTP listener, the beacon serves for the other kinds of route too.
    let mut mixed = gateway("edge", "eg", &[80, 7000]);
    mixed["spec"]["listeners"][1]["protocol"] = "TCP".into();
    rig.kube.apply(&mixed);
    let rules = json!([{"backendRefs": [{"name": "green", "port": 80}]}]);
    let tcp =
        object("tcproute/db.shop", json!({"parentRefs": [{"name": "edge", "port": 7000}], "rules": rules}));
    rig.apply_and_wait(&tcp, "").ok();
    rig.envoys
        .iter()
        .for_each(|it| assert_eq!(super::rig::request(it.pod.address(7000), "db", "/"), "200 - green"));
}

fn refuse_strangers(rig: &Rig) {
    let (directory, envoy) = (tempfile::tempdir().unwrap(), &rig.envoys[0].pod);
    let stranger = Ca::generate().proxy("shop");
    for (name, pem) in [
        ("own", envoy.read("certs/tls.crt") + &envoy.read("certs/tls.key")),
        ("other", stranger.cert + &stranger.key),
    ] {
        std::fs::write(directory.path().join(name), pem).unwrap();
    }
    let call = |flags: &[&str]| {
        let mut curl = Command::new("curl");
        curl.current_dir(&directory)
            .args(["--silent", "--insecure", "--http2", "--include", "--noproxy", "*"])
            .args(flags);
        run(
            curl.args(["--header", "content-type: application/grpc", "--data", ""])
                .arg(format!("https://{}/a.B/C", rig.relays(0)[0])),
            "",
        )
    };
    assert_has(&call(&["--cert", "./own"]).ok(), "unknown service a.B");
    for flags in [&[][..], &["--cert", "./other"]] {
        let ran = call(flags);
        assert!(ran.code != 0 && ran.out.is_empty(), "{ran:?}");
    }
    rig.replicas[0].relay.await_log("Envoy Gateway demands a client certificate");

    let account = format!("--as system:serviceaccount:{SYSTEM}:envoy-gateway");
    let as_relay =
        |words: &str, input: &str| rig.kube.cluster.try_kubectl(&format!("{words} {account}"), input);
    as_relay("delete httproute/web -n shop", "").fails(1, "only its beacons");
    as_relay("delete service/blue -n shop", "").fails(1, "forbidden");
    as_relay("create -f -", &Route { name: "rollcall-beacon-1", ..WEB }.manifest().to_string())
        .fails(1, "match no request");
}

fn remove_everything(rig: &mut Rig) {
    assert_eq!(rig.beacons().lines().count(), 3);
    rig.replicas[0].relay.signal(Signal::TERM);
    assert!(rig.replicas[0].relay.wait().success());
    assert_eq!(rig.beacons(), "");
    rig.roll_out(Route { mark: "one relay", ..WEB });

    rig.servers[0].process.kill();
    let cleaned = rig.kube.cluster.run("clean").ok();
    assert_has(&cleaned, "HTTPRoute shop/web");
    let left =
        rig.kube.cluster.kubectl("get gtw,httproutes,tcproutes,epp -n shop -o jsonpath={.items[*].status}");
    assert!(
        left.contains("Accepted") && !left.contains("rollcall") && !left.contains("Reconciled"),
        "{left}"
    );
    assert_eq!(rig.beacons(), "");

    rig.servers[0].start_again();
    rig.roll_out(Route { mark: "last", ..WEB });
    let mut collector =
        Command::new(std::env::var("KUBE_APISERVER_BIN").unwrap().replace("apiserver", "controller-manager"));
    collector.args([
        "--controllers=garbage-collector-controller",
        "--leader-elect=false",
        "--secure-port=0",
        "--kubeconfig",
    ]);
    let _collector = Process::spawn(collector.arg(rig.kube.cluster.kubeconfig("admin")));
    rig.follow_guide("# Takes the relay out", "--no-hooks");
    until("no beacon", || rig.beacons(), String::is_empty);
    let stock = rig
        .kube
        .cluster
        .kubectl(&format!("get deployment/envoy-gateway service/envoy-gateway -n {SYSTEM} -o json"));
    assert!(!stock.contains("rollcall") && !stock.contains("18010"), "{stock}");
}
