//! Whose fault a NACK is, and what happens to the objects beside it.

use std::time::Instant;

use super::assert_has;
use crate::{
    istio::{
        istiod::DEFAULTS,
        sidecar::{POISON, new_mark},
        teams::{Teams, await_live, policy, route, subset},
    },
    support::{eventually, until},
};

fn await_error(mesh: &Teams, text: &str, is_shown: bool) {
    until(text, || mesh.istiod.page("/debug/syncz"), |page| page.contains(text) == is_shown);
}

/// Has the team's picky sidecar refuse a cluster, and then accept another, which makes istiod forget the error.
fn erase_a_nack(mesh: &Teams, team: usize) {
    let error = format!("{POISON}|db.team-{team}");
    mesh.kube.apply(&subset(team, "db", POISON));
    await_error(mesh, &error, true);
    let mark = new_mark();
    mesh.kube.apply(&subset(team, "api", &mark));
    eventually("the next cluster", || mesh.sidecar(team, 0).runs(&mark));
}

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn a_sound_route_is_blocked_by_an_older_one_and_clears_when_that_is_fixed_or_deleted() {
    let mesh = Teams::start(4, 2, DEFAULTS);
    let (kube, mut server) = (&mesh.kube, mesh.serve(""));
    for team in [0, 1] {
        let (old, sound, mark) = (format!("vs/web.team-{team}"), format!("vs/api.team-{team}"), new_mark());
        kube.apply(&route(team, "web", POISON));
        mesh.wait(&old, "").fails(3, "no poison for me (rejected while this was rolling out)");
        kube.apply(&route(team, "api", &mark));
        await_error(&mesh, &format!("team-{team}/virtual-service/api"), true);
        let said = await_live(&server, &sound, "1 Blocked: 1/2");
        assert_has(&said, &format!("is refusing routes because of VirtualService team-{team}/web:"));
        assert_has(&server.ask("proxies").ok(), &format!("team-{team}/web-0 is refusing config"));
        if team == 0 {
            mesh.edit(team);
        } else {
            kube.delete(&route(team, "web", ""));
        }
        mesh.confirm(&sound, &mark);
    }

    // A resend to that team alone brings the erased error back.
    let written = || kube.beacons_by_namespace("envoyfilter");
    let before = written();
    erase_a_nack(&mesh, 2);
    let new = until(
        "a resend",
        || written().into_iter().filter(|it| !before.contains(it)).collect::<Vec<_>>(),
        |new| !new.is_empty(),
    );
    assert!(new.iter().all(|(namespace, _)| namespace == "team-2"), "{new:?}");
    await_error(&mesh, "poison|db.team-2", true);
    await_live(&server, "dr/db.team-2", "1 Rejected: 1/2");
    let mark = new_mark();
    kube.apply(&subset(2, "db", &mark));
    await_live(&server, "dr/db.team-2", "2 UpToDate");
    mesh.confirm("dr/db.team-2", &mark);
    await_live(&server, "dr/api.team-2", "1 UpToDate");

    // Without the right to resend, the message says what to grant.
    server.stop();
    let role = kube.cluster.get("clusterrole/rollcall-istio");
    let index =
        role["rules"].as_array().unwrap().iter().position(|rule| rule["resources"][0] == "envoyfilters");
    let patch = format!(r#"[{{"op":"remove","path":"/rules/{}"}}]"#, index.unwrap());
    kube.cluster.kubectl(&format!("patch clusterrole/rollcall-istio --type=json -p {patch}"));
    erase_a_nack(&mesh, 3);
    server.start_again();
    assert_has(
        &await_live(&server, "dr/db.team-3", "1 Unconfirmed"),
        "grant it create and patch on envoyfilters",
    );
    kube.cluster.kubectl("annotate dr/api -n team-3 rollcall.dev/recheck=1");
    await_live(&server, "dr/api.team-3", "1 UpToDate");
    await_live(&server, "dr/db.team-3", "1 Unconfirmed");
}

#[test]
#[ignore = "needs a real istiod: run tests/real.sh"]
fn a_first_install_confirms_all_but_what_a_proxy_lacks_whatever_was_refused_before() {
    let mesh = Teams::start(8, 2, DEFAULTS);
    let (kube, mut objects) = (&mesh.kube, Vec::new());
    kube.apply(&route(0, "web", POISON));
    await_error(&mesh, "team-0/virtual-service/web", true);
    for team in 0..7 {
        let marks = [(); 5].map(|()| new_mark());
        let manifests = [
            ("vs/web", route(team, "web", &marks[0])),
            ("vs/api", route(team, "api", &marks[1])),
            ("dr/web", subset(team, "web", &marks[2])),
            ("dr/api", subset(team, "api", &marks[3])),
            ("ap/deny", policy(&format!("team-{team}"), &marks[4])),
        ];
        for ((what, manifest), mark) in manifests.into_iter().zip(marks) {
            kube.apply(&manifest);
            objects.push((format!("{what}.team-{team}"), mark));
        }
    }
    erase_a_nack(&mesh, 7);
    await_error(&mesh, "no poison", false);

    let (started, server) = (Instant::now(), kube.cluster.serve(&mesh.istiod.flag()));
    for (what, mark) in &objects {
        mesh.confirm(what, mark);
    }
    println!("a first install: {} objects were True within {:.1?}", objects.len(), started.elapsed());
    assert_has(
        &kube.await_verdict("dr/db.team-7", "1 Rejected: 1/2"),
        "(rejected while this was rolling out)",
    );
    assert_has(&await_live(&server, "dr/api.team-7", "1 Blocked"), "because of DestinationRule team-7/db");
    let resent: Vec<_> =
        kube.beacons_by_namespace("envoyfilter").into_iter().map(|(namespace, _)| namespace).collect();
    assert_eq!(resent, ["team-0", "team-7"]);

    kube.apply(&route(1, "web", POISON));
    mesh.wait("vs/web.team-1", "").fails(3, "no poison for me");
    let table = server.ask("status -A").ok();
    assert_eq!(table.lines().filter(|row| row.contains("Rejected")).count(), 2, "{table}");

    kube.delete(&subset(7, "db", ""));
    await_live(&server, "dr/api.team-7", "1 UpToDate");
    await_live(&server, "sidecar/default.team-7", "1 UpToDate");
}
