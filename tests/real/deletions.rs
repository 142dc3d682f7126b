//! A deletion is followed across restarts and failovers.

use crate::{
    cluster::Cluster,
    replicas::set::Set,
    report::{Reporter, widgets},
    support::{eventually, report::*},
};

impl Cluster {
    pub(crate) fn await_stored_deletion(&self, is_finished: bool) {
        eventually("the stored deletion", || {
            let stored = self.try_kubectl("get lease/rollcall-deletions -n rollcall-system -o json", "");
            stored.code == 0 && stored.out.contains("finished") == is_finished
        });
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_tracked_objects_deletion_outlives_a_failover_and_its_end_a_restart() {
    let cluster = Cluster::start();
    let w = widgets(&cluster);
    let mut set = Set::start(&cluster, 2, "--track widgets.example.com");
    let held = || {
        let versions = hello("a", "").version("v1", "", &format!("{w}@1")).version("v2", "", "");
        versions.proxies("p", "v2", "v1").observed(&format!("-{w}")).synced()
    };
    let _reporter = Reporter::start(set.server(0).grpc, hello("a", "").settled("v1", &format!("{w}@1"), "p"));
    cluster.await_verdict("widget/w", "1 UpToDate: 1/1");
    cluster.kubectl("delete widget/w");
    cluster.await_stored_deletion(false);

    set.server(0).stop();
    set.leader_among([1]);
    let server = set.server(1);
    let mut reporter = Reporter::start(server.grpc, held());
    server.ask("wait wid/w --for delete --timeout 3s").fails(4, "still hold it: 1");
    reporter.send(say().proxies("p", "v2", "v2"));
    server.ask("wait wid/w --for delete").ok();

    cluster.await_stored_deletion(true);
    server.stop();
    server.start_again();
    server.ask("wait wid/w --for delete").ok();
    server.ask("wait wid/typo --for delete").fails(1, "never seen");
}
