//! The part of Envoy's API that most config keeps to. Decoded, it takes a fraction of the memory of the whole.

use std::collections::HashMap;

use bytes::Bytes;
use prost::Message;

/// The starts of their paths.
const USUAL: [&str; 14] = [
    "envoy/config/cluster/v3/",
    "envoy/config/endpoint/v3/",
    "envoy/config/listener/v3/",
    "envoy/config/route/v3/",
    "envoy/extensions/access_loggers/file/v3/",
    "envoy/extensions/access_loggers/stream/v3/",
    "envoy/extensions/filters/http/router/v3/",
    "envoy/extensions/filters/listener/tls_inspector/v3/",
    "envoy/extensions/filters/network/http_connection_manager/v3/",
    "envoy/extensions/filters/network/tcp_proxy/v3/",
    "envoy/extensions/transport_sockets/tls/v3/",
    "envoy/extensions/upstreams/http/v3/",
    "envoy/service/discovery/v3/",
    "envoy/service/runtime/v3/",
];

/// A `FileDescriptorSet` whose files stay encoded.
#[derive(Message)]
struct Set {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    files: Vec<Bytes>,
}

/// The start of a `FileDescriptorProto`.
#[derive(Message)]
struct File {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, repeated, tag = "3")]
    imports: Vec<String>,
}

/// The usual files of an encoded `FileDescriptorSet`, and all that they import.
pub(super) fn select(set: &'static [u8]) -> Result<Vec<u8>, prost::DecodeError> {
    let Set { files } = Set::decode(Bytes::from_static(set))?;
    let heads = files.iter().map(|file| File::decode(&file[..])).collect::<Result<Vec<_>, _>>()?;
    let mut left_out: HashMap<_, _> = heads.iter().map(|file| (&file.name, &file.imports)).collect();
    let is_usual = |name: &&String| USUAL.iter().any(|start| name.starts_with(start));
    let mut next: Vec<_> = left_out.keys().copied().filter(is_usual).collect();
    while let Some(name) = next.pop() {
        next.extend(left_out.remove(name).into_iter().flatten());
    }
    let kept = files.into_iter().zip(&heads).filter(|(_, head)| !left_out.contains_key(&head.name));
    Ok(Set { files: kept.map(|(file, _)| file).collect() }.encode_to_vec())
}
