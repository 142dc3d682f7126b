//! Edits that would break what works are held back.

use serde_json::json;

use super::{
    FRONT, backed_cluster, front,
    rig::{Rig, STATIC},
};
use crate::{
    envoy::{Envoy, backend},
    support::config::*,
};

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_bad_edit_leaves_envoys_on_the_newest_generation_that_they_accepted() {
    let shop = |body| [listener("web", 0, FRONT), reply(FRONT, body)];
    let mut rig = Rig::start(&[(FRONT, &shop("v1"))], "v1");
    let stalled = Envoy::start(&rig.server, "stalled", "");
    rig.await_verdict(FRONT, &["1 UpToDate: 3/3"]);
    stalled.process.freeze();
    for (generation, body) in (2..).zip(["v2", "v3", "v4", "v5"]) {
        rig.put(FRONT, &shop(body));
        rig.fleet.expect(body);
        rig.await_verdict(FRONT, &[&format!("{generation} Propagating: 2/3")]);
    }

    let invalid = with(cluster("blue", 1), "conect_timeout", "1s");
    for (bad, verdict) in [(invalid, "6 Invalid"), (refused_cluster("blue"), "7 Rejected")] {
        rig.put(FRONT, &front("blue", &[&bad]));
        rig.await_verdict(FRONT, &[verdict]);
        rig.flush();
        rig.fleet.expect("v5");
        rig.restart_server();
        rig.expect_everywhere("v5");
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_route_to_a_misspelt_cluster_is_blocked_but_one_to_the_bootstraps_is_not() {
    let blue = backed_cluster("blue", "blue");
    let mut rig = Rig::start(&[(FRONT, &front("blue", &[&blue]))], "blue");
    rig.put(FRONT, &front("bleu", &[&blue]));
    rig.await_verdict(FRONT, &["2 Blocked", "bleu"]);
    rig.expect_everywhere("blue");

    rig.put(FRONT, &[listener("web", 0, "renamed"), routes("renamed", "bleu"), blue.clone()]);
    rig.await_verdict(FRONT, &["3 Blocked", "bleu"]);
    rig.expect_everywhere("blue");

    rig.put(FRONT, &front(STATIC, &[]));
    rig.fleet.expect(STATIC);
    rig.await_verdict(FRONT, &["4 UpToDate: 6/6"]);
    rig.expect_everywhere(STATIC);
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_listener_moves_to_a_table_whose_cluster_is_in_the_bootstrap() {
    let mut rig = Rig::start(&[(FRONT, &front("blue", &[&backed_cluster("blue", "blue")]))], "blue");
    rig.put(FRONT, &[listener("web", 0, "renamed"), routes("renamed", STATIC)]);
    rig.fleet.expect(STATIC);
    rig.await_verdict(FRONT, &["2 UpToDate: 2/2"]);
    rig.expect_everywhere(STATIC);
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_tcp_proxy_to_a_misspelt_cluster_is_blocked_but_one_to_the_bootstraps_is_not() {
    let to = |cluster| [tcp_listener("web", 0, cluster), backed_cluster("blue", "blue")];
    let mut rig = Rig::start(&[(FRONT, &to("blue"))], "blue");
    rig.put(FRONT, &to("bleu"));
    rig.await_verdict(FRONT, &["2 Blocked", "bleu"]);
    rig.restart_server();
    rig.expect_everywhere("blue");

    rig.put(FRONT, &to(STATIC));
    rig.fleet.expect(STATIC);
    rig.await_verdict(FRONT, &["3 UpToDate: 4/4"]);
    // The listener is then sent as it was written.
    rig.restart_server();
    rig.expect_everywhere(STATIC);
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn the_check_of_a_listeners_cluster_takes_no_connection_from_its_default_filter_chain() {
    let name = "type.googleapis.com/envoy.extensions.matching.common_inputs.network.v3.DestinationPortInput";
    let action = json!({"name": "none", "typed_config": {"@type": "type.googleapis.com/google.protobuf.StringValue", "value": "none"}});
    let matcher = json!({"matcher_tree": {
        "input": {"name": "port", "typed_config": {"@type": name}},
        "exact_match_map": {"map": {"1": {"action": action}}},
    }});
    for matcher in [None, Some(matcher)] {
        let to = |cluster| {
            let mut listener = tcp_listener("web", 0, cluster);
            let fields = listener.as_object_mut().unwrap();
            let chain = fields.remove("filter_chains").unwrap()[0].take();
            fields.insert("default_filter_chain".to_owned(), chain);
            fields.extend(matcher.clone().map(|matcher| ("filter_chain_matcher".to_owned(), matcher)));
            [listener, backed_cluster("blue", "blue")]
        };
        let mut rig = Rig::start(&[(FRONT, &to("blue"))], "blue");
        rig.put(FRONT, &to("bleu"));
        rig.await_verdict(FRONT, &["2 Blocked", "bleu"]);
        rig.put(FRONT, &to(STATIC));
        rig.fleet.expect(STATIC);
        rig.await_verdict(FRONT, &["3 UpToDate: 2/2"]);
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_cluster_stays_while_another_objects_route_names_it() {
    let [blue, green] = ["blue", "green"].map(|name| [backed_cluster(name, name)]);
    let mut rig = Rig::start(&[("backend", &blue), (FRONT, &front("blue", &[]))], "blue");
    rig.put("backend", &[cluster("unused", 1)]);
    rig.await_verdict("backend", &["2 Blocked", FRONT]);
    rig.expect_everywhere("blue");

    rig.put("backend", &blue);
    rig.await_verdict("backend", &["3 UpToDate: 4/4"]);
    rig.delete("backend");
    rig.await_verdict("backend", &["Blocked", FRONT]);
    rig.expect_everywhere("blue");

    rig.put(FRONT, &front("green", &[&green[0]]));
    rig.fleet.expect("green");
    rig.server.ask("wait xds/backend --for delete --timeout 60s").ok();
    assert_eq!(rig.fleet.has_cluster("blue"), [false; 2]);
    rig.fleet.expect("green");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_working_cluster_stays_until_its_new_endpoints_exist() {
    let mut rig = Rig::start(&[(FRONT, &front("shop", &[&backed_cluster("shop", "blue")]))], "blue");
    rig.put(FRONT, &front("shop", &[&eds_cluster("shop", 1)]));
    rig.await_verdict(FRONT, &["2 Blocked", "ClusterLoadAssignment \"shop\""]);
    rig.expect_everywhere("blue");

    rig.put("endpoints", &[endpoints("shop", backend("green"))]);
    rig.fleet.expect("green");
    rig.await_verdict(FRONT, &["2 UpToDate: 4/4"]);
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn an_older_object_does_not_take_a_name_that_a_newer_one_serves() {
    let mut rig = Rig::without_traffic(&[("older", &[cluster("unused", 1)])], "", "");
    rig.put(FRONT, &front("shop", &[&backed_cluster("shop", "blue")]));
    rig.await_verdict(FRONT, &["1 UpToDate: 2/2"]);
    rig.fleet.start_traffic("blue");

    rig.put("older", &[backed_cluster("shop", "green")]);
    rig.await_verdict("older", &["2 Blocked", FRONT]);
    rig.restart_server();
    rig.expect_everywhere("blue");
    rig.await_verdict(FRONT, &["1 UpToDate: 4/4"]);
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_selector_that_matches_no_proxy_is_applied_only_if_that_is_allowed() {
    let resources = front("blue", &[&backed_cluster("blue", "blue")]);
    let selecting = |app| with(object(FRONT, &resources), "spec.selector.matchLabels.app", app);
    let mut rig = Rig::start(&[(FRONT, &resources)], "blue");
    rig.put_object(&selecting("web"));
    rig.await_verdict(FRONT, &["2 UpToDate: 2/2"]);
    rig.put_object(&selecting("wbe"));
    rig.await_verdict(FRONT, &["3 Blocked", "rollcall.dev/allow-empty"]);
    rig.expect_everywhere("blue");

    let allowed = json!({"rollcall.dev/allow-empty": "true"});
    rig.put_object(&with(selecting("wbe"), "metadata.annotations", allowed));
    // They count for as long as the listener drains.
    rig.server.await_verdict(FRONT, "3 UpToDate");
    assert!(rig.fleet.envoys.iter().all(|envoy| envoy.stat("listener_manager.total_listeners_active") == 0));
}
