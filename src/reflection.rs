//! gRPC reflection. It has all of Envoy's types, so that a tool can print the resources in a CSDS reply.

use tonic::service::Routes;
use tonic_reflection::server::Builder;

use crate::{envoy, intake::MAX_QUERY, proto::report};

/// Envoy's descriptors have many more, which this port does not serve.
const SERVICES: [&str; 4] = [
    "envoy.service.status.v3.ClientStatusDiscoveryService",
    "grpc.health.v1.Health",
    "grpc.reflection.v1.ServerReflection",
    "rollcall.v1alpha1.Reporting",
];

pub(crate) fn add_to(others: Routes) -> Routes {
    let builder = || {
        let sets = [report::DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET, envoy::BUILT_IN];
        let builder =
            sets.into_iter().fold(Builder::configure(), Builder::register_encoded_file_descriptor_set);
        SERVICES.into_iter().fold(builder, Builder::with_service_name)
    };
    let older = builder().register_encoded_file_descriptor_set(tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET);
    let reflection = Routes::new(
        builder().build_v1().expect("the descriptors are built in").max_decoding_message_size(MAX_QUERY),
    )
    .add_service(
        older.build_v1alpha().expect("the descriptors are built in").max_decoding_message_size(MAX_QUERY),
    );
    reflection.into_axum_router().fallback_service(others.into_axum_router()).into()
}
