//! The limits that only a replica can reach.

use envoy_types::pb::envoy::service::status::v3::ClientStatusRequest;
use futures::{future::join_all, stream};
use rollcall::model::proto::replica::{LeaderUpdate, replica_client::ReplicaClient};
use tonic::Code;

use super::Set;
use crate::{cluster::Cluster, support::csds};

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn too_large_a_message_and_a_ninth_csds_call_at_once_are_refused() {
    let cluster = Cluster::start();
    let mut set = Set::start(&cluster, 2, "");
    let (leader, follower) = (set.server(0).grpc, set.server(1).grpc);
    let refusal = set.runtime.block_on(async {
        let mut client = ReplicaClient::connect(format!("http://127.0.0.1:{follower}")).await.unwrap();
        let large = LeaderUpdate { member: "x".repeat(256 << 20), ..LeaderUpdate::default() };
        client.link(stream::iter([large])).await.unwrap_err()
    });
    assert!(refusal.message().contains("the limit is: 268435456 bytes"), "{refusal}");

    // Each call keeps its place for as long as it waits for the other replica.
    set.server(1).process.freeze();
    let call = async |_| {
        let reply = csds::connect(leader).await.fetch_client_status(ClientStatusRequest::default()).await;
        reply.unwrap_err()
    };
    let refusals = set.runtime.block_on(join_all((0..9).map(call)));
    let (busy, waited): (Vec<_>, Vec<_>) =
        refusals.iter().partition(|why| why.code() == Code::ResourceExhausted);
    assert!(
        busy.len() == 1 && busy[0].message().starts_with("8 requests are being answered"),
        "{refusals:?}"
    );
    assert!(
        waited.iter().all(|why| why.message().contains("did not answer for its proxies")),
        "{refusals:?}"
    );
    set.server(1).process.thaw();
    csds::fetch(leader, ClientStatusRequest::default()).unwrap();
}
