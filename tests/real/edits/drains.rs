//! What a draining listener uses stays for its open connections, and holds up no verdict.

use serde_json::Value;

use super::{FRONT, backed_cluster, rig::Rig};
use crate::support::config::*;

fn inline(colour: &'static str) -> Vec<Value> {
    vec![inline_listener("web", 0, colour), backed_cluster(colour, colour)]
}

/// The route table has the cluster's name.
fn through_table(colour: &'static str) -> Vec<Value> {
    vec![listener("web", 0, colour), routes(colour, colour), backed_cluster(colour, colour)]
}

/// Moves new connections from blue to green.
fn start_draining(resources: fn(&'static str) -> Vec<Value>) -> Rig {
    let mut rig = Rig::start(&[(FRONT, &resources("blue"))], "blue");
    rig.put(FRONT, &resources("green"));
    rig.fleet.expect("green");
    rig.await_verdict(FRONT, &["2 UpToDate: 2/2", "Draining"]);
    assert_still_draining(&mut rig);
    rig
}

#[track_caller]
fn assert_still_draining(rig: &mut Rig) {
    rig.flush();
    rig.fleet.expect("green");
    assert!(rig.fleet.still_answers("blue"), "no connection is open on the old listener");
    rig.server.ask(&format!("wait xds/{FRONT} --timeout 60s")).ok();
    rig.server.ask(&format!("wait xds/{FRONT} --for drain --timeout 0s")).fails(4, "Draining");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn the_cluster_of_old_inline_routes_stays_through_a_restart() {
    let mut rig = start_draining(inline);
    rig.restart_server();
    assert_still_draining(&mut rig);
    rig.expect_everywhere("green");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_renamed_route_table_is_true_at_once_and_so_are_later_edits() {
    let mut rig = start_draining(through_table);
    rig.put(FRONT, &[listener("web", 0, "green"), reply("green", "later")]);
    rig.fleet.expect("later");
    rig.await_verdict(FRONT, &["3 UpToDate: 2/2", "Draining"]);
    rig.expect_everywhere("later");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn the_old_cluster_goes_when_the_drain_ends() {
    let rig = Rig::without_traffic(&[(FRONT, &inline("blue"))], "--proxy-drain-time 2s", "--drain-time-s 1");
    let edits = [(2, "blue", "green", through_table("green")), (3, "green", "red", through_table("red"))];
    for (generation, old, new, resources) in edits {
        rig.put(FRONT, &resources);
        rig.await_verdict(FRONT, &[&format!("{generation} UpToDate: 2/2")]);
        rig.server.ask(&format!("wait xds/{FRONT} --for drain --timeout 60s")).ok();
        assert_eq!(rig.fleet.has_cluster(old), [false; 2]);
        assert!(rig.fleet.envoys.iter().all(|envoy| envoy.request() == new));
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn the_cluster_of_a_deleted_listener_stays_for_its_open_connections_through_a_restart() {
    let (web, blue) = ([inline_listener("web", 0, "blue")], [backed_cluster("blue", "blue")]);
    let mut rig = Rig::without_traffic(&[(FRONT, &web), ("backends", &blue)], "", "");
    rig.delete(FRONT);
    rig.server.ask(&format!("wait xds/{FRONT} --for delete --timeout 60s")).ok();
    rig.restart_server();
    rig.server.ask(&format!("wait xds/{FRONT} --for delete --timeout 0s")).ok();

    rig.put("backends", &[backed_cluster("green", "green")]);
    rig.await_verdict("backends", &["2 UpToDate: 2/2", "Draining"]);
    rig.flush();
    assert_eq!(rig.fleet.has_cluster("blue"), [true; 2]);
}
