//! How the istiods are found and read.

use serde_json::json;

use super::assert_has;
use crate::{
    istio::{
        Kube,
        istiod::{DEFAULTS, Istiod, Options},
        sidecar::new_mark,
        teams::{self, Teams, Workload, await_live, await_proxies},
    },
    support::{
        config::with,
        pki::{Ca, Volume},
    },
};

const SERVICE: &str = "--istiod-service istio-system/istiod";

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn sidecars_that_have_moved_to_a_canary_revision_are_waited_for() {
    let mut mesh = Teams::start(2, 2, Options { tls: true, ..DEFAULTS });
    let canary =
        Istiod::start(&mesh.kube, 1, Options { env: &[("REVISION", "canary")], tls: true, ..DEFAULTS });
    mesh.istiod.publish(&mesh.kube);
    canary.publish_as(&mesh.kube, "istiod-canary", Some("canary"));
    let Workload { sidecar, pod, ip } = mesh.workloads[0].pop().unwrap();
    drop(sidecar);
    let sidecar = mesh.connect(&canary, (0, 1, &ip), false);
    mesh.workloads[0].push(Workload { sidecar, pod, ip });

    let waits_for_the_canary = |flags: &str, generation| {
        let server = mesh.kube.cluster.serve(flags);
        await_proxies(&server, 4);
        mesh.await_start();
        mesh.sidecar(0, 1).hold();
        let mark = mesh.edit(0);
        await_live(&server, "vs/web.team-0", &format!("{generation} Propagating: 1/2"));
        mesh.sidecar(0, 1).release();
        assert_has(&mesh.confirm("vs/web.team-0", &mark), "2/2");
        server
    };
    let mut server = waits_for_the_canary(SERVICE, 1);
    let label = |name, revision| {
        let mark = new_mark();
        mesh.kube.apply(&with(
            teams::route(0, name, &mark),
            "metadata.labels",
            json!({"istio.io/rev": revision}),
        ));
        mark
    };
    let mark = label("api", "default");
    assert_has(&mesh.wait("vs/api.team-0", "").ok(), "1/1");
    assert!(mesh.sidecar(0, 0).runs(&mark) && !mesh.sidecar(0, 1).runs(&mark));
    // The first istiod was not told its revision, so it reads the canary's objects too, as it would those of a tag.
    mesh.sidecar(0, 0).hold();
    let mark = label("db", "canary");
    await_live(&server, "vs/db.team-0", "1 Propagating: 1/2");
    mesh.sidecar(0, 0).release();
    mesh.confirm("vs/db.team-0", &mark);
    server.stop();

    // A Service without Istio's labels has to be named.
    canary.publish_as(&mesh.kube, "other", None);
    waits_for_the_canary(&format!("{SERVICE} --istiod-service istio-system/other"), 2);
}

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn an_istiod_with_another_root_name_and_audience_is_read_once_all_three_are_given() {
    let ca = Ca::generate();
    let files = Volume::new(&ca.issue(&["control.mesh.test"]), &ca.pem());
    let [cert, key, root] =
        ["tls.crt", "tls.key", "ca.crt"].map(|name| files.path(name).display().to_string());
    let flags = format!("--tlsCertFile={cert} --tlsKeyFile={key} --caCertFile={root}");
    let env = [("ENABLE_CA_SERVER", "false"), ("TOKEN_AUDIENCES", "mesh")];
    let mesh = Teams::start(1, 2, Options { env: &env, flags: &flags, tls: true, ..DEFAULTS });
    let cluster = &mesh.kube.cluster;
    mesh.istiod.publish(&mesh.kube);
    cluster.kubectl(&format!("create configmap roots -n istio-system --from-file=root-cert.pem={root}"));
    cluster
        .kubectl("create role roots -n istio-system --verb=get --resource=configmaps --resource-name=roots");
    cluster.kubectl(
        "create rolebinding roots -n istio-system --role=roots --serviceaccount=rollcall-system:rollcall",
    );

    let (map, name, audience) =
        ("--istiod-ca-configmap roots", "--istiod-server-name control.mesh.test", "--istiod-audience mesh");
    for (flags, cause) in
        [(format!("{map} {audience}"), "certificate"), (format!("{map} {name}"), "TOKEN_AUDIENCES")]
    {
        let mut server = cluster.serve(&format!("{SERVICE} {flags}"));
        assert_has(&await_live(&server, "sidecar/default.team-0", "1 SourceUnavailable"), cause);
        server.stop();
    }
    for root in [map, &format!("--istiod-ca-file {root}")] {
        let mut server = cluster.serve(&format!("{SERVICE} {root} {name} {audience}"));
        mesh.roll_out(0);
        server.stop();
    }
}

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn closed_debug_pages_are_named_as_the_cause_by_both_ways_of_access() {
    let kube = Kube::start();
    let istiod =
        Istiod::start(&kube, 0, Options { env: &[("ENABLE_DEBUG_ON_HTTP", "false")], tls: true, ..DEFAULTS });
    istiod.publish(&kube);
    for access in [&istiod.flag(), SERVICE] {
        let generation = kube.apply(&crate::istio::route("web", &new_mark()));
        let mut server = kube.cluster.serve(access);
        assert_has(
            &kube.await_verdict("vs/web", &format!("{generation} SourceUnavailable")),
            "ENABLE_DEBUG_ON_HTTP",
        );
        server.stop();
    }
}
