//! The model's messages as bytes, and what the relay reads from such bytes however they are cut.

use bytes::Bytes;
use envoy_types::pb::{
    envoy::{
        config::{
            core::v3::{Metadata, Node},
            endpoint::v3::{ClusterLoadAssignment, LocalityLbEndpoints},
        },
        service::discovery::v3::{DeltaDiscoveryRequest, DeltaDiscoveryResponse, Resource},
    },
    google::{
        protobuf::{Any, ListValue, Struct, Value, value::Kind},
        rpc::Status,
    },
};
use fastrand::Rng;
use prost::Message;
use rollcall::{
    model::resource::ResourceType,
    sources::relay::{
        messages::{self, PROBE_TYPE, Type},
        scan::Unreadable,
        tap::{Noted, ResponseTap, Tap, probe},
    },
};

use super::controller::{BEACON, Request, Response};

fn url(ty: Type) -> String {
    match ty {
        Type::Clusters => ResourceType::Cluster.url(),
        Type::Endpoints => ResourceType::Endpoints.url(),
        Type::Listeners => ResourceType::Listener.url(),
        Type::Routes => ResourceType::Routes.url(),
        _ => PROBE_TYPE,
    }
    .to_owned()
}

pub(super) fn framed(message: &impl Message) -> Vec<u8> {
    let length = u32::try_from(message.encoded_len()).unwrap().to_be_bytes();
    [&[0], &length[..], &message.encode_to_vec()].concat()
}

/// Endpoints as Envoy Gateway makes them of a Service with the beacon's annotation.
fn annotated(service: &str, number: i64) -> Vec<u8> {
    let value = |kind| Value { kind: Some(kind) };
    let text = |text: &str| value(Kind::StringValue(text.to_owned()));
    let fields = |all: Vec<(&str, Value)>| Struct {
        fields: all.into_iter().map(|(key, it)| (key.to_owned(), it)).collect(),
    };
    let annotations = value(Kind::StructValue(fields(vec![("rollcall-beacon", text(&number.to_string()))])));
    let origin = fields(vec![
        ("kind", text("Service")),
        ("namespace", text("shop")),
        ("name", text(service)),
        ("annotations", annotations),
    ]);
    let origins = value(Kind::ListValue(ListValue { values: vec![value(Kind::StructValue(origin))] }));
    let filter_metadata = [("envoy-gateway".to_owned(), fields(vec![("resources", origins)]))].into();
    let endpoints = LocalityLbEndpoints {
        metadata: Some(Metadata { filter_metadata, ..Metadata::default() }),
        ..Default::default()
    };
    ClusterLoadAssignment { endpoints: vec![endpoints], ..Default::default() }.encode_to_vec()
}

pub(super) fn encode_request(request: &Request, node: &str) -> Vec<u8> {
    framed(&DeltaDiscoveryRequest {
        node: Some(Node { id: node.to_owned(), cluster: "shop/edge".to_owned(), ..Node::default() }),
        type_url: url(request.ty),
        resource_names_subscribe: request.subscribe.clone(),
        resource_names_unsubscribe: request.unsubscribe.clone(),
        initial_resource_versions: request
            .initial
            .iter()
            .map(|(name, it)| (name.clone(), it.to_string()))
            .collect(),
        response_nonce: request.nonce.map(|nonce| nonce.to_string()).unwrap_or_default(),
        error_detail: request.is_nack.then(|| Status {
            code: 13,
            message: "no".to_owned(),
            details: Vec::new(),
        }),
        ..Default::default()
    })
}

pub(super) fn encode_response(response: &Response) -> Vec<u8> {
    let resource = |(name, number): (&String, &i64)| {
        let value = match response.ty {
            Type::Endpoints if name == BEACON => annotated("rollcall-beacon", *number),
            // Somebody tries to pass for the beacon.
            Type::Endpoints => annotated("rollcall-beacon-too", 1 << 40),
            _ => vec![7; 300],
        };
        Resource {
            name: name.clone(),
            resource: Some(Any { type_url: url(response.ty), value }),
            ..Default::default()
        }
    };
    framed(&DeltaDiscoveryResponse {
        type_url: url(response.ty),
        nonce: response.nonce.to_string(),
        resources: response.resources.iter().map(resource).collect(),
        removed_resources: response.removed.clone(),
        ..Default::default()
    })
}

/// Feeds the bytes in random pieces. Returns what was passed on, and what was noted.
pub(super) fn feed<M>(
    bytes: &[u8],
    rng: &mut Rng,
    mut pass: impl FnMut(&mut Bytes) -> (Bytes, Option<Noted<M>>),
) -> (Vec<u8>, Vec<Noted<M>>) {
    let (mut rest, mut passed, mut noted) = (Bytes::copy_from_slice(bytes), Vec::new(), Vec::new());
    let longest = [3, 100, 10_000][rng.usize(..3)];
    while !rest.is_empty() {
        let mut piece = rest.split_to(rng.usize(1..=longest).min(rest.len()));
        while !piece.is_empty() {
            let (bytes, message) = pass(&mut piece);
            passed.extend(bytes);
            noted.extend(message);
        }
    }
    (passed, noted)
}

fn samples() -> [Vec<u8>; 3] {
    let resources = [(BEACON.to_owned(), 5), ("rollcall-beacon-too".to_owned(), 1)].into();
    let endpoints = Response { ty: Type::Endpoints, nonce: 1, resources, removed: vec!["gone".to_owned()] };
    let routes = Response { ty: Type::Routes, ..endpoints.clone() };
    [&endpoints, &Response { ty: Type::Probe, ..Response::default() }, &routes].map(encode_response)
}

#[test]
fn responses_pass_unchanged_but_for_the_replies_to_probes_however_they_are_cut() {
    let [endpoints, reply, routes] = samples();
    for seed in 0..200 {
        let (mut tap, all) =
            (ResponseTap::default(), [&*reply, &endpoints, &reply, &[0; 5], &routes].concat());
        let (passed, noted) = feed(&all, &mut Rng::with_seed(seed), |piece| tap.pass(piece));
        assert_eq!(passed, [&*endpoints, &[0; 5], &routes].concat());
        let noted: Vec<_> =
            noted.into_iter().flatten().map(|it| (it.ty, it.names.len(), it.beacons)).collect();
        let [probe, empty, routes] =
            [(Type::Probe, 0), (Type::Other, 0), (Type::Routes, 3)].map(|(ty, names)| (ty, names, vec![]));
        assert_eq!(
            noted,
            [probe.clone(), (Type::Endpoints, 3, vec![("shop".to_owned(), 5)]), probe, empty, routes]
        );
    }
}

#[test]
fn a_damaged_message_passes_unchanged_and_so_does_the_next() {
    let [endpoints, _, routes] = samples();
    let request = encode_request(
        &Request { subscribe: vec!["a".to_owned()], is_nack: true, ..Request::default() },
        "n",
    );
    let mut unreadable = 0;
    for seed in 0..3000 {
        let (rng, is_request) = (&mut Rng::with_seed(seed), seed % 2 == 0);
        let mut all = if is_request { request.clone() } else { endpoints.clone() };
        for _ in 0..rng.u8(1..5) {
            let at = rng.usize(5..all.len());
            all[at] = [0xff, rng.u8(..)][rng.usize(..2)];
        }
        all[0] = u8::from(seed % 50 < 2);
        all.extend(if is_request { &request } else { &routes });
        let (mut requests, mut responses) = (Tap::<messages::Request>::default(), ResponseTap::default());
        let (passed, noted) = feed(&all, rng, |piece| {
            if is_request {
                without_content(requests.pass(piece))
            } else {
                without_content(responses.pass(piece))
            }
        });
        assert_eq!((passed, noted.len(), noted[1]), (all.clone(), 2, Ok(())), "seed {seed}");
        assert_eq!(noted[0] == Err(Unreadable::Compressed), all[0] == 1);
        unreadable += usize::from(noted[0] == Err(Unreadable::Malformed));
    }
    assert!(unreadable > 100, "the damage is too tame");
}

fn without_content<M>((bytes, noted): (Bytes, Option<Noted<M>>)) -> (Bytes, Option<Noted<()>>) {
    (bytes, noted.map(|noted| noted.map(drop)))
}

#[test]
fn a_probe_is_a_wildcard_request_and_a_request_past_the_limit_is_not_kept() {
    assert_eq!(
        probe(),
        framed(&DeltaDiscoveryRequest { type_url: PROBE_TYPE.to_owned(), ..Default::default() })
    );
    let huge =
        encode_request(&Request { subscribe: vec![String::new(); 200_001], ..Request::default() }, "n");
    let (passed, noted) = Tap::<messages::Request>::default().pass(&mut huge.clone().into());
    assert_eq!((passed, noted), (huge.into(), Some(Err(Unreadable::TooMany(200_000)))));
}
