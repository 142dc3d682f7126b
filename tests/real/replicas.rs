//! Several replicas give one verdict, and no fault of one makes it early.

mod cut_off;
mod fleet;
mod limits;
mod revisions;
pub(crate) mod set;
mod steady_edits;

use std::{net::SocketAddr, time::Duration};

use rollcall::{
    model::resource::Protocol,
    sim,
    sim::{
        Proxy,
        client::{Client, Pace},
    },
};
use serde_json::{Value, json};

use self::{fleet::Fleet, set::Set};
use crate::{
    cluster::Cluster,
    envoy::Envoy,
    support::{
        config::{self, object, refused_cluster},
        eventually, get, http_as, until,
    },
};

fn leases(cluster: &Cluster) -> Vec<String> {
    let names = cluster.kubectl("get leases -n rollcall-system -l rollcall.dev/lease -o name");
    names.lines().map(|name| name.rsplit_once("/rollcall-").unwrap().1.to_owned()).collect()
}

fn lease(cluster: &Cluster, name: &str) -> Value {
    cluster.get(&format!("lease/rollcall-{name} -n rollcall-system"))
}

/// Returns once the replica has renewed its Lease that many times, five seconds apart.
fn await_renewals(cluster: &Cluster, replica: usize, times: usize) {
    let renewed = || lease(cluster, &format!("member-r{replica}"))["spec"]["renewTime"].take();
    for _ in 0..times {
        let last = renewed();
        until("a renewal", renewed, |now| *now != last);
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_thousand_proxies_see_no_early_true_whatever_happens_to_the_replicas() {
    let cluster = Cluster::start();
    let mut set = Set::start(&cluster, 3, "--proxy-grace 1m --patience 2m --drain-time 3s");
    let fleet = Fleet::start(&cluster, &set, 1000);
    fleet.roll_out(&set, "still");
    let still = cluster.get("xds/still");
    assert_eq!(still["status"]["proxies"], "1000/1000");
    let editor = fleet.editor.clone();
    let edits = set.runtime.spawn(async move {
        for name in ["a", "b", "c"].into_iter().cycle() {
            editor.edit(name).await;
            // In a debug build, an edit for this fleet takes about a second of CPU.
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    });
    fleet.roll_out(&set, "probe");

    let killed = set.leader();
    set.server(killed).process.kill();
    fleet.roll_out(&set, "probe");
    set.server(killed).start_again();

    // Its proxies stay connected, and so keep old config.
    let leader = set.leader();
    let follower = (0..3).find(|at| ![leader, killed].contains(at)).unwrap();
    set.server(follower).process.freeze();
    let generation = set.runtime.block_on(fleet.editor.edit("probe"));
    let silent = format!("{generation} SourceUnavailable: Replica r{follower} is silent");
    cluster.await_verdict("xds/probe", &format!("{silent}, and not all of its proxies have reconnected"));
    set.server(follower).process.thaw();
    cluster.await_verdict("xds/probe", &format!("{generation} UpToDate: 1000/1000"));

    // First a follower and then the leader, each for longer than its Lease lasts.
    for cut_off in [follower, leader] {
        set.replicas[cut_off].line.send_replace(false);
        let generation = set.runtime.block_on(fleet.editor.edit("probe"));
        let leader = set.leader_among((0..3).filter(|at| *at != cut_off));
        await_renewals(&cluster, leader, if cut_off == follower { 4 } else { 1 });
        fleet.assert_no_early_true();
        cluster
            .await_verdict("xds/probe", &format!("{generation} Settling: Waiting for replica r{cut_off} to"));
        set.replicas[cut_off].line.send_replace(true);
        cluster.await_verdict("xds/probe", &format!("{generation} UpToDate: 1000/1000"));
    }

    for replica in 0..3 {
        set.server(replica).stop();
        set.server(replica).start_again();
        fleet.roll_out(&set, "probe");
    }
    assert!(!edits.is_finished());
    assert!(fleet.assert_no_early_true() >= 9);
    assert_eq!(cluster.get("xds/still"), still);
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_follower_gives_the_leaders_answers_and_a_handover_writes_nothing() {
    let cluster = Cluster::start();
    let mut set = Set::start(&cluster, 2, "--pod-uid 11111111-2222-3333-4444-555555555555 --proxy-grace 5m");
    let _envoys = [Envoy::start(set.server(0), "web-0", ""), Envoy::start(set.server(1), "web-1", "--delta")];
    until("both Envoys", || set.proxies(), |counts| counts == &["1", "1"]);
    cluster.apply(object("shop", &[config::cluster("shop", 1)]));
    cluster.await_verdict("xds/shop", "1 UpToDate: 2/2");
    let member = lease(&cluster, "member-r1");
    assert_eq!(
        member["metadata"]["annotations"],
        json!({"rollcall.dev/address": format!("127.0.0.1:{}", set.server(1).grpc)})
    );
    assert_eq!(member["metadata"]["ownerReferences"][0]["name"], "r1");

    let follower = set.server(1);
    follower.await_verdict("shop", "1 UpToDate: 2/2");
    assert_eq!(http_as("localhost", follower.http, "/api/v1/gate/xds/default/shop").unwrap().0, 200);
    assert_eq!(http_as("localhost", follower.http, "/api/v1/gate/xds/default/none").unwrap().0, 404);
    let exported = get(follower.http, "/metrics");
    assert!(exported.contains("rollcall_leader 0") && !exported.contains("rollcall_objects{"), "{exported}");

    // The follower has to know which generation to fall back to.
    cluster.apply(object("shop", &[refused_cluster("shop")]));
    let status = until(
        "both refusals",
        || cluster.get("xds/shop")["status"].take(),
        |status| status["progress"]["rejected"] == 2,
    );
    assert!(status["rejections"][1]["error"].as_str().unwrap().contains("cluster provided LB"), "{status}");
    let late = Envoy::start(set.server(1), "web-2", "");
    until("the last good cluster", || get(late.admin, "/clusters"), |clusters| clusters.contains("shop::"));
    cluster.apply(object("shop", &[config::cluster("shop", 2)]));
    cluster.await_verdict("xds/shop", "3 UpToDate: 3/3");
    eventually("the stored revision", || cluster.revisions() == [3]);

    set.add(&cluster, "");
    let writes = || {
        let is_write = |verb: &str| !["get", "list", "watch"].contains(&verb);
        cluster
            .audit()
            .iter()
            .filter(|request| is_write(&request.verb) && request.resource != "leases")
            .count()
    };
    let before = writes();
    set.server(0).stop();
    let leader = set.leader();
    await_renewals(&cluster, leader, 1);
    assert_eq!(
        (writes(), leases(&cluster)),
        (before, ["leader", "member-r1", "member-r2"].map(String::from).into())
    );
    assert!(cluster.audit().iter().all(|request| request.code != 403));

    // The Envoy that knows only the stopped replica's address keeps its place.
    cluster.apply(object("shop", &[config::cluster("shop", 3)]));
    cluster.await_verdict("xds/shop", "4 Settling: Waiting for the proxies of replica r0 to reconnect.");
    set.server(0).start_again();
    cluster.await_verdict("xds/shop", "4 UpToDate: 3/3");
    eventually("the stored revision", || cluster.revisions() == [4]);

    // With nobody to ask, a follower does not answer from its own count.
    let follower = (0..3).find(|at| *at != leader).unwrap();
    set.replicas[follower].line.send_replace(false);
    set.server(leader).process.kill();
    assert_eq!(http_as("localhost", set.server(follower).http, "/api/v1/objects").unwrap().0, 503);
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_deletion_waits_for_every_replica_and_old_connections_move_to_a_new_one() {
    let cluster = Cluster::start();
    let mut set = Set::start(&cluster, 2, "");
    let start = |set: &Set, id: &str, replicas: &[usize]| {
        let _runtime = set.runtime.enter();
        let address = |at: &usize| SocketAddr::from(([127, 0, 0, 1], set.replicas[*at].server.xds));
        Client::start_among(
            replicas.iter().map(address).collect(),
            sim::node("default", id, &[]),
            Proxy::new(Protocol::Delta),
        )
    };
    let held = start(&set, "held", &[1]);
    cluster.apply(object("shop", &[config::cluster("shop", 1)]));
    cluster.await_verdict("xds/shop", "1 UpToDate: 1/1");
    held.set_pace(Pace::Held);
    cluster.kubectl("delete xds/shop");
    let ask = || set.server(0).ask("wait xds/shop -n default --for delete --timeout 1s");
    until("the end of the grace", ask, |ran| !ran.err.contains("a few seconds more"))
        .fails(4, "default/held");
    set.server(0).stop();
    set.server(1).ask("wait xds/shop -n default --for delete --timeout 2s").fails(4, "");
    held.set_pace(Pace::PROMPT);
    set.server(1).ask("wait xds/shop -n default --for delete --timeout 90s").ok();
    eventually("the end of its revision", || cluster.revisions().is_empty());

    set.add(&cluster, "--max-connection-age 2s");
    let _mover = start(&set, "mover", &[2, 1]);
    until("the move", || set.proxies(), |counts| counts == &["down", "2", "0"]);

    // A second process with a replica's name is its successor.
    let mut usurper = cluster.serve("--advertise-addr 127.0.0.1:1 --pod-name r2");
    assert!(!set.server(2).process.wait().success());
    assert!(set.server(2).process.log().contains("another process has taken this replica's name"));
    usurper.stop();
}
