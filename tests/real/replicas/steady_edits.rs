//! Edits that come faster than one proxy takes them.

use std::{thread::sleep, time::Duration};

use rollcall::{
    model::resource::{Key, Protocol, ResourceType},
    sim,
    sim::{
        Proxy,
        client::{Client, Pace},
    },
};
use serde_json::{Value, json};

use super::Set;
use crate::{
    cluster::Cluster,
    envoy::Envoy,
    support::{
        config::{self, object},
        process::Process,
    },
};

/// Each generation adds a cluster, so a proxy's clusters show how far it has got.
fn shop(generation: usize) -> Value {
    object("shop", &(1..=generation).map(|at| config::cluster(&format!("c{at}"), 1)).collect::<Vec<_>>())
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_wait_on_the_stored_status_ends_though_a_followers_proxy_never_has_the_present_generation() {
    let cluster = Cluster::start();
    let mut set = Set::start(&cluster, 2, "");
    let envoy = Envoy::start(set.server(0), "quick", "");
    let slow = {
        let _runtime = set.runtime.enter();
        let follower = ([127, 0, 0, 1], set.replicas[1].server.xds).into();
        Client::start(follower, sim::node("default", "slow", &[]), Proxy::new(Protocol::Delta))
    };
    cluster.apply(shop(1));
    cluster.await_verdict("xds/shop", "1 UpToDate: 2/2");
    let has_it =
        || slow.proxy().running(&Key::new(ResourceType::Cluster, "c5")).is_some() && envoy.has_cluster("c5");

    slow.set_pace(Pace::After(Duration::from_secs(3)));
    let mut wait =
        Process::spawn(&mut cluster.rollcall("admin", "wait xds/shop --generation 5 --timeout 60s"));
    let mut generation = 1;
    while wait.is_running() {
        generation += 1;
        let patch = json!({"spec": shop(generation)["spec"]}).to_string();
        cluster.try_kubectl("patch xds/shop --type merge --patch-file /dev/stdin", &patch).ok();
        sleep(Duration::from_millis(100));
    }
    assert!(wait.wait().success() && has_it(), "{}", wait.log());
    assert!(wait.log().contains("Every proxy has generation"), "{}", wait.log());
}
