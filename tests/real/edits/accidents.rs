//! What happens only in a cluster: objects that are replaced, and a replica that lags.

use serde_json::json;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};

use super::{FRONT, backed_cluster, front, rig::Fleet};
use crate::{
    cluster::Cluster,
    replicas::set::Set,
    support::config::{cluster as unused, object},
};

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn no_request_fails_when_an_object_is_replaced_or_a_cluster_moves_between_objects() {
    let cluster = Cluster::start();
    let server = cluster.serve("");
    let mut fleet = Fleet::start([server.xds; 2], "");
    let blue = [backed_cluster("blue", "blue")];
    let shop = object(FRONT, &front("blue", &[&blue[0]]));
    cluster.apply(&shop);
    cluster.await_verdict(&format!("xds/{FRONT}"), "1 UpToDate: 2/2");
    fleet.start_traffic("blue");

    cluster.try_kubectl("replace --force -f -", &shop.to_string()).ok();
    cluster.run(&format!("wait xds/{FRONT} --timeout 60s")).ok();
    fleet.expect("blue");

    // The object that drops the cluster comes first. It has the route too, and then it does not.
    let moves = [
        [object(FRONT, &front("blue", &[])), object("first", &blue)],
        [object("first", &[unused("unused", 1)]), object("second", &blue)],
    ];
    for items in moves {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
        cluster.apply(&list);
        for item in &items {
            let name = item["metadata"]["name"].as_str().unwrap();
            cluster.run(&format!("wait xds/{name} --timeout 60s")).ok();
        }
        fleet.expect("blue");
    }
    fleet.expect_of_newcomers(&server, "blue");
}

/// Sends one Envoy's connections to these ports in turn, and counts them. `cut` ends the one that is open.
async fn steer(listener: TcpListener, ports: [u16; 3], cut: watch::Sender<()>, count: watch::Sender<usize>) {
    for port in ports {
        let (mut near, _) = listener.accept().await.unwrap();
        let mut far = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        let mut cut = cut.subscribe();
        count.send_modify(|count| *count += 1);
        tokio::spawn(async move {
            tokio::select! {
                _ = cut.changed() => {}
                _ = copy_bidirectional(&mut near, &mut far) => {}
            }
        });
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn an_envoy_that_moves_to_a_replica_without_the_api_server_keeps_its_config_and_moves_on() {
    let cluster = Cluster::start();
    let set = Set::start(&cluster, 2, "");
    let [current, lagging] = [0, 1].map(|at| &set.replicas[at]);
    let (cut, connections) = (watch::Sender::new(()), watch::Sender::new(0));
    let ports = [(); 2].map(|()| {
        let listener = set.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let turns = [current, lagging, current].map(|replica| replica.server.xds);
        set.runtime.spawn(steer(listener, turns, cut.clone(), connections.clone()));
        port
    });
    let mut fleet = Fleet::start(ports, "");
    let shop = |colour| object(FRONT, &front(colour, &[&backed_cluster(colour, colour)]));
    cluster.apply(shop("blue"));
    cluster.await_verdict(&format!("xds/{FRONT}"), "1 UpToDate: 2/2");
    fleet.start_traffic("blue");

    lagging.line.send_replace(false);
    cluster.apply(shop("green"));
    fleet.expect("green");
    cut.send_replace(());
    fleet.until("both Envoys back on the first replica", || *connections.borrow(), |count| *count == 6);
    fleet.expect_of_newcomers(&current.server, "green");

    lagging.line.send_replace(true);
    cluster.await_verdict(&format!("xds/{FRONT}"), "2 UpToDate: 4/4");
    fleet.expect("green");
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_follower_stores_a_good_generation_that_the_leader_never_saw() {
    let cluster = Cluster::start();
    let mut set = Set::start(&cluster, 2, "");
    let mut fleet = Fleet::start([set.replicas[1].server.xds; 2], "");
    let shop = |colour| object(FRONT, &front(colour, &[&backed_cluster(colour, colour)]));
    cluster.apply(shop("blue"));
    cluster.await_verdict(&format!("xds/{FRONT}"), "1 UpToDate: 2/2");
    fleet.start_traffic("blue");

    set.replicas[0].line.send_replace(false);
    cluster.apply(shop("green"));
    fleet.expect("green");
    cluster.apply(object(FRONT, &[unused("", 1)]));
    fleet.until("the revision of generation 2", || cluster.revisions(), |stored| stored.contains(&2));
    assert_eq!(set.replicas[1].server.metric("rollcall_leader"), Some(0.0));

    for replica in [0, 1] {
        set.server(replica).process.kill();
    }
    set.server(1).start_again();
    cluster.await_verdict(&format!("xds/{FRONT}"), "3 Invalid");
    fleet.expect_of_newcomers(&set.replicas[1].server, "green");
}
