//! A new leader and the revisions that the last one left.

use rollcall::{ads, cluster::Access, engine::Engine, hub::Hub, store::revisions::Revisions};
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

use crate::{
    cluster::Cluster,
    support::{
        config::{self, object},
        eventually,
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

    let (runtime, hub) =
        (Runtime::new().unwrap(), Hub::new(Engine::new(ads::Settings::default(), None, true)));
    let access = Access { kubeconfig: Some(cluster.kubeconfig("server")), context: None };
    let mut revisions = Revisions::new(runtime.block_on(access.client()).unwrap(), "rollcall-system");
    runtime.block_on(revisions.take_over(&hub)).unwrap();
    assert_eq!(cluster.revisions(), [2]);

    runtime.spawn(async move { revisions.keep(&hub, &CancellationToken::new()).await });
    cluster.kubectl("delete xds unseen");
    eventually("the review", || cluster.revisions().is_empty());
}
