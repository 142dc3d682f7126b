//! Two servers that are not replicas of each other, as in a rolling update.

use std::{thread::sleep, time::Duration};

use rollcall::{
    model::resource::Protocol,
    sim,
    sim::{Proxy, client::Client},
};
use serde_json::json;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    runtime::Runtime,
};

use crate::{
    cluster::Cluster,
    envoy::Envoy,
    support::{
        config::{self, object},
        eventually, free_port,
        process::{Server, verdict},
        until,
    },
};

const SHARED: &str = "Settling: Several servers are running";
/// Several beats and update intervals.
const A_WHILE: Duration = Duration::from_secs(4);

fn shop(name: &str) -> serde_json::Value {
    object("shop", &[config::cluster(name, 1)])
}

/// A port that leads to the first of the servers that listens, as a Service would lead to one that is ready.
fn service(runtime: &Runtime, servers: [&Server; 2]) -> u16 {
    let (port, backends) = (free_port(), servers.map(|server| ([127, 0, 0, 1], server.xds).into()));
    let listener = runtime.block_on(TcpListener::bind(("127.0.0.1", port))).unwrap();
    runtime.spawn(async move {
        let backends: [std::net::SocketAddr; 2] = backends;
        while let Ok((mut near, _)) = listener.accept().await {
            let Ok(mut far) = TcpStream::connect(&backends[..]).await else { continue };
            tokio::spawn(async move { copy_bidirectional(&mut near, &mut far).await });
        }
    });
    port
}

fn annotations(cluster: &Cluster, lease: &str) -> serde_json::Map<String, serde_json::Value> {
    let lease = cluster.get(&format!("lease/rollcall-{lease} -n rollcall-system"));
    lease["metadata"]["annotations"].as_object().unwrap().clone()
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn nothing_new_is_true_beside_a_second_server_and_a_rolling_update_completes() {
    let (cluster, runtime) = (Cluster::start(), Runtime::new().unwrap());
    let mut old = cluster.serve("");
    let new = cluster.serve("");
    let held = Envoy::start_on(service(&runtime, [&old, &new]), "web-1", "", json!([]));
    let prompt = Envoy::start(&new, "web-2", "--delta");
    cluster.apply(shop("first"));
    eventually("config from both servers", || held.has_cluster("first") && prompt.has_cluster("first"));

    held.process.freeze();
    cluster.apply(shop("second"));
    eventually("the edit on the new server's Envoy", || prompt.has_cluster("second"));
    let said = verdict(&cluster.await_verdict("xds/shop", &format!("2 {SHARED}"))["conditions"]);
    for server in [&old, &new] {
        assert!(said.contains(&format!("/127.0.0.1:{}", server.xds)), "{said}");
        assert_eq!(server.await_verdict("shop", "2 Settling"), said);
    }
    sleep(A_WHILE);
    let writes = cluster.status_writes();
    cluster.run("wait xds/shop --timeout 4s").fails(4, "--advertise-addr");
    assert_eq!(cluster.status_writes(), writes, "the servers overwrite each other");
    assert_eq!(annotations(&cluster, "census")["rollcall.dev/proxies"], "2");

    old.stop();
    until("one entry", || annotations(&cluster, "servers"), |entries| entries.len() == 1);
    new.ask("wait xds/shop --timeout 2s").fails(4, "reconnect");
    held.process.thaw();
    cluster.await_verdict("xds/shop", "2 UpToDate: 2/2");
    assert!(held.has_cluster("second"));
    assert!(cluster.audit().iter().all(|request| request.code != 403));
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn replicas_wait_for_the_proxies_of_a_lone_server_that_dies_beside_them() {
    let (cluster, runtime) = (Cluster::start(), Runtime::new().unwrap());
    let _runtime = runtime.enter();
    cluster.apply_roles(include_str!("../../docs/reference/replicas.md"));
    let connect = |server: &Server, proxy: Proxy| {
        Client::start(([127, 0, 0, 1], server.xds).into(), sim::node("default", "web-1", &[]), proxy)
    };
    let mut lone = cluster.serve("");
    let before = connect(&lone, Proxy::new(Protocol::Delta));
    cluster.apply(shop("first"));
    cluster.await_verdict("xds/shop", "1 UpToDate: 1/1");

    let grpc = free_port();
    let mut command = cluster.rollcall("server", &format!("serve --advertise-addr 127.0.0.1:{grpc}"));
    command.env("PILOT_ENABLE_STATUS", "true");
    let replica = Server::spawn_on(command, grpc);
    replica.await_ready();
    cluster.apply(shop("second"));
    cluster.await_verdict("xds/shop", &format!("2 {SHARED}"));

    lone.process.kill();
    let with_config = std::mem::replace(&mut *before.proxy(), Proxy::new(Protocol::Delta));
    drop(before);
    cluster.await_verdict("xds/shop", "2 Settling: Another server has gone silent");
    let _after = connect(&replica, with_config);
    cluster.await_verdict("xds/shop", "2 UpToDate: 1/1");
}
