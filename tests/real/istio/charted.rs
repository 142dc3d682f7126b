//! The chart's Istio mode. The model stands behind a Service, with its debug pages on a TLS port as istiod has them.

use std::sync::Arc;

use envoy_types::pb::{
    envoy::service::discovery::v3::{
        DeltaDiscoveryRequest, DeltaDiscoveryResponse, DiscoveryRequest, DiscoveryResponse,
        aggregated_discovery_service_server::{AggregatedDiscoveryService, AggregatedDiscoveryServiceServer},
    },
    google::protobuf::Any,
};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use k8s_openapi::api::authentication::v1::TokenReview;
use kube::{Api, api::PostParams};
use parking_lot::Mutex;
use rollcall::server::auth::{Guards, Port, Settings};
use serde_json::{Value, json};
use tonic::{Request, Response, Status, Streaming};

use super::{Kube, model::Mesh, object, route, served::Served};
use crate::{
    chart::{Release, health},
    support::{
        config::with,
        pki::{Ca, Volume},
        until,
    },
};

const NAMESPACE: &str = "istio-system";

struct DebugPages {
    mesh: Arc<Mutex<Mesh>>,
    reviews: Api<TokenReview>,
}

#[tonic::async_trait]
impl AggregatedDiscoveryService for DebugPages {
    type StreamAggregatedResourcesStream = BoxStream<'static, Result<DiscoveryResponse, Status>>;
    type DeltaAggregatedResourcesStream = BoxStream<'static, Result<DeltaDiscoveryResponse, Status>>;

    /// Only for a token of audience `istio-ca`, of an account in istiod's own namespace.
    async fn stream_aggregated_resources(
        &self,
        call: Request<Streaming<DiscoveryRequest>>,
    ) -> Result<Response<Self::StreamAggregatedResourcesStream>, Status> {
        let header = call.metadata().get("authorization").unwrap().to_str().unwrap();
        let review = json!({"spec": {"token": header.strip_prefix("Bearer "), "audiences": ["istio-ca"]}});
        let review = serde_json::from_value(review).unwrap();
        let review = json!(self.reviews.create(&PostParams::default(), &review).await.unwrap());
        let user = review["status"]["user"]["username"].as_str().unwrap_or_default();
        if !user.starts_with(&format!("system:serviceaccount:{NAMESPACE}:")) {
            return Err(Status::unauthenticated(review["status"].to_string()));
        }
        let mesh = self.mesh.clone();
        let answer = move |request: DiscoveryRequest| {
            let page = mesh.lock().page(0, &format!("/debug/{}", request.resource_names[0])).unwrap();
            let resources = vec![Any { type_url: request.type_url, value: page.into_bytes() }];
            DiscoveryResponse { resources, ..DiscoveryResponse::default() }
        };
        Ok(Response::new(call.into_inner().map_ok(answer).boxed()))
    }

    async fn delta_aggregated_resources(
        &self,
        _: Request<Streaming<DeltaDiscoveryRequest>>,
    ) -> Result<Response<Self::DeltaAggregatedResourcesStream>, Status> {
        Err(Status::unimplemented("the debug pages are read with state-of-the-world"))
    }
}

/// Puts the model's one istiod behind the Service `istiod`.
fn publish(kube: &Kube, model: &Served) {
    let ca = Ca::generate();
    let files = Volume::new(&ca.issue(&["istiod.istio-system.svc"]), &ca.pem());
    let tls = Settings {
        tls_cert: Some(files.path("tls.crt")),
        tls_key: Some(files.path("tls.key")),
        ..Settings::default()
    };
    let socket = kube.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let secure = socket.local_addr().unwrap().port();
    let pages = DebugPages { mesh: model.mesh.clone(), reviews: Api::all(kube.client.clone()) };
    let _runtime = kube.runtime.enter();
    let connections = Guards::new(tls, None, NAMESPACE, Vec::new()).unwrap().listen(Port::Grpc, socket);
    let service = AggregatedDiscoveryServiceServer::new(pages);
    kube.runtime
        .spawn(tonic::transport::Server::builder().serve_with_incoming(service, connections.incoming()));

    kube.cluster.apply(json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "istio-ca-root-cert", "namespace": NAMESPACE},
        "data": {"root-cert.pem": ca.pem()},
    }));
    let monitoring = model.flags.trim().rsplit_once(':').unwrap().1.parse().unwrap();
    kube.publish("istiod-0", ("istiod", json!({})), secure, monitoring);
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn the_chart_watches_istiod_from_its_namespace_with_a_projected_token() {
    let kube = Kube::start();
    let model = Served::start(&kube, 1, 4);
    publish(&kube, &model);
    kube.apply(&route("web", "a"));
    let [argo, flux] = health(&kube.get("vs/web"));
    assert!(
        argo.starts_with("Progressing") && flux.starts_with("Error: no such attribute"),
        "{argo}, {flux}"
    );

    let release = Release::install(&kube.cluster, NAMESPACE, "--set istio.enabled=true");
    let servers = release.replicas();
    kube.await_verdict("vs/web", "1 UpToDate: 4/4");
    assert_eq!(health(&kube.get("vs/web")), ["Healthy: 4/4 proxies up to date.", "Current"]);
    kube.apply(&route("web", "refuse"));
    kube.await_verdict("vs/web", "2 Rejected");
    let [argo, flux] = health(&kube.get("vs/web"));
    assert!(argo.starts_with("Degraded") && flux == "Failed", "{argo}, {flux}");
    until("an Event", || kube.cluster.kubectl("get events"), |events| events.contains("Rejected"));

    for (words, may) in [
        ("patch telemetries/rollcall-beacon", true),
        ("patch telemetries/mesh-default", false),
        ("patch envoyfilters/rollcall-beacon", true),
        ("patch envoyfilters/other", false),
        ("patch authorizationpolicies/rollcall-beacon", false),
        ("create serviceaccounts --subresource=token", false),
        ("get secrets", false),
    ] {
        assert_eq!(release.may("rollcall-server", &format!("{words} -n {NAMESPACE}")), may, "{words}");
    }
    // The fix of a refused cluster is True only after a resend.
    kube.apply(&route("web", "b"));
    kube.apply(&object("dr/web", json!({"host": "refuse"})));
    kube.await_verdict("dr/web", "1 Rejected");
    kube.apply(&object("dr/web", json!({"host": "web"})));
    kube.await_verdict("dr/web", "2 UpToDate");
    assert!(kube.beacons("telemetry") > 0 && kube.beacons("envoyfilter") > 0);
    only_an_empty_beacon_is_admitted(&kube);

    release.uninstall(servers);
    assert_eq!(kube.beacons("envoyfilter"), 0);
    assert_eq!((kube.status("vs/web")["conditions"].take(), kube.beacons("telemetry")), (Value::Null, 0));
}

fn only_an_empty_beacon_is_admitted(kube: &Kube) {
    let apply = |manifest: &Value, who: &str| {
        let words =
            format!("apply --server-side --force-conflicts --validate=false --dry-run=server -f - {who}");
        kube.cluster.try_kubectl(&words, &manifest.to_string())
    };
    let server = "--as system:serviceaccount:istio-system:rollcall-server";
    let never = json!({"rollcall-never": "1"});
    // The first exists by now, and the second does not.
    for namespace in ["default", "shop"] {
        let filter = object(
            &format!("envoyfilter/rollcall-beacon.{namespace}"),
            json!({"workloadSelector": {"labels": never}}),
        );
        let telemetry = object(
            &format!("telemetry/rollcall-beacon.{namespace}"),
            json!({"selector": {"matchLabels": never}}),
        );
        apply(&filter, server).ok();
        apply(&telemetry, server).ok();
        for manifest in [
            with(filter.clone(), "spec.configPatches", json!([{"applyTo": "CLUSTER"}])),
            with(filter.clone(), "spec.workloadSelector.labels.app", "web"),
            with(filter.clone(), "spec.workloadSelector.labels.rollcall-never", ""),
            with(filter.clone(), "metadata.finalizers", json!(["example.com/keep"])),
            with(telemetry.clone(), "spec.accessLogging", json!([{"disabled": true}])),
            with(telemetry, "spec", json!({"tracing": []})),
        ] {
            apply(&manifest, server).fails(1, "ValidatingAdmissionPolicy 'rollcall-beacons'");
            apply(&manifest, "").ok();
        }
    }
}
