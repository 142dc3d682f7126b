//! The gRPC port, and replicas that have to pass each other's.

use std::fs;

use envoy_types::pb::envoy::service::status::v3::{
    ClientStatusRequest, client_status_discovery_service_client::ClientStatusDiscoveryServiceClient,
};
use futures::{StreamExt, stream};
use rollcall::model::proto::{
    replica::{LeaderUpdate, replica_client::ReplicaClient},
    report::reporting_client::ReportingClient,
};
use serde_json::json;
use tonic::{Code, Request, Status, transport::Channel};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::ServiceExt;

use super::{SHOP, XDS, config};
use crate::{
    cluster::Cluster,
    envoy::Envoy,
    replicas::set::Set,
    support::{
        get,
        pki::{Ca, SERVER_NAME, Volume},
        report::{WIDGETS, hello_for},
        until,
    },
};

const GADGETS: &str = "gadgets.example.com";

fn bearing<T>(message: T, token: Option<&str>) -> Request<T> {
    let mut request = Request::new(message);
    if let Some(token) = token {
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    }
    request
}

async fn report(channel: Channel, token: Option<&str>, kinds: &[&str]) -> Result<(), Status> {
    let requests = stream::iter([hello_for(kinds, "plane", "plane").0]).chain(stream::pending());
    let mut responses = ReportingClient::new(channel).report(bearing(requests, token)).await?.into_inner();
    assert_eq!(responses.message().await?.unwrap().applied, 1);
    Ok(())
}

/// How many proxies CSDS shows.
async fn csds(channel: Channel, token: Option<&str>) -> Result<usize, Status> {
    let mut client = ClientStatusDiscoveryServiceClient::new(channel);
    Ok(client
        .fetch_client_status(bearing(ClientStatusRequest::default(), token))
        .await?
        .get_ref()
        .config
        .len())
}

async fn link(channel: Channel, token: Option<&str>) -> Result<(), Status> {
    ReplicaClient::new(channel).link(bearing(stream::pending::<LeaderUpdate>(), token)).await.map(drop)
}

#[track_caller]
fn refused<T: std::fmt::Debug>(outcome: Result<T, Status>, code: Code, cause: &str) {
    let status = outcome.unwrap_err();
    assert!(status.code() == code && status.message().contains(cause), "{status}");
}

/// A cluster whose server may track widgets and check tokens, and a file with that server's token.
fn prepare(volume: &Volume) -> (Cluster, String) {
    let cluster = Cluster::start();
    cluster.allow_reviews();
    cluster.kubectl("create namespace shop");
    cluster.apply(config("shop", 1));
    let token = volume.path("token");
    fs::write(&token, cluster.token("rollcall-system", "rollcall", "--audience rollcall")).unwrap();
    let flags =
        format!("{} --tls-server-name {SERVER_NAME} --token-file {}", volume.flags(), token.display());
    (cluster, flags)
}

fn install_widgets(cluster: &Cluster) {
    cluster.install_kind("Widget", "Cluster");
    cluster.apply(json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}}));
    cluster.kubectl(&format!(
        "create clusterrole tracker --verb get,list,watch,patch --resource crd,{WIDGETS},{WIDGETS}/status"
    ));
    cluster.kubectl(
        "create clusterrolebinding tracker --clusterrole tracker --serviceaccount rollcall-system:rollcall",
    );
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn each_call_needs_its_own_right_on_the_leader_and_on_a_follower() {
    let ca = Ca::generate();
    let volume = ca.server_volume();
    let (cluster, flags) = prepare(&volume);
    install_widgets(&cluster);
    let [plane, local, reader] = ["plane", "local", "reader"].map(|name| cluster.account(name));
    cluster.grant("plane", "patch", &format!("{WIDGETS}/status"), None);
    cluster.grant("local", "patch", &format!("{WIDGETS}/status"), Some("shop"));
    cluster.grant("local", "get", WIDGETS, Some("shop"));
    cluster.grant("local", "update", "leases.coordination.k8s.io", Some("shop"));
    cluster.grant("reader", "list", XDS, None);
    cluster.grant("reader", "get", WIDGETS, None);
    let bad_tokens = cluster.bad_tokens("plane");
    let set = Set::start(&cluster, 2, &format!("{flags} --track {WIDGETS}"));
    set.leader();

    for server in set.replicas.iter().map(|replica| &replica.server) {
        let ask = |path: &str, token| ca.https(server.http, &format!("/api/v1/{path}"), Some(token)).unwrap();
        until("the widget", || ask("objects/wid/-/w", &reader), |reply| reply.0 == 200);
        assert!(ask("kinds", &local).1.contains("Widget") && ask("kinds", "made-up").0 == 401);
        assert_eq!([ask("objects/wid/-/w", &local).0, ask("objects/wid/shop/w", &local).0], [403, 400]);
        assert!(ask("proxies", &reader).1.contains("may not list widgets.example.com cluster-wide"));

        set.runtime.block_on(async {
            let channel = || ca.channel(server.grpc, None);
            for (token, cause) in &bad_tokens {
                let token = token.as_deref();
                refused(report(channel(), token, &[WIDGETS]).await, Code::Unauthenticated, cause);
                refused(csds(channel(), token).await, Code::Unauthenticated, cause);
                refused(link(channel(), token).await, Code::Unauthenticated, cause);
            }
            let denied = Code::PermissionDenied;
            refused(
                report(channel(), Some(&local), &[WIDGETS]).await,
                denied,
                "widgets.example.com/status cluster-wide",
            );
            refused(report(channel(), Some(&plane), &[WIDGETS, GADGETS]).await, denied, GADGETS);
            refused(csds(channel(), Some(&plane)).await, denied, "may not list xdsconfigs");
            refused(link(channel(), Some(&local)).await, denied, "in the namespace rollcall-system");
            let as_replica = http::Request::get(format!("/rollcall.replica.v1.Api{SHOP}"))
                .header("authorization", format!("Bearer {reader}"));
            let reply = channel().oneshot(as_replica.body(tonic::body::Body::empty()).unwrap()).await;
            assert_eq!(reply.unwrap().status(), 403);
            report(channel(), Some(&plane), &[WIDGETS]).await.unwrap();
            assert_eq!(csds(channel(), Some(&reader)).await.unwrap(), 0);

            let plain =
                Channel::from_shared(format!("http://127.0.0.1:{}", server.grpc)).unwrap().connect_lazy();
            refused(
                report(plain.clone(), Some(&plane), &[WIDGETS]).await,
                Code::Unauthenticated,
                "needs TLS",
            );
            for channel in [plain, channel()] {
                HealthClient::new(channel).check(HealthCheckRequest::default()).await.unwrap();
            }
        });
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn replicas_count_together_and_forward_with_the_token_that_their_file_has_now() {
    let ca = Ca::generate();
    let volume = ca.server_volume();
    let (cluster, flags) = prepare(&volume);
    let replica = "serve --advertise-addr 127.0.0.1:1 --pod-name r --xds-addr 127.0.0.1:0 --grpc-addr 127.0.0.1:0 --http-addr 127.0.0.1:0";
    cluster.run(&format!("{replica} {}", volume.flags())).fails(1, "add --token-file");
    let gate = cluster.account("gate");
    cluster.grant("gate", "get", XDS, Some("shop"));
    let set = Set::start(&cluster, 2, &flags);
    let follower = &set.replicas[1 - set.leader()].server;
    let proxy = Volume::new(&ca.proxy("shop"), &ca.pem());
    let _envoys =
        [0, 1].map(|at| Envoy::start(&set.replicas[at].server, &format!("web-{at}"), &proxy.flags()));
    cluster.await_verdict("xds/x -n shop", "1 UpToDate: 2/2");

    let open = || ca.https(follower.http, "/api/v1/gate/xds/shop/x?timeout=60s", Some(&gate)).unwrap().0;
    assert_eq!(open(), 200);
    assert!(get(follower.http, SHOP).contains("2/2"));
    for (token, status) in [
        ("made-up".to_owned(), 503),
        (cluster.token("rollcall-system", "rollcall", "--audience rollcall"), 200),
    ] {
        fs::write(volume.path("token"), token).unwrap();
        assert_eq!(open(), status);
    }
}
