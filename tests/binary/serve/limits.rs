//! The limits of docs/reference/limits.md that guard memory. Every server in this crate runs under a cap.

use std::{
    convert::Infallible,
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use bytes::Bytes;
use envoy_types::pb::envoy::service::discovery::v3::{DeltaDiscoveryRequest, DiscoveryRequest};
use futures::{StreamExt, future::try_join_all, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use prost::{Message, encoding};
use rollcall::{
    model::{
        proto::report::{Hello, ReportRequest},
        resource::{Protocol::Delta, ResourceType},
    },
    sim,
    sim::Ask,
};
use serde_json::json;
use tokio::time::timeout;
use tonic::{
    Code, Status,
    body::Body,
    transport::{Channel, Endpoint},
};
use tower::ServiceExt;

use crate::{
    serve::{RUNTIME, Served, yaml},
    support::{
        PATIENCE, get,
        process::{Server, capped_rollcall, run},
        until,
    },
};

const WHOLE: &str = "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources";
const DELTA: &str = "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources";
const REPORT: &str = "/rollcall.v1alpha1.Reporting/Report";
const CSDS: &str = "/envoy.service.status.v3.ClientStatusDiscoveryService/FetchClientStatus";
const WATCH: &str = "/grpc.health.v1.Health/Watch";
const MIB: usize = 1 << 20;

fn connect(port: u16) -> Channel {
    RUNTIME.block_on(Endpoint::from_shared(format!("http://127.0.0.1:{port}")).unwrap().connect()).unwrap()
}

fn prefix(length: usize) -> Bytes {
    [&[0], &u32::try_from(length).unwrap().to_be_bytes()[..]].concat().into()
}

fn framed(message: Vec<u8>) -> Vec<Bytes> {
    vec![prefix(message.len()), message.into()]
}

/// Sends the pieces, and leaves the stream open.
fn call(channel: &Channel, path: &str, pieces: Vec<Bytes>) -> http::Response<Body> {
    let frames =
        stream::iter(pieces).map(|piece| Ok::<_, Infallible>(Frame::data(piece))).chain(stream::pending());
    let request = http::Request::post(path).header("content-type", "application/grpc");
    RUNTIME
        .block_on(channel.clone().oneshot(request.body(Body::new(StreamBody::new(frames))).unwrap()))
        .unwrap()
}

#[track_caller]
fn assert_ends(response: http::Response<Body>, code: Code, cause: &str) {
    let (head, body) = response.into_parts();
    let status = Status::from_header_map(&head.headers).or_else(|| {
        let whole = RUNTIME.block_on(async { timeout(PATIENCE, body.collect()).await });
        Status::from_header_map(whole.unwrap().unwrap().trailers()?)
    });
    assert!(
        status.as_ref().is_some_and(|s| s.code() == code && s.message().contains(cause)),
        "{cause}: {status:?}"
    );
}

fn field(number: u32, value: &[u8]) -> Vec<u8> {
    let mut field = Vec::new();
    encoding::bytes::encode(number, &value.to_vec(), &mut field);
    field
}

/// As many empty entries of one list as fit in 15 MiB.
fn empties(number: u32) -> Vec<u8> {
    field(number, &[]).repeat(15 * MIB / 2)
}

fn first_ask(labels: &[(&str, &str)]) -> Ask {
    Ask { node: Some(sim::node("elsewhere", "stranger", labels)), ..Ask::new(ResourceType::Cluster) }
}

fn assert_serves(served: &Served) {
    let _proxy = served.proxy("good", Delta);
    served.write("x.yaml", yaml("x", &["a"]));
    served.server.await_verdict("x", "1 UpToDate: 1/1");
}

#[test]
fn a_message_past_a_limit_is_refused_before_it_is_decoded() {
    let served = Served::start(&[], "");
    let (xds, grpc) = (connect(served.server.xds), connect(served.server.grpc));
    let (node, extensions, proxies) = (2, 9, 3);
    for (channel, path, pieces, code, cause) in [
        (&xds, WHOLE, framed(field(node, &empties(extensions))), Code::ResourceExhausted, "400000 entries"),
        (&xds, DELTA, vec![prefix(16 * MIB + 1)], Code::ResourceExhausted, "too large"),
        (&xds, WATCH, vec![prefix(4097)], Code::OutOfRange, "too large"),
        (&grpc, REPORT, framed(empties(proxies)), Code::ResourceExhausted, "1000000 entries"),
        (&grpc, REPORT, vec![prefix(16 * MIB + 1)], Code::OutOfRange, "too large"),
        (&grpc, CSDS, vec![prefix(65_537)], Code::OutOfRange, "too large"),
    ] {
        assert_ends(call(channel, path, pieces), code, cause);
    }
    assert_serves(&served);
}

#[test]
fn the_costliest_messages_within_the_limits_fit_under_the_cap() {
    let served = Served::start(&[], "");
    let (xds, grpc) = (connect(served.server.xds), connect(served.server.grpc));
    let extensions = field(2, &field(9, &[]).repeat(400_000));
    assert_ends(call(&xds, WHOLE, framed(extensions)), Code::InvalidArgument, "no node id");
    assert_ends(
        call(&grpc, REPORT, framed(field(3, &[]).repeat(1_000_000))),
        Code::InvalidArgument,
        "no hello",
    );
}

#[test]
fn labels_names_and_a_hello_past_their_limits_are_refused() {
    let served = Served::start(&[], "");
    let (xds, grpc) = (connect(served.server.xds), connect(served.server.grpc));
    let delta = |ask| framed(DeltaDiscoveryRequest::from(ask).encode_to_vec());
    let keys: Vec<_> = (0..257).map(|index| index.to_string()).collect();
    let labels: Vec<_> = keys.iter().map(|key| (key.as_str(), "")).collect();
    assert_ends(call(&xds, DELTA, delta(first_ask(&labels))), Code::InvalidArgument, "at most 256");

    let names = |batch| (0..9000).map(|index| format!("{batch}-{index:01000}")).collect();
    let batches = (0..2).flat_map(|batch| delta(Ask { subscribe: names(batch), ..first_ask(&[]) }));
    assert_ends(call(&xds, DELTA, batches.collect()), Code::ResourceExhausted, "bytes of names");

    let hello = Hello { reporter: "cp".into(), kinds: keys[..65].to_vec(), peers: Vec::new() };
    let request = ReportRequest { hello: Some(hello), ..ReportRequest::default() };
    assert_ends(call(&grpc, REPORT, framed(request.encode_to_vec())), Code::ResourceExhausted, "64 kinds");
}

#[test]
fn streams_hold_no_memory_for_large_requests_that_they_have_sent_or_only_announce() {
    let served = Served::start(&[], "");
    let xds = connect(served.server.xds);
    let unknown_field = field(99, &vec![0; 15 * MIB]);
    let large = framed([DiscoveryRequest::from(first_ask(&[])).encode_to_vec(), unknown_field].concat());
    let answered = |_| {
        let mut body = call(&xds, WHOLE, large.clone()).into_body();
        assert!(RUNTIME.block_on(body.frame()).unwrap().unwrap().is_data());
        body
    };
    let _sent: Vec<_> = (0..40).map(answered).collect();
    let _announced: Vec<_> = (0..100).map(|_| call(&xds, WHOLE, vec![prefix(16 * MIB)])).collect();
    assert_serves(&served);
}

#[test]
fn streams_that_wait_for_a_server_to_load_are_limited_on_a_connection_and_in_all() {
    let (api, kubeconfig) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::NamedTempFile::new().unwrap());
    let config = json!({
        "current-context": "mute",
        "contexts": [{"name": "mute", "context": {"cluster": "mute"}}],
        "clusters": [{"name": "mute", "cluster": {"server": format!("http://{}", api.local_addr().unwrap())}}],
    });
    fs::write(&kubeconfig, config.to_string()).unwrap();
    let mut command = capped_rollcall("serve");
    command.env("KUBECONFIG", kubeconfig.path());
    let server = Server::spawn(command);
    until("the server", || get(server.http, "/healthz"), |reply| reply == "ok\n");

    // HTTP/2 would close a connection with so many small frames unread.
    let padded = DeltaDiscoveryRequest::from(first_ask(&[("padding", &"x".repeat(256))]));
    let ask = Bytes::from(framed(padded.encode_to_vec()).concat());
    let fill = async |streams| {
        let socket = tokio::net::TcpStream::connect(("127.0.0.1", server.xds)).await.unwrap();
        let (mut client, connection) = h2::client::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        let mut replies = Vec::new();
        for _ in 0..streams {
            client = client.ready().await.unwrap();
            let request = http::Request::post(format!("http://localhost{DELTA}")).body(()).unwrap();
            let (reply, mut body) = client.send_request(request, false).unwrap();
            body.send_data(ask.clone(), false).unwrap();
            replies.push((reply, body));
        }
        let bodies = try_join_all(replies.iter_mut().map(|(reply, _)| reply)).await.unwrap();
        assert_eq!(client.current_max_send_streams(), 10_000);
        (replies, bodies)
    };
    RUNTIME.block_on(async {
        let mut held = Vec::new();
        for streams in [10_000, 10_000, 10_000, 10_000, 10_000, 1] {
            held.push(fill(streams).await);
        }
        let trailers = held[5].1[0].body_mut().trailers();
        let status =
            Status::from_header_map(&timeout(PATIENCE, trailers).await.unwrap().unwrap().unwrap()).unwrap();
        assert_eq!(
            (status.code(), status.message()),
            (Code::Unavailable, "too many streams are starting at once")
        );
        assert!(held[..5].iter().flat_map(|(_, bodies)| bodies).all(|reply| !reply.body().is_end_stream()));
    });
}

#[test]
fn health_watches_are_limited_and_crowd_out_nothing_else() {
    let served = Served::start(&[], "");
    let xds = connect(served.server.xds);
    let watch = || {
        let body = Body::new(http_body_util::Full::new(prefix(0)));
        let request = http::Request::post(WATCH).header("content-type", "application/grpc");
        RUNTIME.block_on(xds.clone().oneshot(request.body(body).unwrap())).unwrap()
    };
    let watches: Vec<_> = (0..1024).map(|_| watch()).collect();
    assert!(watches.iter().all(|watch| Status::from_header_map(watch.headers()).is_none()));
    assert_ends(watch(), Code::ResourceExhausted, "1024");
    assert_serves(&served);
}

#[test]
fn idle_connections_give_way_on_every_port_and_a_proxy_does_not() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let served = Served::start(&[], "--log-level debug");
    let _proxy = served.proxy("early", Delta);
    served.write("x.yaml", yaml("x", &["a"]));
    served.server.await_verdict("x", "1 UpToDate: 1/1");
    for port in [served.server.xds, served.server.grpc, served.server.http] {
        let mut idle: Vec<_> = (0..2100).map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap()).collect();
        idle[0].set_read_timeout(Some(PATIENCE)).unwrap();
        idle[0].read_to_end(&mut Vec::new()).expect("the oldest is closed");
        assert_eq!(get(served.server.http, "/healthz"), "ok\n");
    }
    served.write("x.yaml", yaml("x", &["b"]));
    served.server.await_verdict("x", "2 UpToDate: 1/1");
    assert_eq!(served.server.process.log().matches("stream opened").count(), 1);
}

#[test]
fn an_http_request_whose_head_never_ends_is_cut_off() {
    let served = Served::start(&[], "");
    let mut client = TcpStream::connect(("127.0.0.1", served.server.http)).unwrap();
    client.write_all(b"GET /healthz HTTP/1.1\r\nx: ").unwrap();
    assert!((0..600).any(|_| client.write_all(&vec![b'x'; MIB]).is_err()));
    assert_serves(&served);
}

#[test]
fn files_past_their_limits_are_refused() {
    let directory = tempfile::TempDir::new().unwrap();
    let object = |spec: &str| {
        format!("{{apiVersion: rollcall.dev/v1alpha1, kind: XdsConfig, metadata: {{name: x}}, spec: {spec}}}")
    };
    let copies = |of: &str, count| format!("{{a: &a {of}, b: [{}]}}", "*a,".repeat(count));
    let text = "x".repeat(MIB);
    for (spec, cause) in [
        (copies(&format!("[{}]", "{a: 0},".repeat(1000)), 100_000), "aliases"),
        (copies(&text, 100_000), "aliases"),
        (copies(&text, 17), "16 MiB"),
        ("[".repeat(100_000), "128"),
        ("[".repeat(110) + &"]".repeat(110), "100 levels"),
    ] {
        fs::write(directory.path().join("x.yaml"), object(&spec)).unwrap();
        let ran = run(capped_rollcall("check").arg(directory.path()), "");
        assert!(ran.code == 3 && ran.out.contains(cause), "{cause}: {ran:?}");
    }
    assert!(run(&mut capped_rollcall("check /dev/zero"), "").out.contains("32 MiB"));
    run(&mut capped_rollcall("check examples --descriptors /dev/zero"), "").fails(1, "64 MiB");
    run(
        &mut capped_rollcall(
            "serve --dir examples --tls-cert /dev/zero --tls-key /dev/zero --tls-ca /dev/zero",
        ),
        "",
    )
    .fails(1, "4 MiB");
}

#[test]
fn a_stream_that_says_nothing_and_a_connection_that_answers_no_ping_are_ended() {
    let served = Served::start(&[], "");
    let (xds, grpc) = (connect(served.server.xds), connect(served.server.grpc));
    let silent = [call(&xds, DELTA, Vec::new()), call(&grpc, REPORT, Vec::new())];
    let mut deaf = TcpStream::connect(("127.0.0.1", served.server.xds)).unwrap();
    deaf.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").unwrap();
    deaf.set_read_timeout(Some(PATIENCE)).unwrap();
    deaf.read_to_end(&mut Vec::new()).expect("it is closed long before it would be for being idle");
    for (stream, cause) in silent.into_iter().zip(["no request came", "no hello came"]) {
        assert_ends(stream, Code::DeadlineExceeded, cause);
    }
}

#[test]
fn flags_past_their_limits_are_refused() {
    let kinds: Vec<_> = (0..65).map(|index| format!("--track k{index}.example.com")).collect();
    run(&mut capped_rollcall(&format!("serve {}", kinds.join(" "))), "").fails(1, "at most 64 kinds");
    run(&mut capped_rollcall("serve --dir examples --patience 2y"), "").fails(1, "at most a year");
}

#[test]
fn a_command_gives_up_on_a_reply_that_never_ends() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = capped_rollcall(&format!("proxies --server {}", server.local_addr().unwrap()));
    let answer = thread::spawn(move || {
        let (mut client, _) = server.accept().unwrap();
        assert!(client.read(&mut [0; 4096]).unwrap() > 0);
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        (0..600).any(|_| client.write_all(&vec![b' '; MIB]).is_err())
    });
    run(&mut command, "").fails(1, "256 MiB");
    assert!(answer.join().unwrap());
}
