//! Several replicas beside one istiod.

use std::thread::sleep;

use super::{IDLE, Kube, route, served::Served};
use crate::replicas::set::Set;

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn only_the_leader_runs_rounds_and_each_leader_starts_afresh() {
    let kube = Kube::start();
    let model = Served::start(&kube, 1, 2);
    let mut set = Set::start(&kube.cluster, 2, &format!("{} --istio-round-interval 0s", model.flags));
    kube.apply(&route("web", "first"));
    kube.await_verdict("vs/web", "1 UpToDate: 2/2");
    assert!(set.server(1).ask("status vs/web").ok().contains("2/2 proxies up to date."));
    assert!(!set.server(1).process.log().contains("watching istiod"));

    sleep(IDLE);
    let (stored, beacons) = (kube.get("vs/web"), kube.beacons("telemetry"));
    set.replicas[0].line.send_replace(false);
    set.server(1).process.await_log("watching istiod");
    assert_eq!(set.server(0).metric(r#"rollcall_proxies{source="istiod"}"#), None);
    set.server(1).ask("wait vs/web --timeout 60s").ok();
    assert_eq!((kube.get("vs/web"), kube.beacons("telemetry")), (stored, beacons));
    assert!(beacons > 0);

    // The first leader comes back to an object that it must not remember.
    kube.apply(&route("web", "second"));
    kube.await_verdict("vs/web", "2 UpToDate: 2/2");
    set.replicas[0].line.send_replace(true);
    set.server(1).stop();
    kube.apply(&route("web", "third"));
    kube.await_verdict("vs/web", "3 UpToDate: 2/2");
    assert_eq!(set.server(0).metric(r#"rollcall_proxies{source="istiod"}"#), Some(2.0));
}
