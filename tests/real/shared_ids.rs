//! Two Envoys with one node id.

use crate::{
    cluster::Cluster,
    envoy::Envoy,
    support::{
        config::{self, object},
        eventually,
    },
};

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn the_one_that_has_just_disconnected_keeps_its_place_and_one_warning_names_the_id() {
    let cluster = Cluster::start();
    // So that no slowness of the test can pass for the end of the grace period.
    let server = cluster.serve("--proxy-grace 10m");
    let [mut gone, stays] = ["", "--delta"].map(|flags| Envoy::start(&server, "web", flags));
    cluster.apply(object("shop", &[config::cluster("before", 1)]));
    eventually("both Envoys", || gone.has_cluster("before") && stays.has_cluster("before"));
    cluster.await_verdict("xds/shop", "1 UpToDate: 1/1");

    gone.process.kill();
    cluster.apply(object("shop", &[config::cluster("after", 1)]));
    eventually("the edit", || stays.has_cluster("after") && !stays.has_cluster("before"));
    cluster.run("wait xds/shop --timeout 2s").fails(4, "0/1 proxies up to date");
    let back = Envoy::start(&server, "web", "");
    cluster.await_verdict("xds/shop", "2 UpToDate: 1/1");
    assert!(back.has_cluster("after"));
    let log = server.process.log();
    let warnings: Vec<_> = log.lines().filter(|line| line.contains("this node id")).collect();
    assert!(warnings.len() == 1 && warnings[0].contains("default/web"), "{log}");
}
