//! A replica and the revisions that another has stored.

use rollcall::{
    engine::Engine,
    kubernetes::Access,
    server::{shared_engine::SharedEngine, store::revisions::Revisions},
    sources::ads,
};
use tokio::{net::TcpListener, runtime::Runtime, sync::watch};
use tokio_util::sync::CancellationToken;

use super::Set;
use crate::{
    cluster::Cluster,
    envoy::Envoy,
    support::{
        config::{self, object},
        eventually, free_port,
        line::relay,
    },
};

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn the_revision_of_an_object_that_its_watch_never_shows_goes_when_the_object_has() {
    let cluster = Cluster::start();
    let mut server = cluster.serve("");
    cluster.apply(object("gone", &[config::cluster("a", 1)]));
    for timeout in [1, 2] {
        cluster.apply(object("unseen", &[config::cluster("b", timeout)]));
    }
    eventually("both revisions", || cluster.revisions() == [1, 2]);
    server.stop();
    cluster.kubectl("delete xds gone");

    let (runtime, shared) =
        (Runtime::new().unwrap(), SharedEngine::new(Engine::new(ads::Settings::default(), None, true)));
    let access = Access { kubeconfig: Some(cluster.kubeconfig("server")), context: None };
    let schema = rollcall::validation::envoy::Schema::load(&[]).unwrap().into();
    let mut revisions = Revisions::new(runtime.block_on(access.client()).unwrap(), "rollcall-system", schema);
    runtime.block_on(revisions.take_over(&shared)).unwrap();
    runtime.spawn(async move { revisions.keep(&shared, &CancellationToken::new()).await });
    eventually("the end of the first revision", || cluster.revisions() == [2]);

    cluster.kubectl("delete xds unseen");
    eventually("the review", || cluster.revisions().is_empty());
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_replica_that_missed_the_valid_generations_of_an_invalid_object_reads_them() {
    let cluster = Cluster::start();
    let mut set = Set::start(&cluster, 1, "--patience 2s");
    let from_leader = set.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let (to_peer, advertised, grpc) =
        (watch::Sender::new(true), from_leader.local_addr().unwrap().port(), free_port());
    set.runtime.spawn(relay(from_leader, format!("127.0.0.1:{grpc}"), to_peer.clone()));
    set.add_at(&cluster, "--patience 2s", grpc, advertised);
    let _envoy = Envoy::start(set.server(0), "web", "");
    cluster.apply(object("shop", &[config::cluster("seen", 1)]));
    cluster.await_verdict("xds/shop", "1 UpToDate: 1/1");

    set.replicas[1].line.send_replace(false);
    to_peer.send_replace(false);
    set.server(1).process.await_log("watching XdsConfig objects fails");
    cluster.apply(object("shop", &[config::cluster("missed", 1)]));
    cluster.await_verdict("xds/shop", "2 UpToDate: 1/1");
    eventually("its revision", || cluster.revisions().contains(&2));
    cluster.apply(object("shop", &[config::with(config::cluster("c", 1), "conect_timeout", "1s")]));
    cluster.await_verdict("xds/shop", "3 Invalid");

    set.replicas[1].line.send_replace(true);
    to_peer.send_replace(true);
    set.server(1).process.await_log("conect_timeout");
    let newcomer = Envoy::start(set.server(1), "new", "");
    eventually("the generation that it missed", || newcomer.has_cluster("missed"));
}
