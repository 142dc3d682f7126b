//! Watches that die without a word.

use std::future::pending;

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    runtime::Runtime,
    sync::watch,
};

use crate::{
    cluster::Cluster,
    envoy::Envoy,
    support::{
        config::{self, object},
        eventually, free_port,
        process::{Server, rollcall},
    },
};

/// After a change of `epoch`, the connections from before it stay open and carry nothing, as when a NAT forgets them.
async fn forgetful_relay(listener: TcpListener, to: String, epoch: watch::Sender<()>) {
    while let Ok((mut near, _)) = listener.accept().await {
        let (to, mut epoch) = (to.clone(), epoch.subscribe());
        tokio::spawn(async move {
            let mut far = TcpStream::connect(to).await.unwrap();
            tokio::select! {
                biased;
                _ = epoch.changed() => {}
                _ = copy_bidirectional(&mut near, &mut far) => return,
            }
            pending::<()>().await;
        });
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn every_watch_comes_back_after_its_connection_has_died_with_no_reset() {
    let (cluster, runtime, epoch) = (Cluster::start(), Runtime::new().unwrap(), watch::Sender::new(()));
    cluster.kubectl("create namespace istio-system");
    cluster.apply_roles(include_str!("../../docs/reference/istio.md"));
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let (kubeconfig, apiserver) = cluster.kubeconfig_through(listener.local_addr().unwrap().port());
    runtime.spawn(forgetful_relay(listener, apiserver, epoch.clone()));
    let mut command = rollcall(&format!("serve --istio-read-only --istiod http://127.0.0.1:{}", free_port()));
    command.env("KUBECONFIG", kubeconfig.path()).env("PILOT_ENABLE_STATUS", "true");
    let server = Server::start(command);
    let envoy = Envoy::start(&server, "web-1", "");
    cluster.apply(object("shop", &[config::cluster("before", 1)]));
    cluster.await_verdict("xds/shop", "1 UpToDate: 1/1");

    // The Pods are watched twice: for the analysis, and for their deletions.
    let watched = [("xdsconfigs", 1), ("services", 1), ("namespaces", 1), ("pods", 2)];
    let have_listed = |times: usize| {
        let audit = cluster.audit();
        let lists = |resource| audit.iter().filter(|it| it.verb == "list" && it.resource == resource).count();
        watched.map(|(resource, watches)| lists(resource) + watches * times)
    };
    let expected = have_listed(1);
    epoch.send_replace(());
    let died = std::time::Instant::now();
    cluster.apply(object("shop", &[config::cluster("after", 1)]));
    eventually("new lists", || have_listed(0).iter().zip(expected).all(|(seen, expected)| *seen >= expected));
    println!("every watch was back after {:.1?}", died.elapsed());
    cluster.await_verdict("xds/shop", "2 UpToDate: 1/1");
    assert!(envoy.has_cluster("after"));
}
