//! A replica that reaches neither the API server nor the leader.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use serde_json::Value;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};

use super::Set;
use crate::{
    cluster::Cluster,
    envoy::Envoy,
    support::{
        config::{self, object},
        eventually, free_port,
        line::relay,
        until,
    },
};

/// As a Service does, it picks a replica for each connection, and not for each stream.
async fn balance(listener: TcpListener, ports: [u16; 2], picks_second: Arc<AtomicBool>) {
    while let Ok((mut near, _)) = listener.accept().await {
        let port = ports[usize::from(picks_second.load(Ordering::Relaxed))];
        tokio::spawn(async move {
            if let Ok(mut far) = TcpStream::connect(("127.0.0.1", port)).await {
                _ = copy_bidirectional(&mut near, &mut far).await;
            }
        });
    }
}

fn shop(name: &str) -> Value {
    object("shop", &[config::cluster(name, 1)])
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn it_sends_its_proxies_away_before_true_and_still_gives_a_new_pod_its_config() {
    let cluster = Cluster::start();
    let mut set = Set::start(&cluster, 1, "");
    let bind = |set: &Set| set.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let (to_peer, from_leader, grpc) = (watch::Sender::new(true), bind(&set), free_port());
    let advertised = from_leader.local_addr().unwrap().port();
    set.runtime.spawn(relay(from_leader, format!("127.0.0.1:{grpc}"), to_peer.clone()));
    set.add_at(&cluster, "", grpc, advertised);
    let (service, picks_second) = (bind(&set), Arc::new(AtomicBool::new(true)));
    let (xds, ports) = (service.local_addr().unwrap().port(), [0, 1].map(|at| set.replicas[at].server.xds));
    set.runtime.spawn(balance(service, ports, picks_second.clone()));

    let _steady = Envoy::start(set.server(0), "steady", "");
    let envoys =
        [("web-1", ""), ("web-2", "--delta")].map(|(id, flags)| Envoy::start_on(xds, id, flags, Value::Null));
    cluster.apply(shop("before"));
    cluster.await_verdict("xds/shop", "1 UpToDate: 3/3");

    set.replicas[1].line.send_replace(false);
    to_peer.send_replace(false);
    cluster.apply(shop("after"));
    set.server(1).process.await_log("cut off from the API server");
    let new_pod = Envoy::start_on(set.server(1).xds, "new", "", Value::Null);
    eventually("the new pod's config", || new_pod.has_cluster("before"));
    drop(new_pod);

    // For as long as the Service sends them back to that replica, they are refused, and the leader waits.
    let refused = |id| format!("connect to another proxy=\"default/{id}\"");
    set.server(1).process.await_log(&refused("web-1"));
    set.server(1).process.await_log(&refused("web-2"));
    until("no stream there", || set.proxies(), |counts| counts[1] == "0");
    let wait = || cluster.run("wait xds/shop --timeout 0s");
    until("a silent replica", wait, |ran| !ran.err.contains("Waiting for replica r1"))
        .fails(4, "r1 is silent");
    picks_second.store(false, Ordering::Relaxed);
    cluster.await_verdict("xds/shop", "2 UpToDate: 3/3");
    assert!(envoys.iter().all(|envoy| envoy.has_cluster("after")));
}
