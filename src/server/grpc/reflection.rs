//! gRPC reflection. It has all of Envoy's types, so that a tool can print the resources in a CSDS reply.

use std::sync::LazyLock;

use axum::{Router, extract::Request, routing::any};
use tonic::service::Routes;
use tonic_reflection::server::Builder;
use tower::ServiceExt;

use crate::{model::proto::report, server::grpc::framing::MAX_QUERY, validation::envoy};

/// Envoy's descriptors have many more, which this port does not serve.
const SERVICES: [&str; 4] = [
    "envoy.service.status.v3.ClientStatusDiscoveryService",
    "grpc.health.v1.Health",
    "grpc.reflection.v1.ServerReflection",
    "rollcall.v1alpha1.Reporting",
];

/// It takes megabytes, and most servers are never asked.
static REFLECTION: LazyLock<Router> = LazyLock::new(|| {
    let builder = || {
        let sets = [report::DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET, envoy::BUILT_IN];
        let builder =
            sets.into_iter().fold(Builder::configure(), Builder::register_encoded_file_descriptor_set);
        SERVICES.into_iter().fold(builder, Builder::with_service_name)
    };
    let older = builder().register_encoded_file_descriptor_set(tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET);
    let older = older.build_v1alpha().expect("the descriptors are built in");
    let newer = builder().build_v1().expect("the descriptors are built in");
    Routes::new(newer.max_decoding_message_size(MAX_QUERY))
        .add_service(older.max_decoding_message_size(MAX_QUERY))
        .into_axum_router()
});

pub(crate) fn add_to(others: Routes) -> Routes {
    let reflect = any(async |request: Request| REFLECTION.clone().oneshot(request).await);
    Router::new()
        .route("/grpc.reflection.v1.ServerReflection/{method}", reflect.clone())
        .route("/grpc.reflection.v1alpha.ServerReflection/{method}", reflect)
        .fallback_service(others.into_axum_router())
        .into()
}
